"""MATLAB's .mat files."""

import pickle

import numpy as np
import pytest
import scipy.io

from simlab.core.errors import InputError
from simlab.io import open_recording
from tests.support.sample_data import CHANNELS, SIGNAL, read_as_worker

LABELS = np.array(CHANNELS, object)


def make_cell(*arrays):
    cell = np.empty(len(arrays), object)
    cell[:] = list(arrays)
    return cell


def open_variables(directory, variables, **options):
    scipy.io.savemat(directory / "a.mat", variables)
    return open_recording(directory / "a.mat", **options)


@pytest.mark.parametrize(
    "variables",
    [
        {"data": SIGNAL.T, "fs": 100.0, "labels": LABELS},
        {"rest": SIGNAL, "Fs": np.uint8(100), "ch_names": list(CHANNELS), "t": np.arange(1000)},
        {"s": {"eeg": SIGNAL, "events": np.eye(3), "channels": LABELS}, "sampling_rate": 100},
    ],
)
def test_matrix_is_found_with_its_rate_and_labels(variables, tmp_path):
    recording = open_variables(tmp_path, variables)
    assert (recording.fs, recording.channels, recording.joints) == (100, CHANNELS, ())
    np.testing.assert_array_equal(read_as_worker(recording), SIGNAL)


def test_fieldtrip_trials_are_joined_at_their_own_rate(tmp_path):
    fields = {
        "trial": make_cell(SIGNAL[:3].T, SIGNAL[3:].T),
        "label": LABELS,
        "fsample": 100,
        "hdr": {"Fs": 500},
        "sampleinfo": [[1, 3], [11, 1007]],
    }
    recording = open_variables(tmp_path, {"data": fields})
    assert (recording.fs, recording.channels, recording.joints) == (100, CHANNELS, (3,))
    np.testing.assert_array_equal(read_as_worker(recording), SIGNAL)


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"open": SIGNAL, "shut": SIGNAL, "fs": 100}, "several matrices: open, shut"),
        ({"fs": 100}, "no matrix, only fs"),
        ({"data": SIGNAL}, "--fs"),
        ({"data": SIGNAL, "fs": 100, "srate": 250}, "fs = 100, srate = 250"),
        ({"data": SIGNAL.reshape(5, 200, 4), "fs": 100}, "ambiguous"),
    ],
)
def test_ambiguous_file_is_refused(variables, message, tmp_path):
    with pytest.raises(InputError, match=message):
        open_variables(tmp_path, variables)


def test_version_7_3_is_refused_with_the_remedy(tmp_path):
    (tmp_path / "a.mat").write_bytes(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    with pytest.raises(InputError, match=r"v7\.3.*'-v7'"):
        open_recording(tmp_path / "a.mat")


def test_worker_refuses_a_file_that_has_changed(tmp_path):
    pickled = pickle.dumps(open_variables(tmp_path, {"data": SIGNAL, "fs": 100}))
    assert len(pickled) < SIGNAL.nbytes / 10
    scipy.io.savemat(tmp_path / "a.mat", {"data": -SIGNAL, "fs": 100})
    with pytest.raises(InputError, match="has changed"):
        pickle.loads(pickled).read(0, 10)
