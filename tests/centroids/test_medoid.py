import math

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from kmeans import ParallelKMeans
from kmeans.centroids import Medoid
from kmeans.distances import Euclidean, Gower, Manhattan, Precomputed


@pytest.mark.parametrize("power", [1, 2])
@pytest.mark.parametrize(("distance", "count"), [(math.dist, 40), (Euclidean(), 1500)])
def test_matches_brute_force(distance, count, power):
    items = list(np.random.default_rng(0).exponential(size=(count, 3)))
    best = (cdist(items, items) ** power).sum(axis=0).argmin()
    assert Medoid().bind(distance, power)(items) is items[best]


@pytest.mark.parametrize("wrap", [lambda d: d, lambda d: d.__call__])
def test_distances_run_from_the_item_to_the_center(wrap):
    assert Medoid(wrap(Precomputed([[0, 1], [9, 0]])))([0, 1]) == 1


def test_only_the_models_distance_allows_swap_search():
    assert Medoid().picks_least_cost
    assert Medoid().bind(Euclidean(), 1).picks_least_cost
    assert Medoid(Euclidean()).bind(Euclidean(), 1).picks_least_cost
    other = Medoid(Manhattan()).bind(Euclidean(), 1)
    assert (other.picks_least_cost, other.distance) == (False, Manhattan())


def test_a_distance_of_its_own_is_prepared():
    assert Medoid(Gower())([{"age": 1}, {"age": 9}, {"age": 4}]) == {"age": 4}


def test_it_follows_the_models_distance_when_that_is_prepared():
    items = np.random.default_rng(0).exponential(size=(60, 3)).tolist()
    named, implied = (
        ParallelKMeans(Gower(), medoid, seed=0).fit(5, items)
        for medoid in (Medoid(Gower()), Medoid())
    )
    assert (named.centers, named.distance_calls) == (implied.centers, implied.distance_calls)
    other = Medoid(Gower(ignore=[0]))
    assert other.follow(Gower(), Gower().prepare(items)) is other


def test_unbound_medoid_requires_a_distance():
    with pytest.raises(ValueError, match=r"Medoid\(distance\)"):
        Medoid()([1, 2])
