"""Slow, direct implementations that simlab's results are checked against."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy import linalg, special, stats

from simlab.kernels.sampling import variates, wishart


def compute_entropy(eigenvalues):
    non_negative = np.clip(eigenvalues, 0, None)
    return special.entr(non_negative / non_negative.sum(-1, keepdims=True)).sum(-1)


def compute_log_omega_by_svd(data):
    """Return log Ω of (..., time, channel) data."""
    return compute_entropy(np.linalg.svd(data, compute_uv=False) ** 2)


def compute_reference_descriptors(epoch, fs, adjacent=None):
    """Return Σ, Φ and log Ω of one centered (time, channel) epoch, term by term."""
    n, k = epoch.shape
    steps = [epoch[i] - epoch[i - 1] for i in range(1, n) if adjacent is None or adjacent[i - 1]]
    m0 = sum(vector @ vector for vector in epoch) / n
    m1 = sum((step * fs) @ (step * fs) for step in steps) / len(steps)
    covariance = sum(np.outer(vector, vector) for vector in epoch) / n
    log_omega = compute_entropy(np.linalg.eigvalsh(covariance))
    return np.sqrt(m0 / k), np.sqrt(m1 / m0) / (2 * np.pi), log_omega


def compute_two_channel_cdf(log_omega, n):
    """Return the exact CDF for K = 2, by bisection for the smaller scaled eigenvalue."""
    low, high = np.zeros_like(log_omega), np.full_like(log_omega, 0.5)
    for _ in range(100):
        middle = (low + high) / 2
        is_below = special.entr(middle) - (1 - middle) * np.log1p(-middle) < log_omega
        low, high = np.where(is_below, middle, low), np.where(is_below, high, middle)
    return (4 * low * (1 - low)) ** ((n - 1) / 2)


def get_sampler_normals(seed, m, size):
    """Return the normal variates of the sampler's first `size` draws, as (2, row, draw)."""
    with jax.enable_x64(True):
        word_indices = jnp.arange(m)[:, None] + m * jnp.arange(size)[None, :]
        words = variates.generate_word(variates.advance_seed(jnp.uint64(seed), word_indices))
        identity = variates.build_chi_polynomials(np.ones((2, m), int)).astype(np.float32)
        return np.array(variates.generate_chi_pair(words, identity), float)


def compute_sampler_errors(m, n, size, seed=1):
    """Return the sampler's errors in null SDs, against exact χ² quantiles and LAPACK."""
    normals = get_sampler_normals(seed, m, size)
    dof = wishart.get_degrees_of_freedom(m, n)[..., None]
    quantiles = stats.chi2.ppf(special.ndtr(normals), np.maximum(dof, 1))
    diagonal, subdiagonal = np.select([dof == 0, dof == 1], [0, normals**2], quantiles)
    bands = (diagonal + subdiagonal).T, np.sqrt(diagonal[:-1] * subdiagonal[1:]).T
    exact = compute_entropy(np.array(list(map(linalg.eigvalsh_tridiagonal, *bands, strict=True))))
    return (wishart.WishartSampler(m, n, seed).draw_entropies(0, size) - exact) / exact.std()


def simulate_bit_sums(seed, shape, bits=200):
    """Draw fair trials by inversion, as NumPy's binomial stream changes between its versions."""
    uniform = np.random.default_rng(seed).random(shape)
    return np.searchsorted(stats.binom.cdf(np.arange(bits), bits, 0.5), uniform).astype(float)


def assert_uniform_p_values(p, levels=(0.01, 0.05, 0.5)):
    """Assert that independent p-values, apart from NaN, reject at the rate of each level."""
    p = np.asarray(p)[~np.isnan(np.asarray(p))]
    for level in levels:
        rejection_count = int((p <= level).sum())
        binomial_p = stats.binomtest(rejection_count, len(p), level).pvalue
        assert binomial_p > 1e-3, (level, rejection_count / len(p))
