import itertools

import edfio
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from scipy import signal

from simlab.core.errors import InputError
from simlab.recordings.times import Window
from tests.support.paths import DATA_DIRECTORY
from tests.support.screening import (
    draw_normals,
    find_run_rows,
    get_missing_mask,
    make_screen,
    screen_array,
)


def find_flat_samples_slowly(values, min_length, joint_length):
    is_flat = np.zeros(values.shape, bool)
    for channel, column in enumerate(values.T):
        is_flat[find_run_rows(column, range(len(values)), min_length), channel] = True
    for start, window in enumerate(sliding_window_view(values, joint_length, axis=0)):
        is_complete = ~np.isnan(window).any(axis=1)
        if is_complete.sum() >= 4 and (window[is_complete] == window[is_complete, :1]).all():
            is_flat[start : start + joint_length, is_complete] = True
    return is_flat


@given(st.integers(0, 2**32), st.sampled_from([100, 250]), st.sampled_from([3, 4, 6]))
def test_flat_segments_match_reference_for_any_read_boundaries(seed, fs, channel_count):
    rng = np.random.default_rng(seed)
    values, min_length = rng.normal(size=(900, channel_count)), max(64, fs // 2)
    joint_length = {100: 8, 250: 15}[fs]
    for start in rng.integers(900, size=4):
        stop = start + min_length + rng.integers(-1, 2)
        values[start:stop, rng.integers(channel_count)] = start
    for start in rng.integers(900, size=8):
        values[start : start + joint_length + rng.integers(-1, 2)] = values[start]
    is_listed, bad = np.zeros(values.shape, bool), []
    if rng.random() < 0.5:
        values[rng.random(values.shape) < 0.005] = np.nan
        is_listed[200:600, 0], bad = True, [Window("0", 200 / fs, 600 / fs)]

    unlisted_values = np.where(is_listed, np.nan, values)
    is_flat = find_flat_samples_slowly(unlisted_values, min_length, joint_length)
    missing = is_flat | np.isnan(unlisted_values)
    masks = {"present": ~missing, "flat": is_flat, "listed": is_listed & ~np.isnan(values)}
    screen = make_screen(values, bits=None, fs=fs, bad=bad)
    for start, stop in itertools.pairwise([0, *sorted(rng.integers(900, size=5)), 900]):
        screened = screen.read(start, stop)
        np.testing.assert_array_equal(get_missing_mask(screened), missing[start:stop])
        expected_tally = {name: mask[start:stop].sum(axis=0) for name, mask in masks.items()}
        np.testing.assert_equal(screened.tally, expected_tally)


@pytest.mark.parametrize("dtype", [np.int16, np.float16, np.float32, np.float64])
def test_flat_channel_of_any_dtype_is_dropped_only_if_automatic(dtype):
    values = (draw_normals(300, 5) * 1000).astype(dtype)
    assert make_screen(values, bits=None).read(0, 300).missing is None
    values[:, 2] = 7
    _, tally = screen_array(values, bits=None)
    assert tally["flat"].tolist() == [0, 0, 300, 0, 0]
    assert make_screen(values, bits=None, automatic=False).read(0, 300).missing is None


@pytest.mark.parametrize("value", [np.inf, -np.inf, 1.1e100, -1e300])
def test_huge_value_is_rejected_unless_listed(value):
    values = draw_normals(300, 5) * 1e99
    values[200, 3] = value
    with pytest.raises(InputError, match=r"Channel 3 .* sample 200 \(2 s\)"):
        make_screen(values, bits=None, fs=100).read(150, 300)
    missing, _ = screen_array(values, bits=None, bad=[Window("3", 200, 201)])
    assert missing.sum() == 1


@pytest.mark.parametrize("fs", [512, 2048])
def test_coarsely_quantized_eeg_is_kept_and_its_padding_dropped(fs):
    eeg = signal.sosfilt(signal.butter(4, 30, fs=fs, output="sos"), draw_normals(20 * fs, 4), 0)
    values = np.rint(2 * eeg / eeg.std())
    padding_length = fs // 10
    values[-padding_length:] = 99
    missing, _ = screen_array(values, bits=None, fs=fs)
    assert missing[-padding_length:].all()
    assert not missing[:-padding_length].any()


def test_real_eeg_has_no_flat_segments():
    paths = sorted((DATA_DIRECTORY / "eeg/schizophrenia").glob("*.edf"))
    if not paths:
        pytest.skip("the real EEG is not part of the repository")
    for path in paths[::6]:
        signals = edfio.read_edf(path).signals
        values = np.stack([channel.digital for channel in signals], axis=1)
        missing, _ = screen_array(values, bits=None, fs=signals[0].sampling_frequency)
        assert not missing.any()
