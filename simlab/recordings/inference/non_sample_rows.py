"""Detection of a table's rows that are not samples: events, and a first row of zeros."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
lazy from scipy.ndimage import binary_opening

from simlab.core.types import BoolArray
from simlab.recordings.channels import SourceColumn
from simlab.recordings.column_names import TIME_ROLE, find_eeg_names
from simlab.recordings.inference.column_roles import to_float_array
from simlab.recordings.times import MIN_UNIX_SECONDS

_CONTEXT_ROWS = 32
_MIN_JUMP_RATIO = 10
_MIN_DROPOUT_ROWS = 5
_MAX_EVENT_FRACTION_IN_SAMPLES = 0.05


def has_leading_zero_row(frame: pd.DataFrame) -> bool:
    """Return True if the first row is zeros, bar a Unix time, and the next do not continue it."""
    if len(frame) <= _CONTEXT_ROWS:
        return False
    has_jump, zero_count = False, 0
    for _, column in frame.iloc[:_CONTEXT_ROWS].items():
        if column.dtype.kind not in "iufO":
            continue
        values = to_float_array(pd.to_numeric(column, errors="coerce"))
        if np.isnan(values[0]) or MIN_UNIX_SECONDS < values[0] < np.inf:
            continue
        if values[0]:
            return False
        zero_count += 1
        with np.errstate(invalid="ignore"):
            steps = np.diff(values[1:])
        restarts_count = values[1] == 0 and (steps == 1).all()
        precedes_text = np.isnan(values[1]) and pd.notna(column.iloc[1])
        is_offset = abs(values[1]) > _MIN_JUMP_RATIO * np.abs(steps).max()
        has_jump |= bool(restarts_count or precedes_text or (is_offset and steps.any()))
    return has_jump and zero_count > 1


def find_event_rows(series: Sequence[pd.Series], columns: Sequence[SourceColumn]) -> BoolArray:
    """Return whether each row has no sample, and fills a column that the samples leave empty.

    Such a row is an event or another sensor's reading. Any other empty row is a missing sample.
    So is a long run of them in a table with no time column, which could not restore the gap.
    """
    signal_names = [column.name for column in columns if not column.role]
    channel_names = find_eeg_names(signal_names) or set(signal_names)
    pairs = list(zip(columns, series, strict=True))
    is_empty = np.full(len(series[0]) if series else 0, bool(channel_names))
    for column, values in pairs:
        if column.name in channel_names and is_empty.any():
            is_empty &= values.isna().to_numpy()
    is_event = np.zeros_like(is_empty)
    if is_empty.all() or not is_empty.any():
        return is_event
    for column, values in pairs:
        if column.name not in channel_names and column.role != TIME_ROLE:
            is_filled = (values.notna() & (values != "")).to_numpy(bool)
            if is_filled[~is_empty].mean() < _MAX_EVENT_FRACTION_IN_SAMPLES:
                is_event |= is_filled & is_empty
    if is_event.any() and all(column.role != TIME_ROLE for column in columns):
        is_event &= ~binary_opening(is_event, np.ones(_MIN_DROPOUT_ROWS, bool))
    return is_event
