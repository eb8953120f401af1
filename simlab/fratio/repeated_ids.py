"""Detection of pseudoreplication: several rows of one person that would count as several."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from simlab.core.errors import InputError
from simlab.core.types import IntArray
from simlab.fratio.columns import is_subject_heading

_INDICATOR_HEADING = re.compile(r"\s*(patient|proband|participant|animal)\s*", re.IGNORECASE)
_MIN_NESTED_IDS, _MIN_CROSSED_IDS = 3, 4
_MIN_CROSSED_FRACTION = 0.8


def check_rows_are_persons(
    frame: pd.DataFrame, used_headings: Collection[str], group_indices: IntArray
) -> None:
    """Raise InputError if a column other than `used_headings` shows that rows share persons."""
    unused_columns = [
        (str(heading), column)
        for heading, column in frame.items()
        if str(heading) not in used_headings
    ]
    id_headings = [
        heading
        for heading, column in unused_columns
        if _has_repeated_ids(heading, column, group_indices)
    ]
    if id_headings:
        heading = max(id_headings, key=is_subject_heading)
        raise InputError(
            f"Rows share their {heading!r}, so they do not seem to be one for each person. Name "
            f"the persons' column as the subject, such as {heading!r}. A column in which a person "
            "has several levels is a condition, not the group. If each row is a person after all, "
            "name a column that numbers the rows as the subject."
        )
    if any(heading == "segment" and (column == "2").any() for heading, column in unused_columns):
        raise InputError("These rows are segments. Name the persons' column as the subject.")


def _has_repeated_ids(heading: str, column: pd.Series, group_indices: IntArray) -> bool:
    """Return True if values repeat under a subject's heading, or in the pattern of ids.

    Ids are either nested in the groups, or occur once in each of several groups.
    """
    codes, _ = pd.factorize(column.astype(str).where(column.notna()))
    rows_per_value = np.bincount(codes[codes >= 0])
    if not (rows_per_value > 1).any():
        return False
    group_count = int(group_indices.max()) + 1
    pairs = np.unique((codes * group_count + group_indices)[codes >= 0])
    if is_subject_heading(heading):
        # A column "patient" may be a mere indicator, with about one value a group.
        return not (_INDICATOR_HEADING.fullmatch(heading) and len(pairs) <= group_count + 1)
    value_count, row_count = len(rows_per_value), int(rows_per_value.sum())
    if len(pairs) == row_count:
        is_crossed = (rows_per_value > 1).mean() >= _MIN_CROSSED_FRACTION
        return bool(is_crossed and value_count >= _MIN_CROSSED_IDS)
    values_per_group = np.bincount(pairs % group_count, minlength=group_count)
    is_nested = (
        values_per_group.min() > 1
        and values_per_group.max() >= _MIN_NESTED_IDS
        and len(pairs) == value_count
    )
    return bool(is_nested and 3 * value_count <= 2 * row_count)
