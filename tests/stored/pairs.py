"""Every built-in distance and centroid pair, with items in two well-separated clusters.

``python -m tests.stored.pairs`` pickles a Predictor of each pair under the installed version.
The pickles and the items must never change: they represent models that users have saved.
"""

import math
import pickle
from datetime import date, timedelta
from importlib.metadata import version
from operator import itemgetter
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from kmeans import ParallelKMeans
from kmeans import centroids as c
from kmeans import distances as d

DIRECTORY = Path(__file__).parent


# Each item is in cluster index % 2 and contains a unique value.
def make_vector(index):
    return [(40.0, 2.0), (3.0, 50.0)][index % 2] + np.sin([index + 1.0, 2.5 * index + 1.0])


def make_word(index):
    return ["alphabetical", "zoo-keepers!"][index % 2] + f"#{index:04}"


def make_row(index):
    return (*[("oak", "red", None), ("elm", "blue", "tall")][index % 2], f"#{index:04}")


def make_series(index):
    return np.sin(np.arange(8 + index % 3) + index / 7) + 9 * (index % 2)


def make_scaled_series(index):
    return (1 + index) * np.arange(8 + index % 3) ** (1 + index / 99) * (-1) ** index


def make_record(index):
    day = date(2020 + 4 * (index % 2), 1, 1) + timedelta(index)
    return {
        "size": float(make_vector(index)[0]),
        "tree": make_row(index)[0],
        "day": day,
        "tag": f"#{index:04}",
    }


def make_bits(indices):
    rows = [[index % 2, 1 - index % 2] * 9 + list(map(int, f"{index:06b}")) for index in indices]
    return np.array(rows, bool)


def make_list_factory(make_item):
    return lambda indices: [make_item(index) for index in indices]


def make_array(indices):
    return np.array([make_vector(index) for index in indices])


def make_frame_factory(make_item):
    return lambda indices: pd.DataFrame([make_item(index) for index in indices]).rename(columns=str)


def _generate_pairs():
    for norm in (d.Euclidean(), d.Manhattan(), d.Chebyshev(), d.Minkowski(3)):
        for centroid in (c.Mean, c.Median, c.GeometricMedian, c.NearestToMean, c.Medoid):
            yield "", norm, centroid, make_array
    for centroid in (c.SphericalMean, c.Mean, c.NearestToMean, c.Medoid):
        yield "", d.Cosine(), centroid, make_array
    for centroid in (c.GeographicMean, c.GeometricMedian, c.NearestToMean, c.Medoid):
        yield "", d.Haversine(), centroid, make_array
    for distance, centroid, make_item in (
        (d.Hamming(), c.Mode, make_row),
        (d.DTW(window=2), c.DBA, make_series),
        (d.Gower(), c.Prototype, make_record),
        (d.by(itemgetter("size"), d.Euclidean()), c.NearestToMean, make_record),
    ):
        yield "", distance, centroid, make_list_factory(make_item)
        yield "", distance, c.Medoid, make_list_factory(make_item)
    yield "", d.Levenshtein(), c.Medoid, make_list_factory(make_word)
    yield "", d.assume_metric(d.Levenshtein()), c.Medoid, make_list_factory(make_word)
    yield "", d.Jaccard(), c.Medoid, make_list_factory(lambda index: frozenset(make_row(index)))
    positions = (np.arange(40) % 2 * 100 + np.arange(40)).astype(np.int16)
    yield "", d.Precomputed(abs(positions[:, None] - positions)), c.Medoid, list
    yield "-frame", d.Euclidean(), c.Mean, make_frame_factory(make_vector)
    yield "-frame", d.Gower(), c.Prototype, make_frame_factory(make_record)
    for distance in (d.compiled(math.dist), d.batched(cdist), d.SciPy("seuclidean", V=[2, 3])):
        yield "", distance, c.Medoid, make_array
    yield (
        "",
        d.assume_symmetric(d.Levenshtein(normalize=True)),
        c.Medoid,
        make_list_factory(make_word),
    )
    yield "-gaps", d.Euclidean(scale="std", missing="skip"), c.Mean, make_frame_factory(make_vector)
    yield "-gaps", d.Manhattan(scale="robust", missing="skip"), c.Median, make_array
    yield "-skip", d.Cosine(zero="skip"), c.SphericalMean, make_array
    yield "-robust", d.Gower(scale="robust"), c.Prototype, make_frame_factory(make_record)
    yield "-normal", d.DTW(normalize=True), c.DBA, make_list_factory(make_scaled_series)
    yield "", d.Cached(d.Levenshtein(), ":memory:", None), c.Medoid, make_list_factory(make_word)
    yield "-bits", d.Jaccard(), c.Medoid, make_bits
    yield "-packed", d.Hamming(packed=True), c.Mode, lambda rows: np.packbits(make_bits(rows), 1)


PAIRS = {
    f"{type(distance).__name__}-{centroid.__name__}{suffix}": (distance, centroid(), make_items)
    for suffix, distance, centroid, make_items in _generate_pairs()
}


def fit_pair(name, item_count=30):
    """Fit PAIRS[name] with k=2. Even indices get label 0, and odd indices label 1."""
    distance, centroid, make_items = PAIRS[name]
    return ParallelKMeans(distance, centroid, init=make_items(range(2))).fit(
        2, make_items(range(item_count))
    )


if __name__ == "__main__":
    output_directory = DIRECTORY / version("parallel-kmeans")
    output_directory.mkdir(exist_ok=True)
    for name in PAIRS:
        path = output_directory / f"{name}.pickle"
        if not path.exists():
            path.write_bytes(pickle.dumps(fit_pair(name).predictor))
