"""The vectorized elementary functions, against NumPy's."""

import jax.numpy as jnp
import numpy as np
import pytest

from simlab.kernels.elementary import compute_cos_sin, compute_log

pytestmark = pytest.mark.usefixtures("float64")


def test_log_in_float64():
    x = np.geomspace(1e-300, 1e300, 10_001)
    np.testing.assert_allclose(compute_log(jnp.array(x)), np.log(x), rtol=4e-16, atol=4e-16)


def test_log_in_float32():
    x = np.geomspace(1e-13, 1, 10_001, dtype=np.float32)
    np.testing.assert_allclose(compute_log(jnp.array(x)), np.log(x.astype(float)), rtol=3e-7)


def test_cosine_and_sine():
    t = np.linspace(-1, 1, 1001)
    expected = np.cos(np.pi / 2 * t), np.sin(np.pi / 2 * t)
    np.testing.assert_allclose(compute_cos_sin(t), expected, atol=1e-7)
