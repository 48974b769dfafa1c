"""Refinement escapes local minima and never increases the cost."""

from itertools import combinations, pairwise

import numpy as np
import pytest

from kmeans import KMeansFactory, ParallelKMeans
from kmeans.algorithms.search import Search
from kmeans.centroids import Medoid
from tests.textbook import (
    euclidean,
    is_same_partition,
    make_blobs,
    make_separated_blobs,
    mean,
    to_tuples,
)


def test_quick_refinement_escapes_lloyd_local_minimum(means):
    matrix, true_labels = make_separated_blobs(4, each=15)
    unrefined = means(init=matrix[:16]).fit(16, matrix)
    refined = means(init=matrix[:16], refine="quick").fit(16, matrix)
    assert not is_same_partition(unrefined.labels, true_labels)
    assert is_same_partition(refined.labels, true_labels)
    assert {step.stage for step in unrefined.history} == {"lloyd"}
    assert (refined.history[-1].stage, refined.converged) == ("refine", True)


@pytest.mark.parametrize("centroid", [mean, Medoid()], ids=["function", "medoid"])
def test_refinement_supports_objects_without_arithmetic(centroid):
    matrix, true_labels = make_separated_blobs(3, each=15)
    items = to_tuples(matrix)
    model = ParallelKMeans(euclidean, centroid, init=items[:9], refine="quick", seed=0, workers=1)
    assert is_same_partition(model.fit(9, items).labels, true_labels)


@pytest.mark.parametrize("seed", range(5))
def test_default_refinement_recovers_clusters_from_random_init(seed):
    matrix, true_labels = make_separated_blobs(7, each=250)
    result = KMeansFactory.euclidean(init="random", seed=seed).fit(49, matrix)
    assert is_same_partition(result.labels, true_labels)


@pytest.mark.parametrize("trim", [0, 0.1])
@pytest.mark.parametrize("factory", [KMeansFactory.euclidean, KMeansFactory.manhattan])
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.usefixtures("short_deep_search")
def test_cost_does_not_increase_with_refine_level(factory, seed, trim):
    matrix = make_blobs(80, seed=seed)
    weights = np.random.default_rng(seed).random(80)
    none, quick, deep = (
        factory(seed=seed, init="random", refine=level, trim=trim).fit(4, matrix, weights=weights)
        for level in ("none", "quick", "deep")
    )
    assert none.cost * (1 + 1e-12) >= quick.cost  # Equal optima can differ by rounding error.
    assert quick.cost * (1 + 1e-12) >= deep.cost
    assert np.array_equal(deep.labels[deep.labels >= 0], deep.predict(matrix)[deep.labels >= 0])


@pytest.mark.parametrize("seed", range(3))
def test_deep_refinement_is_optimal_in_one_dimension(seed):
    values = np.sort(np.random.default_rng(seed).random(18))
    optimal_cost = min(
        sum(values[a:b].var() * (b - a) for a, b in pairwise([0, *boundaries, 18]))
        for boundaries in combinations(range(1, 18), 3)
    )
    result = KMeansFactory.euclidean(seed=seed, refine="deep").fit(4, values)
    assert result.cost == pytest.approx(optimal_cost)


def test_on_pass_stops_refinement(means):
    matrix, _ = make_separated_blobs(4, each=15)
    model = means(init=matrix[:16], refine="deep", on_pass=lambda step: step.stage == "refine")
    result = model.fit(16, matrix)
    assert result.stop_reason == "on_pass"
    assert np.array_equal(result.labels, result.predict(matrix))


@pytest.mark.slow
def test_deep_refinement_bounds_trial_count_on_uniform_data(monkeypatch):
    trials = []
    run_trial = Search.run_trial
    monkeypatch.setattr(Search, "run_trial", lambda *args: trials.append(None) or run_trial(*args))
    points = np.random.default_rng(0).random((3000, 24))
    KMeansFactory.euclidean(seed=0, refine="deep").fit(3, points)
    assert 300 < len(trials) < 3000  # The search has 300 iterations.
