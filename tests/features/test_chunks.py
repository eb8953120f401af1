"""Artifact epochs and joints enter no measure."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import signal

from simlab import InputError, descriptors, features, report
from simlab.recordings.recording import Recording
from tests.support.synthetic_eeg import CHANNELS, FS, simulate_eeg

EPOCH = 2 * FS
ALL_MEASURES = {
    "measures": "power,peak,descriptors,dimension,delay",
    "dimensions": 5,
    "points": 256,
}


def make_recording(values, joints):
    return Recording(
        lambda start, stop: values[start:stop], tuple(CHANNELS), len(values), FS, joints=joints
    )


@pytest.mark.parametrize("segment", [None, "2s"])
def test_artifact_epochs_are_treated_as_missing(segment):
    eeg = simulate_eeg(seconds=41).to_numpy()
    with_artifacts, with_gaps = eeg.copy(), eeg.copy()
    with_artifacts[[3 * EPOCH + 5, -5], 1] += 5000
    with_gaps[3 * EPOCH : 4 * EPOCH] = with_gaps[20 * EPOCH :] = np.nan
    options = {"segment": segment, "measures": "power,omega"} if segment else ALL_MEASURES
    result = features.extract(with_artifacts, FS, **options)
    assert_allclose(result["value"], features.extract(with_gaps, FS, **options)["value"])
    seconds = 2 if segment else 3  # segments omit the last second
    assert result["artefact"].sum() == seconds
    assert f"Artefact epochs left out: {seconds}.0 s in 1 row" in report.summary(result)
    assert not np.isnan(with_artifacts).any()
    assert not features.extract(with_artifacts, FS, screen=False, **options)["artefact"].any()


def test_artifacts_are_those_of_a_sweep_and_a_sustained_change_is_none():
    eeg = simulate_eeg(seconds=200).to_numpy().copy()
    eeg[50 * EPOCH :] *= 5
    rng = np.random.default_rng(0)
    for index, size in zip(range(2, 40, 4), np.geomspace(5, 200, 10), strict=True):
        eeg[index * EPOCH : (index + 1) * EPOCH, 0] += rng.normal(0, size, EPOCH)
    expected = descriptors.sweep(eeg, FS, EPOCH)["artefact"].values
    result = features.extract(eeg + 1e5, FS, measures="alpha", segment=EPOCH)
    assert (result["artefact"].values > 0).tolist() == expected.tolist()
    assert 0 < expected.sum() == expected[:40].sum() < 10


@pytest.mark.parametrize("extra_measures", ["", ",alpha"])
def test_each_measure_excludes_the_artifacts_of_its_own_reference(extra_measures):
    rng = np.random.default_rng(0)
    eeg = rng.standard_normal((20 * EPOCH, 6)) + 30 * rng.standard_normal((20 * EPOCH, 1))
    eeg[3 * EPOCH : 4 * EPOCH, 0] += rng.normal(0, 10, EPOCH)  # below the common-mode noise
    eeg[7 * EPOCH : 8 * EPOCH] += rng.normal(0, 300, (EPOCH, 1))  # cancelled by the average
    swept = descriptors.sweep(eeg, FS, EPOCH, reference="average")
    assert np.flatnonzero(swept["artefact"]).tolist() == [3]
    names = ["sigma", "phi", "omega"]
    expected = [swept[name].drop_isel(epoch=3).mean() for name in names]
    result = features.extract(eeg, FS, measures="descriptors" + extra_measures)
    assert_allclose(result["value"].sel(measure=names)[0], expected)
    artifact_seconds = 4 if extra_measures else 2
    assert result["artefact"].item() == 40 - result["usable"].item() == artifact_seconds
    if extra_measures:
        powers = features.extract(eeg, FS, measures="alpha")
        assert powers["artefact"].item() == 2
        assert_allclose(result["value"].sel(measure=powers["measure"]), powers["value"])


@pytest.mark.parametrize("band_pass", [None, "2-25"])
def test_offsets_at_joints_affect_no_measure(band_pass):
    eeg, joints = simulate_eeg().to_numpy(), (300, 350, 777)
    stepped = eeg + 1000 * np.searchsorted(joints, np.arange(len(eeg)), "right")[:, None]
    # Without a filter, an offset moves a delay embedding's points.
    options = ALL_MEASURES if band_pass else {"measures": "power,descriptors"}
    result, expected = (
        features.extract(make_recording(values, joints), band_pass=band_pass, **options)
        for values in (stepped, eeg)
    )
    assert_allclose(result["value"], expected["value"], rtol=1e-4)
    assert result["usable"].item() == (len(eeg) - 50) / FS


def test_each_trial_gives_its_own_epoch():
    trials = simulate_eeg().to_numpy()[:1040].reshape(8, 130, -1)
    recording = make_recording(np.vstack(trials), tuple(range(130, 1040, 130)))
    values = features.extract(recording, measures="alpha,sigma", reference="none")["value"][0]
    frequencies, density = signal.welch(trials[:, :EPOCH], FS, nperseg=EPOCH, axis=1)
    alpha = density[:, (frequencies >= 8) & (frequencies < 13)].sum(axis=1).mean(axis=0) / 2
    sigma = np.sqrt(trials[:, :EPOCH].var(axis=1).mean(axis=1)).mean()
    assert_allclose(values, [*np.log10(alpha), sigma])
    with pytest.raises(InputError, match="without a joint has 130 samples"):
        features.extract(recording, epoch="3s")


def test_no_delay_vector_spans_a_joint():
    eeg = simulate_eeg().to_numpy()
    options = {"measures": "delay", "dimensions": 4, "points": 256, "delay": 3}
    result = features.extract(make_recording(eeg, (600,)), **options)
    expected = features.extract(np.insert(eeg, 600, np.nan, axis=0), FS, **options)
    assert_allclose(result["value"], expected["value"])


def test_segment_without_a_continuous_epoch_is_missing():
    recording = make_recording(simulate_eeg().to_numpy()[: 2 * EPOCH], (FS,))
    result = features.extract(recording, segment=EPOCH, **ALL_MEASURES)
    assert result["value"][0].isnull().all()
    assert result["usable"].values.tolist() == [0, 2]
