"""Constructors of the variables and labels in this package's result datasets."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

type Variables = dict[str, tuple]
"""Each variable's dimensions, values and attributes, by name."""


def build_variable(dims: Any, values: Any, long_name: str, units: str = "1") -> tuple:
    return dims, values, {"long_name": long_name, "units": units}


def build_label_index(labels: Iterable[str], name: str | None = None) -> pd.Index:
    """Return an index of object dtype, where pandas would infer its string dtype."""
    return pd.Index(np.array(list(labels), object), dtype=object, copy=False, name=name)
