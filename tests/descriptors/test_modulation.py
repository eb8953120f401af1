"""The default `omega_interval` on modulated, heavy-tailed and real EEG."""

import edfio
import numpy as np
import pytest
from scipy import fft

from simlab.descriptors import modulation, omega_interval
from tests.support.modulated_eeg import (
    FS,
    add_heavy_tails,
    draw_sources,
    measure_coverage,
    modulate_sources,
    scale_sources,
)
from tests.support.paths import DATA_DIRECTORY


@pytest.mark.parametrize(
    "transform",
    [
        lambda rng, x: modulate_sources(rng, x, 0.4, 0.5),
        lambda rng, x: modulate_sources(rng, modulate_sources(rng, x, 0.25, 0.25), 0.15, 5),
        lambda rng, x: add_heavy_tails(rng, x, 32, is_common=False),
    ],
    ids=["modulated", "slowly modulated too", "heavy-tailed"],
)
def test_coverage_where_the_gaussian_interval_fails(transform):
    rng = np.random.default_rng(0)
    x, truth = scale_sources(transform(rng, draw_sources(rng, 400, 8, 2 * FS)), 1.5)
    assert measure_coverage(omega_interval(x), truth) >= 0.9
    assert measure_coverage(omega_interval(x, model="gaussian"), truth) < 0.75


@pytest.mark.parametrize(("n", "max_ratio"), [(200, 2), (4000, 1.45)])
def test_width_on_gaussian_data(n, max_ratio):
    x, truth = scale_sources(np.random.default_rng(0).standard_normal((100, 6, n)), 1.5)
    robust, gaussian = omega_interval(x), omega_interval(x, model="gaussian")
    widths = [
        (result.log_omega_high - result.log_omega_low).mean() for result in (robust, gaussian)
    ]
    assert measure_coverage(robust, truth) >= 0.93
    assert widths[0] < max_ratio * widths[1]


def test_variance_factor_matches_the_time_domain():
    n, variance = 2000, 1.0e-2
    angles = np.pi * (np.arange(n) + 0.5) / n
    x = np.random.default_rng(0).standard_normal((n, 2)) * [2, 1]
    x[:, 0] *= 1 + 0.5 * np.cos(angles)
    x -= x.mean(axis=0)
    x /= np.linalg.norm(x)
    spectrum = (x**2).sum(axis=0)
    # With two components, both estimates are half the squared change of the log power ratio.
    changes = np.sqrt(2) * np.cos(np.outer([1, 2], angles)) @ (x**2 / spectrum) @ [1, -1]
    ratio = (changes**2 / 2 + changes**2 * spectrum.prod() / (1 - spectrum @ spectrum)).mean() / 2
    coefficients = fft.dct(x, axis=0, norm="ortho")[None, 1:]
    effect = modulation.estimate_modulation_effect(
        coefficients, spectrum[None], np.array([[1.0, -1.0]]), np.array([variance])
    )
    expected = 3.8 * (ratio / variance - 200**2 / (200**2 + 700**2))
    assert effect.variance_factor.item() == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("step", [4, pytest.param(1, marks=pytest.mark.slow)])
def test_coverage_of_real_recordings(step):
    paths = sorted((DATA_DIRECTORY / "eeg/schizophrenia").glob("*.edf"))[::step]
    if not paths:
        pytest.skip("the real EEG is not part of the repository")
    eeg = np.array(
        [[channel.data for channel in edfio.read_edf(path).signals] for path in paths]
    ).mT
    eeg -= eeg.mean(axis=2, keepdims=True)
    truth = omega_interval(eeg).log_omega_corrected.values
    for seconds in 2, 6:
        result = omega_interval(eeg.reshape(-1, seconds * FS, eeg.shape[2]))
        coverage = measure_coverage(result, truth.repeat(60 // seconds))
        assert 0.93 <= coverage <= (0.98 if step == 1 else 0.995)
