"""A fit with every default, seeding and refinement included, against scikit-learn's default."""

from statistics import geometric_mean

from benchmarks import costs, vectors
from benchmarks.records import ours, peer

CASES = vectors.make_cases(
    ("pixels", 273_280, 3, "f32", 16),
    ("birch1", 100_000, 2, "f64", 100),
    ("letter", 20_000, 16, "f64", 26),
    ("letter", 20_000, 16, "f32", 500),
    ("digits", 1797, 64, "f64", 10),
    ("patches", 15_000, 192, "f32", 32),
    ("embeddings", 10_000, 384, "f32", 100),
    ("mnist", 5000, 784, "f64", 10),
    ("blobs", 1_000_000, 8, "f32", 8),
    ("noise", 20_000, 32, "f32", 64),
)


def run_case(bench, shape, k):
    matrix = vectors.load(bench, shape)
    variants = [
        ours(vectors.setup_library, matrix, k),
        peer("sklearn", vectors.setup_sklearn, matrix, k),
    ]
    return bench.compare(variants, costs.make_sse_cost(matrix), trials=bench.get_seeds(3))


def run(bench):
    comparisons = bench.run_cases(run_case, CASES)
    bench.add_target("geometric mean", (r.speedup for r in comparisons), geometric_mean, "≥", 6)
    bench.add_target("worst case", (r.speedup for r in comparisons), min, "≥", 1.5)
    bench.add_target(
        "worst excess of mean cost", (r.excess_cost for r in comparisons), max, "≤", 0, "%"
    )
