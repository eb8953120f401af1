"""Joints and bad intervals, from annotations and from epoched data in memory."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from simlab.core.errors import InputError
from simlab.recordings.adapters.annotations import Annotation, apply_annotations
from simlab.recordings.adapters.arrays import make_array_source
from simlab.recordings.recording import Recording
from simlab.recordings.row_map import RowMap
from tests.support.sample_data import CHANNELS, SIGNAL, convert_object, read_as_worker


@pytest.fixture
def mne():
    return pytest.importorskip("mne")


@pytest.fixture
def raw(mne):
    info = mne.create_info(list(CHANNELS), 100, "eeg")
    return mne.io.RawArray(SIGNAL.T.copy(), info, verbose="error")


@given(st.sets(st.integers(1, 99)), st.integers(1, 9), st.integers(2, 6), st.integers(1, 4))
def test_mask_keeps_the_whole_rows_of_the_longest_part(joints, hop, row_count, scale):
    recording = Recording(np.empty, ("Fz",), 100, fs=1, joints=tuple(sorted(joints)))
    part_indices = np.cumsum([sample in joints for sample in range(100)])
    starts = range(3, 100 - row_count * scale, hop)
    expected = []
    for start in starts:
        epoch = part_indices[start : start + row_count * scale]
        is_in_longest = epoch == np.bincount(epoch).argmax()
        expected.append(is_in_longest.reshape(row_count, scale).all(axis=1))
    mask = recording.mask_continuous_rows(starts, row_count, scale)
    if np.all(expected):
        assert mask is None
    else:
        np.testing.assert_array_equal(mask, expected)


@given(
    st.sets(st.integers(1, 40)),
    st.lists(st.tuples(st.integers(-5, 45), st.integers(1, 9)), min_size=1),
)
def test_bad_annotations_add_to_existing_gaps(later_samples, intervals):
    samples = [0, *sorted(later_samples)]
    rows = SIGNAL[: len(samples)]
    source = replace(make_array_source("x", rows), row_map=RowMap.from_sample_indices("x", samples))
    annotations = [Annotation(start / 10, length / 10, "BAD") for start, length in intervals]
    row_map = apply_annotations(source, annotations, fs=10).row_map
    expected = np.full((samples[-1] + 1, 4), np.nan)
    expected[samples] = rows
    for start, length in intervals:
        expected[max(start, 0) : max(start + length, 0)] = np.nan
    np.testing.assert_array_equal(row_map.read(lambda a, b: rows[a:b], 0, 99), expected)


def test_concatenated_raws_have_a_joint_and_lose_no_sample(mne, raw):
    recording = convert_object(mne.concatenate_raws([raw.copy(), raw], verbose="error"))
    assert recording.joints == (1000,)
    np.testing.assert_array_equal(read_as_worker(recording), np.r_[SIGNAL, SIGNAL])


def test_epoched_array_is_concatenated_with_joints():
    epochs = SIGNAL.reshape(5, 200, 4)
    recording = convert_object(epochs, fs=100, exclude=["1"])
    assert recording.joints == (200, 400, 600, 800)
    np.testing.assert_array_equal(read_as_worker(recording), SIGNAL[:, [0, 2, 3]])
    with pytest.raises(InputError, match=r"transpose\(0, 2, 1\)"):
        convert_object(epochs.transpose(0, 2, 1), fs=100)


@pytest.mark.parametrize("preload", [False, True])
def test_mne_epochs_omit_rejected_epochs_and_are_not_modified(mne, raw, preload):
    raw.set_annotations(mne.Annotations([2.5], [0.1], ["BAD_blink"]))
    epochs = mne.make_fixed_length_epochs(raw, 2, preload=preload, verbose="error")
    events = epochs.events.copy()
    recording = convert_object(epochs)
    assert (recording.channels, recording.fs, recording.joints) == (CHANNELS, 100, (200, 400, 600))
    np.testing.assert_array_equal(read_as_worker(recording), np.r_[SIGNAL[:200], SIGNAL[400:]])
    np.testing.assert_array_equal(epochs.events, events)
