"""The options of an import into an archive."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from simlab.core.options import declare_option
from simlab.recordings.options import ReadOptions


@dataclass(frozen=True, kw_only=True)
class ImportOptions(ReadOptions):
    """The files to import, how to read them, and what to do with conflicting values."""

    files: Sequence[Path] = declare_option(
        help="Basket files or REG tables, or directories of them.",
        metavar="FILE...",
        positional=True,
    )
    replace: bool = declare_option(False, help="Replace stored values that conflict with new ones.")
