import itertools
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import signal, stats

from simlab.recordings.recording import get_sum_dtype
from simlab.recordings.screening import screen as screen_module
from simlab.recordings.screening.binomial_bounds import compute_fair_bounds, compute_plausible_range
from simlab.recordings.times import Window
from tests.support.screening import (
    convert_z_to_sums,
    draw_normals,
    find_run_rows,
    get_missing_mask,
    make_screen,
    screen_array,
)

MISSING = 255


def draw_fair_trials(seconds=3600, devices=12, bits=200):
    sums = np.random.default_rng(0).binomial(bits, 0.5, (seconds, devices))
    return sums.astype(get_sum_dtype(bits))


def draw_faulty_trials(rng, bits, seconds=9000, devices=6):
    """Draw float sums with gaps, short runs at the ends of minutes, outliers and a bias."""
    trials = rng.binomial(bits, 0.5, (seconds, devices)).astype(float)
    for _ in range(30):
        start = max(60 * rng.integers(seconds // 60) - rng.integers(15), 0)
        length = compute_fair_bounds(bits).stuck_run_length + rng.integers(-2, 4)
        trials[start : start + length, rng.integers(devices)] = bits // 2
    trials[4000:4500, 1] = rng.binomial(bits, 0.5 + 0.4 / bits**0.5, 500)
    trials[rng.integers(seconds, size=9), rng.integers(devices, size=9)] = [0, bits, bits + 1] * 3
    trials[rng.random(trials.shape) < rng.choice([0, 0.02, 0.5])] = np.nan
    trials[6000:6600, 3:5] = rng.binomial(bits, 0.5 + 0.4 / bits**0.5, (600, 2))
    trials[1000:1500, 2] = np.nan  # and a run that continues across this gap:
    trials[[950, 990, 1010, 1100, 1200, 1300, 1400, 1410, 1420, 1430, 1490], 2] = bits // 2
    return trials


def convert_to_integers(trials, bits):
    dtype = get_sum_dtype(bits)
    return np.where(np.isnan(trials), np.iinfo(dtype).max, trials).astype(dtype)


@pytest.mark.parametrize("bits", [1, 8, 200, 201, 1000])
def test_fair_trials_are_all_kept(bits):
    trials = draw_fair_trials(20_000, bits=bits)
    screened = make_screen(trials, bits).read(0, len(trials))
    assert screened.missing is None
    assert np.shares_memory(screened.values, trials)
    assert (screened.tally["present"] == len(trials)).all()
    assert_array_equal(screened.tally["squares"], ((trials - bits / 2) ** 2).sum(axis=0))


@pytest.mark.parametrize(("bits", "count"), [(200, 3), (200, 20), (200, 60), (8, 60), (2, 600)])
def test_bounds_against_exact_distributions(bits, count):
    low, high = compute_plausible_range(bits)
    sums = np.arange(low, high + 1)
    single_pmf = np.bincount((sums - bits // 2) ** 2, stats.binom.pmf(sums, bits, 0.5))
    squares_pmf = np.ones(1)
    for _ in range(count):
        squares_pmf = signal.oaconvolve(squares_pmf, single_pmf)
    bounds, squares = compute_fair_bounds(bits), np.arange(len(squares_pmf))
    assert 1e-12 < squares_pmf[squares > bounds.max_squares[count]].sum() < 2e-10
    assert squares_pmf[squares < bounds.min_squares[count]].sum() < 2e-10
    max_ones = bits * count / 2 + bounds.max_abs_sum[count]
    assert 1e-12 < stats.binom.sf(max_ones, bits * count, 0.5) < 2e-10


def test_plausible_range_is_inclusive():
    trials = draw_fair_trials()
    trials[100, :6] = 54, 55, 145, 146, 201, MISSING
    missing, tally = screen_array(trials)
    assert missing.sum() == 4
    assert tally["implausible"][:6].tolist() == [1, 0, 0, 1, 1, 0]
    _, manual_tally = screen_array(trials, automatic=False)
    assert manual_tally["implausible"][:6].tolist() == [0, 0, 0, 0, 1, 0]


@pytest.mark.parametrize(
    ("seconds", "shift", "gain"),
    [(60, 1.3, 1), (600, 0.4, 1), (3600, -0.16, 1), (60, 0, 2.2), (60, 0, 0.3), (3600, 0, 0.88)],
)
@pytest.mark.parametrize("devices", [1, 12])
def test_faulty_window_is_dropped_with_at_most_one_extra_minute(seconds, shift, gain, devices):
    trials = draw_fair_trials(3 * 3600, devices)
    trials[3600 : 3600 + seconds, 0] = convert_z_to_sums(shift + gain * draw_normals(seconds))
    missing, _ = screen_array(trials)
    assert missing[3600 : 3600 + seconds, 0].all()
    assert missing.sum() <= seconds + 60


@pytest.mark.parametrize("code", [-999, 0, 999])
@pytest.mark.parametrize("rows", [slice(100, 300), slice(None, None, 5)])
def test_missing_value_codes_cost_no_other_trials(code, rows):
    trials = draw_fair_trials(900, 6).astype(float)
    trials[rows, 2] = code
    missing, _ = screen_array(trials)
    assert_array_equal(missing, trials == code)


def test_recorded_burst_of_implausible_trials_drops_its_minute():
    trials = draw_fair_trials()
    trials[610:615, 3] = 1, 1, 1, 184, 0
    trials[615:, 3] = MISSING
    missing, tally = screen_array(trials)
    assert (tally["implausible"][3], tally["faulty"][3], tally["present"][3]) == (5, 70, 540)
    assert not np.delete(missing, 3, axis=1).any()


@pytest.mark.parametrize("devices", [2, 3, 30])
@pytest.mark.parametrize("effect", ["fast", "slow", "shift", "amplified", "attenuated", "burst"])
def test_effect_shared_by_all_devices_is_kept(effect, devices):
    noise, common = draw_normals(7200, devices), draw_normals(7200, 1, seed=2)
    is_burst = (np.arange(7200)[:, None] - 1210) % 7200 < 1000
    z = {
        "fast": noise + common,
        "slow": noise + common[::60].repeat(60, axis=0),
        "shift": noise + 1,
        "amplified": noise * 2,
        "attenuated": noise / 2,
        "burst": noise + 2 * is_burst,
    }[effect]
    trials = convert_z_to_sums(z)
    if devices > 2:
        trials[~is_burst[:, 0], 0] = MISSING  # device 0 records only part of the effect
    _, tally = screen_array(trials)
    assert not tally["faulty"].any()
    assert not tally["stuck"].any()


def test_faults_are_detected_during_a_shared_signal():
    z = draw_normals(3600, 8) + draw_normals(3600, 1, seed=2)
    z[:, 0] += 2
    z[:, 1] *= 2
    z[:, 2] /= 3
    _, tally = screen_array(convert_z_to_sums(z))
    assert tally["present"][:3].tolist() == [0, 0, 0]
    assert not tally["faulty"][3:].any()


@settings(max_examples=12)
@given(st.integers(0, 2**32), st.sampled_from([8, 200, 201, 1000]))
def test_tally_matches_reference_for_any_read_boundaries(seed, bits):
    rng = np.random.default_rng(seed)
    trials, first_second = draw_faulty_trials(rng, bits), int(rng.integers(3600))
    bad = [Window("0", 100, 700), Window("0", 500, 900), Window("ALL", 8000), Window("3", None, 50)]
    options = {"bits": bits, "bad": bad, "clock": np.datetime64(first_second, "s")}
    missing, tally = screen_array(trials, **options)

    is_listed = np.zeros(trials.shape, bool)
    is_listed[100:900, 0] = is_listed[8000:] = is_listed[:50, 3] = True
    is_recorded, deviations = ~np.isnan(trials), trials - bits / 2
    is_extreme = (np.abs(deviations) > 45 * (bits / 200) ** 0.5) | (trials > bits)
    is_implausible = is_recorded & ~is_listed & is_extreme
    is_plausible = is_recorded & ~is_listed & ~is_extreme
    is_stuck = np.zeros(trials.shape, bool)
    run_length = compute_fair_bounds(bits).stuck_run_length
    for device, column in enumerate(trials.T.tolist()):
        rows = np.flatnonzero(is_plausible[:, device]).tolist()
        for _, hour_rows in itertools.groupby(rows, key=lambda row: (row + first_second) // 3600):
            is_stuck[find_run_rows(column, hour_rows, run_length), device] = True
    assert missing[~is_plausible | is_stuck].all()
    expected_terms = {
        "listed": is_listed & is_recorded,
        "implausible": is_implausible,
        "stuck": is_stuck,
        "faulty": missing & is_plausible & ~is_stuck,
        "present": ~missing,
        "sum": np.where(missing, 0, deviations),
        "squares": np.where(missing, 0, deviations) ** 2,
    }
    assert set(tally) == set(expected_terms)

    screen, length = make_screen(convert_to_integers(trials, bits), **options), len(trials)
    boundaries = [0, *sorted(rng.integers(length, size=2)), length - 5, length, length]
    for start, stop in itertools.pairwise(boundaries):
        screened = screen.read(start, stop)
        assert_array_equal(get_missing_mask(screened), missing[start:stop])
        for name, terms in expected_terms.items():
            assert_array_equal(screened.tally[name], terms[start:stop].sum(axis=0), name)


@given(st.integers(0, 2**32), st.sampled_from([1, 8, 200, 253]), st.booleans(), st.booleans())
def test_kernel_matches_numpy(seed, bits, use_floats, automatic):
    trials = draw_faulty_trials(np.random.default_rng(seed), bits)
    if use_floats:
        trials[77, 0], trials[5000, 4], trials[8000, 5] = bits / 2 + 0.1, 255, -np.inf
    else:
        trials = convert_to_integers(trials, bits)
    expected = screen_array(trials, bits=bits, automatic=automatic)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(screen_module, "_MIN_KERNEL_RECORDING_TRIALS", 0)
        patch.setattr(screen_module, "_MIN_KERNEL_READ_TRIALS", 0)
        np.testing.assert_equal(screen_array(trials, bits=bits, automatic=automatic), expected)


def test_kernel_matches_numpy_over_several_batches(monkeypatch):
    trials = draw_fair_trials(7 * 3600, 61)
    trials[-25:-10, 60] = 99
    expected = screen_array(trials)
    monkeypatch.setattr(screen_module, "_MIN_KERNEL_RECORDING_TRIALS", 0)
    np.testing.assert_equal(screen_array(np.asfortranarray(trials)), expected)


def test_reads_extend_only_to_utc_hour_boundaries():
    screen = make_screen(draw_fair_trials(9000), clock=np.datetime64("2020-01-01T00:50"))
    screen.read(600, 4200)
    screen.read(500, 601)
    assert screen.recording.read.ranges == [(600, 4200), (0, 4200)]
    assert screen.margin == 3599


def test_listed_trials_affect_no_other_rule_and_unknown_names_are_reported():
    trials = draw_fair_trials()
    trials[100:130, 0] = 0
    bad = [Window("0", 100, 130), Window("77", "2020-01-01"), Window("77")]
    screen = pickle.loads(pickle.dumps(make_screen(trials, bad=bad)))
    tally = screen.read(0, 3600).tally
    causes = ("implausible", "stuck", "faulty", "listed")
    assert [tally[cause].sum() for cause in causes] == [0, 0, 0, 30]
    assert screen.unknown == ("77",)


def test_real_gcp_hour_has_no_dropped_trials(real_basket):
    trials = np.genfromtxt(real_basket, delimiter=",", skip_header=9)[:, 3:]
    missing, _ = screen_array(trials)
    assert_array_equal(missing, np.isnan(trials))
