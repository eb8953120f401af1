"""Selection of channels by declarations, names and values; and values that are not samples."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from simlab.core.errors import InputError
from simlab.io import open_recording
from simlab.recordings.adapters.conversion import as_recording
from simlab.recordings.adapters.dataframes import make_dataframe_source
from simlab.recordings.column_names import find_eeg_names, is_electrode
from simlab.recordings.declarations import Declarations, apply_declarations
from simlab.recordings.options import ReadOptions
from simlab.recordings.source import assemble_recording
from tests.support.sample_data import convert_object

ROW_COUNT = 1200
ROWS = np.arange(ROW_COUNT)
NOISE = np.random.default_rng(0).normal(size=(ROW_COUNT, 8))
EEG = (NOISE[:, :4] * [10, 15, 20, 40]).round(2)


def make_frame(*columns, names=None):
    return pd.DataFrame(np.column_stack(columns), columns=names)


def read_all_samples(recording):
    return recording.read(0, recording.samples)


def assemble_with_declarations(frame, **declared):
    source = make_dataframe_source("x", frame, ReadOptions(), fs=250)
    return assemble_recording(apply_declarations(source, Declarations(**declared)), ReadOptions())


@pytest.mark.parametrize(
    ("eeg_names", "other_names"),
    [
        ("RAW_TP9,RAW_AF7,RAW_AF8,RAW_TP10", "Delta_TP9,Alpha_AF7,Mellow,Heart_Rate"),
        ("EEG.AF3,EEG.T7,EEG.Pz,EEG.T8", "EEG.RawCq,POW.AF3.Alpha,MOT.Q0,CQ.AF3"),
        ("EEG Fp1-REF,EEG SP1-REF,EEG 31-REF,Cz", "EEG EKG1-REF,Position,POL X1,Light"),
        ("EXG Channel 0,EXG Channel 1,EXG Channel 2,EXG Channel 3", "a,b,c,d"),
        ("Fp1-F7,C3-M2,FCC3h,A1", "Fp1-alpha,attention,x,y"),
    ],
)
def test_electrode_names_decide_among_like_columns(eeg_names, other_names):
    names = f"{other_names},{eeg_names}".split(",")
    recording = convert_object(make_frame(20 * NOISE[:, 4:], EEG, names=names), fs=250)
    assert recording.channels == tuple(eeg_names.split(","))
    np.testing.assert_array_equal(read_all_samples(recording), EEG)


def test_every_site_of_mne_1005_montage_is_electrode():
    mne = pytest.importorskip("mne")
    for montage in mne.channels.get_builtin_montages():
        if montage.endswith("_1005"):
            names = mne.channels.make_standard_montage(montage).ch_names
            assert find_eeg_names(names) == set(names)
            assert all(map(is_electrode, names))
    assert "spherical_1005" in mne.channels.get_builtin_montages()


@pytest.mark.parametrize(
    "names",
    [
        [f"{bank}{number}" for bank in "ABCDEF" for number in range(1, 33)],
        [*(f"E{number}" for number in range(1, 129)), "Cz"],
        ["A1", "A2", "B1", "B2"],
    ],
    ids=["BioSemi", "EGI", "depth electrodes"],
)
def test_numbered_montages_are_used_whole(names):
    frame = make_frame(np.random.default_rng(0).normal(size=(300, len(names))), names=names)
    assert convert_object(frame, fs=250).channels == tuple(names)


def test_requested_channels_and_reg_devices_need_no_electrode_names():
    names = ["Fz", "Cz", "left", "right"]
    recording = convert_object(make_frame(EEG, names=names), fs=250, channels=names)
    assert as_recording(recording, ReadOptions()).channels == tuple(names)
    sums = np.random.default_rng(0).binomial(200, 0.5, (100, 4))
    assert convert_object(make_frame(sums, names=names), fs=1, bits=200).channels == tuple(names)


def test_electrode_under_two_prefixes_is_refused():
    frame = make_frame(EEG, names=["Fz", "Cz", "RAW_Fz", "RAW_Cz"])
    with pytest.raises(InputError, match="Fz and RAW_Fz are the same electrode"):
        convert_object(frame, fs=250)
    assert convert_object(frame, fs=250, exclude=["Fz", "Cz"]).channels == ("RAW_Fz", "RAW_Cz")


def test_declared_count_selects_columns_after_counter():
    frame = make_frame(np.zeros(ROW_COUNT), EEG * [1, 1, 1, 1000], 20 * NOISE[:, 4:])
    recording = assemble_with_declarations(frame, channel_count=4, has_leading_counter=True)
    assert recording.channels == ("1", "2", "3", "4")


def test_declared_types_units_and_bad_channels_override_names():
    recording = assemble_with_declarations(
        make_frame(EEG, names=["Fz", "Cz", "left", "Fp1"]),
        types={"Fz": "EEG", "cz": "EEG", "left": "EEG", "Fp1": "VEOG"},
        units={"Fz": "uV", "left": "microV"},
        bad_channels=["Cz"],
    )
    assert (recording.channels, recording.unit) == (("Fz", "left"), "µV")
    assert recording.left_out == {"Cz": "marked bad", "Fp1": "EOG"}


@pytest.mark.parametrize(
    ("declared", "message"),
    [({"fs": 500}, "side.json states 500 Hz"), ({"bad_channels": ["Oz"]}, "bad in side.json")],
)
def test_declarations_that_contradict_source_are_refused(declared, message):
    with pytest.raises(InputError, match=message):
        assemble_with_declarations(make_frame(EEG), origin="side.json", **declared)


@pytest.mark.parametrize(
    ("eeg", "other", "difference"),
    [
        (EEG, NOISE[:, 4] / 100, "over 20 times"),
        (EEG, np.rint(20 * NOISE[:, 4]), "only some hold integers"),
        (np.rint(EEG), np.random.default_rng(1).integers(0, 256, ROW_COUNT), "bytes"),
    ],
)
def test_unlike_unnamed_columns_are_refused_with_their_spreads(eeg, other, difference, tmp_path):
    np.save(tmp_path / "rest.npy", np.c_[eeg, other])
    with pytest.raises(InputError, match=rf"{difference}.* 3 \(SD 41.*--channels"):
        open_recording(tmp_path / "rest.npy", fs=250)
    assert len(open_recording(tmp_path / "rest.npy", fs=250, exclude=["4"]).channels) == 4
    assert len(open_recording(tmp_path / "rest.npy", fs=250, channels=["0", "4"]).channels) == 2


def test_offsets_artifacts_and_outages_do_not_separate_unnamed_columns():
    samples = EEG + np.array([-5758, 5407, -159_241, 0])
    samples[100:300, 0] += 5000 * NOISE[100:300, 4]
    samples[:900, 1], samples[300:, 2] = np.nan, -187_500
    assert convert_object(make_frame(samples), fs=250).left_out == {}


@pytest.mark.parametrize("between_readings", [0, np.nan, "held"])
def test_slower_sensor_is_left_out(between_readings):
    sensor = (20 * NOISE[ROWS // 10, 4]).round(2)
    if between_readings != "held":
        sensor[ROWS % 10 > 0] = between_readings
    recording = convert_object(make_frame(EEG, sensor), fs=250)
    assert recording.left_out == {"4": "sampled at a lower rate"}


@pytest.mark.parametrize(
    "cycle", [np.r_[0, np.arange(101, 201).repeat(2)], np.arange(0, 256, 2)], ids=["twice", "even"]
)
def test_packet_counter_is_left_out_and_reveals_lost_packets(cycle):
    frame = make_frame(np.resize(cycle, ROW_COUNT), np.rint(EEG))
    kept = frame.drop(index=range(507, 511)).reset_index(drop=True)
    recording = convert_object(kept, fs=200)
    expected = np.rint(EEG)
    expected[507:511] = np.nan
    assert recording.left_out == {"0": "counter"}
    np.testing.assert_array_equal(read_all_samples(recording), expected)


@pytest.mark.parametrize(
    "columns",
    [
        {"n": ROWS % 256},
        {"unix": 1.6e12 + 4 * ROWS},
        {"clock": pd.date_range("12:00", periods=ROW_COUNT, freq="4ms").strftime("%H:%M:%S.%f")},
    ],
    ids=["counter", "numeric time", "text time"],
)
def test_first_row_of_zeros_is_dropped(columns):
    frame = make_frame(EEG).assign(**columns)
    zeros = pd.DataFrame(0, index=[0], columns=frame.columns)
    recording = convert_object(pd.concat([zeros, frame], ignore_index=True), fs=250)
    np.testing.assert_array_equal(read_all_samples(recording), EEG)


def test_signal_that_starts_at_zero_keeps_first_row():
    frame = make_frame(EEG - EEG[0]).assign(time=ROWS / 250)
    np.testing.assert_array_equal(read_all_samples(convert_object(frame)), EEG - EEG[0])


@pytest.mark.parametrize("has_times", [False, True])
@pytest.mark.parametrize("event", [{"Elements": "/muse/elements/blink"}, {"Gyro_X": 0.25}])
def test_event_rows_are_dropped_and_missing_samples_kept(has_times, event):
    expected = EEG.copy()
    expected[600:610] = np.nan
    frame = make_frame(expected).assign(subject="a")
    frame = pd.concat([frame, pd.DataFrame(event, index=ROWS[::7] + 0.5)]).sort_index()
    frame = frame.assign(time=frame.index / 250) if has_times else frame
    recording = convert_object(frame.reset_index(drop=True), fs=250)
    np.testing.assert_array_equal(read_all_samples(recording), expected)


@given(
    code=st.sampled_from([-999, -9999, 9999, -999.9, -32_768, 1e30]),
    start=st.integers(0, ROW_COUNT - 1),
    length=st.sampled_from([1, 5, 800]),
    dtype=st.sampled_from(["f4", "f8"]),
)
def test_missing_value_codes_read_as_nan(code, start, length, dtype):
    samples = EEG.astype(dtype)
    expected = samples.copy()
    samples[start : start + length, 1], expected[start : start + length, 1] = code, np.nan
    recording = convert_object(make_frame(samples), fs=250)
    np.testing.assert_array_equal(read_all_samples(recording), expected)
    assert f"The code {code:g} is far from the values of 1," in recording.notes[0]


def test_values_that_equal_code_by_chance_are_kept():
    samples = np.rint(EEG + np.array([999, -9999, 0, 0]))
    samples[:600, 2] += np.r_[np.zeros(300), np.linspace(0, -1200, 300)].round()
    samples[550, 2] = -999  # within an artifact
    np.testing.assert_array_equal(
        read_all_samples(convert_object(make_frame(samples), fs=250)), samples
    )


def test_codes_in_reg_file_are_missing_trials(tmp_path):
    sums = np.random.default_rng(0).binomial(200, 0.5, (900, 3))
    sums[100:300, 2] = -999
    np.save(tmp_path / "sums.npy", sums)
    recording = pickle.loads(pickle.dumps(open_recording(tmp_path / "sums.npy", fs=1, bits=200)))
    np.testing.assert_array_equal(read_all_samples(recording), np.where(sums < 0, 255, sums))


@pytest.mark.parametrize(
    "names",
    [
        "Fp1,Fp2,F11,F7,Fz,F12,FT11,FT7,PO12,PO8,Cz",
        "C3A2,Fp1_A1,Fp2 - A2,O1(A1),O2/M1,P3.REF,C4',ch1_T7,Fz,Cz",
        "E1,E2,E3,E4,E5,Fz,Cz",
        "A1,A2,B1,B2,C1,C2,D1,D2,E1,E2,F1,F2",
        "L1,L2,L3,R1,R2,R3,T1,T2",
        "P1,P2,Q1,Q2",
        "Fp1,Fp2,Fz,C0,C1,C2",
    ],
)
def test_names_that_resemble_electrodes_leave_out_no_channel(names):
    names = names.split(",")
    values = np.random.default_rng(1).normal(size=(200, len(names)))
    assert convert_object(make_frame(values, names=names), fs=250).channels == tuple(names)


def test_few_numbered_inputs_beside_montage_are_left_out():
    assert find_eeg_names(["Fp1", "Fp2", "C3", "C4", "X1", "X2"]) == {"Fp1", "Fp2", "C3", "C4"}


@pytest.mark.parametrize("fill_value", [np.nan, 0, 99])
def test_bit_sum_of_99_is_data_in_device_that_is_seldom_working(fill_value, tmp_path):
    sums = np.random.default_rng(2).binomial(200, 0.5, (8000, 3)).astype(float)
    sums[:100, 1] = sums[900:, 1] = fill_value
    np.save(tmp_path / "sums.npy", sums)
    recording = open_recording(tmp_path / "sums.npy", fs=1, bits=200)
    np.testing.assert_array_equal(read_all_samples(recording)[100:900], sums[100:900])
    assert not any("counts as missing" in note for note in recording.notes)


def test_artifact_that_passes_through_code_is_kept():
    counts = (NOISE[:, :4] * 5 + 512).round()
    counts[500:504, 0] = 970, 999, 1023, 990
    np.testing.assert_array_equal(
        read_all_samples(convert_object(make_frame(counts), fs=1)), counts
    )


def test_annotated_dropout_stays_gap_in_table_without_times():
    frame = make_frame(EEG).assign(comment="")
    frame.iloc[500:700] = [*[np.nan] * 4, "signal lost"]
    expected = frame.iloc[:, :4]
    np.testing.assert_array_equal(read_all_samples(convert_object(frame, fs=250)), expected)


@pytest.mark.parametrize(
    ("fs", "trial_rows", "pause_rows"),
    [(250, 50, 50), (100, 20, 5), (250, 25, 200), (1000, 40, 20)],
)
def test_trials_with_regular_pauses_are_not_packets(fs, trial_rows, pause_rows):
    sample_indices = ROWS + ROWS // trial_rows * pause_rows
    recording = convert_object(make_frame(EEG).assign(time=sample_indices / fs))
    assert recording.fs == fs
    np.testing.assert_array_equal(read_all_samples(recording)[sample_indices], EEG)


@pytest.mark.parametrize("order", ["C", "F"])
def test_one_code_anywhere_in_long_file_is_found(order, tmp_path):
    values = np.tile(EEG.round().astype("i2"), (2100, 1))
    values[70_000, 2] = -9999  # between the batches of a scan of 8 million values
    np.save(tmp_path / "long.npy", np.asarray(values, order=order))
    assert np.isnan(open_recording(tmp_path / "long.npy", fs=250).read(70_000, 70_001)[0, 2])
