"""The bounds that a fair device's trials exceed only with negligible probability."""

import functools
import math
from typing import NamedTuple

import numpy as np

from simlab.core.types import FloatArray, IntArray

TRIALS_PER_MINUTE = 60
MINUTES_PER_HOUR = 60
TRIALS_PER_HOUR = TRIALS_PER_MINUTE * MINUTES_PER_HOUR
MAX_PLAUSIBLE_Z = 45 / math.sqrt(50)

_MAX_RUN_PROBABILITY = 2e-12
_CHERNOFF_BOUND = 1e-9  # 15 to 20 times the true probability, this far into the tail


class FairBounds(NamedTuple):
    """Bounds on a window's sums of x - bits/2 and of its square, indexed by its trial count."""

    max_abs_sum: FloatArray
    min_squares: FloatArray
    max_squares: FloatArray
    stuck_run_length: int
    """The length from which a run of equal trials is stuck."""


def compute_plausible_range(bits: int) -> tuple[int, int]:
    """Return the smallest and largest sums with |z| <= 45 / sqrt(50): 55 and 145 for 200 bits."""
    max_deviation = math.isqrt(81 * bits // 2)  # of |2 sum - bits|; integers keep the ends exact
    return max(0, (bits - max_deviation + 1) // 2), min(bits, (bits + max_deviation) // 2)


def compute_binomial_pmf(bits: int, sums: IntArray) -> FloatArray:
    """Return the probabilities of consecutive `sums` of fair bits, normalized to total 1."""
    ratios: FloatArray = (bits - sums[:-1]) / sums[1:]
    log_ratios: FloatArray = np.log(ratios)
    log_weights: FloatArray = np.append(0, np.cumsum(log_ratios))
    weights: FloatArray = np.exp(log_weights - log_weights.max())
    return weights / weights.sum()


@functools.lru_cache(maxsize=16)
def compute_fair_bounds(bits: int) -> FairBounds:
    """Return bounds that a fair device exceeds in about one window in 1e10, or fewer."""
    low, high = compute_plausible_range(bits)
    sums = np.arange(low, high + 1)
    pmf = compute_binomial_pmf(bits, sums)
    z: FloatArray = (2 * sums - bits) / math.sqrt(bits)
    run_lengths = range(2, TRIALS_PER_MINUTE)
    return FairBounds(
        max_abs_sum=_compute_chernoff_limits(z, pmf) * math.sqrt(bits) / 2,
        min_squares=-_compute_chernoff_limits(-(z**2), pmf) * bits / 4,
        max_squares=_compute_chernoff_limits(z**2, pmf) * bits / 4,
        stuck_run_length=next(n for n in run_lengths if np.sum(pmf**n) <= _MAX_RUN_PROBABILITY),
    )


def _compute_chernoff_limits(terms: FloatArray, pmf: FloatArray) -> FloatArray:
    """Return the upper limit for a sum of 0 to 3,600 draws from `terms`.

    Chernoff's bound holds however skewed or discrete the distribution is.
    """
    counts, largest = np.arange(TRIALS_PER_HOUR + 1), float(terms.max())
    limits: FloatArray = np.full(len(counts), np.inf)
    for tilt in np.geomspace(0.02, 50, 80).tolist():
        weights: FloatArray = np.exp(tilt * (terms - largest))
        cumulant: float = tilt * largest + float(np.log(np.sum(pmf * weights)))
        tilted_limits: FloatArray = (counts * cumulant - math.log(_CHERNOFF_BOUND)) / tilt
        limits = np.minimum(limits, tilted_limits)
    return limits
