"""Thousands of centers on embeddings and patches, queries against them, and the memory they take.

Every fit includes the labels of all items. *To a peer's cost*, ours is the fastest of the
`CONFIGURATIONS` that reaches it. Peers have their defaults.
"""

from math import nan

import numpy as np

from benchmarks import costs, vectors
from benchmarks.records import Fit, ours, peer
from benchmarks.suites.sparse import generate_documents

MANY_CENTERS = vectors.make_cases(
    ("embeddings", 30_522, 384, "f32", 1000),
    ("embeddings", 30_522, 384, "f32", 4096),
    ("patches108", 250_000, 108, "f32", 1000),
    ("patches108", 250_000, 108, "f32", 4096),
    ("patches147", 70_000, 147, "f32", 3000),
    ("mnist", 5000, 784, "f32", 1000),
    ("pixels", 273_280, 3, "f32", 2000),
    ("patches", 66_570, 192, "f32", 16_000),
)
MANY_ITEMS = vectors.make_cases(
    ("patches384", 260_000, 384, "f32", 100),
    ("patches108", 250_000, 108, "f32", 64),
    ("patches147", 266_914, 147, "f32", 16),
    ("blobs", 1_000_000, 32, "f32", 10),
    ("blobs", 1_000_000, 8, "f32", 8),
    ("pixels", 273_280, 3, "f32", 16),
)
TIME_TO_COST = vectors.make_cases(
    ("embeddings", 30_522, 384, "f32", 1000),
    ("patches108", 250_000, 108, "f32", 2000),
    ("patches384", 260_000, 384, "f32", 256),
)
CONFIGURATIONS = (8, 0), (20, 0), (40, 0), (40, 2), (100, 2), (250, 5)
"""With ``init="bisecting"``: the ``train_size`` for each center, and ``max_passes``."""
QUERIES = {
    f"nearest 8 of 4,096, {row_count:,}×{feature_count}": (name, feature_count, row_count)
    for name, feature_count in (("embeddings", 384), ("patches108", 108))
    for row_count in (1, 10_000)
}


def setup_faiss(matrix, k):
    from faiss import Kmeans

    def fit(seed):
        model = Kmeans(matrix.shape[1], k, seed=seed, min_points_per_centroid=1)
        model.train(matrix)
        model.assign(matrix)
        return Fit(model.centroids)

    return fit


def setup_sklearn(name, matrix, k):
    from sklearn import cluster

    return vectors.setup_estimator(getattr(cluster, name), matrix, k)


def setup_library_search(centers, queries):
    from kmeans import Predictor
    from kmeans.distances import Euclidean

    predictor = Predictor(centers, Euclidean())
    predictor.nearest(queries, 8)
    return lambda _: (predictor.nearest(queries, 8)[1][-1] ** 2).sum()


def setup_faiss_search(centers, queries):
    from faiss import IndexFlatL2

    index = IndexFlatL2(centers.shape[1])
    index.add(centers)
    return lambda _: index.search(queries, 8)[0][-1].sum()


def run_many_centers_case(bench, shape, k):
    matrix = vectors.load(bench, shape)
    variants = [ours(vectors.setup_library, matrix, k), peer("faiss", setup_faiss, matrix, k)]
    return bench.compare(variants, costs.make_sse_cost(matrix))


def run_many_items_case(bench, shape, k):
    args = vectors.load(bench, shape), k
    unsampled = ours(vectors.setup_library, *args, name="on all items", init="k-means++")
    variants = [ours(vectors.setup_library, *args), unsampled, peer("faiss", setup_faiss, *args)]
    return bench.compare(variants, costs.make_sse_cost(args[0]), trials=bench.get_seeds(2))


def run_time_to_cost_case(bench, shape, k):
    matrix = vectors.load(bench, shape)
    args = matrix, k
    variants = [
        ours(
            vectors.setup_library,
            *args,
            name=f"ours, {size} k items, {passes} passes",
            passes=passes,
            init="bisecting",
            train_size=size * k,
            refine="none",
        )
        for size, passes in CONFIGURATIONS
    ]
    variants += [
        peer("faiss", setup_faiss, *args),
        peer("sklearn MiniBatchKMeans", setup_sklearn, "MiniBatchKMeans", *args),
        peer("sklearn BisectingKMeans", setup_sklearn, "BisectingKMeans", *args),
        peer("SuperKMeans flat", vectors.setup_superkmeans, *args),
        peer("SuperKMeans hierarchical", vectors.setup_superkmeans, *args, hierarchical=True),
    ]
    return bench.compare(variants, costs.make_sse_cost(matrix))


def compute_speedup_to_cost(comparison, name):
    """Return the speedup of our fastest run that reaches the cost of peer ``name``, or 0."""
    baseline = comparison[name]
    our_measurements = [
        measurement for key, measurement in comparison.items() if key not in comparison.peers
    ]
    speedups = (
        baseline.seconds / measurement.seconds
        for measurement in our_measurements
        if measurement.cost <= baseline.cost
    )
    return max(speedups, default=0 if baseline.times else nan)


def run_query_case(bench, name, feature_count, row_count):
    matrix = vectors.load(bench, (name, 14_096, feature_count, "f32"))
    matrix = matrix[np.random.default_rng(0).permutation(len(matrix))]
    args = matrix[:4096], matrix[4096 : 4096 + row_count]
    variants = [ours(setup_library_search, *args), peer("faiss", setup_faiss_search, *args)]
    return bench.compare(variants, lambda total, _: float(total))


def run_memory_case(bench, load_matrix, k, budget):
    """The memory that a default fit adds, over the budget, 64 bytes an item and 3 × its sums."""
    matrix = load_matrix(bench)
    bench.close_workers()
    comparison = bench.compare([ours(vectors.setup_library, matrix, k, memory=budget)])
    allowed = budget + 64 * matrix.shape[0] + 3 * 8 * k * matrix.shape[1]
    return comparison.with_metrics(fraction=100 * comparison.ours.added_memory / allowed)


MEMORY = {
    "memory=32 MiB, 30,000×3 k=10,000": (
        lambda bench: vectors.load(bench, ("noise", 30_000, 3, "f64")),
        10_000,
        32 << 20,
    ),
    "memory=0, 190,000×384 k=4,096": (
        lambda bench: vectors.load(bench, ("patches384", 190_000, 384, "f32")),
        4096,
        0,
    ),
    "memory=256 MiB, sparse 5,000×262,144 k=20": (
        lambda _: generate_documents(5000, 1 << 18),
        20,
        1 << 28,
    ),
}


def run(bench):
    comparisons = bench.run_cases(run_many_centers_case, MANY_CENTERS)
    bench.add_target("many centers, worst case", (r.speedup for r in comparisons), min, "≥", 5)
    bench.add_target(
        "many centers, worst excess", (r.excess_cost for r in comparisons), max, "≤", 0, "%"
    )
    comparisons = bench.run_cases(run_many_items_case, MANY_ITEMS)
    bench.add_target("many items, against faiss", (r.speedup for r in comparisons), min, "≥", 1)
    pairs = [(r.ours, r["on all items"]) for r in comparisons]
    bench.add_target(
        "many items, worst case", (b.seconds / a.seconds for a, b in pairs), min, "≥", 3
    )
    excess = (100 * (a.cost / b.cost - 1) for a, b in pairs)
    bench.add_target("many items, worst excess", excess, max, "≤", 0.2, "%")
    comparisons = bench.run_cases(
        run_time_to_cost_case, {f"to its cost, {n}": c for n, c in TIME_TO_COST.items()}
    )
    for name in comparisons[0].peers if comparisons else ():
        speedups = (compute_speedup_to_cost(comparison, name) for comparison in comparisons)
        bench.add_target(f"to the cost of {name}, worst case", speedups, min, "≥", 2)
    for row_count, bound in (1, 1), (10_000, 2):
        comparisons = bench.run_cases(
            run_query_case, {n: args for n, args in QUERIES.items() if args[2] == row_count}
        )
        bench.add_target(
            f"nearest of {row_count:,}, worst", (r.speedup for r in comparisons), min, "≥", bound
        )
    fractions = (
        comparison.get_metric("fraction") for comparison in bench.run_cases(run_memory_case, MEMORY)
    )
    bench.add_target("memory, worst share of what is allowed", fractions, max, "≤", 100, "%")
