"""Sweeps of recordings whose parts are not continuous."""

import numpy as np
import pytest

from simlab import descriptors
from simlab.recordings.recording import Recording
from tests.support.sweeps import assert_matches_definitions

JOINTS = (130, 390)


def build_recording(offset, artifact_gain=1):
    """Build white noise that steps by `offset` at each joint."""
    samples = np.random.default_rng(0).standard_normal((1000, 4))
    samples[700:720] *= artifact_gain
    for joint in JOINTS:
        samples[joint:] += offset * np.arange(1, 5)
    return Recording(
        lambda start, stop: samples[start:stop], tuple("abcd"), 1000, 50, joints=JOINTS
    )


def test_an_epoch_uses_only_its_longest_continuous_part():
    recording = build_recording(offset=100)
    result = descriptors.sweep(recording, epoch=100, stop="8s")
    parts = [recording.read(*bounds) for bounds in [(0, 100), (130, 200), (200, 300), (300, 390)]]
    assert result["n"].values.tolist() == [100, 70, 100, 90]
    assert_matches_definitions(result, [part - part.mean(axis=0) for part in parts], 50)


@pytest.mark.parametrize("options", [{"scales": [1, 3]}, {"band": (2, 20)}])
def test_a_step_at_a_joint_changes_nothing(options):
    actual, expected = (
        descriptors.sweep(build_recording(offset), epoch=50, **options) for offset in (100, 0)
    )
    for name in ("sigma", "phi", "log_omega"):
        np.testing.assert_allclose(actual[name], expected[name], rtol=1e-8)


@pytest.mark.parametrize("artifact_gain", [1, 50])
def test_no_surrogate_spans_a_joint(artifact_gain):
    options = {"epoch": 50, "scales": [1, 3], "null": "surrogate", "rng": 0}
    actual, expected = (
        descriptors.sweep(build_recording(offset, artifact_gain), **options) for offset in (100, 0)
    )
    assert actual["artefact"].any() == (artifact_gain > 1)
    for name in ("standardized_log_omega", "p_omega", "surrogate_low"):
        assert actual[name].notnull().all()
        np.testing.assert_allclose(actual[name], expected[name], rtol=1e-8)
