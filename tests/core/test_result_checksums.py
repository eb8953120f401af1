"""A result's checksums must survive Zarr's conversions, for every type of coordinate."""

import numpy as np
import pytest
import xarray as xr
import zarr

from simlab.core.result_checksums import compute_result_checksums, load_verified_result

COORDINATES = {
    "no labels": np.array([], object),
    "labels": np.array(["", "Ω", "nan"], object),
    "fixed-width labels": np.array(["a", "bc"]),
    "scalar label": np.array("a"),
    "flags": np.array([True, False]),
    "floats": np.array([np.nan, 0.1], np.float32),
    "negative zero": np.array([-0.0]),
    "zeros": np.zeros(2, np.int8),
    "dates": np.array(["1999-01-01", "NaT"], "datetime64[s]"),
    "times": np.array(["2021-08-01T00:00:00.000001", "2031-01-01"], "datetime64[us]"),
    "durations": np.array([1, 1500], "timedelta64[ms]"),
    "numbers as objects": np.array([1, 2], object),
}


@pytest.mark.filterwarnings("ignore:Consolidated metadata", "ignore:The data type")
@pytest.mark.parametrize("values", COORDINATES.values(), ids=list(COORDINATES))
def test_intact_result_matches_its_checksums(tmp_path, values):
    result = xr.Dataset({"value": 1.0}, {"label": (("row",)[: values.ndim], values)})
    result.attrs |= compute_result_checksums(result)
    result.to_zarr(tmp_path, mode="w", zarr_format=3)
    assert load_verified_result(zarr.open_group(tmp_path, mode="r")).equals(result)
