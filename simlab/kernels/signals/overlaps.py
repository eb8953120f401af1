"""An exhaustive search for the two spikes that best explain each of a batch of windows.

An atom is one unit's template at one shift. A spike's amplitude has a normal prior about 1 with
precision λ, so with the projection c = ⟨window, atom⟩ + λ and the precision A = ‖atom‖² + λ, one
spike raises the log posterior by c²/2A + bias. A second adds the same, with c and A taken after
projecting the first out.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from simlab.kernels.compilation import apply_optimization_barrier, jit_kernel

MAX_UNITS = 24
"""Arrays are padded to this many units, and loops stop at the last: one compilation serves all."""

_CANDIDATE_COUNT = 4


class AtomTables(NamedTuple):
    """The templates' inner products and priors, padded to MAX_UNITS.

    The second spike may have any of the window's shifts, and the first a centered range of them.
    """

    unit_count: Array
    overlap: Array  # (first, second, the second's shift − the first's, from its minimum)
    precision: Array  # A
    bias: Array


@jit_kernel
def find_best_pairs(projections: Array, atoms: AtomTables) -> tuple[Array, Array, Array]:
    """Return each window's four best ordered pairs of different units.

    `projections` is c, as (unit, shift, window). The results are the first unit, the second, and
    the second's shift, each (candidate, window). Where there are too few pairs, both units are 0.
    """

    def rank_pair(pair_index: Array, ranking: tuple[Array, Array]) -> tuple[Array, Array]:
        first = jax.lax.div(pair_index, atoms.unit_count - 1)
        second = jax.lax.rem(pair_index, atoms.unit_count - 1)
        second += second >= first
        gain, shift = _search_shifts(projections, atoms, first, second)
        code = (shift * MAX_UNITS + first) * MAX_UNITS + second
        gains, codes = ranking
        is_worse = gains < gain[None]
        gains = _insert_ranked(gains, gain[None], is_worse)
        return gains, _insert_ranked(codes, code[None], is_worse)

    shape = _CANDIDATE_COUNT, projections.shape[2]
    empty_ranking = jnp.full(shape, -jnp.inf, projections.dtype), jnp.zeros(shape, jnp.int32)
    pair_count = atoms.unit_count * (atoms.unit_count - 1)
    _, codes = jax.lax.fori_loop(0, pair_count, rank_pair, empty_ranking)
    return codes // MAX_UNITS % MAX_UNITS, codes % MAX_UNITS, codes // MAX_UNITS**2


def _insert_ranked(ranking: Array, entry: Array, is_worse: Array) -> Array:
    """Insert `entry` in each column of `ranking`, above the rows where `is_worse` holds."""
    shifted_down = jnp.concatenate([entry, jnp.where(is_worse, ranking, entry)[:-1]])
    return jnp.where(is_worse, shifted_down, ranking)


def _search_shifts(
    projections: Array, atoms: AtomTables, first: Array, second: Array
) -> tuple[Array, Array]:
    """Return each window's best gain from two given units, and the second's shift.

    Windows lie along the last axis and the first's shifts are unrolled, which makes one
    vectorized loop with nothing stored for each pair of atoms.
    """
    shift_count, overlap = projections.shape[1], atoms.overlap[first, second][:, None]
    first_shift_count = len(overlap) - shift_count + 1
    margin = (shift_count - first_shift_count) // 2
    first_projections = jnp.maximum(projections[first][margin:][:first_shift_count], 0)
    first_gains = first_projections * first_projections / (2 * atoms.precision[first])
    base_gains = first_gains + atoms.bias[first] + atoms.bias[second]
    slope = overlap / atoms.precision[first]
    weight = 0.5 / jnp.maximum(atoms.precision[second] - slope * overlap, 1)
    first_projections, second_projections, base_gains, slope, weight = apply_optimization_barrier(
        (first_projections, projections[second], base_gains, slope, weight)
    )

    def compute_gains(first_shift: int) -> Array:
        lags = slice(first_shift_count - 1 - first_shift, len(slope) - first_shift)
        residual = second_projections - slope[lags] * first_projections[first_shift, None]
        return base_gains[first_shift, None] + residual * jnp.abs(residual) * weight[lags]

    gains = functools.reduce(jnp.maximum, map(compute_gains, range(first_shift_count)))
    gains = apply_optimization_barrier(gains)
    return gains.max(0), gains.argmax(0).astype(jnp.int32)
