"""The methods of ParallelKMeans, and reproducibility from seeds."""

from dataclasses import dataclass

import numpy as np
import pytest

from kmeans import KMeansFactory, ParallelKMeans
from kmeans.centroids import Mean
from kmeans.distances import Euclidean
from tests.textbook import (
    absolute_difference,
    average,
    euclidean,
    get_result_signature,
    make_blobs,
    to_tuples,
)


@dataclass
class Order:
    price: float


def find_median_order(orders):
    orders.sort(key=lambda order: order.price)
    return orders[len(orders) // 2]


def test_result_preserves_item_identity():
    orders = [Order(price) for price in (52, 3, 1, 50, 2, 51)]
    model = ParallelKMeans(lambda a, b: abs(a.price - b.price), find_median_order, init=orders[:2])
    result = model.fit(2, orders)
    assert list(map(id, result.centers)) == [id(orders[5]), id(orders[4])]
    assert list(map(id, result.clusters[0])) == [id(orders[row]) for row in (0, 3, 5)]
    assert (result.cost, result.power, result.center_indices.tolist()) == (4, 1, [5, 4])
    assert [order.price for order in orders] == [52, 3, 1, 50, 2, 51]
    assert model.run(np.int64(2), orders) == result.centers


@pytest.mark.parametrize("distance", [euclidean, Euclidean()])
def test_medoid_is_an_input_item(distance):
    items = to_tuples(make_blobs(60))
    result = KMeansFactory.medoids(distance, seed=0).fit(4, items)
    assert all(
        items[row] is center
        for row, center in zip(result.center_indices, result.centers, strict=True)
    )


def test_assign_preserves_all_centers(means):
    result = means().assign([[0], [4], [4], [90]], [[1], [2], [5]], weights=[1, 2, 3])
    assert np.array_equal(result.centers, [[0], [4], [4], [90]])
    assert (result.labels.tolist(), result.sizes.tolist()) == ([0, 0, 1], [2, 1, 0, 0])
    assert (result.cost, result.passes, result.stop_reason) == (12, 0, "assigned")


@pytest.mark.parametrize("seed", [None, 7, np.int64(7), 1 << 80, np.random.default_rng(0)])
def test_recorded_seed_reproduces_result(seed):
    matrix = make_blobs(300)
    result = KMeansFactory.euclidean(seed=seed).fit(12, matrix)
    assert get_result_signature(
        KMeansFactory.euclidean(seed=result.seed).fit(12, matrix)
    ) == get_result_signature(result)


def test_model_keeps_no_state_between_fits(means):
    model = means()
    matrix = make_blobs(100)
    first = model.fit(5, matrix)
    model.fit(3, make_blobs(50, 4))
    assert get_result_signature(model.fit(5, matrix)) == get_result_signature(first)


def test_generator_init_is_reusable_across_fits():
    model = ParallelKMeans(absolute_difference, average, init=(center for center in (9, 0)))
    assert model.run(2, [1, 8]) == model.run(2, [1, 8]) == [8, 1]


def test_lowest_cost_restart_is_selected():
    costs = [
        KMeansFactory.euclidean(seed=0, init="random", refine="none", restarts=restarts)
        .fit(12, make_blobs(300))
        .cost
        for restarts in (1, 3, 12)
    ]
    assert costs[0] >= costs[1] >= costs[2] < costs[0]


@pytest.mark.parametrize(
    ("model", "power", "cost"),
    [
        (KMeansFactory.euclidean(), 2, 50),
        (KMeansFactory.euclidean(power=3), 3, 250),
        (KMeansFactory.manhattan(), 1, 14),
        (KMeansFactory.medoids(euclidean), 1, 10),
        (KMeansFactory.medoids(euclidean, power=2), 2, 100),
    ],
)
def test_cost_uses_default_or_explicit_power(model, power, cost):
    result = model.fit(1, [(0, 0), (6, 8)])
    assert (result.power, result.cost) == (power, pytest.approx(cost))


def test_repr_shows_functions_and_options():
    assert (
        repr(ParallelKMeans(absolute_difference, average, seed=3))
        == "ParallelKMeans(absolute_difference, average, seed=3)"
    )


def test_options_accept_numpy_scalars():
    model = KMeansFactory.euclidean(max_passes=np.uint8(255), tol=np.float32(0), seed=np.int8(1))
    assert model.fit(np.uint8(3), make_blobs(50)).stop_reason == "converged"


def test_centroid_follow_receives_prepared_distance():
    def prepared_distance(a, b):
        return abs(a - b)

    class PreparableDistance:
        __call__ = staticmethod(prepared_distance)

        def prepare(self, items):
            return prepared_distance

    class DependentCentroid:
        __call__ = staticmethod(min)

        def follow(self, given, prepared):
            assert (given, prepared) == (model.distance, prepared_distance)
            return Mean()

    model = ParallelKMeans(PreparableDistance(), DependentCentroid())
    assert model.run(1, [1, 3]) == model.fit_stream(1, [[1], [3]]).centers == [2]
