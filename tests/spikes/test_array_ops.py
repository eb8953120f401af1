"""The array operations, against literal loops."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from simlab.spikes.array_ops import is_local_maximum


@given(times=st.lists(st.integers(0, 60), max_size=20), radius=st.integers(0, 9))
def test_is_local_maximum_matches_a_loop(times, radius):
    times = np.sort(times)
    heights = np.random.default_rng(radius).permutation(len(times))
    expected = [
        height == heights[abs(times - time) <= radius].max()
        for time, height in zip(times, heights, strict=True)
    ]
    assert is_local_maximum(times, heights, radius).tolist() == expected
