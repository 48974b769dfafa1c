"""Every operation of `ClusterState` and `SeedingState`, on every back end, against brute force."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from kmeans.backends.state import Hint
from tests import textbook
from tests.backends.reference import (
    DISTANCES,
    ITEM_COUNT,
    LABELS,
    NEAREST,
    POINTS,
    SEEDS,
    K,
    assert_close,
    compute_means,
    find_outliers,
    select_largest,
    to_matrix,
)


def assert_assignment(backend, state, weights, labels=None):
    """Check the state against its own centers, and return the labels: by default the nearest."""
    matrix = textbook.compute_distance_matrix(POINTS, to_matrix(state.centers))
    labels = matrix.argmin(axis=1) if labels is None else labels
    distances = matrix[np.arange(ITEM_COUNT), labels]
    sizes = np.bincount(labels, weights > 0, K)
    assert_array_equal(backend.to_numpy(state.get_labels()), labels)
    assert_close(backend.to_numpy(state.compute_distances()), distances)
    assert_array_equal(state.sizes, sizes)
    assert state.empty_count == np.count_nonzero(sizes == 0)
    snapshot = state.take_snapshot()
    assert_array_equal(backend.to_numpy(snapshot.labels), labels)
    assert_close(backend.to_numpy(snapshot.distances), distances)
    assert_close(snapshot.cost, weights @ distances**2)
    assert_array_equal(snapshot.sizes, sizes)
    assert_close(snapshot.cluster_weights, np.bincount(labels, weights, K))
    return labels


@pytest.mark.parametrize("option", ["default", "hint", "no-bounds"])
def test_iterations_match_lloyd(backend, centers, option):
    hint = Hint(backend.from_numpy(LABELS.astype(np.int32)), backend.from_numpy(NEAREST))
    options = {"default": {}, "hint": {"hint": hint}, "no-bounds": {"keeps_bounds": False}}
    state = backend.create_state(centers, None, **options[option])
    iterations = []
    while len(state.changed_clusters):
        iterations += state.run_iterations(100, 0)
    labels, expected, pass_count = textbook.run_lloyd(POINTS, POINTS[SEEDS])
    assert len(iterations) == pass_count > 3
    assert iterations[-1].reassigned_count == 0
    assert_close(to_matrix(iterations[-1].centers), expected)
    assert_assignment(backend, state, np.ones(ITEM_COUNT), labels)


def test_run_iterations_stops_at_max_count_and_tol(backend, centers):
    state = backend.create_state(centers, None)
    assert len(state.run_iterations(1, 0)) == 1
    assert len(state.run_iterations(100, 2)) == 1
    assert 0 < state.reassigned_fraction < 2


def test_update_reports_what_changed(backend, centers, weights):
    state = backend.create_state(centers, weights.handle)
    old_labels = assert_assignment(backend, state, weights.values)
    snapshot = state.take_snapshot()
    assert_array_equal(state.changed_clusters, np.arange(K))
    updated, moved_count = state.compute_centers(np.array([1, 4]))
    expected = POINTS[SEEDS]
    expected[[1, 4]] = compute_means(old_labels, weights.values, [1, 4])
    assert_close(to_matrix(updated), expected)
    assert moved_count == 2

    reassigned_count = state.set_centers(updated, is_update=True)
    labels = assert_assignment(backend, state, weights.values)
    is_moved = labels != old_labels
    exchanged = sum(
        np.bincount(each, weights.values * is_moved, K) for each in (labels, old_labels)
    )
    assert reassigned_count == is_moved.sum() > 0
    assert_array_equal(state.changed_clusters, np.flatnonzero(exchanged))
    assert_close(
        state.reassigned_fraction, np.mean(exchanged / np.bincount(labels, weights.values))
    )
    assert_array_equal(backend.to_numpy(snapshot.labels), old_labels)


def test_set_centers_handles_jumps_and_empty_clusters(backend, centers, weights):
    state = backend.create_state(centers, weights.handle)
    fingerprint = state.fingerprint
    for seeds in [3, 7, 20, 60, 101, 149], [9, 7, 40, 60, 0, 149], SEEDS[::-1]:
        state.set_centers(backend.get_items(np.array(seeds)))
        assert_assignment(backend, state, weights.values)
        assert state.empty_count >= (40 in seeds)  # Item 40 is a duplicate of item 7.
        assert state.fingerprint != fingerprint
    state.set_centers(centers)
    assert state.fingerprint == fingerprint


def test_set_outliers_replaces_the_previous_outliers(backend, centers, weights):
    state = backend.create_state(centers, weights.handle)
    for outliers in find_outliers(NEAREST, 20), np.arange(ITEM_COUNT) % 9 == 1:
        state.set_outliers(backend.from_numpy(outliers))
        effective = np.where(outliers, 0, weights.values)
        assert_array_equal(backend.to_numpy(state.weights), effective)
        assert_array_equal(backend.to_numpy(state.take_snapshot().outliers), outliers)
        labels = assert_assignment(backend, state, effective)
        [iteration] = state.run_iterations(1, 0)
        assert_close(to_matrix(iteration.centers), compute_means(labels, effective))
        assert_assignment(backend, state, effective)


def test_a_strategy_replaces_nearest_center_assignment(backend, centers, weights):
    first = np.arange(ITEM_COUNT, dtype=np.int32) % K
    second = np.sort(first)
    assignments = iter([first, second])
    strategy = SimpleNamespace(assign_labels=lambda centers: next(assignments))
    state = backend.create_state(centers, weights.handle, strategy=strategy)
    assert_assignment(backend, state, weights.values, first)
    [iteration] = state.run_iterations(1, 0)
    assert_close(to_matrix(iteration.centers), compute_means(first, weights.values))
    assert iteration.reassigned_count == np.count_nonzero(first != second)
    assert_assignment(backend, state, weights.values, second)


def test_seeding_from_indices_or_centers(backend, centers, weights):
    for seeds in SEEDS, centers:
        seeding = backend.create_seeding(seeds, weights.handle, 0)
        labels, distances = map(backend.to_numpy, seeding.get_hint())
        assert_array_equal(labels, LABELS)
        assert_close(distances, NEAREST)
        assert_close(seeding.get_costs(np.arange(10)), NEAREST[:10] ** 2)
        farthest = select_largest(NEAREST * (weights.values > 0), 1)
        assert_array_equal(seeding.select_farthest(), farthest)


def test_add_center_selects_the_contender_of_least_cost(backend, weights):
    rng = np.random.default_rng(0)
    seeds = [3]
    seeding = backend.create_seeding(np.array(seeds), weights.handle, 0)
    for _ in range(6):
        candidates = rng.choice(ITEM_COUNT, 6, replace=False)
        seeding.score_candidates(candidates)
        for contenders in [0, 2, 4], [1, 3, 5]:
            trials = [DISTANCES[:, [*seeds, row]].min(axis=1) for row in candidates]
            costs = np.square(trials) @ weights.values
            best = seeding.add_center(contenders)
            assert best in contenders
            assert_close(costs[best], costs[contenders].min())
            seeds.append(candidates[best])
    assert_array_equal(backend.to_numpy(seeding.get_hint().labels), DISTANCES[:, seeds].argmin(1))


@pytest.mark.parametrize("trim", [0, 0.1])
def test_seeding_samples_inliers_by_cost(backend, trim):
    seeding = backend.create_seeding(SEEDS, None, trim)
    costs = NEAREST**2 * ~find_outliers(NEAREST, 15) if trim else NEAREST**2
    drawn = seeding.sample_rows(50_000, np.random.default_rng(0))
    frequencies = np.bincount(drawn, minlength=ITEM_COUNT) / len(drawn)
    assert_array_equal(frequencies > 0, costs > 0)
    np.testing.assert_allclose(frequencies, costs / costs.sum(), atol=0.003)
    assert_array_equal(seeding.select_farthest(), [costs.argmax()])


def test_seeding_selects_nothing_if_every_cost_is_zero(backend):
    seeding = backend.take_rows(np.array([7, 40, 90])).create_seeding(np.array([0]), None, 0)
    assert not len(seeding.sample_rows(3, np.random.default_rng(0)))
    assert not len(seeding.select_farthest())
