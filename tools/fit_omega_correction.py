"""Fit simlab/descriptors/distributions/omega_correction.npz to simulations.

    for job in jobs/correction*.toml; do simlab run $job; done
    python tools/fit_omega_correction.py results/correction*.zarr

The correction is the true normal score minus the beta distribution's. A Gaussian process smooths
the simulated values, and is tabulated over 1/m, n/m and the beta distribution's score.
"""

import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy import linalg, spatial, special

from simlab.descriptors.distributions.omega_formula import BetaOmegaDistribution

OUTPUT_PATH = Path(__file__).parents[1] / "simlab/descriptors/distributions/omega_correction.npz"
SIZES = np.array([1e9, 400, 160, 90, 64, 45, 32, 24, 19, 15, 12, 10, 9, 8, 7, 6, 5, 4, 3])
# The first ratios are those of the smallest matrices, where neighboring shapes differ most.
RATIOS = np.r_[1, 1.04, 1 + 1 / np.array([12, 8, 6, 5, 4, 3, 2.5, 2, 1.5, 1.25])]
RATIOS = np.r_[RATIOS, 2 * 1.25 ** np.arange(14), 45 * 1.6 ** np.arange(12), 1e5]
SCORES = np.r_[np.arange(-10, -3, 0.5), np.arange(-3, 3, 0.125), np.arange(3, 10.1, 0.5)]


class MaternKernel(NamedTuple):
    """A Matérn 5/2 kernel whose amplitude falls with n and m, and varies with the score."""

    amplitude: float
    n_exponent: float
    m_exponent: float
    score_exponent: float
    length_scales: tuple[float, float, float]

    def compute_amplitudes(self, m, n, score):
        size_factor = self.amplitude * n**-self.n_exponent * m**-self.m_exponent
        return size_factor * (1 + (score / 3) ** 2) ** self.score_exponent

    def compute_coordinates(self, m, n, score):
        return np.c_[m**-0.5, np.log(n / m - 0.85), score] / self.length_scales

    def compute_covariance(self, first, second):
        """Return the covariance between two sets of points (m, n, score)."""
        coordinates = self.compute_coordinates(*first), self.compute_coordinates(*second)
        distance = np.sqrt(5) * spatial.distance.cdist(*coordinates)
        amplitudes = np.outer(self.compute_amplitudes(*first), self.compute_amplitudes(*second))
        return amplitudes * (1 + distance + distance**2 / 3) * np.exp(-distance)


# These parameters maximize the marginal likelihood.
KERNELS = (
    MaternKernel(0.74, 0.77, 0.03, 1.36, (0.54, 11, 14.8)),
    MaternKernel(15.6, 1.22, 0.88, -1.84, (0.48, 6.9, 4)),
)


def read_observations(store):
    """Return, for each shape and threshold, the beta score, the correction and its error."""
    result = xr.open_zarr(store)
    rows = result.to_dataframe().reset_index()
    rows = rows.assign(m=rows[["n", "k"]].min(axis=1), n=rows[["n", "k"]].max(axis=1))
    rows = rows.drop_duplicates(["m", "n", "log_omega"])
    m, n, prob = (rows[name].to_numpy() for name in ("m", "n", "prob"))
    if result.attrs["kind"] == "intervals":
        true_score = special.ndtri(prob)
        prob_se = np.sqrt(prob * (1 - prob) / result.attrs["replicates"])
    else:
        sign = np.where(rows["side"] == "lower", 1, -1)
        true_score = sign * special.ndtri(prob * rows["size_ratio"])
        prob_se = prob * rows["size_ratio_se"]
    score = BetaOmegaDistribution(m, n).to_normal_score(rows["log_omega"].to_numpy())
    error = prob_se * np.sqrt(2 * np.pi) * np.exp(true_score**2 / 2)
    return rows[["m", "n"]].assign(score=score, correction=true_score - score, error=error)


def compute_asymptotic_correction(m, n):
    """Return the limit for large m: the beta mean only approximates Marchenko and Pastur's."""
    c, root = m / n, np.sqrt(m / n)
    edge_terms = special.xlogy((1 - root) ** 2, 1 - root) + special.xlogy((1 + root) ** 2, 1 + root)
    return (edge_terms / (2 * c) - 1.5 + c / 12 + c**3 / 36) / np.sqrt(1 - c / 2)


def compute_covariance(first, second):
    return sum(kernel.compute_covariance(first, second) for kernel in KERNELS)


def fit_correction(observations):
    """Return the smoothed correction, as a function of m, n and score."""
    points = observations[["m", "n", "score"]].to_numpy(float).T
    covariance = compute_covariance(points, points) + np.diag(observations["error"] ** 2)
    residuals = observations["correction"] - compute_asymptotic_correction(*points[:2])
    weights = linalg.solve(covariance, residuals, assume_a="pos")

    def predict_correction(m, n, score):
        residual = compute_covariance((m, n, score), points) @ weights
        return residual + compute_asymptotic_correction(m, n)

    return predict_correction


def main(stores):
    predict_correction = fit_correction(pd.concat(map(read_observations, stores)))
    ratio, score = (axis.ravel() for axis in np.meshgrid(RATIOS, SCORES, indexing="ij"))
    table = np.array([predict_correction(np.full_like(ratio, m), m * ratio, score) for m in SIZES])
    table = table.reshape(len(SIZES), len(RATIOS), -1)
    table[:, -1] = 0  # for n ≫ m the beta distribution is the exact χ² limit
    axes = {"inverse_size": 1 / SIZES, "log_ratio": np.log(RATIOS), "score": SCORES}
    np.savez_compressed(OUTPUT_PATH, ten_thousandths=np.round(table * 1e4).astype(np.int16), **axes)


if __name__ == "__main__":
    main(sys.argv[1:])
