"""Default fits of one column, against ckwrap's exact solver and the fit from k-means++."""

from statistics import geometric_mean

import numpy as np

from benchmarks.records import Fit, ours, peer

CASES = {
    f"{kind} {row_count:,} k={k} power={power}": (kind, row_count, k, power)
    for kind, row_count, k in [
        ("lognormal", 1000, 8),
        ("mixture", 10_000, 4),
        ("lognormal", 10_000, 64),
        ("mixture", 100_000, 16),
        ("integers", 1_000_000, 8),
    ]
    for power in (2, 1)
}


def generate_values(kind, row_count):
    rng = np.random.default_rng(0)
    values = rng.lognormal(size=row_count)
    if kind == "mixture":
        return values + rng.choice(100 * rng.random(20), row_count)
    return np.rint(100 * values) if kind == "integers" else values


def setup_library(values, k, power, **options):
    from kmeans import KMeansFactory

    create_model = KMeansFactory.euclidean if power == 2 else KMeansFactory.manhattan
    return lambda seed: Fit(create_model(seed=seed, **options).fit(k, values).centers)


def setup_ckwrap(values, k, power):
    from ckwrap import ckmeans, ckmedians

    return lambda _: Fit((ckmeans if power == 2 else ckmedians)(values, k).centers)


def run_case(bench, kind, row_count, k, power):
    values = generate_values(kind, row_count)

    def compute_cost(fit, _):
        centers = np.sort(np.ravel(fit.centers))
        labels = ((centers[1:] + centers[:-1]) / 2).searchsorted(values)
        return float((np.abs(values - centers[labels]) ** power).sum())

    args = values, k, power
    variants = [
        ours(setup_library, *args),
        ours(setup_library, *args, name="k-means++", init="k-means++"),
        peer("ckwrap", setup_ckwrap, *args),
    ]
    return bench.compare(variants, compute_cost)


def run(bench):
    comparisons = bench.run_cases(run_case, CASES)
    bench.add_target("geometric mean", (r.speedup for r in comparisons), geometric_mean, "≥", 2)
    bench.add_target("worst excess", (r.excess_cost for r in comparisons), max, "≤", 1e-9, "%")
