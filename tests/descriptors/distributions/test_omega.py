"""The null distribution of log Ω, against brute force, quadrature and importance sampling."""

import itertools

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import integrate, optimize, special, stats

from simlab import InputError
from simlab.descriptors import log_omega_null, log_omega_tail
from simlab.descriptors.options import MAX_MATRIX_ORDER
from tests.support.reference import compute_log_omega_by_svd, compute_two_channel_cdf

PROBS = np.array([0.001, 0.01, 0.05, 0.5, 0.95, 0.99, 0.999])
SIZES = st.integers(2, 12) | st.integers(2, 1024) | st.integers(2, 10**7)


def assert_quantiles_match(distribution, values, relative_tolerance=0.0):
    """Assert that the fraction of `values` below each quantile matches its probability."""
    fractions = (values[:, None] <= distribution.ppf(PROBS)).mean(0)
    standard_errors = np.sqrt(PROBS * (1 - PROBS) / len(values))
    np.testing.assert_array_less(
        abs(fractions - PROBS),
        4 * standard_errors + relative_tolerance * np.minimum(PROBS, 1 - PROBS),
    )


@pytest.mark.parametrize(
    ("n", "k"), [(2, 2), (2, 9), (3, 3), (4, 3), (5, 12), (9, 9), (60, 8), (20, 30)]
)
def test_formula_and_simulation_agree_with_brute_force(n, k):
    data = np.random.default_rng(n * k).standard_normal((40_000 if n * k < 100 else 10_000, n, k))
    values = compute_log_omega_by_svd(data)
    for distribution in (log_omega_null(n, k), log_omega_null(n, k, replicates=400_000)):
        assert_quantiles_match(distribution, values)
        assert abs(distribution.mean() - values.mean()) < 4 * stats.sem(values)
        assert distribution.std() == pytest.approx(values.std(), rel=0.025)
    assert stats.ks_2samp(distribution.rvs(100_000, rng=1), values).pvalue > 1e-3


@pytest.mark.parametrize(("n", "k"), [(3, 3), (4, 9), (12, 5)])
def test_mean_centering_and_the_average_reference(n, k):
    data = np.random.default_rng(0).standard_normal((40_000, n, k)) + np.arange(k)
    data -= data.mean(1, keepdims=True)
    values = compute_log_omega_by_svd(data - data.mean(2, keepdims=True))
    assert_quantiles_match(log_omega_null(n, k, center="mean", reference="average"), values)


@pytest.mark.parametrize(("n", "k", "bits"), [(5, 2, 200), (5, 19, 200), (40, 8, 200), (40, 12, 8)])
def test_quantiles_for_bit_sums(n, k, bits):
    data = np.random.default_rng(1).binomial(bits, 0.5, (40_000, n, k)) - bits / 2
    values, distribution = compute_log_omega_by_svd(data), log_omega_null(n, k, bits=bits)
    assert_quantiles_match(distribution, values, relative_tolerance=distribution.error(PROBS))
    assert abs(distribution.mean() - values.mean()) < 4 * stats.sem(values)
    assert (
        abs(distribution.mean() - distribution.rvs(10**5, rng=0).mean())
        < 0.015 * distribution.std()
    )


@pytest.mark.parametrize("bits", [8, 200])
def test_p_value_of_collinear_bit_sums_matches_their_probability(bits):
    zero_channel_probability = 2 * stats.binom.pmf(bits // 2, bits, 0.5) ** 5
    assert (
        zero_channel_probability
        < log_omega_null(5, 2, bits=bits).p_value(0.0)
        < 50 * zero_channel_probability
    )


@pytest.mark.parametrize("n", [2, 3, 30, 600, 10**6])
def test_two_channels_follow_the_exact_distribution(n):
    exact, simulated = log_omega_null(n, 2), log_omega_null(2, n, replicates=4 * 10**6)
    assert (exact.method, exact.error(1e-9), simulated.method) == ("exact", 0, "simulation")
    p = np.array([1e-30, 1e-9, 1e-3, 0.5, 0.99])
    np.testing.assert_allclose(exact.cdf(exact.ppf(p)), p, rtol=1e-7)
    np.testing.assert_allclose(compute_two_channel_cdf(exact.ppf(p[1:]), n), p[1:], rtol=1e-7)
    differences = abs(simulated.ppf(PROBS) - exact.ppf(PROBS))
    np.testing.assert_array_less(differences, 4 * simulated.ppf_se(PROBS))
    assert abs(simulated.mean() - exact.mean()) < 4 * simulated.mean_se()
    assert abs(simulated.std() - exact.std()) < 4 * simulated.std_se()


def test_monte_carlo_errors_match_the_sd_over_seeds():
    distributions = [log_omega_null(30, 8, replicates=20_000, rng=seed) for seed in range(150)]
    estimates = np.array(
        [
            [*distribution.ppf(PROBS), distribution.mean(), distribution.std()]
            for distribution in distributions
        ]
    )
    reported_errors = np.array(
        [
            [*distribution.ppf_se(PROBS), distribution.mean_se(), distribution.std_se()]
            for distribution in distributions
        ]
    )
    np.testing.assert_allclose(estimates.std(0, ddof=1), reported_errors.mean(0), rtol=0.2)


def integrate_three_channel_tail(threshold, n, side):
    """Return the tail probability for K = 3, by quadrature over the eigenvalues a > b > c."""

    def integrate_ray(angle):
        direction = np.cos(angle + 2 * np.pi / 3 * np.array([0, -1, 1]))
        end = -1 / (3 * direction[2])

        def compute_density(r):
            a, b, c = x = np.maximum(1 / 3 + r * direction, 1e-300)
            return r * (a - b) * (a - c) * (b - c) * np.prod(3 * x) ** ((n - 4) / 2)

        def compute_excess(r):
            return special.entr(np.maximum(1 / 3 + r * direction, 0)).sum() - threshold

        crossing = (
            optimize.brentq(compute_excess, 0, end, xtol=1e-15) if compute_excess(end) < 0 else end
        )
        parts = [(0, crossing), (crossing, end)]
        return [integrate.quad(compute_density, *part, epsabs=0, epsrel=1e-6)[0] for part in parts]

    angles = np.r_[0, np.geomspace(1e-7, np.pi / 3, 36)]
    nodes, weights = np.polynomial.legendre.leggauss(4)
    upper, lower = sum(
        (b - a) * weight * np.array(integrate_ray(a + (b - a) * (node + 1) / 2))
        for a, b in itertools.pairwise(angles)
        for node, weight in zip(nodes, weights, strict=True)
    )
    return (lower if side == "lower" else upper) / (lower + upper)


@pytest.mark.parametrize(("n", "side"), [(6, "lower"), (30, "lower"), (300, "lower"), (6, "upper")])
@pytest.mark.parametrize("p", [1e-3, 1e-9])
def test_tails_for_three_channels_against_quadrature(n, side, p):
    distribution = log_omega_null(n, 3)
    threshold = distribution.ppf(p) if side == "lower" else distribution.isf(p)
    exact = integrate_three_channel_tail(threshold, n, side)
    assert p == pytest.approx(exact, rel=distribution.error(p))
    assert distribution.error(p) <= (0.02 if p == 1e-3 else 0.1)
    estimate = log_omega_tail(threshold, n, 3, side=side)
    assert abs(estimate.p - exact) < 4 * estimate.se < 0.2 * exact


LARGE_SHAPES = [(60, 64), (100, 200), (10**7, 64), (300, 256), (1024, 1024), (10**7, 1024)]


@pytest.mark.parametrize(
    ("n", "k"),
    [
        (300, 2),
        (9, 9),
        (300, 19),
        *(pytest.param(*shape, marks=pytest.mark.slow) for shape in LARGE_SHAPES),
    ],
)
def test_far_tails_against_importance_sampling(n, k):
    distribution = log_omega_null(n, k)
    estimate = log_omega_tail(distribution.ppf(1e-9), n, k)
    assert abs(estimate.p - 1e-9) < max(distribution.error(1e-9) * 1e-9, 3 * estimate.se) < 1.5e-10


@pytest.mark.slow
@pytest.mark.parametrize(("n", "k"), [(3, 3), (4, 4), (5, 4), (7, 6), (9, 9), (20, 4), (45, 12)])
def test_the_formula_against_a_hundred_million_draws(n, k):
    distribution, simulated = log_omega_null(n, k), log_omega_null(n, k, replicates=10**8)
    p = np.array([1e-5, 1e-4, 1e-3, 0.01, 0.05, 0.3])
    for actual in (simulated.cdf(distribution.ppf(p)), simulated.sf(distribution.isf(p))):
        np.testing.assert_array_less(
            abs(actual / p - 1), distribution.error(p) + 3 * simulated.error(p)
        )


@pytest.mark.parametrize(("n", "k"), [(20, 4), (20, 20), (20, 45), (600, 8)])
def test_the_short_formula_is_within_3_percent(n, k):
    short, distribution = log_omega_null(n, k, method="short"), log_omega_null(n, k)
    p = np.array([0.01, 0.05])
    np.testing.assert_allclose(
        [distribution.cdf(short.ppf(p)), distribution.sf(short.isf(p))], [p, p], rtol=0.03
    )


@given(n=SIZES, k=SIZES, bits=st.sampled_from([None, 200]))
def test_the_cdf_is_monotone_invertible_and_symmetric_in_n_and_k(n, k, bits):
    assume(min(n, k) <= MAX_MATRIX_ORDER)
    distribution = log_omega_null(n, k, bits=bits)
    p = np.array([1e-40, 1e-20, 1e-12, 1e-6, 0.01, 0.5, 0.99])
    np.testing.assert_allclose(
        distribution.cdf(distribution.ppf(p)), p, rtol=1e-2 if min(n, k) > 1024 else 1e-5
    )
    x = np.sort(
        np.r_[np.linspace(*distribution.support(), 200), distribution.ppf(p), distribution.isf(p)]
    )
    assert np.all(np.diff(distribution.cdf(x)) >= 0)
    assert distribution.cdf(x).min() > 0
    assert distribution.sf(x).min() > 0
    np.testing.assert_allclose(distribution.cdf(x) + distribution.sf(x), 1)
    assert distribution.cdf(x[3]) == log_omega_null(k, n, bits=bits).cdf(x[3])


@pytest.mark.parametrize("replicates", [None, 10_000])
def test_arrays_and_edge_cases_as_in_scipy(replicates):
    n, k = np.array([[2], [60]]), [8, 9, 12]
    distribution = log_omega_null(n, k, replicates=replicates)
    single = log_omega_null(60, 9, replicates=replicates)
    assert distribution.ppf(PROBS[:, None, None]).shape == (7, 2, 3)
    assert distribution.interval(0.9)[0][1, 1] == pytest.approx(single.ppf(0.05), 1e-14)
    assert distribution.mean()[1, 1] == pytest.approx(single.mean(), 1e-14)
    np.testing.assert_allclose(
        distribution.rvs((5000, 2, 3), rng=0).mean(0), distribution.mean(), atol=0.01
    )
    np.testing.assert_array_equal(single.cdf([-1, np.nan, 99]), [0, np.nan, 1])
    np.testing.assert_array_equal(single.ppf([0, 1, 2, np.nan]), [0, np.log(9), np.nan, np.nan])
    assert isinstance(single.cdf(2.0), float)
    assert isinstance(single.rvs(), float)
    assert single.rvs(0).shape == (0,)
    assert np.array_equal(
        single.rvs(5, rng=1), single.rvs(5, random_state=np.random.default_rng(1))
    )
    x = np.linspace(*single.interval(0.999), 2000)
    assert np.trapezoid(single.pdf(x), x) == pytest.approx(1, abs=0.02)


def test_simulation_is_used_when_the_formula_misses_rtol():
    assert log_omega_null(30, 3).method == "formula"
    assert log_omega_null(30, 2, rtol=1e-6).method == "exact"
    distribution = log_omega_null(30, 3, rtol=0.0099)
    assert distribution.method == "simulation"
    assert 2 * distribution.error(1e-3) <= 0.0099
    assert distribution.ppf(1e-9) == log_omega_null(30, 3).ppf(1e-9)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n": 1}, "n must be an integer from 2"),
        ({"k": 2.5}, "k must be an integer"),
        ({"n": 65_537, "k": 65_537}, "smaller is at most 65,536"),
        ({"k": "8"}, "k must be an integer"),
        ({"n": [3, 4], "k": [3, 4, 5]}, "do not broadcast"),
        ({"k": 2, "reference": "average"}, "with an average reference"),
        ({"replicates": 5}, "replicates must be"),
        ({"replicates": 1000, "rng": -1}, "rng must be"),
        ({"rtol": 0.01, "replicates": 1000}, "rtol has no effect with replicates"),
        ({"rtol": 0.01, "method": "short"}, "rtol has no effect with method"),
        ({"rtol": 0}, "rtol must be"),
        ({"bits": 1}, "bits must be an integer from 8"),
        ({"n": [9, 10], "bits": [8, 9, 10]}, "do not broadcast"),
        ({"rtol": 1e-9}, "rtol must be at least"),
        ({"method": "guess"}, "method must be"),
        ({"method": "short", "k": 3}, "short formula"),
    ],
)
def test_invalid_arguments_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        log_omega_null(**{"n": 60, "k": 8} | arguments)
