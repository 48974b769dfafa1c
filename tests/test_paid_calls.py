"""Calls that a user's own distance is spared, and the use of ``max_calls``."""

import math
import re
from collections import Counter, namedtuple
from dataclasses import dataclass, field
from operator import itemgetter

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from kmeans import KMeansFactory
from kmeans.distances import assume_symmetric, batched, by
from tests.textbook import make_blobs, to_tuples

Point = namedtuple("Point", ["x", "label"])


def create_model(distance, **options):
    return KMeansFactory.medoids(distance, seed=0, workers=1, **options)


def compare_first(item, center):
    return abs(item[0] - center[0])


@pytest.mark.parametrize(
    ("distance", "create_item"),
    [
        (compare_first, lambda x: (x, ("a", None))),
        (compare_first, lambda x: Point(np.float64(x), "a")),
        (by(itemgetter("at"), compare_first), lambda x: {"at": (x, 0.5)}),
    ],
)
def test_equal_plain_values_are_measured_once(distance, create_item):
    result = create_model(distance).fit(2, [create_item(index % 10) for index in range(200)])
    assert result.distance_calls == 10 * 10
    assert result.cost == 20 * 12


def test_values_that_are_only_equal_are_not_merged():
    @dataclass(frozen=True)
    class Order:
        price: int = field(compare=False)

    items = [(1,), (1.0,), (True,), (0.0,), (-0.0,), (Order(1),), (Order(2),)]
    assert create_model(lambda a, b: float(repr(a) != repr(b))).fit(7, items).sizes.max() == 1


def test_item_of_weight_zero_does_not_represent_its_duplicates():
    items = [{"at": (index % 9,), "index": index} for index in range(18)]
    model = create_model(by(itemgetter("at"), compare_first))
    assert model.fit(1, items, weights=[0] * 9 + [1] * 9).centers == [items[13]]


@pytest.mark.parametrize("declare", [lambda distance: distance, assume_symmetric])
def test_batched_function_gets_about_the_pairs_of_a_plain_one(declare):
    sizes = []

    def compute_matrix(items, centers):
        sizes.append(len(items) * len(centers))
        return cdist(items, centers)

    items = to_tuples(make_blobs(500))
    plain = create_model(declare(math.dist)).fit(4, items)
    result = create_model(declare(batched(compute_matrix))).fit(4, items)
    assert result.centers == plain.centers
    assert result.distance_calls == sum(sizes) <= 1.25 * plain.distance_calls
    assert np.mean(sizes) > 100


@pytest.mark.parametrize("constraints", [{}, {"max_size": 25}, {"fixed": [["site", 0]]}])
def test_site_function_is_called_once_for_each_pair(constraints):
    counts = Counter()

    def measure(item, site):
        distance = abs(item - site[1])
        counts[item, site[1]] += 1
        return distance

    sites = [["site", x] for x in range(3, 60, 6)]
    model = create_model(measure)
    result = model.fit(3, range(60), candidates=sites, **constraints)
    assert set(counts.values()) == {1}
    counts.clear()
    model.assign(result.centers, range(60), max_size=25)
    assert set(counts.values()) == {1}


def test_smallest_max_calls_suffices_with_candidates():
    model = create_model(lambda a, b: abs(a - b), max_calls=1)
    with pytest.raises(ValueError, match="may take") as caught:
        model.fit(1, range(40), candidates=range(100, 109))
    max_calls = int(re.search(r"take (\d+)", str(caught.value))[1])
    model = create_model(lambda a, b: abs(a - b), max_calls=max_calls)
    assert model.fit(1, range(40), candidates=range(100, 109)).centers == [100]


@pytest.mark.parametrize("max_calls", [6_000, 10_000, 25_000])
def test_max_calls_is_spent_and_also_limits_the_silhouette(max_calls):
    calls = []
    items = to_tuples(make_blobs(400, 10))
    model = create_model(lambda a, b: calls.append(a) or math.dist(a, b), max_calls=max_calls)
    result = model.fit(10, items)
    assert max_calls - 3 * len(items) <= len(calls) <= max_calls
    assert result.cost < create_model(math.dist, init="farthest", max_passes=0).fit(10, items).cost
    calls.clear()
    assert result.silhouette() > 0
    assert len(calls) <= max_calls
