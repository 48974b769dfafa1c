"""A user's own function under `compiled`: against the plain function, and against a built-in."""

import math
from dataclasses import dataclass
from time import perf_counter

import numpy as np

from benchmarks.records import Fit, ours, peer

K = 10


@dataclass
class Stop:
    name: str
    lat: float
    lon: float
    line: str


def manhattan(a, b):
    total = 0.0
    for i in range(len(a)):
        total += abs(a[i] - b[i])
    return total


def euclidean(a, b):
    return math.sqrt(sum((x - y) ** 2 for x, y in zip(a, b, strict=True)))


def compare_stops(a, b):
    return math.hypot(a.lat - b.lat, a.lon - b.lon) + (a.line != b.line)


def make_rows(item_count, feature_count=16):
    rng = np.random.default_rng(0)
    return rng.normal(size=(K, feature_count))[rng.integers(K, size=item_count)] + rng.normal(
        size=(item_count, feature_count)
    )


def make_tuples(item_count):
    return [tuple(row) for row in make_rows(item_count).tolist()]


def make_stops(item_count):
    coordinates = enumerate(make_rows(item_count, 2).tolist())
    return [Stop(f"stop {i}", lat, lon, "ABC"[i % 3]) for i, (lat, lon) in coordinates]


def prepare_fit(form, function, make_items, item_count, centroid):
    """``form`` is ``"compiled"``, ``"plain"`` or the name of a built-in distance."""
    from kmeans import ParallelKMeans, centroids, distances

    forms = {"compiled": distances.compiled(function), "plain": function}
    pair = forms.get(form) or getattr(distances, form)(), getattr(centroids, centroid)()
    items = make_items(item_count)

    def fit(seed):
        result = ParallelKMeans(*pair, seed=seed).fit(K, items)
        return Fit(result.centers, result.passes)

    return fit


def measure_compilation(function, make_items):
    from kmeans import Predictor
    from kmeans.distances import compiled

    start = perf_counter()
    items = make_items(K)
    Predictor(items, compiled(function)).predict(items)
    seconds = perf_counter() - start
    return lambda _: {"seconds": seconds}


def compare_with_plain(bench, *case):
    baseline = peer("plain", prepare_fit, "plain", *case).with_changes(threaded=False)
    return bench.compare(
        [ours(prepare_fit, "compiled", *case), baseline], trials=bench.get_seeds(1)
    )


def compare_with_builtin(bench, *case):
    baseline = peer("built-in", prepare_fit, "Manhattan", *case).with_changes(
        threaded=False, compiles=True
    )
    return bench.compare(
        [ours(prepare_fit, "compiled", *case), baseline], trials=bench.get_seeds(1)
    )


def run_compilation_case(bench, *case):
    bench.close_workers()  # So that the time includes importing the compiler.
    return bench.measure(ours(measure_compilation, *case)).get_metric("seconds")


def run(bench):
    plain = {
        "loop over 2,000×16, Mean": (manhattan, make_rows, 2000, "Mean"),
        "loop over 1,000×16, Medoid": (manhattan, make_rows, 1000, "Medoid"),
        "generator over 2,000 tuples, Mean": (euclidean, make_tuples, 2000, "Mean"),
        "5,000 dataclasses, Medoid": (compare_stops, make_stops, 5000, "Medoid"),
    }
    speedups = (race.speedup for race in bench.run_cases(compare_with_plain, plain))
    bench.add_target("worst speed against the plain function", speedups, min, "≥", 20)

    built_in = {
        f"Manhattan {item_count:,}×16, {centroid}": (manhattan, make_rows, item_count, centroid)
        for item_count, centroid in ((100_000, "Mean"), (20_000, "Medoid"))
    }
    slowdowns = (1 / race.speedup for race in bench.run_cases(compare_with_builtin, built_in))
    bench.add_target("worst time against the built-in", slowdowns, max, "≤", 3)

    first = {
        "first call, rows": (manhattan, make_rows),
        "first call, dataclasses": (compare_stops, make_stops),
    }
    seconds = (
        s if isinstance(s, float) else math.nan
        for s in bench.run_cases(run_compilation_case, first)
    )
    bench.add_target("longest time to compile", seconds, max, "≤", 3, " s")
