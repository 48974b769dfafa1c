"""Plots use what a result has measured already."""

import math
import pickle
from collections import Counter

import numpy as np
import pytest

from kmeans import KMeansFactory, ParallelKMeans, plot
from kmeans.distances import Cosine, Euclidean, assume_symmetric, by


@pytest.fixture
def compute_difference(blobs):
    def compute_difference(item, center):
        compute_difference.calls[item, center] += 1
        return math.dist(blobs[item], blobs[center])

    compute_difference.calls = Counter()
    return compute_difference


def draw_all(result, ax):
    plot.silhouettes(result, ax=ax)
    plot.clusters(result, ax=ax)
    plot.animate(result, ax=ax)._draw_was_started = True
    result.silhouette()


def test_plots_reuse_cached_distances(compute_difference, ax):
    draw_all(KMeansFactory.medoids(compute_difference, seed=0, workers=1).fit(3, range(120)), ax)
    assert max(compute_difference.calls.values()) == 1


def test_plots_cache_distances_when_the_fit_did_not(compute_difference, ax):
    result = ParallelKMeans(
        compute_difference, lambda cluster: cluster[0], workers=1, init=[0, 40, 80]
    ).fit(3, range(120))
    compute_difference.calls.clear()
    draw_all(result, ax)
    assert max(compute_difference.calls.values()) == 1


@pytest.mark.parametrize("inner", [math.dist, Euclidean()])
def test_a_key_is_called_once_for_each_item(inner, blobs, ax):
    calls = []
    distance = by(lambda row: calls.append(row) or blobs[row], inner)
    draw_all(KMeansFactory.medoids(distance, seed=0, workers=1).fit(3, range(120)), ax)
    assert sorted(calls) == list(range(120))


def plus_one(a, b):
    return abs(a - b) + 1


def test_result_methods_do_not_assume_a_zero_diagonal():
    fitted = KMeansFactory.medoids(assume_symmetric(plus_one), seed=0).fit(2, [1, 2, 3, 8, 9, 10])
    for result in pickle.loads(pickle.dumps(fitted)), fitted.assign([1, 2, 3, 8, 9, 10]):
        assert result.silhouette() == result.silhouette() == fitted.silhouette()
        np.testing.assert_array_equal(result.costs([result.passes]), [10])


@pytest.mark.parametrize("distance", [Cosine(zero="skip"), by(tuple, Cosine(zero="skip"))])
def test_skipped_items_are_not_measured_or_drawn(distance, ax):
    rows = np.random.default_rng(0).normal(size=(40, 3))
    rows[::4] = 0
    plot.clusters(KMeansFactory.medoids(distance, seed=0).fit(2, rows), ax=ax)
    assert ax.get_title().endswith("(30 shown)")
    assert np.isfinite(ax.collections[0].get_offsets()).all()
