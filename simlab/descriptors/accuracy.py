"""The true size of tests by a formula for log Ω's null distribution, by importance sampling."""

import functools
from collections.abc import Iterator

import numpy as np
lazy import xarray as xr

from simlab.core.plan import Arrays, Block, Plan
from simlab.core.types import FloatArray
from simlab.descriptors.distributions.omega_formula import (
    BetaOmegaDistribution,
    CorrectedOmegaDistribution,
    ShortOmegaDistribution,
)
from simlab.descriptors.options import AccuracyOptions
from simlab.descriptors.size_grid import find_unique_shapes
lazy from simlab.descriptors.distributions.omega_tails import TailSampler

_FORMULAS: dict[str, type[BetaOmegaDistribution]] = {
    "short": ShortOmegaDistribution,
    "corrected": CorrectedOmegaDistribution,
    "uncorrected": BetaOmegaDistribution,
}
_SIDES = ("lower", "upper")
_SECONDS_PER_MATRIX_ROW = 8e-8


def build_plan(options: AccuracyOptions, seed: int) -> Plan[xr.Dataset]:
    """Return a plan with one block for each unique matrix shape and tail."""
    shapes, shape_indices = find_unique_shapes(*np.ix_(options.n, options.k))
    formula = _FORMULAS[options.formula](shapes[:, :1], shapes[:, 1:])
    # (shape, side, prob)
    thresholds = np.stack([formula.ppf(options.prob), formula.isf(options.prob)], axis=1)

    def get_block(index: int) -> Block:
        shape_index, side_index = divmod(index, len(_SIDES))
        m, n = shapes[shape_index].tolist()
        block_thresholds = thresholds[shape_index, side_index].tolist()
        task = functools.partial(
            _estimate_tails, m, n, side_index, block_thresholds, options.replicates, seed
        )
        return Block(index, task)

    def combine_slots(slots: Iterator[Arrays]) -> xr.Dataset:
        estimates = np.array([slot["estimates"] for slot in slots]).reshape(*thresholds.shape, 2)
        p, se = np.moveaxis(estimates[shape_indices], -1, 0)
        return _build_dataset(options, thresholds[shape_indices], p, se)

    row_count = len(_SIDES) * shapes[:, 0].sum() * len(options.prob) * options.replicates
    block_count = len(_SIDES) * len(shapes)
    return Plan(block_count, get_block, combine_slots, row_count * _SECONDS_PER_MATRIX_ROW)


def _estimate_tails(
    m: int, n: int, side_index: int, thresholds: list[float], draw_count: int, seed: int
) -> Arrays:
    """Estimate p and its standard error at each threshold. The most extreme comes first."""
    generator = np.random.default_rng([seed, m, n, side_index])
    sampler = TailSampler(m, n, _SIDES[side_index] == "lower", generator)
    outwards = [sampler.estimate_tail(threshold, draw_count) for threshold in reversed(thresholds)]
    return {"estimates": np.array(outwards[::-1])}


def _build_dataset(
    options: AccuracyOptions, thresholds: FloatArray, p: FloatArray, se: FloatArray
) -> xr.Dataset:
    prob = np.array(options.prob)
    coordinates = {
        "n": list(options.n),
        "k": list(options.k),
        "side": np.array(_SIDES, object),
        "prob": prob,
    }
    variables = {
        name: (tuple(coordinates), values, {"long_name": long_name, "units": "1"})
        for name, values, long_name in [
            ("log_omega", thresholds, "the formula's quantile"),
            ("size_ratio", p / prob, "true over nominal tail probability"),
            ("size_ratio_se", se / prob, "standard error of size_ratio"),
        ]
    }
    return xr.Dataset(variables, coordinates, {"formula": options.formula})
