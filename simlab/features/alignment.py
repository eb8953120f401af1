"""Conversion of recordings to one channel order and one unit, so that their measures compare."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlab.core.errors import InputError
from simlab.recordings.channels import format_truncated_list, parse_name_list
from simlab.recordings.column_names import normalize_channel_name
from simlab.recordings.options import ReadOptions
from simlab.recordings.recording import Recording
from simlab.recordings.row_map import SampleReader
from simlab.recordings.units import VOLTS_PER_UNIT

_COMMON = "common"
"""The value of `channels` that selects those that every recording has."""
_MAX_RATE_RATIO = 1.001  # A rate that is inferred from timestamps is not exact.


def get_per_recording_options(read_options: ReadOptions) -> ReadOptions:
    """Return the options for opening each recording, without those that `align_recordings` applies.

    A channel in `exclude` need not be in every recording, and "common" is not a channel's name.
    """
    channels = None if _is_common_selection(read_options) else read_options.channels
    return replace(read_options, channels=channels, exclude=())


def align_recordings(
    recordings: Mapping[str, Recording], read_options: ReadOptions
) -> dict[str, Recording]:
    """Give each recording the first one's channel names and order, and convert volts to µV."""
    excluded = _validate_exclusions(recordings, read_options.exclude)
    indices = {
        name: _index_channels(name, recording, excluded) for name, recording in recordings.items()
    }
    counts = Counter(key for index_by_key in indices.values() for key in index_by_key)
    common_keys = [key for key, count in counts.items() if count == len(recordings)]
    has_same_channels = len(common_keys) == len(counts)
    if not common_keys or not (has_same_channels or _is_common_selection(read_options)):
        raise _build_channel_mismatch_error(recordings, indices, counts)
    first_name, first = next(iter(recordings.items()))
    channels = _shorten_names([first.channels[indices[first_name][key]] for key in common_keys])
    unit = _find_common_unit(recordings)

    aligned = {}
    for name, recording in recordings.items():
        selected = [indices[name][key] for key in common_keys]
        left_out = {
            channel: "excluded"
            if normalize_channel_name(channel) in excluded
            else "not in every recording"
            for index, channel in enumerate(recording.channels)
            if index not in selected
        }
        aligned[name] = replace(
            recording,
            read=_build_aligned_reader(recording, selected),
            channels=channels,
            unit=unit,
            left_out={**left_out, **recording.left_out},
        )
    return aligned


def check_equal_rates(recordings: Mapping[str, Recording], remedy: str) -> None:
    """Raise InputError, ending in `remedy`, if the sampling rates differ by over 0.1%."""
    rates = {name: recording.fs for name, recording in recordings.items()}
    slowest, fastest = min(rates, key=rates.__getitem__), max(rates, key=rates.__getitem__)
    if rates[fastest] > _MAX_RATE_RATIO * rates[slowest]:
        raise InputError(
            f"{slowest} is sampled at {rates[slowest]:g} Hz and {fastest} at "
            f"{rates[fastest]:g} Hz. {remedy}"
        )


def _is_common_selection(read_options: ReadOptions) -> bool:
    return [name.lower() for name in parse_name_list(read_options.channels)] == [_COMMON]


def _validate_exclusions(recordings: Mapping[str, Recording], exclude: Sequence[str]) -> set[str]:
    """Return the normalized names in `exclude`, each of which must be in some recording."""
    requested = {normalize_channel_name(name): name for name in parse_name_list(exclude)}
    existing = {
        normalize_channel_name(name)
        for recording in recordings.values()
        for name in (*recording.channels, *recording.left_out)
    }
    if unknown := [name for key, name in requested.items() if key not in existing]:
        raise InputError(
            f"No recording has the channel {format_truncated_list(unknown)}. Check exclude."
        )
    return set(requested)


def _index_channels(name: str, recording: Recording, excluded: Collection[str]) -> dict[str, int]:
    """Map each channel's key to its index. The key is its normalized name, if that is unique."""
    normalized_names = [normalize_channel_name(channel) for channel in recording.channels]
    counts = Counter(normalized_names)
    indices = {
        normalized if counts[normalized] == 1 else recording.channels[index]: index
        for index, normalized in enumerate(normalized_names)
        if normalized not in excluded
    }
    if not indices:
        raise InputError(f"exclude leaves no channel of {name}. Exclude fewer.")
    return indices


def _shorten_names(names: list[str]) -> tuple[str, ...]:
    """Shorten names such as "EEG Fp1-REF" to "Fp1", if they then remain distinct."""
    short_names = []
    for name in names:
        match = re.search(re.escape(normalize_channel_name(name)), name, re.IGNORECASE)
        short_names.append(match[0] if match and match[0] else name)
    is_distinct = len(set(map(normalize_channel_name, short_names))) == len(names)
    return tuple(short_names if is_distinct else names)


def _build_aligned_reader(recording: Recording, indices: list[int]) -> SampleReader:
    gain = 1.0
    if recording.unit in VOLTS_PER_UNIT:
        gain = VOLTS_PER_UNIT[recording.unit] / VOLTS_PER_UNIT["µV"]
    if gain == 1 and indices == list(range(len(recording.channels))):
        return recording.read
    return partial(_read_aligned, recording.read, indices, gain)


def _read_aligned(
    read: SampleReader, indices: list[int], gain: float, start: int, stop: int
) -> NDArray[Any]:
    values = read(start, stop).take(indices, axis=1)
    if gain == 1:
        return values
    return np.multiply(values, gain, dtype=float)


def _build_channel_mismatch_error(
    recordings: Mapping[str, Recording], indices: Mapping[str, dict[str, int]], counts: Counter[str]
) -> InputError:
    uncommon_keys = [key for key, count in counts.most_common() if count < len(recordings)]
    channel_names = {
        key: recordings[name].channels[index]
        for name, index_by_key in indices.items()
        for key, index in index_by_key.items()
    }
    example = uncommon_keys[0]
    present_in = next(name for name in indices if example in indices[name])
    absent_from = next(name for name in indices if example not in indices[name])
    reasons = {
        normalize_channel_name(channel): f" ({reason})"
        for channel, reason in recordings[absent_from].left_out.items()
    }
    remedy = (
        f"Give --channels {_COMMON} to use only those that all have, or omit the recordings."
        if len(uncommon_keys) < len(counts)
        else "No channel is in all of them: use the same channel names in every file."
    )
    return InputError(
        f"The recordings have different channels: {present_in} has {channel_names[example]}, and "
        f"{absent_from} lacks it{reasons.get(example, '')}. Not in all of them: "
        f"{format_truncated_list(channel_names[key] for key in uncommon_keys)}. {remedy}"
    )


def _get_aligned_unit(recording: Recording) -> str | None:
    if recording.bits:
        return f"sums of {recording.bits} bits"
    return "µV" if recording.unit in VOLTS_PER_UNIT else recording.unit


def _find_common_unit(recordings: Mapping[str, Recording]) -> str | None:
    example_by_unit: dict[str | None, str] = {}
    for name, recording in recordings.items():
        example_by_unit.setdefault(_get_aligned_unit(recording), name)
    if len(example_by_unit) > 1:
        examples = format_truncated_list(
            f"{name} is in {unit or 'no stated unit'}" for unit, name in example_by_unit.items()
        )
        raise InputError(
            f"The recordings have different units: {examples}. State the unit in every file, as "
            "in the heading 'Fz (uV)'."
        )
    return next(iter(example_by_unit))
