"""Lost chunks in the stores of simlab 0.1.0, which have no checksum of their coordinates."""

import shutil
import tarfile

import pytest

from simlab import StoreError
from simlab.engine.store import ResultStore
from tests.support.paths import PROJECT_ROOT


@pytest.mark.parametrize(
    ("kind", "coordinate"),
    [("intervals", "k"), ("fratio", "group"), ("sweep", "time"), ("spikes", "recording")],
)
def test_lost_coordinate_chunk_is_detected(tmp_path, kind, coordinate):
    with tarfile.open(PROJECT_ROOT / "tests/fixtures/format-1.tar.xz") as archive:
        archive.extractall(tmp_path, [item for item in archive if f"/{kind}.zarr" in item.name])
    store = ResultStore(tmp_path / f"stores/{kind}.zarr")
    store.read_result()
    shutil.rmtree(store.path / coordinate / "c")
    with pytest.raises(StoreError, match=f"a chunk of its coordinate {coordinate} is missing"):
        store.read_result()
