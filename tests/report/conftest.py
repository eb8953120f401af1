import numpy as np
import pandas as pd
import pytest

from simlab import descriptors
from tests.support.report_pages import MARKUP_TEXT, make_noise


@pytest.fixture(scope="session")
def reg_sums():
    """Bit sums of four devices, with a correlated minute and two gaps."""
    z = make_noise(3000)
    z[1200:1260] += 2 * np.random.default_rng(1).standard_normal((60, 1))
    sums = np.round(100 + 50**0.5 * z).clip(56, 144)
    sums[2000:2300] = sums[:600, 3] = np.nan
    return pd.DataFrame(sums, columns=[MARKUP_TEXT, "b", "c", "d"])


@pytest.fixture(scope="session")
def reg_sweep(reg_sums):
    """A sweep of `reg_sums` that has every optional part."""
    events = [(MARKUP_TEXT, 1100, 1400), ("twice", 100, 200), ("twice", 500, 700)]
    options = {"bits": 200, "clock": "2021-08-01T23:30", "screen": False, "events": events}
    return descriptors.sweep(
        reg_sums, 1, 20, scales=[1, 5, 500], eigenvalues=True, maps=2, **options
    )
