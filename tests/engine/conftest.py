import pytest

from simlab.engine.store import ResultStore


@pytest.fixture
def store(tmp_path):
    return ResultStore(tmp_path / "missing parent" / "dice.zarr")
