"""`setup_describe` against its fit, and `setup_stability` against equivalent manual refits.

The manual baseline ("by hand") is one fit, then 20 fits of random halves.
"""

from itertools import compress

import numpy as np

from benchmarks import datasets
from benchmarks.records import ours
from benchmarks.suites.objects import euclidean, mean

K = 8
RESAMPLES = 20


def make_customers(row_count):
    import pandas as pd

    rng = np.random.default_rng(0)
    segment = rng.integers(K, size=row_count)
    columns = {
        "age": np.where(rng.random(row_count) < 0.1, np.nan, rng.normal(20 + 6 * segment, 5)),
        "income": rng.lognormal(10 + segment % 3 / 2, 1),
        "visits": rng.poisson(1 + segment),
        "since": pd.Timestamp(2020, 1, 1) + pd.to_timedelta(rng.poisson(99 * segment + 99), "D"),
        "plan": np.array(["free", "basic", "family", "work"])[segment % 4],
        "region": rng.choice([f"region {index}" for index in range(40)], row_count),
        "pays": rng.random(row_count) < segment / K,
    }
    return pd.DataFrame(columns)


def make_problem(data_type, row_count, workers=None):
    """Return a function from a seed to a model, and the items."""
    from kmeans import ParallelKMeans
    from kmeans.centroids import Mean, Prototype
    from kmeans.distances import Euclidean, Gower

    if data_type == "mixed":
        pair = (Gower(), Prototype())
        items = make_customers(row_count)
    elif data_type == "vectors":
        pair = (Euclidean(), Mean())
        items = datasets.load(f"blobs-{row_count}x16")
    else:
        points = np.random.default_rng(0).random((row_count, 2))
        pair = (euclidean, mean)
        items = list(map(tuple, points.tolist()))
    return lambda seed: ParallelKMeans(*pair, seed=seed, workers=workers), items


def setup_fit(data_type, row_count):
    make_model, items = make_problem(data_type, row_count)
    return lambda seed: make_model(seed).fit(K, items).cost


def setup_describe(data_type, row_count):
    make_model, items = make_problem(data_type, row_count)
    result = make_model(0).fit(K, items)
    return lambda _: len(str(result.describe()))


def setup_stability(data_type, row_count, workers=None):
    make_model, items = make_problem(data_type, row_count, workers)
    return lambda seed: make_model(seed).stability(K, items, resamples=RESAMPLES).mean


def setup_manual_refits(data_type, row_count):
    make_model, items = make_problem(data_type, row_count)

    def refit(seed):
        rng = np.random.default_rng(seed)
        make_model(seed).fit(K, items)
        for _ in range(RESAMPLES):
            mask = rng.random(row_count) < 0.5
            half = list(compress(items, mask)) if isinstance(items, list) else items[mask]
            make_model(rng).fit(K, half)

    return refit


def run_describe_case(bench, *args):
    return bench.compare([ours(setup_describe, *args), ours(setup_fit, *args, name="the fit")])


def run_stability_case(bench, seeds, *args):
    single_worker = ours(setup_stability, *args, name="one worker", workers=1)
    variants = [
        ours(setup_stability, *args),
        ours(setup_manual_refits, *args, name="by hand"),
        single_worker,
    ]
    return bench.compare(variants, trials=bench.get_seeds(seeds))


def run(bench):
    comparisons = bench.run_cases(
        run_describe_case, {"describe 300,000 mixed rows": ("mixed", 300_000)}
    )
    ratios = (comparison.ours.seconds / comparison["the fit"].seconds for comparison in comparisons)
    bench.add_target("describe, over its fit", ratios, max, "≤", 1)
    cases = {
        "stability 2,000×16": (12, "vectors", 2000),
        "stability 200,000×16": (2, "vectors", 200_000),
        "stability 5,000 mixed rows": (1, "mixed", 5000),
        "stability 1,500 tuples": (1, "tuples", 1500),
    }
    comparisons = bench.run_cases(run_stability_case, cases)
    ratios = (comparison.ours.seconds / comparison["by hand"].seconds for comparison in comparisons)
    bench.add_target("stability, over its refits", ratios, max, "≤", 1)
