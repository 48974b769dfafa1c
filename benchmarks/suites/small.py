"""Small fits: `fit_many` against a loop of faiss, and single fits of about a millisecond.

faiss makes its default 25 iterations from random items, in float32, and computes no final labels.
From given centers, every library makes at most 25 iterations.
"""

from statistics import geometric_mean

import numpy as np

from benchmarks import costs, datasets, vectors
from benchmarks.records import ours, peer

TINY_BATCHES = {
    "500 × letter 100×16 k=8": ("letter", 500, 100, 8),
    "300 × noise 96×12 k=6": ("noise-30000x12", 300, 96, 6),
    "400 × pendigits 128×16 k=16": ("pendigits", 400, 128, 16),
}
MEDIUM_BATCHES = {
    "24 × letter 3,000×16 k=64": ("letter", 24, 3000, 64),
    "24 × noise 3,000×16 k=64": ("noise-72000x16", 24, 3000, 64),
    "24 × blobs 3,000×16 k=64": ("blobs-72000x16", 24, 3000, 64),
}
SINGLE_FITS = vectors.make_cases(
    ("blobs", 150, 4, "f64", 3),
    ("blobs", 1000, 2, "f64", 5),
    ("noise", 500, 32, "f32", 8),
    ("pendigits", 2000, 16, "f32", 10),
    ("pixels", 5000, 3, "f32", 8),
    ("digits", 1797, 64, "f64", 10),
)


def setup_batch(batch, k):
    from kmeans import KMeansFactory

    return lambda seed: KMeansFactory.euclidean(seed=seed).fit_many(k, batch).center_matrix


def setup_faiss_loop(batch, k):
    fits = [vectors.setup_faiss(matrix, k) for matrix in batch]
    return lambda seed: [fit(seed).centers for fit in fits]


def run_batch_case(bench, name, dataset_count, row_count, k):
    matrix = datasets.load(name, bench.data_directory, np.float32)
    rng = np.random.default_rng(0)
    batch = np.array([rng.choice(matrix, row_count, replace=False) for _ in range(dataset_count)])
    return bench.compare(
        [ours(setup_batch, batch, k), peer("faiss loop", setup_faiss_loop, batch, k)],
        lambda centers, _: sum(map(costs.compute_sse, batch, centers)),
        trials=bench.get_seeds(2),
    )


def run_single_case(bench, shape, k, has_start):
    matrix = vectors.load(bench, shape)
    args = (matrix, k, datasets.sample_centers(matrix, k), 25) if has_start else (matrix, k)
    variants = [
        ours(vectors.setup_library, *args),
        peer("sklearn", vectors.setup_sklearn, *args),
        peer("faiss", vectors.setup_faiss, *args),
    ]
    return bench.compare(variants, costs.make_sse_cost(matrix), trials=bench.get_seeds(20))


def run(bench):
    for name, cases, bound in ("tiny", TINY_BATCHES, 4), ("medium", MEDIUM_BATCHES, 2):
        batches = bench.run_cases(run_batch_case, cases)
        bench.add_target(f"worst {name} batch", (r.speedup for r in batches), min, "≥", bound)
        excess_costs = (r.excess_cost for r in batches)
        bench.add_target(f"worst excess cost of a {name} batch", excess_costs, max, "≤", 0, "%")
    for mode in ("default", "init"):
        cases = {f"{name} {mode}": (*args, mode == "init") for name, args in SINGLE_FITS.items()}
        fits = bench.run_cases(run_single_case, cases)
        for name, bound in ("sklearn", 1.5), ("faiss", 1):
            speedups = [r[name].seconds / r.ours.seconds for r in fits]
            bench.add_target(f"{mode}, mean against {name}", speedups, geometric_mean, "≥", bound)
            bench.add_target(f"{mode}, worst against {name}", speedups, min, "≥", bound)
