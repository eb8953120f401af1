"""Random variates computed from raw PCG64 words.

NumPy guarantees that those words never change, and makes no such guarantee for its distributions.
"""

import enum
import math

import numpy as np

from simlab.core.types import FloatArray, IntArray


class StreamId(enum.IntEnum):
    """The purpose of a stream. Each has its own, so that changing one option affects one thing."""

    DEVICES = 0
    GAPS = 1
    FAULTS = 2
    TRIALS = 3
    DISTURBANCES = 4
    SCATTERED_GAPS = 5
    SIGNAL = 6


class RandomStream:
    """Variates that depend only on a seed, a `StreamId`, and indices such as day and device."""

    def __init__(self, seed: int, stream_id: StreamId, *indices: int) -> None:
        seed_sequence = np.random.SeedSequence(seed, spawn_key=(int(stream_id), *indices))
        self.bit_generator = np.random.PCG64(seed_sequence)

    def draw_uniform(self, count: int, low: float = 0, high: float = 1) -> FloatArray:
        """Draw 52-bit variates. With the default bounds, they are never exactly 0 or 1."""
        return low + (high - low) * ((self.bit_generator.random_raw(count) >> 12) + 0.5) / 2**52

    def draw_integers(self, count: int, stop: int) -> IntArray:
        """Draw from `range(stop)`."""
        return (self.draw_uniform(count) * stop).astype(np.int64)

    def draw_log_uniform(self, count: int, low: float, high: float) -> FloatArray:
        return np.exp(self.draw_uniform(count, math.log(low), math.log(high)))
