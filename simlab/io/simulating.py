"""`simulate_archive`: a simulated REG network, written as basket files or as an archive."""

import functools
import json
import os
import tempfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlab.core.errors import StoreError
from simlab.core.threads import map_in_threads
from simlab.io.archive.output import (
    DayProgress,
    is_occupied,
    make_day_counter,
    resolve_output_path,
)
from simlab.io.sum_tables import SECONDS_PER_DAY, get_day_range
from simlab.recordings.simulation.network import SimulatedNetwork, simulated_regs
from simlab.recordings.times import Window
lazy from simlab.io.archive.importing import import_archive

_TRUTH_FORMAT_VERSION = 1
_TRUTH_FILE_NAME = "truth.json"
_BATCH_ROWS = 3600
_GZIP_WBITS = 31  # a 32 kB window, with gzip's header and trailer


def simulate_archive(
    out: str | Path, *, progress: DayProgress | None = None, **arguments: Any
) -> SimulatedNetwork:
    """Simulate a REG network, and write its trials and its ground truth.

    Parameters
    ----------
    out
        A new path or an empty directory, which receives the data only once they are complete.
        NAME.zarr becomes an archive, with the ground truth beside it in NAME.truth.json. Any other
        path becomes a directory of gzipped basket files, one for each day, with truth.json inside.
    progress
        Called with the number of days finished and their total, from one thread at a time.
    **arguments
        Passed to `simlab.recordings.simulation.simulated_regs`, such as `days` and `rng`.

    Returns
    -------
    SimulatedNetwork
        The recording that was written, and its ground truth.

    Examples
    --------
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     network = simulate_archive(Path(directory, "days"), days=0.01, devices=3, rng=1)
    ...     sorted(os.listdir(Path(directory, "days")))
    ['basketdata-2020-01-01.csv.gz', 'truth.json']
    """
    network = simulated_regs(**arguments)
    path = resolve_output_path(out)
    is_zarr = path.suffix.lower() == ".zarr"
    sidecar_path = path.with_suffix(f".{_TRUTH_FILE_NAME}") if is_zarr else None
    try:
        _check_destination(path, sidecar_path)
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(".partial", f".{path.name}.", path.parent) as directory:
            draft_path = Path(directory, path.name)
            if is_zarr:
                import_archive(network.recording, draft_path, progress=progress)
                truth_path = Path(directory, _TRUTH_FILE_NAME)
            else:
                _write_basket_files(network, draft_path, progress)
                truth_path = draft_path / _TRUTH_FILE_NAME
            truth_path.write_text(json.dumps(_serialize_truth(network), indent=1) + "\n", "utf-8")
            _check_destination(path, sidecar_path)
            if path.exists():
                path.rmdir()
            draft_path.rename(path)
            if sidecar_path:
                truth_path.rename(sidecar_path)
    except OSError as error:
        raise StoreError(
            f"Cannot write {path}: {error.strerror or error}. Check the path, the directory's "
            "permissions and the free space."
        ) from None
    return network


def _check_destination(path: Path, sidecar_path: Path | None) -> None:
    if path == Path.cwd():
        raise StoreError(f"{path} is the current directory. Name a new directory inside it.")
    if is_occupied(path):
        existing_path = path
    elif sidecar_path and os.path.lexists(sidecar_path):
        existing_path = sidecar_path
    else:
        return
    raise StoreError(
        f"{existing_path} exists, and a simulation never replaces or extends other data. Give "
        "another path, or delete it."
    )


def _serialize_truth(network: SimulatedNetwork) -> dict[str, Any]:
    recording = network.recording
    return {
        "simlab_truth_format": _TRUTH_FORMAT_VERSION,
        "seed": network.seed,
        "start": f"{recording.clock}Z",
        "seconds": recording.samples,
        "bits": recording.bits,
        "signals": [
            signal._asdict() | {"start": f"{signal.start}Z", "stop": f"{signal.stop}Z"}
            for signal in network.signals
        ],
        "variance_ratios": network.variance_ratios,
        "scattered": network.scattered,
        "faults": [
            {"kind": fault.kind, **_serialize_window(fault.window), "size": fault.size}
            for fault in network.faults
        ],
        "gaps": [_serialize_window(gap) for gap in network.gaps],
    }


def _serialize_window(window: Window) -> dict[str, str]:
    return {"device": window.name, "start": f"{window.start}Z", "stop": f"{window.stop}Z"}


def _write_basket_files(
    network: SimulatedNetwork, directory: Path, progress: DayProgress | None
) -> None:
    directory.mkdir()
    start = network.recording.start_index
    stop = start + network.recording.samples
    days = get_day_range(start, stop)
    count_day = make_day_counter(progress, len(days))

    def write_day(day: int) -> None:
        path = directory / f"basketdata-{np.datetime64(day, 'D')}.csv.gz"
        midnight = day * SECONDS_PER_DAY
        _write_basket(network, path, max(start, midnight), min(stop, midnight + SECONDS_PER_DAY))
        count_day()

    map_in_threads(write_day, days)


def _write_basket(network: SimulatedNetwork, path: Path, start: int, stop: int) -> None:
    """Write the Unix seconds `start` to `stop` of the devices that have trials, if any do."""
    recording = network.recording
    assert recording.bits
    trials = recording.read(start - recording.start_index, stop - recording.start_index)
    active_columns = np.flatnonzero(trials.min(axis=0) <= recording.bits)
    if not len(active_columns):
        return
    devices = [recording.channels[column] for column in active_columns]
    header = _format_header(devices, recording.bits, network.seed, start, stop)
    # Random digits repeat too rarely for string matching to be worth its time.
    compressor = zlib.compressobj(wbits=_GZIP_WBITS, strategy=zlib.Z_HUFFMAN_ONLY)
    with path.open("wb") as file:
        file.write(compressor.compress(header))
        for row in range(0, len(trials), _BATCH_ROWS):
            batch = trials[row : row + _BATCH_ROWS].take(active_columns, axis=1)
            file.write(compressor.compress(_format_rows(batch, start + row, recording.bits)))
        file.write(compressor.flush())


def _format_header(devices: list[str], bits: int, seed: int, start: int, stop: int) -> bytes:
    lines = [
        '10,1,10,"Samples per record"',
        '10,2,10,"Seconds per record"',
        '10,3,30,"Records per packet"',
        f'10,4,{bits},"Trial size"',
        f'11,1,{len(devices)},"Pseudorandom eggs simulated by simlab with seed {seed}"',
        f'11,2,{start},"Start time",{_format_time(start)}',
        f'11,3,{stop - 1},"End time",{_format_time(stop - 1)}',
        f'11,4,{stop - start},"Seconds of data"',
        '12,"gmtime","Date/Time",' + ",".join(devices),
    ]
    return "".join(f"{line}\n" for line in lines).encode()


def _format_time(unix_second: int) -> str:
    return str(np.datetime64(unix_second, "s")).replace("T", " ")


def _format_rows(trials: NDArray[Any], start: int, bits: int) -> bytes:
    """Format rows of one day as fixed-width fields, and then remove the NUL padding."""
    row_count = len(trials)
    seconds = np.arange(start, start + row_count)
    date = f",{np.datetime64(start // SECONDS_PER_DAY, 'D')} ".encode()
    fields = [
        np.full(row_count, b"13,"),
        seconds.astype("S10"),
        np.full(row_count, date),
        _format_times_of_day()[seconds % SECONDS_PER_DAY],
        _format_sum_fields(bits).take(trials, mode="clip"),
        np.full(row_count, b"\n"),
    ]
    table = np.hstack([field.view(np.uint8).reshape(row_count, -1) for field in fields])
    return table.tobytes().translate(None, b"\0")


@functools.cache
def _format_times_of_day() -> NDArray[np.bytes_]:
    """Return hh:mm:ss for each second of a day."""
    timestamps = np.arange(SECONDS_PER_DAY).astype("M8[s]").astype("S19")
    return np.strings.partition(timestamps, b"T")[2]


@functools.lru_cache(maxsize=4)
def _format_sum_fields(bits: int) -> NDArray[np.bytes_]:
    """Return the CSV field of each sum from 0 to `bits`, followed by that of a missing trial."""
    return np.array([*(f",{value}".encode() for value in range(bits + 1)), b","])
