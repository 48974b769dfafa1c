"""A default fit of one column finds the global optimum."""

from fractions import Fraction
from functools import cache
from itertools import combinations, pairwise

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from kmeans import FewerClustersWarning, KMeansFactory, ParallelKMeans
from kmeans.centroids import Mean
from kmeans.distances import Euclidean

FACTORIES = {2: KMeansFactory.euclidean, 1: KMeansFactory.manhattan}
GENERATORS = {
    "uniform": lambda rng, count: rng.random(count),
    "duplicates": lambda rng, count: rng.integers(count, size=count).astype(float),
    "offset": lambda rng, count: 1e9 + rng.random(count),
    "magnitudes": lambda rng, count: rng.normal(size=count) * 10.0 ** rng.integers(-30, 30, count),
    "outliers": lambda rng, count: np.append(rng.random(count - 2), [-1e15, 1e18]),
}


def find_minimum_by_enumeration(values, weights, k, power):
    """The minimum cost over all partitions into ranges, in rational arithmetic."""
    pairs = sorted(
        (Fraction(value), Fraction(weight))
        for value, weight in zip(values, weights, strict=True)
        if weight
    )

    @cache
    def compute_range_cost(start, end):
        members = pairs[start:end]
        mean = sum(x * w for x, w in members) / sum(w for _, w in members)
        centers = [mean] if power == 2 else [x for x, _ in members]
        return min(sum(w * abs(x - center) ** power for x, w in members) for center in centers)

    return float(
        min(
            sum(compute_range_cost(*limits) for limits in pairwise([0, *inner, len(pairs)]))
            for inner in combinations(range(1, len(pairs)), k - 1)
        )
    )


def find_minima_by_recurrence(values, max_k, power):
    """The minimum cost for each k, by the quadratic dynamic program."""
    values = np.sort(values)
    sums = np.append(0, values.cumsum())
    squares = np.append(0, (values**2).cumsum())
    start, end = np.triu_indices(len(sums), 1)
    costs = np.full((len(sums), len(sums)), np.inf)
    if power == 2:
        explained = (sums[end] - sums[start]) ** 2 / (end - start)
        costs[start, end] = squares[end] - squares[start] - explained
    else:
        half = (end - start) // 2
        costs[start, end] = sums[end] - sums[end - half] - sums[start + half] + sums[start]
    best = costs[0]
    minima = {}
    for k in range(1, max_k + 1):
        minima[k] = best[-1]
        best = (best[:, None] + costs).min(axis=0)
    return minima


@pytest.fixture(scope="module")
def mixture():
    rng = np.random.default_rng(0)
    return rng.lognormal(size=600) + rng.choice(rng.random(9) * 50, 600)


@pytest.mark.parametrize("power", FACTORIES)
@pytest.mark.parametrize("kind", GENERATORS)
def test_cost_equals_that_of_enumeration(kind, power):
    rng = np.random.default_rng(0)
    for trial in range(24):
        values = GENERATORS[kind](rng, 10)
        weights = [np.ones(10), np.arange(10) % 4, 10 ** rng.uniform(-4, 4, 10)][trial % 3]
        k = int(rng.integers(1, len(set(values[weights > 0])) + 1))
        result = FACTORIES[power](seed=trial).fit(k, values, weights=weights)
        expected = find_minimum_by_enumeration(values.tolist(), weights.tolist(), k, power)
        # A mean near 1e9 is rounded by 1e-7.
        tolerance = 1e-9 if kind == "offset" else 0
        assert result.cost == pytest.approx(expected, rel=1e-9, abs=tolerance)


def test_fit_terminates_if_the_cost_is_below_its_rounding_error():
    values = [0.25, 0.44, 0.57, 0.59, 0.91]
    weights = [1e-20, 2, 5, 1e-20, 1]
    result = KMeansFactory.euclidean().fit(3, values, weights=weights)
    assert_array_equal(result.labels, [0, 0, 1, 1, 2])
    expected = find_minimum_by_enumeration(values, weights, 3, 2)
    assert result.cost == pytest.approx(expected, rel=1e-6, abs=0)


@pytest.mark.parametrize("power", FACTORIES)
def test_fit_and_choose_k_equal_the_quadratic_recurrence(mixture, power):
    expected = find_minima_by_recurrence(mixture, 70, power)
    model = FACTORIES[power](seed=0)
    for k in range(1, 71, 3):
        assert model.fit(k, mixture).cost == pytest.approx(expected[k], rel=1e-8)
    choice = model.choose_k(range(2, 14), mixture)
    for k in range(2, 14):
        assert choice[k].cost == pytest.approx(expected[k], rel=1e-8)


@pytest.mark.parametrize("power", FACTORIES)
def test_remote_values_do_not_change_the_other_clusters(mixture, power):
    model = FACTORIES[power]()
    result = model.fit(22, np.append(mixture, [-1e14, 1e17]))
    assert_array_equal(result.labels[:-2], model.fit(20, mixture).labels + 1)


def test_float32_scales_and_missing_values_keep_the_optimum(mixture):
    expected = KMeansFactory.euclidean().fit(20, mixture).labels
    single = KMeansFactory.euclidean().fit(20, mixture.astype(np.float32)[:, None])
    assert single.centers[0].dtype == np.float32
    assert_array_equal(single.labels, expected)
    model = ParallelKMeans(Euclidean(scale="std", missing="skip"), Mean())
    assert_array_equal(model.fit(20, np.append(mixture, np.nan)).labels, [*expected, -1])


def test_long_column_of_few_distinct_values_is_solved_exactly(mixture):
    expected = 300 * find_minima_by_recurrence(mixture, 20, 2)[20]
    assert KMeansFactory.euclidean().fit(20, np.tile(mixture, 300)).cost == pytest.approx(expected)


def test_too_few_distinct_values_give_a_warning():
    with pytest.warns(FewerClustersWarning):
        result = KMeansFactory.euclidean().fit(3, [5, 1, 5, 1, 9], weights=[1, 1, 1, 1, 0])
    assert np.ravel(result.centers).tolist() == [1, 5]


@pytest.mark.parametrize(
    "options", [{"init": "random"}, {"refine": "none"}, {"max_passes": 0}, {"train_size": 100}]
)
def test_options_that_select_a_method_keep_their_meaning(mixture, options):
    optimum = KMeansFactory.euclidean().fit(20, mixture).cost
    assert KMeansFactory.euclidean(seed=0, **options).fit(20, mixture).cost > 1.001 * optimum


def test_on_pass_and_max_calls_apply_to_an_exact_fit(mixture):
    optimum = KMeansFactory.euclidean().fit(20, mixture).cost
    result = KMeansFactory.euclidean(on_pass=lambda _: True).fit(20, mixture)
    assert (result.stop_reason, result.passes, result.cost) == ("on_pass", 1, optimum)
    result = KMeansFactory.euclidean(max_calls=30_000).fit(20, mixture)
    assert result.distance_calls <= 30_000
    assert result.cost == pytest.approx(optimum)


def test_trim_and_constraints_apply_to_one_column():
    values = [0, 1, 2, 3, 10, 11, 1000]
    assert KMeansFactory.euclidean(trim=0.15, seed=0).fit(2, values).cost == pytest.approx(5.5)
    assert KMeansFactory.euclidean(seed=0).fit(2, values, fixed=[-7]).centers[0] == -7
