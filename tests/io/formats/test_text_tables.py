"""Text tables as recordings."""

import gzip
import hashlib
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from simlab.core.errors import InputError
from simlab.io import open_recording
from simlab.io.formats import reloading, text_tables
from simlab.io.text import sample_table_parser
from simlab.io.text.preview import preview_tables
from simlab.jobs.estimates import estimate

CHANNELS = ("Fz", "Cz", "Pz")
EEG = pd.DataFrame(np.random.default_rng(0).normal(0, 900, (120, 3)).round(2), columns=CHANNELS)
SUMS = pd.DataFrame(
    np.random.default_rng(1).binomial(200, 0.5, (120, 4)), columns=["37", "228", "1004", "2006"]
)
CSV = EEG.to_csv(index=False, float_format="%.2f")
HEADER, *ROWS = CSV.splitlines(keepends=True)
NOON = np.datetime64("2021-08-14T12:00")


@pytest.fixture
def open_text(tmp_path):
    def write_and_open(text, name="table.csv", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return open_recording(tmp_path / name, **options)

    return write_and_open


def read_all_samples(recording):
    return recording.read(0, recording.samples)


def insert_line(line):
    """Return the CSV text with `line` inserted after row 40."""
    return "".join([HEADER, *ROWS[:40], line, *ROWS[40:]])


DIALECTS = {
    "plain": CSV,
    "windows": "\ufeff" + CSV.replace("\n", "\r\n"),
    "old mac": CSV.replace("\n", "\r"),
    "gzip": gzip.compress(CSV.encode()),
    "decimal commas": EEG.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": EEG.to_csv(index=False, decimal=","),
    "tabs": EEG.to_csv(index=False, sep="\t"),
    "aligned": EEG.to_string(index=False),
    "spaces and decimal commas": EEG.to_csv(index=False, sep=" ", decimal=","),
    "thousands": EEG.map("{:,.2f}".format).to_csv(index=False),
    "minus signs": CSV.replace("-", "−"),
    "all quoted": EEG.to_csv(index=False, quoting=1),
    "index": EEG.to_csv(),
    "row names from R": HEADER + EEG.set_axis(range(1, 121)).to_csv(header=False),
    "savetxt": "# Fz Cz Pz\n" + EEG.to_csv(index=False, header=False, sep=" "),
    "title": "Rest, eyes shut,\n2021,,\nSubject,12,\n\n" + CSV,
    "units": HEADER + "uV,uV,uV\n" + "".join(ROWS),
    "units in the header": "Fz (uV),Cz [µV],Pz (uV)\n" + "".join(ROWS),
    "remark": insert_line("# blink, 2, 3\n"),
    "spacer": insert_line(",,\n\n  \n"),
    "second header": insert_line(HEADER),
    "separators at the ends": CSV.replace("\n", ",\n"),
    "footer": CSV + "Mean,1.5,2.5\n\nExported by hand\n",
    "truncated row": CSV + "12.25,3",
    "truncated number": CSV + "12.25,3.50,7",
    "padding": CSV + "0,0,0\n" * 30,
    "others": EEG.assign(
        tick=(np.arange(120) + 200) % 256,
        code=np.repeat([0, 3, 0], 40),
        HEOG=EEG.Fz,
        remark="a\nb",
        dead=5.5,
        Accel_X=EEG.Cz,
    ).to_csv(index=False),
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_dialects_give_same_recording(dialect, open_text):
    recording = open_text(DIALECTS[dialect], fs=100)
    assert recording.channels == CHANNELS
    np.testing.assert_array_equal(read_all_samples(recording), EEG)
    assert recording.unit == ("µV" if "units" in dialect else None)


@pytest.mark.parametrize("frame", [EEG, SUMS], ids=["floats", "integers"])
def test_numeric_first_row_is_header_only_if_unlike_samples(frame, open_text):
    for header in (False, list(range(frame.shape[1])), [7, 1005, 2222, 108][: frame.shape[1]]):
        recording = open_text(frame.to_csv(index=False, header=header), fs=1)
        np.testing.assert_array_equal(read_all_samples(recording), frame)


@pytest.mark.parametrize("missing", ["", "NA", "nan", "#N/A", "-", "null"])
def test_missing_values_keep_their_positions(missing, open_text):
    incomplete = EEG.copy()
    incomplete.iloc[0, 0] = incomplete.iloc[50:55] = np.nan
    recording = open_text(incomplete.to_csv(index=False, na_rep=missing), fs=100)
    np.testing.assert_array_equal(read_all_samples(recording), incomplete)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows of numbers"),
        (CSV.encode("utf-16"), "not UTF-8"),
        (insert_line("1,2,é\n").encode("latin-1"), "not UTF-8"),
        (gzip.compress(CSV.encode())[:-20], "corrupt gzip"),
        (insert_line("1.5,oops,2.5\n"), "row 41 of the column Cz holds 'oops'"),
        (HEADER + "#DIV/0!,1,2\n" + "".join(ROWS), "row 1 of the column Fz"),
        (insert_line("1,2,3,4\n"), "line 42 has 4 cells"),
        (insert_line('1,2,"3\n'), "line 42 opens a quotation"),
        (EEG.map("{:,.0f}".format).to_csv(index=False), "decimals or thousands"),
        (HEADER + "1,1,1\n" * 50, "flat or empty"),
        (pd.DataFrame(np.ones((3, 5000))).to_csv(), "transpose"),
        (EEG.rename_axis("time").reset_index().melt("time", var_name="channel").to_csv(), "Pivot"),
        (EEG.assign(time=np.tile(np.arange(60) / 100, 2)).to_csv(index=False), "starts again"),
        (EEG.assign(time=np.arange(120) / 128).to_csv(), "sampled at 128 Hz"),
        (EEG.assign(time=np.r_[0:1.19:0.01, 1e8]).to_csv(), "samples missing"),
    ],
    ids=range(15),
)
def test_errors_name_file_and_cause(text, message, open_text):
    with pytest.raises(InputError, match=message) as error_info:
        open_text(text, fs=100)
    assert "table.csv" in str(error_info.value)


def test_sampling_rate_must_be_stated(open_text):
    for text in (CSV, EEG.assign(time=4 * np.arange(120)).to_csv()):
        with pytest.raises(InputError, match="--fs"):
            open_text(text)
    assert open_text(EEG.assign(time=4 * np.arange(120)).to_csv(), fs=250).samples == 120
    assert open_text("%Sample Rate = 250.0 Hz\n" + CSV).fs == 250


def test_size_limit_counts_decompressed_bytes(open_text, monkeypatch):
    monkeypatch.setattr(text_tables, "MAX_TEXT_BYTES", len(CSV) - 1)
    with pytest.raises(InputError, match="limit for tables"):
        open_text(gzip.compress(CSV.encode()), fs=1)


def test_pickled_recording_omits_samples_and_detects_changes(open_text):
    pickled = pickle.dumps(open_text(CSV, fs=100))
    assert len(pickled) < 1500
    np.testing.assert_array_equal(read_all_samples(pickle.loads(pickled)), EEG)
    reloading._reload_source.cache_clear()
    open_text(insert_line("1,2,3\n"), fs=100)
    with pytest.raises(InputError, match="has changed"):
        read_all_samples(pickle.loads(pickled))


TIMES = pd.Series(pd.date_range(NOON, periods=120, freq="s"))
UNIX_SECONDS = (TIMES - pd.Timestamp(0)) // pd.Timedelta(seconds=1)
TIMESTAMP_FORMATS = {
    "iso": {"time": TIMES},
    "zone": {"when": (TIMES + pd.Timedelta(hours=2)).dt.strftime("%Y-%m-%dT%H:%M:%S+02:00")},
    "day first": {"time": TIMES.dt.strftime("%d.%m.%Y %H:%M:%S")},
    "month first": {"time": TIMES.dt.strftime("%m/%d/%y %I:%M:%S %p")},
    "month name": {"time": TIMES.dt.strftime("%d %b %Y %H:%M:%S")},
    "two columns": {"Date": TIMES.dt.date, "Time": TIMES.dt.time},
    "unix": {"gmtime": UNIX_SECONDS},
    "unix ms": {"x": UNIX_SECONDS * 1000},
    "unix ns": {"timestamp": UNIX_SECONDS * 10**9},
    "spreadsheet": {"time": UNIX_SECONDS / 86_400 + 25_569},
}


@pytest.mark.parametrize("dialect", TIMESTAMP_FORMATS)
def test_timestamps_give_rate_clock_and_gaps(dialect, open_text):
    frame = pd.concat([pd.DataFrame(TIMESTAMP_FORMATS[dialect]), SUMS], axis=1).drop(
        index=[30, 70, 71, 72]
    )
    shuffled_with_duplicates = pd.concat([frame, frame[10:20]]).sample(frac=1, random_state=0)
    expected = SUMS.to_numpy(copy=True)
    expected[[30, 70, 71, 72]] = 255
    for rows in (frame, shuffled_with_duplicates):
        recording = open_text(rows.to_csv(index=False), bits=200)
        assert (recording.fs, recording.clock) == (1, NOON)
        np.testing.assert_array_equal(read_all_samples(recording), expected)


def test_ambiguous_date_gives_no_clock(open_text):
    recording = open_text(
        SUMS.assign(time=TIMES.dt.strftime("01/02/2021 %H:%M:%S")).to_csv(), bits=200
    )
    assert recording.clock is None
    assert "--clock" in recording.notes[0]


def test_times_of_day_wrap_at_midnight(open_text):
    times = (TIMES + pd.Timedelta("11:59:00")).dt.time
    np.testing.assert_array_equal(
        read_all_samples(open_text(SUMS.assign(t=times).to_csv(), bits=200)), SUMS
    )


def test_skipped_counter_values_leave_gap(open_text):
    frame = EEG.assign(n=(np.arange(120) + 200) % 256).drop(index=[55, 56, 57])
    recording = open_text(frame.to_csv(index=False), fs=250)
    np.testing.assert_array_equal(
        read_all_samples(recording), frame[list(CHANNELS)].reindex(EEG.index)
    )


@pytest.mark.parametrize(
    ("frame", "float_format"),
    [
        (SUMS, "%d"),
        (SUMS / 200, "%.3f"),
        (SUMS / 200 - 0.5, "%.3f"),
        ((SUMS - 100) / 50**0.5, "%.2f"),
        ((SUMS - 100) / 50**0.5, "%.4g"),
    ],
)
def test_every_reg_representation_gives_sums(frame, float_format, open_text):
    sums = read_all_samples(
        open_text(frame.to_csv(index=False, float_format=float_format), fs=1, bits=200)
    )
    assert sums.dtype == np.uint8
    np.testing.assert_array_equal(sums, SUMS)


def test_reg_tables_keep_faults_for_screening(open_text):
    frame = SUMS.assign(silent=np.nan, stuck=100).astype(float)
    frame.iloc[3, 0], frame.iloc[4, 1], frame.iloc[5, 2] = -1, 300, 99.5
    sums = read_all_samples(open_text(frame.to_csv(index=False), fs=1, bits=200))
    assert [sums[3, 0], sums[4, 1], sums[5, 2], *sums[0, 4:]] == [201, 201, 201, 255, 100]


def test_sums_without_bits_produce_note(open_text):
    assert "--bits 200" in open_text(SUMS.to_csv(index=False), fs=1).notes[0]
    assert not open_text(CSV, fs=1).notes


def test_reg_tables_join_by_time_and_device(tmp_path):
    frame = SUMS.set_index(TIMES.rename("time"))
    frame[:50].to_csv(tmp_path / "b.csv")
    frame.iloc[40:100, ::-1].to_csv(tmp_path / "a.csv")
    frame.iloc[110:, :3].to_csv(tmp_path / "c.csv.gz")
    recording = open_recording(tmp_path, bits=200)
    expected = SUMS.to_numpy(copy=True)
    expected[100:110] = expected[110:, 3] = 255
    assert (recording.clock, recording.channels) == (NOON, tuple(SUMS))
    np.testing.assert_array_equal(read_all_samples(recording), expected)
    with pytest.raises(InputError, match="one file at a time"):
        open_recording(tmp_path)
    (frame[:5] + 1).to_csv(tmp_path / "d.csv")
    with pytest.raises(InputError, match="different values"):
        open_recording(tmp_path, bits=200)


@pytest.mark.parametrize("block_bytes", [700, 701, 930])
@pytest.mark.parametrize("dialect", sorted(DIALECTS.keys() - {"others"}))
def test_block_size_does_not_change_recording(dialect, block_bytes, open_text, monkeypatch):
    monkeypatch.setattr(sample_table_parser, "BLOCK_BYTES", block_bytes)
    recording = open_text(DIALECTS[dialect], fs=100)
    np.testing.assert_array_equal(read_all_samples(recording), EEG)


def test_later_blocks_keep_line_numbers_quotes_and_types(open_text, monkeypatch):
    monkeypatch.setattr(sample_table_parser, "BLOCK_BYTES", 400)
    with pytest.raises(InputError, match="line 102 has 4 cells"):
        open_text("".join([HEADER, *ROWS[:100], "12,5,3.5,4.5\n", *ROWS[100:]]), fs=1)
    with pytest.raises(InputError, match="row 101 of the column Cz"):
        open_text("".join([HEADER, *ROWS[:100], "1.5,x,4.5\n", *ROWS[100:]]), fs=1)
    text = EEG.assign(remark="a\nb").to_csv(index=False)
    recording = open_text(text, fs=1)
    np.testing.assert_array_equal(read_all_samples(recording), EEG)
    assert list(recording.inputs.values()) == [hashlib.sha256(text.encode()).hexdigest()]
    integers_first = pd.concat([EEG[:90].round(), EEG[90:]])
    text = integers_first.to_csv(index=False, sep=";", decimal=",", float_format="%g")
    np.testing.assert_array_equal(read_all_samples(open_text(text, fs=1)), integers_first)


@pytest.mark.parametrize("header", [HEADER, ""], ids=["header", "no header"])
@pytest.mark.parametrize("extra_cells", [",1", ",0.01,0.98,0.42", ",blink"])
def test_occasional_extra_cells_are_ignored(header, extra_cells, open_text):
    rows = [row if i % 10 else row.replace("\n", f"{extra_cells}\n") for i, row in enumerate(ROWS)]
    recording = open_text(header + "".join(rows), fs=100)
    np.testing.assert_array_equal(read_all_samples(recording), EEG)
    assert any("beyond the last column" in note and "12" in note for note in recording.notes)


def test_rows_without_line_break_are_rejected(open_text):
    lines = SUMS.add_prefix("egg").to_csv(index=False).splitlines(keepends=True)
    lines[40] = lines[40].strip()
    with pytest.raises(InputError, match="line 41 has 7 cells"):
        open_text("".join(lines), fs=1, bits=200)


def test_leading_row_of_missing_values_is_a_sample(open_text):
    recording = open_text(HEADER + "NA,NA,NA\nNA,1.5,2.5\n" + "".join(ROWS), fs=100)
    assert recording.channels == CHANNELS
    np.testing.assert_array_equal(recording.read(2, recording.samples), EEG)


def test_preamble_declares_rate_channel_count_and_counter(open_text):
    preamble = (
        "%OpenBCI Raw EEG Data\n%Number of channels = 2\n%Sample Rate = 200.0 Hz\n"
        "%First Column = SampleIndex\n"
    )
    recording = open_text(preamble + EEG.set_axis(np.arange(120) // 2 % 20).to_csv(header=False))
    assert recording.fs == 200
    np.testing.assert_array_equal(read_all_samples(recording), EEG[["Fz", "Cz"]])


@pytest.mark.parametrize(
    "preamble",
    [
        "title:a, recorded:01.02.20 10.00.00, sampling:128, labels:COUNTER Fz Cz Pz, chan:4\n",
        "title:a, channels:4, sampling rate:eeg_128;mot_32, samples:120\nCOUNTER,Fz,Cz,Pz\n",
    ],
)
def test_emotiv_preamble_gives_rate_and_names(preamble, open_text):
    recording = open_text(preamble + EEG.to_csv(header=False))
    assert (recording.fs, recording.channels) == (128, CHANNELS)
    np.testing.assert_array_equal(read_all_samples(recording), EEG)


def test_parser_memory_follows_numbers_and_not_text(tmp_path, monkeypatch):
    monkeypatch.setattr(sample_table_parser, "BLOCK_BYTES", 1 << 14)
    row = ",".join(["-1.2345678901234567e-05"] * 3)
    (tmp_path / "a.csv").write_text("time,Fz,Cz,Pz\n" + f"2021-08-14 12:00:00.125,{row}\n" * 30_000)
    arrow_bytes = pa.total_allocated_bytes()
    tracemalloc.start()
    try:
        with (tmp_path / "a.csv").open("rb") as file:
            blocks = sample_table_parser.iter_line_blocks(file)
            frame = sample_table_parser.parse_sample_table(blocks).frame
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert frame.shape == (30_000, 4)
    assert peak_bytes + pa.total_allocated_bytes() - arrow_bytes < 2 * 8 * frame.size


@pytest.mark.parametrize("has_times", [False, True])
def test_preview_gives_full_length_without_parsing_the_middle(has_times, open_text, monkeypatch):
    monkeypatch.setattr(sample_table_parser, "BLOCK_BYTES", 2000)
    frame = pd.concat([EEG] * 10, ignore_index=True)
    if has_times:
        frame["time"] = frame.index / 100
    text = frame.to_csv(index=False)
    with preview_tables() as preview:
        recording = open_text(text, fs=100)
        copied_recording = pickle.loads(pickle.dumps(recording))
        np.testing.assert_array_equal(read_all_samples(copied_recording), frame[list(CHANNELS)])
        lines = text.splitlines(keepends=True)
        lines[600] = "oops" + lines[600]
        assert open_text("".join(lines), fs=100).samples == 1200
    assert (recording.samples, recording.channels) == (1200, CHANNELS)
    assert preview.table_bytes == 3 * 8 * frame.size
    with pytest.raises(InputError, match="oops"):
        open_text("".join(lines), fs=100)


@pytest.mark.parametrize("frame", [EEG, EEG.round().astype(int)], ids=["floats", "integers"])
@pytest.mark.parametrize(
    ("stray_cell", "row_count"), [("", 1), ("7", 1), ("7.5", 1), ("7", 4), ("", 10)]
)
def test_stray_cell_within_row_is_rejected(frame, stray_cell, row_count, open_text):
    lines = frame.to_csv(index=False).splitlines(keepends=True)
    for index in range(40, 40 + row_count):
        lines[index] = lines[index].replace(",", f",{stray_cell},", 1)
    with pytest.raises(InputError, match="line 41 has 4 cells"):
        open_text("".join(lines), fs=100)


@pytest.mark.parametrize(
    ("frame", "marker", "step"),
    [(EEG, "1", 100), (EEG.round().astype(int), "blink", 100), (EEG.round().astype(int), "1", 10)],
)
def test_marker_that_is_unlike_last_column_or_recurs_is_ignored(frame, marker, step, open_text):
    lines = frame.to_csv(index=False).splitlines()
    lines[30::step] = [f"{line},{marker}" for line in lines[30::step]]
    recording = open_text("\n".join(lines) + "\n", fs=100)
    np.testing.assert_array_equal(read_all_samples(recording), frame)


def test_estimate_raises_only_errors_of_whole_table(tmp_path, monkeypatch):
    monkeypatch.setattr(sample_table_parser, "BLOCK_BYTES", 2000)
    frame = pd.concat([EEG] * 10, ignore_index=True)
    frame.loc[(frame.index < 400) | (frame.index > 800), "Cz"] = np.nan
    frame[["Fz", "Cz"]].to_csv(tmp_path / "x.csv", index=False)
    with preview_tables():
        assert open_recording(tmp_path / "x.csv", fs=100).channels == ("Fz",)
    job = {"kind": "sweep", "files": [str(tmp_path / "x.csv")], "fs": 100, "epoch": 100}
    assert estimate(job | {"reference": "average"}).blocks == 1
    with pytest.raises(InputError, match="no channel 'Oz'"):
        estimate(job | {"channels": ["Oz"]})
