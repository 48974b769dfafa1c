"""Invariants of every fit, on small and degenerate inputs."""

import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kmeans import FewerClustersWarning, ParallelKMeans
from kmeans.centroids import Mean, Median, Medoid
from kmeans.distances import Euclidean, Manhattan, assume_metric
from tests.textbook import PairedMinkowski, compute_distance_matrix, euclidean, manhattan, mean

PAIRS = [
    (Euclidean(), Mean(), 2),
    (Manhattan(), Median(), 1),
    (Manhattan(), Medoid(), 1),
    (euclidean, Mean(), 2),
    (assume_metric(euclidean), mean, 2),
    (assume_metric(manhattan), Medoid(), 1),
    (PairedMinkowski(1), Median(), 1),
]
points = st.tuples(st.integers(-3, 3), st.sampled_from([0, 0.1, 1, 50]))


@st.composite
def draw_fit_case(draw):
    distance, centroid, power = draw(st.sampled_from(PAIRS))
    items = draw(st.lists(points, min_size=1, max_size=30))
    k = draw(st.integers(1, len(items)))
    item_count = len(items)
    weights = st.lists(st.sampled_from([1, 0, 0.25, 7]), min_size=item_count, max_size=item_count)
    initial_centers = st.lists(points, min_size=k, max_size=k)
    options = {
        "seed": draw(st.integers(0, 9)),
        "init": draw(st.sampled_from(["k-means++", "random", "farthest"]) | initial_centers),
        "refine": draw(st.sampled_from(["none", "quick"] + ["deep"] * (k < 3))),
        "max_passes": draw(st.sampled_from([300, 0, 1, 2])),
        "trim": draw(st.sampled_from([0, 0, 0.1, 0.6])),
        "memory": draw(st.sampled_from([1 << 28, 0])),
    }
    model = ParallelKMeans(distance, centroid, power=power, tol=0, workers=1, **options)
    weights = None if centroid is mean else draw(st.none() | weights.filter(any))
    return model, k, items, weights, power, options["trim"]


@settings(max_examples=200)
@given(draw_fit_case())
def test_result_is_consistent_with_its_centers(case):
    model, k, items, weights, power, trim = case
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = model.fit(k, items, weights=weights)
    weights = np.ones(len(items)) if weights is None else np.array(weights)
    is_inlier = result.labels >= 0
    center_count = len(result.centers)
    min_distances = compute_distance_matrix(items, result.centers, power).min(axis=1)

    assert [warning.category for warning in caught] == [FewerClustersWarning] * (center_count < k)
    assert np.array_equal(result.labels[is_inlier], result.predict(items)[is_inlier])
    np.testing.assert_allclose(result.distances, min_distances, atol=1e-12)
    assert result.cost == pytest.approx((weights * min_distances**power)[is_inlier].sum())
    assert weights[~is_inlier].sum() <= trim * weights.sum() + 1e-9
    is_skipped = is_inlier & (min_distances > min_distances[~is_inlier].min(initial=np.inf) + 1e-12)
    assert (weights[is_skipped] > trim * weights.sum() - weights[~is_inlier].sum()).all()
    assert result.stop_reason in ("converged", "max_passes")

    weighted_inliers = {
        item for item, weight in zip(items, weights * is_inlier, strict=True) if weight
    }
    assert center_count >= min(k, len(weighted_inliers))
    if not trim:
        assert center_count == min(k, len(weighted_inliers))
        assert np.bincount(result.labels, weights, center_count).all()
    if result.converged and isinstance(model.centroid, Mean):
        for center, rows in zip(result.centers, result.indices, strict=True):
            expected_center = np.average(np.array(items)[rows], axis=0, weights=weights[rows])
            np.testing.assert_allclose(center, expected_center, atol=1e-9)


@settings(max_examples=25)
@given(st.integers(0, 1000), st.lists(st.integers(1, 4), min_size=20, max_size=20))
def test_integer_weights_equal_repeated_items(means, seed, repeats):
    matrix = np.random.default_rng(seed).normal(size=(20, 2))
    model = means(init=matrix[:4], tol=0)
    weighted = model.fit(4, matrix, weights=repeats)
    repeated = model.fit(4, matrix.repeat(repeats, 0))
    np.testing.assert_allclose(weighted.centers, repeated.centers, atol=1e-12)
    assert weighted.cost == pytest.approx(repeated.cost)
