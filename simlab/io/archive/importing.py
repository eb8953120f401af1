"""`import_archive`: the import of REG trials into a new or existing archive."""

import dataclasses
import itertools
import math
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlab.core.errors import InputError, StoreError
from simlab.core.threads import count_usable_cores, map_in_threads
from simlab.core.types import FloatArray, IntArray
from simlab.io.archive.output import DayProgress, make_day_counter
from simlab.io.archive.reader import ArchiveReader
from simlab.io.archive.source_files import find_source_files
from simlab.io.archive.storage_format import (
    DEVICES_PER_CHUNK,
    DayEntry,
    Manifest,
    compute_day_checksum,
    read_chunks,
    sort_device_names,
)
from simlab.io.archive.writer import ArchiveWriter, open_writer
from simlab.io.basket.discovery import PathOrPaths
from simlab.io.basket.reader import BasketReader
from simlab.io.sum_tables import (
    SECONDS_PER_DAY,
    SumTable,
    check_recording_size,
    create_empty_sums,
    find_first_conflict,
    get_day_range,
    get_missing_value,
)
from simlab.recordings.recording import Recording, get_sum_dtype
lazy from simlab.io.reader_dispatch import open_recording

_BATCH_DAYS_PER_CORE = 16  # a batch is committed at once
_UNASSIGNED_INDEX = -1


@dataclass(frozen=True)
class ImportSummary:
    """The result of `import_archive`. Printing it gives a table.

    Attributes
    ----------
    path
        The archive's absolute path.
    added, changed, unchanged
        The number of days that the import added, modified and left as they were.
    devices, trials, bytes
        The archive's device count, trial count and size after the import.
    skipped_files
        The number of files that had been imported before.
    notes
        Sentences on what the reader repaired or ignored.
    """

    path: Path
    added: int
    changed: int
    unchanged: int
    devices: int
    trials: int
    bytes: int
    skipped_files: int = 0
    notes: tuple[str, ...] = ()

    def __str__(self) -> str:
        density = f", {self.bytes / self.trials:.2f} bytes a trial" if self.trials else ""
        lines = [
            f"Archive  {self.path}",
            f"Days     {self.added:,} added, {self.changed:,} changed, "
            f"{self.unchanged:,} unchanged",
            f"Devices  {self.devices:,}",
            f"Trials   {self.trials:,}",
            f"Size     {self.bytes / 1e6:,.1f} MB{density}",
        ]
        if self.skipped_files:
            lines.append(f"Files    {self.skipped_files:,} skipped, as already imported")
        return "\n".join([*lines, *self.notes])


def import_archive(
    source: PathOrPaths | Recording,
    out: str | Path,
    *,
    replace: bool = False,
    progress: DayProgress | None = None,
    **read_options: Any,
) -> ImportSummary:
    """Add the unscreened bit sums of `source` to an archive.

    Parameters
    ----------
    source
        Files or directories, or a recording. It must hold REG trials at 1 Hz, and have a clock.
    out
        The archive's path. The archive is created if there is none.
    replace
        Whether a new value replaces a different stored one, which is otherwise an error. Files that
        were imported before are then read again. A missing value never erases a trial.
    progress
        Called with the number of days finished and their total, from one thread at a time.
    **read_options
        Passed to `open_recording`, such as `bits` and `channels`. Not allowed with a recording.

    Returns
    -------
    ImportSummary
        The number of days added, changed and unchanged, and the archive's totals.

    Examples
    --------
    >>> import tempfile
    >>> from simlab.recordings.simulation import simulated_regs
    >>> recording = simulated_regs(days=0.5, devices=2, gaps=False, rng=0).recording
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     summary = import_archive(recording, Path(directory, "regs.zarr"))
    >>> summary.added, summary.devices, summary.trials
    (1, 2, 86400)
    """
    with open_writer(out) as writer:
        old_days = writer.manifest.days if writer.manifest else {}
        if isinstance(source, Recording):
            if read_options:
                names = ", ".join(read_options)
                raise InputError(f"{names} cannot be given with an open recording.")
            _RecordingImporter(source, writer, replace).import_days(progress)
            skipped_count, notes = 0, source.notes
        else:
            skipped_count, notes = _import_files(source, writer, replace, progress, read_options)
        assert writer.manifest is not None
        days = writer.manifest.days
        unchanged = sum(entry.sha256 == days[day].sha256 for day, entry in old_days.items())
        return ImportSummary(
            writer.path,
            added=len(days) - len(old_days),
            changed=len(old_days) - unchanged,
            unchanged=unchanged,
            devices=len(writer.manifest.devices),
            trials=sum(entry.trial_count for entry in days.values()),
            bytes=sum(file.stat().st_size for file in writer.path.rglob("*") if file.is_file()),
            skipped_files=skipped_count,
            notes=notes,
        )


def _import_files(
    paths: PathOrPaths,
    writer: ArchiveWriter,
    replace: bool,
    progress: DayProgress | None,
    read_options: dict[str, Any],
) -> tuple[int, tuple[str, ...]]:
    """Import and record the new files. Return the number of files skipped, and the notes."""
    old_files = writer.manifest.files if writer.manifest else {}
    sources = find_source_files(paths, read_options, {} if replace else old_files)
    files, notes = dict(old_files), sources.notes
    if sources.paths_to_read:
        recording = open_recording(sources.paths_to_read, **read_options)
        _RecordingImporter(recording, writer, replace).import_days(progress)
        notes += recording.notes
        # The reader's checksums are recorded, since a file can change after it was found.
        files |= {checksum + sources.key_suffix: "" for checksum in recording.inputs.values()}
    files |= {key: signature for key, signature in sources.signatures.items() if key in files}
    assert writer.manifest is not None
    if files != old_files:
        writer.commit_manifest(dataclasses.replace(writer.manifest, files=files))
    return sources.skipped_count, notes


class _RecordingImporter:
    """Merges one recording into an archive, a day at a time."""

    def __init__(self, recording: Recording, writer: ArchiveWriter, replace: bool) -> None:
        self.recording = recording
        self.writer = writer
        self.replace = replace
        first_input, *other_inputs = list(recording.inputs) or ["The recording"]
        self.name = f"{first_input} and {len(other_inputs):,} more" if other_inputs else first_input
        self.bits = _validate_recording(recording, self.name)
        self.missing_value = get_missing_value(self.bits)
        # In Unix seconds.
        self.start = recording.start_index
        self.stop = self.start + recording.samples
        self.base_manifest = self._extend_manifest()
        index_by_device = {name: i for i, name in enumerate(self.base_manifest.devices)}
        self.device_indices = np.array([index_by_device[name] for name in recording.channels])

    def _extend_manifest(self) -> Manifest:
        """Return the archive's manifest with the recording's devices and start, but no new days."""
        path = self.writer.path
        old = self.writer.manifest or Manifest(uuid.uuid4().hex, self.bits, self.start, self.start)
        if old.bits != self.bits:
            raise InputError(
                f"{self.name}: the trial size is {self.bits} bits, but {old.bits} in {path}. "
                "Import into another archive."
            )
        new_devices = sort_device_names(set(self.recording.channels) - set(old.devices))
        devices = [*old.devices, *new_devices]
        first, last = min(old.first, self.start), max(old.last, self.stop - 1)
        check_recording_size(first, last, len(devices), f"{path}, {self.name}")
        return dataclasses.replace(old, devices=devices, first=first)

    def import_days(self, progress: DayProgress | None) -> None:
        """Stage the days in parallel, and commit them in batches."""
        days = self._list_days()
        count_day = make_day_counter(progress, len(days))

        def stage_and_count(day: int) -> DayEntry | None:
            entry = self._stage_day(day)
            count_day()
            return entry

        manifest = self.base_manifest
        batch_size = _BATCH_DAYS_PER_CORE * count_usable_cores()
        for batch in itertools.batched(days, batch_size, strict=False):
            staged_entries = map_in_threads(stage_and_count, batch)
            entries = dict(manifest.days)
            for day, entry in zip(batch, staged_entries, strict=True):
                if entry:
                    day_index = entries[day].day_index if day in entries else len(entries)
                    entries[day] = entry._replace(day_index=day_index)
            batch_stop = min(self.stop, (batch[-1] + 1) * SECONDS_PER_DAY)
            last = max(manifest.last, batch_stop - 1)
            manifest = dataclasses.replace(manifest, days=entries, last=last)
            if any(staged_entries) or manifest != self.writer.manifest:
                self.writer.commit_manifest(manifest)

    def _list_days(self) -> list[int]:
        """Return the days to read, counted from 1970."""
        read, all_days = self.recording.read, get_day_range(self.start, self.stop)
        # These readers know which days have data, unless the user has replaced their clock.
        if isinstance(read, BasketReader | ArchiveReader) and read.origin == self.start:
            days_with_data = {day for day in read.days if day in all_days}
            return sorted(days_with_data | {all_days[0], all_days[-1]})
        return list(all_days)

    def _stage_day(self, day: int) -> DayEntry | None:
        """Merge a day with its stored trials, and stage its chunks. None if nothing changes."""
        midnight = day * SECONDS_PER_DAY
        start, stop = max(self.start, midnight), min(self.stop, midnight + SECONDS_PER_DAY)
        sums = self._to_sums(self.recording.read(start - self.start, stop - self.start))
        active_columns = np.flatnonzero(sums.min(axis=0) != self.missing_value)
        if not len(active_columns):
            return None
        new_sums, device_indices = sums.T[active_columns], self.device_indices[active_columns]
        region = device_indices, slice(start - midnight, stop - midnight)

        devices, stored = self.base_manifest.devices, self.base_manifest.days.get(day)
        group_count = math.ceil(len(devices) / DEVICES_PER_CHUNK)
        table = create_empty_sums(group_count * DEVICES_PER_CHUNK, SECONDS_PER_DAY, self.bits)
        read_error = None
        if stored:
            try:
                for first_device, chunk in read_chunks(self.writer.path, day, stored, self.bits):
                    table[first_device : first_device + DEVICES_PER_CHUNK] = chunk
            except StoreError as error:
                read_error = error
            new_sums = self._merge_sums(table[region], new_sums, device_indices, start)
        table[region] = new_sums

        active_rows: list[int] = np.flatnonzero(table.min(axis=1) != self.missing_value).tolist()
        checksum = compute_day_checksum({devices[row]: table[row] for row in active_rows})
        if stored and read_error and checksum != stored.sha256:
            raise read_error  # only the original trials can repair a damaged day
        if stored and not read_error and checksum == stored.sha256:
            return None
        chunks = table.reshape(group_count, DEVICES_PER_CHUNK, SECONDS_PER_DAY)
        active_groups = {row // DEVICES_PER_CHUNK for row in active_rows}
        chunk_checksums = [
            self.writer.stage_chunk(day, group, chunks[group]) if group in active_groups else None
            for group in range(group_count)
        ]
        trial_count = sum(
            int(np.count_nonzero(table[row] != self.missing_value)) for row in active_rows
        )
        return DayEntry(_UNASSIGNED_INDEX, checksum, trial_count, chunk_checksums)

    def _merge_sums(
        self, old: SumTable, new: SumTable, device_indices: IntArray, start: int
    ) -> SumTable:
        """Overlay (device, second) sums that begin at Unix second `start`."""
        conflict = None if self.replace else find_first_conflict(old.T, new.T)
        if conflict:
            second = start + conflict.row
            device = self.base_manifest.devices[device_indices[conflict.column]]
            read, name = self.recording.read, self.name
            if isinstance(read, BasketReader):
                file_second = second - self.start + read.origin
                name = str(read.find_file_with_value(file_second, device, conflict.new))
            raise InputError(
                f"{name}: device {device} has the value {conflict.new} at second {second} "
                f"({np.datetime64(second, 's')}), but {conflict.old} in {self.writer.path}. "
                "Leave the file out or, if it is a correction, import it with --replace."
            )
        return np.where(new == self.missing_value, old, new)

    def _to_sums(self, values: NDArray[Any]) -> SumTable:
        """Convert to the archive's dtype, with `bits` + 1 for a value outside 0 to `bits`."""
        dtype = get_sum_dtype(self.bits)
        if values.dtype == dtype:
            return values
        rounded: FloatArray = np.rint(values)
        is_in_range = (rounded >= 0) & (rounded <= self.bits)
        in_range: FloatArray = values[is_in_range]
        nonintegers = in_range[abs(in_range - rounded[is_in_range]) > 0.01]
        if nonintegers.size:
            raise InputError(
                f"{self.name}: {nonintegers[0]:g} is not a whole number of bits, and an archive "
                "holds bit sums. Check --bits and --values, or sweep the table itself."
            )
        sums = np.where(is_in_range, rounded, self.bits + 1).astype(dtype)
        sums[np.isnan(values)] = self.missing_value
        return sums


def _validate_recording(recording: Recording, name: str) -> int:
    """Check that an archive can hold the recording, and return the bits in a trial."""
    clock, channels = recording.clock, recording.channels
    if recording.bits is None:
        problem = "it does not hold REG trials. If it does, give their size with --bits"
    elif recording.fs != 1:
        problem = f"it has {recording.fs:g} trials a second, not one. Sweep it directly"
    elif clock is None:
        problem = "it has no clock. Give its first sample's time with --clock"
    elif clock != clock.astype("M8[s]"):
        problem = f"it starts at {clock}, between seconds. Give a whole second with --clock"
    elif not recording.samples or not channels or len(set(channels)) < len(channels):
        problem = "it needs samples, and devices with distinct names. Check its content"
    else:
        return recording.bits
    raise InputError(f"{name} cannot be imported: {problem}.")
