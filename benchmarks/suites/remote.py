"""A distance with 20 ms of latency: k-medoids with 32 calls in flight, and a refit from `cached`.

One worker would take minutes, so its time is the fit's call count times the measured time of one
call. That leaves out the fit's own work, and so understates the speedup.
"""

import asyncio
import math
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import datasets

LATENCY_SECONDS = 0.02
WORKER_COUNT = 32


def measure_blocking(item, center):
    time.sleep(LATENCY_SECONDS)
    return math.dist(item, center)


async def measure_async(item, center):
    await asyncio.sleep(LATENCY_SECONDS)
    return math.dist(item, center)


def load_items(bench, item_count):
    rows = datasets.load("pendigits", bench.data_directory, rows=item_count)
    return [tuple(row) for row in rows.tolist()]


def run_latency_case(bench, name, function, is_cached):
    from kmeans import KMeansFactory, Predictor
    from kmeans.distances import assume_symmetric, cached

    items = load_items(bench, 120)
    start_time = time.perf_counter()
    Predictor(items[:1], function).predict(items[:25], workers=1)
    call_seconds = (time.perf_counter() - start_time) / 25
    with tempfile.TemporaryDirectory() as directory, ThreadPoolExecutor(WORKER_COUNT) as executor:
        distance = cached(function, Path(directory, "cache")) if is_cached else function
        options = {"workers": WORKER_COUNT} if function is measure_async else {"executor": executor}
        model = KMeansFactory.medoids(assume_symmetric(distance), seed=0, **options)
        start_time = time.perf_counter()
        call_count = model.fit(2, items).distance_calls
        seconds = time.perf_counter() - start_time
    speedup = call_count * call_seconds / seconds
    print(f"{name}: {call_count:,} calls in {seconds:.2f} s, {speedup:.1f}× one worker")
    return speedup


def run_refit_case(bench, item_count, k):
    from kmeans import KMeansFactory
    from kmeans.distances import cached

    call_count = 0

    def measure(item, center):
        nonlocal call_count
        call_count += 1
        return math.dist(item, center)

    items = load_items(bench, item_count + item_count // 100)
    with tempfile.TemporaryDirectory() as directory:
        distance = cached(measure, Path(directory, "cache"))
        centers = KMeansFactory.medoids(distance, workers=1).fit(k, items[:item_count]).centers
        first_count = call_count
        KMeansFactory.medoids(distance, init=centers, workers=1).fit(k, items)
    percentage = 100 * (call_count / first_count - 1)
    print(f"{item_count:,} items, k={k}: {first_count:,} calls, then {percentage:.1f}% more")
    return percentage


def run(bench):
    cases = {
        "async": (measure_async, False),
        "async, cached": (measure_async, True),
        "blocking": (measure_blocking, False),
        "blocking, cached": (measure_blocking, True),
    }
    speedups = bench.run_cases(run_latency_case, {name: (name, *cases[name]) for name in cases})
    bench.add_target("speedup with 32 workers", speedups, min, "≥", 25)
    percentages = bench.run_cases(run_refit_case, {"refit 300": (300, 3), "refit 800": (800, 5)})
    bench.add_target("calls of a refit with 1% more items", percentages, max, "≤", 10, "%")
