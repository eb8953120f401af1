"""Sample data in Zarr stores."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

lazy import xarray as xr
lazy import zarr

from simlab.core.errors import InputError
from simlab.io.file_access import call_parser, compute_sha256, translate_parser_errors
from simlab.io.stored_results import open_local_zarr
from simlab.recordings.adapters.arrays import make_array_source
from simlab.recordings.options import ReadOptions
from simlab.recordings.source import RecordingSource
lazy from simlab.recordings.adapters.xarray_objects import (
    get_rate_attribute,
    get_unit_attribute,
    make_xarray_source,
)


def open_zarr_source(path: Path, options: ReadOptions) -> RecordingSource:
    """Open a plain array, a group that contains one, or a group that xarray wrote."""
    with translate_parser_errors(path, "Zarr"):
        store = open_local_zarr(path)
        node = zarr.open(store, mode="r")
        if "simlab_format" in node.attrs:
            raise InputError(
                f"{path} is a result, not a recording. Name the data that it came from."
            )
        arrays = list(node.array_values()) if isinstance(node, zarr.Group) else [node]
        if isinstance(node, zarr.Group) and all(map(_has_dimension_names, arrays)):
            dataset = xr.open_zarr(store, chunks=None, consolidated=False)
            source = make_xarray_source(str(path), dataset, options)
        else:
            source = _make_plain_array_source(path, arrays, dict(node.attrs))
    read = partial(call_parser, path, "Zarr", source.read)
    return replace(source, read=read, inputs={str(path): compute_sha256(path)})


def _has_dimension_names(array: Any) -> bool:
    """Check the metadata of Zarr format 3, and the attribute that xarray writes in format 2."""
    return bool(
        getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
    )


def _make_plain_array_source(
    path: Path, arrays: list[Any], root_attributes: dict[str, Any]
) -> RecordingSource:
    candidates = arrays if len(arrays) == 1 else [array for array in arrays if array.ndim == 2]
    if len(candidates) != 1:
        raise InputError(
            f"{path} holds {len(candidates)} two-dimensional arrays. Give the path of the one with "
            "the (time, channel) data."
        )
    array = candidates[0]
    attributes = root_attributes | dict(array.attrs)
    declared_names = attributes.get("channels", attributes.get("ch_names"))
    channel_names = None
    if isinstance(declared_names, list):
        channel_names = [str(name) for name in declared_names]
        if array.ndim >= 2 and len(channel_names) != array.shape[-1]:
            raise InputError(
                f"{path} names {len(channel_names)} channels and has the shape {array.shape}. It "
                "must hold (time, channel) data."
            )
    source = make_array_source(str(path), array, channel_names)
    columns = [replace(column, unit=get_unit_attribute(attributes)) for column in source.columns]
    return replace(source, columns=columns, fs=get_rate_attribute(str(path), attributes))
