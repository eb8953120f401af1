"""EDF, EDF+ and BDF files."""

import hashlib
import re
import tracemalloc
from datetime import date, time

import edfio
import numpy as np
import pytest

from simlab.core.errors import InputError
from simlab.io import open_recording
from tests.support.sample_data import (
    CHANNELS,
    NOON,
    SIGNAL,
    read_as_worker,
)


def write_edf(path, data=SIGNAL, **options):
    """Write four EEG channels and four that differ from them, and return the EEG's values."""
    file_class = edfio.Bdf if path.suffix == ".bdf" else edfio.Edf
    signal_class = edfio.BdfSignal if path.suffix == ".bdf" else edfio.EdfSignal

    def make_signal(label, values, fs=100, unit="uV"):
        return signal_class(np.ascontiguousarray(values), fs, label=label, physical_dimension=unit)

    signals = [
        make_signal(f"EEG {name}", values) for name, values in zip(CHANNELS, data.T, strict=True)
    ]
    signals += [
        make_signal("EEG T3", data[:, 0] / 1000, unit="mV"),
        make_signal("EEG T4", data[::2, 0], fs=50),
        make_signal("EOG left", data[:, 1]),
        make_signal("Light", data[:, 2]),
    ]
    file_class(signals, **options).write(path)
    return np.array([signal.data for signal in signals[:4]]).T


@pytest.mark.parametrize("name", ["a.edf", "a.bdf"])
def test_default_channels_share_type_unit_and_rate(name, tmp_path):
    path = tmp_path / name
    expected = write_edf(path)
    recording = open_recording(path)
    assert (recording.fs, recording.unit, recording.clock) == (100, "µV", None)
    assert list(recording.left_out) == ["EEG T3", "EEG T4", "EOG left", "Light"]
    assert recording.inputs == {str(path): hashlib.sha256(path.read_bytes()).hexdigest()}
    np.testing.assert_allclose(read_as_worker(recording), expected, atol=1e-9)
    converted = read_as_worker(open_recording(path, channels=["fz", "T3"]))
    np.testing.assert_allclose(converted[:, 0], converted[:, 1], atol=0.01)
    assert open_recording(path, channels=["T4"]).samples == 500
    with pytest.raises(InputError, match="one rate"):
        open_recording(path, channels=["Fz", "T4"])


@pytest.mark.parametrize("name", ["a.edf", "a.bdf"])
def test_discontinuous_file_has_gaps_and_truncated_record_is_dropped(name, tmp_path):
    start = {"recording": edfio.Recording(startdate=date(2021, 8, 14)), "starttime": time(12)}
    path = tmp_path / name
    stored = write_edf(path, annotations=[], **start)
    content = path.read_bytes().replace(b"DF+C", b"DF+D")
    for old, new in ((b"8", b"9"), (b"7", b"8")):
        content = content.replace(b"+%b\x14\x14" % old, b"+%b\x14\x14" % new)
    path.write_bytes(content[:-100])
    recording = open_recording(path)
    assert recording.clock == NOON
    assert "truncated" in recording.notes[0]
    expected = np.insert(stored[:900], [700] * 100, np.nan, axis=0)
    np.testing.assert_allclose(read_as_worker(recording), expected, atol=1e-9)


@pytest.mark.parametrize("fill", [0, SIGNAL[899]], ids=["zeros", "last sample"])
def test_padding_is_trimmed_exactly(fill, tmp_path):
    data = SIGNAL.copy()
    data[900:] = fill
    write_edf(tmp_path / "a.edf", data)
    assert open_recording(tmp_path / "a.edf").samples == 900


def test_reading_range_of_large_bdf_uses_little_memory(tmp_path):
    path = tmp_path / "a.bdf"
    write_edf(path)
    with path.open("ab") as file:
        file.write(path.read_bytes()[256 * 9 :] * 1000)
    tracemalloc.start()
    open_recording(path).read(500_000, 501_000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < path.stat().st_size / 10


def get_missing_samples(recording):
    return np.flatnonzero(np.isnan(read_as_worker(recording)).any(axis=1)).tolist()


@pytest.mark.parametrize("name", ["a.edf", "a.bdf"])
@pytest.mark.parametrize("microseconds", [0, 250_000])
def test_annotations_give_the_gaps_and_joints_of_a_fif_file(name, microseconds, tmp_path):
    mne = pytest.importorskip("mne")
    annotations = [
        edfio.EdfAnnotation(2, 1.5, "BAD_blink"),
        edfio.EdfAnnotation(3, 1, "bad müsli"),
        edfio.EdfAnnotation(5, 1, "eyes shut"),
        edfio.EdfAnnotation(7, 0, "BAD boundary"),
        edfio.EdfAnnotation(9, 0, "BAD_pop"),
    ]
    write_edf(tmp_path / name, annotations=annotations, starttime=time(12, 0, 0, microseconds))
    raw = mne.io.RawArray(SIGNAL.T, mne.create_info(4, 100, "eeg"), verbose="error")
    raw.set_annotations(mne.Annotations(*zip(*annotations, strict=True)))
    raw.save(tmp_path / "a_raw.fif", verbose="error")
    for recording in map(open_recording, (tmp_path / name, tmp_path / "a_raw.fif")):
        assert get_missing_samples(recording) == [*range(200, 400), 900]
        assert recording.joints == (700,)


def test_bad_annotation_after_a_pause_is_placed_by_time(tmp_path):
    path = tmp_path / "a.edf"
    stored = write_edf(path, annotations=[edfio.EdfAnnotation(9.5, 0.25, "BAD")])
    content = path.read_bytes().replace(b"DF+C", b"DF+D")
    path.write_bytes(content.replace(b"+9\x14\x14\0+9.5\x15", b"+11\x14\x14\0+11\x15"))
    recording = open_recording(path)
    assert recording.joints == (1100,)
    assert get_missing_samples(recording) == list(range(900, 1125))
    np.testing.assert_allclose(recording.read(1125, 1200), stored[925:], atol=1e-9)


HEADER_EDITS = {
    "a date as the version": lambda header: b"20160817" + header[8:],
    "NUL padding": lambda header: re.sub(rb"  +", lambda pad: bytes(len(pad[0])), header),
    "decimal commas": lambda header: header[:256] + header[256:].replace(b".", b","),
    "decimal digital range": lambda header: re.sub(rb"(3276[78]|8388607) ", rb"\1.", header),
    "no date": lambda header: header[:168] + b"??.??.??" + header[176:],
    "Shift JIS unit": lambda header: header.replace(b"uV ", b"\x83\xcaV"),
}


@pytest.mark.parametrize("name", ["a.edf", "a.bdf"])
@pytest.mark.parametrize("edit_header", HEADER_EDITS.values(), ids=HEADER_EDITS)
def test_nonstandard_header_gives_the_same_recording(name, edit_header, tmp_path):
    path = tmp_path / name
    expected = write_edf(path)
    header, records = path.read_bytes()[: 256 * 9], path.read_bytes()[256 * 9 :]
    assert edit_header(header) != header
    path.write_bytes(edit_header(header) + records)
    recording = open_recording(path)
    assert (recording.fs, recording.unit, recording.channels[0]) == (100, "µV", "EEG Fz")
    np.testing.assert_allclose(read_as_worker(recording), expected, atol=1e-9)


def test_zero_record_duration_needs_fs(tmp_path):
    path = tmp_path / "a.edf"
    write_edf(path)
    path.write_bytes(path.read_bytes()[:244] + b"0" + path.read_bytes()[245:])
    with pytest.raises(InputError, match="--fs"):
        open_recording(path)
    assert open_recording(path, fs=200).fs == 200
