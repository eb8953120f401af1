"""Projectors, EEGLAB, BrainVision's markers and both kinds of .cnt file."""

import pickle
import struct

import numpy as np
import pytest
import scipy.io

from simlab.core.errors import InputError
from simlab.descriptors import sweep
from simlab.io import open_recording, reader_dispatch
from tests.support.sample_data import CHANNELS, SIGNAL, convert_object, read_as_worker

mne = pytest.importorskip("mne")

COUNTS = np.rint(SIGNAL * 10).astype(int)


def test_unapplied_projector_is_applied_to_a_copy(tmp_path):
    info = mne.create_info(list(CHANNELS), 100, "eeg")
    raw = mne.io.RawArray(SIGNAL.T.copy(), info, verbose="error")
    raw.info["bads"] = ["Oz"]
    raw.set_eeg_reference(projection=True, verbose="error")
    raw.save(tmp_path / "a_raw.fif", fmt="double", verbose="error")
    epochs = mne.make_fixed_length_epochs(raw, 2, preload=True, proj=False, verbose="error")
    expected = SIGNAL[:, :3] - SIGNAL[:, :3].mean(axis=1, keepdims=True)
    for recording in (*map(convert_object, (raw, epochs)), open_recording(tmp_path / "a_raw.fif")):
        assert "projectors were applied" in recording.notes[0]
        np.testing.assert_allclose(read_as_worker(recording), expected, atol=1e-5)
    np.testing.assert_array_equal(raw.get_data().T, SIGNAL)
    np.testing.assert_array_equal(np.hstack(epochs.get_data()).T, SIGNAL)


def test_epochs_file_opens(tmp_path):
    info = mne.create_info(list(CHANNELS), 100, "eeg")
    epochs = mne.EpochsArray(SIGNAL.reshape(5, 200, 4).transpose(0, 2, 1), info, verbose="error")
    epochs.save(tmp_path / "a-epo.fif", fmt="double", verbose="error")
    recording = open_recording(tmp_path / "a-epo.fif")
    assert recording.joints == (200, 400, 600, 800)
    np.testing.assert_array_equal(read_as_worker(recording), SIGNAL)


def write_eeglab(path, data, has_fdt=False, **fields):
    """Write (channel, time) or (channel, time, epoch) data."""
    trial_count = data.shape[2] if data.ndim == 3 else 1
    if has_fdt:
        data.astype("<f4").ravel("F").tofile(path.with_suffix(".fdt"))
    dataset = {
        "data": path.with_suffix(".fdt").name if has_fdt else data,
        "nbchan": 4.0,
        "pnts": float(data.shape[1]),
        "trials": float(trial_count),
        "srate": 100.0,
        "xmin": 0.0,
        "xmax": (data.shape[1] - 1) / 100,
        "chanlocs": np.array([(name,) for name in CHANNELS], [("labels", object)]),
    }
    scipy.io.savemat(path, {"EEG": dataset | fields})


@pytest.mark.parametrize("name", ["a.set", "a.mat"])
@pytest.mark.parametrize("has_fdt", [False, True])
def test_epoched_eeglab_file_has_joints_and_checksums(name, has_fdt, tmp_path):
    write_eeglab(tmp_path / name, SIGNAL.reshape(5, 200, 4).T, has_fdt)
    recording = open_recording(tmp_path / name)
    assert (recording.channels, recording.unit) == (CHANNELS, "µV")
    assert recording.joints == (200, 400, 600, 800)
    assert set(recording.inputs) == set(map(str, tmp_path.iterdir()))
    assert len(pickle.dumps(recording)) < SIGNAL.nbytes / 10
    np.testing.assert_allclose(read_as_worker(recording), SIGNAL, rtol=1e-6)


@pytest.mark.parametrize(
    ("event_type", "joint"), [("boundary", 450), ("boundary", 451), (-99, 450)]
)
def test_no_epoch_spans_an_eeglab_boundary(event_type, joint, tmp_path):
    data = SIGNAL.copy()
    data[joint:] += 500
    event = {"type": event_type, "latency": joint + 0.5, "duration": 5000.0}
    write_eeglab(tmp_path / "a.set", data.T, event=event)
    recording = open_recording(tmp_path / "a.set")
    assert recording.joints == (joint,)
    np.testing.assert_allclose(read_as_worker(recording), data)
    assert sweep(recording, epoch=200).sigma.max() < 1.1 * SIGNAL.std()


@pytest.mark.parametrize(
    ("entry", "marker_name"),
    [
        (b"MarkerFile=m.vmrk", "m.vmrk"),
        (b"MarkerFile = m.vmrk ", "m.vmrk"),
        (b"MarkerFile=m\xfc.vmrk", "mü.vmrk"),
        (b"MarkerFile=renamed.vmrk", "a.vmrk"),
    ],
)
def test_brainvision_marker_file_is_applied_and_has_a_checksum(entry, marker_name, tmp_path):
    SIGNAL[:, :2].astype("<f4").tofile(tmp_path / "a.eeg")
    (tmp_path / "a.vhdr").write_bytes(
        b"Brain Vision Data Exchange Header File Version 1.0\n[Common Infos]\nCodepage=ANSI\n"
        b"DataFile=a.eeg\n%b\nDataFormat=BINARY\nDataOrientation=MULTIPLEXED\nNumberOfChannels=2\n"
        b"SamplingInterval=10000\n[Binary Infos]\nBinaryFormat=IEEE_FLOAT_32\n[Channel Infos]\n"
        b"Ch1=Fz,,1,uV\nCh2=Cz,,1,uV\n" % entry
    )
    assert "marker file is missing" in open_recording(tmp_path / "a.vhdr").notes[0]
    (tmp_path / marker_name).write_text(
        "Brain Vision Data Exchange Marker File, Version 1.0\n[Marker Infos]\n"
        "Mk1=New Segment,,1,1,0\nMk2=Comment,BAD_blink,101,50,0\nMk3=New Segment,,501,1,0\n"
    )
    recording = open_recording(tmp_path / "a.vhdr")
    assert set(recording.inputs) == set(map(str, tmp_path.iterdir()))
    assert recording.joints == (500,)
    assert np.flatnonzero(np.isnan(recording.read(0, 1000)[:, 0])).tolist() == [*range(100, 150)]


@pytest.mark.parametrize("dtype", ["<i2", "<i4"])
@pytest.mark.parametrize("declared_count", [1000, 77])
def test_neuroscan_file_opens_even_with_a_wrong_sample_count(dtype, declared_count, tmp_path):
    header, samples = bytearray(900 + 75 * 4), COUNTS.astype(dtype).tobytes()
    struct.pack_into("<H4xH", header, 370, 4, 100)
    struct.pack_into("<i18xi", header, 864, declared_count, len(header) + len(samples))
    for index, name in enumerate(CHANNELS):
        position = np.cos(index), np.sin(index)
        fields = name.encode(), *position, 204.8, 0.1  # 0.1 µV for each count
        struct.pack_into("<10s9x2f32xf8xf", header, 900 + 75 * index, *fields)
    (tmp_path / "a.cnt").write_bytes(header + samples + struct.pack("<Bll", 2, 0, 0))
    recording = open_recording(tmp_path / "a.cnt")
    assert (recording.channels, recording.fs, recording.unit) == (CHANNELS, 100, "µV")
    np.testing.assert_allclose(read_as_worker(recording), COUNTS / 10, rtol=1e-6)


def test_ant_file_without_a_patient_record_opens(tmp_path):
    pytest.importorskip("antio")

    def encode_chunk(name, content):
        return name + struct.pack("<I", len(content)) + content + bytes(len(content) % 2)

    description = "[Sampling Rate]\n100\n[Samples]\n1000\n[Channels]\n4\n[Basic Channel Data]\n"
    description += "".join(f"{name} 1 0.1 uV\n" for name in CHANNELS)
    # One block for each channel, in which the byte 0x80 marks uncompressed 32-bit samples.
    blocks = b"".join(b"\x80" + counts.astype(">i4").tobytes() for counts in COUNTS.T)
    samples = encode_chunk(b"chan", struct.pack("<4h", 0, 1, 2, 3)) + encode_chunk(b"data", blocks)
    samples += encode_chunk(b"ep  ", struct.pack("<2i", 1000, 0))
    content = encode_chunk(b"LIST", b"raw3" + samples) + encode_chunk(b"eeph", description.encode())
    (tmp_path / "a.cnt").write_bytes(encode_chunk(b"RIFF", b"CNT " + content))
    recording = open_recording(tmp_path / "a.cnt")
    assert (recording.channels, recording.fs, recording.unit) == (CHANNELS, 100, "µV")
    np.testing.assert_allclose(read_as_worker(recording), COUNTS / 10, rtol=1e-6)


def test_every_suffix_that_goes_to_mne_has_a_reader_there():
    assert set(reader_dispatch._MNE_SUFFIXES) <= set(mne.io._read_raw._get_supported())


@pytest.mark.parametrize("name", ["a.egi", "a.raw", "a.ns5"])
def test_format_without_a_reader_is_refused_with_the_remedy(name, tmp_path):
    (tmp_path / name).write_bytes(bytes(99))
    with pytest.raises(InputError, match=r"does not read.*Save the samples as"):
        open_recording(tmp_path / name)
