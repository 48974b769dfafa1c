"""Exact Lloyd from the same random initial centers, until convergence or 100 passes.

Each case is compared with its fastest peer. A peer that is clearly slower is stopped. faiss
computes in float32 for any input dtype.
"""

from statistics import geometric_mean

from benchmarks import costs, datasets, vectors
from benchmarks.records import ours, peer

PHOTO_AND_TEXT = vectors.make_cases(
    ("pixels", 273_280, 3, "f32", 32),
    ("patches", 30_000, 192, "f32", 64),
    ("embeddings", 30_522, 384, "f32", 64),
)
OTHER_REAL = vectors.make_cases(
    ("pixels", 273_280, 3, "f64", 8),
    ("pixels", 15_000, 3, "f32", 1000),
    ("birch1", 100_000, 2, "f64", 100),
    ("letter", 20_000, 16, "f64", 26),
    ("letter", 20_000, 16, "f32", 500),
    ("digits", 1797, 64, "f64", 10),
    ("embeddings", 10_000, 384, "f32", 1000),
    ("patches768", 8000, 768, "f32", 32),
    ("mnist", 5000, 784, "f64", 10),
)
BLOBS = vectors.make_cases(
    ("blobs", 1000, 2, "f64", 5),
    ("blobs", 5_000_000, 2, "f32", 3),
    ("blobs", 100_000, 32, "f32", 50),
)
NOISE = vectors.make_cases(
    ("noise", 200_000, 2, "f64", 16),
    ("noise", 40_000, 8, "f32", 200),
    ("noise", 100_000, 32, "f32", 64),
    ("noise", 20_000, 128, "f64", 32),
)


def run_case(bench, shape, k, needs_sklearn=False):
    matrix = vectors.load(bench, shape)
    args = matrix, k, datasets.sample_centers(matrix, k), 100
    peers = [
        peer("intelex", vectors.setup_intelex, *args),
        peer("sklearn Lloyd", vectors.setup_sklearn, *args),
        peer("sklearn Elkan", vectors.setup_sklearn, *args, algorithm="elkan"),
        peer("faiss", vectors.setup_faiss, *args),
    ]
    if needs_sklearn:  # The first peer to run is never stopped.
        peers.insert(0, peers.pop(1))
    return bench.compare(
        [ours(vectors.setup_library, *args), *peers],
        costs.make_sse_cost(matrix),
        stop_slow_peers=True,
    )


def run(bench):
    media = bench.run_cases(lambda *args: run_case(*args, needs_sklearn=True), PHOTO_AND_TEXT)
    real = media + bench.run_cases(run_case, OTHER_REAL)
    blobs = bench.run_cases(run_case, BLOBS)
    noise = bench.run_cases(run_case, NOISE)
    comparisons = real + blobs + noise
    bench.add_target(
        "geometric mean",
        (r.speedup for r in comparisons),
        geometric_mean,
        "≥",
        4 if bench.options.avx2 else 5,
    )
    bench.add_target("worst real set", (r.speedup for r in real), min, "≥", 2)
    bench.add_target("worst uniform noise", (r.speedup for r in noise), min, "≥", 1.5)
    bench.add_target("worst excess cost", (r.excess_cost for r in comparisons), max, "≤", 0.3, "%")
    speedups = (r["sklearn Lloyd"].seconds / r.ours.seconds for r in media)
    bench.add_target(
        "pixels, patches, embeddings against sklearn Lloyd", speedups, geometric_mean, "≥", 2
    )
