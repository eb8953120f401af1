import dataclasses
import errno
import gzip
import itertools
import json
import os
import pickle
import shutil
from pathlib import Path

import filelock
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from simlab.core.errors import InputError, StoreError
from simlab.io.archive import importing, source_files, writer
from simlab.io.archive.importing import import_archive
from simlab.io.archive.reader import is_archive, open_archive
from simlab.io.basket.reader import open_baskets
from simlab.recordings.recording import Recording, restrict_reader

DAY = 86_400
BASE_DAY = 18_840  # 2021-08-01
MISSING = 255

# Trials are given as {(seconds after BASE_DAY's midnight, device): sum}.
INITIAL_TRIALS = {(5, 1000): 98, (5, 7): 0, (6, 7): 201, (DAY + 1, 7): 110}


def write_trials(path, trials, bits=200):
    """Write `trials` as a basket file, and return its path."""
    devices = list(dict.fromkeys(device for _, device in trials))
    lines = [f"10,4,{bits}", f"12,gmtime,,{','.join(map(str, devices))}"]
    for second in sorted({second for second, _ in trials}):
        values = (str(trials.get((second, device), "")) for device in devices)
        lines.append(f"13,{BASE_DAY * DAY + second},,{','.join(values)}")
    path.parent.mkdir(exist_ok=True)
    path.write_text("\n".join(lines) + "\n")
    return path


def read_trials(archive_path):
    """Read all of an archive's trials, in the form that `write_trials` takes."""
    recording, trials = open_archive(archive_path), {}
    for day in recording.day_checksums:
        start = max(0, day * DAY - recording.start_index)
        stop = min(recording.samples, (day + 1) * DAY - recording.start_index)
        sums = recording.read(start, stop)
        present = np.flatnonzero(sums < np.iinfo(sums.dtype).max)
        for row, column in zip(*np.divmod(present, sums.shape[1]), strict=True):
            second = recording.start_index + start + row - BASE_DAY * DAY
            trials[second, int(recording.channels[column])] = sums[row, column]
    return trials


def make_recording(sums, clock="2021-08-01"):
    channels = tuple(map(str, range(sums.shape[1])))
    return Recording(
        lambda start, stop: sums[start:stop], channels, len(sums), 1, np.datetime64(clock), bits=200
    )


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def list_relative_paths(directory):
    return {path.relative_to(directory) for path in read_files(directory)}


@pytest.fixture(scope="module")
def template_archive(tmp_path_factory):
    directory = tmp_path_factory.mktemp("template")
    import_archive(write_trials(directory / "first.csv", INITIAL_TRIALS), directory / "a.zarr")
    return directory / "a.zarr"


@pytest.fixture
def archive(tmp_path, template_archive):
    """The path of an archive of INITIAL_TRIALS."""
    return shutil.copytree(template_archive, tmp_path / "a.zarr")


@settings(derandomize=True, deadline=None, database=None, max_examples=8)
@given(data=st.data())
def test_archive_matches_its_files_for_any_import_order(tmp_path_factory, data):
    directory = tmp_path_factory.mktemp("order")
    bits = data.draw(st.sampled_from([200, 1000]))
    keys = st.tuples(st.sampled_from([-1, 0, 77, DAY - 1, 2 * DAY]), st.sampled_from([9, 10, 200]))
    trials = data.draw(st.dictionaries(keys, st.integers(0, bits + 1) | st.just(""), min_size=2))
    paths = []
    for name in "abc":
        subset = data.draw(st.lists(st.sampled_from(list(trials)), min_size=1))
        path = write_trials(directory / f"{name}.csv", {key: trials[key] for key in subset}, bits)
        import_archive(path, directory / "incremental")
        paths.append(path)
    import_archive(paths, directory / "single")

    expected = open_baskets(paths)
    incremental = open_archive(directory / "incremental")
    single = open_archive(directory / "single")
    assert incremental.channels == expected.channels
    assert (incremental.clock, incremental.samples) == (expected.clock, expected.samples)
    assert np.array_equal(incremental.read(0, expected.samples), expected.read(0, expected.samples))
    assert incremental.day_checksums == single.day_checksums
    assert list(incremental.inputs.values()) == list(single.inputs.values())
    assert incremental.archive_id != single.archive_id


def test_import_preserves_other_days_and_their_checksums(tmp_path, archive):
    before = open_archive(archive)
    early = {(-3650 * DAY, device): 100 for device in range(2000, 2070)}
    late = {(DAY + 1, 8): 99, (5, 7): 0}
    paths = [write_trials(tmp_path / "early.csv", early), write_trials(tmp_path / "late.csv", late)]
    progress_calls = []
    summary = import_archive(paths, archive, progress=lambda *counts: progress_calls.append(counts))

    assert progress_calls == [(1, 3), (2, 3), (3, 3)]  # the ten empty years are not read
    assert (summary.added, summary.changed, summary.unchanged) == (1, 1, 1)
    assert (summary.devices, summary.trials) == (73, 75)
    assert summary.bytes == sum(map(len, read_files(archive).values())) < 20_000
    assert "1 added, 1 changed, 1 unchanged" in str(summary)
    assert read_trials(archive) == INITIAL_TRIALS | early | late
    after = open_archive(archive)
    assert after.archive_id == before.archive_id
    assert after.day_checksums[BASE_DAY] == before.day_checksums[BASE_DAY]
    assert after.day_checksums[BASE_DAY + 1] != before.day_checksums[BASE_DAY + 1]
    assert after.inputs != before.inputs


@pytest.mark.filterwarnings("error")
def test_xarray_opens_an_archive(tmp_path, archive):
    trials = {(-1, device): device for device in range(70)}
    import_archive(write_trials(tmp_path / "b.csv", trials), archive)
    sums = xr.open_zarr(archive, chunks=None).sums
    assert sums.sizes == {"day": 3, "second": DAY, "device": 71}
    assert_array_equal(sums.sel(day="2021-08-01", device="7")[4:8], [np.nan, 0, 201, np.nan])
    assert sums.sel(day="2021-07-31", second=DAY - 1, device="69") == 69


def test_recording_is_compressed_near_its_entropy_and_read_in_any_range(tmp_path):
    sums = np.random.default_rng(0).binomial(200, 0.5, (DAY + 900, 5)).astype(np.uint8)
    sums[:, 2] = sums[100:9000, 3] = MISSING
    summary = import_archive(make_recording(sums, "2021-08-01T12:00"), tmp_path / "a")
    assert summary.trials == np.count_nonzero(sums != MISSING)
    assert summary.bytes / summary.trials < 0.65
    recording = open_archive(tmp_path / "a")
    for start, stop in [(0, len(sums)), (7, 7), (43_199, 43_201), (50_000, 50_001)]:
        read = pickle.loads(pickle.dumps(restrict_reader(recording.read, start, stop)))
        assert_array_equal(read(start, stop), sums[start:stop])
    with pytest.raises(InputError, match="43200 <= start"):
        read(0, 1)


def test_floats_are_converted_to_sums(tmp_path):
    import_archive(make_recording(np.array([[98.0, np.nan, -4, np.inf]])), tmp_path / "a")
    assert open_archive(tmp_path / "a").read(0, 1).tolist() == [[98, MISSING, 201, 201]]


def test_table_is_imported(tmp_path):
    sums = np.random.default_rng(0).binomial(200, 0.5, (50, 2))
    rows = [f"2021-08-01T00:00:{i:02}Z,{west},{east}\n" for i, (west, east) in enumerate(sums)]
    (tmp_path / "table.csv").write_text("time,west,east\n" + "".join(rows))
    import_archive(tmp_path / "table.csv", tmp_path / "a", bits=200)
    recording = open_archive(tmp_path / "a")
    assert (recording.channels, recording.start_index) == (("east", "west"), BASE_DAY * DAY)
    assert_array_equal(recording.read(0, 50), sums[:, ::-1])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"bits": None}, "does not hold REG trials"),
        ({"bits": 100}, "100 bits, but 200 in"),
        ({"fs": 2}, "2 trials a second"),
        ({"clock": None}, "no clock"),
        ({"clock": np.datetime64("2021-08-01T00:00:00.5")}, "between seconds"),
        ({"clock": np.datetime64("1970-01-01")}, "more than 50 years"),
        ({"read": lambda start, stop: np.array([[99.5]])}, "99.5 is not a whole number"),
    ],
)
def test_incompatible_recording_is_rejected(archive, changes, message):
    files_before = read_files(archive)
    with pytest.raises(InputError, match=message):
        import_archive(dataclasses.replace(make_recording(np.array([[99.0]])), **changes), archive)
    assert read_files(archive) == files_before


def test_conflicting_value_is_rejected_unless_replace_is_set(tmp_path, archive):
    files_before, stale_recording = read_files(archive), open_archive(archive)
    paths = [
        write_trials(tmp_path / "a.csv", {(-9, 3): 99}),
        write_trials(tmp_path / "b.csv", {(5, 1000): 97}),
    ]
    message = rf"b\.csv: device 1000 .* 97 at second {BASE_DAY * DAY + 5}.* 98"
    with pytest.raises(InputError, match=message):
        import_archive(paths, archive)
    assert read_files(archive) == files_before

    assert import_archive(paths, archive, replace=True).changed == 1
    assert read_trials(archive) == INITIAL_TRIALS | {(-9, 3): 99, (5, 1000): 97}
    with pytest.raises(StoreError, match="2021-08-01 has changed since"):
        stale_recording.read(0, 1)
    stop = stale_recording.samples
    assert stale_recording.read(stop - 1, stop).tolist() == [[110, MISSING]]


def test_imported_files_are_not_parsed_or_hashed_again(tmp_path, monkeypatch):
    monkeypatch.setattr(source_files, "_MIN_FILE_AGE_NS", 0)
    directory, archive = tmp_path / "days", tmp_path / "days/a.zarr"
    write_trials(directory / "1.csv", {(0, 1): 99, (0, 2): 98})
    import_archive(directory, archive, channels=["1"])
    assert import_archive(directory, archive).changed == 1  # other options, so it is not skipped

    shutil.copy(directory / "1.csv", directory / "copy.csv")
    write_trials(directory / "2.csv", {(1, 1): 97})
    summary = import_archive(directory, archive)
    assert (summary.skipped_files, summary.trials, summary.notes) == (2, 3, ())

    (directory / "copy.csv").unlink()
    write_trials(directory / "2.csv", {(1, 1): 97, (2, 1): 96})
    assert import_archive(directory, archive).trials == 4

    files_before = read_files(archive)
    monkeypatch.setattr(source_files.hashlib, "file_digest", None)
    monkeypatch.setattr(importing, "_RecordingImporter", None)
    assert import_archive(directory, archive).skipped_files == 2
    assert read_files(archive) == files_before


@pytest.mark.parametrize("is_new", [True, False], ids=["new", "existing"])
def test_kill_before_any_rename_leaves_complete_days(tmp_path, archive, monkeypatch, is_new):
    old_trials = {} if is_new else INITIAL_TRIALS
    new_trials = {(DAY + 2, device): 100 for device in (7, 8)} | {(2 * DAY, 9): 101}
    source, target = write_trials(tmp_path / "b.csv", new_trials), tmp_path / "work/a.zarr"
    target.parent.mkdir()
    if not is_new:
        archive.rename(target)
    snapshots = []  # what a kill before each rename would leave

    def wrap_with_snapshot(rename):
        def snapshot_and_rename(path, destination):
            directory = shutil.copytree(target.parent, tmp_path / str(len(snapshots)))
            snapshots.append(directory / "a.zarr")
            return rename(path, destination)

        return snapshot_and_rename

    with monkeypatch.context() as patch:
        patch.setattr(importing, "map_in_threads", lambda function, items: [*map(function, items)])
        for name in ("replace", "rename"):
            patch.setattr(Path, name, wrap_with_snapshot(getattr(Path, name)))
        import_archive(source, target)

    # Snapshots that differ only in Zarr's metadata are the same to simlab's reader.
    distinct_snapshots = {
        tuple((path.name, path.parent.name) for path in snapshot.parent.rglob("*[0-9z]")): snapshot
        for snapshot in snapshots
    }
    assert len(distinct_snapshots) > 4
    for snapshot in distinct_snapshots.values():
        stored_trials = read_trials(snapshot) if snapshot.exists() else {}
        assert stored_trials in (old_trials, old_trials | new_trials)
        import_archive(source, snapshot)
        assert read_trials(snapshot) == old_trials | new_trials
        assert {path.name for path in snapshot.parent.iterdir()} <= {"a.zarr", "a.zarr.lock"}
        assert list_relative_paths(snapshot) == list_relative_paths(target)


def test_full_disk_keeps_the_committed_days(tmp_path, archive, monkeypatch):
    source = write_trials(tmp_path / "b.csv", {(day * DAY, 7): 100 for day in (2, 3)})
    call_counter, encode_chunk = itertools.count(), writer.encode_chunk

    def fail_after_first_chunk(sums):
        if next(call_counter):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return encode_chunk(sums)

    with monkeypatch.context() as patch:
        patch.setattr(importing, "_BATCH_DAYS_PER_CORE", 1)
        patch.setattr(importing, "count_usable_cores", lambda: 1)
        patch.setattr(writer, "encode_chunk", fail_after_first_chunk)
        with pytest.raises(StoreError, match="No space left"):
            import_archive(source, archive)
    assert read_trials(archive) == INITIAL_TRIALS | {(2 * DAY, 7): 100}
    assert import_archive(source, archive).added == 1


def flip_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 4
    path.write_bytes(content)


@pytest.mark.parametrize(
    "corrupt",
    [
        Path.unlink,
        flip_bit,
        lambda path: path.write_bytes(b""),
        lambda path: shutil.copy(path.parent / "c.1.0.0", path),
    ],
    ids=["deleted", "flipped", "emptied", "swapped"],
)
def test_corrupt_chunk_is_an_error_until_its_day_is_reimported(tmp_path, archive, corrupt):
    corrupt(archive / "sums/c.0.0.0")
    with pytest.raises(StoreError, match=r"damaged: c\.0\.0\.0, of 2021-08-01"):
        open_archive(archive).read(0, 1)
    with pytest.raises(StoreError, match="damaged"):
        import_archive(write_trials(tmp_path / "part.csv", {(5, 7): 0}), archive, replace=True)
    import_archive(write_trials(tmp_path / "all.csv", INITIAL_TRIALS), archive, replace=True)
    assert read_trials(archive) == INITIAL_TRIALS


def test_newer_or_missing_manifest_is_rejected(archive):
    manifest = archive / "sums/manifest.json.gz"
    manifest.write_bytes(gzip.compress(json.dumps({"simlab_archive_format": 2}).encode()))
    with pytest.raises(StoreError, match="format version 2"):
        open_archive(archive)
    manifest.unlink()
    assert is_archive(archive)
    with pytest.raises(StoreError, match="is damaged"):
        open_archive(archive)
    with pytest.raises(StoreError, match="is damaged"):
        import_archive(make_recording(np.ones((1, 1))), archive)


def test_destination_must_be_unused_or_an_unlocked_archive(tmp_path, archive):
    recording = make_recording(np.ones((1, 1)))
    unrelated_file = write_trials(tmp_path / "unrelated/data.csv", INITIAL_TRIALS)
    files_before = read_files(tmp_path)
    for destination in (unrelated_file, unrelated_file.parent):
        assert not is_archive(destination)
        with pytest.raises(StoreError, match="not a simlab archive"):
            import_archive(recording, destination)
    assert read_files(tmp_path) == files_before
    with filelock.FileLock(f"{archive}.lock"), pytest.raises(StoreError, match="Another run"):
        import_archive(recording, archive)
    (tmp_path / "empty").mkdir()
    assert import_archive(recording, tmp_path / "empty").added == 1
