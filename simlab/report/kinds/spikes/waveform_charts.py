"""Charts of the spikes' waveforms, and of their singular value decomposition."""

import itertools

import numpy as np

from simlab.core.types import BoolArray, FloatArray, IntArray
from simlab.report import colors
from simlab.report.axes import Axis, build_numeric_axis
from simlab.report.kinds.spikes.view import (
    MAX_DRAWN_CHANNELS,
    RecordingView,
    build_grid_chart,
    build_histogram_mark,
    build_multiline_mark,
    build_zero_based_axis,
    get_category_color,
    join_phrases,
)
from simlab.report.model import Chart, LineMark, Mark, Panel, PointMark
from simlab.spikes.array_ops import reconstruct_waveform, select_spaced_indices

_MAX_POINTS = 2000
_MAX_LARGE_POINTS = 300
_MAX_SINGULAR_VALUES = 40
_CORRELATION_BINS = 40
_SUBSCRIPTS = "₁₂₃₄"
_COMPONENT_COUNT = len(_SUBSCRIPTS)


def _build_lag_axis(view: RecordingView, waveform: FloatArray) -> Axis:
    """Build an axis for the lags at which a (lag, channel) waveform has values."""
    has_values: BoolArray = np.isfinite(waveform[:, 0])
    return build_numeric_axis("time from the peak (ms)", view.lags_ms[has_values], max_ticks=8)


def _select_largest_channels(waveforms: FloatArray) -> list[int]:
    """Return the channels on which (..., lag, channel) waveforms are largest, in order."""
    magnitudes: FloatArray = abs(waveforms).reshape(-1, waveforms.shape[-1])
    peaks: FloatArray = np.nanmax(magnitudes, axis=0)
    return sorted((-peaks).argsort()[:MAX_DRAWN_CHANNELS].tolist())


def _get_trimmed_range(values: FloatArray, percent: float) -> FloatArray:
    """Return the range of the finite values, without `percent` of them at each end."""
    finite = values[np.isfinite(values)]
    return np.percentile(finite, [percent, 100 - percent]) if finite.size else finite


def _lighten_color(color: str) -> str:
    """Mix a hexadecimal color with white, for lines behind others."""
    channels = bytes.fromhex(color.removeprefix("#"))
    return "#" + bytes(round(0.45 * value + 0.55 * 255) for value in channels).hex()


def _build_scatter_marks(view: RecordingView, x: FloatArray, y: FloatArray) -> list[Mark]:
    """Build a point for each of an even sample of the spikes, in its unit's color."""
    drawn = select_spaced_indices(len(x), _MAX_POINTS)
    point_size = 3 if len(drawn) > _MAX_LARGE_POINTS else 5
    labels: IntArray = view["unit"][drawn]
    # Empty marks keep the legend in the units' order.
    marks: list[Mark] = [PointMark(unit.color, unit.name, [], []) for unit in view.units]
    # The units with the most spikes are drawn first, so that they do not hide the others.
    for unit in sorted(view.units, key=lambda unit: -view["spike_count"][unit.position]):
        members = drawn[labels == unit.number]
        marks.append(PointMark(unit.color, "", x[members], y[members], point_size))
    return marks


def _format_sampling_note(spike_count: int) -> str:
    if spike_count <= _MAX_POINTS:
        return ""
    return f" An even sample of {_MAX_POINTS:,} of the {spike_count:,} spikes is drawn."


def build_waveform_chart(view: RecordingView) -> Chart | None:
    panels = []
    for unit in view.units:
        template: FloatArray = view["template"][unit.position]
        examples: FloatArray = view["waveform"][unit.position]
        x_axis = _build_lag_axis(view, template)
        y_axis = build_numeric_axis(
            view.append_signal_unit("amplitude"), 1.6 * template, _get_trimmed_range(examples, 1)
        )
        for channel in _select_largest_channels(template):
            example_mark = build_multiline_mark(
                _lighten_color(unit.color),
                "",
                view.lags_ms[None],
                examples[..., channel],
                width=0.7,
            )
            mean_mark = LineMark(unit.color, "", view.lags_ms, template[:, channel], 2.6)
            title = join_phrases(unit.name, unit.verdict, view.format_channel(channel))
            panels.append(Panel(x_axis, y_axis, [example_mark, mean_mark], 150, title))
    caption = f"Up to {view.result.sizes['example']} spikes from all over each train, and the mean."
    if view.result.attrs["method"] == "auto":
        caption += " The signal is band-passed."
    return build_grid_chart("waveforms", "Each unit's waveforms", panels, caption)


def build_amplitude_chart(view: RecordingView) -> Chart | None:
    if not view.units:
        return None
    amplitudes: FloatArray = view["amplitude"]
    y_axis = build_numeric_axis(
        view.append_signal_unit("amplitude"), _get_trimmed_range(amplitudes, 0.1), 0
    )
    marks = _build_scatter_marks(view, view["sample"] / view.fs, amplitudes)
    caption = (
        "A unit that drifts up or down shows an electrode that moves, or a cell that fatigues."
    )
    caption += _format_sampling_note(len(amplitudes))
    panel = Panel(view.time_axis, y_axis, marks, 200)
    return Chart("amplitudes", "Peaks over time", [panel], caption)


def build_basis_chart(view: RecordingView) -> Chart | None:
    if not view.units:
        return None
    basis: FloatArray = view["basis"]
    x_axis = _build_lag_axis(view, basis[0])
    y_axis = build_numeric_axis("weight (unit length)", basis)
    panels = []
    for channel in _select_largest_channels(basis):
        marks = [
            LineMark(
                get_category_color(_COMPONENT_COUNT - 1 - index),
                f"e{_SUBSCRIPTS[index]}",
                view.lags_ms,
                vector[:, channel],
                width=2.6 - 0.5 * index,
            )
            for index, vector in enumerate(basis)
        ]
        panels.append(Panel(x_axis, y_axis, marks, 190, view.format_channel(channel)))
    padded: FloatArray = view["singular_value"]
    values: FloatArray = padded[np.isfinite(padded)]
    panels.append(_build_singular_value_panel(view, values[:_MAX_SINGULAR_VALUES]))
    squares: FloatArray = values**2
    fraction = float(squares[:_COMPONENT_COUNT].sum()) / (float(squares.sum()) or 1)
    caption = f"The first four of {len(values)} vectors hold {fraction:.1%} of the sum of squares."
    return build_grid_chart("basis", "The basis vectors and the singular values", panels, caption)


def _build_singular_value_panel(view: RecordingView, values: FloatArray) -> Panel:
    ranks = np.arange(1, len(values) + 1)
    kept, omitted = slice(_COMPONENT_COUNT), slice(_COMPONENT_COUNT, None)
    marks = [
        PointMark(colors.FOREGROUND, "kept", ranks[kept], values[kept]),
        PointMark(colors.UNLABELED, "left out", ranks[omitted], values[omitted]),
    ]
    y_axis = build_zero_based_axis(view.append_signal_unit("singular value"), values, max_ticks=5)
    return Panel(build_numeric_axis("rank", ranks), y_axis, marks, 190)


def _build_pair_panels(view: RecordingView, points: FloatArray, labels: list[str]) -> list[Panel]:
    """Build a scatter panel for each pair of the (spike, coordinate) points' coordinates."""
    if not view.units:
        return []
    axes = [
        build_numeric_axis(label, _get_trimmed_range(column, 0.2), max_ticks=5)
        for label, column in zip(labels, points.T, strict=True)
    ]
    return [
        Panel(axes[x], axes[y], _build_scatter_marks(view, points[:, x], points[:, y]), 210)
        for x, y in itertools.combinations(range(len(axes)), 2)
    ]


def build_coefficient_chart(view: RecordingView) -> Chart | None:
    labels = [view.append_signal_unit(f"α{subscript}") for subscript in _SUBSCRIPTS]
    panels = _build_pair_panels(view, view["coefficient"], labels)
    caption = "A dot is a spike, placed by its weights on two basis vectors. A neuron is a cluster."
    caption += _format_sampling_note(len(view["unit"]))
    return build_grid_chart("coefficients", "The four coefficients, in pairs", panels, caption)


def build_feature_chart(view: RecordingView) -> Chart | None:
    if "feature" not in view.result:
        return None
    labels = [f"feature {index + 1} (noise SDs)" for index in range(_COMPONENT_COUNT)]
    panels = _build_pair_panels(view, view["feature"], labels)[:2]
    caption = (
        "The same kind of picture after the noise is whitened and overlapping spikes are "
        "subtracted. Isolation is measured on such features."
    )
    title = "The spikes as the default sorter sees them"
    return build_grid_chart("features", title, panels, caption)


def build_reconstruction_chart(view: RecordingView) -> Chart | None:
    if not view.units:
        return None
    padded_basis: FloatArray = view["basis"]
    in_window: BoolArray = np.isfinite(padded_basis[0, :, 0])
    basis, lags_ms = padded_basis[:, in_window], view.lags_ms[in_window]
    x_axis = _build_lag_axis(view, padded_basis[0])
    panels = []
    for unit in view.units:
        spike: FloatArray = view["waveform"][unit.position, 0, in_window]
        reconstruction, correlation = reconstruct_waveform(spike, basis)
        channel = int(abs(spike).max(axis=0).argmax())
        observed, fitted = spike[:, channel], reconstruction[:, channel]
        marks = [
            LineMark(colors.FOREGROUND, "spike", lags_ms, observed, 2),
            LineMark(colors.SIGNIFICANT, "reconstruction", lags_ms, fitted, 1.5),
        ]
        y_label = view.append_signal_unit("amplitude")
        y_axis = build_numeric_axis(y_label, observed, fitted, max_ticks=5)
        correlation_text = f"r = {correlation:.3f}" if np.isfinite(correlation) else ""
        title = join_phrases(unit.name, view.format_channel(channel), correlation_text)
        panels.append(Panel(x_axis, y_axis, marks, 120, title))
    caption = "One spike of each unit, and the sum of the four basis vectors with its weights."
    return build_grid_chart("reconstructions", "Spikes rebuilt from four numbers", panels, caption)


def build_correlation_chart(view: RecordingView) -> Chart | None:
    correlations: FloatArray = view["correlation"]
    if not np.isfinite(correlations).any():
        return None
    low = min(float(np.nanmin(correlations)), 0.99)
    counts, edges = np.histogram(correlations, _CORRELATION_BINS, (low, 1))
    numbers = np.arange(1.0, len(correlations) + 1)
    correlation_axis = build_numeric_axis("correlation r", edges)
    spike_axis = build_numeric_axis("spike", numbers, 0, 5, max_ticks=5)
    count_axis = build_zero_based_axis("spikes", counts, min_top=4)
    panels = [
        Panel(spike_axis, correlation_axis, _build_scatter_marks(view, numbers, correlations), 170),
        Panel(
            correlation_axis, count_axis, [build_histogram_mark(colors.DATA, edges, counts)], 170
        ),
    ]
    median = np.nanmedian(correlations)
    caption = f"The median is {median:.3f}. Overlapping spikes and artefacts fit worst."
    title = "Each spike's correlation with its reconstruction"
    return build_grid_chart("correlations", title, panels, caption)
