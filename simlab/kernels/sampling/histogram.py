"""Integer counts in fixed, narrow bins. They merge exactly, in any order.

Values in [0, maximum] are binned by the leading bits of their odds, x / (maximum − x). That takes
no logarithm, yet the bins narrow towards both ends, where a density may be infinite.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from simlab.kernels.compilation import apply_optimization_barrier

BIN_COUNT = 2**15


class OddsBins(NamedTuple):
    """Bin i holds the odds whose bit pattern, shifted right by `shift`, is `offset` + i."""

    maximum: float
    offset: int
    shift: int

    @classmethod
    def from_range(cls, maximum: float, min_odds: float, max_odds: float) -> OddsBins:
        """Return the narrowest bins that span these odds. The end bins count values beyond them."""
        low, high = np.array([min_odds, max_odds], float).view(np.int64).tolist()
        shift = ((high - low) // (BIN_COUNT - 2)).bit_length()
        return cls(maximum, low >> shift, shift)

    def compute_edges(self) -> NDArray[np.float64]:
        """Return the BIN_COUNT + 1 edges, ascending."""
        odds = ((self.offset + np.arange(BIN_COUNT + 1)) << self.shift).view(np.float64)
        return self.maximum / (1 + 1 / odds)


@jax.jit
def add_to_bins(counts: Array, values: Array, value_count: Array, bins: OddsBins) -> Array:
    """Return `counts` with the first `value_count` of `values` added."""
    odds = values / jnp.maximum(bins.maximum - values, 0)
    index = (lax.bitcast_convert_type(odds, jnp.int64) >> bins.shift) - bins.offset
    index = jnp.clip(index, 0, BIN_COUNT - 1).astype(jnp.int32)
    is_counted = jnp.arange(len(values)) < value_count
    index = apply_optimization_barrier(jnp.where(is_counted, index, BIN_COUNT))
    return counts.at[index].add(1, mode="drop")
