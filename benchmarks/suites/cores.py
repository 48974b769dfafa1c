"""Speedup on all the cores of this machine.

*Efficiency* is the throughput of one fit on all cores, over that of as many independent processes
that each make the fit on one. The *serial fraction* is the one at which Amdahl's law gives that
efficiency (Karp and Flatt 1990), so it includes all the overhead of parallelism. Exact Lloyd is
also compared with scikit-learn and faiss, at their faster thread count.
"""

import multiprocessing
from contextlib import contextmanager
from functools import partial
from statistics import geometric_mean

import numpy as np

from benchmarks import datasets, vectors
from benchmarks.records import ours, peer
from benchmarks.suites.compiled import manhattan
from benchmarks.suites.objects import euclidean, mean
from kmeans.parallel.cores import get_usable_core_count

CORES = get_usable_core_count()
CONCURRENT_FITS = 4


def make_fit(distance, centroid, k, items, **fixed):
    from kmeans import ParallelKMeans

    def fit(**options):
        model = ParallelKMeans(distance, centroid, seed=0, **fixed, **options)
        return model.fit(k, items) if isinstance(k, int) else model.choose_k(k, items)

    return fit


def make_vector_builder(name, k, **fixed):
    def build(directory, size):
        from kmeans.centroids import Mean
        from kmeans.distances import Euclidean

        return make_fit(Euclidean(), Mean(), k, datasets.load(name, directory, rows=size), **fixed)

    return build


def build_sparse_fit(directory, size):
    from scipy import sparse

    from kmeans.centroids import SphericalMean
    from kmeans.distances import Cosine

    rng = np.random.default_rng(0)
    topics = rng.integers(20_000, size=(60, 400))
    words = topics[rng.integers(60, size=(size, 2)).repeat(40, 1), rng.zipf(1.2, (size, 80)) % 400]
    entries = np.ones(words.size), (np.arange(size).repeat(80), words.ravel())
    return make_fit(Cosine(), SphericalMean(), 50, sparse.csr_array(entries, (size, 20_000)))


def build_medoid_fit(directory, size):
    from kmeans.centroids import Medoid

    items = list(map(tuple, datasets.load("letter", directory, rows=size).tolist()))
    return make_fit(euclidean, Medoid(), 20, items)


def build_word_fit(directory, size):
    from kmeans.centroids import Medoid
    from kmeans.distances import Levenshtein

    return make_fit(Levenshtein(), Medoid(), 50, datasets.load_words(directory)[:: 25_000 // size])


def build_gower_fit(directory, size):
    from kmeans.centroids import Prototype
    from kmeans.distances import Gower

    rows = datasets.load(f"blobs-{size}x8").tolist()
    items = [(*row[:5], *(f"level {round(value / 3)}" for value in row[5:])) for row in rows]
    return make_fit(Gower(), Prototype(), 20, items)


def build_table_fit(directory, size):
    import pandas as pd

    from kmeans.centroids import Prototype
    from kmeans.distances import Gower

    table = pd.DataFrame(datasets.load(f"blobs-{size}x8").astype(float))
    for column in table.columns[5:]:
        table[column] = [f"level {round(value / 3)}" for value in table[column]]
    return make_fit(Gower(), Prototype(), 12, table)


def build_dtw_fit(directory, size):
    from kmeans.centroids import DBA
    from kmeans.distances import DTW

    return make_fit(DTW(), DBA(), 3, datasets.load("CBF", directory, rows=size))


def build_median_fit(directory, size):
    from kmeans.centroids import Median
    from kmeans.distances import Manhattan

    return make_fit(Manhattan(), Median(), 32, datasets.load("patches", directory, rows=size))


def build_cosine_fit(directory, size):
    from kmeans.centroids import SphericalMean
    from kmeans.distances import Cosine

    return make_fit(
        Cosine(), SphericalMean(), 300, datasets.load("embeddings", directory, rows=size)
    )


def make_pair_builder(distance, centroid, name, k):
    def build(directory, size):
        from kmeans import centroids, distances

        items = datasets.load(name, directory, rows=size)
        if distance == "Hamming":
            items = items.round().astype(int)
        function = distances.compiled(manhattan) if distance == "compiled" else None
        pair = function or getattr(distances, distance)(), getattr(centroids, centroid)()
        return make_fit(*pair, k, items)

    return build


def slow_distance(a, b):
    """About 60 µs."""
    sum(step * step for step in range(1500))
    return euclidean(a, b)


def build_slow_fit(_, size):
    items = list(map(tuple, np.random.default_rng(0).random((size, 2)).tolist()))
    return make_fit(slow_distance, mean, 8, items, init=items[:8], max_passes=5)


VECTOR_CASES = {
    "vectors: pixels 273,280×3 k=700": (make_vector_builder("pixels", 700), 273_280),
    "vectors: blobs 4,000,000×24 k=300": (make_vector_builder("blobs-4000000x24", 300), None),
    "vectors: patches 150,000×108 k=200": (make_vector_builder("patches108", 200), 150_000),
    "vectors: embeddings 30,522×384 k=500": (make_vector_builder("embeddings", 500), 30_522),
    "vectors: cosine 30,522×384 k=300": (build_cosine_fit, 30_522),
    "vectors: medians 30,000×192 k=32": (build_median_fit, 30_000),
    "vectors: sparse 60,000×20,000 k=50": (build_sparse_fit, 60_000),
    "vectors: patches 150,000×108 k=1,000": (make_vector_builder("patches108", 1000), 150_000),
}
OTHER_CASES = {
    "objects: 60 µs distance 1,500 k=8": (build_slow_fit, 1500),
    "objects: Python Medoid 4,000 k=20": (build_medoid_fit, 4000),
    "objects: words 25,322 k=50": (build_word_fit, 25_000),
    "objects: Gower 100,000 k=20": (build_gower_fit, 100_000),
    "objects: Gower table 60,000 k=12": (build_table_fit, 60_000),
    "objects: DTW 930×128 k=3": (build_dtw_fit, 930),
    "runs: choose_k patches 66,570×192": (make_vector_builder("patches", range(2, 17)), 66_570),
    "runs: restarts=32 letter k=26": (make_vector_builder("letter", 26, restarts=32), 20_000),
    "runs: restarts=48 blobs 100,000×16 k=20": (
        make_vector_builder("blobs-100000x16", 20, restarts=48),
        None,
    ),
}
PAIR_CASES = {
    f"pairs: {distance}, {centroid}, {name} k=12": (
        make_pair_builder(distance, centroid, name, 12),
        None,
    )
    for distance, centroid, name in (
        ("Gower", "Medoid", "blobs-30000x8"),
        ("Hamming", "Mode", "blobs-300000x20"),
        ("Euclidean", "GeometricMedian", "noise-30000x16"),
        ("Haversine", "GeometricMedian", "noise-10000x2"),
        ("compiled", "Medoid", "blobs-60000x16"),
        ("compiled", "Mean", "blobs-1000000x16"),
    )
}
CASES = VECTOR_CASES | OTHER_CASES | PAIR_CASES
LLOYD_CASES = vectors.make_cases(
    ("pixels", 273_280, 3, "f32", 32),
    ("patches", 30_000, 192, "f32", 64),
    ("embeddings", 30_522, 384, "f32", 64),
)


def build_fit(name, directory):
    build, size = CASES[name]
    return build(directory, size)


def setup_fit(name, directory, workers):
    fit = build_fit(name, directory)

    def run(_):
        fit(workers=workers)  # The result is too large to return.

    return run


def serve_fits(fit, barrier):
    while True:
        barrier.wait()
        fit()
        barrier.wait()


@contextmanager
def setup_processes(name, directory, process_count, workers):
    """Each process makes the whole fit. They are forked after one, so they compile nothing."""
    fit = partial(build_fit(name, directory), workers=workers)
    fit(workers=None)
    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(process_count + 1)
    processes = [
        context.Process(target=serve_fits, args=(fit, barrier), daemon=True)
        for _ in range(process_count)
    ]
    for process in processes:
        process.start()

    def run(_):
        barrier.wait()
        barrier.wait()

    try:
        yield run
    finally:
        for process in processes:
            process.kill()


def run_case(bench, name):
    args = name, bench.data_directory
    variants = [
        ours(setup_processes, *args, CORES, 1, name="independent"),
        ours(setup_fit, *args, 1, name="one worker").with_changes(compiles=False),
        ours(setup_fit, *args, None).with_changes(compiles=False),
    ]
    comparison = bench.compare(variants, warm_up=False)
    seconds = comparison.ours.seconds
    speedup = comparison["one worker"].seconds / seconds
    efficiency = comparison["independent"].seconds / (CORES * seconds)
    serial = (1 / efficiency - 1) / max(CORES - 1, 1)
    note = f"{speedup:.2f}× on {CORES} cores; efficiency {efficiency:.0%}; serial {serial:.0%}"
    bench.table.print_row(name, "", comparison.ours, 1 / speedup, note)
    return comparison.with_metrics(speedup=speedup, efficiency=100 * efficiency)


def run_overload_case(bench, name):
    args = name, bench.data_directory
    variants = [
        ours(setup_processes, *args, CONCURRENT_FITS, None, name="concurrent"),
        ours(setup_fit, *args, 8 * CORES, name="8 workers a core").with_changes(compiles=False),
        ours(setup_fit, *args, None).with_changes(compiles=False),
    ]
    comparison = bench.compare(variants, warm_up=False)
    return comparison.with_metrics(
        workers=comparison["8 workers a core"].seconds / comparison.ours.seconds,
        fits=comparison["concurrent"].seconds / (CONCURRENT_FITS * comparison.ours.seconds),
    )


def run_lloyd_case(bench, shape, k):
    matrix = vectors.load(bench, shape)
    args = matrix, k, datasets.sample_centers(matrix, k), 100
    variants = [
        ours(vectors.setup_library, *args),
        peer("sklearn", vectors.setup_sklearn, *args),
        peer("faiss", vectors.setup_faiss, *args),
    ]
    return bench.compare(variants, stop_slow_peers=True)


def run(bench):
    comparisons = bench.run_cases(run_case, {name: (name,) for name in CASES})
    for metric, bounds, unit in ("efficiency", (95, 90), "%"), ("speedup", (10, 6), "×"):
        if unit == "%" or CORES >= 16:
            values = [comparison.get_metric(metric) for comparison in comparisons]
            bench.add_target(
                f"{metric}, geometric mean", values, geometric_mean, "≥", bounds[0], unit
            )
            bench.add_target(f"{metric}, worst case", values, min, "≥", bounds[1], unit)
    names = [*VECTOR_CASES][::3]
    cases = {name.replace("vectors", "overload"): (name,) for name in names}
    comparisons = bench.run_cases(run_overload_case, cases)
    for metric, text in ("workers", "8 workers a core"), ("fits", "four fits at once"):
        values = [comparison.get_metric(metric) for comparison in comparisons]
        bench.add_target(f"time of {text}", values, max, "≤", 1.3)
    cases = {f"Lloyd: {name}": args for name, args in LLOYD_CASES.items()}
    speedups = [comparison.speedup for comparison in bench.run_cases(run_lloyd_case, cases)]
    bench.add_target("exact Lloyd against the faster peer", speedups, geometric_mean, "≥", 5)
