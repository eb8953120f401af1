"""`open_recording` on array stores, MNE's formats, real files and invalid files."""

import sys
from datetime import UTC, datetime

import numpy as np
import pytest
import zarr

from simlab.core.errors import InputError
from simlab.io import open_recording
from tests.support.paths import DATA_DIRECTORY
from tests.support.sample_data import (
    CHANNELS,
    DATA_ARRAY,
    NOON,
    SIGNAL,
    SUMS,
    convert_object,
    read_as_worker,
)


@pytest.fixture
def mne():
    return pytest.importorskip("mne")


@pytest.fixture
def eeg_directory():
    directory = DATA_DIRECTORY / "eeg"
    if not directory.exists():
        pytest.skip("the real EEG files are not part of the repository")
    return directory


def test_npy_and_zarr_give_samples_metadata_and_checksums(tmp_path):
    np.save(tmp_path / "a.npy", np.asfortranarray(SIGNAL).astype(">f8"))
    array = zarr.create_array(
        tmp_path / "a.zarr", data=SIGNAL, chunks=(300, 4), attributes={"fs": 100}
    )
    DATA_ARRAY.T.to_dataset(name="eeg").to_zarr(tmp_path / "b.zarr", zarr_format=2)
    for name, fs in (("a.npy", 100), ("a.zarr", None), ("b.zarr", None)):
        recording = open_recording(tmp_path / name, fs=fs)
        assert recording.fs == 100
        np.testing.assert_array_equal(read_as_worker(recording), SIGNAL)
    assert (recording.channels, recording.clock, recording.unit) == (CHANNELS, NOON, "µV")
    old_checksums = open_recording(tmp_path / "a.zarr").inputs
    array[500, 0] = 0
    assert open_recording(tmp_path / "a.zarr").inputs != old_checksums


@pytest.mark.parametrize(
    "suffix", ["edf", "npy", "vhdr", "fif", "set", "cnt", "mat", "xdf", "xlsx", "zarr/zarr.json"]
)
@pytest.mark.parametrize("content", [b"", b"0" * 999])
def test_corrupt_file_errors_name_the_file(suffix, content, tmp_path):
    name = f"a.{suffix}"
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=name[:5]):
        open_recording(tmp_path / name.split("/")[0], fs=1)


def test_zarr_path_is_not_parsed_as_a_url(tmp_path):
    for sign, name in ((1, "b"), (-1, "a")):
        DATA_ARRAY.copy(data=sign * SIGNAL).to_dataset(name="x").to_zarr(
            tmp_path / name, zarr_format=2
        )
    path = (tmp_path / "b").rename(tmp_path / "a#2")
    np.testing.assert_array_equal(read_as_worker(open_recording(path)), SIGNAL)


def test_epoched_npy_file_has_joints(tmp_path):
    np.save(tmp_path / "a.npy", SIGNAL.reshape(2, 500, 4))
    recording = open_recording(tmp_path / "a.npy", fs=100)
    assert recording.joints == (500,)
    np.testing.assert_array_equal(read_as_worker(recording), SIGNAL)


def test_missing_file_and_missing_mne_are_reported(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="No such file"):
        open_recording(tmp_path / "a.fif")
    (tmp_path / "a.fif").touch()
    monkeypatch.setitem(sys.modules, "mne", None)
    with pytest.raises(InputError, match=r'pip install ".\[mne\]"'):
        open_recording(tmp_path / "a.fif")


def test_read_options_apply_to_baskets(write_basket):
    recording = open_recording(write_basket(SUMS.astype(float)), exclude=[101], fs=1)
    np.testing.assert_array_equal(read_as_worker(recording), SUMS[:, [0, 2, 3]])
    with pytest.raises(InputError, match="hold bit sums"):
        open_recording(write_basket(SUMS.astype(float)), values="z")


def test_mne_raw_and_fif_file_give_same_recording(mne, tmp_path):
    info = mne.create_info([*CHANNELS, "eye", "box"], 100, ["eeg"] * 4 + ["eog", "stim"])
    raw = mne.io.RawArray(
        np.c_[SIGNAL, SIGNAL[:, :2]].T * 1e-6, info, first_samp=200, verbose="error"
    )
    raw.set_meas_date(datetime(2021, 8, 14, 11, 59, 58, tzinfo=UTC))
    raw.set_annotations(mne.Annotations([1, 5], [0.5, 1], ["BAD_ACQ_SKIP", "eyes shut"]))
    raw.info["bads"] = ["Cz"]
    expected = SIGNAL[:, [0, 2, 3]] * 1e-6
    expected[100:150] = np.nan
    raw.save(tmp_path / "a_raw.fif", fmt="double", buffer_size_sec=0.5, verbose="error")
    for recording in (convert_object(raw), open_recording(tmp_path / "a_raw.fif")):
        assert recording.left_out == {"Cz": "marked bad", "eye": "EOG", "box": "marker"}
        assert (recording.fs, recording.unit, recording.clock) == (100, "V", NOON)
        np.testing.assert_allclose(read_as_worker(recording), expected)
    with pytest.raises(InputError, match="continuous"):
        convert_object(mne.EvokedArray(SIGNAL.T, mne.create_info(4, 100), verbose="error"))


def test_real_brainvision_and_edf_exports_match(eeg_directory, mne):
    edf = open_recording(eeg_directory / "bv_export_edf+.edf")
    brainvision = open_recording(eeg_directory / "bv_export_bv_txt_bin_multi.dat")
    assert (
        edf.left_out
        == brainvision.left_out
        == {"M1": "flat", "M2": "flat", "HEOG": "EOG", "VEOG": "EOG"}
    )
    assert (edf.unit, brainvision.unit, len(brainvision.inputs)) == ("µV", "µV", 3)
    stored = np.fromfile(eeg_directory / "bv_export_bv_txt_bin_multi.dat", "<f4").reshape(-1, 34)
    stored = np.delete(stored, [12, 18, 32, 33], axis=1)
    np.testing.assert_allclose(read_as_worker(brainvision), stored, rtol=1e-12)
    # The export lost the last sample.
    np.testing.assert_allclose(read_as_worker(edf), stored[:-1], atol=1)


def test_real_bdf_matches_mne(eeg_directory, mne):
    recording = open_recording(eeg_directory / "biosemi.bdf")
    assert set(recording.left_out) == {"Status", "REOG", "LEOG", "IEOG", "EXG1", "EXG5", "EXG8"}
    raw = mne.io.read_raw_bdf(eeg_directory / "biosemi.bdf", verbose="error")
    expected = raw.get_data(list(recording.channels)).T * 1e6
    np.testing.assert_allclose(read_as_worker(recording), expected, atol=1e-8)


def test_real_openbci_log_matches_numpy(eeg_directory):
    expected = np.genfromtxt(
        eeg_directory / "openbci_sd.txt", delimiter=",", comments="%", skip_footer=1
    )
    recording = open_recording(eeg_directory / "openbci_sd.txt", fs=250)
    np.testing.assert_array_equal(read_as_worker(recording), expected[:, 1:])
