"""Folds with logarithms, conditions and weights match SciPy and NumPy."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.special import rel_entr

from kmeans import Fold, FunctionError, ParallelKMeans, Predictor
from kmeans.centroids import Mean
from kmeans.kernels.formula import build_formula
from kmeans.kernels.pairwise import fill_paired


class FoldDistance:
    def __init__(self, *arguments, **options):
        self.fold = Fold(*arguments, **options)

    def __call__(self, item, center):
        return float(self.fold.between(np.asarray(item), np.asarray(center)))


def kullback_leibler(x, c):
    return np.where(x > 0, x * np.log(x / c), 0)


def jensen_shannon(x, c):
    return (kullback_leibler(x, (x + c) / 2) + kullback_leibler(c, (x + c) / 2)) / 2


def canberra(x, c):
    return np.where(x + c > 0, abs(x - c) / (x + c), 0)


def make_distributions(row_count, feature_count, zero_fraction=0.3, seed=0):
    rng = np.random.default_rng(seed)
    values = rng.random((row_count, feature_count)) * (
        rng.random((row_count, feature_count)) >= zero_fraction
    )
    values[:, 0] += 0.01
    return values / values.sum(axis=1, keepdims=True)


def evaluate_term(term, values):
    out = np.empty_like(values)
    items = values[:, None].copy()
    fill_paired(build_formula(Fold(term)), items, items[:1], np.zeros(len(values), np.int32), out)
    return out


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_log_and_exp_are_accurate_over_the_float_range(dtype):
    finfo = np.finfo(dtype)
    rng = np.random.default_rng(0)
    powers = rng.uniform(np.log(finfo.smallest_subnormal), np.log(finfo.max) - 0.01, 5000)
    powers = np.concatenate([powers, rng.normal(size=5000), [0, -1e30, -np.inf]]).astype(dtype)
    expected = np.exp(powers.astype(float))
    actual = evaluate_term(lambda x, c: np.exp(x), powers)
    assert_allclose(actual, expected, rtol=2 * finfo.eps, atol=2 * finfo.smallest_subnormal)
    values = actual[actual > 0]
    logarithms = evaluate_term(lambda x, c: abs(np.log(x)), values)
    assert_allclose(logarithms, abs(np.log(values.astype(float))), rtol=3 * finfo.eps)
    # Kernels mark NaN and infinity alike, with minus infinity.
    special_values = np.array([0, -1, np.inf, np.nan], dtype)
    assert (evaluate_term(lambda x, c: abs(np.log(x)), special_values) == -np.inf).all()
    assert (evaluate_term(lambda x, c: np.exp(x), special_values[2:]) == -np.inf).all()


def test_conditions_match_numpy():
    def term(x, c):
        either = (x < c) + (x >= 2)
        both = (x <= c) & ~(x == 1)
        return either + 2.0 * (both | (x > 2)) + np.where(x, 4, 8) * (x != c) + np.log2(x + 1)

    items = np.random.default_rng(0).integers(4, size=(30, 9)).astype(float)
    actual = Predictor(items[:5], FoldDistance(term)).transform(items)
    assert_allclose(actual, term(items[:, None], items[:5]).sum(axis=2))


def test_pruning_preserves_jensen_shannon_labels():
    items = make_distributions(400, 5)
    distance = FoldDistance(jensen_shannon, root=2, root_is_metric=True)
    result = ParallelKMeans(distance, Mean(), power=2, init=items[:4], tol=0).fit(4, items)
    matrix = cdist(items, result.centers, "jensenshannon")
    assert_array_equal(result.labels, matrix.argmin(axis=1))
    assert_allclose(result.distances, matrix.min(axis=1))
    assert distance(items[0], items[0] * (1 + 1e-16)) == 0


def test_negative_term_is_valid_and_negative_sum_raises():
    items = make_distributions(40, 19)
    centers = make_distributions(5, 19, zero_fraction=0, seed=1)
    predictor = Predictor(centers, FoldDistance(kullback_leibler))
    assert_allclose(predictor.transform(items), rel_entr(items[:, None], centers).sum(axis=2))
    items[7] /= 100
    with pytest.raises(FunctionError, match=r"terms that add up to -0.0.*items\[7\]"):
        predictor.transform(items)
    with pytest.raises(FunctionError, match="term inf"):
        Predictor(items[:2], FoldDistance(kullback_leibler)).transform(centers)


@pytest.mark.parametrize("feature_count", [3, 19])
def test_new_weights_do_not_recompile(feature_count):
    items = make_distributions(200, feature_count)
    compiled = set()
    for weights in np.random.default_rng(0).integers(1, 9, (2, feature_count)):
        distance = FoldDistance(canberra, weights=weights)
        result = ParallelKMeans(distance, Mean()).assign(items[:4], items)
        matrix = cdist(items, items[:4], "canberra", w=weights)
        assert_allclose(result.distances, matrix.min(axis=1))
        assert_allclose(pickle.loads(pickle.dumps(result.predictor)).transform(items), matrix)
        assert distance(items[5], items[1]) == pytest.approx(matrix[5, 1])
        compiled.add(len(fill_paired.signatures))
    assert len(compiled) == 1


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_column_weights_match_weighted_sqeuclidean(convert):
    items = make_distributions(4000, 40)
    weights = np.arange(40) ** 2
    distance = FoldDistance(lambda x, c: (x - c) ** 2, root=2, weights=weights, root_is_metric=True)
    result = ParallelKMeans(distance, Mean(), init=items[:9], tol=0).fit(9, convert(items))
    matrix = cdist(items, result.centers, "sqeuclidean", w=weights)
    assert_array_equal(result.labels, matrix.argmin(axis=1))
    assert result.cost == pytest.approx(matrix.min(axis=1).sum())
    assert_allclose(result.centers[3], items[result.labels == 3].mean(axis=0))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"term": canberra, "weights": [1, 2]}, "for 2 columns, but the items have 3"),
        ({"term": canberra, "weights": [1, -2, 3]}, "0 or more"),
        ({"term": canberra, "weights": [1, np.nan, 3]}, "finite"),
        ({"term": lambda x, c: max(x, c)}, "np.where"),
        ({"term": lambda x, c: np.ones(3) * abs(x - c)}, "give weights"),
        ({"term": lambda x, c: np.clip(x, 0, c)}, "cannot use clip"),
    ],
)
def test_invalid_fold_raises_descriptive_error(options, message):
    with pytest.raises(ValueError, match=message):
        Predictor(np.eye(3), FoldDistance(**options)).predict(np.eye(3))
