"""A mode in which text tables are opened from their first and last lines, for an estimate."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from simlab.core.errors import SimlabError


@dataclass
class TablePreview:
    skips_lines: bool
    """False to load the tables whole, and only measure them."""
    has_tables: bool = False
    table_bytes: int = 0
    """The peak memory that loading the largest of the previewed tables would take."""


_PREVIEW: ContextVar[TablePreview | None] = ContextVar("table_preview", default=None)


@contextmanager
def preview_tables(skip_lines: bool = True) -> Iterator[TablePreview]:
    """Give each table opened in this context its full length, but only placeholder samples."""
    preview = TablePreview(skip_lines)
    with _PREVIEW.set(preview):
        yield preview


def call_with_preview[T](function: Callable[[], T]) -> tuple[T, int]:
    """Return the result of `function` on previewed tables, and `TablePreview.table_bytes`.

    A table's ends may be flat, or unlike the rest, so only an error with whole tables is raised.
    """
    with preview_tables() as preview:
        try:
            return function(), preview.table_bytes
        except SimlabError:
            if not preview.has_tables:
                raise
    with preview_tables(skip_lines=False) as preview:
        return function(), preview.table_bytes


def get_preview() -> TablePreview | None:
    return _PREVIEW.get()
