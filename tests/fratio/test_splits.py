import numpy as np
import pandas as pd
import pytest

from simlab import fratio


@pytest.mark.parametrize(("sizes", "partition_count"), [((3, 3), 10), ((3, 4), 35), ((4, 4), 35)])
def test_p_is_at_least_one_over_the_number_of_partitions(sizes, partition_count):
    groups = np.repeat([0, 1], sizes)
    noise = np.random.default_rng(0).normal(size=len(groups))
    table = pd.DataFrame({"m": noise + 50 * groups, "group": groups})
    options, min_p = {"splits": 30, "replicates": 499, "rng": 0}, 1 / partition_count
    selection = fratio.select(table, "m", repeats=1, **options)
    assert min(selection[name].min() for name in ("p", "p_adjusted", "step_p")) >= min_p
    analysis = fratio.analyze(table, "m", **options)
    assert analysis["p"].sel(test="ratio") >= analysis.attrs["least_p"] == min_p
