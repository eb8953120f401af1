"""XDF files."""

import struct

import numpy as np
import pytest

from simlab.core.errors import InputError
from simlab.io import open_recording
from tests.support.sample_data import CHANNELS, SIGNAL, read_as_worker

pytest.importorskip("pyxdf")

TIMES = 5000 + np.arange(1000) / 100


def encode_chunk(tag, content):
    return struct.pack("<BIH", 4, len(content) + 2, tag) + content


def encode_stream(stream_id, name, stream_type, values, times=TIMES, fs=100, types=()):
    channels = "".join(
        f"<channel><label>{label}</label><type>{text}</type><unit>microvolts</unit></channel>"
        for label, text in zip(CHANNELS, types, strict=False)
    )
    header = (
        f"<info><name>{name}</name><type>{stream_type}</type><nominal_srate>{fs}</nominal_srate>"
        f"<channel_count>{values.shape[1]}</channel_count><channel_format>double64</channel_format>"
        f"<desc><channels>{channels}</channels></desc></info>"
    )
    samples = b"".join(b"\x08" + row.tobytes() for row in np.c_[times, values].astype("<f8"))
    prefix = struct.pack("<I", stream_id)
    samples = struct.pack("<BI", 4, len(values)) + samples
    return encode_chunk(2, prefix + header.encode()) + encode_chunk(3, prefix + samples)


def write_xdf(directory, *streams):
    file_header = encode_chunk(1, b"<info><version>1.0</version></info>")
    (directory / "a.xdf").write_bytes(b"XDF:" + file_header + b"".join(streams))
    return directory / "a.xdf"


def test_eeg_stream_has_its_nominal_rate_declared_types_and_gaps(tmp_path):
    kept = np.r_[:300, 330:1000]
    times = TIMES * 1.0003 + np.random.default_rng(0).normal(0, 5e-4, 1000)
    eeg = encode_stream(2, "Amp", "EEG", SIGNAL[kept], times[kept], types=["EEG"] * 3 + ["MISC"])
    recording = open_recording(write_xdf(tmp_path, encode_stream(1, "Head", "ACC", -SIGNAL), eeg))
    assert (recording.fs, recording.unit, recording.channels) == (100, "µV", CHANNELS[:3])
    assert recording.left_out == {"Oz": "auxiliary", "stream Head": "another stream"}
    expected = SIGNAL[:, :3].copy()
    expected[300:330] = np.nan
    np.testing.assert_array_equal(read_as_worker(recording), expected)


def test_one_of_several_eeg_streams_is_chosen_by_excluding_the_others(tmp_path):
    streams = encode_stream(1, "Amp", "EEG", -SIGNAL), encode_stream(2, "Amp", "EEG", SIGNAL)
    path = write_xdf(tmp_path, *streams)
    with pytest.raises(InputError, match='--exclude "stream Amp#2"'):
        open_recording(path)
    recording = open_recording(path, exclude=["stream Amp"])
    np.testing.assert_array_equal(read_as_worker(recording), SIGNAL)


def test_timestamps_override_a_wrong_nominal_rate(tmp_path):
    recording = open_recording(write_xdf(tmp_path, encode_stream(1, "A", "EEG", SIGNAL, fs=128)))
    assert (recording.fs, recording.samples) == (100, 1000)
    assert "declares 128 Hz" in recording.notes[1]


@pytest.mark.parametrize("jitter_seconds", [0.01, 0.08, 0.3])
def test_jitter_changes_neither_order_nor_rate(jitter_seconds, tmp_path):
    times = TIMES + np.random.default_rng(1).uniform(0, jitter_seconds, 1000)
    times[500:] += 0.2  # 20 lost samples
    recording = open_recording(write_xdf(tmp_path, encode_stream(1, "A", "EEG", SIGNAL, times)))
    assert recording.fs == 100
    assert "no footer" in " ".join(recording.notes)
    samples = read_as_worker(recording)
    np.testing.assert_array_equal(samples[~np.isnan(samples[:, 0])], SIGNAL)


def test_file_with_only_events_is_refused(tmp_path):
    with pytest.raises(InputError, match="no stream with a sampling rate"):
        open_recording(write_xdf(tmp_path, encode_stream(1, "Keys", "Markers", SIGNAL, fs=0)))
