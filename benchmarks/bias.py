"""Measure the sampler's error against exact χ² quantiles and LAPACK on the same normals."""

from scipy import stats

from tests.support.reference import compute_sampler_errors

SHAPES = [(2, 2), (3, 3), (8, 8), (8, 600), (60, 64), (64, 600), (256, 256), (256, 600)]
SHAPES += [(1024, 1024), (8, 10**7), (1024, 10**7), (8, 10**9)]


def main() -> None:
    print("| K | N | Bias | Its standard error | RMS error of a draw |\n|--:|--:|--:|--:|--:|")
    for k, n in SHAPES:
        errors = compute_sampler_errors(k, n, size=max(400_000 // k, 200))
        bias, standard_error = errors.mean(), stats.sem(errors)
        print(f"| {k:,} | {n:,} | {bias:.0e} | {standard_error:.0e} | {errors.std():.0e} |")


if __name__ == "__main__":
    main()
