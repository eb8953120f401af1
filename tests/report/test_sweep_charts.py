"""The charts of a sweep's report."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from simlab import InputError, descriptors, report
from simlab.report.axes import build_time_axis
from simlab.report.kinds.sweep.charts import significance, traces
from simlab.report.kinds.sweep.view import (
    HEATMAP_COLUMN_COUNT,
    SIGNIFICANT_LABEL,
    ScaleEpochs,
    SweepView,
    merge_intervals,
)
from tests.support.report_pages import ParsedPage, build_figures_by_name, make_noise

LONG_EPOCH_COUNT = 200_000
SIGNIFICANT_EPOCH = 77_777


def find_mark(panel, label):
    return next(mark for mark in panel.marks if mark.label == label)


def build_color_mapping(result, labels):
    return build_figures_by_name(result, labels)["space-scale-1"].color_mappings[0]


@pytest.fixture(scope="module")
def long_sweep(reg_sweep):
    """A long null result with one significant epoch and 10,000 epochs without p-values."""
    rng = np.random.default_rng(2)
    optional_dimensions = ["event", "window", "step", "component", "map"]
    minimal = reg_sweep.drop_dims(optional_dimensions).drop_vars("label")
    result = minimal.isel(epoch=np.zeros(LONG_EPOCH_COUNT, int), timescale=[0])
    result["start"] = "epoch", 20.0 * np.arange(LONG_EPOCH_COUNT)
    for name in "sigma", "phi", "log_omega":
        result[name] = result[name] * (1 + 0.01 * rng.standard_normal(LONG_EPOCH_COUNT))
    for name in "p_sigma", "p_phi", "p_omega", "p_netvar":
        result[name] = "epoch", rng.random(LONG_EPOCH_COUNT)
        result[name][150_000:160_000] = np.nan
        result[f"{name}_adjusted"] = result[name] * 0 + 1
    result["p_phi"][SIGNIFICANT_EPOCH] = 1e-12
    result["p_phi_adjusted"][SIGNIFICANT_EPOCH] = 1e-6
    return result.set_coords("start")


def test_truncated_event_table_starts_with_the_smallest_p(reg_sweep):
    minimal = reg_sweep.drop_dims(["step", "component", "map"])
    many_events = minimal.isel(event=[1] * 700 + [0])
    source = report.html(many_events.assign_coords(event=[str(index) for index in range(701)]))
    assert "Only the first" in source
    assert "<tbody>\n<tr><td>700</td>" in source


def test_traces_show_the_epochs_and_their_null_band(reg_sweep):
    epochs = reg_sweep.isel(epoch=reg_sweep["scale"].values == 1)
    panel = build_figures_by_name(reg_sweep)["traces-scale-1"].panels[2]
    trace, band = find_mark(panel, "epochs"), find_mark(panel, "95% null band")
    low, high = descriptors.null_bands(epochs)["log_omega"]
    np.testing.assert_allclose(trace.y[::2], epochs["omega"])
    np.testing.assert_allclose(trace.x[::2], epochs["start"])
    np.testing.assert_allclose([band.low[::2], band.high[::2]], np.exp([low, high]))
    significant_starts = epochs["start"].values[epochs["p_omega_adjusted"].values <= 0.05]
    assert len(significant_starts)
    np.testing.assert_allclose(find_mark(panel, SIGNIFICANT_LABEL).x, significant_starts + 10)


@pytest.mark.parametrize(
    ("name", "seconds"),
    [("deviation-event-1", np.r_[1100:1400]), ("deviation-event-2", np.r_[100:200, 500:700])],
)
def test_cumulative_deviation_of_an_event(reg_sweep, reg_sums, name, seconds):
    z = (reg_sums.iloc[seconds] - 100) / 50**0.5
    calibrated_means = (reg_sweep["netvar_sum"] - reg_sweep["netvar_excess"]).values[seconds]
    np.testing.assert_allclose(calibrated_means, 1, atol=0.02)
    expected = np.cumsum(z.sum(axis=1) ** 2 / z.count(axis=1) - calibrated_means)
    (panel,) = build_figures_by_name(reg_sweep)[name].panels
    np.testing.assert_allclose(find_mark(panel, "cumulative deviation").y[1:], expected, atol=1e-4)
    df = np.arange(1, len(seconds) + 1)
    envelope = find_mark(panel, "p = 0.05 envelope")
    np.testing.assert_allclose(envelope.y[1:], stats.chi2.isf(0.05, df) - df)


def test_coverage_shows_where_a_channel_was_unused(reg_sweep):
    (panel,) = build_figures_by_name(reg_sweep)["coverage"].panels
    expected = np.zeros((4, HEATMAP_COLUMN_COUNT), bool)
    expected[:, 320:368] = expected[0, :96] = True  # Row 0, at the bottom, is the last channel.
    np.testing.assert_array_equal(find_mark(panel, "unused").mask, expected)
    assert panel.y.normalize_values([3])[0] < 0.25


def test_heatmap_keeps_one_significant_epoch_and_the_null_rate(long_sweep):
    view = SweepView(long_sweep)
    (codes,) = significance.classify_cells(view, view.tests)
    labels = np.array([label for _, label in significance.CELL_CLASSES])[codes]
    expected_column = SIGNIFICANT_EPOCH * HEATMAP_COLUMN_COUNT // LONG_EPOCH_COUNT
    assert np.flatnonzero(labels == SIGNIFICANT_LABEL).tolist() == [expected_column]
    assert np.flatnonzero(labels == "too few data").tolist() == list(range(360, 384))
    assert 0.02 < np.isin(codes, [1, 2, 3]).mean() < 0.09


def test_downsampling_keeps_extremes_significant_epochs_and_rare_labels(long_sweep):
    labels = np.where(np.arange(LONG_EPOCH_COUNT) == 12_345, "rare", "common")
    figures = build_figures_by_name(long_sweep, labels)
    chart, scatter = figures["traces-scale-1"], figures["space-scale-1"]
    phi, phi_panel = long_sweep["phi"].values, chart.panels[1]
    extremes = find_mark(phi_panel, "least to greatest")
    assert (extremes.low.min(), extremes.high.max()) == (phi.min(), phi.max())
    assert find_mark(phi_panel, SIGNIFICANT_LABEL).y.tolist() == [phi[SIGNIFICANT_EPOCH]]
    assert scatter.points[1, scatter.highlighted].tolist() == [np.log(phi)[SIGNIFICANT_EPOCH]]
    assert np.ptp(scatter.points[1]) == np.ptp(np.log(phi))
    mapping = scatter.color_mappings[0]
    assert (mapping.codes == mapping.names.index("rare")).sum() == 1
    assert "thinned" in chart.caption
    assert "thinned" in scatter.caption
    assert len(report.html(long_sweep)) < 500_000


@given(st.sets(st.integers(0, 3000), min_size=1, max_size=60), st.integers(1, 400))
def test_each_epoch_is_in_the_columns_that_it_covers(reg_sweep, start_set, length):
    view, starts = SweepView(reg_sweep), np.array(sorted(start_set), float)
    view.time = build_time_axis(starts[0], starts[-1] + length, None)
    column_width = (view.time.high - view.time.low) / HEATMAP_COLUMN_COUNT
    epochs = ScaleEpochs(1, "", np.arange(len(starts)), starts, length)
    covered = set()
    for column, (first, stop) in enumerate(view.find_column_ranges(epochs)):
        left = starts[0] + column * column_width
        assert all(left - length <= start <= left + column_width for start in starts[first:stop])
        covered.update(range(first, stop))
    assert len(covered) == len(starts)


@given(st.lists(st.floats(-9, 9) | st.just(np.nan), min_size=1, max_size=80), st.integers(1, 9))
def test_time_bin_extremes_match_a_loop(numbers, max_bins):
    rows, values = np.arange(len(numbers)), np.array(numbers)
    bins = traces.TimeBins(ScaleEpochs(1, "", rows, rows.astype(float), 1.0), max_bins)
    groups = [
        values[int(left) : int(right)] for left, right in zip(bins.left, bins.right, strict=True)
    ]
    assert sum(map(len, groups)) == len(values)
    expected = [[ufunc.reduce(group) for group in groups] for ufunc in (np.fmin, np.fmax)]
    np.testing.assert_array_equal(values[bins.find_quantile_epochs(values, [0, 1])], expected)


@given(st.lists(st.tuples(st.integers(0, 60), st.integers(1, 9)), min_size=1))
def test_merged_intervals_cover_the_same_times(intervals):
    starts, lengths = np.array(intervals).T
    merged = zip(*merge_intervals(starts, starts + lengths, 0), strict=True)
    covered = [time for start, stop in merged for time in range(start, stop)]
    expected = {time for start, length in intervals for time in range(start, start + length)}
    assert covered == sorted(expected)


@pytest.mark.parametrize(
    ("labels", "expected_names"),
    [
        (["b", None, "a", np.nan], ["b", "a", "no label"]),
        (np.array([3, 1, 2, 1]), ["1", "2", "3"]),
        (pd.Categorical(["x", "y", "x", None]), ["x", "y", "no label"]),
        ([True, "x", 2.5, True], ["True", "x", "2.5"]),
    ],
)
def test_label_types(labels, expected_names):
    result = descriptors.sweep(make_noise(80), 1, 20)
    assert build_color_mapping(result, labels).names == expected_names


def test_many_distinct_labels(reg_sweep):
    numbers = np.arange(reg_sweep.sizes["epoch"])
    assert build_color_mapping(reg_sweep, numbers).axis.label == "Label"
    names = build_color_mapping(reg_sweep, numbers.astype(str)).names
    assert names[-1] == f"{len(numbers) - 10} more"
    with pytest.raises(InputError, match=f"each of the {len(numbers)} epochs"):
        report.html(reg_sweep, labels=numbers[1:])


@pytest.mark.parametrize(
    ("x", "options", "expected_text"),
    [
        (make_noise(20), {}, "no null"),
        (make_noise(200, 1), {"null": "white"}, "1 channel "),
        (
            make_noise(400),
            {"null": "surrogate", "replicates": 199, "rng": 0, "overlap": 0.5},
            "null band",
        ),
        (np.where(np.arange(200)[:, None] % 20 > 0, np.nan, make_noise(200)), {}, "no value"),
    ],
    ids=["one epoch", "one channel", "surrogates", "no usable epoch"],
)
def test_degenerate_sweeps_are_rendered(x, options, expected_text):
    result = descriptors.sweep(x, 10, 20, scales=[1, 50], eigenvalues=True, maps=1, **options)
    assert expected_text in ParsedPage(report.html(result)).text
    assert len(report.figure(result).axes) >= 3
