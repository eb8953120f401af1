import numpy as np

from simlab.fratio.simulation.scenario import StudyScenario

SIZES = (4000, 4000)


def test_effect_is_in_sds_of_a_person_mean():
    design = StudyScenario(SIZES, person_sd=0.5, shifted=2).simulate_design(1.0, seed=0)
    first_group, second_group = np.split(design.means, 2)
    shifts = (second_group - first_group).mean(0) / first_group.std(0)
    np.testing.assert_allclose(shifts, [1, 1, 0], atol=0.07)


def test_sd_ratio_scales_the_person_sd_of_the_first_group():
    design = StudyScenario(SIZES, sd_ratio=3).simulate_design(0, seed=0)
    first_group, second_group = np.split(design.means, 2)
    np.testing.assert_allclose(first_group.var(0) / second_group.var(0), 9.25 / 1.25, rtol=0.1)
