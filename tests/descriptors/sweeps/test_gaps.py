"""Epochs with missing values."""

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from simlab import descriptors, report
from simlab.descriptors.sweeps.gaps import select_complete_submatrices
from tests.support.reference import simulate_bit_sums
from tests.support.sweeps import assert_matches_definitions


def test_descriptors_with_gaps_are_those_of_a_complete_submatrix():
    bit_sums = simulate_bit_sums(3, (100, 12))
    bit_sums[:, 0] = bit_sums[30:, 1] = bit_sums[[10, 50, 51], [4, 5, 6]] = np.nan
    result = descriptors.sweep(pd.DataFrame(bit_sums).add_prefix("egg"), 1, 100, bits=200)
    rows = np.setdiff1d(np.arange(100), [10, 50, 51])
    assert (result["n"].item(), result["k"].item()) == (97, 10)
    assert_matches_definitions(result, [bit_sums[rows, 2:] / 200 - 0.5], 1, np.diff(rows) == 1)
    assert result.attrs["silent_channels"] == ["egg0"]
    assert result["samples_present"].values[0, :5].tolist() == [0, 30, 100, 100, 99]


def test_unused_rows_and_channels_do_not_affect_the_centering():
    samples = np.random.default_rng(4).standard_normal((80, 7))
    samples[:40, 0] += 1e6
    samples[3:40, 0] = samples[0, 2] = np.nan
    result = descriptors.sweep(np.ma.masked_invalid(samples), 1, 40, reference="average")
    u = samples[1:40, 1:] - samples[1:40, 1:].mean(0)
    assert_matches_definitions(result.isel(epoch=[0]), [u - u.mean(1, keepdims=True)], 1)


@given(seed=st.integers(0, 10**6), missing_rate=st.floats(0, 0.9))
def test_the_submatrix_is_complete_and_the_largest_among_the_top_ranked_channels(
    seed, missing_rate
):
    is_present = np.random.default_rng(seed).random((6, 15, 5)) >= missing_rate * np.linspace(
        0, 1, 5
    )
    for mask, rows, channels in zip(
        is_present, *select_complete_submatrices(is_present, 5, 2), strict=True
    ):
        assert mask[rows][:, channels].all()
        channel_order = np.argsort(-mask.sum(0), kind="stable")
        heights = {k: mask[:, channel_order[:k]].all(1).sum() for k in range(2, 6)}
        max_area = max([k * n for k, n in heights.items() if n >= 5], default=0)
        assert rows.sum() * channels.sum() == max_area


def test_the_status_explains_a_missing_descriptor():
    samples = np.random.default_rng(5).standard_normal((160, 7))
    samples[40:78], samples[80:120], samples[120::2] = np.nan, 0.1, np.nan
    table = report.main_table(descriptors.sweep(samples, 1, 40, null="white", screen=False))
    assert table["status"].tolist() == ["ok", "too_few_data", "flat", "no_adjacent_rows"]
    assert table["log_omega"].isna().tolist() == table["p_omega"].isna().tolist() == [0, 1, 1, 0]
    assert table["p_phi"].isna().tolist() == [0, 1, 1, 1]
