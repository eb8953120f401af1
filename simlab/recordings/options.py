"""The options that say how to read a recording."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import Any, Literal

lazy import numpy as np

from simlab.core.options import Options, declare_option
from simlab.core.validation import MAX_SIZE

type TimeLike = str | float | datetime | np.datetime64 | timedelta
"""A date and time, or a time after the first sample: 90, "90" and "1.5min" are the same."""
type NumberOrText = int | float | str
"""A time or a duration in a job file: 300, 1.5, "2s" or "2021-08-01T12:00"."""


def format_toml_date(value: Any) -> Any:
    """Convert TOML's own dates and times to ISO text, and return other values unchanged."""
    return value.isoformat() if isinstance(value, date) else value


def declare_time(help: str, default_text: str | None = None) -> Any:
    """Declare an optional `TimeLike` option."""
    return declare_option(
        None,
        help=help,
        job_type=NumberOrText | None,
        parse=format_toml_date,
        metavar="TIME",
        default_text=default_text,
    )


@dataclass(frozen=True)
class ReadOptions(Options):
    """What the user states about the data. None defers to the file or the object."""

    fs: float | None = declare_option(
        None, help="The sampling rate in Hz, if the file does not state it.", gt=0
    )
    channels: Sequence[str] | None = declare_option(
        None, help="The channels to use.", default_text="those declared or named as EEG"
    )
    exclude: Sequence[str] = declare_option((), help="Channels not to use.")
    bits: int | None = declare_option(
        None, help="For a table of REG trials, the bits in a trial.", ge=1, le=MAX_SIZE
    )
    values: Literal["sums", "frequencies", "z"] | None = declare_option(
        None, help="What a table of REG trials holds, if that is ambiguous."
    )
    clock: TimeLike | None = declare_time("The first sample's time, in place of the file's.")

    @property
    def is_reg(self) -> bool:
        """Whether the options declare REG data."""
        return bool(self.bits or self.values)
