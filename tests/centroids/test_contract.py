"""Whatever a built-in centroid declares is true of it."""

import copy
import pickle
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kmeans import centroids as c
from kmeans.capabilities.traits import CentroidTraits
from kmeans.distances import Manhattan
from tests.distances.catalogue import CASES, RECORD
from tests.distances.test_contract import examples

REGION = st.tuples(st.integers(55, 90), st.integers(150, 210))


@dataclass(frozen=True)
class Pair:
    centroid: object
    case: str
    power: float | None
    item: st.SearchStrategy | None = None
    optimal: bool = True
    """Whether no member of a cluster is a better center."""

    @property
    def distance(self):
        return CASES[self.case].distance

    @property
    def bound(self):
        return self.centroid.bind(self.distance, self.power or 1)

    def draw(self, data):
        item = CASES[self.case].item if self.item is None else self.item
        cluster = data.draw(st.lists(st.tuples(item, st.integers(1, 4)), min_size=1, max_size=7))
        return [item for item, _ in cluster], np.array([weight for _, weight in cluster], float)

    def cost(self, center, items, weights):
        answer = CASES[self.case].answer
        return weights @ [answer(item, center) ** (self.power or 1) for item in items]


PAIRS = [
    Pair(c.Mean(), "euclidean", 2),
    Pair(c.Median(), "manhattan", 1),
    Pair(c.GeometricMedian(), "euclidean", 1),
    Pair(c.GeometricMedian(), "haversine", 1, REGION),
    Pair(c.GeographicMean(), "haversine", 2, REGION, optimal=False),
    Pair(c.SphericalMean(), "cosine", 1),
    Pair(c.NearestToMean(), "euclidean", 2),
    Pair(c.NearestToMean(), "by euclidean", 2),
    Pair(c.Mode(), "hamming", 1),
    # A member with missing values can cost less than a complete one: it has fewer fields.
    Pair(c.Prototype(), "gower", 1, RECORD.filter(lambda record: record["age"] is not None)),
    Pair(c.Medoid(), "gower", None, RECORD.filter(lambda record: None not in record.values())),
    Pair(c.Medoid(), "gower", None, optimal=False),
    Pair(c.Prototype(), "gower", 1, optimal=False),
    Pair(c.DBA(), "dtw", 2, optimal=False),
    *(
        Pair(c.Medoid(), case, None)
        for case in ("cosine", "levenshtein", "jaccard", "precomputed", "assumed function")
    ),
]


def parametrize_pairs(predicate=lambda pair: True):
    return pytest.mark.parametrize(
        "pair",
        list(filter(predicate, PAIRS)),
        ids=lambda p: f"{type(p.centroid).__name__} {p.case}",
    )


def parametrize_by_capability(capability):
    return parametrize_pairs(lambda pair: getattr(CentroidTraits(pair.centroid), capability))


def test_the_catalogue_has_every_built_in():
    assert {type(pair.centroid).__name__ for pair in PAIRS} == set(c.__all__)


@parametrize_pairs(lambda pair: pair.optimal)
@examples
@given(data=st.data())
def test_no_member_is_a_better_center(pair, data):
    items, weights = pair.draw(data)
    before = copy.deepcopy(items)
    weights.flags.writeable = False
    cost = pair.cost(pair.bound.weighted(items, weights), items, weights)
    assert cost <= min(pair.cost(item, items, weights) for item in items) * (1 + 1e-7) + 1e-9
    assert items == before


@parametrize_pairs()
@examples
@given(data=st.data())
def test_weights_are_repeats(pair, data):
    items, weights = pair.draw(data)
    repeated = [item for item, times in zip(items, weights, strict=True) for _ in range(int(times))]
    centers = pair.bound.weighted(items, weights), pair.bound(repeated)
    # Costs, not centers: rounding may choose differently among equally good centers.
    weighted_cost, repeated_cost = (pair.cost(center, items, weights) for center in centers)
    assert weighted_cost == pytest.approx(repeated_cost, rel=1e-7, abs=1e-9)


@parametrize_by_capability("terms")
@examples
@given(data=st.data())
def test_partial_sums_give_the_same_center(pair, data):
    items, weights = pair.draw(data)
    terms = np.concatenate([pair.bound.terms([item]) for item in items])
    (merged,) = pair.bound.finish(np.average(terms, axis=0, weights=weights)[None])
    assert pair.distance(merged, pair.bound.weighted(items, weights)) < 1e-9


@parametrize_by_capability("takes_arrays")
@examples
@given(data=st.data())
def test_array_and_list_give_the_same_center(pair, data):
    items, _ = pair.draw(data)
    array = np.array(items, order="F")
    array.flags.writeable = False
    np.testing.assert_array_equal(pair.bound(array), pair.bound(items))


@parametrize_by_capability("improve")
@examples
@given(data=st.data())
def test_improving_never_raises_the_cost(pair, data):
    items, weights = pair.draw(data)
    improved = pair.bound.improve(items[0], items, weights)
    assert pair.cost(improved, items, weights) <= pair.cost(items[0], items, weights) + 1e-9


@parametrize_by_capability("power_for")
def test_the_power_is_declared_only_for_a_matched_distance(pair):
    assert pair.centroid.power_for(pair.distance) == pair.power
    assert pair.centroid.power_for(lambda a, b: 0) is None
    if pair.case != "manhattan":
        assert pair.centroid.power_for(Manhattan()) is None


@parametrize_pairs(lambda pair: not isinstance(pair.centroid, c.Medoid))
@pytest.mark.parametrize("case", ["levenshtein", "jaccard", "precomputed"])
def test_incompatible_pair_error_lists_compatible_pairs(pair, case):
    with pytest.raises(ValueError, match=r"(?s)cannot make centers.*Levenshtein.*: Medoid"):
        pair.centroid.bind(CASES[case].distance, 1)


@parametrize_pairs()
def test_a_plain_function_is_accepted_and_the_centroid_pickles(pair):
    assert callable(pair.centroid.bind(lambda a, b: 0, 1))
    assert pickle.loads(pickle.dumps(pair.centroid)) == pair.centroid
    assert type(pair.centroid).__module__ == "kmeans.centroids"
