"""A compiled `Fold` matches its NumPy evaluation."""

import numpy as np
import pytest

from kmeans import Fold, ParallelKMeans, Predictor
from kmeans.centroids import Mean
from kmeans.distances import Chebyshev, Cosine, Euclidean, Haversine, Manhattan, Minkowski
from kmeans.kernels.formula import build_formula
from kmeans.kernels.pairwise import fill_paired, fill_pairwise, find_nearest
from kmeans.kernels.panels import make_panels
from tests.textbook import make_blobs


def term(x, c):
    spread = np.maximum(x, c) - np.minimum(x, c)
    bounded = spread / (1 + abs(x) + np.sqrt(np.square(c)))
    return np.arcsin(bounded) + spread**1.5 * 2 + spread**0.3 - (-(spread**3))


class AllOperations:
    fold = Fold(term, combine="max", root=3, finish=lambda root: root + 1)

    def __call__(self, item, center):
        raise AssertionError("The compiled form was not used.")


def test_every_operation():
    items = make_blobs(21, 11)
    centers = make_blobs(19, 11, seed=1)
    expected = term(items[:, None], centers).max(axis=2) ** (1 / 3) + 1
    np.testing.assert_allclose(Predictor(centers, AllOperations()).transform(items), expected)


def test_built_in_distances_skip_term_validation():
    norms = Euclidean(), Manhattan(), Chebyshev(), *map(Minkowski, (0.3, 1.5, 3, 200))
    assert not any(build_formula(d.fold).may_fail for d in (*norms, Cosine(), Haversine()))


@pytest.mark.parametrize(("combine", "feature_count"), [("sum", 3), ("max", 19)])
def test_invalid_term_gives_minus_infinity(combine, feature_count):
    # NaN at a shared zero, negative where x + c is, and infinite where x is -c.
    fold = Fold(lambda x, c: np.maximum(abs(x - c) / (x + c), -9), combine, root=3)
    rng = np.random.default_rng(0)
    items = rng.uniform(1, 2, (21, feature_count))
    centers = rng.uniform(1, 2, (5, feature_count))
    items[[1, 2], 0] = centers[1, 0] = 0
    items[3, -1] = -5
    items[4, 1] = -centers[2, 1]
    items[5, -1] = 0
    with np.errstate(all="ignore"):
        terms = fold.term(items[:, None], centers)
    is_valid = np.isfinite(terms).all(axis=2)
    is_valid &= terms.sum(axis=2) >= 0 if combine == "sum" else (terms >= 0).all(axis=2)
    expected = np.where(is_valid, getattr(terms, combine)(axis=2), -np.inf)

    formula = build_formula(fold)
    panels = make_panels(centers)
    labels = expected.argmin(axis=1)
    matrix = np.empty((21, 5))
    pairs = np.empty(21)
    minima = expected.min(axis=1)
    fill_pairwise(formula, items, panels, matrix)
    fill_paired(formula, items, centers, labels, pairs)
    nearest, roots, _ = find_nearest(formula, items, panels)
    assert formula.may_fail
    np.testing.assert_allclose(matrix, expected)
    np.testing.assert_allclose(pairs, minima)
    np.testing.assert_allclose(roots, np.cbrt(minima))
    np.testing.assert_array_equal(nearest, labels)


@pytest.mark.parametrize("is_metric", [False, True])
def test_undefined_center_drift_disables_pruning(is_metric):
    class Canberra:
        fold = Fold(lambda x, c: abs(x - c) / (abs(x) + abs(c)))

        def __call__(self, item, center):
            return float(self.fold.between(item, center))

    def projected_mean(bag):  # An old and a new center share a zero, which no item has.
        return Mean()(bag) * [1, 1, 0]

    Canberra.is_metric = is_metric
    items = np.random.default_rng(0).uniform(1, 2, (200, 3))
    compiled, interpreted = (
        ParallelKMeans(distance, projected_mean, init=items[:4], tol=0, workers=1).fit(4, items)
        for distance in (Canberra(), Canberra().__call__)
    )
    assert (compiled.passes, compiled.labels.tolist()) == (
        interpreted.passes,
        interpreted.labels.tolist(),
    )
