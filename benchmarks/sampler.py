"""Time null draws of log Ω against the bidiagonal model with LAPACK's eigenvalues, on one core."""

from functools import partial

import numpy as np

from benchmarks import baselines
from benchmarks.timing import pin_to_one_core, time_against_peer
from simlab.descriptors import log_omega_null

SHAPES = [(600, 8), (60, 8), (8, 8), (600, 64), (60, 64), (10**6, 64), (600, 256), (256, 256)]


def main() -> None:
    rng = np.random.default_rng(0)
    print("| N | K | First call, s | simlab, ns a draw | Baseline, ns a draw | Ratio |")
    print("|--:|--:|--:|--:|--:|--:|")
    for n, k in SHAPES:
        draw_count, baseline_draw_count = 2**25 // k, 2**21 // k**2
        timings = time_against_peer(
            partial(log_omega_null(n, k).rvs, draw_count, rng=0),
            partial(baselines.sample_log_omega, n, k, baseline_draw_count, rng),
        )
        simlab_ns = timings.warm / draw_count * 1e9
        baseline_ns = timings.peer / baseline_draw_count * 1e9
        print(
            f"| {n:,} | {k} | {timings.first:.1f} | {simlab_ns:,.0f} | {baseline_ns:,.0f} | "
            f"{baseline_ns / simlab_ns:.0f}× |"
        )


if __name__ == "__main__":
    pin_to_one_core()
    main()
