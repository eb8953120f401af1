"""Fit simlab/kernels/entropy/entropy_rules.json: `python tools/fit_entropy_rules.py`.

A rule approximates x log x on [low, 1] by constant + slope x + Σ weight log(x + shift). The shifts
are found by nonlinear least squares, with the linear coefficients projected out.
"""

import json
from pathlib import Path

import numpy as np
from scipy import optimize, special

LOWER_BOUNDS = (0.99, 0.9, 0.75, 0.5, 0.3, 0.2, 0.1, 0.05, 0.02, 0.01, 3e-3, 1e-3, 1e-4, 0.0)
MAX_SHIFT_COUNT = 20
ROUNDING_ERROR = 1e-13
OUTPUT_PATH = Path(__file__).parents[1] / "simlab/kernels/entropy/entropy_rules.json"


def build_grid(low, point_count):
    """Return Chebyshev points of [low, 1], on a linear and on a logarithmic scale."""
    chebyshev_points = (1 - np.cos(np.linspace(0, np.pi, point_count))) / 2
    return np.r_[low + (1 - low) * chebyshev_points, max(low, 1e-13) ** chebyshev_points]


def build_basis(x, shifts):
    return np.c_[np.ones_like(x), x, np.log1p(x[:, None] / shifts)]


def fit_coefficients(x, shifts):
    """Return the linear coefficients for these shifts, and the residuals."""
    basis, target = build_basis(x, shifts), special.xlogy(x, x)
    q, r = np.linalg.qr(basis)
    return np.linalg.solve(r, q.T @ target), target - q @ (q.T @ target)


def fit_rules(low):
    """Yield rules for [low, 1] with more and more shifts, until the error is that of rounding."""
    x, test_x = build_grid(low, 300), build_grid(low, 20_000)

    def compute_residuals(log_shifts):
        return fit_coefficients(x, np.exp(log_shifts))[1]

    log_shifts = np.zeros(1)
    for shift_count in range(1, MAX_SHIFT_COUNT + 1):
        solution = optimize.least_squares(
            compute_residuals, log_shifts, method="lm", x_scale=1, diff_step=1e-4
        )
        log_shifts = np.sort(solution.x)
        shifts = np.exp(log_shifts)
        coefficients, _ = fit_coefficients(x, shifts)
        approximation = build_basis(test_x, shifts) @ coefficients
        error = np.abs(approximation - special.xlogy(test_x, test_x)).max()
        if shift_count % 2 == 0:  # each count needs a compilation, so only even ones are kept
            yield {
                "low": low,
                "error": float(f"{error * 1.05:.2g}"),
                "constant": coefficients[0] - coefficients[2:] @ log_shifts,
                "slope": coefficients[1],
                "shifts": shifts.tolist(),
                "weights": coefficients[2:].tolist(),
            }
            if error < ROUNDING_ERROR:
                return
        # The next fit starts from these shifts, resampled and spread slightly wider.
        positions = np.linspace(0, 1, shift_count + 1)
        resampled = np.interp(positions, np.linspace(0, 1, shift_count), log_shifts)
        log_shifts = resampled + np.linspace(-0.6, 0.4, shift_count + 1)


def main():
    lines = [json.dumps(rule) for low in LOWER_BOUNDS for rule in fit_rules(low)]
    OUTPUT_PATH.write_text("[\n" + ",\n".join(lines) + "\n]\n")


if __name__ == "__main__":
    main()
