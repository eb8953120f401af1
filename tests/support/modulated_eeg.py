"""EEG-like epochs with a known Ω: 1/f plus alpha sources, with heavy tails or modulation."""

import numpy as np
from scipy import fft, signal, special

FS = 128
_MIN_SYNTHESIS_SAMPLES = 1024
_GAIN_SAMPLES = 8  # for which a gain is constant


def draw_sources(rng, epoch_count, channel_count, n):
    """Return stationary Gaussian sources of unit variance, as (epoch, channel, time)."""
    length = max(n, _MIN_SYNTHESIS_SAMPLES)
    frequencies = fft.rfftfreq(length, 1 / FS)
    alpha = np.linspace(0.6, 0.1, channel_count)[:, None] * np.exp(-((frequencies - 10) ** 2) / 2)
    power = (frequencies > 0.4) / np.maximum(frequencies, 1) + alpha
    power[:, [0, -1]] = 0
    amplitudes = np.sqrt(power / power.sum(axis=1, keepdims=True)).astype(np.float32)
    noise = rng.standard_normal((epoch_count, *power.shape, 2), np.float32).view(np.complex64)
    return fft.irfft(noise[..., 0] * amplitudes, length)[..., :n] * (length / 2)


def modulate_sources(rng, sources, log_sd, memory_seconds):
    """Multiply each source by its own lognormal AR(1) gain, whose mean square is 1."""
    *shape, n = sources.shape
    phi = np.exp(-_GAIN_SAMPLES / FS / memory_seconds)
    innovations = rng.standard_normal((*shape, -(-n // _GAIN_SAMPLES)))
    innovations[..., 1:] *= np.sqrt(1 - phi**2)
    gains = np.exp(log_sd * signal.lfilter([1], [1, -phi], innovations) - log_sd**2)
    return sources * gains.repeat(_GAIN_SAMPLES, axis=-1)[..., :n]


def add_heavy_tails(rng, sources, block_samples, is_common):
    """Scale blocks of samples so that they follow t(5), in all sources alike or in each alone."""
    epoch_count, channel_count, n = sources.shape
    shape = epoch_count, 1 if is_common else channel_count, -(-n // block_samples)
    gains = np.sqrt(3 / rng.chisquare(5, shape))
    return sources * gains.repeat(block_samples, axis=-1)[..., :n]


def scale_sources(sources, exponent):
    """Return (epoch, time, channel) epochs with variances of i^-exponent, and their true log Ω."""
    variances = np.arange(1.0, sources.shape[1] + 1) ** -exponent
    return sources.mT * np.sqrt(variances), special.entr(variances / variances.sum()).sum()


def measure_coverage(result, truth):
    """Return the fraction of `omega_interval`'s intervals that contain `truth`."""
    is_covered = (result.log_omega_low.values <= truth) & (truth <= result.log_omega_high.values)
    return float(is_covered.mean())
