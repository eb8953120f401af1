"""The one parser of times, as options, windows and list files use it."""

from datetime import date, datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from simlab import InputError
from simlab.io import read_windows
from simlab.recordings.times import Window, parse_time, parse_utc_time

CLOCK = np.datetime64("2021-08-14")
FORMATS = [
    "%Y-%m-%dT%H:%M:%S",
    "%Y/%m/%d %H:%M:%S UTC",
    "%a, %d %b %Y %I:%M:%S %p",
    "%Y%m%dT%H%M%SZ",
]


@given(st.datetimes(datetime(1900, 1, 1), datetime(2200, 1, 1)), st.sampled_from(FORMATS))
def test_formatted_times_round_trip(time, time_format):
    assert parse_time(time.strftime(time_format)) == np.datetime64(time.replace(microsecond=0))


@given(st.dates(date(1900, 1, 1), date(2200, 1, 1)), st.sampled_from(["%d.%m.%Y", "%m/%d/%Y"]))
def test_day_and_month_are_never_guessed(day, date_format):
    text = day.strftime(date_format)
    if day.day <= 12 and day.day != day.month:
        with pytest.raises(InputError, match="day or the month"):
            parse_time(text)
    else:
        assert parse_time(text) == np.datetime64(day)


@pytest.mark.parametrize(
    ("stop", "expected_seconds"),
    [
        ("2021-08-14", 86_400),
        ("14 Aug 2021", 86_400),
        ("2021-08-15 00:00", 86_400),
        ("2021-08-14T03:00+02:00", 3600),
        ("1628902800", 3600),
        ("1.5min", 90),
    ],
)
def test_options_and_list_files_agree(tmp_path, stop, expected_seconds):
    (tmp_path / "list.csv").write_text(f"a,2021-08-14,{stop}\n")
    (listed_window,), _ = read_windows(tmp_path / "list.csv")
    for window in (listed_window, Window.from_bounds("a", f"2021-08-14/{stop}")):
        assert window.to_sample_range(1, CLOCK) == (0, expected_seconds)


def test_unix_time_begins_at_5e8_unless_within_the_recording():
    assert parse_time("499999999") == 499_999_999
    assert (
        parse_time("500000000") == parse_utc_time("clock", 5e8) == np.datetime64(500_000_000, "s")
    )
    window = Window("a", 6e8)
    assert window.to_sample_range(1, CLOCK, sample_count=700_000_000)[0] == 6e8
    assert window.to_sample_range(1, CLOCK, sample_count=100)[0] == 6e8 - 1_628_899_200
