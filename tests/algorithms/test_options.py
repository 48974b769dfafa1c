"""Options mean the same in plain, medoid and constrained fits, also at their extremes."""

import itertools
import math
import tracemalloc
import warnings

import numpy as np
import pytest

from kmeans import FewerClustersWarning, KMeansFactory, ParallelKMeans
from kmeans.centroids import Mean, Medoid
from kmeans.distances import Euclidean, Precomputed, assume_metric, batched

DISTANCES = {
    "plain": math.dist,
    "metric": assume_metric(math.dist),
    "batched": batched(lambda items, centers: np.linalg.norm(items[:, None] - centers, axis=2)),
    "compiled": Euclidean(),
}


def make_points(point_count, seed=0):
    return np.random.default_rng(seed).normal(size=(point_count, 2))


@pytest.mark.parametrize("distance", DISTANCES)
@pytest.mark.parametrize("centroid", [Mean(), Medoid()])
def test_farthest_init_is_unchanged_by_a_sufficient_max_calls(distance, centroid):
    points = make_points(200)
    max_calls = 3000 if isinstance(centroid, Medoid) or distance == "compiled" else 4500
    unlimited, limited = (
        ParallelKMeans(
            DISTANCES[distance], centroid, init="farthest", seed=0, workers=1, max_calls=limit
        ).fit(8, points)
        for limit in (None, max_calls)
    )
    assert np.array_equal(limited.start, unlimited.start)
    assert limited.distance_calls <= max_calls
    assert np.array_equal(limited.labels, limited.predict(points))


def test_named_init_that_exceeds_max_calls_is_an_error():
    model = KMeansFactory.euclidean(init="bisecting", max_calls=2100, seed=0)
    with pytest.raises(ValueError, match=r"init='bisecting' needs more .* max_calls"):
        model.fit(8, make_points(200))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("model", [KMeansFactory.euclidean, KMeansFactory.manhattan])
def test_train_size_finds_k_centers_among_mostly_equal_items(model, seed):
    points = np.zeros((20_000, 2))
    points[::100] = make_points(200)
    with warnings.catch_warnings(action="error"):
        result = model(train_size=200, seed=seed).fit(16, points)
    assert len(np.unique(result.centers, axis=0)) == 16
    assert result.sizes.all()


def test_training_sample_has_exactly_train_size_items():
    class RecordingMean:
        def __call__(self, items):
            return self.weighted(items, np.ones(len(items)))

        def weighted(self, items, weights):
            sizes.append(len(items))
            return float(np.average(items, weights=weights))

    items = np.random.default_rng(0).normal(size=200).tolist()
    for seed in range(450, 480):
        sizes = []
        options = {"train_size": 16, "seed": seed, "workers": 1, "power": 2}
        ParallelKMeans(lambda a, b: abs(a - b), RecordingMean(), **options).fit(1, items)
        assert sizes[0] == 16
        assert ParallelKMeans(lambda a, b: abs(a - b), Mean(), **options).fit(1, items).sizes == 200


def test_pairwise_view_does_not_modify_source_matrix():
    positions = np.arange(40.0) ** 2
    matrix = np.abs(positions[:, None] - positions)
    original = matrix.copy()

    class Lookup:
        def __call__(self, item, center):
            return matrix[item, center]

        def pairwise(self, items, centers):
            is_range = [np.array_equal(np.diff(x), np.ones(len(x) - 1)) for x in (items, centers)]
            if all(is_range):
                return matrix[items[0] : items[-1] + 1, centers[0] : centers[-1] + 1]
            return matrix[np.ix_(items, centers)]

    def get_middle(items):
        return items[len(items) // 2]

    for distance in Lookup(), Precomputed(matrix):
        for k in 1, 3:
            options = {"init": list(range(k)), "refine": "deep", "max_passes": 0, "workers": 1}
            result = ParallelKMeans(distance, get_middle, **options).fit(k, range(40))
            result.transform(range(40))[:] = -1
            assert np.array_equal(matrix, original)


def test_on_pass_stops_a_billion_restarts():
    model = KMeansFactory.euclidean(restarts=10**9, on_pass=lambda _: True, seed=0)
    assert model.fit(3, make_points(50)).stop_reason == "on_pass"


def test_fewer_clusters_warning_names_the_cause():
    model = ParallelKMeans(lambda a, b: abs(a - b), lambda items: 0, seed=0, workers=1)
    with pytest.warns(FewerClustersWarning, match="does not suit"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The (cost|passes)")
        model.fit(3, range(30))
    with pytest.warns(FewerClustersWarning, match="Too few distinct"):
        ParallelKMeans(math.dist, Mean(), seed=0).fit(3, [(0.1, 0.3)] * 7)


def compute_optimum(points, loads, k, max_size, compute_cost):
    costs = {}
    min_cost = math.inf
    for labels in map(np.array, itertools.product(range(k), repeat=len(points))):
        if np.bincount(labels, loads).max() <= max_size:
            clusters = [tuple(np.flatnonzero(labels == label)) for label in set(labels)]
            for rows in clusters:
                if rows not in costs:
                    costs[rows] = compute_cost(points[list(rows)])
            min_cost = min(min_cost, sum(costs[rows] for rows in clusters))
    return min_cost


@pytest.mark.parametrize("seed", range(6))
def test_small_capacitated_fit_is_optimal(seed):
    points = make_points(8, seed)
    loads = np.random.default_rng(seed).integers(1, 10, size=8)
    max_size = max(loads.sum() // 3 + 2, loads.max())
    constraints = {"loads": loads, "max_size": max_size}

    def compute_sum_of_squares(members):
        return ((members - members.mean(axis=0)) ** 2).sum()

    expected = compute_optimum(points, loads, 3, max_size, compute_sum_of_squares)
    for distance in Euclidean(), math.dist:
        result = ParallelKMeans(distance, Mean(), power=2, seed=0).fit(3, points, **constraints)
        assert result.cost == pytest.approx(expected)
        assert np.bincount(result.labels, loads).max() <= max_size

    def compute_medoid_cost(members):
        return np.linalg.norm(members[:, None] - members, axis=2).sum(axis=0).min()

    expected = compute_optimum(points, loads, 3, max_size, compute_medoid_cost)
    assert (
        KMeansFactory.medoids(math.dist, seed=0).fit(3, points, **constraints).cost
        <= expected + 1e-9
    )


def test_deep_refinement_applies_to_large_constrained_fit():
    points = np.random.default_rng(0).exponential(size=(72_000, 2))
    options = {"max_passes": 2, "seed": 0, "on_pass": lambda record: record.stage == "refine"}
    result = KMeansFactory.euclidean(refine="deep", **options).fit(20, points, max_size=72_000)
    assert result.history[-1].stage == "refine"


def test_cycle_in_constrained_fit_is_reported():
    def get_opposite(items):
        return 11 - items[0]

    model = ParallelKMeans(lambda a, b: abs(a - b), get_opposite, init=[0, 11], refine="none")
    with pytest.warns(UserWarning, match="cycle"):
        assert model.fit(2, [0, 1, 10, 11], max_size=2).stop_reason == "cycle"


@pytest.mark.slow
def test_concurrent_restarts_share_the_memory_budget():
    points = np.random.default_rng(0).random((4000, 96))
    memory = 4 << 20
    options = {"restarts": 8, "max_passes": 3, "refine": "none", "init": "random", "seed": 0}

    def measure_peak(workers, memory):
        model = KMeansFactory.manhattan(workers=workers, memory=memory, **options)
        tracemalloc.start()
        try:
            model.fit(96, points)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    KMeansFactory.manhattan(memory=memory, **options).fit(96, points)  # Compiles the kernels.
    assert measure_peak(8, memory) < measure_peak(8, 0) + 2 * memory
