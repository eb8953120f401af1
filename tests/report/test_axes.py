"""The limits and ticks of axes."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from simlab.report.axes import build_numeric_axis, build_time_axis


@given(st.lists(st.floats(-1e30, 1e30, width=64), min_size=1, max_size=4), st.booleans())
def test_numeric_axis_contains_its_values_and_has_distinct_ticks(numbers, log):
    if log:
        values = [number for number in numbers if number > 1e-30] or [1.0]
    else:
        values = [number for number in numbers if not 0 < abs(number) < 1e-30] or [1.0]
    axis = build_numeric_axis("", values, log=log)
    positions = axis.normalize_values(values + [value for value, _ in axis.ticks])
    assert ((positions > -1e-3) & (positions < 1 + 1e-3)).all()
    assert len({text for _, text in axis.ticks}) == len(axis.ticks) >= 2
    parsed_labels = [float(text.replace("−", "-").replace(",", "")) for _, text in axis.ticks]
    tick_positions = positions[len(values) :]
    np.testing.assert_allclose(axis.normalize_values(parsed_labels), tick_positions, atol=1e-3)


def test_narrow_axis_has_at_least_two_ticks():
    assert len(build_numeric_axis("", [0.96, 1.04], max_ticks=4).ticks) >= 2


@given(st.floats(0, 1e8), st.floats(-2, 9.2))
def test_time_axis_has_two_to_nine_ticks_within_its_limits(start, log_duration):
    axis = build_time_axis(start, start + 10**log_duration, np.datetime64("1999-12-31T23:59:30"))
    assert 2 <= len(axis.ticks) <= 9
    positions = axis.normalize_values([value for value, _ in axis.ticks])
    assert (np.abs(positions - 0.5) < 0.501).all()


def test_clock_ticks_are_at_round_times():
    axis = build_time_axis(0, 4 * 3600, np.datetime64("2021-08-01T22:10"))
    assert axis.ticks[2:5] == [(4800, "23:30"), (6600, "02 Aug"), (8400, "00:30")]
