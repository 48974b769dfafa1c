"""Hierarchical and sampled fits for large item counts and large k."""

import math
import tracemalloc

import numpy as np
import pytest
from scipy.spatial import KDTree

from kmeans import KMeansFactory, ParallelKMeans
from kmeans.centroids import Medoid


@pytest.fixture(autouse=True)
def lower_hierarchical_threshold(monkeypatch):
    monkeypatch.setattr("kmeans.algorithms.defaults.HIERARCHICAL_MIN_WORK", 1 << 27)


def make_grid(side, item_count, noise_std=0.12, seed=0):
    """Return centers on a side x side grid, and items with Gaussian noise around them."""
    rng = np.random.default_rng(seed)
    true_centers = np.indices((side, side), float).reshape(2, -1).T
    return true_centers, true_centers[
        np.arange(item_count) % len(true_centers)
    ] + noise_std * rng.normal(size=(item_count, 2))


def count_recovered_centers(true_centers, result):
    return len(set(KDTree(true_centers).query(np.array(result.centers))[1]))


def assert_exact_assignment(result, items, weights=1):
    distances, labels = KDTree(np.array(result.centers)).query(items)
    np.testing.assert_array_equal(result.labels, labels)
    assert result.cost == pytest.approx((weights * distances**2).sum())


@pytest.mark.parametrize("seed", range(3))
def test_hierarchical_fit_recovers_1024_clusters(seed):
    true_centers, items = make_grid(32, 25_000, seed=seed)
    result = KMeansFactory.euclidean(seed=seed).fit(len(true_centers), items)
    assert count_recovered_centers(true_centers, result) == len(true_centers)
    assert_exact_assignment(result, items)


@pytest.mark.parametrize(("side", "item_count", "k"), [(32, 25_000, 1025), (3, 100_000, 10)])
def test_small_distant_cluster_gets_a_center(side, item_count, k):
    _, items = make_grid(side, item_count)
    items[-3:] += 500
    result = KMeansFactory.euclidean(seed=0).fit(k, items)
    assert not set(result.labels[-3:]) & set(result.labels[:-3])
    assert_exact_assignment(result, items)


@pytest.mark.parametrize(
    ("item_count", "k", "options"),
    [(17_000, 1000, {}), (70_000, 9, {}), (5000, 100, {"init": "bisecting", "train_size": 2000})],
)
def test_result_is_independent_of_workers_and_memory(item_count, k, options):
    items = np.random.default_rng(0).normal(size=(item_count, 2))
    weights = np.arange(item_count) % 3
    serial, parallel = (
        KMeansFactory.euclidean(seed=1, **options, **resource_options).fit(
            k, items, weights=weights
        )
        for resource_options in ({"workers": 1}, {"workers": 3, "memory": 0})
    )
    np.testing.assert_array_equal(serial.centers, parallel.centers)
    assert_exact_assignment(serial, items, weights)


@pytest.mark.slow
def test_medians_are_trained_on_a_sample_and_finalized_on_all_items():
    true_centers, items = make_grid(3, 70_000, noise_std=0.05)
    result = KMeansFactory.manhattan(seed=0).fit(9, items)
    assert count_recovered_centers(true_centers, result) == 9
    assert KDTree(true_centers).query(np.array(result.start))[0].max() < 0.02
    medians = [np.median(items[rows], axis=0) for rows in result.indices]
    np.testing.assert_allclose(result.centers, medians)


def test_hierarchical_fit_warns_with_fewer_distinct_items_than_k():
    items = np.repeat(np.random.default_rng(0).normal(size=(40, 2)), 500, axis=0)
    with pytest.warns(match="only 40 of the centers"):
        result = KMeansFactory.euclidean(seed=0).fit(1000, items)
    assert result.cost == pytest.approx(0, abs=1e-20)


@pytest.mark.parametrize("options", [{"init": "bisecting"}, {"train_size": 150}])
def test_bisecting_init_and_train_size_support_objects(options):
    true_centers, items = make_grid(3, 900, noise_std=0.05)
    points = list(map(tuple, items.tolist()))
    result = ParallelKMeans(math.dist, Medoid(), seed=0, workers=1, **options).fit(9, points)
    assert count_recovered_centers(true_centers, result) == 9
    np.testing.assert_array_equal(result.labels, KDTree(result.centers).query(items)[1])


def test_train_size_bounds_distance_calls_before_final_pass():
    points = list(map(tuple, make_grid(3, 5000)[1].tolist()))
    model = ParallelKMeans(math.dist, Medoid(), seed=0, workers=1, train_size=100)
    assert model.fit(9, points).distance_calls < 100**2 + 2.2 * 9 * len(points)


def test_train_size_needs_max_calls_for_only_one_full_pass():
    points = list(map(tuple, make_grid(3, 5000)[1].tolist()))
    model = ParallelKMeans(math.dist, Medoid(), seed=0, train_size=100, max_calls=12 * len(points))
    result = model.fit(9, points)
    assert result.distance_calls <= 12 * len(points)
    np.testing.assert_array_equal(result.labels, KDTree(result.centers).query(points)[1])


def test_large_k_allocates_no_k_by_k_matrix():
    items = np.random.default_rng(0).random((9000, 2))
    model = KMeansFactory.euclidean(seed=0, init="random", memory=0, workers=1)
    model.fit(50, items)
    tracemalloc.start()
    try:
        model.fit(3000, items)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 3000**2 * 8 / 2


@pytest.mark.slow
def test_small_tol_makes_hierarchical_cost_match_kmeans_plus_plus():
    items = np.random.default_rng(0).standard_t(3, size=(17_000, 6))
    hierarchical, flat = (
        KMeansFactory.euclidean(seed=0, tol=0.001, init=init).fit(1000, items)
        for init in (None, "k-means++")
    )
    assert hierarchical.cost < 1.01 * flat.cost
    assert_exact_assignment(hierarchical, items)


def test_refinement_recovers_one_missed_cluster_among_many():
    """The move lowers the total cost by less than 0.5%."""
    true_centers, items = make_grid(40, 16_000, noise_std=0.2)
    init = true_centers.copy()
    init[0] = true_centers[-1] + 0.1
    result = KMeansFactory.euclidean(seed=0, init=init, refine="quick").fit(len(init), items)
    assert KDTree(np.array(result.centers)).query(true_centers)[0].max() < 0.4


def test_hierarchical_cosine_fit_recovers_1024_directions():
    true_centers, items = make_grid(32, 25_000)
    true_centers, items = (np.insert(rows - 16, 2, 300, axis=1) for rows in (true_centers, items))
    lengths = np.random.default_rng(0).uniform(1, 9, (len(items), 1))
    result = KMeansFactory.cosine(seed=0).fit(len(true_centers), lengths * items)
    directions = true_centers / np.linalg.norm(true_centers, axis=1, keepdims=True)
    assert count_recovered_centers(directions, result) == len(true_centers)


def test_bisecting_init_divides_a_cell_with_most_of_the_cost():
    """The 19 distant items take a cell each, which leaves one for all the others."""
    items = np.random.default_rng(0).random((4000, 2))
    items[:19] = 1000 * np.arange(1, 20)[:, None]
    bisected, flat = (
        KMeansFactory.euclidean(seed=0, init=init, refine="none").fit(400, items)
        for init in ("bisecting", "random")
    )
    assert bisected.sizes[bisected.labels[:19]].tolist() == [1] * 19
    assert bisected.cost < flat.cost


def test_sample_of_wide_rows_keeps_a_small_distant_cluster():
    _, items = make_grid(3, 70_000)
    items = np.tile(items, 8)
    items[-3:] += 500
    result = KMeansFactory.euclidean(seed=0).fit(10, items)
    assert sorted(result.sizes)[:2] == [3, 7777]
    assert_exact_assignment(result, items)


@pytest.mark.parametrize(("scale", "offset"), [(1, 1e10), (1e60, 0), (1e-60, 0)])
def test_bisecting_init_supports_values_beyond_float32(scale, offset):
    true_centers, items = make_grid(3, 900, noise_std=0.02)
    model = KMeansFactory.euclidean(seed=0, init="bisecting", max_passes=0)
    centers = (model.fit(27, scale * items + offset).center_matrix - offset) / scale
    assert KDTree(centers).query(true_centers)[0].max() < 0.1


def test_restarts_from_samples_are_independent_of_workers_and_callbacks():
    items = np.random.default_rng(0).normal(size=(70_000, 16))
    weights = np.arange(len(items)) % 3
    single, serial, parallel = (
        KMeansFactory.euclidean(seed=1, **options).fit(6, items, weights=weights)
        for options in (
            {},
            {"restarts": 4, "workers": 1, "on_pass": lambda _: None},
            {"restarts": 4, "workers": 3},
        )
    )
    assert serial.cost < single.cost
    np.testing.assert_array_equal(serial.centers, parallel.centers)
    assert_exact_assignment(parallel, items, weights)
