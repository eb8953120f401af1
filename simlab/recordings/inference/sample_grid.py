"""Fitting of an even sample grid to timestamps that jitter, are rounded, repeat or have gaps.

A row's lag is its timestamp, in samples, minus its nominal index. Jitter and rounding move the lag
up and down within a band. A gap raises it permanently.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy from scipy.ndimage import maximum_filter1d, minimum_filter1d

from simlab.core.types import BoolArray, FloatArray, IntArray

_MIN_WINDOW_ROWS = 32
_MAX_SPARSE_GAPS = 8
_MAX_FIT_TOLERANCE = 0.03
_MIN_TICKS = 4
_MAX_FIT_ROWS = 2**17
_MAX_GAP_SAMPLES = 2.0**50
# Relative errors of the rate, where a computer's clock timed the rows: the error of a crystal
# oscillator, within which a round rate is preferred, and the drift allowed from the user's rate.
CRYSTAL_TOLERANCE = 2e-4
DRIFT_TOLERANCE = 1e-2


class UnevenTimesError(ValueError):
    """The timestamps fit no even grid."""


class FittedGrid(NamedTuple):
    """Each row's sample index, and the rate in samples per unit of the timestamps."""

    sample_indices: IntArray
    rate: float
    rate_tolerance: float
    """The relative amount by which the true rate may differ."""
    is_ambiguous: bool = False
    """Whether another rate, with other gaps, may fit the timestamps as well."""


class RateFit(NamedTuple):
    rate: float
    relative_error: float
    residual_range: float


def find_decimal_resolution(times: FloatArray) -> float:
    """Return the power of ten to which `times` are rounded, or 0 if there is none."""
    offsets = times[:10_000] - times[0]
    for exponent in range(0, -8, -1):
        scaled = offsets / 10.0**exponent
        if scaled.max() >= 1 and np.abs(scaled - np.rint(scaled)).max() < 0.01:
            return 10.0**exponent
    return 0.0


def estimate_period(times: FloatArray, expected_period: float | None = None) -> tuple[float, bool]:
    """Return the approximate time between samples, and whether `times` resolve single samples."""
    steps = np.diff(times)
    forward_steps = steps if (steps > 0).all() else steps[steps > 0]
    overall_mean, median_step = float(steps.mean()), float(np.median(forward_steps))
    if median_step < min(1e-4, overall_mean / 10):
        # The rows arrived in bursts, and each was timestamped as it was unpacked.
        burst_interval = _compute_lower_quantile(steps[steps > overall_mean / 2], 0.9)
        return float(steps[steps <= 2.5 * burst_interval].mean()), False
    gap_threshold = 2.5 * _compute_lower_quantile(forward_steps, 0.98)
    mean_step = float(steps[steps <= gap_threshold].mean())
    tick = _compute_lower_quantile(forward_steps, 0.05)
    if np.mean(steps < tick / 2) > 0.05:
        return mean_step, False
    step_ticks = _round_to_ticks(forward_steps, tick)
    if step_ticks is not None:
        return _estimate_period_from_ticks(times, tick, step_ticks, expected_period), True
    if np.mean(steps < median_step / 2) > 0.05 or median_step < mean_step / 3:
        return mean_step, False
    is_single_step = (steps > 0.45 * median_step) & (steps < 1.55 * median_step)
    return float(steps[is_single_step].mean()), True


def _round_to_ticks(steps: FloatArray, tick: float) -> NDArray[np.uint8] | None:
    """Return each step in ticks, up to 3; None unless nearly all are whole ticks."""
    step_ticks, whole_count = np.empty(len(steps), np.uint8), 0
    for start in range(0, len(steps), _MAX_FIT_ROWS):
        multiples: FloatArray = steps[start : start + _MAX_FIT_ROWS] / tick
        rounded: FloatArray = np.rint(multiples)
        whole_count += int(np.count_nonzero(np.abs(multiples - rounded) < 0.01))
        step_ticks[start : start + len(rounded)] = rounded.clip(max=3)
    return step_ticks if whole_count > 0.99 * len(steps) else None


def _compute_lower_quantile(values: FloatArray, probability: float) -> float:
    if not len(values):
        raise UnevenTimesError
    return float(np.quantile(values, probability, method="lower"))


def _estimate_period_from_ticks(
    times: FloatArray, tick: float, step_ticks: NDArray[np.uint8], expected_period: float | None
) -> float:
    """Return `tick`, unless the timestamps are rounded from a period between one tick and two."""
    single_steps, double_steps = np.flatnonzero(step_ticks == 1), np.flatnonzero(step_ticks == 2)
    single_count, double_count = len(single_steps), len(double_steps)
    mean_period = tick * (single_count + 2 * double_count) / (single_count + double_count)
    if not math.isclose(tick, find_decimal_resolution(times), rel_tol=0.01):
        return tick
    if expected_period:
        is_between_ticks = 1.001 < expected_period / tick < 1.999
        is_near_mean = abs(mean_period / expected_period - 1) < 0.1
        return expected_period if is_between_ticks and is_near_mean else tick
    # Steps of one and two ticks in a regular pattern come from rounding, not from lost samples.
    spacings = np.diff(min(single_steps, double_steps, key=len))
    if tick < 0.5 and len(spacings) > max(4, (len(times) - 1) / 100):
        is_regular = np.abs(spacings - float(np.median(spacings))) <= 1
        if is_regular.mean() > 0.9:
            return mean_period
    return tick


def fit_grid(
    times: FloatArray, period: float, counter_indices: IntArray | None = None
) -> FittedGrid:
    """Assign each row a sample index, and refine the approximate `period` to a rate.

    `counter_indices`, from a sample counter, reveal gaps that are too short to show in `times`.
    """
    nominal_indices = np.arange(len(times)) if counter_indices is None else counter_indices
    steps = np.diff(times)
    if counter_indices is None and 0.8 * period < steps.min() and steps.max() < 1.2 * period:
        indices, band_width, window = nominal_indices, 0.0, _MIN_WINDOW_ROWS
    else:
        burst_starts = np.flatnonzero(np.r_[True, steps > period / 2, True])
        window = max(_MIN_WINDOW_ROWS, 2 * int(np.quantile(np.diff(burst_starts), 0.9)))
        lags = times / period - nominal_indices
        indices, band_width = _insert_gaps(lags, nominal_indices, window)
    is_new_time = np.r_[True, steps > period / 20]
    del steps  # a long table has no memory to spare
    # With a narrow band, a short gap's length is exact, so that gap need not split the fit.
    max_exact_gap = _MIN_WINDOW_ROWS if band_width < 1 else 0
    is_segment_start = np.r_[
        True, _count_inserted_samples(indices, nominal_indices) > max_exact_gap
    ]
    # Of the rows that share a timestamp, the first is on time, unless it starts a segment.
    is_on_time = is_new_time & ~is_segment_start if is_new_time.mean() < 0.95 else is_new_time
    fit = fit_rate(times, indices, is_segment_start, is_on_time)
    has_jitter = fit.residual_range > 1.1 * find_decimal_resolution(times) + 1e-3 / fit.rate
    fit_tolerance = 4 * fit.relative_error
    if is_new_time.sum() < min(_MIN_TICKS, len(times) / 2):
        fit_tolerance = max(fit_tolerance, 0.9)  # the first and the last tick may be incomplete
    rate = round_rate(fit.rate, max(fit_tolerance, CRYSTAL_TOLERANCE if has_jitter else 2e-6))
    gap_count = np.count_nonzero(_count_inserted_samples(indices, nominal_indices))
    if gap_count:
        indices, band_width = _insert_gaps(times * rate - nominal_indices, nominal_indices, window)
    has_many_gaps = gap_count > max(5, len(times) / (20 * window))
    if band_width > 1 and has_many_gaps and has_jitter:
        raise UnevenTimesError
    is_ambiguous = np.mean(np.diff(indices) > 1) > 0.3 or fit_tolerance > _MAX_FIT_TOLERANCE
    if has_jitter:
        is_sparse = gap_count > _MAX_SPARSE_GAPS and len(times) < 0.7 * indices[-1]
        is_ambiguous |= is_sparse or is_random_walk(times * rate - indices, window // 2)
    return FittedGrid(
        sample_indices=indices,
        rate=rate,
        rate_tolerance=max(fit_tolerance, DRIFT_TOLERANCE if has_jitter else 1e-5),
        is_ambiguous=bool(is_ambiguous),
    )


def _count_inserted_samples(indices: IntArray, nominal_indices: IntArray) -> IntArray:
    """Return the length of the gap that `indices` add after each row but the last."""
    lengths = np.diff(indices)
    lengths -= nominal_indices[1:]
    lengths += nominal_indices[:-1]
    return lengths


def is_random_walk(lags: FloatArray, burst_rows: int) -> bool:
    """Return True if `lags` spread with distance, as they do where jitter hides many gaps."""
    near = 3 * burst_rows // 2
    far = min(16 * near, len(lags) // 3)
    if far < 3 * near:
        return False
    near_sd, far_sd = (float(np.std(lags[step:] - lags[:-step])) for step in (near, far))
    return far_sd > 1.5 * near_sd + 1


def _insert_gaps(
    lags: FloatArray, nominal_indices: IntArray, window: int
) -> tuple[IntArray, float]:
    """Return sample indices that skip at each lasting rise of `lags`, and the lags' band width."""
    min_ahead = minimum_filter1d(lags, window, origin=-(window // 2), mode="nearest")
    max_behind = maximum_filter1d(lags, window, origin=(window - 1) // 2, mode="nearest")
    rises: FloatArray = min_ahead[1:] - max_behind[:-1]
    band_width = max(0.0, -float(np.quantile(rises, 0.3)))
    # Near either end, too few rows bound the jitter for a small rise to count.
    min_rises = np.full(len(rises), max(0.5 - band_width, 0.02 * band_width))
    min_rises[: window // 2] = min_rises[-(window // 2) :] = max(0.5 - band_width, 0.6 * band_width)
    gap_rows: IntArray = np.flatnonzero(rises > min_rises) + 1
    if band_width < 2:
        # The mean lags on both sides estimate a short gap's length better than the extremes do.
        gap_lengths = _compute_mean_lag_changes(lags, gap_rows, window)
    else:
        gap_lengths = rises[gap_rows - 1] + band_width
    skipped = np.zeros(len(lags), np.int64)
    skipped[gap_rows] = np.rint(gap_lengths.clip(0, _MAX_GAP_SAMPLES))
    return nominal_indices + np.cumsum(skipped), band_width


def _compute_mean_lag_changes(lags: FloatArray, gap_rows: IntArray, window: int) -> FloatArray:
    """Return the mean lag after each gap minus that before, over up to `window` rows."""
    bounds: IntArray = np.r_[0, gap_rows, len(lags)]
    previous_gaps, next_gaps = bounds[:-2], bounds[2:]
    starts: IntArray = (gap_rows - window).clip(min=previous_gaps)
    stops: IntArray = (gap_rows + window).clip(max=next_gaps)
    cumulative: FloatArray = np.r_[0, np.cumsum(lags)]
    sums_after: FloatArray = cumulative[stops] - cumulative[gap_rows]
    sums_before: FloatArray = cumulative[gap_rows] - cumulative[starts]
    mean_after: FloatArray = sums_after / (stops - gap_rows)
    mean_before: FloatArray = sums_before / (gap_rows - starts)
    return mean_after - mean_before


def fit_rate(
    times: FloatArray, sample_indices: IntArray, is_segment_start: BoolArray, is_used: BoolArray
) -> RateFit:
    """Regress the used `times` on their indices, with one slope and an intercept a segment."""
    if is_used.sum() < is_segment_start.sum() + 2:
        is_used = np.ones(len(times), bool)
    rows = np.flatnonzero(is_used)
    if len(rows) > _MAX_FIT_ROWS:  # a random subset, since a stride could alias the rounding
        rows = np.sort(rows[np.random.default_rng(0).integers(len(rows), size=_MAX_FIT_ROWS)])
    segments: IntArray = np.flatnonzero(is_segment_start).searchsorted(rows, "right")
    x = _center_segments(sample_indices[rows], segments)
    y = _center_segments(times[rows], segments)
    if not x @ y > 0:
        raise UnevenTimesError
    slope = (x @ y) / (x @ x)
    residuals = y - slope * x
    relative_error = residuals.std() / math.sqrt(x @ x) / slope
    return RateFit(float(1 / slope), float(relative_error), float(np.ptp(residuals)))


def _center_segments(values: FloatArray | IntArray, segments: IntArray) -> FloatArray:
    sizes: IntArray = np.maximum(np.bincount(segments), 1)
    means: FloatArray = np.bincount(segments, values) / sizes
    return values - means[segments]


def list_common_rates(rate: float) -> list[float]:
    """Return the power of two and the multiple of 50 that are nearest to `rate`, nearer first."""
    common_rates = [2.0 ** round(math.log2(rate)), float(f"{50 * round(rate / 50):.2g}")]
    return sorted(common_rates, key=lambda common: abs(common - rate))


def round_rate(rate: float, tolerance: float) -> float:
    """Return the first of these within `tolerance`, or else `rate` itself.

    They are a power of two or a multiple of 50, an integer, and the rate or period with the fewest
    significant digits.
    """
    candidates = list_common_rates(rate)
    candidates.append(float(round(rate)))
    for digits in range(1, 10):
        candidates += [1 / float(f"{1 / rate:.{digits}g}"), float(f"{rate:.{digits}g}")]
    return next((value for value in candidates if abs(value / rate - 1) <= tolerance), rate)
