import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from simlab import fratio
from simlab.core.errors import InputError
from simlab.fratio.selection.cross_validation import assign_folds
from tests.support.group_tables import FAST_SELECTION, FAST_VALIDATION, build_table, simulate_groups


@given(st.lists(st.integers(3, 20), min_size=2, max_size=5), st.integers(2, 6))
def test_folds_are_stratified_by_group(sizes, fold_count):
    groups = np.repeat(range(len(sizes)), sizes)
    for person_folds in assign_folds(groups, fold_count, repeats=2, seed=0):
        counts = np.zeros((fold_count, len(sizes)), int)
        np.add.at(counts, (person_folds, groups), 1)
        assert np.ptp(counts, axis=0).max() <= 1
        assert np.ptp(counts.sum(1)) <= 1


def test_more_folds_than_persons_are_rejected():
    with pytest.raises(InputError, match="folds=31 exceeds the 30 persons"):
        fratio.discriminate(build_table(*simulate_groups()), "m*", folds=31)


def test_held_out_person_does_not_affect_the_classifier():
    values, groups = simulate_groups()
    scores = {}
    for shift in 0, 1, 50:
        shifted = values.copy()
        shifted[0] += shift
        table = build_table(shifted, groups)
        result = fratio.discriminate(table, "m*", rng=0, repeats=1, **FAST_SELECTION)
        scores[shift] = result["score"].values
    folds = result["fold"].values[0]
    others_in_fold = np.flatnonzero(folds == folds[0])[1:]
    np.testing.assert_allclose(scores[50][others_in_fold], scores[0][others_in_fold])
    assert scores[50][0] - scores[0][0] == pytest.approx(50 * (scores[1][0] - scores[0][0]))


def test_noise_is_classified_at_chance():
    results = []
    for seed in range(20):
        table = build_table(*simulate_groups((14, 14), [0] * 20, seed))
        results.append(fratio.discriminate(table, "m*", rng=seed, **FAST_VALIDATION))
    assert np.mean([result["accuracy"] for result in results]) == pytest.approx(0.5, abs=0.06)
    assert sum(result["accuracy_lower"].item() > 0.5 for result in results) <= 1


def test_stored_classifier_takes_the_measures_in_their_own_units():
    values, groups = simulate_groups((12, 12, 12), (5, 0, 0))
    values = values * [1e3, 1, 1e-3] + 50
    result = fratio.discriminate(build_table(values, groups), "m*", rng=0, **FAST_VALIDATION)
    scores = values @ result["coefficient"].values + result["intercept"].values
    assert np.mean(scores.argmax(1) == groups) > 0.9
    assert result["accuracy"] > 0.9
    assert (np.diff(result["score"].groupby("person_group").mean()) > 0).all()
    assert result["confusion"].sum("assigned").values.tolist() == [12, 12, 12]
