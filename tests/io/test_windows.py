"""Lists of time windows."""

import hashlib

import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy import datetime64

from simlab.core.errors import InputError
from simlab.io import windows
from simlab.recordings.times import Window

EXPECTED_WINDOWS = [
    Window("37", datetime64("2021-08-14T13:10"), datetime64("2021-08-15T00:20")),
    Window("112", datetime64("2021-09-21"), None),
    Window("1021"),
]


@pytest.fixture(scope="module")
def read_text(tmp_path_factory):
    def write_and_read(text):
        path = tmp_path_factory.getbasetemp() / "list.csv"
        content = text if isinstance(text, bytes) else text.encode()
        path.write_bytes(content)
        actual, checksum = windows.read_windows(path)
        assert checksum == hashlib.sha256(content).hexdigest()
        return actual

    return write_and_read


@pytest.mark.parametrize(
    "text",
    [
        "37,2021-08-14T13:10,2021-08-15T00:20\n112,2021-09-21\n1021",
        "\ufeffBad eggs;;\r\n;;\r\n37;14.08.2021 13:10;15.08.2021 00:20\r\n112;21.09.2021;\r\n1021",
        "Our notes\n\n37 2021-08-14 13:10  2021-08-15 00:20 # cable\n112 2021/9/21\n1021\n",
        '# the "list\nEnd Time (UTC)\tWhy\tEgg ID\tFrom\n8/15/2021 12:20 AM\tx, y\t37\t'
        "8/14/2021 1:10 PM\nn/a\t\t112\t21-Sep-2021\n\t\t1021.0\n",
        '# device, start, stop\n37, "Sat, Aug 14th, 2021 15:10+02:00", 1628986800\n'
        "112, 21 September 2021, -\n1021",
        "Exported,2022-01-01\ndevice,start date,start time,end date,end time\n-,,UTC,,UTC\n"
        "37,2021-08-14,13:10,2021-08-15,00:20\n112,2021-09-21\n1021\n",
        "sep=|\n37|20210814T131000Z|2021-08-15 00:20:00 UTC|loose cable\n112|1632182400\n1021",
    ],
)
def test_dialects_give_same_windows(read_text, text):
    assert read_text(text) == EXPECTED_WINDOWS


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("onset\tduration\ttrial_type\tvalue\n-1.5\t3\trest\t7", [("rest", -1.5, 1.5)]),
        ("onset\tduration\n40000\t3", [("all", 40000, 40003)]),
        ("onset (ms);duration [min];label\n1500;1,5;a", [("a", 1.5, 91.5)]),
        ("name,start,stop\n,ms,ms\na,500,1500", [("a", 0.5, 1.5)]),
        ("Fp1;1,5;2,5\n*;90s;2 min", [("Fp1", 1.5, 2.5), ("*", 90, 120)]),
        ("EEG 001\nEEG Fz\n", [("EEG 001", None, None), ("EEG Fz", None, None)]),
        ("2,083;1;2", [("2083", 1, 2)]),
        (
            "egg,start\n2.083,1\n3.7E+01,1\n１２,1",
            [("2083", 1, None), ("37", 1, None), ("12", 1, None)],
        ),
        ("event,start\n1.500,1", [("1.500", 1, None)]),
        ("Se\u0301,1,2\nS\u00e9,3,4", [("S\u00e9", 1, 2), ("S\u00e9", 3, 4)]),
        ("Device\n37\n", [("37", None, None)]),
        ("device,start,stop\n", []),
        ("1,2024-02-28,2024-02-28", [("1", datetime64("2024-02-28"), datetime64("2024-02-29"))]),
        (
            "2024-02-27,2024-02-28 00:00,x",
            [("x", datetime64("2024-02-27"), datetime64("2024-02-28"))],
        ),
        (
            "47,2000-01-01 00:00:00,2000-01-01 23:59:59,28",
            [("28", datetime64("2000"), datetime64("2000-01-02"))],
        ),
        (
            "47,2000-01-01,2000-01-01 12:00,cable",
            [("47", datetime64("2000"), datetime64("2000-01-01T12"))],
        ),
    ],
)
def test_columns_and_times_are_interpreted(read_text, text, expected):
    assert read_text(text) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# x\n\n37,01/02/2024", "line 3.*day or the month"),
        ("37,13/02/24", "line 1.*not a time"),
        ("37,2024-02-30", "not a time"),
        ("37,12:30,13:00", "not a time"),
        ("37,2024-02-01 12:00 CET", "not a time"),
        ("37,2024-02-01 12:00 GMT+2", "not a time"),
        ("rest,1,2\nREST,3,4", "'rest' and 'REST'"),
        ("rest,1,2\ntask,3,4\nTotal,4,6", "line 3.*total"),
        ("37,20240201", "date or a number"),
        ("37,1628986800000", "Unix time"),
        ("37,1.62899E+09", "all its digits"),
        ("37,44409.25,44410", "day numbers"),
        ("37;1,200;1,300", "decimals or thousands"),
        ("37,20,10", "end after it starts"),
        ("37,1,5,2,5", "more than a name"),
        ("name,start,stop\na,1,5,2,5", "more cells"),
        ("name,start,bis\na,1,2", "line 1.*'bis'"),
        ("Gerät,start,stop\na,1,2", "'Gerät'"),
        ("onset,duration\n5,0", "line 2.*above zero"),
        ("a,1,2\nb;3;4\nc,5,6", "line 2.*separator"),
        ("#N/A,1,2", "needs a name"),
        ('a,1,2,"oh\nb,3,4', "line 1 opens a quotation"),
        ("47,10,20,28\n47,30,40,", "line 2.*egg ID"),
        ("a,1,2".encode("utf-16"), "UTF-8"),
        pytest.param("a" * 2001, "2,000 characters", id="long line"),
        pytest.param("\n" * (windows.MAX_FILE_BYTES + 1), "16 MiB", id="large file"),
    ],
)
def test_errors_name_file_and_cause(read_text, text, message):
    with pytest.raises(InputError, match=f"list.csv.*{message}"):
        read_text(text)


def test_missing_file_is_rejected(tmp_path):
    with pytest.raises(InputError, match="No such file"):
        windows.read_windows(tmp_path / "none.csv")


TOKENS = [*',,,;\t\n\n "#-', "47", "1.5", "2024-02-01", "12:30", "start", "duration", "1e999", "é"]


@given(st.lists(st.lists(st.sampled_from(TOKENS), max_size=20), min_size=10, max_size=10))
def test_any_text_gives_windows_or_input_error(read_text, token_lists):
    for tokens in token_lists:
        try:
            for window in read_text("".join(tokens)):
                window.to_sample_range(1, datetime64("2024-01-01"))
        except InputError:
            continue
