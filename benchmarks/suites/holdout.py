"""The headline comparisons, on inputs that nothing was tuned on.

Do not tune on these. The cases are those of the suites named in their titles.
"""

from statistics import geometric_mean

from benchmarks import datasets, vectors
from benchmarks.suites import calls, compiled, default, index, lloyd, medoids, sizes, small

VECTORS = vectors.make_cases(
    ("flower", 200_000, 3, "f32", 24),
    ("flower", 50_000, 3, "f64", 200),
    ("flower75", 60_000, 75, "f32", 50),
    ("flower75", 3000, 75, "f64", 12),
    ("flower300", 20_000, 300, "f32", 150),
    ("t5", 32_128, 512, "f32", 40),
)
MANY_CENTERS = vectors.make_cases(
    ("flower75", 120_000, 75, "f32", 2500),
    ("t5", 32_128, 512, "f32", 1500),
)
EQUAL_SIZES = vectors.make_cases(
    ("flower", 20_000, 3, "f64", 8),
    ("flower75", 6000, 75, "f64", 30),
)
MATRICES = medoids.make_matrix_cases(
    ("flower12", 400, 8),
    ("t5", 1500, 20),
    ("flower75", 2500, 12),
    ("flower", 4000, 40),
    ("flower12", 7000, 150),
    ("flower75", 8000, 25),
)
BATCHES = {
    "400 × flower 100×12 k=8": ("flower12", 400, 100, 8),
    "16 × flower 3,000×12 k=64": ("flower12", 16, 3000, 64),
}


def build_matrix(data_directory, item_count, name, metric):
    from scipy.spatial.distance import cdist

    rows = datasets.load(name, data_directory, rows=item_count)
    return cdist(rows, rows, metric)


def bray_curtis(a, b):
    difference = 0.0
    total = 1e-9
    for x, y in zip(a, b, strict=True):
        difference += abs(x - y)
        total += x + y
    return difference / total


def make_tuples(item_count):
    return list(map(tuple, datasets.load("flower12", rows=item_count).tolist()))


CALLS = {
    "Chebyshev, flower 4,000 k=15": (15, build_matrix, 4000, "flower75", "chebyshev"),
    "correlation, t5 2,000 k=8": (8, build_matrix, 2000, "t5", "correlation"),
    "Chebyshev, flower 600 k=30": (30, build_matrix, 600, "flower75", "chebyshev"),
}
COMPILED = {
    f"Bray–Curtis, 3,000 tuples, {centroid}": (bray_curtis, make_tuples, 3000, centroid)
    for centroid in ("Median", "Medoid")
}


def run(bench):
    for title, run_case, cases in (
        ("lloyd", lloyd.run_case, VECTORS),
        ("default", default.run_case, VECTORS),
        ("index", index.run_many_centers_case, MANY_CENTERS),
        ("sizes", sizes.run_equal_case, EQUAL_SIZES),
        ("small", small.run_batch_case, BATCHES),
        ("medoids", medoids.run_matrix_case, MATRICES),
        ("compiled", compiled.compare_with_plain, COMPILED),
    ):
        results = bench.run_cases(run_case, {f"{title}: {name}": cases[name] for name in cases})
        speedups = (result.speedup for result in results)
        bench.add_target(f"{title}, geometric mean", speedups, geometric_mean, "≥", 2)
    bench.run_cases(calls.run_case, {f"calls: {name}": CALLS[name] for name in CALLS})
