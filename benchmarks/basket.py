"""Time the basket reader against pandas.read_csv, and an archive against both.

`python -m benchmarks.basket` uses one core; with `--all-cores` it uses all that it is given.
"""

import gzip
import math
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.timing import DATA_DIRECTORY, Call, pin_to_one_core
from simlab.core.threads import count_usable_cores, map_in_threads
from simlab.io.archive.importing import import_archive
from simlab.io.archive.reader import open_archive
from simlab.io.basket.reader import open_baskets
from simlab.io.sum_tables import SECONDS_PER_DAY

START_UNIX_TIME = 1_627_776_000
REAL_FILE = DATA_DIRECTORY / "reg/basket_2021-08-01.csv"
FILE_VARIANTS = {
    "dates, gaps": {},
    "no dates, gaps": {"dates": False},
    "dates, no gaps": {"gaps": False},
    "no dates, no gaps": {"dates": False, "gaps": False},
    "dates, gaps, CRLF": {"newline": "\r\n"},
}


class ReaderComparison(NamedTuple):
    case: str
    simlab_seconds: float
    peer_name: str
    peer_seconds: float


def make_day_file(device_count: int, day=0, dates=True, gaps=True, newline="\n") -> bytes:
    """Return a day's basket file. Its gaps are one absent device, one outage and 1% of trials."""
    rng = np.random.default_rng([device_count, day])
    sum_texts = np.arange(201).astype(str).astype(object)
    cells = sum_texts[rng.binomial(200, 0.5, (SECONDS_PER_DAY, device_count))]
    if gaps:
        cells[:, 3] = cells[1000:9000, 5] = cells[rng.random(cells.shape) < 0.01] = ""
    unix_times = START_UNIX_TIME + day * SECONDS_PER_DAY + np.arange(SECONDS_PER_DAY)
    date_texts = [""] * SECONDS_PER_DAY
    if dates:
        date_texts = np.char.replace(unix_times.astype("M8[s]").astype(str), "T", " ")
    device_ids = ",".join(map(str, range(1, device_count + 1)))
    lines = ['10,4,200,"Trial size"', f'12,"gmtime","Date/Time",{device_ids}']
    for unix_time, date, row in zip(unix_times, date_texts, cells.tolist(), strict=True):
        lines.append(f"13,{unix_time},{date},{','.join(row)}")
    return newline.join([*lines, ""]).encode()


def time_alternately(calls: list[Call], repeats: int) -> list[float]:
    """Return each call's best time. On one core it is CPU time, which other load affects less."""
    clock = time.process_time if count_usable_cores() == 1 else time.perf_counter
    best_seconds = [math.inf] * len(calls)
    for _ in range(repeats):
        for index, call in enumerate(calls):
            start = clock()
            call()
            best_seconds[index] = min(best_seconds[index], clock() - start)
    return best_seconds


def open_and_read(path: Path) -> None:
    """Open and read every day. Opening parses or scans the files again, so nothing is cached."""
    recording = open_baskets([path])

    def read_day(start: int) -> int:
        return len(recording.read(start, min(start + SECONDS_PER_DAY, recording.samples)))

    map_in_threads(read_day, range(0, recording.samples, SECONDS_PER_DAY))


def compare_with_pandas(
    case: str, path: Path, header_lines: int = 2, repeats: int = 3, has_gaps: bool = True
) -> ReaderComparison:
    """Time simlab against the fastest of several configurations of `pandas.read_csv`."""
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    device_count = len(open_baskets(files[:1]).channels)
    numeric_columns = {"usecols": [1, *range(3, 3 + device_count)]}
    floats = numeric_columns | {"dtype": "float64", "keep_default_na": False, "na_values": [""]}
    configurations = [
        {},
        numeric_columns,
        floats,
        floats | {"low_memory": False},
        {"engine": "pyarrow"},
        {"engine": "pyarrow", "dtype_backend": "pyarrow"},
    ]
    if not has_gaps:
        configurations.append(numeric_columns | {"dtype": "int64", "na_filter": False})

    def read_csv(configuration: dict) -> None:
        for file in files:
            pd.read_csv(file, header=None, skiprows=header_lines, **configuration)

    pandas_calls = [partial(read_csv, configuration) for configuration in configurations]
    simlab_seconds, *pandas_seconds = time_alternately(
        [partial(open_and_read, path), *pandas_calls], repeats
    )
    engine = configurations[int(np.argmin(pandas_seconds))].get("engine", "C")
    peer_name = f"pandas.read_csv, {engine} engine"
    return ReaderComparison(case, simlab_seconds, peer_name, min(pandas_seconds))


def iter_comparisons(directory: Path) -> Iterator[ReaderComparison]:
    day_path, gzip_path = directory / "day.csv", directory / "day.csv.gz"
    for device_count in (25, 60):
        case = f"Basket day, {device_count} devices"
        for variant, options in FILE_VARIANTS.items():
            day_path.write_bytes(make_day_file(device_count, **options))
            has_gaps = options.get("gaps", True)
            yield compare_with_pandas(f"{case}: {variant}", day_path, has_gaps=has_gaps)
        gzip_path.write_bytes(gzip.compress(make_day_file(device_count), 6))
        yield compare_with_pandas(f"{case}: gzip", gzip_path)

    if REAL_FILE.exists():
        header_lines = REAL_FILE.read_text().split("\n13,")[0].count("\n") + 1
        yield compare_with_pandas("Basket hour, 21 devices: real file", REAL_FILE, header_lines, 20)

    month_directory = directory / "month"
    month_directory.mkdir()
    for day in range(30):
        (month_directory / f"{day:02}.csv").write_bytes(make_day_file(25, day))
    yield compare_with_pandas("Basket directory, 30 days of 25 devices", month_directory, repeats=1)

    archive_path = directory / "archive.zarr"
    import_archive(gzip_path, archive_path)
    read_archive = partial(open_archive(archive_path).read, 0, SECONDS_PER_DAY)
    read_gzip = partial(open_and_read, gzip_path)
    archive_seconds, gzip_seconds = time_alternately([read_archive, read_gzip], repeats=9)
    yield ReaderComparison(
        "Archive day, 60 devices", archive_seconds, "its gzip basket file", gzip_seconds
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        for case, seconds, peer_name, peer_seconds in iter_comparisons(Path(directory)):
            speedup = peer_seconds / seconds
            print(f"{case:<44} {seconds:.4f} s {speedup:5.1f}×  {peer_name} {peer_seconds:.4f} s")


if __name__ == "__main__":
    if "--all-cores" not in sys.argv:
        pin_to_one_core()
    main()
