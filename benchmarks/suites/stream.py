"""One pass over shuffled Birch1 in 40 batches, k=100, against `MiniBatchKMeans.partial_fit`."""

import numpy as np

from benchmarks import costs, datasets
from benchmarks.records import Fit, ours, peer


def setup_library(batches, k):
    from kmeans import KMeansFactory

    return lambda seed: Fit(KMeansFactory.euclidean(seed=seed).fit_stream(k, iter(batches)).centers)


def setup_mini_batch(batches, k):
    from sklearn.cluster import MiniBatchKMeans

    def fit(seed):
        model = MiniBatchKMeans(k, random_state=seed, compute_labels=False)
        for batch in batches:
            model.partial_fit(batch)
        return Fit(model.cluster_centers_)

    return fit


def run_case(bench, name):
    matrix = datasets.load(name, bench.data_directory)
    truth = datasets.load_true_centers(name, bench.data_directory)
    args = np.array_split(np.random.default_rng(0).permutation(matrix), 40), len(truth)
    true_cost = costs.compute_sse(matrix, truth)

    def compute_excess(measurement):
        return 100 * (measurement.cost / true_cost - 1)

    comparison = bench.compare(
        [ours(setup_library, *args), peer("sklearn", setup_mini_batch, *args)],
        costs.make_sse_cost(matrix),
        trials=bench.get_seeds(5),
        note=lambda measurement: f"{compute_excess(measurement):.1f}% above the true centers",
    )
    return comparison.with_metrics(excess=compute_excess(comparison.ours))


def run(bench):
    for comparison in bench.run_cases(run_case, {"birch1": ("birch1",)}):
        bench.add_target(
            "cost above the true centers", [comparison.get_metric("excess")], max, "≤", 5, "%"
        )
        bench.add_target("speed", [comparison.speedup], min, "≥", 1)
