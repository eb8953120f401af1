"""The values that `descriptors.sweep` returns, against their definitions."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal, stats

from simlab import InputError, descriptors
from tests.support.reference import simulate_bit_sums
from tests.support.sweeps import assert_matches_definitions


@given(
    seed=st.integers(0, 1000),
    n=st.sampled_from([3, 40]),
    scale=st.integers(1, 4),
    center=st.sampled_from(["mean", "theoretical"]),
    reference=st.sampled_from([None, "average"]),
    offset=st.sampled_from([0, 1000]),
)
def test_descriptors_match_the_definitions(seed, n, scale, center, reference, offset):
    rng = np.random.default_rng(seed)
    samples = (
        rng.standard_normal((3 * n * scale + 2, 7)).cumsum(0) @ rng.standard_normal((7, 7)) + offset
    )
    result = descriptors.sweep(samples, 256, n, scales=[scale], center=center, reference=reference)
    u = samples[: 3 * n * scale].reshape(3, n, scale, 7).mean(2)
    if center == "mean":
        u = u - u.mean(1, keepdims=True)
    if reference == "average":
        u = u - u.mean(2, keepdims=True)
    assert_matches_definitions(result, u, 256 / scale)
    np.testing.assert_allclose(result["start"], np.arange(3) * n * scale / 256)
    assert "p_omega" not in result


@pytest.mark.parametrize(("bits", "dtype"), [(200, np.uint8), (201, float), (10**5, int)])
def test_bit_sums_become_relative_frequencies_at_every_scale(bits, dtype):
    bit_sums = simulate_bit_sums(0, (2500, 12), bits).astype(dtype)
    result = descriptors.sweep(bit_sums, 1, 100, scales=[6, "2s", 1, 5], bits=bits)
    assert result["epochs"].to_series().to_dict() == {1: 25, 2: 12, 5: 5, 6: 4}
    for scale, rows in result.groupby("scale"):
        slices = bit_sums[: rows.sizes["epoch"] * 100 * scale].reshape(-1, 100, scale, 12)
        assert_matches_definitions(rows, slices.sum(2, float) / (bits * scale) - 0.5, 1 / scale)


def test_large_sums_of_squares_stay_exact():
    bit_sums = simulate_bit_sums(1, (6001, 12)) + 40
    assert_matches_definitions(
        descriptors.sweep(bit_sums, 1, 6001, bits=200, values="sums", screen=False),
        [bit_sums / 200 - 0.5],
        1,
    )


def test_a_sine_has_the_known_frequency_and_one_source():
    samples = np.outer(np.sin(2 * np.pi * 10 * np.arange(25_600) / 256), np.arange(1, 8))
    result = descriptors.sweep(samples, 256, "100s")
    assert result["phi"].item() == pytest.approx(256 / np.pi * np.sin(np.pi * 10 / 256), 1e-4)
    assert result["omega"].item() == pytest.approx(1, abs=1e-9)


def test_the_network_variance_is_that_of_all_devices_present_in_each_second():
    bit_sums = simulate_bit_sums(9, (1200, 9))
    bit_sums[np.random.default_rng(0).random(bit_sums.shape) < 0.3] = bit_sums[50:60] = np.nan
    result = descriptors.sweep(bit_sums, 1, 100, scales=[1, 4], bits=200, calibration=None)
    z = pd.DataFrame((bit_sums - 100) / np.sqrt(50))
    squares = z.sum(axis=1) ** 2 / z.count(axis=1)
    np.testing.assert_allclose(result["netvar"][:12], squares.groupby(z.index // 100).mean())
    np.testing.assert_allclose(result["netvar_excess"], (squares - 1).fillna(0), atol=1e-12)
    assert result["whole_netvar"] == pytest.approx(squares.mean())
    expected_p = stats.chi2.sf(squares.sum(), squares.count())
    assert result["whole_netvar_p"] == pytest.approx(expected_p, rel=0.01)
    slices = z.groupby(z.index // 4)
    coarse_squares = slices.sum().sum(axis=1) ** 2 / slices.count().sum(axis=1)
    np.testing.assert_allclose(
        result["netvar"][12:], coarse_squares.groupby(coarse_squares.index // 100).mean()
    )


def test_eigenvalues_and_maps_are_those_of_the_covariance():
    rng = np.random.default_rng(10)
    samples = rng.standard_normal((300, 5)) @ rng.standard_normal((5, 5)) + 1e4
    samples[100:200, 2] = samples[200:] = np.nan
    result = descriptors.sweep(samples, 1, 100, eigenvalues=True, maps=2)
    for epoch, used in enumerate([[0, 1, 2, 3, 4], [0, 1, 3, 4]]):
        values, vectors = np.linalg.eigh(np.cov(samples[100 * epoch :][:100, used].T, bias=True))
        np.testing.assert_allclose(result["eigenvalues"][epoch, : len(used)], values[::-1])
        cosines = result["maps"].values[epoch][:, used] @ vectors[:, :-3:-1]
        np.testing.assert_allclose(abs(cosines), np.eye(2), atol=1e-9)
    assert result["maps"][1, :, 2].isnull().all()
    assert result["maps"][2].isnull().all()
    assert result["eigenvalues"][2].isnull().all()


def test_artifacts_are_flagged_and_kept():
    samples = signal.lfilter(
        [1], [1, -0.9], np.random.default_rng(12).standard_normal((25_600, 8)), 0
    )
    samples[5 * 256 + 50 :][:80, :2] += 40 * np.hanning(80)[:, None]
    samples[9 * 256 + 3, 4] += 80
    result = descriptors.sweep(samples, 256, 256)
    assert np.flatnonzero(result["artefact"]).tolist() == [5, 9]
    assert result["log_omega"].notnull().all()


def test_labeled_inputs_give_the_same_result():
    bit_sums = simulate_bit_sums(8, (200, 12))
    bit_sums[7, 3] = np.nan
    table = pd.DataFrame(bit_sums).add_prefix("egg")
    expected = descriptors.sweep(table, 1, 100, bits=200)
    assert expected["n"].values.tolist() == [99, 100]
    by_channel = xr.DataArray(bit_sums.T, {"channel": list(table)}, ("channel", "time"))
    for samples in (table.astype("Int64"), by_channel, table / 200, (table - 100) / np.sqrt(50)):
        xr.testing.assert_equal(descriptors.sweep(samples, 1, 100, bits=200), expected)


def test_times_may_be_unix_seconds_or_timedeltas():
    options = {"bits": 200, "clock": "2020-01-02", "start": np.timedelta64(1, "m")}
    bad = {"all": "1577923800/1577924100"}
    result = descriptors.sweep(simulate_bit_sums(18, (1260, 4)), 1, 60, bad=bad, **options)
    assert result["start"][result["n"] == 0].values.tolist() == [600, 660, 720, 780, 840]
    assert result["start"][0] == 60


@pytest.mark.parametrize("name", ["events", "bad"])
def test_windows_of_none_are_rejected_by_name(name):
    with pytest.raises(InputError, match=f"{name} must be a mapping or a list"):
        descriptors.sweep(
            np.random.default_rng(0).normal(size=(100, 3)), fs=1, epoch=20, **{name: None}
        )
