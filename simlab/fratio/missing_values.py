"""Detection of missing-value codes: labels such as NA, and numbers such as -999."""

import re

import numpy as np

from simlab.core.types import BoolArray, FloatArray

_MISSING_LABEL = re.compile(
    r"NA|na|<NA>|(?i:#?n/a|n\.a\.?|nan|null|#null!|missing)|[.?]|-9{2,}|9{3,}"
)
_REPEATED_DIGIT_CODES = [
    float(digit * length + decimals)
    for digit in "789"
    for length in range(2, 10)
    for decimals in ("", f".{digit}", f".{digit * 2}")
]
_CODES: FloatArray = np.sort(
    [-1, -9, -32768, *_REPEATED_DIGIT_CODES, *(-code for code in _REPEATED_DIGIT_CODES)]
)
_MIN_DISTINCT_VALUES = 3
_MIN_UNAMBIGUOUS_CODE = 99
_MIN_GAP_OF_SHORT_CODE = 3
"""In ranges of the other values. Skewed counts may well hold a lone 77 or -1."""


def is_missing_label(label: str) -> bool:
    """Return True for a group's or condition's label that means "unknown"."""
    return bool(_MISSING_LABEL.fullmatch(label))


def find_missing_value_codes(values: FloatArray) -> BoolArray:
    """Flag the cells of `values`, (row, measure), that hold a code far from all other values."""
    is_code: BoolArray = _CODES.take(_CODES.searchsorted(values), mode="clip") == values
    for measure in np.flatnonzero(is_code.any(0)):
        column = values[:, measure]
        others = np.unique(column[~is_code[:, measure] & np.isfinite(column)])
        candidates = np.unique(column[is_code[:, measure]]).tolist()
        codes = [code for code in candidates if _is_isolated(code, others)]
        is_code[:, measure] = np.isin(column, codes)
    return is_code


def _is_isolated(code: float, others: FloatArray) -> bool:
    """Return True if `code` cannot be a measurement like `others`, which are sorted."""
    if not len(others):
        return False
    lowest, highest = float(others[0]), float(others[-1])
    gap = max(lowest - code, code - highest)
    if code <= -_MIN_UNAMBIGUOUS_CODE and lowest >= 0:
        return True
    if abs(code) > _MIN_UNAMBIGUOUS_CODE + 1 or code == -_MIN_UNAMBIGUOUS_CODE:
        return gap > highest - lowest
    has_range = len(others) >= _MIN_DISTINCT_VALUES
    return has_range and gap > _MIN_GAP_OF_SHORT_CODE * (highest - lowest)
