"""Extension of a previous result after its archive has grown."""

import json
from typing import NamedTuple

import numpy as np
lazy import xarray as xr

from simlab.core.types import BoolArray, FloatArray, IntArray
from simlab.descriptors.sweeps.ranges import (
    compute_overlap_fractions,
    intersect_ranges,
    select_starts,
)
from simlab.descriptors.sweeps.records import (
    EpochTable,
    IntervalSums,
    PartialStepSums,
    PeriodCounts,
)
from simlab.descriptors.sweeps.settings import SweepSettings
from simlab.descriptors.sweeps.spans import SweepSpan, split_into_spans
from simlab.recordings.recording import SAMPLES_PER_PERIOD

_CHECKSUM_DIGITS = 16


class ReusedRecords(NamedTuple):
    """The parts of a previous result that are still valid."""

    epochs: EpochTable
    period_counts: PeriodCounts
    step_sums: PartialStepSums
    interval_sums: IntervalSums | None


def format_day_checksums(settings: SweepSettings) -> str:
    """Return the JSON that a result stores about its archive, so that it can be extended."""
    checksums = sorted(settings.recording.day_checksums.items())
    return json.dumps({day: checksum[:_CHECKSUM_DIGITS] for day, checksum in checksums})


def find_remaining_work(
    settings: SweepSettings, previous: xr.Dataset
) -> tuple[list[SweepSpan], ReusedRecords | None]:
    """Return the spans that new or changed days affect, and the records that remain valid.

    `previous` has the same options. If the first sample has moved, every epoch may have moved.
    """
    recording, all_spans = settings.recording, split_into_spans(settings)
    has_moved = np.datetime64(previous.attrs["clock"]) != recording.clock
    if has_moved or not set(previous["channel"].values) <= set(recording.channels):
        return all_spans, None
    changed_days = _find_changed_days(settings, previous)
    restricted_spans = (
        span if span.is_calibration else _restrict_span(span, changed_days, settings.epoch_length)
        for span in all_spans
    )
    spans = [span for span in restricted_spans if span.epoch_starts or span.counted_samples]
    recomputed_spans = [span for span in spans if not span.is_calibration]
    return spans, _select_reused_records(settings, previous, recomputed_spans)


def _find_changed_days(settings: SweepSettings, previous: xr.Dataset) -> list[range]:
    """Return the samples of each changed day. Screening is by the hour, so no other is affected."""
    old_checksums = json.loads(previous.attrs["day_checksums"])
    new_checksums = json.loads(format_day_checksums(settings))
    old_start, offset = previous.attrs["first_sample"], settings.recording.start_index
    old_range, new_range = (
        range(old_start, old_start + previous.attrs["samples"]),
        settings.sample_range,
    )
    first_day = (new_range[0] + offset) // SAMPLES_PER_PERIOD
    last_day = (new_range[-1] + offset) // SAMPLES_PER_PERIOD
    changed_days = []
    for day in range(first_day, last_day + 1):
        day_start = day * SAMPLES_PER_PERIOD - offset
        day_samples = range(day_start, day_start + SAMPLES_PER_PERIOD)
        new_samples = intersect_ranges(day_samples, new_range)
        has_new_checksum = old_checksums.get(str(day)) != new_checksums.get(str(day))
        if has_new_checksum or intersect_ranges(day_samples, old_range) != new_samples:
            changed_days.append(new_samples)
    return changed_days


def _restrict_span(span: SweepSpan, changed_days: list[range], epoch_length: int) -> SweepSpan:
    """Restrict `span` to the work from its first changed sample to its last."""

    def find_changed_extent(samples: range) -> range:
        parts = [part for day in changed_days if (part := intersect_ranges(day, samples))]
        return range(parts[0].start, parts[-1].stop) if parts else range(0)

    changed = find_changed_extent(span.get_sample_range(epoch_length))
    if not changed:
        return SweepSpan({})
    epoch_starts = {}
    for scale, starts in span.epoch_starts.items():
        earliest_start = changed.start - epoch_length * scale + 1
        if affected_starts := select_starts(starts, range(earliest_start, changed.stop)):
            epoch_starts[scale] = affected_starts
    return SweepSpan(epoch_starts, find_changed_extent(span.counted_samples))


def _select_reused_records(
    settings: SweepSettings, previous: xr.Dataset, recomputed_spans: list[SweepSpan]
) -> ReusedRecords:
    recording = settings.recording
    fill_values = dict.fromkeys(previous, 0) | {"maps": np.nan, "set_members": False}
    previous = previous.reindex(channel=list(recording.channels), fill_value=fill_values)
    recounted = [span.counted_samples for span in recomputed_spans if span.counted_samples]

    period_starts = _convert_to_samples(previous["period_start"].values, recording.fs)
    count_arrays = {
        key: previous[key].values
        for key in PeriodCounts.get_keys().values()
        if key in previous.data_vars
    }
    count_arrays["period"] = (period_starts + recording.start_index) // SAMPLES_PER_PERIOD
    period_counts = PeriodCounts.from_arrays(count_arrays)

    step_starts = _convert_to_samples(previous["step_start"].values, recording.fs)
    step_sums = PartialStepSums(
        step_starts, previous["netvar_sum"].values, previous["netvar_count"].values
    )
    interval_sums = None
    if settings.has_automatic_calibration:
        interval_starts = _convert_to_samples(previous["interval_start"].values, recording.fs)
        sums = (previous[f"interval_{name}"].values for name in ("trials", "sum", "squares"))
        is_reused = _is_outside(recounted, interval_starts)
        interval_sums = IntervalSums(interval_starts, *sums).select_rows(is_reused)
    return ReusedRecords(
        _select_reused_epochs(settings, previous, recomputed_spans),
        period_counts.select_rows(_is_outside(recounted, period_starts)),
        step_sums.select_rows(_is_outside(recounted, step_starts)),
        interval_sums,
    )


def _select_reused_epochs(
    settings: SweepSettings, previous: xr.Dataset, recomputed_spans: list[SweepSpan]
) -> EpochTable:
    first_samples = _convert_to_samples(previous["start"].values, settings.recording.fs)
    scales: IntArray = previous["scale"].values
    is_reused: BoolArray = np.ones(len(scales), bool)
    for scale in settings.scales:
        start_ranges = [
            range(starts[0], starts[-1] + 1)
            for span in recomputed_spans
            if (starts := span.epoch_starts.get(scale))
        ]
        is_reused &= (scales != scale) | _is_outside(start_ranges, first_samples)

    # The result's variables have the names of the table's other fields.
    fields = {
        name: previous[name].values[is_reused] for name in EpochTable.get_keys() if name in previous
    }
    if settings.options.eigenvalues:
        component_count = min(settings.epoch_length, settings.channel_count)
        fields["eigenvalues"] = _pad_eigenvalues(fields["eigenvalues"], component_count)
    set_members: BoolArray = previous["set_members"].values
    set_indices: IntArray = previous["used_set"].values
    packed_sets = np.packbits(set_members, axis=1)
    return EpochTable(
        first_sample=first_samples[is_reused],
        packed_channels=packed_sets[set_indices[is_reused]],
        **fields,
    )


def _pad_eigenvalues(eigenvalues: FloatArray, component_count: int) -> FloatArray:
    """Append zeros for the components that new channels add, or NaN in an epoch without data."""
    zeros = np.zeros(component_count - eigenvalues.shape[1])
    padding: FloatArray = eigenvalues[:, :1] * zeros
    return np.hstack([eigenvalues, padding])


def _convert_to_samples(seconds: FloatArray, fs: float) -> IntArray:
    samples: FloatArray = seconds * fs
    return samples.round().astype(np.int64)


def _is_outside(windows: list[range], samples: IntArray) -> BoolArray:
    sorted_windows = sorted(windows, key=lambda window: window.start)
    return compute_overlap_fractions(sorted_windows, samples, samples + 1) == 0
