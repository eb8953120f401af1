"""The extra error of log Ω under heavy tails and amplitude modulation.

Under a stationary Gaussian process an epoch's frequencies are uncorrelated. The sum of products of
frequencies j apart is the covariance's jth cosine coefficient over time, so it shows how much the
covariance varies within the epoch. That predicts the error of its mean over the epoch.
"""

from typing import NamedTuple

import numpy as np

from simlab.core.types import FloatArray

_FREQUENCY_LAGS = (1, 2)
# The measured variance is noisy, and omits the modulation that is slower than the epoch.
_VARIANCE_MARGIN = 3.8
# From about this effective size, the margin applies only to the excess over a Gaussian variance.
_LARGE_EFFECTIVE_SIZE = 700
_EPSILON = 1e-100


class ModulationEffect(NamedTuple):
    """For each epoch, the factor on the Gaussian variance, and the bias of log Ω."""

    variance_factor: FloatArray
    bias: FloatArray


def estimate_modulation_effect(
    coefficients: FloatArray,
    spectra: FloatArray,
    gradient: FloatArray,
    log_eigenvalue_variance: FloatArray,
) -> ModulationEffect:
    """Measure the change of the covariance within each epoch.

    `coefficients` is the (epoch, frequency, component) cosine transform, with a total power of 1.
    `spectra` and the entropy's `gradient` in their logarithms are (epoch, component).
    `log_eigenvalue_variance` is that of a stationary Gaussian process.
    """
    products: FloatArray = np.stack(
        [coefficients[:, lag:].mT @ coefficients[:, :-lag] for lag in _FREQUENCY_LAGS]
    )
    changes: FloatArray = (products + products.mT) / np.sqrt(2)
    power_changes: FloatArray = np.einsum("lekk->lek", changes)  # a writable view
    # A gain that is common to all components leaves Ω as it is.
    power_changes -= spectra * power_changes.sum(axis=-1, keepdims=True)
    relative_changes: FloatArray = power_changes / spectra

    # Two estimates of a log eigenvalue's variance: along the gradient, and over all components.
    along_gradient: FloatArray = np.vecdot(relative_changes, gradient) ** 2
    along_gradient /= np.vecdot(gradient, gradient) + _EPSILON
    pooled: FloatArray = np.vecdot(relative_changes**2, spectra)
    pooled /= np.maximum(1 - np.vecdot(spectra, spectra), np.finfo(float).eps)
    variance_ratio: FloatArray = (along_gradient + pooled).mean(axis=0) / 2
    variance_ratio /= log_eigenvalue_variance
    size_ratio: FloatArray = _LARGE_EFFECTIVE_SIZE * log_eigenvalue_variance / 2
    excess_ratio: FloatArray = variance_ratio - 1 / (1 + size_ratio**2)
    variance_factor: FloatArray = np.maximum(_VARIANCE_MARGIN * excess_ratio, 1)
    return ModulationEffect(variance_factor, _compute_bias(changes, spectra))


def _compute_bias(changes: FloatArray, spectra: FloatArray) -> FloatArray:
    """Return the entropy that errors like the (lag, epoch, K, K) `changes` cost, to second order.

    The logarithmic mean of two eigenvalues is approximated by a third of their arithmetic mean
    plus two thirds of their geometric mean.
    """
    roots: FloatArray = np.sqrt(spectra)
    means: FloatArray = (spectra[:, :, None] + spectra[:, None]) / 6
    means += 2 / 3 * roots[:, :, None] * roots[:, None]
    losses: FloatArray = (changes**2).mean(axis=0) / means
    return losses.sum(axis=(1, 2)) / 2
