"""Initialization: which items become initial centers, and with what probability."""

from collections import Counter
from itertools import product

import numpy as np
import pytest

from kmeans import ParallelKMeans
from kmeans.arithmetic.sampling import draw_with_replacement
from kmeans.centroids import Mean
from tests.textbook import (
    absolute_difference,
    average,
    compute_distance_matrix,
    make_blobs,
    make_separated_blobs,
    to_tuples,
)

SAMPLE_COUNT = 600


def count_initial_centers(k, items, weights, **options):
    rng = np.random.default_rng(0)
    model = ParallelKMeans(
        absolute_difference, Mean(), seed=rng, max_passes=0, workers=1, **options
    )
    return Counter(tuple(model.fit(k, items, weights=weights).start) for _ in range(SAMPLE_COUNT))


def assert_matches_distribution(observed, probabilities):
    for outcome in observed.keys() | probabilities.keys():
        expected = SAMPLE_COUNT * probabilities[outcome]
        assert abs(observed[outcome] - expected) <= 4 * expected**0.5, outcome


@pytest.mark.parametrize("power", [1, 2])
def test_kmeans_plus_plus_selects_best_of_two_cost_weighted_candidates(power):
    items = np.array([0, 1, 3.5, 8])
    weights = np.array([1, 4, 2, 0.5])
    costs = weights * abs(items[:, None] - items) ** power
    probabilities = Counter()
    for first, a, b in product(range(4), repeat=3):
        second = min(a, b, key=lambda row: np.minimum(costs[first], costs[row]).sum())
        conditional = costs[first] / costs[first].sum()
        probabilities[items[first], items[second]] += (
            weights[first] / weights.sum() * conditional[a] * conditional[b]
        )
    assert_matches_distribution(
        count_initial_centers(2, items, weights, power=power), probabilities
    )


def test_random_init_samples_by_weight():
    observed = count_initial_centers(1, [0, 1, 2], [1, 0, 3], init="random")
    assert_matches_distribution(observed, Counter({(0,): 0.25, (2,): 0.75}))


def test_farthest_init_selects_farthest_item(means):
    matrix = make_blobs(200)
    initial_centers = means(init="farthest", max_passes=0).fit(15, matrix).start
    for count in range(1, 15):
        assert np.array_equal(
            initial_centers[count],
            matrix[compute_distance_matrix(matrix, initial_centers[:count]).min(1).argmax()],
        )


@pytest.mark.parametrize("init", ["k-means++", "random", "farthest"])
def test_initial_centers_are_distinct_items_with_positive_weight(means, init):
    matrix = make_blobs(100)
    result = means(init=init, max_passes=0).fit(30, matrix, weights=np.arange(100) % 2)
    assert len(set(to_tuples(result.start)) & set(to_tuples(matrix[1::2]))) == 30
    assert np.array_equal(
        result.labels, compute_distance_matrix(matrix, result.start).argmin(axis=1)
    )


def test_kmeans_plus_plus_covers_separated_clusters(means):
    matrix, true_labels = make_separated_blobs(4)
    seeded = means(max_passes=0).fit(16, matrix)
    assert len(set(true_labels[compute_distance_matrix(seeded.start, matrix).argmin(axis=1)])) >= 15


def test_init_function_receives_items_k_and_seeded_generator():
    def sample_items(items, k, rng):
        return (items[row] for row in rng.permutation(len(items))[:k])

    first, repeated, other = (
        ParallelKMeans(absolute_difference, average, init=sample_items, seed=seed)
        .fit(3, range(50))
        .start
        for seed in (1, 1, 2)
    )
    assert first == repeated != other


@pytest.mark.parametrize("count", [5, 100_000])
def test_sampling_with_subnormal_scores_selects_nonzero_row(count):
    scores = np.zeros(count)
    scores[3] = 5e-324
    assert set(draw_with_replacement(scores, 50, np.random.default_rng(0))) == {3}
