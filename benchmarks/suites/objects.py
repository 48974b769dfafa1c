"""Tuples under a distance written in Python, from the same initial centers to convergence.

NLTK gets the same two functions, on the NumPy vectors that it expects. Calls are counted from
outside, in a run of their own in one process.
"""

from math import asin, atan2, cos, degrees, hypot, nan, radians, sin, sqrt

import numpy as np

from benchmarks import datasets
from benchmarks.records import Fit, ours, peer


def haversine(a, b):
    latitude_delta = radians(b[0] - a[0])
    longitude_delta = radians(b[1] - a[1])
    h = (
        sin(latitude_delta / 2) ** 2
        + cos(radians(a[0])) * cos(radians(b[0])) * sin(longitude_delta / 2) ** 2
    )
    return 12742 * asin(min(1.0, sqrt(h)))


def midpoint(points):
    x = y = z = 0.0
    for latitude, longitude in points:
        phi = radians(latitude)
        theta = radians(longitude)
        x += cos(phi) * cos(theta)
        y += cos(phi) * sin(theta)
        z += sin(phi)
    return degrees(atan2(z, hypot(x, y))), degrees(atan2(y, x))


def euclidean(a, b):
    return sqrt(sum((x - y) ** 2 for x, y in zip(a, b, strict=True)))


def mean(rows):
    return tuple(sum(column) / len(rows) for column in zip(*rows, strict=True))


def setup_library(distance, centroid, items, start, is_metric, **options):
    from kmeans import ParallelKMeans
    from kmeans.distances import assume_metric

    declared = assume_metric(distance) if is_metric else distance
    model = ParallelKMeans(declared, centroid, init=start, tol=0, power=2, **options)

    def fit(_):
        result = model.fit(len(start), items)
        return Fit(result.centers, result.passes)

    return fit


def setup_counted(distance, centroid, items, start):
    calls = 0

    def counting_distance(a, b):
        nonlocal calls
        calls += 1
        return distance(a, b)

    fit = setup_library(counting_distance, centroid, items, start, is_metric=True, workers=1)

    def count_calls(trial):
        nonlocal calls
        calls = 0
        passes = fit(trial).passes
        return {"calls": calls, "saving": len(items) * len(start) * passes / calls}

    return count_calls


def assign_labels(distance, items, centers):
    rows = ([distance(item, center) for center in centers] for item in items)
    return [row.index(min(row)) for row in rows]


def setup_textbook(distance, centroid, items, start):
    def fit(_):
        centers = start
        labels = None
        passes = 0
        while labels != (labels := assign_labels(distance, items, centers)) and passes < 300:
            bags = [[] for _ in centers]
            for item, index in zip(items, labels, strict=True):
                bags[index].append(item)
            centers = [centroid(bag) if bag else c for bag, c in zip(bags, centers, strict=True)]
            passes += 1
        return Fit(centers, passes)

    return fit


def setup_nltk(distance, centroid, items, start):
    from nltk.cluster import KMeansClusterer

    class Clusterer(KMeansClusterer):
        def _centroid(self, cluster, _):  # It has no public way to choose the centroid.
            return np.array(centroid([vector.tolist() for vector in cluster]))

    rows = list(np.array(items))

    def fit(_):
        model = Clusterer(len(start), distance, initial_means=list(np.array(start)))
        model.cluster(rows)
        return Fit([tuple(center.tolist()) for center in model.means()])

    return fit


def run_case(bench, name, k):
    if name == "cities":
        distance = haversine
        centroid = midpoint
        matrix = np.array(datasets.load_cities(bench.data_directory)[::4])
    else:
        distance = euclidean
        centroid = mean
        matrix = datasets.load(name, bench.data_directory, rows=2000)
    items, start = (
        list(map(tuple, m.tolist())) for m in (matrix, datasets.sample_centers(matrix, k))
    )
    args = distance, centroid, items, start
    labellings = []

    def compute_cost(fit, _):
        if not isinstance(fit, Fit):
            return nan
        labellings.append(assign_labels(distance, items, fit.centers))
        pairs = zip(items, labellings[-1], strict=True)
        return sum(distance(item, fit.centers[index]) ** 2 for item, index in pairs)

    def format_note(measurement):
        fit = measurement.outputs[0]
        if not isinstance(fit, Fit):
            return f"{fit['calls']:,} calls"
        agreement = "the same labels" if labellings[-1] == labellings[0] else "other labels"
        return f"{fit.passes} passes, {agreement}" if fit.passes else agreement

    variants = [
        ours(setup_library, *args, is_metric=True),
        ours(setup_counted, *args, name="ours, counted").with_changes(compiles=False),
        ours(setup_library, *args, is_metric=False, name="ours, undeclared").with_changes(
            compiles=False
        ),
        peer("textbook loop", setup_textbook, *args).with_changes(threaded=False),
        peer("NLTK", setup_nltk, *args).with_changes(threaded=False),
    ]
    comparison = bench.compare(variants, compute_cost, note=format_note)
    if all(comparison[name].times for name in ("ours", "ours, undeclared", "textbook loop")):
        return comparison.with_metrics(differing=np.count_nonzero(np.ptp(labellings[:3], axis=0)))
    return comparison


def run(bench):
    cases = {"cities 6,012 k=30": ("cities", 30), "letter 2,000 k=26": ("letter", 26)}
    comparisons = bench.run_cases(run_case, cases)
    savings = (r["ours, counted"].get_metric("saving") for r in comparisons)
    bench.add_target("fewer calls than n × k × passes, worst", savings, min, "≥", 12)
    for text, our_name, peer_name, bound in (
        ("metric against the textbook loop", "ours", "textbook loop", 12),
        ("metric against NLTK", "ours", "NLTK", 30),
        ("undeclared against the textbook loop", "ours, undeclared", "textbook loop", 1.5),
    ):
        ratios = (r[peer_name].seconds / r[our_name].seconds for r in comparisons)
        bench.add_target(f"{text}, worst", ratios, min, "≥", bound)
    differing = (r.get_metric("differing") for r in comparisons)
    bench.add_target("labels that differ from the textbook loop's", differing, sum, "≤", 0, "")
