"""The REG verdict after screening, and the coverage of `omega_interval`."""

import zlib
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from benchmarks.levels.rows import LevelRow
from simlab import descriptors
from tests.support.modulated_eeg import (
    FS,
    add_heavy_tails,
    draw_sources,
    measure_coverage,
    modulate_sources,
    scale_sources,
)
from tests.support.screening import convert_z_to_sums

_SECONDS, _DEVICES, _SHIFT_SECONDS = 7200, 20, 600
_CHANNELS, _SPECTRUM_EXPONENT = 12, 1.3
_EPOCH_SECONDS = (3, 10)
_BATCH_SIZE = 100

_EEG_TRANSFORMS = {
    "Gaussian": lambda rng, x: x,
    "t(5) gains": partial(add_heavy_tails, block_samples=24, is_common=False),
    "modulated": partial(modulate_sources, log_sd=0.4, memory_seconds=0.4),
    "modulated, also slowly": lambda rng, x: modulate_sources(
        rng, modulate_sources(rng, x, 0.25, 0.4), 0.18, 4
    ),
    "modulated only slowly": partial(modulate_sources, log_sd=0.15, memory_seconds=4),
}


def measure_rows(dataset_count: int, seed: int) -> Iterator[LevelRow]:
    yield from measure_verdict_rows(dataset_count, seed)
    yield from measure_interval_rows(dataset_count, seed)


def _make_rng(seed: int, label: str) -> np.random.Generator:
    return np.random.default_rng([seed, zlib.crc32(label.encode())])


def add_shared_shift(rng: np.random.Generator, z: np.ndarray) -> None:
    start = rng.integers(_SECONDS - _SHIFT_SECONDS)
    shift = rng.choice([-1, 1]) * rng.uniform(0.5, 1)
    z[start : start + _SHIFT_SECONDS, : rng.integers(2, 13)] += shift


def add_shared_jump(rng: np.random.Generator, z: np.ndarray) -> None:
    z[rng.integers(_SECONDS)] += rng.choice([-1, 1]) * rng.uniform(5, 12)


def add_independent_faults(rng: np.random.Generator, z: np.ndarray) -> None:
    """Make three devices biased and one noisy for 5 to 20 minutes, and one wild for 30 s."""
    for device in range(4):
        length = rng.integers(300, 1200)
        start = rng.integers(_SECONDS - length)
        trials = z[start : start + length, device]
        if device:
            trials += rng.choice([-1, 1]) * rng.uniform(1.2, 2)
        else:
            trials *= 3
    start = rng.integers(_SECONDS - 30)
    z[start : start + 30, 4] = rng.uniform(-14, 14, 30)


def _measure_departure_rate(add_effect: Callable, dataset_count: int, seed: int) -> float:
    rng, departure_count = _make_rng(seed, add_effect.__name__), 0
    for _ in range(dataset_count):
        z = rng.standard_normal((_SECONDS, _DEVICES), np.float32)
        add_effect(rng, z)
        result = descriptors.sweep(convert_z_to_sums(z), 1, 300, bits=200)
        departure_count += result.attrs["verdict"] == "departure"
    return departure_count / dataset_count


def measure_verdict_rows(dataset_count: int, seed: int) -> Iterator[LevelRow]:
    measure = partial(_measure_departure_rate, dataset_count=dataset_count, seed=seed)
    make_row = partial(LevelRow, "REG verdict after screening", dataset_count=dataset_count)
    prefix = "20 devices, 2 hours: "
    yield make_row(prefix + "five independent faults", level=measure(add_independent_faults))
    yield make_row(prefix + "2–12 shift by 0.5–1 SD for 10 min", power=measure(add_shared_shift))
    yield make_row(prefix + "all jump by 5–12 SD for 1 s", power=measure(add_shared_jump))


def measure_interval_rows(dataset_count: int, seed: int) -> Iterator[LevelRow]:
    for seconds in _EPOCH_SECONDS:
        for name, transform in _EEG_TRANSFORMS.items():
            label = f"{_CHANNELS} channels, {seconds} s of 1/f and alpha: {name}"
            rng, miss_count = _make_rng(seed, label), 0
            for first in range(0, dataset_count, _BATCH_SIZE):
                count = min(_BATCH_SIZE, dataset_count - first)
                sources = transform(rng, draw_sources(rng, count, _CHANNELS, seconds * FS))
                x, truth = scale_sources(sources, _SPECTRUM_EXPONENT)
                coverage = measure_coverage(descriptors.omega_interval(x), truth)
                miss_count += round(count * (1 - coverage))
            yield LevelRow("omega_interval", label, dataset_count, miss_count / dataset_count)
