"""Greedy k-means++ alone, against `sklearn.cluster.kmeans_plusplus`.

Ours is a whole fit with `max_passes=0`, so its time includes labelling the items.
"""

from statistics import geometric_mean

from benchmarks import costs, vectors
from benchmarks.records import Fit, ours, peer

CASES = vectors.make_cases(
    ("pixels", 273_280, 3, "f32", 64),
    ("birch1", 100_000, 2, "f64", 100),
    ("letter", 20_000, 16, "f64", 256),
    ("patches", 15_000, 192, "f32", 64),
    ("embeddings", 10_000, 384, "f32", 100),
    ("noise", 50_000, 32, "f32", 64),
)


def setup_kmeans_plusplus(matrix, k):
    from sklearn.cluster import kmeans_plusplus

    return lambda seed: Fit(kmeans_plusplus(matrix, k, random_state=seed)[0])


def run_case(bench, shape, k):
    matrix = vectors.load(bench, shape)
    variants = [
        ours(vectors.setup_library, matrix, k, passes=0, refine="none"),
        peer("sklearn", setup_kmeans_plusplus, matrix, k),
    ]
    return bench.compare(variants, costs.make_sse_cost(matrix), trials=bench.get_seeds(1))


def run(bench):
    comparisons = bench.run_cases(run_case, CASES)
    bench.add_target("geometric mean", (r.speedup for r in comparisons), geometric_mean, "≥", 4)
    bench.add_target("worst case", (r.speedup for r in comparisons), min, None, None)
