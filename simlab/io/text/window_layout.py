"""The schema of a list of windows: the role of each column."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from simlab.core.errors import InputError
from simlab.io.text.tokenizer import select_cells

_KEYWORDS_BY_ROLE = {
    # If several columns could be the name, the one with the earliest keyword is used.
    "name": [
        "device", "egg", "reg", "channel", "chan", "ch", "electrode", "sensor", "trialtype",
        "event", "label", "name", "condition", "id", "description", "type", "value",
    ],
    "start": ["start", "begin", "from", "onset", "since", "first"],
    "stop": ["stop", "end", "to", "until", "till", "through", "finish", "last"],
    "duration": ["duration", "dur", "length"],
    "ignored": ["comment", "note", "reason", "remark", "sample", "responsetime"],
}  # fmt: skip
_ROLE_BY_KEYWORD = {
    keyword: role for role, keywords in _KEYWORDS_BY_ROLE.items() for keyword in keywords
}
_HEADING = re.compile(
    rf"(?:bad|event)?(?P<keyword>{'|'.join(_ROLE_BY_KEYWORD)})s?"
    r"(?:id|name|label|no|number|date|time|stamp|at|utc|gmt|unix)*"
    r"(?:in)?(?P<unit>ms|s|min|h|d|(?:sec|second|minute|hour|day)s?)?"
)
_UNIT_BY_PREFIX = {"se": "s", "mi": "min", "ho": "h", "da": "d"}


@dataclass
class WindowLayout:
    """The columns that have each role: "name", "start", "stop" or "duration"."""

    columns: dict[str, list[int]] = field(default_factory=dict)
    """A role has two columns if a date and its time of day are separate."""
    units: dict[str, str] = field(default_factory=dict)
    """By role, the unit that the header gives, or ""."""
    header: list[str] = field(default_factory=list)
    unknown_headings: list[str] = field(default_factory=list)

    @classmethod
    def from_header(cls, header: list[str]) -> WindowLayout:
        layout = cls(header=header)
        ranked_name_columns = []
        for column, heading in enumerate(header):
            match = _HEADING.fullmatch(re.sub(r"[\W_]", "", heading.lower()))
            if not match:
                if heading:
                    layout.unknown_headings.append(heading)
                continue
            role = _ROLE_BY_KEYWORD[match["keyword"]]
            if role == "name":
                rank = _KEYWORDS_BY_ROLE["name"].index(match["keyword"])
                ranked_name_columns.append((rank, column))
            elif role != "ignored":
                layout.columns.setdefault(role, []).append(column)
                unit = match["unit"] or ""
                layout.units[role] = _UNIT_BY_PREFIX.get(unit[:2], unit)
        if ranked_name_columns:
            _, name_column = min(ranked_name_columns)
            layout.columns["name"] = [name_column]
        return layout

    def apply_unit_row(self, unit_row: Sequence[str]) -> WindowLayout:
        """Return a copy that has the units of the row below the header."""
        pairs = itertools.zip_longest(self.header, unit_row[: len(self.header)], fillvalue="")
        combined = WindowLayout.from_header([f"{heading} {unit}" for heading, unit in pairs])
        return replace(self, units=self.units | combined.units)

    def check_headings(self) -> None:
        """Reject an unknown column if a role has no column, since it could have that role."""
        has_end = "stop" in self.columns or "duration" in self.columns
        is_complete = has_end and "name" in self.columns and "start" in self.columns
        if self.unknown_headings and not is_complete:
            raise InputError(
                f"the column {self.unknown_headings[0]!r} is not recognized. Name the columns name "
                "(or device), start, stop (or duration) and comment."
            )

    def get_cell(self, row: list[str], role: str) -> str:
        """Return the text of the columns that have `role`, joined by spaces."""
        return " ".join(select_cells(row, self.columns.get(role, ()))).strip()
