"""Generation of a simulated network's trials, one day at a time."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from simlab.core.types import FloatArray, IntArray
from simlab.recordings.recording import SAMPLES_PER_PERIOD, get_sum_dtype
from simlab.recordings.screening.binomial_bounds import compute_binomial_pmf
from simlab.recordings.simulation.fault_intervals import ALL_DEVICES, IntervalArray
from simlab.recordings.simulation.random_streams import RandomStream, StreamId
from simlab.recordings.simulation.signals import ResolvedSignal, compute_signal_shifts

_LOOKUP_CELLS = 2**16
_MAX_ABS_Z = 14
_NEWTON_STEPS = 5


class BitSumDistribution:
    """A binomial, tilted by exp(θz²) so that its variance is `variance_ratio` × bits / 4.

    Attributes
    ----------
    sums
        The support, truncated at |z| = 14.
    cdf
        The cumulative probability at each of `sums` but the last.
    normal_thresholds
        The standard normal quantiles of `cdf`.
    slope
        The change of a trial's z score per unit of its underlying normal variate: nearly 1.
    """

    def __init__(self, bits: int, variance_ratio: float) -> None:
        all_sums = np.arange(bits + 1)
        z: FloatArray = (2 * all_sums - bits) / math.sqrt(bits)
        is_supported = abs(z) <= _MAX_ABS_Z
        sums = all_sums[is_supported]
        pmf = _tilt_pmf(compute_binomial_pmf(bits, sums), z[is_supported] ** 2, variance_ratio)
        self.sums = sums.astype(get_sum_dtype(bits))
        self.cdf: FloatArray = np.cumsum(pmf)[:-1]
        # The upper tail mirrors the lower, whose probabilities have full relative precision.
        lower_thresholds: FloatArray = ndtri(self.cdf.clip(max=0.5))
        self.normal_thresholds: FloatArray = lower_thresholds - lower_thresholds[::-1]
        densities: FloatArray = np.exp(-(self.normal_thresholds**2) / 2)
        self.slope = float(densities.sum()) / math.sqrt(2 * math.pi * variance_ratio * bits / 4)
        # A lookup cell holds its sum, or this code if it contains a step of the CDF.
        self._ambiguous_code = bits + 1
        cell_edges: FloatArray = np.arange(_LOOKUP_CELLS + 1) / _LOOKUP_CELLS
        cell_bounds: IntArray = self.cdf.searchsorted(cell_edges)
        lower, upper = cell_bounds[:-1], cell_bounds[1:]
        self._lookup_table: NDArray[Any] = self.sums.take(lower)
        self._lookup_table[lower != upper] = self._ambiguous_code

    def draw_sums(self, stream: RandomStream, count: int) -> NDArray[Any]:
        """Invert the CDF. Sixteen bits determine nearly every trial, and 52 more the rest."""
        words = stream.bit_generator.random_raw(count // 4)
        cells = words.astype("<u8", copy=False).view("<u2")
        trials = self._lookup_table.take(cells)
        ambiguous = np.flatnonzero(trials == self._ambiguous_code)
        uniforms = (cells[ambiguous] + stream.draw_uniform(len(ambiguous))) / _LOOKUP_CELLS
        trials[ambiguous] = self.sums[np.searchsorted(self.cdf, uniforms)]
        return trials

    def transform_normals(self, normals: FloatArray) -> NDArray[Any]:
        """Map each variate to the sum at its standard normal quantile."""
        return self.sums[np.searchsorted(self.normal_thresholds, normals)]


def _tilt_pmf(pmf: FloatArray, z_squared: FloatArray, variance_ratio: float) -> FloatArray:
    """Multiply `pmf` by exp(θz²), with θ found by Newton's method so that E[z²] is the ratio."""
    for _ in range(_NEWTON_STEPS):
        mean = float(pmf @ z_squared)
        squared_deviations: FloatArray = (z_squared - mean) ** 2
        variance = float(pmf @ squared_deviations)
        exponents: FloatArray = z_squared * (variance_ratio - mean) / variance
        pmf = pmf * np.exp(exponents)
        pmf /= pmf.sum()
    return pmf


_get_distribution = functools.lru_cache(maxsize=512)(BitSumDistribution)


@dataclass(frozen=True, eq=False)
class TrialGenerator:
    """The `read` of a simulated recording. Sample 0 is Unix second `first_second`."""

    seed: int
    first_second: int
    bits: int
    variance_ratios: FloatArray
    scattered_fractions: FloatArray
    """The fraction of each device's seconds that are missing in isolation."""
    intervals: IntervalArray
    """The faults, followed by the gaps, which overwrite them."""
    signals: tuple[ResolvedSignal, ...]

    def __call__(self, start: int, stop: int) -> NDArray[Any]:
        start, stop = self.first_second + int(start), self.first_second + int(stop)
        trials = np.empty((stop - start, len(self.variance_ratios)), get_sum_dtype(self.bits))
        for day in range(start // SAMPLES_PER_PERIOD, -(-stop // SAMPLES_PER_PERIOD)):
            midnight = day * SAMPLES_PER_PERIOD
            day_start, day_stop = max(start, midnight), min(stop, midnight + SAMPLES_PER_PERIOD)
            day_trials = _generate_day(self, day)[:, day_start - midnight : day_stop - midnight]
            trials[day_start - start : day_stop - start] = day_trials.T
        return trials


@functools.lru_cache(maxsize=2)  # consecutive reads share days
def _generate_day(generator: TrialGenerator, day: int) -> NDArray[Any]:
    """Return the (device, second) trials of `day`, counted from 1970."""
    seed, dtype = generator.seed, get_sum_dtype(generator.bits)
    midnight, missing_code = day * SAMPLES_PER_PERIOD, np.iinfo(dtype).max
    trials = np.empty((len(generator.variance_ratios), SAMPLES_PER_PERIOD), dtype)
    intervals = generator.intervals
    intervals = intervals[intervals["start"] < midnight + SAMPLES_PER_PERIOD]
    intervals = intervals[intervals["stop"] > midnight]
    shifts = compute_signal_shifts(generator.signals, seed, day)
    signal_seconds: IntArray = np.flatnonzero(shifts)
    signal_shifts: FloatArray = shifts[signal_seconds]
    for device, row in enumerate(trials):
        distribution = _get_distribution(generator.bits, float(generator.variance_ratios[device]))
        trial_stream = RandomStream(seed, StreamId.TRIALS, day, device)
        row[:] = distribution.draw_sums(trial_stream, SAMPLES_PER_PERIOD)
        is_own = (intervals["device"] == device) | (intervals["device"] == ALL_DEVICES)
        own_intervals = intervals[is_own].tolist()
        if len(signal_seconds) or own_intervals:
            stream = RandomStream(seed, StreamId.DISTURBANCES, day, device)
            if len(signal_seconds):
                normals = _draw_normals(stream, len(signal_seconds))
                normals += signal_shifts / distribution.slope
                row[signal_seconds] = distribution.transform_normals(normals)
            for kind, _, start, stop, size in own_intervals:
                segment = row[max(start - midnight, 0) : stop - midnight]
                _overwrite_segment(segment, kind, size, generator.bits, distribution, stream)
        if gap_count := round(float(generator.scattered_fractions[device]) * SAMPLES_PER_PERIOD):
            gap_stream = RandomStream(seed, StreamId.SCATTERED_GAPS, day, device)
            row[gap_stream.draw_integers(gap_count, SAMPLES_PER_PERIOD)] = missing_code
    return trials


def _overwrite_segment(
    segment: NDArray[Any],
    kind: str,
    size: float,
    bits: int,
    distribution: BitSumDistribution,
    stream: RandomStream,
) -> None:
    """Fill `segment` with the trials of a fault of this `kind` and `size`, or with a gap."""
    count = len(segment)
    match kind:
        case "stuck":
            segment[:] = distribution.transform_normals(np.array(size))
        case "wild":
            segment[:] = stream.draw_integers(count, bits + 1)
        case "biased":
            segment[:] = distribution.transform_normals(_draw_normals(stream, count) + size)
        case "noisy":
            normals = _draw_normals(stream, count)
            segment[:] = distribution.transform_normals(normals * math.sqrt(size))
        case _:
            segment[:] = np.iinfo(segment.dtype).max


def _draw_normals(stream: RandomStream, count: int) -> FloatArray:
    return ndtri(stream.draw_uniform(count))
