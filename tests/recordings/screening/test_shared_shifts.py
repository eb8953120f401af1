"""Screening keeps the shifts and jumps that devices share, and drops independent faults."""

import pytest
from numpy.testing import assert_array_equal

from simlab.recordings.screening import screen as screen_module
from tests.support.screening import convert_z_to_sums, draw_normals, make_screen, screen_array


def screen_z_scores(z):
    missing, _ = screen_array(convert_z_to_sums(z))
    return missing


@pytest.mark.parametrize("device_count", [2, 5, 12])
@pytest.mark.parametrize("shift", [0.5, -1, 2])
@pytest.mark.parametrize("start", [0, 1234, 3300])
def test_ten_minute_shift_of_several_devices_is_kept(device_count, shift, start):
    z = draw_normals(7200, 20, seed=start + device_count)
    z[start : start + 600, :device_count] += shift
    assert screen_z_scores(z).sum() <= 1  # an implausible trial, at the largest shift


def test_repeated_shifts_in_an_hour_are_kept():
    z = draw_normals(3600, 20)
    for start in 200, 1400, 2600:
        z[start : start + 600, :3] += 1
    assert not screen_z_scores(z).any()


@pytest.mark.parametrize(
    ("first_rows", "second_rows", "second_shift"),
    [
        (slice(600, 1200), slice(600, 1200), -1.5),
        (slice(600, 1200), slice(660, 1260), 1.5),
        (slice(600, 1200), slice(600, 2400), 1.5),
        (slice(600, 2640), slice(1500, 1800), 1.2),
        (slice(None), slice(None), 1.5),
    ],
    ids=["opposite", "a minute apart", "other end", "nested", "permanent"],
)
def test_independent_biases_are_dropped(first_rows, second_rows, second_shift):
    z = draw_normals(3600, 20)
    z[first_rows, 0] += 1.5
    z[second_rows, 1] += second_shift
    missing = screen_z_scores(z)
    assert missing[first_rows, 0].all()
    assert missing[second_rows, 1].all()


def test_chance_mean_of_a_noisy_device_does_not_excuse_a_bias():
    z = draw_normals(3600, 20)
    z[600:840, 0] += 1.5
    noise = z[600:840, 1]
    z[600:840, 1] = 3 * (noise - noise.mean()) + 0.5  # 2.6 of its own standard errors
    assert screen_z_scores(z)[600:840, :2].all()


def test_faults_are_dropped_in_an_hour_with_a_shared_shift():
    z = draw_normals(3600, 20)
    z[600:1200, :3] += 1
    z[2400:2700, 0] *= 3
    z[300:900, 3] += 1.5
    missing = screen_z_scores(z)
    assert not missing[600:1200, :3].any()
    assert missing[2400:2700, 0].all()
    assert missing[300:900, 3].all()


@pytest.mark.parametrize("use_kernel", [False, True])
@pytest.mark.parametrize(("jump", "seconds"), [(6.4, 1), (9, 1), (-9, 1), (9, 20)])
def test_jump_of_all_devices_is_kept_and_tallied(monkeypatch, use_kernel, jump, seconds):
    if use_kernel:
        monkeypatch.setattr(screen_module, "_MIN_KERNEL_RECORDING_TRIALS", 0)
    z = draw_normals(7200, 20)
    z[4000 : 4000 + seconds] += jump
    trials = convert_z_to_sums(z)
    trials[4000, 0] = 100 - 8 * jump  # an outlier on the other side
    for start, stop in (0, 7200), (3990, 4010), (4030, 4100):
        values, missing, tally = make_screen(trials).read(start, stop)
        is_outlier = values == trials[4000, 0]
        is_outlier[:, 1:] = False
        assert_array_equal(False if missing is None else missing, is_outlier)
        assert_array_equal(tally["implausible"], is_outlier.sum(axis=0))
        assert_array_equal(tally["squares"], ((values - 100.0) ** 2 * ~is_outlier).sum(axis=0))


@pytest.mark.parametrize("code", [0, 1, 200])
@pytest.mark.parametrize("device_count", [12, 20])
def test_one_implausible_value_in_most_devices_is_dropped(code, device_count):
    trials = convert_z_to_sums(draw_normals(3600, 20))
    trials[1000, :device_count] = code
    missing, _ = screen_array(trials)
    assert_array_equal(missing, trials == code)
