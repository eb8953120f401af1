"""The choice of the channels to sort, and of those to sort together."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from simlab.core.errors import InputError
from simlab.core.types import BoolArray, FloatArray, IntArray
from simlab.recordings.channels import find_channel_index, parse_name_list
from simlab.recordings.recording import Recording
from simlab.spikes.array_ops import SD_TO_MAD
from simlab.spikes.options import ElectrodeGrouping
from simlab.spikes.traces import TraceStatistics

_STEREO_NAMES = {"left": "0", "right": "1", "l": "0", "r": "1"}
_MIN_DUPLICATE_CORRELATION = 0.999
_SEGMENT_COUNT = 16
_SHORT_SEGMENT_LENGTH = 2048
_COINCIDENCE_SEGMENT_SECONDS = 1.0
_BIN_SECONDS = 0.0005
_MAX_LAG_BINS = 20
_MAX_CONDUCTION_BINS = 5  # a spike takes time to travel along a nerve
_SPIKE_THRESHOLD_SDS = 5
_MIN_COINCIDENT_FRACTION = 0.1


def find_requested_channels(
    source_name: str, trace: Recording, channels: Sequence[str] | None
) -> list[int]:
    """Return the sorted indices of `channels`. A stereo pair is also named left and right."""
    if channels is None:
        return list(range(len(trace.channels)))
    aliases = _STEREO_NAMES if trace.channels == ("0", "1") else {}
    names = [aliases.get(name.lower(), name) for name in parse_name_list(channels)]
    if not names:
        raise InputError("channels is empty. Name at least one channel, or omit it.")
    return sorted({find_channel_index(source_name, name, trace.channels) for name in names})


def _read_spaced_segments(trace: Recording, length: int) -> FloatArray:
    """Return evenly spaced segments of the trace, concatenated as (channel, time)."""
    edges: list[int] = np.linspace(0, trace.samples, _SEGMENT_COUNT + 1).astype(int).tolist()
    segments = [
        trace.read(start, min(start + length, stop)).T
        for start, stop in itertools.pairwise(edges)
        if stop > start
    ]
    return np.hstack(segments, dtype=float)


def estimate_noise_sd(trace: Recording) -> FloatArray:
    """Estimate each channel's noise from the median absolute deviation, which resists spikes."""
    rows = _read_spaced_segments(trace, _SHORT_SEGMENT_LENGTH)
    medians: FloatArray = np.median(rows, axis=1, keepdims=True)
    deviations: FloatArray = abs(rows - medians)
    return np.median(deviations, axis=1) / SD_TO_MAD


def group_channels(
    trace: Recording, statistics: TraceStatistics, electrodes: ElectrodeGrouping
) -> tuple[list[list[int]], list[str]]:
    """Return the groups of channels to sort separately, and notes that explain the choice."""
    names = trace.channels
    varying: list[int] = np.flatnonzero(statistics.sd).tolist()
    if not varying:
        return [[0]], ["The signal is constant throughout. Check the electrode and the cable."]
    notes = [
        f"Channel {name} is flat, and was left out."
        for index, name in enumerate(names)
        if index not in varying
    ]
    duplicates = _find_duplicate_channels(trace, varying, statistics) if len(varying) > 1 else {}
    notes += [
        f"Channel {names[duplicate]} repeats channel {names[original]}, and was left out."
        for duplicate, original in duplicates.items()
    ]
    kept = [index for index in varying if index not in duplicates]
    if electrodes == "auto" and len(kept) == 2:
        subject = f"Channels {names[kept[0]]} and {names[kept[1]]}"
        if _has_coincident_spikes(trace, kept):
            notes.append(f"{subject} pick up the same spikes, so they were sorted together.")
        else:
            electrodes = "apart"
            notes.append(
                f"{subject} share few spikes or none, so each was sorted on its own. To change "
                f"that, give --channels {names[kept[0]]} or --electrodes together."
            )
    groups = [[index] for index in kept] if electrodes == "apart" else [kept]
    return groups, notes


def _find_duplicate_channels(
    trace: Recording, candidates: list[int], statistics: TraceStatistics
) -> dict[int, int]:
    """Map each channel that is a scaled copy of an earlier one to the first such channel."""
    differences: FloatArray = np.diff(_read_spaced_segments(trace, _SHORT_SEGMENT_LENGTH), axis=1)
    # The envelopes cover the parts of the trace that the segments omit.
    ranges: FloatArray = (statistics.envelope_high - statistics.envelope_low).astype(float).T
    is_copy: BoolArray = _is_proportional(differences) & _is_proportional(ranges)
    duplicates: dict[int, int] = {}
    for position, channel in enumerate(candidates):
        for earlier in candidates[:position]:
            if is_copy[channel, earlier]:
                duplicates.setdefault(channel, earlier)
    return duplicates


def _is_proportional(rows: FloatArray) -> BoolArray:
    """Return whether each pair of rows is equal up to a factor."""
    products: FloatArray = rows @ rows.T
    energies: FloatArray = products.diagonal()
    return products**2 >= _MIN_DUPLICATE_CORRELATION**2 * energies[:, None] * energies[None]


def _has_coincident_spikes(trace: Recording, pair: list[int]) -> bool:
    """Return True if a tenth of either channel's large deflections coincide with the other's.

    The chance level is the count at lags of a few milliseconds, so a common response to a stimulus
    is not enough.
    """
    bin_length = round(_BIN_SECONDS * trace.fs)
    rows = _read_spaced_segments(trace, round(_COINCIDENCE_SEGMENT_SECONDS * trace.fs))[pair]
    # This difference passes spikes, but neither mains hum nor drift.
    magnitudes: FloatArray = abs(rows[:, bin_length:] - rows[:, :-bin_length])
    bin_count = magnitudes.shape[1] // bin_length
    if not bin_count:
        return False
    noise_sd: FloatArray = np.median(magnitudes[:, ::7], axis=1, keepdims=True) / SD_TO_MAD
    is_large: BoolArray = magnitudes[:, : bin_count * bin_length] > _SPIKE_THRESHOLD_SDS * noise_sd
    by_offset: list[BoolArray] = [is_large[:, offset::bin_length] for offset in range(bin_length)]
    has_spike: BoolArray = np.max(by_offset, axis=0)
    first: BoolArray = has_spike[0]
    second: BoolArray = has_spike[1]
    lags = range(-_MAX_LAG_BINS, _MAX_LAG_BINS + 1)
    correlogram: IntArray = np.array([(first & np.roll(second, lag)).sum() for lag in lags])
    chance = float(np.median(correlogram))
    central = slice(_MAX_LAG_BINS - _MAX_CONDUCTION_BINS, _MAX_LAG_BINS + _MAX_CONDUCTION_BINS + 1)
    excess = int(correlogram[central].max()) - chance
    spike_count = int(has_spike.sum(axis=1).min())
    return excess > max(_MIN_COINCIDENT_FRACTION * spike_count, 3 * math.sqrt(chance))
