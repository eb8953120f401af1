"""Welch's spectrum."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

from simlab.features.spectra import sum_periodograms


@given(st.integers(8, 70), st.integers(70, 3000), st.integers(1, 70))
def test_density_matches_scipy_welch(epoch, sample_count, channel_count):
    x = np.random.default_rng(sample_count).normal(1e4, 1, (sample_count, channel_count))
    _, expected = signal.welch(x.T, 50, nperseg=epoch)
    density = sum_periodograms(x, epoch).compute_density(epoch, 50)
    np.testing.assert_allclose(density, expected, atol=1e-10)
