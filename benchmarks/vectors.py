"""Shared jobs: Euclidean k-means in each library.

With ``start``, a job runs exact Lloyd from those centers until convergence or ``passes``
iterations. Otherwise it uses the library's defaults.
"""

import numpy as np

from benchmarks import datasets
from benchmarks.records import Fit


def setup_library(items, k, start=None, passes=None, weights=None, **options):
    from kmeans import KMeansFactory

    if start is not None:
        options |= {"init": start, "tol": 0}
    if passes is not None:
        options |= {"max_passes": passes}

    def fit(seed):
        result = KMeansFactory.euclidean(seed=seed, **options).fit(k, items, weights=weights)
        return Fit(result.centers, result.passes)

    return fit


def setup_sklearn(*args, **options):
    from sklearn.cluster import KMeans

    return setup_estimator(KMeans, *args, **options)


def setup_intelex(*args, **options):
    from sklearnex.cluster import KMeans

    return setup_estimator(KMeans, *args, **options)


def setup_estimator(cls, matrix, k, start=None, passes=None, **options):
    """Any class with the interface of scikit-learn's KMeans."""
    if start is not None:
        options |= {"init": start, "n_init": 1, "tol": 0}
    if passes is not None:
        options |= {"max_iter": passes}

    def fit(seed):
        model = cls(n_clusters=k, random_state=seed, **options).fit(matrix)
        return Fit(model.cluster_centers_, getattr(model, "n_iter_", None))

    return fit


def setup_faiss(matrix, k, start=None, passes=25):
    """Train on all points, not the default sample. The conversion to float32 is timed."""
    from faiss import Kmeans

    no_sampling = {"min_points_per_centroid": 1, "max_points_per_centroid": len(matrix)}

    def fit(seed):
        model = Kmeans(matrix.shape[1], k, niter=passes, seed=seed, **no_sampling)
        initial_centers = None if start is None else start.astype(np.float32)
        model.train(matrix.astype(np.float32, copy=False), init_centroids=initial_centers)
        return Fit(model.centroids, len(model.obj))

    return fit


def setup_superkmeans(matrix, k, passes=10, hierarchical=False):
    """Train, and assign all items."""
    from superkmeans import SuperKMeans

    def fit(seed):
        model = SuperKMeans(k, matrix.shape[1], hierarchical, iters=passes, seed=seed)
        centers = model.train(matrix)
        model.assign_training_points(matrix, centers)
        return Fit(centers)

    return fit


def make_cases(*cases):
    """Name each ``(data, rows, feature_count, precision, k)``, for `Bench.run_cases`."""
    return {"{} {:,}×{} {} k={}".format(*case): (case[:4], case[4]) for case in cases}


def load(bench, shape):
    """Load the matrix for a ``shape`` from `make_cases`."""
    name, rows, feature_count, precision = shape
    if name in ("noise", "blobs"):
        name = f"{name}-{rows}x{feature_count}"
    return datasets.load(
        name, bench.data_directory, {"f32": np.float32, "f64": np.float64}[precision], rows
    )
