"""The fastest plain NumPy and SciPy implementations known of simlab's hot paths.

The benchmarks' ratios are relative to these, timed in the same run and on the same core. Replace
one only with a faster implementation.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, special

FloatArray = NDArray[np.float64]


def compute_entropy(eigenvalues: FloatArray) -> FloatArray:
    """Return log Ω of the spectra along the last axis."""
    positive = np.clip(eigenvalues, 0, None)
    return special.entr(positive / positive.sum(-1, keepdims=True)).sum(-1)


def sample_log_omega(n: int, k: int, size: int, rng: np.random.Generator) -> FloatArray:
    """Draw null log Ω with the bidiagonal Wishart model and LAPACK's root-free QR."""
    small, large = sorted((n, k))
    diagonal = rng.chisquare(large - np.arange(small), (size, small))
    subdiagonal = rng.chisquare(np.arange(small - 1, 0, -1), (size, small - 1))
    off_diagonal = np.sqrt(diagonal[:, :-1] * subdiagonal)
    diagonal[:, 1:] += subdiagonal
    spectra = [linalg.lapack.dsterf(d, e)[0] for d, e in zip(diagonal, off_diagonal, strict=True)]
    return compute_entropy(np.array(spectra))


def compute_descriptors(x: FloatArray, fs: float, epoch: int, *, center: bool) -> FloatArray:
    """Return rows of Σ, Φ and log Ω for the epochs of (time, channel) data without gaps."""
    k = x.shape[1]
    epochs = x[: len(x) // epoch * epoch].reshape(-1, epoch, k)
    batch_size = max(1, 2**16 // (epoch * k))  # stays in cache
    out = np.empty((3, len(epochs)))
    for start in range(0, len(epochs), batch_size):
        u = epochs[start : start + batch_size]
        if center:
            u = u - (np.ones(epoch) @ u / epoch)[:, None]
        gram = u.transpose(0, 2, 1) @ u
        differences = (u[:, 1:] - u[:, :-1]).reshape(len(u), -1)
        m0 = np.trace(gram, axis1=1, axis2=2) / epoch
        m1 = np.vecdot(differences, differences) * fs**2 / (epoch - 1)
        phi = np.sqrt(m1 / m0) / (2 * np.pi)
        log_omega = compute_entropy(np.linalg.eigvalsh(gram))
        out[:, start : start + batch_size] = np.sqrt(m0 / k), phi, log_omega
    return out


def sweep_bit_sums(
    sums: NDArray[np.uint8], epoch: int, scales: list[int], bits: int
) -> list[FloatArray]:
    """Return the descriptors of one-second bit sums without gaps. Each scale divides the next."""
    out: list[list[FloatArray]] = [[] for _ in scales]
    batch_rows = epoch * scales[-1] * max(1, 2**14 // (epoch * scales[-1]))
    for start in range(0, len(sums), batch_rows):
        signal, previous_scale = sums[start : start + batch_rows] / bits, 1
        signal -= 0.5
        for batches, scale in zip(out, scales, strict=True):
            factor = scale // previous_scale
            if factor > 1:
                truncated = signal[: len(signal) // factor * factor]
                signal = np.full(factor, 1 / factor) @ truncated.reshape(-1, factor, sums.shape[1])
            batches.append(compute_descriptors(signal, 1 / scale, epoch, center=False))
            previous_scale = scale
    return [np.hstack(batches) for batches in out]


def sample_fratio_null(
    y: FloatArray, splits: int, size: int, rng: np.random.Generator
) -> FloatArray:
    """Return rows of permutation deviates of T0 and T1, for two equal groups.

    `y` is (person, condition, measure), first group first.
    """
    person_count, condition_count, p = y.shape
    group_size = person_count // 2
    kept_count = round(2 * group_size / 3)
    is_kept = rng.random((2, splits, group_size)).argsort(-1) < kept_count
    first_mask, second_mask = is_kept.astype(float)
    kept_mask = np.hstack([first_mask, second_mask])
    contrast = np.hstack([first_mask, -second_mask])
    means = y.mean(1).T
    within = np.einsum("kc,ncp->kpn", linalg.helmert(condition_count), y)
    pairs = [(a, b) for a in range(p) for b in range(a + 1)]
    products = np.array([(within[:, a] * within[:, b]).sum(0) for a, b in pairs])
    within = within / np.sqrt(kept_count)

    out = np.empty((2, size))
    batch_size = max(32, 8192 // splits)
    for start in range(0, size, batch_size):
        order = rng.random((min(batch_size, size - start), person_count)).argsort(1).T
        difference = contrast @ means.take(order, -1)
        sums = [
            first_mask @ within.take(order[:group_size], -1),
            second_mask @ within.take(order[group_size:], -1),
        ]
        error = dict(zip(pairs, kept_mask @ products.take(order, -1), strict=True))
        for (a, b), entry in error.items():
            for row in (*sums[0], *sums[1]):
                entry -= row[a] * row[b]
        univariate = [difference[a] ** 2 / error[a, a] for a in range(p)]
        multivariate = univariate[0].copy()
        for a in range(p - 1):  # Gaussian elimination, one array per matrix entry
            for b in range(a + 1, p):
                factor = error[b, a] / error[a, a]
                difference[b] -= factor * difference[a]
                for c in range(a + 1, b + 1):
                    error[b, c] -= factor * error[c, a]
            multivariate += difference[a + 1] ** 2 / error[a + 1, a + 1]
        t0 = sum(f.var(0, ddof=1) for f in univariate) / sum(f.mean(0) for f in univariate) ** 2
        t1 = multivariate.var(0, ddof=1) / multivariate.mean(0) ** 2
        out[:, start : start + batch_size] = t0, t1
    return out
