"""Basket files: dialects, invalid content, merging, caching and directories."""

import csv
import gzip
import hashlib
import os
import pickle
import random
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from simlab.core.errors import InputError
from simlab.core.threads import count_usable_cores
from simlab.io.basket import files, reader, rows, vectorized
from simlab.io.basket.discovery import is_basket
from simlab.io.basket.reader import open_baskets
from simlab.recordings.recording import get_sum_dtype

START = 1_600_000_000
DATE = "2020-09-13 12:26:40"
MISSING = 255


def format_basket(data_rows, devices=(7, 1000, 42), bits=200, start=START):
    """Return a basket file's text. `data_rows` are pairs (offset in seconds, values)."""
    header = (
        f'10,1,10,"Samples per record"\n10,4,{bits},"Trial size"\n'
        f'11,1,{len(devices)},"Eggs reporting"\n'
        f'11,2,{START},"Start time"\n11,3,{START + 2},"End time"\n'
        f'12,"gmtime","Date/Time",{",".join(map(str, devices))}\n'
    )
    return header + "".join(
        f"13,{start + offset},{DATE},{values}\n" for offset, values in data_rows
    )


CANONICAL = format_basket([(0, "98,101,110"), (1, ",87,"), (2, "120,93,104")])
EXPECTED_SUMS = [[98, 110, 101], [MISSING, MISSING, 87], [120, 104, 93]]


@pytest.fixture
def write_input(tmp_path):
    def write_file(content, name="basket.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_file


def read_all_sums(*paths):
    recording = open_baskets(paths)
    return recording.read(0, recording.samples)


def test_recording_has_metadata_and_survives_pickling(write_input, monkeypatch):
    path = write_input(CANONICAL)
    monkeypatch.chdir(path.parent)
    recording = pickle.loads(pickle.dumps(open_baskets([path.name])))
    monkeypatch.chdir("/")
    assert recording.channels == ("7", "42", "1000")
    assert (recording.start_index, recording.samples, recording.bits) == (START, 3, 200)
    assert recording.inputs == {str(path): hashlib.sha256(CANONICAL.encode()).hexdigest()}
    assert (recording.fs, recording.clock, recording.unit) == (1, np.datetime64(START, "s"), None)
    assert recording.read(1, 3).tolist() == EXPECTED_SUMS[1:]
    assert recording.read(1, 1).shape == (0, 3)
    assert recording.read(0, 3).dtype == np.uint8
    with pytest.raises(InputError, match="stop <= 3"):
        recording.read(0, 4)


def transform_fields(transform):
    lines = CANONICAL.replace('"', "").splitlines()
    return "".join(",".join(map(transform, line.split(","))) + "\n" for line in lines)


DIALECTS = {
    "gzip": gzip.compress(CANONICAL.encode()),
    "crlf": CANONICAL.replace("\n", "\r\n"),
    "cr": CANONICAL.replace("\n", "\r"),
    "bom": "\ufeff" + CANONICAL.split("\n", 1)[1],
    "semicolons": CANONICAL.replace(",", ";"),
    "tabs": CANONICAL.replace(",", "\t"),
    "quoted": transform_fields('"{}"'.format),
    "spaces": transform_fields(" {} ".format),
    "floats": transform_fields(lambda field: f"{field}.0" if field.isdigit() else field),
    "decimal commas": CANONICAL.replace(",", ";").replace(";98", ";98,0"),
    "exponents": CANONICAL.replace("12,", "1.2E+01,").replace(
        f"13,{START + 1}", "1.3E+01,1.600000001E+09"
    ),
    "grouped times": CANONICAL.replace(f"13,{START}", '13,"1,600,000,000"'),
    "padded": CANONICAL.replace("\n", ",,,\n"),
    "absent trailing fields": CANONICAL.replace("87,\n", "87\n"),
    "empty rows": CANONICAL.replace("\n", "\n\n,,,,,\n"),
    "title": "Données, 2020\n\n".encode("latin-1") + CANONICAL.encode(),
    "date with a comma": CANONICAL.replace(DATE, '"Sep 13, 2020"').replace("87,\n", "87\n"),
    "date as a serial number": CANONICAL.replace(DATE, "44087.518"),
    "no dates": CANONICAL.replace(DATE, "").replace('"Date/Time"', ""),
    "no final newline": CANONICAL[:-1],
    "pseudorandom": CANONICAL.replace('11,1,3,"Eggs reporting"', '11,1,"Pseudorandom eggs",3'),
    "wrong extent": CANONICAL.replace(f"11,2,{START}", f"11,2,{START + 1}").replace(
        f'3,{START + 2},"', '3,9,"'
    ),
    "no extent": re.sub(r"(?m)^11,.*\n", "", CANONICAL),
    "joined to itself": CANONICAL + CANONICAL,
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_dialects_match_canonical_file(write_input, dialect):
    recording = open_baskets([write_input(DIALECTS[dialect])])
    assert (recording.channels, recording.start_index, recording.samples) == (
        ("7", "42", "1000"),
        START,
        3,
    )
    assert recording.read(0, 3).tolist() == EXPECTED_SUMS


INVALID_FILES = {
    "not a GCP basket file": "time,value\n1,2\n",
    "not a GCP basket file: no line": bytes(range(256)),
    "corrupt gzip": gzip.compress(CANONICAL.encode())[:-12],
    "no data rows": format_basket([]),
    "no trial size": CANONICAL.replace("10,4", "10,5"),
    "trial size '0'": format_basket([(0, "1,1,1")], bits=0),
    "duplicate egg ID 7": format_basket([(0, "98,99")], devices=(7, "07")),
    "egg ID 'x'": format_basket([(0, "98,99")], devices=(7, "x")),
    "thousands or decimals": format_basket([(0, "98")], devices=("2.000",)),
    "lacks its date field": CANONICAL.replace('"Date/Time",', ""),
    "line 7: the date field holds '98'": CANONICAL.replace(f"{DATE},", "").replace("110", "110,"),
    "line 8: the value '8x'": CANONICAL.replace("87", "8x"),
    "line 8: the value '8:'": CANONICAL.replace("87", "8:"),
    "line 8: the value '87.5'": CANONICAL.replace("87", "87.5"),
    "line 9: too many fields": CANONICAL.replace("104", "104,99"),
    "line 8: .*spreadsheet has rounded": CANONICAL.replace(str(START + 1), "1.62778E+09"),
    "line 8: the time 'noon'": CANONICAL.replace(str(START + 1), "noon"),
    "line 8: the time 16000 lies far": CANONICAL.replace(str(START + 1), "16000"),
    "line 8: '3' is not a record type": CANONICAL.replace(f"13,{START + 1}", f"3,{START + 1}"),
    "data rows come before": f"13,{START - 1},,99,99,99\n" + CANONICAL,
    "line 15: a second header": CANONICAL + format_basket([(3, "99,99,99")], devices=(7, 42, 1000)),
    f"egg 42 has the value 104 at second {START + 2}, but also 105": CANONICAL
    + f"13,{START + 2},,,,105\n",
}


@pytest.mark.parametrize("message", INVALID_FILES)
def test_errors_name_file_and_cause(write_input, message):
    with pytest.raises(InputError, match=rf"basket\.csv: .*{message}"):
        read_all_sums(write_input(INVALID_FILES[message]))


def test_invalid_paths_are_rejected(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "loop").symlink_to("loop")
    for paths, message in [
        ([], "No basket files"),
        ([tmp_path], "directory has no"),
        ([tmp_path / "absent.csv"], "absent.csv: cannot be read"),
        ([tmp_path / "pipe"], "not a regular file"),
        ([tmp_path / "loop"], "loop: cannot be read"),
    ]:
        with pytest.raises(InputError, match=message):
            open_baskets(paths)


@pytest.mark.parametrize("last_field", ["", '""'], ids=["vectorized", "row by row"])
def test_sums_are_unscreened_and_out_of_range_values_are_marked(write_input, last_field):
    data_rows = [(0, f"0,54,146,200,201,255,007,{last_field}"), (1, "-1,65636,1,1,1,1,1,1")]
    assert read_all_sums(write_input(format_basket(data_rows, devices=range(8)))).tolist() == [
        [0, 54, 146, 200, 201, 201, 7, MISSING],
        [201, 201, 1, 1, 1, 1, 1, 1],
    ]


@pytest.mark.parametrize("dialect", ["tabs", "crlf", "quoted", "floats"])
def test_truncated_file_gives_no_wrong_value(write_input, dialect):
    text = DIALECTS[dialect]
    for length in range(text.rindex("87"), len(text)):
        trials = read_all_sums(write_input(text[:length]))
        assert ((trials == EXPECTED_SUMS[: len(trials)]) | (trials == MISSING)).all()
        assert trials[0].tolist() == EXPECTED_SUMS[0]


def test_files_merge_by_second_and_device_in_any_order(write_input, tmp_path):
    paths = [
        write_input(format_basket([(1, "91,"), (0, "90,100")], devices=(10, 9)), "b.csv"),
        write_input(
            gzip.compress(format_basket([(1, "91,101")], devices=(10, 9)).encode()), "a.csv.gz"
        ),
        write_input(format_basket([(3, "110,93")], devices=(200, 10)), "c.CSV"),
    ]
    write_input("not data", "notes.txt")
    write_input(b"\0\5", "._b.csv")
    for equivalent_paths in (paths[::-1], [tmp_path, paths[0]]):
        assert_array_equal(read_all_sums(*equivalent_paths), read_all_sums(*paths))
    assert read_all_sums(*paths).tolist() == [
        [100, 90, MISSING],
        [101, 91, MISSING],
        [MISSING, MISSING, MISSING],
        [MISSING, 93, 110],
    ]


@pytest.mark.parametrize(
    ("other_text", "message"),
    [
        (
            format_basket([(1, "88")], devices=[1000]),
            rf"a\.csv: egg 1000 .* second {START + 1}.*88 in .*b\.csv",
        ),
        (
            format_basket([(5, "50")], devices=[1], bits=100),
            r"200 bits in .*a\.csv but 100 in .*b\.csv",
        ),
        (format_basket([(0, "99")], devices=[1], start=16), "more than 50 years"),
    ],
    ids=["values", "trial size", "span"],
)
def test_conflicting_files_are_rejected(write_input, other_text, message):
    with pytest.raises(InputError, match=message):
        read_all_sums(write_input(CANONICAL, "a.csv"), write_input(other_text, "b.csv"))


@pytest.fixture
def parsed_names(monkeypatch):
    """The names of the files that reads parse, with a trial cache of the minimum size."""
    names = []
    read_trials = files.BasketFile.read_trials

    def record_and_read(file):
        names.append(file.path.name)
        return read_trials(file)

    monkeypatch.setattr(reader, "MAX_CACHE_BYTES", 0)
    monkeypatch.setattr(reader, "_TRIAL_CACHE", reader._TrialCache())
    monkeypatch.setattr(files.BasketFile, "read_trials", record_and_read)
    return names


@pytest.mark.parametrize("new_content", [format_basket([(5, "99,99,98")]), "gone"])
def test_modified_file_is_detected_only_when_read(write_input, parsed_names, new_content):
    recording = open_baskets(
        [write_input(CANONICAL, "a.csv"), write_input(format_basket([(5, "99,99,99")]), "b.csv")]
    )
    write_input(new_content, "b.csv")
    assert recording.read(0, 5)[:3].tolist() == EXPECTED_SUMS
    for _ in range(2):
        with pytest.raises(InputError, match=r"b\.csv: the file has changed"):
            recording.read(4, 6)


def test_multi_day_file_is_parsed_once_across_threads_and_blocks(write_input, parsed_names):
    recording = open_baskets(
        [write_input(format_basket([(offset * 86_400, f"{offset},,") for offset in range(12)]))]
    )

    def read_block(day):
        read = pickle.loads(
            pickle.dumps(recording.read.restrict_range(day * 86_400, day * 86_400 + 1))
        )
        return read(day * 86_400, day * 86_400 + 1)[0, 0]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(read_block, range(12))) == list(range(12))
    assert parsed_names == ["basket.csv"]


def test_cache_and_pickled_block_stay_small_with_many_files(write_input, tmp_path, parsed_names):
    day_count = 3 * count_usable_cores() + 60
    for day in range(day_count):
        write_input(format_basket([(day * 86_400, "99")], devices=[day]), f"{day}.csv")
    recording = open_baskets(tmp_path)
    for day in range(day_count):
        assert recording.read(day * 86_400, day * 86_400 + 1)[0, day] == 99
    assert len(parsed_names) == day_count
    assert len(reader._TRIAL_CACHE._entries) <= count_usable_cores() + 1
    assert (
        len(pickle.dumps(recording.read.restrict_range(0, 10)))
        < len(pickle.dumps(recording.read)) / 5
    )


def test_directory_is_searched_recursively_and_skipped_files_are_noted(write_input, tmp_path):
    for directory in ("2020", "2021", "result.zarr"):
        (tmp_path / directory).mkdir()
    (tmp_path / "2020/up").symlink_to(tmp_path)
    write_input(CANONICAL, "2020/day-1.csv")
    write_input(format_basket([(3, "1,2,3")]), "2021/extract.txt")
    write_input("{}", "result.zarr/zarr.json")
    write_input("About", "README")
    write_input(f"47,{START},{START + 9},7\n", "bad-2020-09-13.csv")
    recording = open_baskets(tmp_path)
    assert (recording.samples, len(recording.inputs)) == (4, 2)
    assert recording.notes == ("Passed over, as not basket files: bad-2020-09-13.csv, README.",)


@pytest.mark.parametrize("name", ["day-2.csv", "day-2.csv.gz", "basketdata-2020-09-14.csv.gz"])
@pytest.mark.parametrize("content", ["", "<html>404</html>", b"\x1f\x8b\x08junk", b"\0" * 99])
def test_failed_download_in_directory_is_rejected(write_input, tmp_path, name, content):
    write_input(CANONICAL, "day-1.csv")
    write_input(content, name)
    with pytest.raises(InputError, match=name):
        open_baskets(tmp_path)


def test_is_basket_recognizes_valid_and_corrupt_files(write_input, tmp_path):
    corrupt_contents = [
        CANONICAL[:40],
        CANONICAL[CANONICAL.index("\n13,") + 1 :],
        CANONICAL.encode("utf-16"),
    ]
    for content in [*DIALECTS.values(), *corrupt_contents, INVALID_FILES["corrupt gzip"]]:
        assert is_basket(write_input(content, "x.dat"))
    assert is_basket(tmp_path)
    indexed_table = "".join(f"{offset},{START + offset},99,101\n" for offset in range(20))
    for content in [
        "",
        indexed_table,
        gzip.compress(indexed_table.encode()),
        bytes(range(256)),
        b"\x1f\x8b1",
    ]:
        assert not is_basket(write_input(content, "x.dat"))
    assert not is_basket(tmp_path)
    assert not is_basket(tmp_path / "absent")


def test_size_limits_are_enforced(write_input, monkeypatch):
    with pytest.raises(InputError, match="more than 5,000 eggs"):
        read_all_sums(write_input(format_basket([(0, "")], devices=range(5001))))
    with pytest.raises(InputError, match="line 10 is unterminated"):
        read_all_sums(write_input(CANONICAL + "9" * 5_000_000))
    monkeypatch.setattr(files, "MAX_VALUES", 8)
    with pytest.raises(InputError, match="more than 8 values"):
        read_all_sums(write_input(CANONICAL))


@given(data=st.data())
def test_random_tables_round_trip(tmp_path_factory, data):
    devices = data.draw(st.lists(st.integers(0, 5000), min_size=1, max_size=5, unique=True))
    row = st.lists(st.none() | st.integers(0, 1100), min_size=len(devices), max_size=len(devices))
    table = data.draw(st.dictionaries(st.integers(0, 30), row, min_size=1, max_size=12))
    start = data.draw(st.sampled_from([0, 902_275_200, 999_999_990, START]))
    bits = data.draw(st.sampled_from([16, 200, 253, 254, 2000]))
    data_rows = [
        (offset, ",".join("" if value is None else str(value) for value in row))
        for offset, row in table.items()
    ]
    path = tmp_path_factory.getbasetemp() / "round-trip.csv"
    path.write_text(format_basket(data_rows, devices, bits, start))

    expected = np.full((31, len(devices)), np.nan)
    expected[list(table)] = np.array(list(table.values()), float)
    expected = expected[min(table) : max(table) + 1, np.argsort(devices)]
    sums = read_all_sums(path)
    assert sums.dtype == get_sum_dtype(bits)
    missing_value = np.iinfo(sums.dtype).max
    assert_array_equal(
        sums, np.where(np.isnan(expected), missing_value, np.minimum(expected, bits + 1))
    )


@given(data=st.data())
def test_result_is_independent_of_chunk_and_block_boundaries(tmp_path_factory, data):
    line_ending = st.sampled_from(["\n", "\r\n", "\r", "\r\r\n", "\n\n", "\n,,\n", "\n11,1,3,x\n"])
    line_endings = data.draw(st.lists(line_ending, min_size=1, max_size=2))
    cell = st.sampled_from(["", "0", "7", "98", "104", "200", "98.0", '"99"'])
    table = data.draw(st.lists(st.lists(cell, max_size=3), min_size=10, max_size=30))
    lines = [",".join([f"13,{START + offset},{DATE}", *row]) for offset, row in enumerate(table)]
    text = format_basket([], devices=(1, 2, 3))
    text += "".join(line + data.draw(st.sampled_from(line_endings)) for line in lines)
    path = tmp_path_factory.getbasetemp() / "pieces.csv"
    path.write_bytes(data.draw(st.sampled_from([bytes, gzip.compress]))(text.encode()))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rows, "CHUNK_BYTES", data.draw(st.integers(200, 400)))
        patch.setattr(vectorized, "_BLOCK_BYTES", data.draw(st.integers(20, 200)))
        assert read_all_sums(path).tolist() == [
            [int(float(cell.strip('"') or MISSING)) for cell in [*row, "", "", ""][:3]]
            for row in table
        ]


@pytest.mark.parametrize("line_ending", ["\n", "\r\n", "\r"])
def test_line_numbers_continue_across_chunks(write_input, monkeypatch, line_ending):
    text = format_basket(
        [(offset, "99,98,9x" if offset == 40 else "99,98,97") for offset in range(50)]
    )
    for size in range(200, 250):
        monkeypatch.setattr(rows, "CHUNK_BYTES", size)
        with pytest.raises(InputError, match="line 47: the value '9x'"):
            read_all_sums(write_input(text.replace("\n", line_ending)))


def test_shuffled_file_reads_correctly_in_any_range(write_input):
    rng = np.random.default_rng(0)
    sums = rng.integers(55, 146, (8000, 12))
    sums[rng.random(sums.shape) < 0.1] = MISSING
    data_rows = [
        (offset, ",".join(map(str, sums[offset])).replace("255", ""))
        for offset in rng.permutation(8000)
    ]
    data_rows = [(offset, values.rstrip(",")) for offset, values in data_rows]
    recording = open_baskets([write_input(format_basket(data_rows, range(12)))])
    for start, stop in [(0, 8000), (17, 18), (3000, 7001)]:
        assert_array_equal(recording.read(start, stop), sums[start:stop])


@pytest.mark.parametrize("original", [CANONICAL.encode(), DIALECTS["gzip"]], ids=["plain", "gzip"])
def test_corrupt_bytes_give_result_or_input_error(write_input, original):
    rng = random.Random(0)
    for _ in range(250):
        content = bytearray(original)
        for _ in range(rng.randint(1, 3)):
            position = rng.randrange(len(content))
            alphabet = rng.choice([range(256), b'0123456789,;"\r\n.eE- '])
            content[position : position + rng.randint(0, 3)] = rng.choices(
                alphabet, k=rng.randint(0, 2)
            )
        try:
            sums = read_all_sums(write_input(content))
        except InputError:
            continue
        assert sums.size


def test_real_file_matches_csv_module(real_basket):
    data_rows = [row for row in csv.reader(real_basket.read_text().splitlines()) if row[0] == "13"]
    recording = open_baskets([real_basket])
    assert (recording.start_index, recording.samples, len(recording.channels)) == (
        int(data_rows[0][1]),
        3600,
        21,
    )
    assert_array_equal(
        recording.read(0, 3600), [[int(cell or MISSING) for cell in row[3:]] for row in data_rows]
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CANONICAL[: CANONICAL.rindex("13,16")], "its rows end 1 s before its stated end time"),
        (CANONICAL[:-2], "it ends within a row"),
        (CANONICAL[:-5], "it ends within a row"),
        (CANONICAL + "13,16000", "it ends within a row"),
    ],
    ids=["at a line end", "in a value", "after a value", "in a time"],
)
def test_truncated_file_is_noted(write_input, text, cause):
    (note,) = open_baskets(write_input(text)).notes
    assert f"cut short: basket.csv ({cause})" in note


@pytest.mark.parametrize("text", [CANONICAL, CANONICAL.rstrip()], ids=["newline", "no newline"])
def test_complete_file_has_no_note(write_input, text):
    assert open_baskets(write_input(text)).notes == ()
