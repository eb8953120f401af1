"""Time `fratio.analyze` on one core, against NumPy and statsmodels, and on larger designs."""

import importlib.util
from functools import partial

import numpy as np
import pandas as pd
lazy from statsmodels.multivariate.manova import MANOVA

from benchmarks import baselines
from benchmarks.timing import Call, pin_to_one_core, time_against_peer, time_call
lazy from simlab.fratio import analyze


def simulate_measures(person_count: int, measure_count: int) -> np.ndarray:
    """Return (person, condition, measure) values for four conditions, with person effects."""
    rng = np.random.default_rng(0)
    person_effects = rng.normal(size=(person_count, 1, measure_count))
    return person_effects + rng.normal(size=(person_count, 4, measure_count))


def build_long_table(values: np.ndarray, group_count: int = 2) -> pd.DataFrame:
    """Convert (person, condition, measure) values to a long table with equal groups."""
    person, state = np.indices(values.shape[:2]).reshape(2, -1)
    table = pd.DataFrame(values.reshape(len(person), -1)).add_prefix("m")
    return table.assign(id=person, group=person * group_count // len(values), state=state)


def prepare_analysis(table: pd.DataFrame, **options: int) -> Call:
    return partial(analyze, table, measures="m*", subject="id", condition="state", rng=0, **options)


def compute_statsmodels_deviate(values: np.ndarray, splits: int) -> float:
    """Return one permutation's multivariate ratio, from a MANOVA of the means in each split."""
    rng = np.random.default_rng(0)
    means = rng.permutation(values.mean(axis=1))
    design_matrix = np.column_stack([np.ones(20), np.arange(20) // 10])
    f_values = []
    for _ in range(splits):
        kept = np.r_[rng.choice(15, 10, replace=False), 15 + rng.choice(15, 10, replace=False)]
        test = MANOVA(means[kept], design_matrix).mv_test([("group", np.array([[0.0, 1.0]]))])
        f_values.append(test.results["group"]["stat"].loc["Hotelling-Lawley trace", "F Value"])
    return np.var(f_values, ddof=1) / np.mean(f_values) ** 2


def time_against_peers() -> None:
    values = simulate_measures(30, 3)
    print("30 persons, 4 conditions, 3 measures: the whole call")
    print("splits  replicates  first (s)  warm (s)  deviates/s  NumPy (s)  ratio")
    for splits, replicates in (30, 9999), (200, 9999), (30, 100_000), (200, 100_000):
        rng = np.random.default_rng(0)
        timings = time_against_peer(
            prepare_analysis(build_long_table(values), splits=splits, replicates=replicates),
            partial(baselines.sample_fratio_null, values, splits, replicates, rng),
        )
        print(
            f"{splits:6} {replicates:11,} {timings.first:10.3f} {timings.warm:9.4f} "
            f"{replicates / timings.warm:11,.0f} {timings.peer:10.4f} {timings.speedup:6.1f}"
        )
    if importlib.util.find_spec("statsmodels"):
        seconds = min(time_call(partial(compute_statsmodels_deviate, values, 30)) for _ in range(3))
        print(f"A statsmodels loop, 30 splits: {1 / seconds:.1f} deviates/s")
    else:
        print("statsmodels is not installed, so it is skipped.")


def time_large_designs() -> None:
    print("\n200 splits, 1,999 replicates\npersons  groups  measures  first (s)  warm (s)")
    designs = (500, 2, 3), (200, 20, 3), (30, 2, 20), (500, 10, 20)
    for person_count, group_count, measure_count in designs:
        table = build_long_table(simulate_measures(person_count, measure_count), group_count)
        call = prepare_analysis(table, replicates=1999)
        first, warm = time_call(call), time_call(call)
        print(f"{person_count:7} {group_count:7} {measure_count:9} {first:10.2f} {warm:9.2f}")


if __name__ == "__main__":
    pin_to_one_core()
    time_against_peers()
    time_large_designs()
