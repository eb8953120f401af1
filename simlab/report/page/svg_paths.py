"""A panel's marks as SVG paths in a square view box, which the page scales to any width."""

import numpy as np
from numpy.typing import ArrayLike

from simlab.core.types import BoolArray, FloatArray, IntArray
from simlab.report.model import BandMark, CellMark, LineMark, Mark, Panel, PointMark, SpanMark

VIEWBOX_SIZE = 2000
_DOT = "h.1"  # A segment this short is drawn as a dot by its round line caps.


def build_path_data(mark: Mark, panel: Panel) -> str:
    """Return a path's `d` attribute, in cells for a `CellMark` and otherwise in view box units."""
    match mark:
        case CellMark():
            return _format_cells(mark.mask)
        case LineMark():
            vertices = _project_vertices(panel, mark.x, mark.y)
            runs = _find_true_runs(_has_coordinates(vertices))
            return "".join(_format_polyline(vertices[run]) for run in runs)
        case PointMark():
            vertices = _project_vertices(panel, mark.x, mark.y)
            visible: FloatArray = vertices[_has_coordinates(vertices)]
            return "".join(f"M{x} {y}{_DOT}" for x, y in visible.astype(int).tolist())
        case BandMark():
            return _format_band(mark, panel)
        case SpanMark():
            starts = _scale_to_viewbox(panel.x.normalize_values(mark.start))
            stops = _scale_to_viewbox(panel.x.normalize_values(mark.stop))
            bottom, top = (round(VIEWBOX_SIZE * (1 - fraction)) for fraction in mark.y_range)
            return "".join(
                f"M{start:.0f} {top}V{bottom}H{stop:.0f}V{top}z"
                for start, stop in zip(starts, stops, strict=True)
            )
    raise TypeError(f"There is no SVG path for a {type(mark).__name__}.")


def _scale_to_viewbox(positions: FloatArray) -> FloatArray:
    """Scale normalized positions, clipping those more than a panel's length outside it."""
    clipped: FloatArray = positions.clip(-1, 2)
    return VIEWBOX_SIZE * clipped


def _project_vertices(panel: Panel, x: ArrayLike, y: ArrayLike) -> FloatArray:
    """Return rounded (vertex, xy) view box coordinates, in which y increases downward."""
    from_left = panel.x.normalize_values(x)
    from_top: FloatArray = 1 - panel.y.normalize_values(y)
    positions: FloatArray = np.column_stack([from_left, from_top])
    return _scale_to_viewbox(positions).round()


def _has_coordinates(vertices: FloatArray) -> BoolArray:
    coordinate_sums: FloatArray = vertices.sum(axis=1)
    return ~np.isnan(coordinate_sums)


def _find_true_runs(mask: BoolArray) -> list[slice]:
    transitions: BoolArray = np.diff(mask, prepend=False, append=False)
    edges: IntArray = np.flatnonzero(transitions)
    return [slice(start, stop) for start, stop in edges.reshape(-1, 2).tolist()]


def _format_polyline(vertices: FloatArray) -> str:
    segments = []
    for dx, dy in np.diff(vertices, axis=0).astype(int).tolist():
        if dx and dy:
            segments.append(f"l{dx} {dy}")
        elif dx:
            segments.append(f"h{dx}")
        elif dy:
            segments.append(f"v{dy}")
    return f"M{vertices[0, 0]:.0f} {vertices[0, 1]:.0f}" + ("".join(segments) or _DOT)


def _format_band(mark: BandMark, panel: Panel) -> str:
    lower = _project_vertices(panel, mark.x, mark.low)
    upper = _project_vertices(panel, mark.x, mark.high)
    outlines = []
    for run in _find_true_runs(_has_coordinates(lower + upper)):
        forward: FloatArray = lower[run]
        backward: FloatArray = upper[run][::-1]
        outlines.append(_format_polyline(np.vstack([forward, backward])))
    return "".join(outlines)


def _format_cells(mask: BoolArray) -> str:
    """Return a rectangle for each horizontal run of cells, from the top row down."""
    transitions: BoolArray = np.diff(mask[::-1], prepend=False, append=False)
    rows, edges = (indices.tolist() for indices in np.nonzero(transitions))
    runs = zip(rows[::2], edges[::2], edges[1::2], strict=True)
    return "".join(f"M{start} {y}h{stop - start}v1H{start}" for y, start, stop in runs)
