"""The SVG paths of marks."""

import numpy as np

from simlab.report.axes import build_time_axis
from simlab.report.model import BandMark, LineMark, Panel, PointMark
from simlab.report.page.svg_paths import VIEWBOX_SIZE, build_path_data


def test_paths_have_gaps_at_missing_values():
    axis = build_time_axis(0, VIEWBOX_SIZE, None)
    panel = Panel(axis, axis, [])
    x, y = [0, 10, 20, 30], np.array([1995, 1990, np.nan, 1999])
    assert build_path_data(LineMark("", "", x, y), panel) == "M0 5l10 5M30 1h.1"
    assert build_path_data(PointMark("", "", x, y), panel) == "M0 5h.1M10 10h.1M30 1h.1"
    assert build_path_data(BandMark("", "", x, y, y + 1), panel) == "M0 5l10 5v-1l-10 -5M30 1v-1"
