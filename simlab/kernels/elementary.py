"""Elementary functions in a form that XLA vectorizes. On a CPU its own are 2 to 5 times slower."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.polynomial import Chebyshev, Polynomial


def evaluate_polynomial(coefficients: Sequence[Any], x: Array) -> Array:
    """Evaluate a polynomial by Horner's rule. The lowest power's coefficient comes first."""
    return functools.reduce(lambda total, coefficient: total * x + coefficient, coefficients[::-1])


def _fit_polynomial(
    function: Callable[[Any], Any], low: float, high: float, degree: int
) -> list[float]:
    interpolant = Chebyshev.interpolate(function, degree, [low, high])
    return [float(coefficient) for coefficient in interpolant.convert(kind=Polynomial).coef]


_COSINE = _fit_polynomial(lambda square: np.cos(np.pi / 2 * np.sqrt(square)), 0, 1, 4)
_SINE_OVER_T = _fit_polynomial(lambda square: np.pi / 2 * np.sinc(np.sqrt(square) / 2), 0, 1, 4)
_LOG1P_OVER_X = _fit_polynomial(lambda x: np.log1p(x) / x, -0.293, 0.415, 8)
_ARTANH_OVER_X = [1 / power for power in range(1, 21, 2)]


def compute_cos_sin(t: Array) -> tuple[Array, Array]:
    """Return the cosine and sine of πt/2 for t in [-1, 1], to float32's precision."""
    return evaluate_polynomial(_COSINE, t * t), t * evaluate_polynomial(_SINE_OVER_T, t * t)


def compute_log(x: Array) -> Array:
    """Return the logarithm of positive, finite and normal floats."""
    float_info = jnp.finfo(x.dtype)
    integer_type = np.dtype(f"int{float_info.bits}")
    bits = lax.bitcast_convert_type(x, integer_type)
    # x = mantissa · 2^exponent, with the mantissa in [√½, √2).
    exponent = (bits - np.sqrt(0.5).astype(x.dtype).view(integer_type)) >> float_info.nmant
    mantissa = lax.bitcast_convert_type(bits - (exponent << float_info.nmant), x.dtype)
    exponent_term = exponent.astype(jnp.int32).astype(x.dtype) * float(np.log(2))
    if float_info.bits == 32:
        return exponent_term + (mantissa - 1) * evaluate_polynomial(_LOG1P_OVER_X, mantissa - 1)
    ratio = (mantissa - 1) / (mantissa + 1)
    return exponent_term + 2 * ratio * evaluate_polynomial(_ARTANH_OVER_X, ratio * ratio)
