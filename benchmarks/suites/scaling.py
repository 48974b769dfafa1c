"""Growth of time and memory with 10 times the items, and our memory against a peer's.

Fits run up to 8 passes from given initial centers; medoid fits include their swap search. Memory
under 1 MB counts as 1 MB, because of page granularity.
"""

import math
from statistics import fmean

import numpy as np

from benchmarks import costs, datasets, vectors
from benchmarks.records import ours, peer
from benchmarks.suites.objects import mean

BOUNDS_BUDGET = 256 << 20
DATA_TYPES = {"vectors": (200_000, 16), "objects": (5000, 2), "medoids": (10_000, 2)}


def setup_library(data_type, matrix):
    from kmeans import KMeansFactory, ParallelKMeans
    from kmeans.distances import Euclidean, assume_metric

    items = list(map(tuple, matrix.tolist())) if data_type == "objects" else matrix
    options = {"init": items[:20], "max_passes": 8, "tol": 0, "seed": 0}
    if data_type == "vectors":
        model = KMeansFactory.euclidean(**options)
    elif data_type == "objects":
        model = ParallelKMeans(assume_metric(math.dist), mean, power=2, workers=1, **options)
    else:
        model = KMeansFactory.medoids(Euclidean(), refine="quick", **options)
    return lambda _: {"pass": fmean(record.seconds for record in model.fit(20, items).history)}


def run_growth_case(bench, data_type, row_count, feature_count):
    matrix = datasets.load(f"noise-{10 * row_count}x{feature_count}")
    small = ours(setup_library, data_type, matrix[:row_count], name="n").with_changes(
        process="small"
    )
    large = ours(setup_library, data_type, matrix, name="10 n")
    for process in ("small", "ours"):
        bench.measure(small.with_changes(process=process))
    return bench.compare(
        [small, large], warm_up=False, note=lambda e: f"{1e3 * e.get_metric('pass'):.3g} ms a pass"
    )


def run_memory_case(bench, shape, k):
    matrix = vectors.load(bench, shape)
    args = matrix, k, datasets.sample_centers(matrix, k), 5
    variants = [
        ours(vectors.setup_library, *args, memory=BOUNDS_BUDGET),
        peer("sklearn", vectors.setup_sklearn, *args).with_changes(threaded=False),
    ]
    return bench.compare(variants, costs.make_sse_cost(matrix))


def run(bench):
    for data_type, (row_count, feature_count) in DATA_TYPES.items():
        for comparison in bench.run_cases(
            run_growth_case,
            {f"{data_type}, n={row_count:,}": (data_type, row_count, feature_count)},
        ):
            small = comparison["n"]
            large = comparison["10 n"]
            growth = large.get_metric("pass") / small.get_metric("pass")
            bench.add_target(f"{data_type}, time for a pass", [growth], max, "≤", 12)
            growth = large.added_memory / np.maximum(small.added_memory, 1e6)
            bench.add_target(f"{data_type}, memory", [growth], max, "≤", 12)
    comparisons = bench.run_cases(
        run_memory_case, vectors.make_cases(("blobs", 500_000, 64, "f32", 256))
    )
    excesses = ((r.ours.added_memory - r["sklearn"].added_memory) / 2**20 for r in comparisons)
    bench.add_target("memory above scikit-learn's", excesses, max, "≤", BOUNDS_BUDGET >> 20, " MiB")
