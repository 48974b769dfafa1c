"""Size constraints and the validation of all constraints, through the public API."""

import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from kmeans import KMeansFactory, ParallelKMeans
from kmeans.centroids import Mean, Medoid
from kmeans.distances import Cosine, Euclidean
from tests.algorithms.loads import compute_distances, make_points, sum_cluster_loads

optimize = pytest.importorskip("scipy.optimize")


def compute_optimal_cost(costs, lower, upper, outliers=0):
    """Match items to unit slots, of which each cluster's first ``lower`` are required."""
    k = costs.shape[1]
    bonus = 4 * costs.sum()
    lower = np.broadcast_to(lower, k)
    upper = np.broadcast_to(upper, k)
    is_required = np.concatenate(
        [np.arange(high) < low for low, high in zip(lower, upper, strict=True)]
    )
    slot_costs = np.column_stack([costs.repeat(upper, axis=1), np.zeros((len(costs), outliers))])
    rows, slots = optimize.linear_sum_assignment(
        slot_costs - bonus * np.r_[is_required, [0] * outliers]
    )
    return slot_costs[rows, slots].sum()


@pytest.mark.parametrize("seed", range(24))
def test_equal_loads_are_assigned_optimally(seed):
    rng = np.random.default_rng(seed)
    count = [12, 90, 700][seed % 3]
    k = int(rng.integers(1, 14))
    items = make_points(count, seed).round(0 if seed % 4 == 0 else 9)
    centers = make_points(k, seed + 1)
    trim = 0.1 * (seed % 5 == 0)
    weights = rng.integers(0, 4, count) + (np.arange(count) == 0) if seed % 2 and not trim else None
    mean_size = count // k
    lower, upper = [
        (mean_size, mean_size + 1),
        (0, mean_size + 2),
        (rng.integers(mean_size + 1, size=k), mean_size + 1 + rng.integers(mean_size + 1, size=k)),
    ][seed // 3 % 3]
    constraints = {"min_size": lower, "max_size": upper, "loads": np.ones(count)}
    result = KMeansFactory.euclidean(trim=trim).assign(
        centers, items, weights=weights, **constraints
    )
    costs = compute_distances(items, centers) ** 2 * (1 if weights is None else weights[:, None])
    assert result.cost == pytest.approx(
        compute_optimal_cost(costs, lower, upper, int(trim * count)), 1e-8
    )
    assert np.all((lower <= result.sizes) & (result.sizes <= upper))


@pytest.mark.parametrize("options", [{}, {"max_passes": 0}, {"max_passes": 2}, {"tol": 0}])
def test_final_assignment_is_optimal_for_the_centers(options):
    items = make_points(900)
    result = KMeansFactory.euclidean(seed=0, **options).fit(12, items, max_size=76)
    costs = compute_distances(items, result.centers) ** 2
    assert result.sizes.max() <= 76
    assert result.cost == pytest.approx(compute_optimal_cost(costs, 0, 76))
    assert result.distances**2 == pytest.approx(costs[np.arange(900), result.labels])
    assert result.costs([result.passes]) == pytest.approx([result.cost], 1e-3)
    assert (result.predict(items) == costs.argmin(axis=1)).all()
    assert result.assign(items[:24], max_size=2).sizes.tolist() == [2] * 12


@pytest.mark.slow
def test_large_balanced_fit_is_optimal_and_independent_of_workers():
    items = make_points(90_000).astype(np.float32)
    serial, parallel = (
        KMeansFactory.euclidean(seed=1, workers=n).fit(9, items, min_size=10_000) for n in (1, 2)
    )
    assert serial.sizes.tolist() == [10_000] * 9
    assert serial.cost == parallel.cost
    assert (serial.labels == parallel.labels).all()
    # The assignment is optimal if the graph of moves between clusters has no negative cycle.
    costs = compute_distances(items.astype(float), serial.centers) ** 2
    path_costs = np.array(
        [
            (costs[rows] - costs[rows, cluster, None]).min(0)
            for cluster, rows in enumerate(serial.indices)
        ]
    )
    for via in range(9):
        path_costs = np.minimum(path_costs, path_costs[:, via, None] + path_costs[via])
    assert path_costs.diagonal().min() > -1e-4


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_packing_without_spare_capacity_is_found(seed):
    rng = np.random.default_rng(seed)
    load_pairs = rng.integers(260, 370, (8, 2))
    loads = rng.permutation(np.column_stack([load_pairs, 1000 - load_pairs.sum(1)]).ravel())
    result = KMeansFactory.euclidean(seed=0).fit(8, make_points(24), loads=loads, max_size=1000)
    assert sum_cluster_loads(result, loads).tolist() == [1000] * 8


def test_many_small_clusters_are_packed_at_full_capacity():
    rng = np.random.default_rng(0)
    items = rng.random((240, 2))
    loads = rng.integers(100, 1000, 240)
    model = KMeansFactory.euclidean()
    upper = math.ceil(loads.sum() / 60)
    result = model.assign(items[:60], items, loads=loads, max_size=upper)
    assert sum_cluster_loads(result, loads).max() <= upper
    random_cost = (compute_distances(items, items[:60]) ** 2).mean(axis=1).sum()
    assert result.cost < random_cost / 2


def test_duplicate_items_are_distributed_evenly():
    assert KMeansFactory.euclidean().fit(3, np.zeros((900, 2)), max_size=300).sizes.max() == 300


@pytest.mark.parametrize(
    ("constraints", "pattern"),
    [
        ({"max_size": 3}, "max_size sums to 9 over k=3 clusters, but the total load is 10"),
        ({"max_size": 3.5}, "sums to 9 .* total load is 10.*rounded"),
        ({"min_size": [4, 4, 3]}, "min_size sums to 11 .* total load is 10"),
        ({"min_size": 3, "max_size": [9, 2, 9]}, "Cluster 1 has min_size=3, .* max_size=2"),
        ({"max_size": 8, "loads": [1] * 9 + [9]}, r"items\[9\] has a load of 9"),
        ({"max_size": 11, "loads": [6, 6, 6, 7] + [0] * 6}, "No feasible assignment"),
        ({"max_size": [5, 5]}, "max_size has 2 values, but k=3"),
        ({"max_size": 0.4}, "not a fraction. Multiply it by 10"),
        ({"min_size": 500}, "load of 1: pass loads"),
        ({"max_size": 4, "weights": [90] * 10}, "loads defaults to weights"),
        ({"max_size": -1}, "max_size must be"),
        ({"min_size": math.nan}, "min_size must be"),
        ({"max_size": "5"}, "max_size must be a number"),
        ({"max_size": 5, "loads": [1] * 9 + [-1]}, r"loads\[9\] is -1"),
        ({"loads": [1] * 10}, "without min_size or max_size"),
        ({"fixed": make_points(4)}, "4 centers are fixed"),
        ({"candidates": make_points(4)}, "Use Medoid"),
        ({"size_max": 5}, "no keyword 'size_max'"),
    ],
)
def test_invalid_constraints_raise_with_the_cause(constraints, pattern):
    with pytest.raises((ValueError, TypeError), match=pattern):
        KMeansFactory.euclidean().fit(3, make_points(10), **constraints)


def test_bounds_hold_after_early_stopping():
    items = make_points(200).tolist()
    loads = np.arange(200) % 7
    for options in {"on_pass": lambda _: True}, {"max_calls": 6000}, {"max_calls": 30_000}:
        for model in (
            KMeansFactory.medoids(math.dist, **options),
            ParallelKMeans(math.dist, Mean(), **options),
        ):
            result = model.fit(4, items, loads=loads, max_size=155, fixed=[[0.0, 0.0]])
            assert sum_cluster_loads(result, loads).max() <= 155
            assert result.distance_calls <= options.get("max_calls", math.inf)


@pytest.mark.parametrize(
    ("options", "stop_reason"),
    [
        ({"tol": 0}, "converged"),
        ({"tol": 0.3, "refine": "none"}, "tol"),
        ({"max_passes": 2}, "max_passes"),
        ({"on_pass": lambda record: record.number == 2}, "on_pass"),
        ({"tol": 0, "trim": 0.05}, "converged"),
    ],
)
@pytest.mark.parametrize("keyword", ["loads", "weights"])
def test_many_unequal_loads_satisfy_the_bounds_for_each_stop_reason(options, stop_reason, keyword):
    items = make_points(300)
    loads = np.random.default_rng(0).uniform(1, 9, 300)
    weights = loads if keyword == "weights" else np.ones(300)
    lower, upper = loads.sum() / 6 * np.array([0.93, 1.005])
    result = KMeansFactory.euclidean(seed=0, **options).fit(
        6, items, min_size=lower, max_size=upper, **{keyword: loads}
    )
    cluster_loads = sum_cluster_loads(result, loads)
    assert lower <= cluster_loads.min() <= cluster_loads.max() <= upper
    assert result.stop_reason == stop_reason
    costs = ((items - result.center_matrix[result.labels]) ** 2).sum(axis=1) * weights
    assert result.cost == pytest.approx(costs[result.labels >= 0].sum())
    if stop_reason == "converged":
        means = [np.average(items, 0, weights * (result.labels == label)) for label in range(6)]
        assert result.center_matrix == pytest.approx(np.array(means))


def test_labels_are_independent_of_executor_and_memory():
    items = make_points(800).tolist()
    constraints = {"max_size": 70}
    expected = ParallelKMeans(math.dist, Mean(), seed=0, workers=1, max_passes=3).fit(
        12, items, **constraints
    )
    with ThreadPoolExecutor(2) as pool:
        model = ParallelKMeans(math.dist, Mean(), seed=0, executor=pool, max_passes=3, memory=0)
        assert (model.fit(12, items, **constraints).labels == expected.labels).all()
    assert pickle.loads(pickle.dumps(expected)).cost == expected.cost


def test_choose_k_respects_constraints():
    model = KMeansFactory.euclidean(seed=0)
    items = make_points(120)
    choice = model.choose_k([3, 4, 5], items, max_size=45, fixed=[[0, 0]])
    assert all(choice[k].sizes.max() <= 45 and not choice[k].centers[0].any() for k in (3, 4, 5))
    with pytest.raises(ValueError, match="max_size sums to 90 over k=2"):
        model.choose_k([1, 2], items, max_size=45)
    assert list(model.choose_k([2, 3], items, max_size=45).scores) == [3]


def test_stability_rejects_constraints():
    model = KMeansFactory.euclidean()
    with pytest.raises(TypeError, match="hold the clusters in place"):
        model.stability(2, make_points(10), max_size=5)
    with pytest.raises(ValueError, match="hold the clusters in place"):
        model.choose_k([2, 3], make_points(10), max_size=5, criterion="stability")


def test_skipped_items_use_no_capacity():
    items = make_points(40)
    constraints = {"loads": np.full(40, 2), "min_size": 20, "max_size": 20}
    items[::4] = 0
    result = ParallelKMeans(Cosine(zero="skip"), Medoid(), seed=0).fit(3, items, **constraints)
    assert result.sizes.tolist() == result.assign(items, **constraints).sizes.tolist() == [10] * 3
    assert result.assign(items[::4], max_size=1).labels.tolist() == [-1] * 10


@pytest.mark.parametrize("seed", range(6))
def test_unequal_loads_cost_little_more_than_the_linear_relaxation(seed):
    rng = np.random.default_rng(seed)
    count = 600
    k = 5
    items = make_points(count, seed).round(9 * (seed % 2))
    centers = make_points(k, seed + 1)
    loads = rng.integers(1, 9, count) * 1.0 if seed < 3 else rng.lognormal(0, 0.5, count)
    lower, upper = loads.sum() / k * rng.uniform([[0], [1]], [[1], [2]], (2, k))
    costs = compute_distances(items, centers) ** 2
    load_sums = np.kron(loads, np.eye(k))
    lower_bound = optimize.linprog(
        costs.ravel(),
        A_ub=np.vstack([load_sums, -load_sums]),
        b_ub=np.r_[upper, -lower],
        A_eq=np.kron(np.eye(count), np.ones(k)),
        b_eq=np.ones(count),
    ).fun
    for distance in Euclidean(), math.dist:  # The min-cost flow is compiled, then interpreted.
        model = ParallelKMeans(distance, Mean(), power=2, workers=1)
        result = model.assign(centers, items.tolist(), loads=loads, min_size=lower, max_size=upper)
        assert lower_bound * (1 - 1e-9) <= result.cost <= lower_bound * 1.01


@pytest.mark.parametrize("seed", range(60))
def test_few_unequal_loads_are_assigned_optimally(seed):
    rng = np.random.default_rng(seed)
    count, k = [(12, 2), (9, 3), (7, 4), (5, 6), (4, 1)][seed % 5]
    trim = 0.3 * (seed % 3 == 0 and count < 12)
    items = make_points(count, seed)
    centers = make_points(k, seed + 1)
    loads = rng.integers(seed % 2, 20, count) + np.arange(count) % 2
    weights = [np.ones(count), loads, rng.integers(4, size=count) + np.arange(count) % 2][
        rng.integers(3)
    ]
    lower = np.floor(loads.sum() / k * rng.uniform(0, 0.9, k)) * rng.integers(2)
    upper = np.ceil(loads.sum() / k * rng.uniform(0.9, 1.6, k))
    assignments = np.indices([k + bool(trim)] * count).reshape(count, -1).T
    cluster_loads = np.stack([(assignments == j) @ loads for j in range(k)], axis=1)
    is_feasible = ((lower <= cluster_loads) & (cluster_loads <= upper)).all(axis=1)
    is_feasible &= (assignments == k) @ weights <= trim * weights.sum() + 1e-9
    costs = np.c_[compute_distances(items, centers) ** 2 * weights[:, None], np.zeros(count)]
    model = KMeansFactory.euclidean(trim=trim)
    options = {"weights": weights, "loads": loads, "min_size": lower, "max_size": upper}
    if is_feasible.any():
        expected = costs[np.arange(count), assignments[is_feasible]].sum(axis=1).min()
        assert model.assign(centers, items, **options).cost == pytest.approx(expected)
    else:
        with pytest.raises(ValueError, match=r"m(ax|in)_size"):
            model.assign(centers, items, **options)


def test_estimator_accepts_size_bounds():
    pytest.importorskip("sklearn")
    from kmeans.sklearn import KMeans

    labels = KMeans(4, min_size=20, max_size=30, random_state=0).fit_predict(make_points(100))
    assert 20 <= np.bincount(labels).min() <= np.bincount(labels).max() <= 30


def test_min_size_with_unequal_loads_reduces_trimming_without_disabling_it():
    points = np.append(np.linspace(0, 1, 39), 1000)[:, None]
    loads = np.tile([2, 3], 20)
    # trim allows 8 outliers, but min_size leaves a spare load of only 10.
    result = KMeansFactory.euclidean(trim=0.2).assign([[0], [1]], points, loads=loads, min_size=45)
    is_inlier = result.labels >= 0
    assert not is_inlier[-1]
    assert np.bincount(result.labels[is_inlier], loads[is_inlier]).min() >= 45
