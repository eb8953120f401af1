"""Which channels had usable data, and when."""

import json

import numpy as np
import xarray as xr

from simlab.core.types import BoolArray, FloatArray, IntArray
from simlab.report import colors
from simlab.report.axes import build_categorical_axis
from simlab.report.kinds.sweep.summary import DROP_CAUSES
from simlab.report.kinds.sweep.view import HEATMAP_COLUMN_COUNT, ScaleEpochs, SweepView
from simlab.report.model import Chart, Panel, ReportElement, ReportTable, build_cell_marks

_MAX_HEATMAP_ROWS = 128
_MAX_CHANNEL_TICKS = 72
_MAX_EXPANDED_ROWS = 12
_MAX_CHANNEL_TABLE_CHARACTERS = 900_000
_USAGE_CLASSES = (
    (colors.MISSING, "unused"),
    ("#c96a12", "used in under half"),
    ("#f0b160", "in half or more"),
    ("#f9e7c3", "in 90% or more"),
    ("#d6e4f1", "in every epoch"),
    (colors.BACKGROUND, "no epoch"),
)
_USAGE_THRESHOLDS = (1e-12, 0.5, 0.9, 1)  # of the classes 1 to 4
_NO_EPOCH_CLASS = 5


def build_coverage_elements(sweep: SweepView) -> list[ReportElement]:
    """Return the heatmap of the channels in use, and the tables of their sample counts."""
    data = sweep.data
    counts: dict[str, IntArray] = {
        status: data[f"samples_{status}"].values.sum(axis=0)
        for status in ("present", *DROP_CAUSES)
        if f"samples_{status}" in data
    }
    elements: list[ReportElement] = [_build_usage_chart(sweep)] if sweep.scales else []
    elements += [_build_status_table(data, counts), _build_channel_table(data, counts)]
    if omitted := json.loads(data.attrs.get("left_out", "{}")):
        title = f"Channels left out ({len(omitted):,})"
        is_long = len(omitted) > _MAX_EXPANDED_ROWS
        elements.append(ReportTable(title, ["channel", "reason"], omitted.items(), is_long))
    return elements


def _build_usage_chart(sweep: SweepView) -> Chart:
    scale, names = min(sweep.scales, key=lambda scale: scale.samples), sweep["channel"].tolist()
    group_size = -(-len(names) // _MAX_HEATMAP_ROWS)
    usage = _compute_usage(sweep, scale, group_size)
    classes = np.digitize(usage, _USAGE_THRESHOLDS)
    classes[np.isnan(usage)] = _NO_EPOCH_CLASS
    y_axis = build_categorical_axis(
        "Channel", names[::group_size], _MAX_CHANNEL_TICKS, inverted=True
    )
    marks = build_cell_marks(classes[::-1], _USAGE_CLASSES)
    panel = Panel(sweep.time, y_axis, marks, height=max(13 * len(y_axis.ticks), 48))
    caption = f"The fraction of the epochs, at a scale of {scale.name}, that used each channel."
    if group_size > 1:
        caption += f" The {len(names):,} channels are thinned: a row is the mean of {group_size}."
    return Chart("coverage", "Channels in use over time", [panel], caption)


def _compute_usage(sweep: SweepView, scale: ScaleEpochs, group_size: int) -> FloatArray:
    """Return the fraction of each (channel group, column) cell that the epochs used."""
    members: BoolArray = sweep.data["set_members"].transpose("channel_set", "channel").values
    group_starts: IntArray = np.arange(0, members.shape[1], group_size)
    group_sizes: IntArray = np.diff(group_starts, append=members.shape[1])
    used_counts: IntArray = np.add.reduceat(members, group_starts, axis=1, dtype=np.int16)
    set_indices: IntArray = sweep["used_set"][scale.rows]
    mean_counts = np.full((len(group_starts), HEATMAP_COLUMN_COUNT), np.nan)
    for column, (start, stop) in enumerate(sweep.find_column_ranges(scale).tolist()):
        if stop > start:
            sets, epoch_counts = np.unique(set_indices[start:stop], return_counts=True)
            totals: IntArray = epoch_counts @ used_counts[sets]
            mean_counts[:, column] = totals / (stop - start)
    return mean_counts / group_sizes[:, None]


def _build_status_table(data: xr.Dataset, counts: dict[str, IntArray]) -> ReportTable:
    capacity = data.attrs["samples"] * data.sizes["channel"]

    def format_row(label: str, total: int, channel_count: str) -> tuple[str, ...]:
        return label, f"{total:,}", f"{100 * total / capacity:.4g}%", channel_count

    rows, recorded = [], 0
    for status, channel_counts in counts.items():
        label, total = data[f"samples_{status}"].attrs["long_name"], int(channel_counts.sum())
        rows.append(format_row(label, total, f"{np.count_nonzero(channel_counts):,}"))
        recorded += total
    rows.append(format_row("never recorded", capacity - recorded, ""))
    header = ["", "samples", "fraction", "channels"]
    return ReportTable("Samples, by what became of them", header, rows)


def _build_channel_table(data: xr.Dataset, counts: dict[str, IntArray]) -> ReportTable:
    header, columns = ["channel", *counts], [data["channel"].values.tolist()]
    columns += [[f"{count:,}" for count in column] for column in counts.values()]
    if "variance_ratio" in data:
        header.append("variance ratio")
        columns.append([f"{ratio:.5f}" for ratio in data["variance_ratio"].values])
    return ReportTable(
        "Samples, channel by channel",
        header,
        zip(*columns, strict=True),
        collapsed=True,
        max_characters=_MAX_CHANNEL_TABLE_CHARACTERS,
    )
