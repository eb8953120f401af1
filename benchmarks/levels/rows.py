"""A row of the table of levels."""

from typing import NamedTuple


class LevelRow(NamedTuple):
    """One procedure on one kind of simulated data. Rates are fractions of the data sets."""

    procedure: str
    data: str
    dataset_count: int
    level: float | None = None
    """The rate of rejections at 0.05 under the null, or of misses by a 95% interval."""
    power: float | None = None
    """The rate of rejections under the alternative."""
    uncorrected_power: float | None = None
    """The power of the textbook procedure on the same data, where its assumptions hold."""


TABLE_HEADER = """| Procedure | Data | Data sets | Level, % | Power, % | Uncorrected power, % |
|---|---|--:|--:|--:|--:|"""


def format_row(row: LevelRow) -> str:
    """Return the row as a line of a Markdown table."""
    rates = row.level, row.power, row.uncorrected_power
    percentages = ["" if rate is None else f"{100 * rate:.1f}" for rate in rates]
    return f"| {' | '.join([row.procedure, row.data, f'{row.dataset_count:,}', *percentages])} |"
