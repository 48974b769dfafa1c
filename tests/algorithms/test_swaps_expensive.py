"""The medoid swap search, on cost tables for which `max_calls` is a hard limit."""

import tracemalloc

import numpy as np
import pytest

from kmeans.algorithms.medoids import ExpensiveTable, search_medoids
from tests.algorithms.test_swaps import compute_cost, compute_distances, make_blobs, run_search

NO_SITES = np.array([], int)


def run_counted_search(matrix, start, weights=None, cached=NO_SITES, symmetric=False, **options):
    """Return the medoids, and the number of uncached pairs that were requested."""
    n = len(matrix)
    options = {"memory": 1 << 28, "max_calls": 25 * n * len(start)} | options
    is_requested = np.zeros((n, n), bool)

    def table(rows, candidates):
        is_requested[np.ix_(rows, candidates)] = True
        return matrix[np.ix_(rows, candidates)]

    weights = np.ones(n) if weights is None else weights.astype(float)
    rng = np.random.default_rng(0)
    expensive = ExpensiveTable(cached, symmetric)
    result = search_medoids(table, weights, np.array(start), rng, expensive=expensive, **options)
    is_requested[:, cached] = False
    if symmetric:
        is_requested[cached] = False
        is_requested = np.triu(is_requested | is_requested.T)
    return result, is_requested.sum()


@pytest.mark.parametrize("seed", range(120))
def test_calls_are_a_hard_limit_and_the_cost_never_rises(seed):
    rng = np.random.default_rng(seed)
    n = int(2 ** rng.uniform(1, 8.5))
    symmetric = seed % 2 == 0
    ties = rng.integers(0, 3, (n, n)).astype(float)
    wide_range = 10 ** rng.uniform(-30, 30, (n, n))
    duplicates = compute_distances(rng.integers(0, 3, (n, 2)))
    matrix = [
        ties,
        wide_range,
        np.zeros((n, n)),
        duplicates,
        compute_distances(rng.random((n, 3))),
    ][seed % 5]
    matrix = matrix + matrix.T if symmetric else matrix
    weights = rng.integers(0, 4, n)
    trim = rng.choice([0, 0.2])
    weights[0] = 1
    start = rng.permutation(n)[: rng.integers(1, min(n, 9) + 1)]
    max_calls = int(n * len(start) * 2 ** rng.uniform(-1, 5))
    fixed_count = rng.choice([0, 1])
    result, call_count = run_counted_search(
        matrix,
        start,
        weights,
        cached=[NO_SITES, start, rng.permutation(n)[: n // 4]][seed % 3],
        symmetric=symmetric,
        memory=rng.choice([1, 80 * n * len(start), 1 << 28]),
        max_calls=max_calls,
        trim=trim,
        fixed_count=fixed_count,
    )
    assert call_count <= max_calls
    assert len(set(result)) == len(result) == len(start)
    assert result[:fixed_count].tolist() == start[:fixed_count].tolist()
    assert compute_cost(matrix, result, weights, trim) <= compute_cost(matrix, start, weights, trim)
    assert all(weights[medoid] or medoid in start for medoid in result)


@pytest.mark.parametrize("asymmetry", [1, 3], ids=["symmetric", "asymmetric"])
@pytest.mark.parametrize("trim", [0, 0.05])
def test_cost_is_within_two_percent_of_the_full_matrix_search(asymmetry, trim):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(1000, 4))
    weights = rng.integers(1, 5, 1000)
    steps = points[:, None] - points
    matrix = np.maximum(asymmetry * steps, -steps).sum(axis=2)
    result, _ = run_counted_search(matrix, range(8), weights, symmetric=asymmetry == 1, trim=trim)
    full = run_search(matrix, range(8), weights.astype(float), trim=trim)
    assert compute_cost(matrix, result, weights, trim) < 1.02 * compute_cost(
        matrix, full, weights, trim
    )


def test_separated_clusters_get_near_optimal_medoids_despite_outliers():
    noise = np.random.default_rng(1).uniform(1e3, 1e5, (10, 2))
    matrix = compute_distances(np.concatenate([make_blobs(8, 150), noise]))
    clusters = np.arange(1200).reshape(8, 150)
    exact = [rows[matrix[np.ix_(rows, rows)].sum(axis=0).argmin()] for rows in clusters]
    result, _ = run_counted_search(
        matrix, [0, 1, 2, 3, 4, 5, 1200, 1201], symmetric=True, trim=10 / 1210
    )
    assert sorted(result // 150) == list(range(8))
    assert compute_cost(matrix[:1200], result) < 1.002 * compute_cost(matrix[:1200], exact)


def test_callback_receives_each_improvement_and_can_stop_the_search():
    matrix = compute_distances(np.random.default_rng(0).random((600, 5)))
    reported = []
    result, call_count = run_counted_search(
        matrix, range(6), on_improvement=lambda medoids, _: reported.append(medoids)
    )
    assert (np.diff([compute_cost(matrix, medoids) for medoids in reported]) < 0).all()
    assert reported[-1].tolist() == result.tolist()
    stopped, stopped_call_count = run_counted_search(
        matrix, range(6), on_improvement=lambda *_: True
    )
    assert stopped.tolist() == reported[0].tolist()
    assert stopped_call_count < call_count


@pytest.mark.parametrize("scale", [2.0**-600, 2.0**600])
def test_result_is_scale_invariant(scale):
    matrix = compute_distances(np.random.default_rng(0).random((400, 4)))
    scaled, _ = run_counted_search(matrix * scale, range(4), np.full(400, scale))
    assert scaled.tolist() == run_counted_search(matrix, range(4))[0].tolist()


def test_columns_are_evicted_to_stay_within_memory():
    points = np.random.default_rng(0).random(20_000) + 5 * (np.arange(20_000) // 2000)
    tracemalloc.start()
    try:
        result = search_medoids(
            lambda rows, candidates: abs(points[rows, None] - points[candidates]),
            np.ones(len(points)),
            np.arange(10),
            np.random.default_rng(0),
            memory=20 << 20,
            max_calls=5_000_000,
            expensive=ExpensiveTable(NO_SITES, True),
        )
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert sorted(result // 2000) == list(range(10))
    assert peak < 32 << 20
