"""A test of one regressor in a series that may drift, by generalized least squares (GLS).

The errors are white noise, an AR(1) process and possibly a linear trend. One series determines
their parameters poorly, so the t-test is averaged over a grid of models, weighted by the restricted
likelihood. The AR(1) precision matrix is tridiagonal at any times, so gaps need no filling.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
from scipy import special
lazy from scipy.linalg import lapack

from simlab.core.types import FloatArray

_TIME_CONSTANT_STEP, _RATIO_STEP = 5, 4  # the greatest factors between adjacent grid points
_MAX_TIME_CONSTANT_SPANS = 3
# Too little drift in the model gives false positives, so the prior favors high values of both.
_LOG_PRIOR_RANGE = 2
_TREND_VARIANCES = (1e-8, 4.0)  # relative to the variance of the other errors
# Ranks distort a drifting series. Without this factor the level is up to 7.5% at a nominal 5%.
_STANDARD_ERROR_FACTOR = 1.08
_MAX_BATCH_VALUES = 2**15
_RIDGE = 1e-8  # keeps the residual of an exact fit positive


class RegressionTest(NamedTuple):
    """A two-sided p-value, and the sign of the coefficient."""

    p_value: float
    direction: float


def run_drift_regression(
    times: FloatArray, response: FloatArray, regressor: FloatArray, df: int
) -> RegressionTest:
    """Test the coefficient of `regressor`, in a model with an intercept and `df` residual df.

    `times` increase, and are in units of the distance between adjacent epochs.
    """
    grid = _build_grid(math.ceil(times[-1] - times[0]) + 1)
    trend: FloatArray = (times - times.mean()) / times.std()
    columns: FloatArray = np.stack([np.ones(len(times)), trend, regressor, response])
    batch_size = max(1, _MAX_BATCH_VALUES // len(times))
    batches = [
        compute_gls_products(times, columns, batch[:, 0], batch[:, 1])
        for batch in np.split(grid, range(batch_size, len(grid), batch_size))
    ]
    products, log_determinants = (np.concatenate(parts) for parts in zip(*batches, strict=True))

    # The trend is a random effect, as in the mixed-model equations. Its variance is the first axis.
    trend_variances: FloatArray = np.outer(_TREND_VARIANCES, 1 + grid[:, 1])
    products = np.stack([products] * len(_TREND_VARIANCES))
    products[..., 1, 1] += 1 / trend_variances
    products[..., -1, -1] *= 1 + _RIDGE
    # The last row of a Cholesky factor ends with the regressor's projection and the residual norm.
    factors: FloatArray = np.linalg.cholesky(products)
    t_values: FloatArray = factors[..., -1, -2] / factors[..., -1, -1]
    t_values *= math.sqrt(df) / _STANDARD_ERROR_FACTOR
    log_pivots: FloatArray = np.log(np.einsum("...ii->...i", factors))
    log_weights: FloatArray = grid[:, 2] - log_pivots @ np.array([1, 1, 1, df])
    log_weights -= (log_determinants + np.log(trend_variances)) / 2
    weights: FloatArray = special.softmax(log_weights)
    low_tail, high_tail = (np.vdot(weights, special.stdtr(df, t)) for t in (t_values, -t_values))
    return RegressionTest(min(2 * low_tail, 2 * high_tail, 1), np.sign(low_tail - high_tail))


@functools.lru_cache(maxsize=16)
def _build_grid(span: int) -> FloatArray:
    """Return rows of (time constant, AR(1) variance over white variance, log prior)."""
    rows = []
    time_constants = _space_geometrically(1, _MAX_TIME_CONSTANT_SPANS * span, _TIME_CONSTANT_STEP)
    for index, time_constant in enumerate(time_constants):
        # The lowest ratio hardly affects a mean, and the highest hides the white noise.
        ratios = _space_geometrically(0.3 / time_constant, 3 * time_constant, _RATIO_STEP)
        log_priors = special.log_softmax(np.linspace(0, _LOG_PRIOR_RANGE, len(ratios)))
        log_priors += _LOG_PRIOR_RANGE * index / (len(time_constants) - 1)
        rows.append(np.c_[np.full(len(ratios), time_constant), ratios, log_priors])
    return np.vstack(rows)


def _space_geometrically(low: float, high: float, max_step: float) -> FloatArray:
    return np.geomspace(low, high, math.ceil(math.log(high / low, max_step)) + 1)


def compute_gls_products(
    times: FloatArray, columns: FloatArray, time_constants: FloatArray, ratios: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return X′V⁻¹X and log det V of each model, for the (column, time) array X′ = `columns`.

    V = I + rQ⁻¹, where r is the ratio and Q is the AR(1) precision matrix. So V⁻¹ = I − rM⁻¹ and
    det V = det M / det Q, with M = Q + rI. All the models are solved as one tridiagonal system.
    """
    model_count, time_count = len(ratios), len(times)
    gaps, gap_indices = np.unique(np.diff(times), return_inverse=True)
    correlations: FloatArray = np.exp(-gaps / time_constants[:, None])
    innovation_variances: FloatArray = 1 - correlations**2
    couplings: FloatArray = correlations / innovation_variances
    increments: FloatArray = (correlations * couplings).take(gap_indices, axis=1)
    diagonal: FloatArray = np.repeat(1 + ratios[:, None], time_count, axis=1)
    diagonal[:, 1:] += increments
    diagonal[:, :-1] += increments
    off_diagonal = np.zeros((model_count, time_count))
    off_diagonal[:, :-1] = (-couplings).take(gap_indices, axis=1)

    right_sides: FloatArray = np.tile(columns, model_count).T
    pivots, _, solutions, _ = lapack.dptsv(
        diagonal.ravel(), off_diagonal.ravel()[:-1], right_sides, True, True, True
    )
    solved: FloatArray = solutions.T.reshape(len(columns), model_count, time_count).swapaxes(0, 1)
    corrections: FloatArray = ratios[:, None, None] * (solved @ columns.T)
    log_determinants: FloatArray = np.log(pivots).reshape(model_count, -1).sum(axis=1)
    log_determinants += np.log(innovation_variances) @ np.bincount(gap_indices)
    return columns @ columns.T - corrections, log_determinants
