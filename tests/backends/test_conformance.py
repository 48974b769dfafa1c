"""Every operation of `Backend`, on every back end, against brute force."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from kmeans.backends import BudgetExhaustedError
from tests import textbook
from tests.backends.reference import (
    DISTANCES,
    ITEM_COUNT,
    LABELS,
    NEAREST,
    POINTS,
    SEEDS,
    WEIGHTS,
    K,
    assert_close,
    compute_means,
    find_outliers,
    select_largest,
    to_matrix,
)

ROWS = np.array([0, 1, 2, 7, 40, 41, 88, 148])


def test_size_and_items(backend, centers):
    assert len(backend) == ITEM_COUNT
    assert 1 <= backend.feature_count <= POINTS.shape[1]
    assert backend.find_skipped() is None
    assert_array_equal(to_matrix(centers), POINTS[SEEDS])


def test_take_rows_accepts_indices_and_handles(backend, centers):
    for indices in ROWS[::-1], backend.from_numpy(ROWS[::-1]):
        subset = backend.take_rows(indices)
        assert subset.is_local
        assert_close(subset.compute_pairwise(None, centers), DISTANCES[ROWS[::-1]][:, SEEDS])


def test_load_centers(backend, centers):
    loaded = backend.load_centers(centers)
    assert_close(loaded.compute_pairwise(None, np.arange(K)), DISTANCES[SEEDS][:, SEEDS])


def test_prepare_centers_and_get_layout(backend):
    given = textbook.to_tuples(POINTS[SEEDS] + 0.25)
    expected = textbook.compute_distance_matrix(POINTS, given)
    assert_close(backend.compute_pairwise(None, backend.prepare_centers(given)), expected)
    cache = {}
    layout = backend.get_layout(backend.prepare_centers(given), cache)
    assert_close(backend.compute_pairwise(None, layout), expected)
    assert backend.get_layout(backend.prepare_centers(given), cache) is layout


def test_handle_operations(backend):
    values = backend.from_numpy(LABELS)
    rows = backend.from_numpy(ROWS)
    assert len(values) == ITEM_COUNT
    assert_array_equal(backend.to_numpy(values), LABELS)
    assert_array_equal(backend.to_numpy(values, ROWS), LABELS[ROWS])
    gathered = backend.gather(values, rows)
    assert_array_equal(backend.to_numpy(gathered), LABELS[ROWS])
    expected = np.full(ITEM_COUNT, -1)
    expected[ROWS] = LABELS[ROWS] + 10
    expected[ROWS[:2] + 100] = ROWS[:2]
    other = backend.from_numpy(ROWS[:2] + 100), backend.from_numpy(ROWS[:2]), 0
    scattered = backend.scatter([(rows, gathered, 10), other], -1)
    assert_array_equal(backend.to_numpy(scattered), expected)


def test_compute_pairwise_accepts_indices_centers_and_layouts(backend, centers):
    expected = DISTANCES[:, SEEDS]
    for columns in SEEDS, centers, backend.layout_centers(centers):
        assert_close(backend.compute_pairwise(None, columns), expected)
        assert_close(backend.compute_pairwise(ROWS, columns), expected[ROWS])
    assert_close(backend.compute_pairwise(backend.get_items(ROWS), centers), expected[ROWS])
    assert backend.compute_pairwise(ROWS[:0], centers).shape == (0, K)
    assert_close(backend.compute_pairwise_costs(ROWS, SEEDS), expected[ROWS] ** 2)


def test_compute_paired(backend, centers):
    labels = np.arange(ITEM_COUNT) % K
    for given in centers, backend.layout_centers(centers):
        distances = backend.compute_paired(given, backend.from_numpy(labels))
        assert_close(backend.to_numpy(distances), DISTANCES[np.arange(ITEM_COUNT), SEEDS[labels]])


def test_find_nearest_breaks_ties_by_lowest_index(backend, centers):
    labels, first, second = map(backend.to_numpy, backend.find_nearest(centers))
    assert (first == second).any()
    assert_array_equal(labels, LABELS)
    assert_close(np.column_stack([first, second]), np.sort(DISTANCES[:, SEEDS])[:, :2])
    assert np.isinf(backend.to_numpy(backend.find_nearest(centers[:1]).second_distances)).all()
    predicted = backend.predict_labels(backend.layout_centers(centers))
    assert_array_equal(backend.to_numpy(predicted), LABELS)


@pytest.mark.parametrize("neighbor_count", [1, 3, K])
def test_find_top_k(backend, centers, neighbor_count):
    layout = backend.layout_centers(centers)
    labels, distances = map(backend.to_numpy, backend.find_top_k(layout, neighbor_count))
    expected = np.argsort(DISTANCES[:, SEEDS], kind="stable")[:, :neighbor_count]
    assert_array_equal(labels, expected)
    assert_close(distances, np.sort(DISTANCES[:, SEEDS])[:, :neighbor_count])
    result = layout.query(POINTS[ROWS], neighbor_count)
    if result is not None:
        assert_array_equal(result[0], expected[ROWS])


@pytest.mark.parametrize("labels", [None, np.arange(len(ROWS)) % K], ids=["cheapest", "given"])
def test_cost_matrix_and_find_cheapest(backend, centers, labels):
    factors = np.linspace(1, 2, len(ROWS))
    costs = DISTANCES[ROWS][:, SEEDS] ** 2 * factors[:, None]
    assert_close(backend.compute_cost_matrix(ROWS, centers, factors), costs)
    offsets = np.append(np.sqrt(np.arange(K)), 7.3)
    totals = np.column_stack([costs, np.zeros(len(ROWS))]) + offsets
    chosen = np.arange(len(ROWS)), totals.argmin(axis=1) if labels is None else labels
    paid = totals[chosen]
    totals[chosen] = np.inf
    expected = chosen[1], totals.argmin(axis=1), paid, totals.min(axis=1) - paid
    assert_close(tuple(backend.find_cheapest(ROWS, centers, factors, offsets, labels)), expected)


def test_with_cache_preserves_distances_and_saves_calls(backend):
    subset = backend.take_rows(np.arange(100))
    subset.assume_zero_diagonal()
    cached = subset.with_cache()
    budget = backend.resources.budget
    assert_close(cached.compute_pairwise(None, SEEDS[:3]), DISTANCES[:100, SEEDS[:3]])
    has_columns = np.isin(SEEDS[:3], cached.find_cached_columns()).all()
    assert has_columns == (cached.has_cache and backend.resources.memory > 0)
    initial_calls = budget.calls
    assert_close(cached.compute_pairwise(None, SEEDS[:3]), DISTANCES[:100, SEEDS[:3]])
    assert (budget.calls == initial_calls) == has_columns
    ids = cached.find_duplicates()
    if ids is not None:
        assert not DISTANCES[:100, :100][ids[:, None] == ids].any()


def test_costs(backend, weights):
    distances = backend.from_numpy(NEAREST)
    expected = weights.values * NEAREST**2
    assert_close(backend.to_numpy(backend.compute_item_costs(distances, weights.handle)), expected)
    assert_close(backend.compute_cost(distances, weights.handle), expected.sum())
    assert_close(backend.compute_cost(distances, weights.handle, 1), weights.values @ NEAREST)


def test_sum_and_group_by_cluster_exclude_unlabeled_and_weightless_items(backend, weights):
    labels = np.where(np.arange(ITEM_COUNT) % 7, LABELS, -1)
    handle = backend.from_numpy(labels)
    members = np.array([(labels == label) & (weights.values > 0) for label in range(K + 1)])
    assert_close(backend.sum_by_cluster(None, handle, K + 1, weights.handle), members.sum(axis=1))
    sums = backend.sum_by_cluster(backend.from_numpy(NEAREST), handle, K + 1, weights.handle)
    assert_close(sums, members @ NEAREST)
    groups = backend.group_by_cluster(handle, weights.handle, np.arange(K) % 2)
    expected = [np.flatnonzero(members[group:K:2].any(axis=0)).tolist() for group in (0, 1)]
    assert [backend.to_numpy(group).tolist() for group in groups] == expected


def test_sample_rows(backend, weights):
    rng = np.random.default_rng(0)
    drawn = backend.sample_rows(weights.handle, 20_000, rng, replace=True)
    expected = np.bincount(np.arange(ITEM_COUNT) % 4, weights.values) / weights.values.sum()
    np.testing.assert_allclose(np.bincount(drawn % 4) / len(drawn), expected, rtol=0.06)
    assert len(set(backend.sample_rows(weights.handle, 30, rng, replace=False))) == 30
    drawn = backend.sample_rows(weights.handle, 1000, rng, replace=False)
    assert_array_equal(np.sort(drawn), np.flatnonzero(weights.values))


@pytest.mark.parametrize("count", [1, 9, 1000])
def test_select_farthest(backend, weights, count):
    distances = NEAREST * (weights.values > 0)
    expected = select_largest(distances, min(count, np.count_nonzero(distances)))
    selected = backend.select_farthest(backend.from_numpy(NEAREST), weights.handle, count)
    assert_array_equal(selected, expected)


def test_select_nearest_and_select_exceeding(backend, centers, weights):
    snapshot = backend.create_state(centers, weights.handle).take_snapshot()
    is_member = (np.arange(K)[:, None] == LABELS) & (weights.values > 0)
    expected = np.where(is_member, NEAREST, np.inf).argmin(axis=1)
    assert_array_equal(backend.select_nearest(snapshot), expected)
    is_selected = (weights.values * NEAREST**2 > 9.2) | (weights.values > 1.2) | (LABELS == 2)
    selected = backend.select_exceeding(snapshot, 9.2, 1.2, np.arange(K) == 2)
    assert_array_equal(selected, np.flatnonzero(is_selected))


def test_find_outliers(backend):
    distances = backend.from_numpy(NEAREST)
    outliers = backend.to_numpy(backend.find_outliers(distances, None, 0.1))
    assert_array_equal(outliers, find_outliers(NEAREST, 15))
    outliers = backend.to_numpy(backend.find_outliers(distances, backend.from_numpy(WEIGHTS), 0.1))
    assert 0 <= 0.1 * WEIGHTS.sum() - WEIGHTS[outliers].sum() < WEIGHTS.max()
    assert outliers[np.quantile(NEAREST, 0.95) < NEAREST].all()


def test_compute_centers_keeps_the_center_of_an_empty_cluster(backend, centers, weights):
    labels = np.minimum(LABELS, K - 2)
    expected = [*compute_means(labels, weights.values, range(K - 1)), POINTS[SEEDS[-1]]]
    updated = backend.compute_centers(centers, backend.from_numpy(labels), weights.handle)
    assert_close(to_matrix(updated), expected)
    assert_array_equal(to_matrix(centers), POINTS[SEEDS])
    if backend.objective.terms is not None:
        totals, means = backend.average_terms(backend.from_numpy(labels), weights.handle, K)
        assert_close(totals, np.bincount(labels, weights.values, K))
        assert_close(to_matrix(backend.finish_centers(centers, np.arange(K - 1), means)), expected)


def compute_group_distances(backend, indices, centers):
    return backend.compute_pairwise(backend.to_numpy(indices), centers)


@pytest.mark.parametrize("min_memory", [0, 1 << 40], ids=["concurrent", "sequential"])
def test_run_subproblems(backend, centers, min_memory):
    groups = backend.group_by_cluster(backend.from_numpy(LABELS), None, np.arange(K))
    jobs = [centers[[label]] for label in range(K)]
    results = backend.run_subproblems(
        compute_group_distances, groups, jobs, releases_gil=False, min_memory=min_memory
    )
    assert len(results) == K
    for label, distances in enumerate(results):
        assert_close(distances[:, 0], NEAREST[label == LABELS])


def test_a_pass_stays_within_its_estimates(backend, centers):
    budget = backend.resources.budget
    backend.find_nearest(centers)  # Any verification of the workers is not part of a pass.
    initial_calls = budget.calls
    backend.create_state(centers, None).take_snapshot()
    assert budget.calls - initial_calls <= backend.get_max_pass_calls(K)
    seconds = backend.estimate_pass_seconds(K)
    assert seconds is None or 0 < seconds < backend.estimate_pass_seconds(100 * K)


def test_an_operation_over_the_budget_makes_no_call(backend, monkeypatch):
    centers = backend.prepare_centers(textbook.to_tuples(POINTS[SEEDS] + 0.5))
    budget = backend.resources.budget
    initial_calls = budget.calls
    monkeypatch.setattr(budget, "limit", initial_calls + 10)
    with budget.reserve_calls(0), pytest.raises(BudgetExhaustedError):
        backend.find_nearest(centers)
    assert budget.calls == initial_calls
