"""NumPy's .npy files, which are memory-mapped."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import pandas as pd

from simlab.io.file_access import compute_sha256, make_changed_file_error, translate_parser_errors
lazy from simlab.recordings.adapters.arrays import make_array_source, read_concatenated_rows
lazy from simlab.recordings.adapters.dataframes import make_dataframe_source
lazy from simlab.recordings.options import ReadOptions
lazy from simlab.recordings.source import ColumnIndexer, RecordingSource


def map_npy_array(path: Path) -> NDArray[Any]:
    """Memory-map a .npy file, read-only.

    Readers call this again for each chunk, so that the mapped pages are released with the chunk.
    """
    remedy = "Check that it is complete, or save it again with numpy.save."
    with translate_parser_errors(path, "a NumPy array", remedy):
        return np.lib.format.open_memmap(path, mode="r")


def open_npy_source(path: Path, options: ReadOptions) -> RecordingSource:
    """Open a (time, channel) or (epoch, time, channel) array, or one with a field a column."""
    array = map_npy_array(path)
    if array.dtype.names and array.ndim == 1:
        source = make_dataframe_source(str(path), pd.DataFrame(array), options)
    else:
        read = partial(_read_npy_rows, path, array.shape)
        source = replace(make_array_source(str(path), array), read=read)
    return replace(source, inputs={str(path): compute_sha256(path)})


def _read_npy_rows(
    path: Path, expected_shape: tuple[int, ...], columns: ColumnIndexer, start: int, stop: int
) -> NDArray[Any]:
    array = map_npy_array(path)
    if array.shape != expected_shape:
        raise make_changed_file_error(path)
    return read_concatenated_rows(array, columns, start, stop)
