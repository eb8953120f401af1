"""Fitting of a sample grid to rows that were timestamped as their packet arrived.

Such rows are in order, and the steps between them say little about the sampling period. Only the
packets' times do: they scatter around a straight line, which lost packets shift for good.
"""

import numpy as np
lazy from scipy.ndimage import maximum_filter1d, median_filter, minimum_filter1d

from simlab.core.types import BoolArray, FloatArray, IntArray
from simlab.recordings.inference.sample_grid import (
    CRYSTAL_TOLERANCE,
    DRIFT_TOLERANCE,
    FittedGrid,
    UnevenTimesError,
    find_decimal_resolution,
    fit_rate,
    is_random_walk,
    list_common_rates,
    round_rate,
)

_MIN_PACKETS = 6
_MAX_PACKET_SECONDS = 1.5
_MAX_EVEN_BURST_ROWS = 64
"""Longer runs of evenly spaced times are trials with pauses between them, and not packets."""
_MAX_UNPACKING_SECONDS = 1e-4
"""Shorter steps within a burst are a computer's time for unpacking a row."""
_MAX_TICK_SECONDS = 1.5e-3
"""Some programs advance a packet's rows by one tick of a millisecond clock each."""
_WINDOW_PACKETS = 16
_MIN_SHIFT_Z = 6
_MIN_GAP_SAMPLES = 1.5
_MAX_PASSES = 8
_MAX_POLLING_SECONDS = 0.06
"""The longest interval at which a radio link or a driver delivers what it has received."""
_COMMON_RATE_TOLERANCE = 2e-3
_NORMAL_MAD = 0.6745  # in standard deviations


def find_packet_ends(times: FloatArray, is_in_seconds: bool = True) -> IntArray | None:
    """Return the last row of each packet; None unless `times` come in packets."""
    steps = np.diff(times)
    if len(steps) < 2 * _MIN_PACKETS or steps.max() < 1.5 * steps.min():
        return None
    median_step = float(np.median(steps))
    baseline = min(1024, len(steps) // 3)
    period = float(np.median(times[baseline:] - times[:-baseline])) / baseline
    if median_step < 0 or period <= 0:
        return None
    is_end: BoolArray = np.abs(steps - median_step) > period / 2
    ends = np.flatnonzero(is_end)
    if not _MIN_PACKETS <= len(ends) <= len(steps) / 2:
        return None
    packet_rows = float(np.median(np.diff(ends)))
    resolution = find_decimal_resolution(times)
    # Times that are rounded to over a period repeat too, but have no jitter.
    if packet_rows < 2 or resolution > period:
        return None
    if is_in_seconds and max(packet_rows * period, -float(steps.min())) > _MAX_PACKET_SECONDS:
        return None
    period = max(estimate_packet_period(times[ends], ends), period / 2)
    has_even_steps = float(np.ptp(steps[~is_end])) < 1.5 * resolution + 1e-3 * median_step
    has_one_size = _has_one_packet_size(ends)
    is_tick = median_step < period / 3 and (median_step < _MAX_TICK_SECONDS or not is_in_seconds)
    if median_step > 0.8 * period:
        # Each packet's rows were spaced at the nominal rate. Gaps alone never shorten a step.
        has_short_steps = float(np.mean(steps[ends] < median_step)) > 0.2
        has_packets = has_short_steps and (has_one_size or has_even_steps)
    elif median_step < (_MAX_UNPACKING_SECONDS if is_in_seconds else 1e-3 * period):
        has_packets = median_step < period / 10
    elif has_even_steps and not is_tick and _estimate_sd(steps[ends]) <= resolution + period / 1e3:
        has_packets = False  # arrivals would jitter, so these are trials with regular pauses
    elif has_even_steps and packet_rows > _MAX_EVEN_BURST_ROWS:
        has_packets = median_step < period / 10 and _is_scatter_bounded(times[ends], ends)
    else:
        has_evidence = has_one_size or len(ends) > 4 * _WINDOW_PACKETS
        has_packets = has_evidence and _is_scatter_bounded(times[ends], ends)
    return np.r_[ends, len(steps)] if has_packets else None


def _has_one_packet_size(ends: IntArray) -> bool:
    """Return True if most bursts are multiples of one size, as runs between random gaps are not."""
    sizes = np.diff(ends)
    modal_size = int(np.bincount(sizes).argmax())
    return modal_size > 1 and bool(np.mean(sizes % modal_size == 0) > 0.8)


def _is_scatter_bounded(times: FloatArray, rows: IntArray) -> bool:
    """Return True if `times` stay near a line. Samples lost at random make them a random walk."""
    distance = min(2 * _WINDOW_PACKETS, max(2, len(rows) // 8))
    lags: FloatArray = times / estimate_packet_period(times, rows) - rows
    near, far = (_estimate_sd(lags[step:] - lags[:-step]) for step in (1, distance))
    return far <= 2 * near + 0.5 and near < 2 * float(np.mean(np.diff(rows)))


def estimate_packet_period(end_times: FloatArray, end_indices: IntArray) -> float:
    """Return the approximate time between samples, from the packets' last rows."""
    distance = min(_WINDOW_PACKETS // 2, max(1, len(end_indices) // 8))
    durations: FloatArray = end_times[distance:] - end_times[:-distance]
    sample_counts: IntArray = end_indices[distance:] - end_indices[:-distance]
    return float(np.median(durations / sample_counts))


def _estimate_sd(values: FloatArray) -> float:
    deviations: FloatArray = np.abs(values - np.median(values))
    return float(np.median(deviations)) / _NORMAL_MAD


def fit_packet_grid(
    times: FloatArray, ends: IntArray, counter_indices: IntArray | None, expected_fs: float | None
) -> FittedGrid:
    """Assign each row a sample index, with a gap where the packets' times shift to later ones.

    Packets of 48 ms that are polled every 45 ms look like a faster device that loses some. So two
    grids are fitted, with and without such short gaps, and the expected or a common rate decides.
    """
    fine = _fit_grid(times, ends, counter_indices, min_jitter_seconds=0)
    coarse = _fit_grid(times, ends, counter_indices, _MAX_POLLING_SECONDS)
    # With the same gaps, the coarse fit has longer segments, and so a more precise rate.
    has_same_gaps = np.array_equal(_find_gap_rows(fine), _find_gap_rows(coarse))
    grids = (coarse, fine) if has_same_gaps else (fine, coarse)
    if plausible := [grid for grid in grids if _is_plausible_rate(grid.rate, expected_fs)]:
        return plausible[0]
    if expected_fs:
        return min(fine, coarse, key=lambda grid: abs(grid.rate - expected_fs))
    rates_differ = abs(fine.rate / coarse.rate - 1) > DRIFT_TOLERANCE
    lags: FloatArray = times * fine.rate - fine.sample_indices
    is_wandering = is_random_walk(lags, len(times) // len(ends))
    return fine._replace(is_ambiguous=rates_differ or is_wandering)


def _find_gap_rows(grid: FittedGrid) -> IntArray:
    return np.flatnonzero(np.diff(grid.sample_indices) > 1)


def _is_plausible_rate(rate: float, expected_fs: float | None) -> bool:
    candidates = [expected_fs] if expected_fs else list_common_rates(rate)
    return any(abs(candidate / rate - 1) < _COMMON_RATE_TOLERANCE for candidate in candidates)


def _estimate_jitter(lags: FloatArray, rate: float) -> float:
    """Return the SD of a packet's delay in samples. Polling makes rare long delays count too."""
    steps: FloatArray = np.diff(lags)
    deviations: FloatArray = np.abs(steps - np.median(steps))
    limit = max(5 * _estimate_sd(steps), 2 * _MAX_POLLING_SECONDS * rate)
    return float(np.sqrt(np.mean(deviations[deviations <= limit] ** 2) / 2))


def _fit_grid(
    times: FloatArray, ends: IntArray, counter_indices: IntArray | None, min_jitter_seconds: float
) -> FittedGrid:
    nominal_indices = np.arange(len(times)) if counter_indices is None else counter_indices
    end_times, end_indices = times[ends], nominal_indices[ends]
    rate = 1 / estimate_packet_period(end_times, end_indices)
    is_segment_start: BoolArray = np.arange(len(ends)) == 0
    for pass_index in range(_MAX_PASSES):
        lags: FloatArray = end_times * rate - end_indices
        jitter = max(_estimate_jitter(lags, rate), min_jitter_seconds * rate, 0.3)
        # A packet that was held up is late by itself, so it is left out of the fit.
        smoothed_lags: FloatArray = median_filter(lags, 5, mode="mirror")
        is_on_time: BoolArray = np.abs(lags - smoothed_lags) < 4 * jitter
        lags = np.where(is_on_time, lags, smoothed_lags)
        shift_indices = _find_shifts(lags, is_segment_start, jitter)
        if pass_index and not len(shift_indices):
            break
        is_segment_start[shift_indices] = True
        fit = fit_rate(end_times, end_indices, is_segment_start, is_on_time)
        rate = fit.rate
    if is_segment_start.sum() > max(5, len(ends) / 4):
        raise UnevenTimesError
    skipped = np.zeros(len(times), np.int64)
    skipped[ends[:-1] + 1] = _measure_gaps(lags, is_segment_start, jitter)
    tolerance = 4 * fit.relative_error
    return FittedGrid(
        sample_indices=nominal_indices + np.cumsum(skipped),
        rate=round_rate(rate, max(tolerance, CRYSTAL_TOLERANCE)),
        rate_tolerance=max(tolerance, DRIFT_TOLERANCE),
    )


def _find_shifts(lags: FloatArray, is_segment_start: BoolArray, jitter: float) -> IntArray:
    """Return the packets at which the mean lag changes, within the segments found so far."""
    packets: IntArray = np.flatnonzero(~is_segment_start)
    bounds: IntArray = np.r_[np.flatnonzero(is_segment_start), len(lags)]
    segments: IntArray = bounds.searchsorted(packets)
    counts_before: IntArray = (packets - bounds[segments - 1]).clip(max=_WINDOW_PACKETS)
    counts_after: IntArray = (bounds[segments] - packets).clip(max=_WINDOW_PACKETS)
    sums: FloatArray = np.r_[0, np.cumsum(lags)]
    means_before: FloatArray = (sums[packets] - sums[packets - counts_before]) / counts_before
    means_after: FloatArray = (sums[packets + counts_after] - sums[packets]) / counts_after
    shifts: FloatArray = np.abs(means_after - means_before)
    errors: FloatArray = jitter * np.sqrt(1 / counts_before + 1 / counts_after)
    scores = np.zeros(len(lags))
    scores[packets] = np.where(shifts > _MIN_GAP_SAMPLES, shifts / errors, 0)
    is_peak: BoolArray = scores == maximum_filter1d(scores, _WINDOW_PACKETS + 1)
    return np.flatnonzero(is_peak & (scores > _MIN_SHIFT_Z))


def _measure_gaps(lags: FloatArray, is_segment_start: BoolArray, jitter: float) -> FloatArray:
    """Return the number of samples that are missing before each packet but the first."""
    segments: IntArray = np.cumsum(is_segment_start) - 1
    segment_lags: FloatArray = np.bincount(segments, lags) / np.bincount(segments)
    # A rise that soon falls again is a backlog of packets, and not a loss.
    window = 4 * _WINDOW_PACKETS
    floors = minimum_filter1d(segment_lags[segments], window, origin=-window // 2, mode="nearest")
    rises: FloatArray = np.diff(floors)
    return np.where(rises > max(_MIN_GAP_SAMPLES, jitter), np.rint(rises), 0)
