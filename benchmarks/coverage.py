"""Measure the coverage of `omega_interval` with `model="gaussian"`, at a nominal 95%.

`python -m benchmarks.coverage [SECTION...]` runs the sections that are listed in `SECTIONS`.
"""

import sys
import time
import tracemalloc
import zlib

import numpy as np
from scipy import linalg, special

from simlab.descriptors.estimation import omega_interval

SEED = 2
BURN_IN_SAMPLES = 100

SPECTRA = {
    "ρ = 0.1": lambda k: make_equicorrelation_matrix(k, 0.1),
    "ρ = 0.3": lambda k: make_equicorrelation_matrix(k, 0.3),
    "ρ = 0.9": lambda k: make_equicorrelation_matrix(k, 0.9),
    "geometric": lambda k: np.diag(np.geomspace(1, 0.01, k)),
    "power law, average reference": lambda k: make_average_referenced_covariance(
        np.arange(1, k) ** -1.5
    ),
}
# The AR(1) coefficient of each source, from the strongest to the weakest, or of each channel.
DYNAMICS = {
    "white": 0.0,
    "−0.5": -0.5,
    "0.5": 0.5,
    "0.8": 0.8,
    "0.9": 0.9,
    "sources": (0.9, 0.0),
    "channels": (0.2, 0.8),
}


def make_equicorrelation_matrix(k, rho):
    return (1 - rho) * np.eye(k) + rho


def make_average_referenced_covariance(eigenvalues):
    basis = linalg.helmert(len(eigenvalues) + 1)
    return basis.T * eigenvalues @ basis


def simulate_epochs(covariance, dynamics, n, epoch_count, rng):
    """Return stationary Gaussian AR(1) epochs, (epoch, time, channel), and their true log Ω.

    With "channels", `covariance` is that of the innovations.
    """
    k = len(covariance)
    phi = np.linspace(*np.broadcast_to(DYNAMICS[dynamics], 2), k)
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    mixing = (eigenvectors * np.sqrt(eigenvalues.clip(0))).T[::-1]
    x = rng.standard_normal((n + BURN_IN_SAMPLES, epoch_count, k))
    if dynamics == "channels":
        x, mixing = x @ mixing, np.eye(k)
        covariance = covariance / (1 - np.outer(phi, phi))
    else:
        x *= np.sqrt(1 - phi**2)
    for t in range(1, len(x)):
        x[t] += phi * x[t - 1]
    return x[BURN_IN_SAMPLES:].swapaxes(0, 1) @ mixing, compute_log_omega(covariance)


def compute_log_omega(covariance):
    return special.entr(np.linalg.eigvalsh(covariance).clip(0) / np.trace(covariance)).sum()


def compute_coverage(result, truth):
    """Return the percentage of intervals that contain `truth`, allowing for rounding at log K."""
    is_covered = (result.log_omega_low <= truth + 1e-12) & (truth - 1e-12 <= result.log_omega_high)
    return 100 * is_covered.values.mean()


def make_rng(*labels):
    """Return one table cell's own generator, so that a section can be run alone."""
    return np.random.default_rng([SEED, zlib.crc32(repr(labels).encode())])


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*cells):
    print()
    print_row(*cells)
    print("|" + "---|" * len(cells))


def format_coverage(percent):
    """Format a percentage, in bold if it is outside 93–97."""
    return f"{percent:.1f}" if 93 <= round(percent, 1) <= 97 else f"**{percent:.1f}**"


def print_grid(rows):
    print_header("K", "N", "Epochs", "Spectrum", *DYNAMICS)
    for k, n, epoch_count, name, covariance in rows:
        cells = []
        for dynamics in DYNAMICS:
            x, truth = simulate_epochs(
                covariance, dynamics, n, epoch_count, make_rng(k, n, name, dynamics)
            )
            cells.append(
                format_coverage(compute_coverage(omega_interval(x, model="gaussian"), truth))
            )
        print_row(k, n, epoch_count, name, *cells)


def print_main_grid():
    shapes = [(2, 20, 2000), (2, 400, 1000), (6, 60, 2000), (6, 600, 1000), (19, 190, 1000)]
    print_grid(
        (k, n, epoch_count, name, spectrum(k))
        for k, n, epoch_count in [*shapes, (64, 640, 400)]
        for name, spectrum in SPECTRA.items()
        if k > 2 or "reference" not in name  # rank one, where Ω is 1 without error
    )


def print_edge_cases():
    print_grid(
        [
            (2, 20, 2000, "spherical", np.eye(2)),
            (16, 160, 1000, "spherical", np.eye(16)),
            (16, 160, 1000, "ρ = 0.02", make_equicorrelation_matrix(16, 0.02)),
            (4, 40, 2000, "ρ = 0.9999", make_equicorrelation_matrix(4, 0.9999)),
            (16, 48, 1000, "geometric", SPECTRA["geometric"](16)),
            (16, 20, 1000, "geometric", SPECTRA["geometric"](16)),
        ]
    )


def print_bias():
    print_header(
        "K", "N", "AR(1)", "Literal bias", "Corrected bias", "SD", "Mean SE", "Median n_eff"
    )
    for k, n, epoch_count in (6, 60, 2000), (64, 640, 400):
        for dynamics in "white", "0.5", "0.9":
            rng = make_rng("accuracy", k, dynamics)
            x, truth = simulate_epochs(SPECTRA["geometric"](k), dynamics, n, epoch_count, rng)
            result = omega_interval(x, model="gaussian")
            means = result.mean()
            statistics = (
                means.log_omega - truth,
                means.log_omega_corrected - truth,
                result.log_omega_corrected.std(),
                means.log_omega_se,
            )
            cells = (f"{float(statistic):.4f}" for statistic in statistics)
            print_row(k, n, dynamics, *cells, f"{float(result.n_effective.median()):.0f}")


def print_timings():
    print_header("Shape", "CPU seconds", "Input, MB", "Peak extra memory, MB")
    for shape in (10_000, 80, 8), (1000, 640, 64), (10**6, 64):
        x = make_rng(shape).standard_normal(shape)
        start = time.process_time()
        omega_interval(x)
        seconds = time.process_time() - start
        tracemalloc.start()
        omega_interval(x)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        print_row(shape, f"{seconds:.1f}", x.nbytes // 10**6, peak // 10**6)


SECTIONS = {
    "grid": print_main_grid,
    "edges": print_edge_cases,
    "accuracy": print_bias,
    "speed": print_timings,
}

if __name__ == "__main__":
    for section in sys.argv[1:] or SECTIONS:
        SECTIONS[section]()
