"""The `critical` job and its report."""

import numpy as np
import pytest
import xarray as xr

import simlab
from simlab.core.errors import InputError
from simlab.fratio.hypothesis_tests.observed import ObservedTests
from simlab.fratio.options import DEFAULT_KEEP, FratioOptions
from simlab.fratio.simulation.scenario import StudyScenario
from tests.support.group_tables import assert_result_renders

JOB = {"kind": "critical", "persons": 9, "splits": 12, "replicates": 600, "seed": 1}


@pytest.mark.parametrize("known_effect", [None, 1.0])
def test_critical_values_are_quantiles_of_analyzed_datasets(known_effect):
    prob = [0.2, 0.5, 0.8]
    result = simlab.run(JOB | {"prob": prob, "rho": 0.5, "known_effect": known_effect})
    scenario = StudyScenario((9, 9), rho=0.5, known_effect=known_effect)
    options = FratioOptions(added=scenario.added_measure, splits=12, replicates=1)
    statistics = []
    for seed in range(150):
        observed = ObservedTests.from_design(scenario.simulate_design(0, seed), options, seed)
        statistics.append(observed.families[-1].statistics)
    is_below = np.array(statistics)[..., None] < result["critical"].squeeze().values
    assert np.abs(is_below.mean(0) - prob).max() < 0.13
    assert (result["effective_df"].squeeze().dropna("df_class").diff("df_class") > 0).all()
    assert result["df_slope"].notnull().all()
    assert "Monte Carlo errors of up to" in simlab.report.summary(result)
    assert_result_renders(result)


def test_cell_does_not_depend_on_the_grid_or_the_workers():
    grid = {"measures": "1,3", "statistic": "roy,hotelling", "keep": "6/9,0.8"}
    result = simlab.run(JOB | grid, workers=2)
    cell = result.sel(measures=[3], keep=[DEFAULT_KEEP], statistic_type=["hotelling"])
    xr.testing.assert_equal(cell, simlab.run(JOB, workers=1))
    assert result["kept"].values.ravel().tolist() == [6, 7]
    assert_result_renders(result)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"persons": 3, "conditions": 1}, "With 3 persons a group: .* 2 error df"),
        ({"rho": -0.6}, "rho must be above -0.5"),
        ({"measures": 1, "rho": 0.5}, "rho=0.5 has no effect with measures=1"),
        ({"keep": "15/10"}, "keep cannot be"),
        ({"persons": list(range(5, 99)), "splits": list(range(9, 99))}, "8,460 cells"),
    ],
)
def test_impossible_table_is_rejected(options, message):
    with pytest.raises(InputError, match=message):
        simlab.run(JOB | options)
