import os

import numpy as np
import pytest
from hypothesis import settings

from tests.support.paths import DATA_DIRECTORY, PROJECT_ROOT

# Set before JAX loads, and inherited by the commands that tests start.
os.environ["JAX_COMPILATION_CACHE_DIR"] = str(PROJECT_ROOT / ".jax_cache")
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
os.environ["JAX_NUMPY_RANK_PROMOTION"] = "raise"

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


@pytest.fixture
def real_basket():
    path = DATA_DIRECTORY / "reg/basket_2021-08-01.csv"
    if not path.exists():
        pytest.skip("the real GCP hour is not part of the repository")
    return path


@pytest.fixture
def write_basket(tmp_path):
    """A function that writes (second, device) bit sums, NaN where missing, as a basket file."""

    def write_file(sums, name="basket.csv", start=1_600_000_000):
        devices = ",".join(str(100 + i) for i in range(sums.shape[1]))
        lines = ['10,4,200,"Trial size"', f'12,"gmtime",,{devices}']
        for second, row in enumerate(sums, start):
            lines.append(
                f"13,{second},," + ",".join("" if np.isnan(x) else f"{x:.0f}" for x in row)
            )
        path = tmp_path / name
        path.write_text("\n".join(lines) + "\n")
        return path

    return write_file
