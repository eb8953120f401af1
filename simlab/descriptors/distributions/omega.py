"""The null distribution of log Ω: the choice of method, and the correction for bit sums.

Throughout, m = min(N, K) and n = max(N, K).
"""

from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from simlab.core.errors import InputError
from simlab.core.types import FloatArray, IntArray, RngLike
from simlab.core.validation import (
    check_choice,
    get_broadcast_shape,
    resolve_seed,
    validate_integer,
    validate_integers,
    validate_positive_number,
)
from simlab.descriptors.centering import Center, Reference, get_effective_sizes
from simlab.descriptors.distributions.base import MIN_P_VALUE, NullDistribution
from simlab.descriptors.distributions.omega_formula import (
    CorrectedOmegaDistribution,
    ShortOmegaDistribution,
    compute_deficit_moments,
)
from simlab.descriptors.distributions.omega_simulation import (
    MIN_TAIL_DRAWS,
    SimulatedOmegaDistribution,
    draw_log_omega,
    simulate_counts,
)
from simlab.descriptors.options import (
    MAX_MATRIX_ORDER,
    MAX_REPLICATES,
    MIN_REPLICATES,
    MIN_TAIL_REPLICATES,
)
lazy from simlab.descriptors.distributions.omega_tails import TailEstimate, TailSampler

MIN_BITS = 8
_MAX_BITS = 10**18
_DEFAULT_RTOL = 0.02
_MIN_RTOL = 1e-4


def get_matrix_sizes(
    n: ArrayLike, k: ArrayLike, center: Center, reference: Reference
) -> tuple[IntArray, IntArray]:
    """Return the smaller and the larger dimension of a white data matrix with the same log Ω."""
    effective_n, effective_k = get_effective_sizes(n, k, center, reference, minimum=2)
    smaller: IntArray = np.minimum(effective_n, effective_k)
    larger: IntArray = np.maximum(effective_n, effective_k)
    if not smaller.size or smaller.max() > MAX_MATRIX_ORDER:
        raise InputError(
            f"Give values of n and k, of which the smaller is at most {MAX_MATRIX_ORDER:,}."
        )
    return np.asarray(smaller), np.asarray(larger)


class LogOmegaDistribution(NullDistribution):
    """A distribution of log Ω for normal data, adjusted for bit sums if `bits` is given.

    Bit sums have lighter tails, which shrink the deficit log m − log Ω. Scaling the odds
    log Ω / deficit gives its mean and variance to first order in 1/bits, and keeps the support.
    `log_omega_null` creates instances.
    """

    def __init__(
        self, m: IntArray, n: IntArray, normal: NullDistribution, bits: ArrayLike | None
    ) -> None:
        self._m, self._n, self._normal, self._maximum = m, n, normal, np.log(m)
        self.method = normal.method
        self.replicates = getattr(normal, "replicates", None)
        self._odds_factor: FloatArray = np.ones(())
        self._bits: FloatArray | None = None
        if bits is not None:
            bit_counts = validate_integers("For log Ω, bits", bits, MIN_BITS, _MAX_BITS)
            self._bits = bit_counts.astype(float)
            get_broadcast_shape(n_and_k=m.shape, bits=self._bits.shape)
            self._odds_factor = _compute_odds_factor(m, n, self._bits)
            self.method = "formula" if normal.method == "exact" else normal.method
        self.shape = np.broadcast_shapes(normal.shape, self._odds_factor.shape)

    def support(self) -> tuple[Any, Any]:
        return np.zeros(self.shape)[()], (self._maximum + np.zeros(self.shape))[()]

    def error(self, p: ArrayLike) -> Any:
        normal_error = self._normal.error(p) + np.zeros(self.shape)
        if self._bits is None:
            return normal_error[()]
        tail: FloatArray = np.maximum(p, MIN_P_VALUE)
        dof = (self._m - 1) * (self._m + 2) / 2
        flat_probability = (3 / (self._n * self._bits**2)) ** (dof / 2)  # of log Ω = log m
        z: FloatArray = special.ndtri(np.minimum(tail, 0.5))
        kurtosis_error = (1 + z**2 / 4) / (2 * self._bits)
        discreteness_error = (self._compute_rank_one_probability() + flat_probability) / tail
        return (normal_error + kurtosis_error + discreteness_error)[()]

    def p_value(self, log_omega: ArrayLike) -> Any:
        """Return the lower-tail p-value: `cdf`, but never below what bit sums can resolve.

        Parameters
        ----------
        log_omega : array_like
            Observed values.

        Returns
        -------
        float or ndarray

        Examples
        --------
        >>> print(log_omega_null(60, 8, bits=200).p_value(1.96).round(3))
        0.007
        """
        lower_tail = self.cdf(np.clip(log_omega, 0, self._maximum))
        return np.maximum(lower_tail, self._compute_rank_one_probability())[()]

    def mean_se(self) -> Any:
        """Return the error of `mean()`: a bound or a standard error, as for `error`.

        Returns
        -------
        float or ndarray

        Examples
        --------
        >>> print(log_omega_null(60, 8).mean_se().round(4))
        0.0002
        """
        if isinstance(self._normal, SimulatedOmegaDistribution):
            return self.std() / np.sqrt(self._normal.replicates)
        return self.ppf_se(0.5)

    def std_se(self) -> Any:
        """Return the error of `std()`: a bound or a standard error, as for `error`.

        Returns
        -------
        float or ndarray

        Examples
        --------
        >>> print(log_omega_null(60, 8).std_se().round(4))
        0.0001
        """
        if isinstance(self._normal, SimulatedOmegaDistribution):
            return self.std() * self._normal.compute_relative_std_se()
        return (self.ppf_se(0.16) + self.ppf_se(0.84)) / 2

    def _compute_rank_one_probability(self) -> Any:
        """Return the probability of a spectrum that integer sums cannot tell from rank one."""
        if self._bits is None:
            return 0.0
        # Rounding adds 1/12 to each variance of bits/4.
        minor_eigenvalue = 1 / (3 * self._bits + self._m - 1)
        major_eigenvalue = 1 - (self._m - 1) * minor_eigenvalue
        entropy = special.entr(major_eigenvalue) + (self._m - 1) * special.entr(minor_eigenvalue)
        return self.cdf(entropy)

    def _scale_odds(self, x: FloatArray, factor: FloatArray) -> FloatArray:
        """Return the value whose odds x / (log m − x) are those of x divided by `factor`."""
        if not self._odds_factor.shape and self._odds_factor == 1:
            return x
        maximum: FloatArray = self._maximum
        scaled: FloatArray = maximum * x / (x + factor * (maximum - x))
        return np.minimum(scaled, maximum)

    def _compute_scaling_slope(self, x: FloatArray) -> FloatArray:
        """Return the derivative of the adjustment for bit sums, at a value for normal data."""
        return self._odds_factor / (1 + (self._odds_factor - 1) * (1 - x / self._maximum)) ** 2

    def _to_score(self, x: FloatArray) -> FloatArray:
        return self._normal._to_score(self._scale_odds(x, 1 / self._odds_factor))

    def _from_score(self, z: FloatArray) -> FloatArray:
        return self._scale_odds(self._normal._from_score(z), self._odds_factor)

    def _compute_quantile_slope(self, z: FloatArray) -> FloatArray:
        scaling_slope = self._compute_scaling_slope(self._normal._from_score(z))
        return self._normal._compute_quantile_slope(z) * scaling_slope

    def _compute_moments(self) -> tuple[FloatArray, FloatArray]:
        mean, variance = self._normal._compute_moments()
        factor, slope = self._odds_factor, self._compute_scaling_slope(mean)
        half_curvature = slope * (factor - 1) / (mean + factor * (self._maximum - mean))
        adjusted_mean = self._scale_odds(mean, factor) + half_curvature * variance
        return np.asarray(adjusted_mean), variance * slope**2

    def _draw_variates(self, shape: tuple[int, ...], generator: np.random.Generator) -> FloatArray:
        normal_draws = draw_log_omega(self._m, self._n, shape, generator)
        return self._scale_odds(normal_draws, self._odds_factor)


def _compute_odds_factor(m: IntArray, n: IntArray, bits: FloatArray) -> FloatArray:
    """Return the factor on the odds deficit / log Ω that gives bit sums their mean deficit."""
    excess_kurtosis = -2 / bits
    mean_deficit, _ = compute_deficit_moments(m, n)
    shift = excess_kurtosis * (1 - m / n / 3) * (m - 1) / (2 * (n * m + 2))
    return (1 + shift / mean_deficit) / (1 - shift / (np.log(m) - mean_deficit))


def log_omega_null(
    n: ArrayLike,
    k: ArrayLike,
    *,
    center: Center = "theoretical",
    reference: Reference = None,
    bits: ArrayLike | None = None,
    method: Literal["auto", "short"] = "auto",
    rtol: float | None = None,
    replicates: int | None = None,
    rng: RngLike = 0,
) -> LogOmegaDistribution:
    """Return the distribution of log Ω for independent white channels of equal variance.

    Parameters
    ----------
    n, k : int or array_like
        The numbers of vectors in an epoch and of channels, from 2. Arrays must broadcast.
    center : {"theoretical", "mean"}
        Whether each channel is centered on its true mean or on its mean in the epoch.
    reference : {None, "average"}
        Whether the mean over the channels is subtracted from each vector.
    bits : int or array_like, optional
        The bits in one data point, 8 or more, for REG data. Otherwise the data are taken as normal.
    method : {"auto", "short"}
        "auto" uses the exact distribution where N or K is 2, else the corrected formula, and
        simulates only if that misses `rtol`. "short" is the formula that fits in a paper.
    rtol : float, optional
        The relative error allowed in probabilities down to 0.001. The default is 0.02.
    replicates : int, optional
        Simulate with this many draws, instead of `rtol`.
    rng : int or numpy.random.Generator
        The simulation's seed. An integer gives the numbers of `simlab intervals --seed`.

    Returns
    -------
    LogOmegaDistribution
        It has the methods of a frozen SciPy distribution. Its `method` says how it was computed;
        `error(p)`, `ppf_se(q)`, `mean_se()` and `std_se()` say how accurately.

    Examples
    --------
    >>> distribution = log_omega_null(n=600, k=64)
    >>> low, high = distribution.interval(0.95)
    >>> print(distribution.method, low.round(4), high.round(4))
    formula 4.1015 4.1079
    """
    check_choice("method", method, "auto", "short")
    m, n = get_matrix_sizes(n, k, center, reference)
    if rtol is not None and (replicates is not None or method == "short"):
        other = "replicates" if replicates is not None else "method='short'"
        raise InputError(f"rtol has no effect with {other}, which sets the error. Omit either.")
    if method == "short":
        if replicates is not None or np.any((m < 4) | (n < 20)):
            raise InputError(
                "The short formula takes no replicates, and needs n and k of at least 4, one of "
                "them at least 20. Leave out `method`."
            )
        return LogOmegaDistribution(m, n, ShortOmegaDistribution(m, n), bits)

    tail_draws = MIN_TAIL_DRAWS
    if replicates is None:
        rtol = _DEFAULT_RTOL if rtol is None else validate_positive_number("rtol", rtol)
        formula = CorrectedOmegaDistribution(m, n)
        if np.all(formula.error(1e-3) <= rtol):
            return LogOmegaDistribution(m, n, formula, bits)
        if rtol < _MIN_RTOL:
            raise InputError(f"rtol must be at least 1e-4, which takes 4e11 draws, not {rtol:g}.")
        # Two standard errors at p = 0.001 equal rtol. Rarer values come from the formula.
        replicates, tail_draws = round(4e3 / rtol**2), 10_000
    replicates = validate_integer("replicates", replicates, MIN_REPLICATES, MAX_REPLICATES)
    seed = resolve_seed(rng)
    counts = [
        simulate_counts(cell_m, cell_n, seed, replicates)
        for cell_m, cell_n in zip(m.ravel().tolist(), n.ravel().tolist(), strict=True)
    ]
    return LogOmegaDistribution(m, n, SimulatedOmegaDistribution(m, n, counts, tail_draws), bits)


def log_omega_tail(
    log_omega: float,
    n: int,
    k: int,
    *,
    side: Literal["lower", "upper"] = "lower",
    center: Center = "theoretical",
    reference: Reference = None,
    replicates: int = 100_000,
    rng: RngLike = 0,
) -> TailEstimate:
    """Estimate a tail probability of log Ω for normal data, however small, by importance sampling.

    It is independent of the formula in `log_omega_null`, and so can check it.

    Parameters
    ----------
    log_omega : float
        The threshold.
    n, k : int
        The numbers of vectors in an epoch and of channels. The smaller is at most 4,096.
    side : {"lower", "upper"}
        The tail.
    center, reference
        As for `log_omega_null`.
    replicates : int
        The number of draws after tuning, from 1,000.
    rng : int or numpy.random.Generator
        The seed or generator.

    Returns
    -------
    TailEstimate
        The probability `p` and its standard error `se`.

    Examples
    --------
    >>> threshold = log_omega_null(60, 8).ppf(1e-9)
    >>> estimate = log_omega_tail(threshold, 60, 8, replicates=10_000)
    >>> 0.8e-9 < estimate.p < 1.2e-9
    True
    """
    check_choice("side", side, "lower", "upper")
    n, k = validate_integer("n", n, 2), validate_integer("k", k, 2)
    smaller, larger = get_matrix_sizes(n, k, center, reference)
    generator = np.random.default_rng(resolve_seed(rng))
    sampler = TailSampler(smaller.item(), larger.item(), side == "lower", generator)
    replicates = validate_integer("replicates", replicates, MIN_TAIL_REPLICATES)
    return sampler.estimate_tail(float(log_omega), replicates)
