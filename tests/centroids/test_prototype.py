import datetime as dt
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
import pytest

from kmeans.centroids import Prototype
from kmeans.distances import Gower, Hamming


@dataclass(frozen=True)
class Order:
    price: int
    shop: str
    day: dt.date

    @cached_property
    def double(self):
        return 2 * self.price


def test_takes_medians_and_modes_in_the_form_of_the_items():
    days = [dt.date(2020, 1, day) for day in (9, 1, 5)]
    orders = [Order(1, "a", days[0]), Order(2, "b", days[1]), Order(90, "b", days[2])]
    assert orders[0].double == 2
    center = Prototype()(orders)
    assert center == Order(2, "b", days[2])
    assert center.double == 4
    assert orders[0] == Order(1, "a", days[0])


def test_follows_the_kinds_of_the_distance():
    items = [{"id": n, "zip": code, "note": None} for n, code in enumerate([1, 1, 5, 7, 9])]
    gower = Gower(kinds={"zip": "category"}, ignore=["id"]).prepare(items)
    assert Prototype().bind(gower, 1)(items) == {"id": None, "zip": 1, "note": None}


def test_missing_values_are_skipped():
    items = [(None, None, 1), (np.nan, None, 1), (4.0, "a", 1)]
    prototype = Prototype().bind(Gower().prepare(items), 1)
    assert prototype(items) == (4.0, "a", 1)
    assert prototype(items[:2]) == (None, None, 1)


@pytest.mark.parametrize("seed", range(8))
def test_no_record_costs_less_and_weights_are_repeats(seed):
    rng = np.random.default_rng(seed)
    items = rng.integers(4, size=(12, 3)).astype(float)
    items[:, 1:][rng.random((12, 2)) < 0.4] = np.nan
    weights = rng.integers(1, 4, size=12)
    gower = Gower(kinds={2: "category"}, weights={1: 5}).prepare(items)
    prototype = Prototype().bind(gower, 1)
    center = prototype.weighted(list(items), weights.astype(float))
    np.testing.assert_array_equal(center, prototype(list(np.repeat(items, weights, axis=0))))
    candidates = gower.encode([center, *product(range(4), repeat=3)])
    costs = weights @ gower.pairwise(gower.encode(items), candidates)
    assert costs[0] == pytest.approx(costs.min())


def test_rejects_an_incompatible_distance():
    with pytest.raises(ValueError, match="Gower: Prototype"):
        Prototype().bind(Hamming(), 1)
