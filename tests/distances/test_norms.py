import math
from decimal import Decimal

import numpy as np
import pytest

from kmeans import ParallelKMeans, Predictor
from kmeans.centroids import Mean
from kmeans.distances import Chebyshev, Euclidean, Manhattan, Minkowski

NORMS = [Euclidean(), Manhattan(), Chebyshev(), Minkowski(3), Minkowski(0.5)]


@pytest.mark.parametrize("distance", NORMS, ids=repr)
@pytest.mark.parametrize("form", [int, np.uint8, lambda x: np.array([x, 7], np.uint8)])
def test_unsigned_integers_and_scalars_do_not_overflow(distance, form):
    assert distance(form(10), form(250)) == pytest.approx(240)


@pytest.mark.parametrize("scale", [1e200, 1e-200])
def test_extreme_values_do_not_overflow_or_underflow(scale):
    assert Euclidean()((3 * scale, 0), (0, 4 * scale)) / scale == pytest.approx(5)


def test_unequal_lengths_are_not_broadcast():
    with pytest.raises(ValueError, match="has 1 values, but the first has 2"):
        Euclidean()((1, 2), (1,))


@pytest.mark.parametrize("p", [0, -1, math.nan])
def test_p_must_be_positive(p):
    with pytest.raises(ValueError, match="positive"):
        Minkowski(p)


def test_only_p_from_one_up_is_a_metric():
    assert [Minkowski(p).is_metric for p in (0.5, 1, 7, math.inf)] == [False, True, True, True]


def compute_exact_norm(item, center, p):
    differences = (
        abs(Decimal(float(x)) - Decimal(float(c))) for x, c in zip(item, center, strict=True)
    )
    return float(sum(difference ** Decimal(p) for difference in differences) ** (1 / Decimal(p)))


@pytest.mark.parametrize("p", [8.5, 200, 4000])
@pytest.mark.parametrize("difference", [0, 0.02, 1e-200, 1e200])
def test_high_power_does_not_overflow_or_underflow(p, difference):
    item = difference, -difference, difference / 2, 0
    assert Minkowski(p)(item, [0] * 4) == pytest.approx(
        compute_exact_norm(item, [0] * 4, p), 1e-14, 0
    )


@pytest.mark.parametrize("scale", [1e-20, 0.02, 1e20])
def test_high_power_fit_matches_exact_norm(scale):
    rng = np.random.default_rng(0)
    items = ((rng.normal(size=(30, 19)) + np.arange(30)[:, None] % 3 * 9) * scale).astype("f4")
    model = ParallelKMeans(Minkowski(200), Mean(), init=items[:3], refine="none")
    result = model.fit(3, items)
    expected = np.array([[compute_exact_norm(x, c, 200) for c in result.centers] for x in items])
    assert result.labels.tolist() == result.predict(items).tolist() == [0, 1, 2] * 10
    np.testing.assert_allclose(result.transform(items), expected, 1e-6)
    np.testing.assert_allclose(result.distances, expected.min(axis=1), 1e-6)
    assert model.assign(items[:3], items).distances[:3].tolist() == [0, 0, 0]


@pytest.mark.parametrize("p", [8.5, 11, 1e300])
def test_high_power_kernel_matches_direct_call(p):
    items = np.random.default_rng(0).integers(0, 4, (9, 5)).astype("f4")
    distance = Minkowski(p)
    expected = [[distance(item, center) for center in items] for item in items]
    np.testing.assert_allclose(Predictor(items, distance).transform(items), expected, 1e-6)
