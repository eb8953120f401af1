"""Simulated data and assertions for the tests of sweeps."""

import numpy as np
from scipy import signal

from tests.support.reference import compute_reference_descriptors

P_VALUE_VARIABLES = ["p_sigma", "p_phi", "p_omega", "p_netvar"]
_BURN_IN_SAMPLES = 1000


def assert_matches_definitions(result, centered_epochs, fs, adjacent=None):
    """Assert that Σ, Φ and log Ω of the result's rows are those of `centered_epochs`."""
    expected = np.array([compute_reference_descriptors(u, fs, adjacent) for u in centered_epochs]).T
    actual = result[["sigma", "phi", "log_omega"]].to_dataarray().values
    np.testing.assert_allclose(actual[:2], expected[:2], rtol=1e-10)
    np.testing.assert_allclose(actual[2], expected[2], rtol=0, atol=1e-9)


def simulate_ar1(rng, coefficient, shape):
    """Simulate independent AR(1) channels of shape (time, channel)."""
    noise = rng.standard_normal((shape[0] + _BURN_IN_SAMPLES, shape[1]))
    return signal.lfilter([1], [1, -coefficient], noise, axis=0)[_BURN_IN_SAMPLES:]
