"""The fit of one data set; and of many, with one seed and one set of workers."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from kmeans.backends import Resources
from kmeans.data.arguments import read_bounded
from kmeans.data.datasets import read_datasets, split_weights
from kmeans.data.weights import Weights
from kmeans.errors import BadItemError
from kmeans.fitting.arrays import fit_small_arrays
from kmeans.fitting.options import Settings
from kmeans.fitting.progress import logger
from kmeans.fitting.setup import FitOptions, open_resources, open_session
from kmeans.parallel import Workers
from kmeans.protocols import Centroid, Distance, T
from kmeans.results.batch import ClusteringBatch, DeferredClustering
from kmeans.results.clustering import Clustering


def fit_items(
    distance: Distance[T],
    centroid: Centroid[T],
    settings: Settings[T],
    k: int,
    items: object,
    weights: Weights,
    constraints: FitOptions[T],
) -> Clustering[T]:
    """Implement `ParallelKMeans.fit`."""
    if isinstance(settings.seed, np.random.Generator):  # Either path must draw from it only once.
        settings = replace(settings, seed=settings.draw_seed(distance))
    is_reported = settings.progress or logger.isEnabledFor(logging.DEBUG)
    if type(items) is np.ndarray and not (constraints or is_reported):
        with Resources(Workers(settings.workers, settings.executor)) as resources:
            small = fit_small_arrays(
                distance, centroid, settings, k, [(items, weights)], resources, is_deferred=False
            )
        if small:
            return small[0].create_clustering(was_modified=False)
    with open_session(distance, centroid, settings, items, weights, constraints) as session:
        return session.fit(k)


def fit_datasets(
    distance: Distance[T],
    centroid: Centroid[T],
    settings: Settings[T],
    k: int,
    datasets: object,
    weights: object,
) -> ClusteringBatch[T]:
    """Implement `ParallelKMeans.fit_many`."""
    item_sets = read_datasets(datasets)
    weight_sets = split_weights(weights, len(item_sets))
    pairs = list(zip(item_sets, weight_sets, strict=True))
    seed = settings.draw_seed(distance)
    results: list[Clustering[T] | DeferredClustering[T]] = []
    with open_resources(settings) as (resources, progress):
        settings = replace(settings, seed=seed, progress=False)
        progress.begin_stage("data sets", len(pairs))
        small = fit_small_arrays(
            distance, centroid, settings, k, pairs, resources, is_deferred=True
        )
        for index, (items, item_weights) in enumerate(pairs):
            progress.advance()
            if index in small:
                results.append(small[index])
                continue
            with _locate_errors(index):
                arguments = distance, centroid, settings, read_bounded(items, "items"), item_weights
                with open_session(*arguments, {}, workers=resources.workers) as session:
                    results.append(replace(session, name=f"datasets[{index}]").fit(k))
    return ClusteringBatch(results)


@contextmanager
def _locate_errors(index: int) -> Iterator[None]:
    """Add the index of the data set to an exception, and keep its type and cause."""
    name = f"datasets[{index}]"
    try:
        yield
    except BadItemError as error:
        locations = {"items": name, "weights": f"weights[{index}]"}
        error.where = locations.get(error.where, f"{name}: {error.where}")
        error.args = error.row, error.problem, error.where
        raise
    except Exception as error:
        if error.args == (str(error),):
            error.args = (f"{name}: {error}",)
        else:
            error.add_note(f"Raised for {name}.")
        raise
