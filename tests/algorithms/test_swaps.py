"""The medoid swap search, on cost tables that are cheap to evaluate."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations

import numpy as np
import pytest

from kmeans.algorithms.medoids import Reductions, search_medoids
from kmeans.algorithms.medoids.reductions import create_compiled_reductions
from kmeans.arithmetic.blocks import map_sequentially
from kmeans.arithmetic.trimming import find_outliers

DEFAULTS = {"memory": 1 << 28, "max_calls": 10**8}
MEMORY_BUDGETS = pytest.mark.parametrize("memory", [1 << 28, 1], ids=["matrix", "sampled"])
EFFORTS = pytest.mark.parametrize("effort", ["quick", "deep"])


def run_search(matrix, start, /, weights=None, seed=0, **options):
    weights = np.ones(len(matrix)) if weights is None else weights
    return search_medoids(
        lambda rows, candidates: matrix[np.ix_(rows, candidates)],
        weights,
        np.array(start),
        np.random.default_rng(seed),
        **DEFAULTS | options,
    )


def compute_cost(matrix, medoids, weights=None, trim=0.0):
    costs = matrix[:, list(medoids)].min(axis=1)
    weights = np.ones(len(costs)) if weights is None else weights
    return (weights * costs)[~find_outliers(costs, weights, trim)].sum()


def compute_distances(points, centers=None):
    return np.linalg.norm(points[:, None] - (points if centers is None else centers), axis=-1)


def make_blobs(k, size):
    centers = 40.0 * np.array([divmod(index, 4) for index in range(k)])
    return centers.repeat(size, axis=0) + np.random.default_rng(0).normal(size=(k * size, 2))


@pytest.mark.parametrize("k", [1, 2, 4, 8])
@pytest.mark.parametrize("seed", range(4))
def test_deep_search_matches_brute_force_on_asymmetric_weighted_costs(k, seed):
    rng = np.random.default_rng(seed)
    matrix = rng.random((13, 13))
    weights = rng.integers(1, 5, 13)
    optimum = min(compute_cost(matrix, medoids, weights) for medoids in combinations(range(13), k))
    result = run_search(matrix, range(k), weights.astype(float), effort="deep")
    assert compute_cost(matrix, result, weights) == pytest.approx(optimum)


@pytest.mark.parametrize("k", [1, 3, 12])
def test_no_single_swap_improves_the_result(k):
    matrix = np.random.default_rng(k).random((50, 50))
    result = run_search(matrix, range(k)).tolist()
    swaps = (
        [*result[:index], new, *result[index + 1 :]] for index in range(k) for new in range(50)
    )
    assert min(compute_cost(matrix, medoids) for medoids in swaps) == pytest.approx(
        compute_cost(matrix, result)
    )


@MEMORY_BUDGETS
@EFFORTS
@pytest.mark.parametrize("trim", [0.0, 0.25])
@pytest.mark.parametrize("seed", range(12))
def test_medoids_stay_distinct_and_the_cost_never_rises(memory, effort, trim, seed):
    rng = np.random.default_rng(seed)
    n = int(rng.integers(2, 40))
    ties = rng.integers(0, 3, (n, n)).astype(float)
    wide_range = 10 ** rng.uniform(-30, 30, (n, n))
    matrix = [ties, wide_range, np.zeros((n, n))][seed % 3]
    weights = 4 * rng.integers(0, 3, n)
    weights[0] = 4
    start = rng.permutation(n)[: rng.integers(1, n + 1)]
    result = run_search(
        matrix, start, weights.astype(float), memory=memory, effort=effort, trim=trim
    )
    assert len(set(result)) == len(result) == len(start)
    assert compute_cost(matrix, result, weights, trim) <= compute_cost(matrix, start, weights, trim)
    assert all(weights[medoid] or medoid in start for medoid in result)


@MEMORY_BUDGETS
def test_central_item_with_zero_weight_is_not_selected(memory):
    matrix = compute_distances(np.array([[0.0], [4], [5], [6], [10]])) ** 2
    assert run_search(matrix, [0], np.array([1.0, 2, 0, 1, 1]), memory=memory).tolist() == [1]


@pytest.mark.parametrize("scale", [2.0**-600, 2.0**600])
def test_result_is_scale_invariant(scale):
    matrix = compute_distances(np.random.default_rng(0).random((120, 2)))
    scaled = run_search(matrix * scale, range(9), np.full(120, scale))
    assert scaled.tolist() == run_search(matrix, range(9)).tolist()


@EFFORTS
@pytest.mark.parametrize("max_calls", [10**8, 300_000], ids=["matrix", "sampled"])
def test_trimming_moves_medoids_from_outliers_to_clusters(effort, max_calls):
    noise = np.random.default_rng(1).uniform(1e3, 1e5, (20, 2))
    matrix = compute_distances(np.concatenate([make_blobs(8, 80), noise])) ** 2
    result = run_search(
        matrix, [0, 80, *range(640, 646)], trim=0.04, effort=effort, max_calls=max_calls
    )
    assert sorted(result // 80) == list(range(8))


@MEMORY_BUDGETS
def test_result_is_reproducible_and_inputs_are_unchanged(memory):
    matrix = np.random.default_rng(0).random((40, 40))
    weights = np.full(40, 2.0)
    matrix.flags.writeable = weights.flags.writeable = False
    first, second = (
        run_search(matrix, range(7), weights, effort="deep", memory=memory) for _ in "ab"
    )
    assert first.tolist() == second.tolist()


@EFFORTS
def test_sampling_finds_every_cluster_within_its_budgets(effort):
    points = make_blobs(12, 1000)[:, 0] + 200 * (np.arange(12_000) // 1000)
    entry_counts = []
    reports = []

    def table(rows, candidates):
        entry_counts.append(len(rows) * len(candidates))
        return abs(points[rows, None] - points[candidates])

    tracemalloc.start()
    try:
        result = search_medoids(
            table,
            np.ones(len(points)),
            np.arange(12),
            np.random.default_rng(0),
            effort=effort,
            memory=1 << 21,
            max_calls=6_000_000,
            report_progress=lambda: reports.append(None),
        )
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert sorted(result // 1000) == list(range(12))
    assert sum(entry_counts) < 7_500_000
    assert peak < 40 << 20
    assert reports


@MEMORY_BUDGETS
@pytest.mark.parametrize("fixed", [0, 2, 4])
@pytest.mark.parametrize("sites", [12, 60])
def test_sites_need_not_be_items_and_fixed_medoids_stay(memory, fixed, sites):
    rng = np.random.default_rng(fixed)
    matrix = compute_distances(rng.random((30, 2)), rng.random((sites, 2)))
    weights = rng.integers(0, 4, 30)
    options = {"site_count": sites, "fixed_count": fixed, "memory": memory, "effort": "deep"}
    result = run_search(matrix, range(4), weights.astype(float), **options)
    assert (result[:fixed].tolist(), len(set(result))) == (list(range(fixed)), 4)
    assert compute_cost(matrix, result, weights) <= compute_cost(matrix, range(4), weights)
    if memory > 1 and (fixed or sites == 12):
        choices = combinations(range(fixed, sites), 4 - fixed)
        optimum = min(compute_cost(matrix, [*range(fixed), *free], weights) for free in choices)
        assert compute_cost(matrix, result, weights) == pytest.approx(optimum)


def get_best_swap_cost(matrix, medoids, weights, fixed_count):
    others = (np.delete(medoids, index) for index in range(fixed_count, len(medoids)))
    caps = (matrix[:, kept].min(axis=1, initial=np.inf) for kept in others)
    return min((weights @ np.minimum(matrix, cap[:, None])).min() for cap in caps)


@pytest.mark.parametrize("k", [1, 3, 16, 40])
@pytest.mark.parametrize("seed", range(10))
def test_compiled_search_ends_in_a_local_optimum(k, seed):
    rng = np.random.default_rng(seed)
    n = int(rng.integers(41, 330))
    blobs = compute_distances(make_blobs(20, 20)[:n])
    matrix = [
        rng.random((n, n)),
        rng.integers(0, 30, (n, n)).astype(float),
        10 ** rng.uniform(-30, 30, (n, n)),
        compute_distances(rng.normal(size=(n, 20))),
        np.where(blobs < 10, blobs, 1e5),
    ][seed % 5]
    weights = rng.integers(1, 5, n).astype(float)
    fixed_count = seed % 2 * k // 3
    result = run_search(
        matrix,
        range(k),
        weights,
        effort="quick" if seed % 3 else "minimal",
        fixed_count=fixed_count,
        reductions=create_compiled_reductions(map_sequentially),
    )
    assert len(set(result)) == k
    assert result[:fixed_count].tolist() == list(range(fixed_count))
    cost = compute_cost(matrix, result, weights)
    assert get_best_swap_cost(matrix, result, weights, fixed_count) >= cost * (1 - 1e-9)


@pytest.mark.parametrize("k", [6, 30])
def test_compiled_and_numpy_deep_searches_reach_the_same_cost(k):
    matrix = compute_distances(np.random.default_rng(k).random((120, 2)))
    reductions = create_compiled_reductions(map_sequentially)
    compiled = run_search(matrix, range(k), effort="deep", reductions=reductions)
    expected = compute_cost(matrix, run_search(matrix, range(k), effort="deep"))
    assert compute_cost(matrix, compiled) == pytest.approx(expected)


@pytest.mark.parametrize("k", [8, 17])
def test_threads_and_a_borrowed_matrix_give_the_same_medoids(k):
    matrix = compute_distances(np.random.default_rng(0).random((1500, 2)))
    options = {"effort": "minimal", "reductions": create_compiled_reductions(map_sequentially)}
    expected = run_search(matrix, range(k), **options)
    best_swap_cost = get_best_swap_cost(matrix, expected, np.ones(len(matrix)), 0)
    assert best_swap_cost == pytest.approx(compute_cost(matrix, expected), rel=1e-9)
    with ThreadPoolExecutor(3) as threads:
        options["reductions"] = create_compiled_reductions(threads.map)
        assert run_search(matrix, range(k), matrix=matrix, **options).tolist() == expected.tolist()


def test_batch_scoring_of_samples_gives_the_same_medoids():
    matrix = np.rint(1000 * compute_distances(np.random.default_rng(0).random((600, 3))))
    weights = (np.arange(600) % 5 > 0).astype(float)
    batches = []

    def score_samples(samples):
        batches.append(samples)
        return [
            sample.compute_scores(lambda rows, sites: matrix[rows][:, sites]) for sample in samples
        ]

    result = run_search(
        matrix,
        range(6),
        weights,
        memory=1 << 17,
        reductions=Reductions(score_samples=score_samples),
    )
    assert batches
    assert result.tolist() == run_search(matrix, range(6), weights, memory=1 << 17).tolist()


@pytest.mark.parametrize(("fixed_count", "trim"), [(0, 0.0), (2, 0.0), (0, 0.1)])
def test_search_from_a_sample_improves_on_a_good_start_in_an_asymmetric_table(fixed_count, trim):
    rng = np.random.default_rng(fixed_count)
    matrix = rng.random((700, 700))
    weights = rng.integers(1, 5, 700).astype(float)
    options = {"effort": "minimal", "fixed_count": fixed_count, "trim": trim}
    start = run_search(matrix, range(4), weights, **options)
    result = run_search(matrix, start, weights, seed=1, **options)
    assert result[:fixed_count].tolist() == list(range(fixed_count))
    costs = [compute_cost(matrix, each, weights, trim) for each in (result, start, range(4))]
    assert costs[0] <= costs[1] < costs[2]
    if not trim:
        assert get_best_swap_cost(matrix, result, weights, fixed_count) >= costs[0] * (1 - 1e-9)


def test_half_of_a_symmetric_table_gives_the_same_medoids():
    matrix = compute_distances(np.random.default_rng(0).random((1900, 2)))
    weights = (np.arange(1900) % 9 > 0).astype(float)
    options = {"effort": "minimal", "reductions": create_compiled_reductions(map_sequentially)}
    expected = run_search(matrix, range(5), weights, **options)
    matrix[1800:, :200] = np.nan  # These entries are not read.
    result = run_search(matrix, range(5), weights, is_symmetric=True, **options)
    assert result.tolist() == expected.tolist()
