"""The intervals in which a simulated network's devices are offline or faulty."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from simlab.core.types import BoolArray, FloatArray, IntArray
from simlab.recordings.recording import SAMPLES_PER_PERIOD
from simlab.recordings.simulation.random_streams import RandomStream

INTERVAL_DTYPE = np.dtype(
    [("kind", "U7"), ("device", int), ("start", int), ("stop", int), ("size", float)]
)
"""A fault or a gap, in Unix seconds. `SimulatedFault` defines `size`."""
IntervalArray = NDArray[np.void]

ALL_DEVICES = -1
"""The `device` of an interval that applies to the whole network."""


class _FaultRange(NamedTuple):
    min_seconds: float
    max_seconds: float
    min_size: float
    max_size: float


_FAULT_RANGES = {
    "stuck": _FaultRange(30, 7200, -2, 2),
    "wild": _FaultRange(10, 60, 0, 0),
    "biased": _FaultRange(300, 7200, 1.2, 2),
    "noisy": _FaultRange(300, 7200, 3, 4),
}
FAULT_KINDS = tuple(_FAULT_RANGES)

_OUTAGES_PER_DEVICE_DAY = 0.1
_NETWORK_OUTAGES_PER_DAY = 1 / 60
_FAULTS_PER_DEVICE_DAY = 0.03
_TURNOVER_FRACTION = 0.15  # of the devices join late, and as many leave early


def draw_gaps(stream: RandomStream, device_count: int, start: int, stop: int) -> IntervalArray:
    """Draw late joins, early departures, device outages and network outages, in Unix seconds."""
    duration = stop - start
    turnover = int(_TURNOVER_FRACTION * device_count)
    shuffled = np.argsort(stream.draw_uniform(device_count))
    join_times = start + 1 + stream.draw_integers(turnover, duration // 2)
    leave_times = stop - 1 - stream.draw_integers(turnover, duration // 2)
    gaps = [
        _make_intervals("absent", shuffled[:turnover], start, join_times),
        _make_intervals("absent", shuffled[turnover : 2 * turnover], leave_times, stop),
    ]
    outage_count = math.ceil(_OUTAGES_PER_DEVICE_DAY * device_count * duration / SAMPLES_PER_PERIOD)
    network_outage_count = math.ceil(_NETWORK_OUTAGES_PER_DAY * duration / SAMPLES_PER_PERIOD)
    outage_devices = stream.draw_integers(outage_count, device_count)
    for devices, max_length in (
        (outage_devices, min(2 * SAMPLES_PER_PERIOD, duration / 4)),
        (np.full(network_outage_count, ALL_DEVICES), min(7200, duration / 50)),
    ):
        lengths = stream.draw_log_uniform(len(devices), min(10, max_length), max_length)
        starts, stops = _draw_positions(stream, lengths, start, stop)
        gaps.append(_make_intervals("outage", devices, starts, stops))
    return np.concatenate(gaps)


def draw_faults(
    stream: RandomStream, device_count: int, start: int, stop: int, gaps: IntervalArray
) -> IntervalArray:
    """Draw faults of each kind in turn and, if there are gaps, an outage after each wild fault."""
    duration = stop - start
    extra_count = math.ceil(_FAULTS_PER_DEVICE_DAY * device_count * duration / SAMPLES_PER_PERIOD)
    count = len(FAULT_KINDS) - 1 + extra_count
    kinds = np.resize(FAULT_KINDS, count)
    lengths, sizes = _draw_lengths_and_sizes(stream, kinds)
    devices = stream.draw_integers(count, device_count)
    starts, stops = _draw_positions(stream, lengths, start, stop)
    faults = _make_intervals(kinds, devices, starts, stops)
    faults["size"] = sizes

    outage_lengths: FloatArray = stream.draw_log_uniform(count, 600, 6 * 3600)
    outage_seconds: IntArray = outage_lengths.clip(max=duration / 10).astype(np.int64)
    has_outage: BoolArray = (kinds == "wild") & (len(gaps) > 0)
    outage_seconds[~has_outage] = 0
    outage_stops: IntArray = (stops + outage_seconds).clip(max=stop)
    outages = _make_intervals("outage", devices, stops, outage_stops)

    is_kept = _drop_overlaps(lengths <= duration / 4, devices, starts, outage_stops, gaps)
    return np.concatenate([faults[is_kept], outages[is_kept & (outage_stops > stops)]])


def _draw_lengths_and_sizes(
    stream: RandomStream, kinds: NDArray[np.str_]
) -> tuple[FloatArray, FloatArray]:
    """Draw log-uniform lengths in seconds and uniform sizes. A bias has a random sign."""
    count = len(kinds)
    ranges: FloatArray = np.array([_FAULT_RANGES[kind] for kind in kinds]).T
    min_seconds, max_seconds, min_sizes, max_sizes = ranges
    lengths: FloatArray = min_seconds * (max_seconds / min_seconds) ** stream.draw_uniform(count)
    sizes: FloatArray = min_sizes + (max_sizes - min_sizes) * stream.draw_uniform(count)
    is_negative: BoolArray = stream.draw_uniform(count) < 0.5
    is_negative &= kinds == "biased"
    sizes[is_negative] *= -1
    return lengths, sizes


def _drop_overlaps(
    is_candidate: BoolArray,
    devices: IntArray,
    starts: IntArray,
    stops: IntArray,
    gaps: IntervalArray,
) -> BoolArray:
    """Mark the candidate faults that overlap no gap and no earlier fault of their device.

    Every trial of a kept fault is therefore in the recording.
    """
    is_kept = np.zeros(len(devices), bool)
    candidate_devices: list[int] = np.unique(devices[is_candidate]).tolist()
    for device in candidate_devices:
        own_gaps = gaps[np.isin(gaps["device"], (device, ALL_DEVICES))]
        used_starts: IntArray = own_gaps["start"]
        used_stops: IntArray = own_gaps["stop"]
        is_own: BoolArray = devices == device
        faults: list[int] = np.flatnonzero(is_candidate & is_own).tolist()
        for fault in faults:
            start, stop = int(starts[fault]), int(stops[fault])
            overlaps: BoolArray = (used_starts < stop) & (used_stops > start)
            if not overlaps.any():
                is_kept[fault] = True
                used_starts, used_stops = np.append(used_starts, start), np.append(used_stops, stop)
    return is_kept


def _draw_positions(
    stream: RandomStream, lengths: FloatArray, start: int, stop: int
) -> tuple[IntArray, IntArray]:
    """Draw the starts and stops of intervals of `lengths`, uniformly within `start` to `stop`."""
    seconds = np.ceil(lengths).astype(np.int64)
    offsets: FloatArray = stream.draw_uniform(len(seconds)) * (stop - start - seconds)
    starts = start + offsets.astype(np.int64)
    return starts, starts + seconds


def _make_intervals(
    kinds: ArrayLike, devices: IntArray, starts: ArrayLike, stops: ArrayLike
) -> IntervalArray:
    intervals = np.zeros(len(devices), INTERVAL_DTYPE)
    intervals["kind"] = kinds
    intervals["device"] = devices
    intervals["start"] = starts
    intervals["stop"] = stops
    return intervals
