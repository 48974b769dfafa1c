"""Other distance and centroid pairs, against specialized libraries.

DTW with DBA, and k-modes, run with each library's defaults. k-medians runs from the same initial
centers. Mixed rows are synthetic: KPrototypes gets one initialization, and range-scaled numeric
columns. Their cost is the sum of Gower distances.
"""

import numpy as np

from benchmarks import costs, datasets
from benchmarks.records import Fit, ours, peer

SERIES = {"DTW ECG200 200×96 k=2": ("ECG200", 200, 2), "DTW Trace 60×275 k=4": ("Trace", 60, 4)}
CATEGORIES = {"k-modes soybean k=19": ("soybean", 19), "k-modes mushroom k=8": ("mushroom", 8)}
MEDIANS = {"k-medians letter k=26": ("letter", 26), "k-medians pendigits k=10": ("pendigits", 10)}
MIXED = {"Gower 100,000 mixed rows k=8": (100_000, 8)}
NUMERIC_COUNT = 5
FIELD_COUNT = 10


def setup_library(distance, centroid, items, k, **options):
    from kmeans import ParallelKMeans, centroids, distances

    pair = getattr(distances, distance)(), getattr(centroids, centroid)()

    def fit(seed):
        result = ParallelKMeans(*pair, seed=seed, **options).fit(k, items)
        return Fit(result.centers, result.passes)

    return fit


def setup_tslearn(series, k):
    from tslearn.clustering import TimeSeriesKMeans

    def fit(seed, rows=series):
        model = TimeSeriesKMeans(k, metric="dtw", random_state=seed).fit(rows[:, :, None])
        return Fit(model.cluster_centers_, model.n_iter_)

    fit(0, series[: 3 * k, :20].copy())  # Compiles.
    return fit


def setup_kmodes(codes, k):
    from kmodes.kmodes import KModes

    def fit(seed):
        model = KModes(k, random_state=seed).fit(codes)
        return Fit(model.cluster_centroids_, model.n_iter_)

    return fit


def setup_gower(rows, k):
    import pandas

    frame = pandas.DataFrame(rows).add_prefix("x")
    frame = frame.astype(dict.fromkeys(frame.columns[NUMERIC_COUNT:], "category"))
    fit = setup_library("Gower", "Prototype", frame, k)
    return lambda seed: Fit([list(center.values()) for center in fit(seed).centers])


def setup_kprototypes(rows, k):
    from kmodes.kprototypes import KPrototypes

    def fit(seed):
        model = KPrototypes(k, n_init=1, random_state=seed)
        return Fit(
            model.fit(rows, categorical=[*range(NUMERIC_COUNT, FIELD_COUNT)]).cluster_centroids_
        )

    return fit


def setup_biopython(matrix, start):
    from Bio.Cluster import clustercentroids, kcluster
    from scipy.spatial.distance import cdist

    initial_labels = cdist(matrix, start, "cityblock").argmin(axis=1).astype(np.intc)

    def fit(_):
        labels = kcluster(
            matrix, len(start), method="m", dist="b", initialid=initial_labels.copy()
        )[0]
        return Fit(clustercentroids(matrix, clusterid=labels, method="m")[0])

    return fit


def setup_pyclustering(matrix, start):
    from pyclustering.cluster.kmedians import kmedians
    from pyclustering.utils.metric import distance_metric, type_metric

    options = {"metric": distance_metric(type_metric.MANHATTAN), "itermax": 300}
    return lambda _: Fit(kmedians(matrix, start, **options).process().get_medians())


def run_series_case(bench, name, rows, k):
    series = datasets.load(name, bench.data_directory, rows=rows)
    baseline = peer("tslearn", setup_tslearn, series, k).with_changes(threaded=False)
    return bench.compare(
        [ours(setup_library, "DTW", "DBA", series, k), baseline],
        lambda fit, _: costs.compute_dtw_sse(series, fit.centers),
        trials=bench.get_seeds(1),
    )


def run_categories_case(bench, name, k):
    columns = datasets.load_categories(name, bench.data_directory).T
    codes = np.column_stack([np.unique(column, return_inverse=True)[1] for column in columns])
    baseline = peer("kmodes", setup_kmodes, codes, k).with_changes(threaded=False)
    return bench.compare(
        [ours(setup_library, "Hamming", "Mode", codes, k), baseline],
        lambda fit, _: round(
            codes.shape[1] * costs.sum_nearest_distances(codes, fit.centers, "hamming")
        ),
        trials=bench.get_seeds(1),
    )


def run_mixed_case(bench, row_count, k):
    rng = np.random.default_rng(0)
    classes = rng.integers(k, size=row_count)
    numbers = rng.normal(size=(k, NUMERIC_COUNT))[classes] + rng.normal(
        size=(row_count, NUMERIC_COUNT)
    )
    typical, other = (
        rng.integers(6, size=(n, FIELD_COUNT - NUMERIC_COUNT)) for n in (k, row_count)
    )
    categories = np.where(rng.random(other.shape) < 0.6, typical[classes], other)
    rows = np.hstack([numbers / np.ptp(numbers, axis=0), categories])

    def compute_cost(fit, _):
        differences = np.minimum(abs(rows[:, None] - np.array(fit.centers, float)), 1)
        return differences.mean(axis=2).min(axis=1).sum()

    baseline = peer("kmodes", setup_kprototypes, rows, k).with_changes(threaded=False)
    return bench.compare(
        [ours(setup_gower, rows, k), baseline], compute_cost, trials=bench.get_seeds(1)
    )


def run_medians_case(bench, name, k):
    matrix = datasets.load(name, bench.data_directory)
    start = datasets.sample_centers(matrix, k)
    variants = [
        ours(setup_library, "Manhattan", "Median", matrix, k, init=start, tol=0),
        peer("Bio.Cluster", setup_biopython, matrix, start).with_changes(threaded=False),
        peer("pyclustering", setup_pyclustering, matrix, start).with_changes(threaded=False),
    ]
    return bench.compare(
        variants, lambda fit, _: costs.sum_nearest_distances(matrix, fit.centers, "cityblock")
    )


def run(bench):
    for text, run_case, cases, speed, excess in (
        ("DTW with DBA", run_series_case, SERIES, 5, 3),
        ("k-modes", run_categories_case, CATEGORIES, 10, 0),
        ("Gower with Prototype", run_mixed_case, MIXED, 20, 0),
        ("k-medians", run_medians_case, MEDIANS, 2, None),
    ):
        comparisons = bench.run_cases(run_case, cases)
        bench.add_target(f"{text}, worst speed", (r.speedup for r in comparisons), min, "≥", speed)
        if excess is not None:
            excesses = (r.excess_cost for r in comparisons)
            bench.add_target(f"{text}, worst excess cost", excesses, max, "≤", excess, "%")
