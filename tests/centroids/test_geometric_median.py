import math

import numpy as np
import pytest
from scipy.optimize import minimize

from kmeans.centroids import GeometricMedian
from tests.distances.catalogue import great_circle

SPACES = pytest.mark.parametrize(("places", "distance"), [(False, math.dist), (True, great_circle)])


@SPACES
@pytest.mark.parametrize("seed", range(3))
def test_cost_is_at_most_that_of_nelder_mead(places, distance, seed):
    rng = np.random.default_rng(seed)
    points = rng.uniform((40, 150), (89, 230), (25, 2))
    weights = rng.exponential(size=25)

    def cost(center):
        return weights @ [distance(point, center) for point in points]

    best = minimize(cost, points[0], method="Nelder-Mead", tol=1e-10)
    assert cost(GeometricMedian(places=places).weighted(points, weights)) <= best.fun * (1 + 1e-10)


@pytest.mark.parametrize("places", [False, True])
@pytest.mark.parametrize(
    "others", [[], [(10.1, 20.3)], [(10.1, 25), (11, 15)], [(10.1, 20.3), (30, 40)]]
)
def test_returns_an_item_exactly_if_it_is_the_median(places, others):
    assert GeometricMedian(places=places)([*others, (10.1, 20.3)]).tolist() == [10.1, 20.3]


def test_leaves_an_item_that_is_the_mean_but_not_the_median():
    assert GeometricMedian()([(0, 0), (9, 0), (-3, 0), (-3, 0), (-3, 0)]).tolist() == [-3, 0]


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_finds_the_fermat_point_in_any_units(scale):
    center = GeometricMedian()(np.array([(-1, 0), (1, 0), (0, 5)]) * scale)
    np.testing.assert_allclose(center / scale, [0, 3**-0.5], atol=1e-7)


def test_returns_the_antipode_with_more_weight():
    center = GeometricMedian(places=True).weighted([(-90, 0), (90, 0)], np.array([1.0, 2.0]))
    assert center.tolist() == [90, 0]
