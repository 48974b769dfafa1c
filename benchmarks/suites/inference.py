"""`predict`, `transform` and `silhouette` for the same 32 centers, against scikit-learn.

The cost column holds the sum of the last row's output, or the silhouette, to show agreement.
On a million rows both sides estimate the silhouette from 5,000 of them.
"""

import numpy as np

from benchmarks import datasets
from benchmarks.records import ours, peer

K = 32
SAMPLE_SIZE = 5000
SMALL = {
    "predict 1×16": ("predict", 1, 16),
    "predict 1,000×16": ("predict", 1000, 16),
    "transform 1×16": ("transform", 1, 16),
    "transform 1,000×16": ("transform", 1000, 16),
    "silhouette 300×16": ("silhouette", 300, 16),
}
LARGE = {
    "predict 1,000,000×16": ("predict", 1_000_000, 16),
    "predict 100,000×256": ("predict", 100_000, 256),
    "transform 1,000,000×16": ("transform", 1_000_000, 16),
    "transform 100,000×256": ("transform", 100_000, 256),
    "silhouette 5,000×16": ("silhouette", 5000, 16),
    "silhouette 1,000,000×16": ("silhouette", 1_000_000, 16),
}


def setup_library(method, matrix, centers):
    from kmeans import KMeansFactory

    model = KMeansFactory.euclidean(seed=0)
    if method == "silhouette":
        # A result may cache its silhouette, so each call needs a new one.
        return lambda _: model.assign(centers, matrix).silhouette(SAMPLE_SIZE)
    predictor = model.assign(centers, centers).predictor
    predictor.warm_up()
    function = getattr(predictor, method)
    return lambda _: function(matrix)[-1]


def setup_sklearn(method, matrix, centers):
    from sklearn.cluster import KMeans
    from sklearn.metrics import silhouette_score

    model = KMeans(K, init=centers, n_init=1, max_iter=1).fit(centers)
    if method == "silhouette":
        sample = (
            {"sample_size": SAMPLE_SIZE, "random_state": 0} if len(matrix) > SAMPLE_SIZE else {}
        )
        return lambda _: silhouette_score(matrix, model.predict(matrix), **sample)
    function = getattr(model, method)
    return lambda _: function(matrix)[-1]


def run_case(bench, method, row_count, feature_count):
    matrix = datasets.load(f"blobs-{max(row_count, 1000)}x{feature_count}")
    args = method, matrix[:row_count], datasets.sample_centers(matrix, K)
    variants = [ours(setup_library, *args), peer("sklearn", setup_sklearn, *args)]
    return bench.compare(variants, lambda output, _: float(np.sum(output)))


def run(bench):
    bench.add_target(
        "worst small input", (r.speedup for r in bench.run_cases(run_case, SMALL)), min, "≥", 1
    )
    bench.add_target(
        "worst large input", (r.speedup for r in bench.run_cases(run_case, LARGE)), min, "≥", 2
    )
