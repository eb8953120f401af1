"""Inference of the sampling rate and the gaps from a DataFrame's time column."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from simlab.core.errors import InputError
from simlab.recordings.adapters.conversion import as_recording
from simlab.recordings.inference.column_roles import describe_columns
from simlab.recordings.options import ReadOptions


@given(
    fs=st.sampled_from([1, 10, 128, 250, 256]),
    precision=st.sampled_from(["exact", "milliseconds", "jitter"]),
    gaps=st.lists(st.tuples(st.integers(1, 900), st.integers(1, 60)), max_size=6),
    split_row=st.integers(0, 1000),
)
def test_rows_map_to_their_sample_indices(fs, precision, gaps, split_row):
    rng = np.random.default_rng(split_row)
    samples, times = rng.normal(size=(1000, 2)), np.arange(1000) / fs
    for start, length in gaps:
        samples[start : start + length] = np.nan
    if precision == "jitter":
        times += rng.uniform(-0.15, 0.15, 1000) / fs
    frame = pd.DataFrame(samples).assign(
        seconds=times.round(3 if precision == "milliseconds" else 9)
    )
    recording = as_recording(frame.dropna().reset_index(drop=True), ReadOptions())
    assert recording.fs == fs
    np.testing.assert_array_equal(
        np.vstack([recording.read(0, split_row), recording.read(split_row, 1000)]), samples
    )


@pytest.mark.parametrize(
    "quantize", [np.floor, lambda t: np.ceil(t * 16 + 0.01) / 16], ids=["s", "bursts"]
)
def test_rows_with_repeated_timestamps_are_all_kept(quantize):
    samples = np.random.default_rng(0).normal(size=(256 * 20, 2))
    samples[256 * 8 : 256 * 11] = np.nan
    frame = pd.DataFrame(samples).assign(time=quantize(np.arange(len(samples)) / 256) + 1.6e9)
    recording = as_recording(frame.dropna().reset_index(drop=True), ReadOptions())
    assert recording.fs == 256
    np.testing.assert_array_equal(recording.read(0, recording.samples), samples)


def test_slow_wave_or_drift_is_not_time_column():
    steps = np.arange(120)
    noise = np.random.default_rng(0).normal(0, 900, (120, 3)).round(2)
    frame = pd.DataFrame(np.c_[np.sin(steps / 900), steps + noise[:, 0] / 500, noise + 1e9])
    frame[5] = (steps / 256).round(3)
    _, columns = describe_columns(frame, is_reg=False)
    assert [column.role for column in columns] == [None] * 5 + ["time"]
    assert as_recording(frame, ReadOptions(exclude=["0", "1"])).fs == 256


def make_frame(times, **columns):
    samples = np.random.default_rng(0).normal(size=(len(times), 2))
    return pd.DataFrame(samples, columns=["TP9", "TP10"]).assign(time=times, **columns)


def make_packet_times(style, fs, packet_rows, packet_count, seed):
    """Return Unix times, to the millisecond, of packets whose delay has an SD of 10 ms."""
    rng = np.random.default_rng(seed)
    offsets = np.arange(packet_rows)
    arrivals = np.arange(packet_count) * packet_rows / fs + rng.normal(0, 0.01, packet_count)
    if style == "spaced":
        return np.add.outer(arrivals, offsets / fs).ravel().round(3) + 1.6e9
    if style == "polled":
        arrivals = np.ceil(arrivals / 0.045) * 0.045
    max_step = {"shared": 0, "polled": 5e-4, "unpacked": 0.5 / fs}[style]
    unpacking = rng.uniform(max_step / 2, max_step, (packet_count, packet_rows)).cumsum(axis=1)
    return np.maximum.accumulate((arrivals[:, None] + unpacking).ravel()).round(3) + 1.6e9


@pytest.mark.parametrize("style", ["shared", "unpacked", "spaced", "polled"])
@pytest.mark.parametrize(("fs", "packet_rows"), [(256, 12), (250, 10), (128, 32)])
@pytest.mark.parametrize("lost_packets", [0, 20])
def test_packets_give_device_rate_and_only_true_gaps(style, fs, packet_rows, lost_packets):
    frame = make_frame(make_packet_times(style, fs, packet_rows, 400, seed=lost_packets))
    gap_start, gap_length = 150 * packet_rows, lost_packets * packet_rows
    frame = frame.drop(index=range(gap_start, gap_start + gap_length)).reset_index(drop=True)
    recording = as_recording(frame, ReadOptions())
    samples = recording.read(0, recording.samples)
    missing_indices = np.flatnonzero(np.isnan(samples[:, 0]))
    assert recording.fs == fs
    np.testing.assert_array_equal(np.delete(samples, missing_indices, 0), frame[["TP9", "TP10"]])
    np.testing.assert_array_equal(missing_indices, gap_start + np.arange(len(missing_indices)))
    assert len(missing_indices) == pytest.approx(gap_length, rel=0.03)


def test_single_lost_packets_leave_gaps():
    frame = make_frame(make_packet_times("shared", 256, 12, 600, seed=1))
    is_lost = np.isin(frame.index // 12, [100, 250, 290, 500])
    recording = as_recording(frame[~is_lost].reset_index(drop=True), ReadOptions())
    assert recording.fs == 256
    assert recording.notes[0].startswith("4 gaps")


def test_rate_within_bursts_is_refused_with_true_rate():
    frame = make_frame(make_packet_times("unpacked", 256, 12, 200, seed=0))
    with pytest.raises(InputError, match="sampled at 256 Hz"):
        as_recording(frame, ReadOptions(fs=1000))
    assert as_recording(frame, ReadOptions(fs=256)).samples == len(frame)


@pytest.mark.parametrize("pattern", ["trials", "random losses"])
def test_exact_times_with_many_gaps_are_not_packets(pattern):
    indices = np.arange(10_000)
    is_lost = np.random.default_rng(0).random(len(indices)) < 0.25
    indices = indices[indices % 250 < 100 if pattern == "trials" else ~is_lost]
    recording = as_recording(make_frame(indices / 250), ReadOptions())
    assert (recording.fs, recording.samples) == (250, np.ptp(indices) + 1)


@pytest.mark.parametrize("adjustment_seconds", [0.013, 0.1, 1])
def test_clock_that_steps_back_keeps_rows_in_order(adjustment_seconds):
    rows = np.arange(3000)
    frame = make_frame(rows / 250 - adjustment_seconds * (rows > 1700))
    recording = as_recording(frame, ReadOptions())
    assert recording.fs == 250
    np.testing.assert_array_equal(recording.read(0, recording.samples), frame[["TP9", "TP10"]])


@pytest.mark.parametrize(
    "rows",
    [np.r_[:1000, 1050:1100, 1000:1050, 1100:3000], np.r_[:1100, 1000:3000]],
    ids=["misplaced", "resent"],
)
def test_misplaced_and_resent_rows_are_not_clock_adjustments(rows):
    frame = make_frame(np.arange(3000) / 250)
    recording = as_recording(frame.iloc[rows].reset_index(drop=True), ReadOptions())
    np.testing.assert_array_equal(recording.read(0, recording.samples), frame[["TP9", "TP10"]])


def test_reversed_rows_with_jitter_are_read_forwards():
    frame = make_frame((np.arange(1500) + np.random.default_rng(1).normal(0, 2, 1500)) / 128)
    recording = as_recording(frame[::-1].reset_index(drop=True), ReadOptions())
    assert recording.fs == 128
    np.testing.assert_array_equal(recording.read(0, recording.samples), frame[["TP9", "TP10"]])


def test_seconds_and_milliseconds_columns_form_one_time():
    seconds, milliseconds = np.divmod(np.rint(np.arange(1280) / 0.128) + 55_000, 1000)
    frame = make_frame(seconds % 60, TIME_STAMP_ms=milliseconds)
    recording = as_recording(frame.rename(columns={"time": "TIME_STAMP_s"}), ReadOptions())
    assert (recording.fs, recording.samples) == (128, 1280)


@given(
    steps=st.lists(st.sampled_from([0, 0, 1e-6, 1e-3, 0.004, -0.004, 0.05, -1, 70, 86_000])),
    repeat_count=st.sampled_from([1, 2, 30]),
    fs=st.sampled_from([None, 1, 250]),
)
@example(steps=[0, -86_320, 10, 0, 0, 86_310, 0], repeat_count=1, fs=1)
@pytest.mark.filterwarnings("error")
def test_any_timestamps_give_recording_or_input_error(steps, repeat_count, fs):
    frame = make_frame(np.cumsum([0, *steps * repeat_count])).rename(columns={"time": "time (s)"})
    try:
        recording = as_recording(frame, ReadOptions(fs=fs))
    except InputError as error:
        assert " x" in f" {error}"  # noqa: PT017
    else:
        assert 0 < recording.fs < np.inf


def test_few_whole_seconds_give_no_rate():
    frame = make_frame(np.arange(300) // 256 + 1.6e9)
    with pytest.raises(InputError, match="too coarse or uneven"):
        as_recording(frame, ReadOptions())
    assert as_recording(frame, ReadOptions(fs=256)).samples == 300


def test_overlapping_exports_with_whole_seconds_are_refused():
    frame = make_frame(np.arange(2560) // 256 + 1.6e9)
    with pytest.raises(InputError, match="starts again"):
        as_recording(pd.concat([frame, frame[:500]], ignore_index=True), ReadOptions())


def test_finer_time_column_is_preferred_to_index_of_dates():
    frame = make_frame(np.arange(300) / 256)
    frame.index = pd.to_datetime(np.arange(300) // 256, unit="s")
    assert as_recording(frame, ReadOptions()).fs == 256
