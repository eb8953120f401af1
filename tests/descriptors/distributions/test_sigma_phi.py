"""The null distributions of Σ and Φ, against brute force and independent exact calculations."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, linalg, special, stats

from simlab.core.errors import InputError
from simlab.descriptors.distributions.phi import phi_null
from simlab.descriptors.distributions.sigma import sigma_null

TAIL_PROBS = np.array([0.4, 0.05, 1e-3, 1e-6, 1e-9])
MAX_RELATIVE_ERRORS = np.where(TAIL_PROBS >= 1e-3, 0.01, 0.1)
CENTERS_AND_REFERENCES = list(itertools.product(["theoretical", "mean"], [None, "average"]))


def mark_slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def build_mask(runs):
    return np.concatenate([[True] * length + [False] for length in runs])


def build_phi_distribution(runs, k, **options):
    return phi_null(sum(runs), k, used=build_mask(runs), **options)


def compute_sigma_and_phi(data, used, center, reference):
    """Return Σ and Φ of (draw, used row, channel) data."""
    if center == "mean":
        data = data - data.mean(1, keepdims=True)
    if reference == "average":
        data = data - data.mean(2, keepdims=True)
    steps = np.diff(data, axis=1)[:, np.diff(np.flatnonzero(used)) == 1]
    m0, m1 = (data**2).sum(2).mean(1), (steps**2).sum(2).mean(1)
    return np.sqrt(m0 / data.shape[2]), np.sqrt(m1 / m0) / (2 * np.pi)


def assert_quantiles_match(distribution, draws, relative_tolerance=0):
    p = np.array([0.002, 0.025, 0.3])
    tolerance = 4 * np.sqrt(p / len(draws)) + p * relative_tolerance
    assert np.all(np.abs((draws[:, None] < distribution.ppf(p)).mean(0) - p) < tolerance)
    assert np.all(np.abs((draws[:, None] > distribution.isf(p)).mean(0) - p) < tolerance)


@pytest.mark.parametrize(("center", "reference"), CENTERS_AND_REFERENCES)
@pytest.mark.parametrize(
    ("runs", "k"),
    [([2], 2), ([3], 2), mark_slow([7], 3), mark_slow([1, 2, 1], 2), ([4, 1, 2], 3), ([24], 9)],
)
def test_quantiles_for_normal_data(runs, k, center, reference):
    n, options = sum(runs), {"center": center, "reference": reference}
    data = np.random.default_rng(1).normal(0, 3, (20_000, n, k))
    sigma, phi = compute_sigma_and_phi(data, build_mask(runs), center, reference)
    assert_quantiles_match(sigma_null(n, k, variance=9, **options), sigma)
    if (n, center) != (2, "mean"):
        assert_quantiles_match(build_phi_distribution(runs, k, fs=250, **options), 250 * phi)


@pytest.mark.parametrize(("center", "reference"), CENTERS_AND_REFERENCES)
@pytest.mark.parametrize(("runs", "k", "bits"), [([5], 4, 200), ([9, 1, 5], 6, 25)])
def test_quantiles_for_bit_sums(runs, k, bits, center, reference):
    n, options = sum(runs), {"center": center, "reference": reference}
    data = np.random.default_rng(2).binomial(bits, 0.5, (20_000, n, k)) / bits - 0.5
    sigma, phi = compute_sigma_and_phi(data, build_mask(runs), center, reference)
    assert_quantiles_match(sigma_null(n, k, bits, **options), sigma, 0.05)
    assert_quantiles_match(build_phi_distribution(runs, k, **options), phi, 0.05)


@pytest.mark.slow
@pytest.mark.parametrize(("n", "k"), [(5, 2), (5, 8), (30, 8)])
def test_phi_needs_no_correction_for_bits(n, k):
    rng = np.random.default_rng(3)
    batches = (rng.binomial(200, 0.5, (50_000, n, k)) - 100 for _ in range(20))
    phi = [compute_sigma_and_phi(data, build_mask([n]), "theoretical", None)[1] for data in batches]
    assert_quantiles_match(phi_null(n, k), np.concatenate(phi))


@pytest.mark.parametrize(("center", "reference"), CENTERS_AND_REFERENCES)
def test_sigma_squared_has_the_moments_of_all_bit_patterns(center, reference):
    n, k, bits = 3, 2, 3
    counts = np.indices((bits + 1,) * (n * k)).reshape(n * k, -1).T
    weights = stats.binom.pmf(counts, bits, 0.5).prod(1)
    with np.errstate(invalid="ignore"):
        sigma, _ = compute_sigma_and_phi(
            counts.reshape(-1, n, k) / bits - 0.5, build_mask([n]), center, reference
        )
    distribution = sigma_null(n, k, bits, center=center, reference=reference)
    x = np.linspace(0, 0.5, 20_001)
    for power in (2, 4):
        moment = integrate.simpson(power * x ** (power - 1) * distribution.sf(x), x=x)
        assert moment == pytest.approx(weights @ sigma**power, rel=1e-6)


def integrate_gamma_tail(shape, y, side):
    """Integrate the pdf outwards from y. Stirling's series needs a large shape."""
    deviation, root = y / shape - 1, np.sqrt(shape)

    def compute_density(t):
        d = deviation + side * t / root
        return np.exp(shape * (np.log1p(d) - d) - 1 / (12 * shape)) / (1 + d)

    return integrate.quad(compute_density, 0, 12, epsabs=0, epsrel=1e-8)[0] / np.sqrt(2 * np.pi)


@pytest.mark.parametrize(("n", "k"), [(300, 64), (200_000, 1), (200_001, 1), (10**7, 1024)])
@pytest.mark.parametrize("p", [0.3, 1e-3, 1e-6, 1e-9, 1e-100])
def test_sigma_tails_for_large_normal_epochs(n, k, p):
    distribution, shape = sigma_null(n, k, variance=1), n * k / 2
    assert integrate_gamma_tail(shape, shape * distribution.ppf(p) ** 2, -1) / p == pytest.approx(
        1, abs=1e-7
    )
    assert integrate_gamma_tail(shape, shape * distribution.isf(p) ** 2, 1) / p == pytest.approx(
        1, abs=1e-7
    )


def compute_exact_sigma_pmf(point_count, bits):
    """Return the values of Σ and their probabilities, down to 1e-25, by convolution."""
    ones, step = np.arange(bits + 1), 8 if bits % 2 else 4
    point_pmf = np.bincount((2 * ones - bits) ** 2 // step, stats.binom.pmf(ones, bits, 0.5))
    point_pmf = point_pmf[: np.flatnonzero(point_pmf > 1e-25)[-1] + 1]
    pmf, first = np.ones(1), 0
    for digit in f"{point_count:b}":
        pmf, first = np.convolve(pmf, pmf), 2 * first
        pmf = np.convolve(pmf, point_pmf) if digit == "1" else pmf
        retained = np.flatnonzero(pmf > 1e-25)
        pmf, first = pmf[retained[0] : retained[-1] + 1], first + retained[0]
    squares = (first + np.arange(len(pmf))) * step / point_count + bits % 2
    return np.sqrt(squares)[pmf > 0] / (2 * bits), pmf[pmf > 0]


@pytest.mark.parametrize("bits", [2, 3, 8, 25, 200])
@pytest.mark.parametrize("point_count", [5, 10, 40, 300, mark_slow(2400)])
def test_sigma_error_bounds_the_convolved_binomial(point_count, bits):
    sigma, pmf = compute_exact_sigma_pmf(point_count, bits)
    distribution = sigma_null(point_count, 1, bits)
    for p, exact in (
        (distribution.cdf(sigma), pmf.cumsum()),
        (distribution.sf(sigma), pmf[::-1].cumsum()[::-1]),
    ):
        error = np.maximum(np.abs(exact - p), np.abs(exact - pmf - p)) / p
        tail = (p > 1e-12) & (p <= 0.5)
        assert np.all(error[tail] <= distribution.error(p[tail]))
        if bits == 200 and point_count >= 40:
            assert error[tail & (p >= 1e-3)].max() < 0.01
            assert error[tail & (p >= 1e-9)].max() < 0.1


def compute_laplacian_spectrum(runs, center):
    """Return the eigenvalues of the steps' quadratic form and their multiplicities, by LAPACK."""
    lengths, counts = np.unique(runs, return_counts=True)
    values, multiplicities = [0.0], [len(runs) - (center == "mean")]
    for length, count in zip(lengths, counts, strict=True):
        values += list(linalg.svdvals(np.diff(np.eye(length), axis=0)) ** 2)
        multiplicities += [count] * (length - 1)
    return np.array(values)[np.nonzero(multiplicities)], np.array(multiplicities)[
        np.nonzero(multiplicities)
    ]


def integrate_phi_tail(phi, side, runs, k, center):
    """Return P(side·Φ > side·phi), by adaptive quadrature up a vertical line."""
    values, multiplicities = compute_laplacian_spectrum(runs, center)
    weights = side * (values - (2 * np.pi * phi) ** 2 * (1 - len(runs) / sum(runs)))
    weights /= weights.max()

    def compute_log_integrand(t):
        return -k / 2 * np.log(1 - np.multiply.outer(t, weights)) @ multiplicities - np.log(t)

    grid = special.expit(np.linspace(-12, 12, 400))
    start = grid[compute_log_integrand(grid).argmin()]

    def compute_integrand(log_height):
        return np.exp(compute_log_integrand(start + 1j * np.exp(log_height)) + log_height).real

    breaks = np.arange(-10, 5)
    area = integrate.quad(
        compute_integrand, -35, 40, epsabs=0, epsrel=1e-7, limit=500, points=breaks
    )[0]
    return area / np.pi


def compute_phi_errors(distribution, runs, k, center):
    """Return the larger relative error of the two tails, at each of TAIL_PROBS."""
    sides = (-1, distribution.ppf(TAIL_PROBS)), (1, distribution.isf(TAIL_PROBS))
    exact = [
        [integrate_phi_tail(x, side, runs, k, center) for x in quantiles]
        for side, quantiles in sides
    ]
    return np.abs(exact / TAIL_PROBS - 1).max(0)


@pytest.mark.parametrize("center", [mark_slow("theoretical"), "mean"])
@pytest.mark.parametrize(
    ("runs", "k", "method"),
    [
        ([3], 3, "exact"),
        ([6], 1, "exact"),
        ([215], 1, "exact"),
        ([5, 1, 2, 9], 2, "exact"),
        ([2] * 900 + [101], 1, "exact"),
        ([216], 1, "formula"),
        ([3], 375, "formula"),
        ([11], 22, "formula"),
        ([300], 64, "formula"),
        ([2] * 1300 + [101], 1, "formula"),
        ([2] * 27 + [190], 1, "formula"),
        ([16] + [1] * 500, 100, "formula"),
    ],
)
def test_phi_tails_against_a_contour_integral(runs, k, method, center):
    distribution = build_phi_distribution(runs, k, center=center)
    assert distribution.method == method
    errors = compute_phi_errors(distribution, runs, k, center)
    assert np.all(errors < np.minimum(distribution.error(TAIL_PROBS) + 1e-6, MAX_RELATIVE_ERRORS))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(200))
def test_phi_formula_on_random_gaps_at_its_smallest_size(seed):
    rng = np.random.default_rng(seed)
    lengths = rng.choice([1, 2, 3, 4, 8, 20, 50], 2)
    counts = ((400 / lengths) ** rng.random(2)).astype(int) - 1
    runs = [rng.integers(3, 40), *np.repeat(lengths, counts)]
    center = ["theoretical", "mean"][seed % 2]
    k = 1 + np.argmax(build_phi_distribution(runs, np.arange(1, 2000)).error(0.5) > 0)
    distribution = build_phi_distribution(runs, k, center=center)
    assert np.all(
        compute_phi_errors(distribution, runs, k, center)
        < np.minimum(distribution.error(TAIL_PROBS) + 1e-6, MAX_RELATIVE_ERRORS)
    )


@pytest.mark.parametrize("k", [1, 2, 9, 1024])
@pytest.mark.parametrize(("pair_count", "single_count"), [(1, 0), (1, 10**4), (20, 3)])
def test_phi_of_row_pairs_is_beta_distributed(pair_count, single_count, k):
    distribution = build_phi_distribution([2] * pair_count + [1] * single_count, k)
    beta, maximum = (
        stats.beta(pair_count * k / 2, (pair_count + single_count) * k / 2),
        distribution.support()[1],
    )
    assert maximum == pytest.approx(np.sqrt(2 * (2 + single_count / pair_count)) / (2 * np.pi))
    low, high = beta.ppf([1e-30, *TAIL_PROBS]), beta.isf(TAIL_PROBS[:3])
    np.testing.assert_allclose(
        distribution.cdf(maximum * np.sqrt(low)), [1e-30, *TAIL_PROBS], rtol=2e-5
    )
    np.testing.assert_allclose(distribution.sf(maximum * np.sqrt(high)), TAIL_PROBS[:3], rtol=2e-5)


def test_phi_is_asymptotically_normal():
    n, k = 10**7, 1024
    ratio = 2 * (n - 1) / n + 2 / np.sqrt(n * k) * special.ndtri(TAIL_PROBS)
    phi = np.sqrt(ratio * n / (n - 1)) / (2 * np.pi)
    np.testing.assert_allclose(phi_null(n, k).cdf(phi), TAIL_PROBS, rtol=1e-4)


def test_array_parameters_match_scalar_parameters():
    used = np.random.default_rng(4).random((5, 60)) < np.linspace(0.4, 1, 5)[:, None]
    n, k, scale = used.sum(1), np.array([[1], [40]]), np.array([[[1]], [[2]], [[7]]])
    builders = [
        lambda n, k, scale, used: phi_null(n, k, scale, used=used, center="mean"),
        lambda n, k, scale, used: phi_null(n, k, scale),
        lambda n, k, scale, used: sigma_null(n, k, 50 * scale),
        lambda n, k, scale, used: sigma_null(n, 200 * k, variance=scale),
    ]
    for build_distribution in builders:
        distribution = build_distribution(n, k, scale, used)
        x = distribution.ppf(0.01)
        assert (
            distribution.shape
            == x.shape
            == distribution.error(0.01).shape
            == distribution.rvs(rng=1).shape
            == (3, 2, 5)
        )
        for i, j, epoch in np.ndindex(distribution.shape):
            single = build_distribution(n[epoch], k[j, 0], scale[i, 0, 0], used[epoch])
            assert single.cdf(x[i, j, epoch]) == pytest.approx(0.01)


def test_no_epochs():
    used = np.ones((0, 9), bool)
    assert phi_null(used.sum(1), 4, used=used).two_sided([]).shape == (0,)
    assert sigma_null(used.sum(1), 4, 200).two_sided([]).shape == (0,)


@pytest.mark.parametrize(
    "distribution",
    [
        sigma_null(2, 1, variance=2),
        sigma_null(10**7, 1024, variance=2),
        sigma_null(5, 2, 200),
        sigma_null(300, 64, 200),
        mark_slow(phi_null(2, 1)),
        phi_null(5, 2, center="mean"),
        phi_null(300, 64),
    ],
)
def test_behaves_as_a_frozen_distribution(distribution):
    x = [np.nan, -np.inf, -1, 1e300, np.inf]
    np.testing.assert_allclose(distribution.cdf(x), [np.nan, 0, 0, 1, 1])
    np.testing.assert_allclose(distribution.pdf(x), [np.nan, 0, 0, 0, 0], atol=1e-100)
    np.testing.assert_array_equal(
        distribution.ppf([0, 1, np.nan, 2]), [*distribution.support(), np.nan, np.nan]
    )
    assert np.isnan(distribution.two_sided(np.nan))
    assert np.isnan(distribution.error(np.nan))
    assert distribution.two_sided(distribution.isf(0.01)) == pytest.approx(0.02)
    assert np.all(distribution.two_sided(distribution.support()) < 1e-299)
    assert np.all(np.diff(distribution.ppf([0, 1e-300, 1e-30, 0.5])) >= 0)
    draws = distribution.rvs(400, rng=5)
    assert abs(draws.mean() - distribution.mean()) < 0.2 * distribution.std()
    assert draws.std() == pytest.approx(distribution.std(), rel=0.15)


sizes = st.integers(3, 40) | st.integers(3, 10**7)
channels = st.integers(2, 8) | st.integers(2, 1024)
centers = st.sampled_from(["theoretical", "mean"])
run_lengths = st.lists(st.integers(1, 30), max_size=12).map(lambda runs: [3, *runs])
distributions = (
    st.builds(sigma_null, sizes, channels, st.integers(8, 10**4), center=centers)
    | st.builds(sigma_null, sizes, channels, variance=st.floats(1e-12, 1e12), center=centers)
    | st.builds(phi_null, sizes, channels, st.floats(1e-3, 1e4), center=centers)
    | st.builds(build_phi_distribution, run_lengths, channels, center=centers)
)


@settings(derandomize=True, deadline=None, max_examples=16)
@given(distributions, st.floats(1e-7, 0.5))
def test_quantiles_invert_tails(distribution, p):
    assert distribution.cdf(distribution.ppf(p)) == pytest.approx(p, rel=1e-5)
    assert distribution.sf(distribution.isf(p)) == pytest.approx(p, rel=1e-5)


@settings(derandomize=True, deadline=None, max_examples=16)
@given(distributions)
def test_tails_are_monotone(distribution):
    low, high = distribution.interval(0.9)
    x = np.sort([*low + (high - low) * np.linspace(-15, 15, 100), *np.linspace(0, 5 * high, 50)])
    assert np.all(np.diff(distribution.cdf(x)) >= 0)
    assert np.all(np.diff(distribution.sf(x)) <= 0)


@pytest.mark.parametrize(
    ("build_distribution", "message"),
    [
        (lambda: sigma_null(9, 2), "exactly one"),
        (lambda: sigma_null(9, 2, 200, variance=1), "exactly one"),
        (lambda: sigma_null(9, 2, 1), "so few bits"),
        (lambda: sigma_null(9, 2, 2.5), "bits must"),
        (lambda: sigma_null(9, 2, variance=0), "variance must"),
        (lambda: sigma_null([9, 9], 2, [8, 8, 8]), "broadcast"),
        (lambda: sigma_null(9, 1, 200, reference="average"), "average reference"),
        (lambda: phi_null(2, 4, center="mean"), "constant"),
        (lambda: phi_null(1, 4), "needs a step"),
        (lambda: build_phi_distribution([1, 1, 1], 4), "needs a step"),
        (lambda: phi_null(9, 4, -1), "fs must"),
        (lambda: phi_null(9, 4, center="median"), "center must"),
        (lambda: phi_null(4, 4, used=build_mask([3])), "number of used rows"),
        (lambda: phi_null(3, 4, used=[0, 1, 2]), "boolean"),
        (lambda: phi_null([3, 3], 4, used=np.ones((3, 3), bool)), "broadcast"),
    ],
)
def test_invalid_arguments(build_distribution, message):
    with pytest.raises(InputError, match=message):
        build_distribution()
