"""Grids of epoch lengths N and channel counts K."""

import numpy as np

from simlab.core.errors import InputError
from simlab.core.types import IntArray

_MAX_CELLS = 100_000


def find_unique_shapes(n: IntArray, k: IntArray) -> tuple[IntArray, IntArray]:
    """Return a grid's unique pairs (smaller, larger), and each cell's index among them.

    log Ω has the same null distribution for N × K as for K × N, so each pair is simulated once.
    """
    pairs = np.stack([np.minimum(n, k), np.maximum(n, k)], axis=-1)
    cell_count = pairs.size // 2
    if cell_count > _MAX_CELLS:
        raise InputError(
            f"A grid has at most {_MAX_CELLS:,} cells, not {cell_count:,}. Give fewer values of "
            "n or k."
        )
    shapes, shape_indices = np.unique(pairs.reshape(-1, 2), axis=0, return_inverse=True)
    return shapes, shape_indices.reshape(pairs.shape[:-1])
