"""The interface of every null distribution: a frozen SciPy distribution's, and its own error."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from simlab.core.errors import InputError
from simlab.core.types import FloatArray, RngLike

MIN_P_VALUE = 1e-300
_MAX_SCORE = 37  # the normal score of MIN_P_VALUE
_SCORE_STEP = 1e-3  # for finite differences
_QUADRATURE_POINTS = 24


class NullDistribution(ABC):
    """A continuous distribution, defined by the increasing map from its values to normal scores.

    Its parameters may be arrays. The arguments of its methods broadcast against them, and a result
    without dimensions is a scalar.

    Attributes
    ----------
    shape : tuple of int
        The shape that the parameters broadcast to.
    method : {"exact", "formula", "simulation"}
        How probabilities are computed.

    Examples
    --------
    >>> from simlab.descriptors import sigma_null
    >>> distribution = sigma_null([60, 600], 8, variance=1)
    >>> distribution.shape, distribution.method
    ((2,), 'exact')
    """

    shape: tuple[int, ...]
    method: str

    @abstractmethod
    def _to_score(self, x: FloatArray) -> FloatArray:
        """Return Φ⁻¹ of the CDF, for x in the closed support. It may be infinite."""

    @abstractmethod
    def _from_score(self, z: FloatArray) -> FloatArray:
        """Invert `_to_score`, for finite z."""

    @abstractmethod
    def support(self) -> tuple[Any, Any]:
        """Return the smallest and the largest possible value.

        Returns
        -------
        low, high : float or ndarray

        Examples
        --------
        >>> from simlab.descriptors import sigma_null
        >>> print(*sigma_null(60, 8, bits=200).support())
        0.0 0.5
        """

    @abstractmethod
    def error(self, p: ArrayLike) -> Any:
        """Return the relative error of a tail probability.

        Parameters
        ----------
        p : array_like
            Tail probabilities.

        Returns
        -------
        float or ndarray
            For a formula a measured bound, and for a simulation the standard error.

        Examples
        --------
        >>> from simlab.descriptors import log_omega_null
        >>> print(log_omega_null(600, 64).error([1e-3, 1e-9]))
        [0.01 0.1 ]
        """

    def cdf(self, x: ArrayLike) -> Any:
        """Return P(X ≤ x).

        Parameters
        ----------
        x : array_like
            Values of the statistic.

        Returns
        -------
        float or ndarray
            At least 1e-300 for a possible value.

        Examples
        --------
        >>> from simlab.descriptors import sigma_null
        >>> print(sigma_null(60, 8, variance=1).cdf(0.95).round(3))
        0.062
        """
        return self._compute_tail(x, 1)

    def sf(self, x: ArrayLike) -> Any:
        """Return P(X > x), accurately in the far tail.

        Parameters
        ----------
        x : array_like
            Values of the statistic.

        Returns
        -------
        float or ndarray
            At least 1e-300 for a possible value.

        Examples
        --------
        >>> from simlab.descriptors import sigma_null
        >>> print(sigma_null(60, 8, variance=1).sf(1.05).round(3))
        0.06
        """
        return self._compute_tail(x, -1)

    def pdf(self, x: ArrayLike) -> Any:
        """Return the density, from finite differences of the quantiles.

        Parameters
        ----------
        x : array_like
            Values of the statistic.

        Returns
        -------
        float or ndarray

        Examples
        --------
        >>> from simlab.descriptors import sigma_null
        >>> print(sigma_null(60, 8, variance=1).pdf(1).round(2))
        12.36
        """
        x = np.asarray(x, float)
        low, high = self.support()
        z = np.clip(self._to_score(np.clip(x, low, high)), -_MAX_SCORE, _MAX_SCORE)
        slope = self._compute_quantile_slope(z)
        density = _compute_normal_density(z) / np.where(slope == 0, np.inf, slope)
        return np.where((x < low) | (x > high), 0.0, density)[()]

    def logcdf(self, x: ArrayLike) -> Any:
        """Return the logarithm of `cdf`.

        Parameters
        ----------
        x : array_like
            Values of the statistic.

        Returns
        -------
        float or ndarray

        Examples
        --------
        >>> from simlab.descriptors import sigma_null
        >>> print(sigma_null(60, 8, variance=1).logcdf(0.8).round(1))
        -23.4
        """
        return special.xlogy(1, self.cdf(x))

    def logsf(self, x: ArrayLike) -> Any:
        """Return the logarithm of `sf`.

        Parameters
        ----------
        x : array_like
            Values of the statistic.

        Returns
        -------
        float or ndarray

        Examples
        --------
        >>> from simlab.descriptors import sigma_null
        >>> print(sigma_null(60, 8, variance=1).logsf(1.2).round(1))
        -21.0
        """
        return special.xlogy(1, self.sf(x))

    def logpdf(self, x: ArrayLike) -> Any:
        """Return the logarithm of `pdf`.

        Parameters
        ----------
        x : array_like
            Values of the statistic.

        Returns
        -------
        float or ndarray

        Examples
        --------
        >>> from simlab.descriptors import sigma_null
        >>> print(sigma_null(60, 8, variance=1).logpdf(1).round(2))
        2.51
        """
        return special.xlogy(1, self.pdf(x))

    def to_normal_score(self, x: ArrayLike) -> Any:
        """Return the standard normal value with the same `cdf` as x.

        Parameters
        ----------
        x : array_like
            Values of the statistic.

        Returns
        -------
        float or ndarray

        Examples
        --------
        >>> from simlab.descriptors import sigma_null
        >>> print(sigma_null(60, 8, variance=1).to_normal_score(1.05).round(2))
        1.56
        """
        low, high = self.support()
        clipped: FloatArray = np.clip(np.asarray(x, float), low, high)
        return self._to_score(clipped)[()]

    def two_sided(self, x: ArrayLike) -> Any:
        """Return the two-sided p-value: twice the smaller tail probability.

        Parameters
        ----------
        x : array_like
            Values of the statistic.

        Returns
        -------
        float or ndarray

        Examples
        --------
        >>> from simlab.descriptors import sigma_null
        >>> print(sigma_null(60, 8, variance=1).two_sided(1.05).round(3))
        0.119
        """
        return np.maximum(2 * special.ndtr(-np.abs(self.to_normal_score(x))), MIN_P_VALUE)[()]

    def ppf(self, q: ArrayLike) -> Any:
        """Return the inverse of `cdf`.

        Parameters
        ----------
        q : array_like
            Probabilities.

        Returns
        -------
        float or ndarray

        Examples
        --------
        >>> from simlab.descriptors import sigma_null
        >>> print(sigma_null(60, 8, variance=1).ppf(0.05).round(3))
        0.947
        """
        return self._compute_quantile(special.ndtri(np.asarray(q, float)))

    def isf(self, q: ArrayLike) -> Any:
        """Return the inverse of `sf`.

        Parameters
        ----------
        q : array_like
            Probabilities.

        Returns
        -------
        float or ndarray

        Examples
        --------
        >>> from simlab.descriptors import sigma_null
        >>> print(sigma_null(60, 8, variance=1).isf(0.05).round(3))
        1.053
        """
        return self._compute_quantile(-special.ndtri(np.asarray(q, float)))

    def ppf_se(self, q: ArrayLike) -> Any:
        """Return the error of `ppf(q)`: a bound or a standard error, as for `error`.

        Parameters
        ----------
        q : array_like
            Probabilities.

        Returns
        -------
        float or ndarray
            In the unit of the statistic.

        Examples
        --------
        >>> from simlab.descriptors import sigma_null
        >>> print(sigma_null(60, 8, bits=200).ppf_se(0.05) < 1e-6)
        True
        """
        z = special.ndtri(np.asarray(q, float))
        z = np.where(np.isfinite(z), z, np.nan)
        tail = special.ndtr(-np.abs(z))
        slope = self._compute_quantile_slope(z)
        return (self.error(tail) * tail * slope / _compute_normal_density(z))[()]

    def interval(self, confidence: ArrayLike) -> tuple[Any, Any]:
        """Return the interval with equal tails that holds the probability `confidence`.

        Parameters
        ----------
        confidence : array_like
            From 0 to 1.

        Returns
        -------
        low, high : float or ndarray

        Examples
        --------
        >>> from simlab.descriptors import sigma_null
        >>> low, high = sigma_null(60, 8, variance=1).interval(0.95)
        >>> print(low.round(3), high.round(3))
        0.937 1.063
        """
        tail = (1 - np.asarray(confidence, float)) / 2
        if np.any((tail < 0) | (tail > 0.5)):
            raise InputError(f"confidence must lie in [0, 1], such as 0.95, not {confidence!r}.")
        return self.ppf(tail), self.isf(tail)

    def mean(self) -> Any:
        """Return the mean.

        Returns
        -------
        float or ndarray

        Examples
        --------
        >>> from simlab.descriptors import sigma_null
        >>> print(sigma_null(60, 8, variance=1).mean().round(4))
        0.9995
        """
        mean, _ = self._compute_moments()
        return mean[()]

    def median(self) -> Any:
        """Return the median.

        Returns
        -------
        float or ndarray

        Examples
        --------
        >>> from simlab.descriptors import sigma_null
        >>> print(sigma_null(60, 8, variance=1).median().round(4))
        0.9993
        """
        return self.ppf(0.5)

    def var(self) -> Any:
        """Return the variance.

        Returns
        -------
        float or ndarray

        Examples
        --------
        >>> from simlab.descriptors import sigma_null
        >>> print(sigma_null(60, 8, variance=1).var().round(5))
        0.00104
        """
        _, variance = self._compute_moments()
        return variance[()]

    def std(self) -> Any:
        """Return the standard deviation.

        Returns
        -------
        float or ndarray

        Examples
        --------
        >>> from simlab.descriptors import sigma_null
        >>> print(sigma_null(60, 8, variance=1).std().round(4))
        0.0323
        """
        return np.sqrt(self.var())

    def stats(self) -> tuple[Any, Any]:
        """Return the mean and the variance.

        Returns
        -------
        mean, variance : float or ndarray

        Examples
        --------
        >>> from simlab.descriptors import sigma_null
        >>> mean, variance = sigma_null(60, 8, variance=1).stats()
        >>> print(mean.round(4), variance.round(5))
        0.9995 0.00104
        """
        return self.mean(), self.var()

    def rvs(self, size: Any = None, rng: RngLike = None, *, random_state: RngLike = None) -> Any:
        """Draw random values.

        Parameters
        ----------
        size : int or tuple of int, optional
            The shape of the result, to which `shape` must broadcast. The default is `shape`.
        rng, random_state : int or numpy.random.Generator, optional
            The seed or generator. `random_state` is SciPy's name for `rng`.

        Returns
        -------
        float or ndarray

        Examples
        --------
        >>> from simlab.descriptors import sigma_null
        >>> sigma_null(60, 8, variance=1).rvs(5, rng=0).shape
        (5,)
        """
        try:
            generator = np.random.default_rng(random_state if rng is None else rng)
            size = self.shape if size is None else size
            shape = np.broadcast_to(np.empty(self.shape), size).shape
        except (TypeError, ValueError) as error:
            raise InputError(
                f"rvs needs a size to which the distribution's shape {self.shape} broadcasts, and "
                f"a Generator or a seed of 0 or more as rng: {error}"
            ) from None
        return self._draw_variates(shape, generator)[()]

    def __repr__(self) -> str:
        error = np.max(self.error(1e-3))
        return f"<{type(self).__name__}: {self.method}, relative error {error:.2g} at p = 0.001>"

    def _compute_tail(self, x: ArrayLike, sign: int) -> Any:
        """Return the lower tail probability for sign = 1, and the upper for sign = −1."""
        x = np.asarray(x, float)
        low, high = self.support()
        z = self._to_score(np.clip(x, low, high))
        # A possible value never gets probability 0, which would claim certainty.
        p = np.maximum(special.ndtr(sign * z), MIN_P_VALUE)
        return np.select([x < low, x > high], [float(sign < 0), float(sign > 0)], p)[()]

    def _compute_quantile(self, z: FloatArray) -> Any:
        """Extend `_from_score` to infinite and NaN scores."""
        interior = self._from_score(np.where(np.isfinite(z), z, 0))
        conditions = [np.isnan(z), z == -np.inf, z == np.inf]
        return np.select(conditions, [np.nan, *self.support()], interior)[()]

    def _compute_quantile_slope(self, z: FloatArray) -> FloatArray:
        """Return dx/dz."""
        difference = self._from_score(z + _SCORE_STEP) - self._from_score(z - _SCORE_STEP)
        return difference / (2 * _SCORE_STEP)

    def _compute_moments(self) -> tuple[FloatArray, FloatArray]:
        """Return the mean and the variance, by Gauss–Hermite quadrature over the score."""
        z, weights = np.polynomial.hermite_e.hermegauss(_QUADRATURE_POINTS)
        values = self._from_score(z.reshape(-1, *(1,) * len(self.shape)))
        mean = np.average(values, 0, weights)
        return mean, np.average((values - mean) ** 2, 0, weights)

    def _draw_variates(self, shape: tuple[int, ...], generator: np.random.Generator) -> FloatArray:
        return self._from_score(generator.standard_normal(shape))


def _compute_normal_density(z: FloatArray) -> FloatArray:
    return np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)


def convert_tails_to_score(lower: FloatArray, upper: FloatArray) -> FloatArray:
    """Return the normal score from the smaller tail probability, which is the more precise."""
    return np.where(lower < upper, special.ndtri(lower), -special.ndtri(upper))
