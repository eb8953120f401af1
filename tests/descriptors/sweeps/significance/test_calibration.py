"""The calibration of devices' variances and biases."""

import numpy as np
import pytest
import xarray as xr
from scipy import stats

from simlab import descriptors
from simlab.descriptors.sweeps.significance import calibration
from simlab.descriptors.sweeps.significance.findings import (
    find_biased_devices,
    find_significant_intervals,
)
from simlab.report.kinds.sweep.summary import format_data_notes
from tests.support.reference import assert_uniform_p_values, simulate_bit_sums
from tests.support.sweeps import P_VALUE_VARIABLES


def simulate_imperfect_devices(seed, sample_count, variance_ratios, biases=0.0):
    """Simulate 200-bit sums. The 1/12 that rounding adds to a variance is subtracted first."""
    noise = np.random.default_rng(seed).standard_normal(
        (sample_count, len(variance_ratios)), np.float32
    )
    bit_sums = (
        100 + np.sqrt(50) * np.asarray(biases) + noise * np.sqrt(50 * variance_ratios - 1 / 12)
    )
    return bit_sums.round().astype(np.uint8)


@pytest.mark.parametrize("period", ["auto", "0/5d"])
def test_calibration_restores_the_size_and_preserves_the_descriptors(period):
    ratios = 1.015 + np.linspace(-0.04, 0.04, 8)
    bit_sums = simulate_imperfect_devices(3, 20 * 86_400, ratios, np.eye(8)[0] * 0.03)
    options = {"scales": [1, 2] if period == "auto" else [1], "bits": 200}
    options["start"] = None if period == "auto" else "5d"
    uncalibrated = descriptors.sweep(bit_sums, 1, 2000, calibration=None, **options)
    result = descriptors.sweep(bit_sums, 1, 2000, calibration=period, **options)
    assert (uncalibrated.attrs["verdict"], result.attrs["verdict"]) == ("departure", "chance")
    assert (uncalibrated["p_omega"] < 0.05).mean() > 0.09
    descriptor_names = ["sigma", "phi", "log_omega", "netvar"]
    xr.testing.assert_equal(uncalibrated[descriptor_names], result[descriptor_names])
    np.testing.assert_allclose(result["variance_ratio"], ratios, atol=0.008)
    assert np.flatnonzero(find_biased_devices(result)).tolist() == [0]
    for name in P_VALUE_VARIABLES:
        assert_uniform_p_values(result[name][result["scale"] == 1], (0.05, 0.5))


def test_a_small_bias_is_not_significant_at_a_long_scale():
    bit_sums = simulate_imperfect_devices(
        4, 20 * 86_400, np.ones(8), [0.04, -0.03, 0, 0, 0, 0, 0, 0]
    )
    uncalibrated = descriptors.sweep(bit_sums, 1, 30, scales=[300], bits=200, calibration=None)
    result = descriptors.sweep(bit_sums, 1, 30, scales=[300], bits=200)
    assert (uncalibrated["p_sigma"] < 0.05).mean() > 0.12
    for name in P_VALUE_VARIABLES:
        assert_uniform_p_values(result[name], (0.05, 0.5))


@pytest.mark.parametrize(("period", "start"), [("auto", 0), ("0/1000", 1000)])
def test_p_values_account_for_the_estimation_error(monkeypatch, period, start):
    monkeypatch.setattr(calibration, "MIN_CALIBRATION_TRIALS", 1000)
    options = {"bits": 200, "calibration": period, "start": start}
    results = [
        descriptors.sweep(samples, 1, 1000, **options)
        for samples in simulate_bit_sums(5, (150, 2000, 2))
    ]
    assert_uniform_p_values([result["p_sigma"][0] for result in results], (0.05, 0.5))
    assert_uniform_p_values([result["whole_netvar_p"] for result in results], (0.05, 0.5))


def test_null_bands_agree_with_the_p_values():
    bit_sums = simulate_imperfect_devices(
        6, 5 * 86_400, np.linspace(0.97, 1.05, 6), np.eye(6)[2] * 0.04
    )
    bit_sums[:100_000, 0] = 0
    result = descriptors.sweep(bit_sums, 1, 200, scales=[1, 10], bits=200)
    bands = descriptors.null_bands(result, 0.9)
    for name in ("sigma", "phi"):
        is_complete = result["n"].values == 200
        is_outside = (result[name] < bands[name][0]) | (result[name] > bands[name][1])
        assert np.array_equal(is_outside[is_complete], result[f"p_{name}"][is_complete] < 0.1)
    assert np.array_equal(result["netvar"] > bands["netvar"][1], result["p_netvar"] < 0.05)
    assert np.array_equal(result["log_omega"] < bands["log_omega"][0], result["p_omega"] < 0.05)


@pytest.mark.parametrize(
    ("sample_count", "epoch", "scales", "variance_ratio", "bias"),
    [(12_000, 3000, [1], 1.01, 0), (12_000, 12_000, [1], 0.99, 0), (12_000, 20, [600], 1, 0.005)],
)
def test_slightly_imperfect_devices_hold_the_level_in_a_few_hours(
    sample_count, epoch, scales, variance_ratio, bias
):
    bit_sums = simulate_imperfect_devices(7, 60 * sample_count, np.full(20, variance_ratio), bias)
    options = {"scales": scales, "bits": 200, "events": {"e": (0, 3000)}}
    results = [descriptors.sweep(part, 1, epoch, **options) for part in np.split(bit_sums, 60)]
    max_count = stats.binom.ppf(0.99, len(results), 0.05)
    assert sum(result.attrs["verdict"] == "departure" for result in results) <= max_count
    assert sum(result["event_netvar_p"].item() <= 0.05 for result in results) <= max_count


@pytest.mark.parametrize(("sample_count", "start"), [(7200, 3000), (900, 0)])
def test_a_ten_minute_shift_is_found_and_is_excluded_from_the_calibration(sample_count, start):
    bit_sums = simulate_imperfect_devices(8, sample_count, np.ones(20))
    bit_sums[start : start + 600, :12] += 7
    result = descriptors.sweep(bit_sums, 1, 60, scales=[1, 5], bits=200)
    assert result["interval_start"][result["interval_excluded"]].values.tolist() == [
        start,
        start + 300,
    ]
    kept = np.delete(bit_sums, np.s_[start : start + 600], axis=0)
    np.testing.assert_allclose(result["variance_ratio"], kept.var(axis=0, ddof=1) / 50)
    np.testing.assert_allclose(result["bias"], (kept.mean(axis=0) - 100) / np.sqrt(50), atol=1e-12)
    assert {(item.start, item.stop) for item in find_significant_intervals(result)} == {
        (start, start + 600)
    }
    low, high = descriptors.null_bands(result)["sigma"]
    assert np.array_equal(
        (result["sigma"] < low) | (result["sigma"] > high), result["p_sigma"] < 0.05
    )


@pytest.mark.parametrize(("variance_ratio", "bias"), [(1.1, 0), (0.9, 0), (1, 0.05)])
def test_a_lasting_departure_beyond_that_of_real_devices_remains_a_finding(variance_ratio, bias):
    bit_sums = simulate_imperfect_devices(17, 20_000, np.full(5, variance_ratio), bias)
    result = descriptors.sweep(bit_sums, 1, 1000, scales=[1, 20], bits=200)
    assert result.attrs["verdict_p"] < 1e-3
    assert result["measured_variance"] == pytest.approx(variance_ratio, abs=0.015)
    notes = " ".join(format_data_notes(result))
    assert ("further off than real devices" in notes) == (variance_ratio != 1)
