import hashlib
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from simlab.core.errors import InputError
from simlab.recordings.screening import Screen
from simlab.recordings.simulation import SharedSignal, simulated_regs
from simlab.recordings.simulation.options import RegSimulationOptions
from tests.support.options import assert_signature_matches

DAY = 86_400
MISSING = 255
NO_DEFECTS = {"gaps": False, "faults": False, "variance_spread": 0}


def read_all_trials(network):
    return network.recording.read(0, network.recording.samples)


def get_window_region(recording, window):
    """Return the rows and the column, or columns, that `window` covers."""
    rows = slice(*window.to_sample_range(1, recording.clock))
    return rows, slice(None) if window.name == "*" else recording.channels.index(window.name)


def compute_mean_correlation(deviations, scale):
    slice_sums = deviations.reshape(-1, scale, deviations.shape[1]).sum(axis=1)
    matrix = np.corrcoef(slice_sums.T)
    return matrix[np.triu_indices_from(matrix, 1)].mean()


@pytest.fixture(scope="module")
def network():
    signals = ["1d/30h,rho=0.5,scale=10s"]
    return simulated_regs(days=3, devices=12, start="2020-01-01T06:00:07", signals=signals, rng=5)


@pytest.fixture(scope="module")
def trials(network):
    return read_all_trials(network)


def test_signature_matches_options():
    assert_signature_matches(simulated_regs, RegSimulationOptions, other_parameters=["rng"])


def test_devices_have_the_stated_variances_and_are_independent():
    network = simulated_regs(
        days=2, devices=8, gaps=False, faults=False, variance_spread=0.05, rng=0
    )
    z = (read_all_trials(network) - 100.0) / 50**0.5
    assert_allclose(z.var(axis=0), list(network.variance_ratios.values()), atol=0.012)
    lagged_correlations = np.corrcoef(np.hstack([z[:DAY], z[1 : DAY + 1], z[DAY:]]).T)
    assert np.abs(lagged_correlations - np.eye(24)).max() < 4.5 / DAY**0.5


def test_seed_gives_the_released_trials(trials):
    """If this fails, every published seed has changed its meaning."""
    assert hashlib.sha256(trials).hexdigest()[:16] == "feac747b64d4fe2e"


@given(st.integers(0, 3 * DAY), st.integers(0, 100_000))
def test_trials_do_not_depend_on_the_read_range(network, trials, start, length):
    recording = pickle.loads(pickle.dumps(network.recording))
    stop = min(start + length, recording.samples)
    assert_array_equal(recording.read(start, stop), trials[start:stop])


def test_missing_trials_match_the_stated_gaps(network, trials):
    is_gap = np.zeros(trials.shape, bool)
    for gap in network.gaps:
        is_gap[get_window_region(network.recording, gap)] = True
    assert (trials[is_gap] == MISSING).all()
    assert "*" in {gap.name for gap in network.gaps}
    scattered = ((trials == MISSING) & ~is_gap).sum(axis=0) / (~is_gap).sum(axis=0)
    assert_allclose(scattered, list(network.scattered.values()), rtol=0.3, atol=2e-5)


@pytest.mark.parametrize(("scale", "rho"), [(1, 0.2), (60, 0.5)])
def test_signal_has_its_correlation_at_its_scale_and_only_in_its_window(scale, rho):
    arguments = {"days": 1.5, "devices": 6, "start": "2020-01-01T12:00:30", "rng": 1, **NO_DEFECTS}
    signal = {"start": "2020-01-01T20:00", "rho": rho, "scale": scale}
    with_signal = read_all_trials(simulated_regs(signals=[signal], **arguments))
    without_signal = read_all_trials(simulated_regs(**arguments))
    onset = 8 * 3600 - 30
    assert_array_equal(with_signal[:onset], without_signal[:onset])
    deviations = with_signal[onset:-30] - 100.0
    tolerance = 2 * (scale / len(deviations)) ** 0.5
    assert compute_mean_correlation(deviations, scale) == pytest.approx(rho, abs=tolerance)
    single_trial_rho = rho / (rho + scale * (1 - rho))
    assert compute_mean_correlation(deviations, 1) == pytest.approx(single_trial_rho, abs=0.005)


@pytest.mark.parametrize("seed", range(3))
def test_screening_drops_the_faults_and_keeps_the_signals(seed):
    signals = ["/3h,rho=0.5", "6h/12h,rho=0.5,scale=1min", "12h/,rho=0.5,scale=1h"]
    network = simulated_regs(devices=8, signals=signals, gaps=seed > 0, rng=seed)
    if not network.gaps:
        assert {fault.kind for fault in network.faults} == {"stuck", "wild", "biased", "noisy"}
    recording = network.recording
    values, missing, tally = Screen.of(recording).read(0, recording.samples)
    is_near_fault = np.zeros(values.shape, bool)
    for fault in network.faults:
        rows, device = get_window_region(recording, fault.window)
        assert (~missing[rows, device]).sum() <= 60, fault
        is_near_fault[max(rows.start - 3600, 0) : rows.stop + 3600, device] = True
    is_plausible = np.abs(values - 100.0) <= 45
    assert not (missing & ~is_near_fault & is_plausible).any()
    assert tally["faulty"].sum() < 0.03 * values.size


def test_signal_formats_are_equivalent():
    expected = SharedSignal(np.datetime64("2020-01-01T01"), np.datetime64("2020-01-02"), 0.1, 60)
    for signal in (
        "2020-01-01T01:00/, RHO=0.1, scale=1min",
        {"window": "1h/2d", "rho": 0.1, "scale": 60},
        {"start": 3600, "rho": 0.1, "scale": "60s"},
        expected,
        str(expected),
    ):
        assert simulated_regs(signals=[signal]).signals == (expected,)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"days": 0}, "days"),
        ({"days": 0.0005}, "one minute"),
        ({"days": np.nan}, "days"),
        ({"days": 15_000, "devices": 500}, "days × devices"),
        ({"devices": 2.5}, "devices"),
        ({"bits": 4}, "bits"),
        ({"gaps": "no"}, "gaps"),
        ({"start": "1960-01-01"}, "start"),
        ({"start": "tomorrow"}, "start"),
        ({"variance_spread": 0.25}, "variance_spread"),
        ({"signals": None}, "list"),
        ({"signals": ["1h/2h"]}, "START/STOP,rho"),
        ({"signals": ["1h/2h,rho=0,1"]}, "START/STOP,rho"),
        ({"signals": ["1h/2h,rho=0.1,size=3"]}, "START/STOP,rho"),
        ({"signals": ["1h/2h,rho=1"]}, "rho"),
        ({"signals": ["1h/2h,rho=0.1,scale=0.5s"]}, "scale"),
        ({"signals": ["2021-01-01/,rho=0.1"]}, "within the simulation"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message):
    with pytest.raises(InputError, match=message):
        simulated_regs(**arguments)
