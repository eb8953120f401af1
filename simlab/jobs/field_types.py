"""Pydantic types for the values in job files, profile files and flags."""

import re
from numbers import Number
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo


def _split_list(value: Any) -> Any:
    """Accept a list as comma-separated text, or as its only item."""
    if isinstance(value, str):
        if re.search(r"\d,0\d\d\b", value):
            raise ValueError("commas separate the items, so write 1000 without one")
        return [item.strip() for item in value.split(",")]
    return [value] if isinstance(value, Number) else value


def _wrap_single_item(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _parse_integer(value: Any) -> Any:
    """Accept an integer in exponent notation, and reject a bool or thousands separators."""
    if isinstance(value, str) and re.fullmatch(r"\d+(\.\d+)?e\+?\d+", value.lower()):
        return float(value)
    if isinstance(value, bool) or (isinstance(value, str) and "," in value):
        raise ValueError("it must be one integer, such as 1000000 or 1e6")
    return value


def _resolve_path(path: Path, info: ValidationInfo) -> Path:
    """Make `path` absolute, relative to the directory of the file that contains it."""
    base_directory = (info.context or {}).get("base_directory", Path())
    return (base_directory / path.expanduser()).absolute()


CommaSeparated = BeforeValidator(_split_list)
SingleOrList = BeforeValidator(_wrap_single_item)
IntegerText = BeforeValidator(_parse_integer)
SortedUnique = AfterValidator(lambda items: sorted(set(items)))

Integer = Annotated[int, IntegerText]
PositiveFloat = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Text = Annotated[str, Field(coerce_numbers_to_str=True)]
ResolvedPath = Annotated[Path, AfterValidator(_resolve_path)]
