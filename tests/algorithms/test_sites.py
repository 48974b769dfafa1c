"""Fixed centers, candidates and capacitated medoids, through the public API."""

import math
import subprocess
import sys
from itertools import combinations, product

import numpy as np
import pytest

from kmeans import KMeansFactory, ParallelKMeans
from kmeans.centroids import Mean
from kmeans.distances import Euclidean, Precomputed, assume_symmetric
from tests.algorithms.loads import compute_distances, make_points, sum_cluster_loads


@pytest.mark.parametrize("seed", range(32))
def test_constraints_hold_in_any_combination(seed):
    rng = np.random.default_rng(seed)

    def choose_randomly(value, otherwise=None):
        return value if rng.random() < 0.5 else otherwise

    count = choose_randomly(40, 150)
    k = int(rng.integers(2, 6))
    items = [tuple(point) for point in make_points(count, seed).tolist()]
    sites = [tuple(point) for point in make_points(15, seed + 1).tolist()]
    weights = choose_randomly(rng.integers(0, 5, count))
    loads = choose_randomly(rng.random(count) * (rng.random(count) < 0.9))
    effective_loads = next(
        values for values in (loads, weights, np.ones(count)) if values is not None
    )
    mean_load = effective_loads.sum() / k
    is_medoid = choose_randomly(True)
    lower = choose_randomly(0.7 * mean_load)
    upper = choose_randomly(1.25 * mean_load, mean_load * rng.uniform(1.2, 2, k))
    fixed = choose_randomly(sites[:2])
    candidates = is_medoid and choose_randomly(sites)
    options = {
        "seed": seed,
        "trim": choose_randomly(0.1, 0),
        "max_passes": choose_randomly(1, 300),
        "workers": 1,
    }
    options |= {
        "init": choose_randomly("k-means++", choose_randomly("random", "farthest")),
        "restarts": choose_randomly(1, 2),
    }
    distance = choose_randomly(Euclidean(), math.dist)
    model = (
        KMeansFactory.medoids(distance, **options)
        if is_medoid
        else ParallelKMeans(distance, Mean(), **options)
    )
    constraints = {"min_size": lower, "max_size": upper, "loads": loads}
    if seed % 4 == 0:
        constraints = {}
        lower = 0
        upper = np.inf
    result = model.fit(
        k, items, weights=weights, fixed=fixed, candidates=candidates or None, **constraints
    )
    centers = [tuple(center) for center in result.centers]
    is_inlier = result.labels >= 0
    assert np.all(
        ((lower or 0) <= sum_cluster_loads(result, effective_loads))
        & (sum_cluster_loads(result, effective_loads) <= upper)
    )
    assert len(set(centers)) == k
    assert fixed is None or centers[:2] == fixed
    assert not candidates or set(centers) <= set(sites)
    weights = np.ones(count) if weights is None else weights
    costs = (
        compute_distances(items, centers)[np.arange(count), result.labels] ** result.power * weights
    )
    assert result.cost == pytest.approx(costs[is_inlier].sum())
    assert weights[~is_inlier].sum() <= options["trim"] * weights.sum() + 1e-9


@pytest.mark.parametrize("seed", range(4))
def test_capacitated_medoids_match_brute_force(seed):
    items = make_points(9, seed)
    loads = np.random.default_rng(seed).integers(1, 10, 9)
    costs = compute_distances(items, items)
    upper = math.ceil(loads.sum() / 3 / 0.9)
    assignments = np.array(list(product(range(3), repeat=9)))
    assignments = assignments[
        ((assignments[..., None] == range(3)) * loads[:, None]).sum(1).max(1) <= upper
    ]
    best = min(
        costs[range(9), np.array(sites)[assignments]].sum(1).min()
        for sites in combinations(range(9), 3)
    )
    model = KMeansFactory.medoids(Precomputed(costs), seed=seed, refine="deep")
    assert model.fit(3, range(9), loads=loads, max_size=upper).cost == pytest.approx(best)


@pytest.mark.parametrize("shape", [(60, 12), (8, 14)])
def test_candidates_of_a_rectangular_matrix_are_chosen_optimally(shape):
    costs = np.random.default_rng(0).random(shape)
    model = KMeansFactory.medoids(Precomputed(costs), seed=0)
    items = range(shape[0])
    sites = range(shape[1])
    result = model.fit(4, items, fixed=[5], candidates=sites)
    assert result.centers[0] == 5
    assert result.center_indices is None
    assert result.cost == pytest.approx(
        min(costs[:, [5, *c]].min(1).sum() for c in combinations(sites, 3))
    )
    assert (result.predict(items) == result.labels).all()
    assert model.fit(4, items, fixed=[5]).centers == result.centers
    assert model.fit(4, items).cost == pytest.approx(
        min(costs[:, c].min(1).sum() for c in combinations(sites, 4))
    )


@pytest.mark.usefixtures("short_deep_search")
def test_free_centers_cover_items_far_from_fixed_centers():
    items = np.concatenate(
        [make_points(1, seed) / 99 + position for position in (0, 10, 20) for seed in range(9)]
    )
    for refine in "none", "quick", "deep":
        result = KMeansFactory.euclidean(seed=0, refine=refine).fit(
            4, items, fixed=[[1, 1], [99, 99]]
        )
        assert result.sizes.tolist() == [9, 0, 9, 9]
        assert np.array(result.centers[:2]).tolist() == [[1, 1], [99, 99]]


@pytest.mark.parametrize("constraints", [{"fixed": [3]}, {"fixed": [3, 900.5]}, {"max_size": 260}])
def test_plain_function_is_called_on_few_pairs(constraints):
    pairs = []

    def record_distance(a, b):
        pairs.append(frozenset((a, b)))
        return abs(a - b)

    items = np.arange(1000)
    exact = Precomputed(abs(np.arange(2000) / 2 - np.c_[:1000]))
    model = KMeansFactory.medoids(assume_symmetric(record_distance), seed=0, workers=1)
    result = model.fit(4, items.tolist(), **constraints)
    sites = {
        **constraints,
        "fixed": [int(2 * position) for position in constraints.get("fixed", ())],
    }
    best = KMeansFactory.medoids(exact, seed=0).fit(4, items, candidates=2 * items, **sites)
    assert result.cost <= 1.01 * best.cost
    assert result.distance_calls < (300_000 if "max_size" in constraints else 100_000)
    among_items = [pair for pair in pairs if 900.5 not in pair]
    assert len(among_items) - len(set(among_items)) <= 256  # The check of assume_symmetric.


def test_sites_may_be_of_another_class_than_the_items():
    model = KMeansFactory.medoids(
        lambda item, site: abs(item - site["position"]), seed=0, workers=1
    )
    sites = [{"position": position} for position in (0, 5, 10, 50)]
    result = model.fit(2, [0, 1, 9, 11], fixed=sites[:1], candidates=sites, max_size=2)
    assert result.centers == [{"position": 0}, {"position": 10}]
    assert model.assign(result.centers, [1, 2], max_size=1).labels.tolist() == [0, 1]
    with pytest.raises(ValueError, match="raised"):
        model.fit(2, [0, 1, "9", 11], candidates=sites)


def test_the_number_of_sites_is_chosen_by_the_elbow():
    sites = np.array([[0, 0], [5, 5], [10, 10], [1, 0], [5, 6], [9, 9]])
    items = np.repeat(sites[:3], 10, axis=0) + make_points(30) / 50
    model = KMeansFactory.medoids(Precomputed(compute_distances(items, sites)), seed=0)
    choice = model.choose_k(range(1, 7), range(30), candidates=range(6))
    assert (choice.criterion, sorted(choice.best.centers)) == ("elbow", [0, 1, 2])
    assert "elbow" in repr(choice) + choice._repr_html_()
    with pytest.raises(ValueError, match="needs distances between items"):
        model.choose_k([2, 3], range(30), candidates=range(6), criterion="silhouette")


def test_unhashable_candidates_are_deduplicated():
    model = KMeansFactory.medoids(
        lambda a, b: abs(a["position"] - b["position"]), seed=0, workers=1
    )
    items, sites = (
        [{"position": position} for position in positions]
        for positions in ([0, 1, 2, 3], [1, 1, 9])
    )
    assert sorted(c["position"] for c in model.run(2, items, candidates=sites, max_size=2)) == [
        1,
        9,
    ]


def test_single_capacitated_medoid_with_outliers():
    model = KMeansFactory.medoids(Euclidean(), seed=0, trim=0.2)
    result = model.fit(1, [[0], [1], [2], [4], [50]], loads=[1, 2, 3, 4, 5], max_size=10)
    assert (result.cost, result.labels[4]) == (5, -1)


def test_small_fit_with_plain_function_does_not_import_numba():
    program = """
import sys
from kmeans import KMeansFactory
model = KMeansFactory.medoids(lambda a, b: abs(a - b), workers=1)
model.fit(4, range(120), loads=range(120), max_size=1900, fixed=[0], candidates=range(0, 120, 9))
assert "numba" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)
