"""Small Euclidean fits, each run of which is one compiled call."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from kmeans import KMeansFactory, ParallelKMeans
from kmeans.centroids import Mean
from kmeans.distances import Euclidean


def make_blobs(cluster_count, size=20):
    rng = np.random.default_rng(0)
    means = 10.0 * np.column_stack(np.divmod(np.arange(cluster_count), 5))
    return np.repeat(means, size, axis=0) + rng.normal(size=(cluster_count * size, 2))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.integers(2, 19), st.integers(1, 20), st.booleans(), st.booleans())
def test_result_is_a_fixed_point_of_lloyd(seed, feature_count, k, is_weighted, has_start):
    rng = np.random.default_rng(seed)
    items = rng.integers(0, 12, (rng.integers(60, 99), feature_count)).astype(float)
    weights = rng.integers(0, 4, len(items)) if is_weighted else np.ones(len(items))
    start = 9 * rng.normal(size=(k, feature_count)) if has_start else None
    result = KMeansFactory.euclidean(seed=seed, init=start, tol=0).fit(k, items, weights=weights)
    assert result.stop_reason == "converged"
    assert_array_equal(result.labels, result.predict(items))
    distances = np.linalg.norm(items[:, None] - result.center_matrix, axis=2).min(axis=1)
    assert_allclose(result.distances, distances)
    assert result.cost == pytest.approx(weights @ distances**2)
    means = [np.average(items[rows], axis=0, weights=weights[rows]) for rows in result.indices]
    assert_array_equal(result.center_matrix, means)
    assert_array_equal(result.history[-1].centers, means)


def test_refinement_finds_every_cluster_from_a_poor_start():
    items = make_blobs(15)
    result = KMeansFactory.euclidean(seed=0, init=items[:15], refine="quick").fit(15, items)
    assert result.sizes.tolist() == [20] * 15
    assert {record.stage for record in result.history} == {"lloyd", "refine"}


def test_large_item_that_leaves_a_cluster_costs_no_digits():
    items = np.array([[1e-7, 0], [3e-7, 0], [4e11 + 0.1, 0], [5e11, 0]])
    result = KMeansFactory.euclidean(init=np.array([[0, 0], [9e11, 0]])).fit(2, items)
    assert result.centers[0][0] == pytest.approx(2e-7, rel=1e-12, abs=0)


def test_more_restarts_never_cost_more_for_any_workers():
    items = np.random.default_rng(0).random((300, 3))

    def compute_costs(workers):
        models = (KMeansFactory.euclidean(seed=0, restarts=n, workers=workers) for n in (1, 7, 300))
        return [model.fit(9, items).cost for model in models]

    costs = compute_costs(1)
    assert costs == compute_costs(3)
    assert costs[0] >= costs[1] > costs[2]


def test_subclass_of_mean_keeps_its_own_finish():
    class RoundedMean(Mean):
        def finish(self, means):
            return means.round()

    centers = ParallelKMeans(Euclidean(), RoundedMean(), seed=0).fit(3, make_blobs(3)).center_matrix
    assert_array_equal(centers, centers.round())


def test_restarts_of_a_larger_input_include_the_single_run():
    items = np.random.default_rng(0).random((17_000, 2))
    costs = [
        KMeansFactory.euclidean(seed=0, restarts=count, workers=workers).fit(5, items).cost
        for count, workers in ((1, 1), (6, 1), (6, 2))
    ]
    assert costs[0] >= costs[1] == costs[2]
