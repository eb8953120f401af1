"""The adapter for (time, channel) and (epoch, time, channel) arrays."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlab.core.errors import InputError
from simlab.recordings.channels import SourceColumn, deduplicate_column_names
from simlab.recordings.column_names import infer_role_from_name
from simlab.recordings.source import ColumnIndexer, RecordingSource, read_array_rows


def make_array_source(
    source_name: str, data: Any, names: Sequence[str] | None = None
) -> RecordingSource:
    """Wrap anything that slices like an array. Unnamed columns are all signals."""
    shape = data.shape
    if len(shape) not in (2, 3) or data.dtype.kind not in "biuf":
        raise InputError(
            f"{source_name} must be real (time, channel) or (epoch, time, channel) data, not "
            f"{data.dtype} {shape}."
        )
    if names is None:
        columns = tuple(SourceColumn(str(index)) for index in range(shape[-1]))
    else:
        columns = deduplicate_column_names(
            SourceColumn(name, infer_role_from_name(name)) for name in names
        )
    if len(shape) == 2:
        return RecordingSource(source_name, columns, shape[0], partial(read_array_rows, data))
    if shape[2] > shape[1]:
        raise InputError(
            f"{source_name} has the shape {shape}: as (epoch, time, channel) data, more channels "
            "than samples in an epoch. For MNE's order, (epoch, channel, time), use "
            "x.transpose(0, 2, 1), or pass the Epochs object."
        )
    return make_epoched_source(source_name, columns, data)


def make_epoched_source(
    source_name: str, columns: Sequence[SourceColumn], epochs: Any
) -> RecordingSource:
    """Concatenate (epoch, time, channel) data without a copy, with a joint between epochs."""
    epoch_count, epoch_length, _ = epochs.shape
    row_count = epoch_count * epoch_length
    return RecordingSource(
        source_name,
        columns,
        row_count,
        partial(read_concatenated_rows, epochs),
        may_be_padded=False,
        joints=range(epoch_length, row_count, epoch_length or 1),
    )


def read_concatenated_rows(
    data: Any, columns: ColumnIndexer, start: int, stop: int
) -> NDArray[Any]:
    """Read rows and columns of (time, channel) data, or of concatenated epochs of it."""
    if len(data.shape) == 2:
        return read_array_rows(data, columns, start, stop)
    _, epoch_length, column_count = data.shape
    first_epoch, offset = divmod(start, epoch_length)
    epochs = np.asanyarray(data[first_epoch : -(-stop // epoch_length)])
    rows = epochs.reshape(-1, column_count)
    return read_array_rows(rows, columns, offset, offset + stop - start)
