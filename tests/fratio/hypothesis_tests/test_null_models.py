import numpy as np
import pytest

from tests.support.group_tables import compute_observed_tests, simulate_study


def draw_persons(family, start, stop):
    deviates = np.arange(start, stop, dtype=np.uint64)
    return family.sampler.null_model.draw_persons(family.sampler.seed, deviates)


@pytest.mark.parametrize("null", ["paper", "matched"])
def test_simulated_nulls_have_the_observed_covariances(null):
    table = simulate_study(max_replicates=3, shift=2)
    observed = compute_observed_tests(table, added="m2", null=null)
    design, matrices = observed.design, observed.matrices
    overall, added = (draw_persons(family, 0, 3000) for family in observed.families)
    modeled_entries = np.eye(3) if null == "paper" else 1

    expected = modeled_entries * matrices.persons / design.person_df
    np.testing.assert_allclose(np.cov(np.hstack(overall.means)), expected, rtol=0.03, atol=0.01)

    within_df = design.cell_counts.sum() - len(design.persons)
    actual = overall.products.sum(0).mean(1) / within_df
    expected = (modeled_entries * matrices.residual / design.residual_df)[np.triu_indices(3)]
    np.testing.assert_allclose(actual, expected, rtol=0.03, atol=0.003)

    known_means = added.means[:, :2].mean(-1) / design.rows_per_mean**0.5
    expected = matrices.group_means[design.group_indices, :2]
    np.testing.assert_allclose(known_means, expected, atol=0.05)


@pytest.mark.parametrize("null", ["permute", "freedman-lane"])
def test_resampled_residuals_preserve_the_regression(null):
    family = compute_observed_tests(simulate_study(), added="m0", null=null).families[1]
    observed_means = family.sampler.null_model.observed.means[..., 0]
    for means in np.moveaxis(draw_persons(family, 1, 4).means, -1, 0):
        assert not np.allclose(means, observed_means)
        np.testing.assert_allclose(np.cov(means.T), np.cov(observed_means.T))
