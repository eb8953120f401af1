"""Valid files, corrupted at random, give a result or a SimlabError, and keep their intact rows."""

import contextlib
import io
import random
import re

import edfio
import numpy as np
import pytest

from simlab import SimlabError
from simlab.io import open_recording, read_markers, read_windows
from simlab.io.long_tables import read_long_table
from simlab.io.matrices import read_matrix
from simlab.io.participants import open_participants
from simlab.jobs import load_job, load_profile

TOKENS = [
    *(bytes([byte]) for byte in b",;\t\n\r \"'#-+.:/e%09\x00\xff"),
    *(b"nan", b"inf", b"1e999", b"9" * 25, b"-1", b"\r\n", b"\xef\xbb\xbf", b"2021-13-45"),
    *(text.encode() for text in ("µ", "−", "٣", "²", "\u2028")),
]
ROW_COUNT, CHANNELS = 40, ["Fz", "Cz", "Pz"]
VALUES = np.arange(ROW_COUNT * 3).reshape(3, ROW_COUNT).T * 37 % 120 + 40  # all distinct
START = 1_627_776_000


def build_table(header, format_row):
    return "\n".join([header, *map(format_row, range(ROW_COUNT)), ""]).encode()


def format_cells(row, delimiter=",", suffix=""):
    return delimiter.join(f"{value}{suffix}" for value in VALUES[row])


def build_edf():
    signals = [
        edfio.EdfSignal(values.astype(float), 10, label=name)
        for name, values in zip(CHANNELS, VALUES.T, strict=True)
    ]
    file = io.BytesIO()
    edfio.Edf(signals, annotations=[edfio.EdfAnnotation(1, 1, "a")]).write(file)
    return file.getvalue()


def open_and_read(path, **options):
    recording = open_recording(path, **options)
    return recording, recording.read(0, min(recording.samples, 10 * ROW_COUNT))


RECORDINGS = {
    "basket.csv": build_table(
        '10,4,200,"Trial size"\n12,"gmtime",,1,2,3',
        lambda row: f"13,{START + row},,{format_cells(row)}",
    ),
    "timed.csv": build_table(
        "time (s),Fz,Cz,Pz", lambda row: f"{row},{format_cells(row, ',', '.0')}"
    ),
    "dated.csv": build_table(
        "Export\ntime;Fz;Cz;Pz",
        lambda row: f"14.08.2021 10:00:{row:02};{format_cells(row, ';', ',0')}",
    ),
}
OTHER_INPUTS = {
    "plain.txt": (
        lambda path: open_and_read(path, fs=1),
        build_table("Fz Cz Pz", lambda row: format_cells(row, " ")),
    ),
    "rest.edf": (open_and_read, build_edf()),
    "bad.csv": (
        read_windows,
        b"device,start,stop\n37,2021-08-01 00:10,14 Aug 2021\nall,90s,2min\n",
    ),
    "events.txt": (read_markers, b"# Marker ID,\tTime (in s)\ntouch,\t7.6539\n2,\t13.7624\n"),
    "long.csv": (
        read_long_table,
        build_table("id,group,a,b,c", lambda row: f"p{row},{row % 2},{format_cells(row)}"),
    ),
    "covariance.csv": (read_matrix, b",a,b\na,1.0,0.25\nb,0.25,2e0\n"),
    "participants.csv": (open_participants, b"id,group,file\np1,a,one.edf\np2,b,two.edf\n"),
    "job.toml": (load_job, b'kind = "intervals"\nn = [60, 600]\nk = "8,64"\nreplicates = 1e6\n'),
    "profile.toml": (load_profile, b'cluster = "local"\nworkers = 2\n'),
}
SEEDS = [range(60), pytest.param(range(60, 3000), marks=pytest.mark.slow)]


def corrupt_bytes(content, seed, edit_count):
    rng = random.Random(seed)
    for _ in range(edit_count):
        # A third of the edits are aimed at the header, whose parsing is the most complex.
        position = rng.randrange(len(content) // rng.choice([1, 1, 8]) + 1)
        replacement = rng.choice(
            [b"", rng.choice(TOKENS), rng.choice(TOKENS), content[position : position + 6] * 2]
        )
        content = (
            content[:position] + replacement + content[position + rng.choice([0, 1, 1, 2, 6]) :]
        )
    return content


@pytest.mark.parametrize("seeds", SEEDS, ids=["few", "many"])
@pytest.mark.parametrize("name", [*RECORDINGS, *OTHER_INPUTS])
def test_corrupt_file_gives_result_or_simlab_error(tmp_path, name, seeds):
    read, content = OTHER_INPUTS.get(name) or (open_and_read, RECORDINGS[name])
    for edf_name in ("one.edf", "two.edf"):
        (tmp_path / edf_name).write_bytes(build_edf())
    path = tmp_path / name
    path.write_bytes(content)
    read(path)
    rejected_count = 0
    for seed in seeds:
        text = corrupt_bytes(content, seed, 1 + seed % 5)
        path.write_bytes(text if seed % 7 else text[: seed * 13 % len(content)])
        try:
            read(path)
        except SimlabError:
            rejected_count += 1
    assert rejected_count < len(seeds)


@pytest.mark.parametrize("seeds", SEEDS, ids=["few", "many"])
@pytest.mark.parametrize("name", RECORDINGS)
def test_corrupt_row_does_not_change_other_rows(tmp_path, name, seeds):
    path = tmp_path / name
    valid_lines = RECORDINGS[name].split(b"\n")
    accepted_count = 0
    for seed in seeds:
        row = seed % (ROW_COUNT - 2) + 1
        edited_lines = valid_lines.copy()
        line_index = row - ROW_COUNT - 1  # from the end, since the headers differ in length
        time_prefix, value_fields = re.fullmatch(
            rb"((?:13,)?[^,;]+[,;])(.*)", edited_lines[line_index]
        ).groups()
        edited_lines[line_index] = corrupt_line = time_prefix + corrupt_bytes(value_fields, seed, 1)
        path.write_bytes(b"\n".join(edited_lines))
        with contextlib.suppress(SimlabError):
            recording, actual = open_and_read(path)
            accepted_count += 1
            is_other_row = np.arange(ROW_COUNT) != row
            assert recording.fs == 1, corrupt_line
            assert len(recording.channels) == 3, corrupt_line
            # After a line break, a value would be read as a time.
            if b"\n" not in corrupt_line and b"\r" not in corrupt_line:
                assert np.array_equal(actual[is_other_row], VALUES[is_other_row]), corrupt_line
    assert accepted_count


def test_split_line_adds_no_sample(tmp_path):
    path = tmp_path / "a.csv"
    path.write_bytes(RECORDINGS["dated.csv"].replace(b";101,0", b";101\n"))
    recording, _ = open_and_read(path)
    assert (recording.fs, recording.samples) == (1, ROW_COUNT)
    assert "Rows with no time between two samples were dropped: 1." in recording.notes
