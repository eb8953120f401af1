"""The adapter for xarray's DataArray and Dataset, whose data may be lazy."""

import re
from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from simlab.core.errors import InputError
from simlab.core.types import BoolArray, IntArray
from simlab.core.validation import validate_positive_number
from simlab.recordings.adapters.dataframes import apply_timeline, parse_index_timestamps
from simlab.recordings.channels import SourceColumn, deduplicate_column_names
from simlab.recordings.column_names import (
    COUNTER_ROLE,
    MARKER_ROLE,
    TIME_ROLE,
    infer_role_from_name,
)
from simlab.recordings.inference.timeline import Timeline, infer_timeline, is_equal_or_both_nan
from simlab.recordings.inference.timestamps import Timestamps
from simlab.recordings.options import ReadOptions
from simlab.recordings.source import (
    ColumnIndexer,
    RecordingSource,
    resolve_sampling_rate,
)
from simlab.recordings.units import normalize_unit

_CHANNEL_DIMENSION_PATTERN = re.compile(
    r"(ch|chan|channel|electrode|sensor|device|egg|reg|space)s?(_.*)?"
)
_RATE_ATTRIBUTES = ("fs", "sfreq", "srate", "sampling_rate", "sample_rate", "sampling_frequency")
_COMPARISON_BATCH_ROWS = 2**14


def get_rate_attribute(source_name: str, attributes: Mapping[Any, Any]) -> float | None:
    """Return the sampling rate among an object's attributes, if there is one."""
    for key in _RATE_ATTRIBUTES:
        if key in attributes:
            name = f"The attribute {key} of {source_name}"
            return validate_positive_number(name, attributes[key])
    return None


def get_unit_attribute(attributes: Mapping[Any, Any]) -> str | None:
    """Return the unit among an object's attributes, if there is one."""
    return normalize_unit(attributes.get("units", attributes.get("unit")))


def make_xarray_source(
    source_name: str, data: xr.DataArray | xr.Dataset, options: ReadOptions
) -> RecordingSource:
    """Wrap one (time, channel) variable in either order, or one 1-D variable for each channel."""
    arrays = _select_data_arrays(source_name, data)
    time_dimension = _find_time_dimension(arrays[0])
    arrays = [array.transpose(time_dimension, ...) for array in arrays]
    is_reg = options.is_reg
    columns = deduplicate_column_names(
        column for array in arrays for column in _describe_columns(array, is_reg)
    )
    variables = [array.variable for array in arrays]
    fs = get_rate_attribute(source_name, {**data.attrs, **arrays[0].attrs})
    if options.fs is not None:
        fs = resolve_sampling_rate(source_name, fs, options.fs)
    timeline = Timeline()
    if timestamps := _find_timestamps(source_name, arrays[0], time_dimension):
        compare_rows = partial(_compare_rows, variables)
        timeline = infer_timeline(source_name, timestamps, compare_rows, fs, is_reg)
    row_count = len(variables[0] if timeline.row_order is None else timeline.row_order)
    read = partial(_read_rows, variables, timeline.row_order)
    return apply_timeline(RecordingSource(source_name, columns, row_count, read, fs), timeline)


def _select_data_arrays(source_name: str, data: xr.DataArray | xr.Dataset) -> list[xr.DataArray]:
    arrays = [data] if isinstance(data, xr.DataArray) else list(data.data_vars.values())
    numeric = [array for array in arrays if array.dtype.kind in "biuf"]
    matrices = [array for array in numeric if array.ndim == 2]
    vectors = [array for array in numeric if array.ndim == 1]
    if len(matrices) == 1:
        return matrices
    if isinstance(data, xr.Dataset) and not matrices and len({item.dims for item in vectors}) == 1:
        return vectors
    found = ", ".join(
        f"{array.name or 'values'} ({array.dtype}, along {array.dims})" for array in arrays[:8]
    )
    raise InputError(
        f"{source_name} must hold one real (time, channel) variable, not {found or 'nothing'}. "
        "Select or save that variable alone."
    )


def _find_time_dimension(array: xr.DataArray) -> Hashable:
    """Return the dimension whose name and dtype are most like time's, or the first in a tie."""

    def score_dimension(dimension: Hashable) -> int:
        dtype_kind, name = array[dimension].dtype.kind, str(dimension).lower()
        role = infer_role_from_name(name)
        if dtype_kind in "Mm" or role == TIME_ROLE:
            return 2
        if dtype_kind in "OUST" or _CHANNEL_DIMENSION_PATTERN.fullmatch(name):
            return -1
        return 1 if role == COUNTER_ROLE else 0

    return max(array.dims, key=score_dimension)


def _find_timestamps(
    source_name: str, array: xr.DataArray, time_dimension: Hashable
) -> Timestamps | None:
    """Parse the first coordinate that holds times, trying dates first and then time-like names."""
    coordinates = [
        coordinate
        for coordinate in array.coords.values()
        if coordinate.dims == (time_dimension,) and coordinate.size
    ]
    coordinates.sort(
        key=lambda item: (item.dtype.kind != "M", infer_role_from_name(str(item.name)) != TIME_ROLE)
    )
    for coordinate in coordinates:
        index = coordinate.to_index().rename(coordinate.name)
        unit = get_unit_attribute(coordinate.attrs)
        if timestamps := parse_index_timestamps(source_name, index, unit):
            return timestamps
    return None


def _describe_columns(array: xr.DataArray, is_reg: bool) -> list[SourceColumn]:
    unit = get_unit_attribute(array.attrs)
    labels = [array.name] if array.ndim == 1 else array[array.dims[1]].to_numpy().tolist()
    names = [label.decode() if isinstance(label, bytes) else str(label) for label in labels]
    columns = [
        SourceColumn(name, infer_role_from_name(name, include_sensors=not is_reg), unit=unit)
        for name in names
    ]
    if array.dtype == bool and not is_reg:
        return [replace(column, role=MARKER_ROLE) for column in columns]
    return columns


def _take_rows(
    variables: list[xr.Variable], columns: ColumnIndexer, rows: slice | IntArray
) -> NDArray[Any]:
    if variables[0].ndim == 2:
        return variables[0][rows].to_numpy()[:, columns]
    selected = variables[columns] if isinstance(columns, slice) else [variables[i] for i in columns]
    return np.array([variable[rows].to_numpy() for variable in selected]).T


def _read_rows(
    variables: list[xr.Variable],
    row_order: IntArray | None,
    columns: ColumnIndexer,
    start: int,
    stop: int,
) -> NDArray[Any]:
    rows = slice(start, stop) if row_order is None else row_order[start:stop]
    return _take_rows(variables, columns, rows)


def _compare_rows(variables: list[xr.Variable], rows_a: IntArray, rows_b: IntArray) -> BoolArray:
    is_equal = np.ones(len(rows_a), bool)
    for start in range(0, len(rows_a), _COMPARISON_BATCH_ROWS):
        batch = slice(start, start + _COMPARISON_BATCH_ROWS)
        values_a = _take_rows(variables, slice(None), rows_a[batch])
        values_b = _take_rows(variables, slice(None), rows_b[batch])
        is_equal[batch] = is_equal_or_both_nan(values_a, values_b).all(axis=1)
    return is_equal
