import numpy as np
from scipy import stats

from simlab.fratio.hypothesis_tests import histograms


def test_histogram_quantiles_agree_with_sample_quantiles():
    values = np.random.default_rng(0).lognormal(size=(1, 100_000))
    prob = np.array([1e-6, 0.05, 0.9])
    cumulative_counts = histograms.accumulate_counts(histograms.compute_histograms(values))
    quantiles, standard_errors = histograms.estimate_quantiles(cumulative_counts[0], prob)
    assert np.isnan(quantiles[0])
    np.testing.assert_allclose(quantiles[1:], np.quantile(values, prob[1:]), rtol=1e-3)
    prob_se = np.sqrt(prob * (1 - prob) / values.size)
    expected = prob_se[1:] / stats.lognorm(1).pdf(quantiles[1:])
    np.testing.assert_allclose(standard_errors[1:], expected, rtol=0.3)


def test_values_out_of_range_fall_in_the_end_bins():
    values = np.array([0, np.inf, np.nan], np.float32)
    assert histograms.find_bins(values).tolist() == [0, 8191, 8191]
