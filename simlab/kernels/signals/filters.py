"""FIR filters of (time, channel) signals, flattened so that a few channels still vectorize."""

import functools
import operator

import numpy as np
from jax import Array
from numpy.typing import NDArray

from simlab.kernels.compilation import apply_optimization_barrier, jit_kernel

FRAME_LENGTH = 16
"""Output samples in a row of `filter_frames`. A filter has at most FRAME_LENGTH + 1 taps."""


def build_convolution_matrix(
    taps: NDArray, output_length: int, input_length: int
) -> NDArray[np.float32]:
    """Return the matrix that maps flattened (time, channel) samples x to y[t] = Σ x[t + j] taps[j].

    `taps` is (lag, input channel, output channel), and the lengths count samples.
    """
    lag_count, channel_count, _ = taps.shape
    matrix = np.zeros((input_length, channel_count, output_length, channel_count), np.float32)
    for time in range(output_length):
        matrix[time : time + lag_count, :, time] = taps
    return matrix.reshape(input_length * channel_count, output_length * channel_count)


@jit_kernel
def decimate_signal(samples: Array, taps: Array) -> Array:
    """Return y[t] = Σ x[t·factor + j] taps[j], flattened, for (time, factor, channel) samples x.

    Only outputs for which every tap has a sample are returned.
    """
    length, factor, channel_count = samples.shape
    output_size = (length - (len(taps) - 1) // factor) * channel_count
    phases = apply_optimization_barrier(samples.swapaxes(0, 1).reshape(factor, -1))
    terms = (
        taps[lag] * phases[lag % factor, lag // factor * channel_count :][:output_size]
        for lag in range(len(taps))
    )
    return functools.reduce(operator.add, terms)


@jit_kernel
def filter_frames(frames: Array, matrix: Array) -> Array:
    """Multiply each frame and its successor by a convolution matrix of FRAME_LENGTH outputs.

    The result has one row fewer than `frames`.
    """
    width = frames.shape[1]
    return frames[:-1] @ matrix[:width] + frames[1:] @ matrix[width:]


@functools.partial(jit_kernel, static_argnames="channel_count")
def compute_smoothed_power(samples: Array, taps: Array, channel_count: int) -> Array:
    """Filter flattened (time, channel) samples, and sum their squares over the channels.

    Only outputs for which every tap has a sample are returned.
    """
    output_size = len(samples) - (len(taps) - 1) * channel_count
    terms = (taps[lag] * samples[lag * channel_count :][:output_size] for lag in range(len(taps)))
    power = (functools.reduce(operator.add, terms) ** 2).reshape(-1, channel_count)
    return functools.reduce(operator.add, (power[:, channel] for channel in range(channel_count)))
