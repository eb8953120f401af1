"""Arrays, pandas and xarray objects as recordings."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from simlab.core.errors import InputError
from simlab.recordings.adapters.conversion import as_recording
from simlab.recordings.column_names import infer_role_from_name
from simlab.recordings.options import ReadOptions
from simlab.recordings.row_map import RowMap
from tests.support.sample_data import (
    CHANNELS,
    DATA_ARRAY,
    NOON,
    SIGNAL,
    SUMS,
    convert_object,
    read_as_worker,
)


def test_valid_arrays_are_not_copied():
    assert np.shares_memory(convert_object(SIGNAL, fs=1).read(10, 20), SIGNAL)
    assert np.shares_memory(convert_object(SUMS, fs=1, bits=200).read(10, 20), SUMS)


def test_lazy_array_is_not_loaded_on_opening():
    class CountingArray:
        shape = (10**9, 4)
        dtype = SIGNAL.dtype
        chunks = None
        read_count = 0

        def __getitem__(self, rows):
            self.read_count += rows.stop - rows.start
            return SIGNAL[: rows.stop - rows.start]

    lazy_array = CountingArray()
    assert convert_object(lazy_array, fs=1).samples == 10**9
    assert lazy_array.read_count < 1000


def test_only_flat_columns_are_dropped_from_array():
    data = np.c_[
        np.arange(1000),
        np.full(1000, 3),
        SIGNAL[:, 0],
        np.full(1000, np.nan),
        np.arange(1000) > 998,
    ]
    recording = convert_object(data, fs=1)
    assert (recording.channels, recording.left_out) == (
        ("0", "2", "4"),
        {"1": "flat", "3": "empty"},
    )
    assert convert_object(np.zeros((9, 2)), fs=1).channels == ("0", "1")


@pytest.mark.parametrize(
    "convert",
    [
        lambda data: data,
        lambda data: data.T,
        lambda data: data.chunk(time=300),
        lambda data: data[::-1],
        lambda data: data.to_dataset(name="eeg"),
        lambda data: data.to_dataset("channel"),
        lambda data: data.to_pandas(),
        lambda data: data.to_pandas().convert_dtypes().tz_localize("UTC").tz_convert("Asia/Tokyo"),
        lambda data: data.to_pandas().reset_index().assign(subject="a"),
    ],
)
def test_labeled_objects_give_channels_rate_clock_and_gaps(convert):
    recording = convert_object(convert(DATA_ARRAY.drop_isel(time=range(300, 350))))
    assert (recording.channels, recording.fs, recording.clock) == (CHANNELS, 100, NOON)
    expected = SIGNAL.copy()
    expected[300:350] = np.nan
    np.testing.assert_array_equal(read_as_worker(recording), expected)


def test_masks_and_lists_mark_missing_values():
    masked = np.ma.masked_greater(SUMS, 110)
    np.testing.assert_array_equal(
        read_as_worker(convert_object(masked, fs=1, bits=200)), masked.filled(255)
    )
    np.testing.assert_array_equal(
        convert_object([[1, None], [2, 3], [3, 4]], fs=1).read(0, 1), [[1, np.nan]]
    )


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (SIGNAL, {"fs": None}, "--fs"),
        (SIGNAL, {"fs": 0}, "fs must be"),
        (SIGNAL[:, 0], {}, r"\(time, channel\)"),
        (SIGNAL * 1j, {}, "real"),
        ([[1, 2], [3]], {}, r"\(time, channel\)"),
        (SIGNAL[:0], {}, "no samples"),
        (SIGNAL.reshape(2, -1), {}, "transpose"),
        ("rest.edf", {}, "open_recording"),
        (DATA_ARRAY, {"fs": 128}, "sampled at 100 Hz"),
        (DATA_ARRAY, {"channels": ["Fz", "Pzz"]}, "Did you mean 'Pz'"),
        (DATA_ARRAY, {"channels": ["Fz", "fz"]}, "more than once"),
        (DATA_ARRAY, {"exclude": CHANNELS}, "no channels to use"),
        (SIGNAL, {"bits": 200}, "values"),
        (SUMS // 2, {"bits": 200}, "Check bits"),
        (SUMS, {"values": "counts"}, "values must be"),
        (np.r_[SUMS, [[1, 2, 255, 3]]].astype("u1"), {"bits": 200}, r"x\[1000, 2\] is 255"),
        (np.r_[SUMS, [[1, 2.5, 2, 3]]], {"bits": 200}, r"x\[1000, 1\] is 2.5"),
        (np.r_[SUMS, [[-1, 2, 2, 3]]], {"bits": 200}, r"x\[1000, 0\] is -1"),
    ],
)
def test_invalid_objects_and_options_are_rejected(data, options, message):
    with pytest.raises(InputError, match=message):
        read_as_worker(convert_object(data, **{"fs": 100} | options))


@given(
    bits=st.sampled_from([1, 2, 8, 200, 254, 1000]),
    representation=st.sampled_from(["sums", "frequencies", "centered", "z"]),
)
def test_sums_are_recovered_from_every_representation(bits, representation):
    sums = np.random.default_rng(bits).binomial(bits, 0.5, (300, 3))
    z = (sums - bits / 2) / (bits / 4) ** 0.5
    data = {
        "sums": sums,
        "frequencies": sums / bits,
        "centered": sums / bits - 0.5,
        "z": z.astype("f4"),
    }[representation]
    actual = convert_object(data, fs=1, bits=bits).read(0, 300)
    assert actual.dtype.kind == "u"
    np.testing.assert_array_equal(actual, sums)


def test_calibrated_z_scores_stay_unrounded():
    recording = convert_object(SIGNAL / 20, fs=1, values="z")
    np.testing.assert_allclose(read_as_worker(recording), 100 + SIGNAL / 20 * 50**0.5, rtol=1e-14)


def test_read_options_apply_to_recording_and_are_idempotent():
    options = ReadOptions(1, ["3", "1", "0"], ["0"], 200, "frequencies", "2021-08-14T14:00+02:00")
    converted = as_recording(convert_object(SUMS / 200, fs=1), options)
    for recording in (converted, as_recording(converted, options)):
        assert (recording.channels, recording.clock) == (("3", "1"), NOON)
        np.testing.assert_array_equal(read_as_worker(recording), SUMS[:, [3, 1]])
    for conflicting_options in ({"fs": 2}, {"bits": 100}):
        with pytest.raises(InputError, match="Leave out"):
            convert_object(converted, **conflicting_options)


@given(st.lists(st.tuples(st.integers(-9, 1010), st.integers(1, 300)), max_size=5))
def test_overlapping_gaps_mask_exactly_their_rows(gaps):
    expected = SIGNAL.copy()
    for start, length in gaps:
        expected[max(0, start) : max(0, start + length)] = np.nan
    row_map = RowMap.from_gaps(1000, [(start, start + length) for start, length in gaps])
    chunks = [
        row_map.read(lambda start, stop: SIGNAL[start:stop], row, row + 125)
        for row in range(0, 1000, 125)
    ]
    np.testing.assert_array_equal(np.vstack(chunks), expected)


def test_column_names_distinguish_signals_from_other_roles():
    signals = (
        "EEG Fp1-REF|T3|A1|C3-M2|Fp1.|E1|N1|TP9|ch 1|EXG Channel 0|egg_37|1004|Temporal|RAW_AF7"
    )
    assert [name for name in signals.split("|") if infer_role_from_name(name)] == []
    other_names = (
        "Status|STI 014|HEOG|EOG left|E1-M2|EEG EKG1-REF|Chin1|AccX|Sample Index|time_ms|label"
    )
    assert [name for name in other_names.split("|") if not infer_role_from_name(name)] == []
