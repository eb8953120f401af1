"""Gram matrices and singular value decompositions, against NumPy."""

import jax
import numpy as np
import pytest

from simlab.kernels import linalg

pytestmark = pytest.mark.usefixtures("float64")


@pytest.mark.parametrize("shape", [(3, 40, 6), (3, 6, 40)])
def test_gram_and_svd_agree_with_numpy(shape):
    data = np.random.default_rng(0).standard_normal(shape)
    values, vectors = map(np.asarray, linalg.compute_right_svd(data))
    np.testing.assert_allclose(values, np.linalg.svd(data, compute_uv=False))
    reconstructed = vectors.mT * values[:, None] ** 2 @ vectors
    np.testing.assert_allclose(reconstructed, data.mT @ data, atol=1e-10)
    assert np.array_equal(vectors.max(-1), np.abs(vectors).max(-1))
    for compute_gram in (linalg.compute_gram, jax.jit(linalg.compute_gram)):
        np.testing.assert_allclose(np.linalg.eigvalsh(compute_gram(data))[:, ::-1], values**2)


@pytest.mark.parametrize("column_count", [8, 9, 19, 33, 34, 48, 49, 50, 64, 128])
def test_the_striped_gram_matrix_is_complete(monkeypatch, column_count):
    monkeypatch.setattr(linalg, "has_small_matrix_blas", lambda: True)
    rng = np.random.default_rng(column_count)
    data = rng.integers(-9, 9, (3, 40, column_count)).astype(np.float32)
    out = np.full((3, column_count, column_count), np.nan, np.float32)
    linalg.write_gram(data, out)
    assert np.array_equal(out, np.einsum("eti,etj->eij", data, data))
