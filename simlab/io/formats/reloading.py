"""Sources whose library loads the whole file, and whose pickles must not hold its samples."""

import functools
import pickle
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from simlab.io.file_access import make_changed_file_error
from simlab.recordings.source import ColumnIndexer, RecordingSource

type SourceLoader = Callable[[], RecordingSource]

_RELOAD_LOCK = threading.Lock()


def make_reloading_source(source: RecordingSource, reload: SourceLoader) -> RecordingSource:
    """Return `source`, such that a copy of it calls the picklable `reload` on its first read."""
    return replace(source, read=_ReloadingReader(pickle.dumps((reload, source.inputs)), source))


class _ReloadingReader:
    def __init__(self, pickled_arguments: bytes, source: RecordingSource | None = None) -> None:
        self._pickled_arguments = pickled_arguments
        self._source = source

    def __reduce__(self) -> tuple[Any, ...]:
        return _ReloadingReader, (self._pickled_arguments,)

    def __call__(self, columns: ColumnIndexer, start: int, stop: int) -> NDArray[Any]:
        if self._source is None:
            with _RELOAD_LOCK:
                self._source = _reload_source(self._pickled_arguments)
        return self._source.read(columns, start, stop)


@functools.lru_cache(maxsize=1)  # a worker receives a new copy of the reader with each block
def _reload_source(pickled_arguments: bytes) -> RecordingSource:
    reload, expected_inputs = pickle.loads(pickled_arguments)
    source = reload()
    if source.inputs != expected_inputs:
        raise make_changed_file_error(source.name)
    return source
