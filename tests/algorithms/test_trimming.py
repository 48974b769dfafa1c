"""Trimming excludes the farthest fraction of the total weight from the center updates."""

from math import ceil

import numpy as np
import pytest

from kmeans import KMeansFactory, ParallelKMeans
from kmeans.arithmetic.trimming import find_outliers
from kmeans.centroids import Mean, Medoid
from tests.textbook import absolute_difference, average, is_same_partition, make_separated_blobs


@pytest.mark.parametrize("centroid", [average, Mean(), Medoid()])
def test_outlier_does_not_affect_centers(centroid):
    model = ParallelKMeans(absolute_difference, centroid, trim=0.15, init=[0, 10])
    result = model.fit(2, [1, 2, 3, 900, 11, 12, 13])
    assert (result.centers, result.outliers, result.cost) == ([2, 12], [900], 4)
    assert result.labels.tolist() == [0, 0, 0, -1, 1, 1, 1]
    assert (result.clusters, result.sizes.tolist()) == ([[1, 2, 3], [11, 12, 13]], [3, 3])
    assert (result.distances[3], result.predict([900])[0]) == (888, 1)


@pytest.mark.parametrize(
    ("trim", "outlier_count"), [(0.005, 0), (0.07, 7), (0.29, 29), (0.999, 99)]
)
def test_outlier_count_is_rounded_down(trim, outlier_count):
    result = ParallelKMeans(absolute_difference, average, trim=trim).assign([0], range(100))
    assert result.outliers == list(range(100 - outlier_count, 100))


def test_trim_is_a_fraction_of_total_weight():
    model = ParallelKMeans(absolute_difference, Mean(), trim=0.2)
    assert model.assign([0], [0, 1, 8, 9], weights=[4, 4, 1, 1]).outliers == [8, 9]
    assert model.assign([0], [0, 1, 8, 9], weights=[1, 1, 4, 4]).outliers == []


@pytest.mark.parametrize("init", ["k-means++", "random", "farthest"])
@pytest.mark.parametrize("seed", range(3))
def test_outliers_get_no_center(means, init, seed):
    matrix, true_labels = make_separated_blobs(3, each=20)
    noise = np.random.default_rng(seed).uniform(-3000, 3000, (20, 2))
    result = means(trim=0.1, init=init, seed=seed).fit(9, np.concatenate([matrix, noise]))
    assert (result.labels[180:] == -1).all()
    assert is_same_partition(result.labels[:180], true_labels)


@pytest.mark.filterwarnings("ignore::kmeans.FewerClustersWarning")
def test_cluster_of_only_outliers_keeps_zero_cost(means):
    result = means(init=[(0, 0.1)] * 2, trim=0.1).fit(2, [(0, 0)] * 9 + [(0, 0.1)])
    assert result.cost == 0


@pytest.mark.parametrize("centroid", [Mean(), Medoid()])
@pytest.mark.parametrize("seed", range(3))
def test_lighter_outlier_is_trimmed_when_farthest_exceeds_budget(centroid, seed):
    items = [*np.random.default_rng(seed).normal(size=100).tolist(), 500, 1000]
    model = ParallelKMeans(absolute_difference, centroid, trim=0.05, seed=seed)
    result = model.fit(1, items, weights=[1] * 101 + [10])
    assert (result.labels[100:].tolist(), result.stop_reason) == ([-1, 0], "converged")


def test_leftover_trim_budget_does_not_remove_central_items():
    weights = np.array([0.1, 0, *[2.0] * 50])
    assert np.flatnonzero(find_outliers(np.arange(52.0), weights, 0.05)).tolist() == [50, 51]


@pytest.mark.parametrize("seed", range(40))
def test_outliers_match_greedy_scan_by_descending_distance(seed):
    rng = np.random.default_rng(seed)
    item_count = int(2 ** rng.uniform(0, 14))
    trim = rng.uniform(0, 0.4)
    distances = rng.integers(0, 200, item_count).astype(float)
    weights = rng.lognormal(0, 2, item_count)
    remaining_weight = trim * weights.sum()
    remaining_skips = ceil(trim * item_count)
    expected = np.zeros(item_count, bool)
    for index in np.argsort(distances, kind="stable")[::-1]:
        if weights[index] <= remaining_weight:
            expected[index] = True
            remaining_weight -= weights[index]
        elif remaining_skips == 0:
            break
        else:
            remaining_skips -= 1
    assert (find_outliers(distances, weights, trim) == expected).all()


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_outlier_is_not_a_seed_when_outliers_are_frequent(init):
    matrix, _ = make_separated_blobs(3, each=40)
    items = np.concatenate([matrix, np.random.default_rng(0).uniform(1e4, 1e6, (80, 2))])
    for seed in range(12):
        model = KMeansFactory.euclidean(trim=0.2, init=init, refine="none", seed=seed)
        assert np.max(model.fit(9, items).start) < 1e4
