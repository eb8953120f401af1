import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from simlab.recordings.simulation.random_streams import RandomStream, StreamId
from simlab.recordings.simulation.trials import BitSumDistribution


@pytest.mark.parametrize("bits", [8, 200, 1001])
def test_distribution_is_binomial_far_into_its_tails(bits):
    distribution = BitSumDistribution(bits, 1)
    expected_cdf = stats.binom.cdf(distribution.sums[:-1], bits, 0.5)
    is_compared = expected_cdf > 1e-20
    assert_allclose(distribution.cdf[is_compared], expected_cdf[is_compared], rtol=1e-9)
    mirrored_cdf = stats.norm.sf(distribution.normal_thresholds)[::-1]
    assert_allclose(mirrored_cdf[is_compared], expected_cdf[is_compared], rtol=1e-9)


def test_sums_are_the_quantiles_of_their_random_bits():
    count = 400_000
    words = RandomStream(0, StreamId.TRIALS).bit_generator.random_raw(count // 4)
    cells = (words[:, None] >> np.arange(0, 64, 16, dtype=np.uint64)) & 0xFFFF
    cell_starts = cells.ravel() / 2**16
    sums = BitSumDistribution(200, 1).draw_sums(RandomStream(0, StreamId.TRIALS), count)
    cdf = stats.binom.cdf(np.arange(201), 200, 0.5)
    assert (cdf[sums] >= cell_starts).all()
    assert (cdf[sums - 1] <= cell_starts + 2**-16).all()


def test_extreme_random_words_reach_the_far_tails():
    class ExtremeStream:
        bit_generator = property(lambda self: self)

        def random_raw(self, count):
            return np.array([0xFFFF_FFFF_0000_0000], np.uint64)

        def draw_uniform(self, count):
            return np.array([1e-7, 1e-4, 1 - 1e-4, 1 - 1e-7])

    lower_sums = stats.binom.ppf(np.array([1e-7, 1e-4]) / 2**16, 200, 0.5)
    expected = [*lower_sums, *(200 - lower_sums[::-1])]
    assert BitSumDistribution(200, 1).draw_sums(ExtremeStream(), 4).tolist() == expected


@given(st.sampled_from([8, 200, 10_000]), st.floats(0.95, 1.05))
def test_distribution_has_the_requested_variance_and_no_bias(bits, variance_ratio):
    distribution = BitSumDistribution(bits, variance_ratio)
    pmf, deviations = np.diff([0, *distribution.cdf, 1]), distribution.sums - bits / 2
    assert pmf @ deviations == pytest.approx(0, abs=1e-9)
    assert pmf @ deviations**2 == pytest.approx(variance_ratio * bits / 4, rel=1e-9)
