"""The size and the power of the surrogate test."""

import numpy as np
import pytest
import xarray as xr
from scipy import signal, stats

from simlab import descriptors
from simlab.descriptors.sweeps.significance import surrogates
from simlab.report.kinds.sweep.summary import format_findings
from tests.support.reference import assert_uniform_p_values
from tests.support.sweeps import simulate_ar1


@pytest.mark.parametrize(
    ("ar_coefficient", "is_referenced", "options"),
    [(0.99, False, {}), (0.9, False, {"reference": "average"}), (0, True, {}), (0.9, True, {})],
)
def test_surrogate_p_values_are_uniform_under_the_null(ar_coefficient, is_referenced, options):
    rng, p_values = np.random.default_rng(7), []
    for seed in range(10):
        samples = simulate_ar1(rng, ar_coefficient, (150 * 64, 6)) * np.linspace(1, 3, 6)
        if is_referenced:
            samples -= samples.mean(axis=1, keepdims=True)
        result = descriptors.sweep(
            samples, 64, 64, null="surrogate", replicates=1999, rng=seed, **options
        )
        p_values.extend(result["p_omega"].values)
    assert_uniform_p_values(p_values)


@pytest.mark.parametrize("reference", [None, "average"])
@pytest.mark.parametrize(("epoch_count", "gain_sd", "dataset_count"), [(60, 0.5, 8), (4, 0, 100)])
def test_drifting_gains_and_short_recordings_hold_the_level(
    reference, epoch_count, gain_sd, dataset_count
):
    rng, p_values = np.random.default_rng(20), []
    phases = np.linspace(0, np.pi, epoch_count * 64)[:, None]
    options = {"null": "surrogate", "replicates": 199, "reference": reference}
    for seed in range(dataset_count):
        gains = np.exp(gain_sd * np.sin(phases + rng.uniform(0, 2 * np.pi, 8)))
        samples = gains * simulate_ar1(rng, 0.8, gains.shape)
        p_values.extend(descriptors.sweep(samples, 32, 64, rng=seed, **options)["p_omega"].values)
    assert_uniform_p_values(p_values, (0.05,))


@pytest.mark.parametrize("epoch", [6, 40])
def test_the_statistic_is_log_omega_of_the_correlation_matrix(epoch):
    samples = np.random.default_rng(21).standard_normal((5 * epoch, 8)) * np.arange(1, 9) + 100
    samples[2] = np.nan
    result = descriptors.sweep(samples, 1, epoch, null="surrogate", rng=0)
    for actual, values in zip(result["standardized_log_omega"], np.split(samples, 5), strict=True):
        correlations = np.corrcoef(values[~np.isnan(values[:, 0])].T)
        assert actual == pytest.approx(stats.entropy(np.linalg.eigvalsh(correlations).clip(0)))


@pytest.mark.parametrize("epoch", [6, 5000])
def test_with_a_reference_the_statistic_ignores_a_common_signal(epoch):
    rng = np.random.default_rng(22)
    samples = rng.standard_normal((4 * epoch, 8)) * np.geomspace(1, 10, 8)
    options = {"null": "surrogate", "reference": "average", "replicates": 19, "rng": 0}
    actual, expected = (
        descriptors.sweep(values, 1, epoch, **options)["standardized_log_omega"]
        for values in (samples + 30 * rng.standard_normal((4 * epoch, 1)), samples)
    )
    np.testing.assert_allclose(actual, expected)
    assert epoch < 8 or np.allclose(actual, np.log(7), atol=0.002)


def test_three_referenced_channels_get_no_test_and_the_reason():
    samples = np.random.default_rng(23).standard_normal((400, 3))
    result = descriptors.sweep(samples, 1, 50, null="surrogate", reference="average", rng=0)
    assert result["p_omega"].isnull().all()
    assert "under 4 channels with an average reference" in format_findings(result)[0]


def test_surrogates_handle_gaps_and_several_segments(monkeypatch):
    monkeypatch.setattr(surrogates, "SEGMENT_VALUES", 2**15)
    rng = np.random.default_rng(8)
    samples = simulate_ar1(rng, 0.8, (1000 * 64, 6)) + 1e5 * np.arange(6)
    samples[20_000:40_000, 0] = samples[rng.random(len(samples)) < 0.02] = np.nan
    result = descriptors.sweep(samples, 64, 64, null="surrogate", replicates=1999, rng=0)
    assert result["p_omega"].notnull().all()
    assert 0.025 < (result["p_omega"] <= 0.05).mean() < 0.065


def test_surrogates_detect_one_coupled_epoch_and_are_reproducible():
    samples = simulate_ar1(np.random.default_rng(9), 0.5, (40 * 128, 6))
    samples[640:768] = (samples[640:768] + samples[640:768, :1]) / np.sqrt(2)
    result = descriptors.sweep(samples, 128, "1s", null="surrogate")
    assert np.flatnonzero(result["p_omega_adjusted"] <= 0.05).tolist()[:1] == [5]
    repeated = descriptors.sweep(samples, 128, "1s", null="surrogate", rng=result.attrs["seed"])
    xr.testing.assert_identical(repeated, result)


def test_artifacts_neither_mask_nor_mimic_coupling():
    rng = np.random.default_rng(11)
    samples = simulate_ar1(rng, 0.5, (2000 * 32, 6))
    samples[signal.lfilter(np.ones(20), 1, rng.random(samples.shape) < 8e-4, axis=0) > 0] *= 8
    result = descriptors.sweep(samples, 32, 32, null="surrogate", replicates=9999, rng=0)
    is_artifact = result["artefact"].values
    assert 0.15 < is_artifact.mean() < 0.3
    assert_uniform_p_values(result["p_omega"][~is_artifact])
    assert (result["p_omega"][is_artifact] <= 0.05).mean() <= 0.05

    coupled = simulate_ar1(rng, 0.5, (30 * 128, 16)) + rng.standard_normal((30 * 128, 1))
    coupled[1000:1100] *= 12
    result = descriptors.sweep(coupled, 128, 128, null="surrogate", rng=0)
    assert (result["p_omega_adjusted"] <= 0.05).sum() >= 28
