"""Basket files, joined into one recording of shape (seconds, devices)."""

import threading
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import Future
from pathlib import Path

import numpy as np

from simlab.core.errors import InputError
from simlab.core.threads import count_usable_cores, map_in_threads
from simlab.io.basket.discovery import PathOrPaths, find_baskets
from simlab.io.basket.files import (
    BasketFile,
    BasketTrials,
    describe_truncated_files,
    open_basket_file,
)
from simlab.io.sum_tables import (
    SECONDS_PER_DAY,
    SumTable,
    check_recording_size,
    check_sample_range,
    create_empty_sums,
    expand_to_day_boundaries,
    get_day_range,
    merge_sums,
)
from simlab.recordings.recording import Recording

MAX_CACHE_BYTES = 1 << 28


def open_baskets(paths: PathOrPaths) -> Recording:
    """Open basket files, plain or gzip, and directories of them as one recording of raw bit sums.

    This reads each file's header, times and checksum. An invalid value, or a conflict between
    files, may be raised only when its seconds are read. The order of `paths` has no effect.
    """
    file_paths, notes = find_baskets(paths)
    # Filling the whole cache would evict the files that are needed first.
    preload_budget = MAX_CACHE_BYTES * 3 // 4

    def open_and_preload(path: Path) -> BasketFile:
        """Cache the trials of the first files now, which avoids reading them twice."""
        nonlocal preload_budget
        file, trials = open_basket_file(path, parse_sums=preload_budget > 0)
        if trials:
            preload_budget -= trials.nbytes
            _TRIAL_CACHE.store_trials(file, trials)
        return file

    files = sorted(map_in_threads(open_and_preload, file_paths), key=lambda file: file.first_second)
    earliest, latest = files[0], max(files, key=lambda file: file.last_second)
    for file in files:
        if file.bits != earliest.bits:
            raise InputError(
                f"The trial size is {earliest.bits} bits in {earliest.path} but {file.bits} in "
                f"{file.path}. Analyse them separately."
            )
    origin = earliest.first_second
    sample_count = latest.last_second - origin + 1
    devices = tuple(sorted({device for file in files for device in file.devices}, key=int))
    source_name = f"{earliest.path} to {latest.path}"
    check_recording_size(origin, latest.last_second, len(devices), source_name)
    return Recording(
        BasketReader(files, devices, earliest.bits, origin, range(sample_count)),
        devices,
        sample_count,
        fs=1.0,
        clock=np.datetime64(origin, "s"),
        bits=earliest.bits,
        notes=notes + describe_truncated_files(files),
        inputs={str(file.path): file.sha256 for file in files},
    )


class BasketReader:
    """The `read` function of a recording of basket files. Sample 0 is Unix second `origin`."""

    def __init__(
        self,
        files: Iterable[BasketFile],
        devices: tuple[str, ...],
        bits: int,
        origin: int,
        samples: range,
    ) -> None:
        self.devices = devices
        self.bits = bits
        self.origin = origin
        self.samples = samples
        self.days = defaultdict(list)  # the files that overlap each day, by days since 1970
        for file in files:
            for day in get_day_range(file.first_second, file.last_second + 1):
                self.days[day].append(file)

    def __call__(self, start: int, stop: int) -> SumTable:
        check_sample_range(start, stop, self.samples)
        start_second, stop_second = self.origin + int(start), self.origin + int(stop)
        sums = create_empty_sums(stop_second - start_second, len(self.devices), self.bits)
        column_by_device = {device: column for column, device in enumerate(self.devices)}
        filled_until = start_second
        for file in self._find_files(start_second, stop_second):
            same_day_files = self.days[file.last_second // SECONDS_PER_DAY]
            trials = _TRIAL_CACHE.load_trials(file, min_entries=len(same_day_files))
            rows, file_sums = trials.select_seconds(start_second, stop_second)
            columns = [column_by_device[device] for device in file.devices]
            may_overlap = file.first_second < filled_until
            if conflict := merge_sums(sums, rows, columns, file_sums, may_overlap):
                second, device = start_second + conflict.row, self.devices[conflict.column]
                other_path = self.find_file_with_value(second, device, conflict.old)
                raise InputError(
                    f"{other_path}: egg {device} has the value {conflict.old} at second {second}, "
                    f"but also {conflict.new} in {file.path}. Remove the wrong one."
                )
            filled_until = max(filled_until, file.last_second + 1)
        return sums

    def restrict_range(self, start: int, stop: int) -> BasketReader:
        """Return a reader of only the days of [start, stop), with the same sample indices.

        `recordings.recording.restrict_reader` calls this to make a block cheap to pickle.
        """
        samples = expand_to_day_boundaries(start, stop, self.origin, self.samples)
        files = self._find_files(self.origin + samples.start, self.origin + samples.stop)
        return BasketReader(files, self.devices, self.bits, self.origin, samples)

    def find_file_with_value(self, second: int, device: str, value: int) -> Path:
        """Return the first file in which `device` has `value` at the Unix time `second`."""

        def has_value(file: BasketFile) -> bool:
            if device not in file.devices:
                return False
            _, sums = _TRIAL_CACHE.load_trials(file).select_seconds(second, second + 1)
            return value in sums[:, file.devices.index(device)]

        return next(filter(has_value, self._find_files(second, second + 1))).path

    def _find_files(self, start_second: int, stop_second: int) -> list[BasketFile]:
        """Return the files that overlap the Unix seconds [start_second, stop_second)."""
        days = get_day_range(start_second, stop_second)
        candidates = {file.path: file for day in days for file in self.days.get(day, ())}
        return [
            file
            for file in candidates.values()
            if file.first_second < stop_second and start_second <= file.last_second
        ]


class _TrialCache:
    """An LRU cache of parsed files, keyed by checksum, so that many reads parse a file once.

    It is global to the process, since a Dask worker receives a new reader with every block.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries: dict[str, Future[BasketTrials]] = {}  # the least recently used first
        self._byte_count = 0

    def store_trials(self, file: BasketFile, trials: BasketTrials, min_entries: int = 1) -> None:
        """Cache `trials`. Eviction always keeps `min_entries` files plus one for each core."""
        with self._lock:
            future = self._entries.pop(file.sha256, None) or Future()
            self._entries[file.sha256] = future
            if not future.done():
                future.set_result(trials)
                self._byte_count += trials.nbytes
            while (
                self._byte_count > MAX_CACHE_BYTES
                and len(self._entries) > min_entries + count_usable_cores()
            ):
                oldest_key = next(key for key, entry in self._entries.items() if entry.done())
                self._byte_count -= self._entries.pop(oldest_key).result().nbytes

    def load_trials(self, file: BasketFile, min_entries: int = 1) -> BasketTrials:
        """Return the file's trials. If another thread is parsing the file, wait for its result."""
        new_future: Future[BasketTrials] = Future()
        with self._lock:
            future = self._entries.pop(file.sha256, new_future)
            self._entries[file.sha256] = future
        if future is new_future:
            try:
                self.store_trials(file, file.read_trials(), min_entries)
            except BaseException as error:
                with self._lock:
                    if not future.done():
                        del self._entries[file.sha256]
                        future.set_exception(error)
                raise
        return future.result()


_TRIAL_CACHE = _TrialCache()
