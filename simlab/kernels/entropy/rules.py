"""Approximations of x log x by a sum of logarithms, which turn entropy into determinants.

On the range of a spectrum, x log x ≈ constant + slope·x + Σ weight·log(x + shift). Summed over the
eigenvalues of W, each logarithm becomes log det(W + shift·I). `tools/fit_entropy_rules.py` fits
the coefficients in entropy_rules.json.
"""

import functools
import json
from importlib import resources
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_SHIFT_COUNT_MULTIPLE = 10


class EntropyRule(NamedTuple):
    """The coefficients of one approximation of x log x."""

    constant: Any
    slope: Any
    shifts: Any
    weights: Any

    def compute_error(self, x: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the approximation minus x log x, for x > 0."""
        logs = np.log(x[:, None] + self.shifts)
        return self.constant + self.slope * x + (logs * self.weights).sum(axis=1) - x * np.log(x)


@functools.cache
def load_fitted_rules() -> list[dict[str, Any]]:
    """Return the rules for [low, 1], cheapest first, each with its `low` and maximum `error`."""
    path = resources.files(__package__) / "entropy_rules.json"
    rules = json.loads(path.read_text())
    return sorted(rules, key=lambda rule: (len(rule["shifts"]), rule["error"]))


def select_rule(low: float, high: float, tolerance: float) -> EntropyRule:
    """Return the cheapest rule within `tolerance` on [low, high], or else the most accurate."""
    candidates = [rule for rule in load_fitted_rules() if rule["low"] * high <= low]
    most_accurate = min(candidates, key=lambda rule: rule["error"])
    rule = next((rule for rule in candidates if rule["error"] * high <= tolerance), most_accurate)
    weights = high * np.array(rule["weights"])
    return EntropyRule(
        constant=high * rule["constant"] - weights.sum() * np.log(high),
        slope=rule["slope"] + np.log(high),
        shifts=high * np.array(rule["shifts"]),
        weights=weights,
    )


def pad_rule(rule: EntropyRule) -> EntropyRule:
    """Add shifts of weight zero up to one of a few lengths, so that rules share compilations."""
    padding = 0, -len(rule.shifts) % _SHIFT_COUNT_MULTIPLE
    return rule._replace(
        shifts=np.pad(rule.shifts, padding, "edge"), weights=np.pad(rule.weights, padding)
    )
