"""Each item's few nearest centers, against a sorted matrix."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist

from kmeans import KMeansFactory, Predictor
from kmeans.distances import Cosine, Euclidean, Manhattan


def assert_nearest(predictor, items, n, matrix, rtol=1e-5):
    for _ in range(2):  # The second call finds the centers prepared.
        labels, distances = predictor.nearest(items, n)
        assert_allclose(distances, np.sort(matrix)[:, :n], rtol=rtol, atol=1e-6)
        assert_allclose(np.take_along_axis(matrix, labels, 1), distances, rtol=rtol, atol=1e-6)
        assert (np.diff(distances) >= 0).all()
        assert all(len(set(row)) == n for row in labels.tolist())
        assert_array_equal(labels[:, 0], predictor.transform(items).argmin(axis=1))
        assert_array_equal(labels[:, 0], predictor.predict(items))


@pytest.mark.parametrize(
    ("distance", "name"),
    [(Euclidean(), "euclidean"), (Manhattan(), "cityblock"), (Cosine(), "cosine")],
)
@pytest.mark.parametrize(
    ("count", "k", "n"), [(1, 300, 8), (700, 130, 1), (90, 200, 150), (9, 5, 5)]
)
def test_nearest_matches_scipy(distance, name, count, k, n):
    rng = np.random.default_rng(0)
    centers = rng.normal(size=(k, 40))
    items = rng.normal(size=(count, 40))
    items[-1] *= 1000  # Beyond the range of the quantizer.
    assert_nearest(Predictor(centers, distance), items, n, cdist(items, centers, name))


@given(st.integers(1, 150), st.sampled_from([1, 3, 20]), st.sampled_from(["f4", "f8"]), st.data())
def test_ties_go_to_the_first(k, width, dtype, data):
    rng = np.random.default_rng(k)
    n = data.draw(st.integers(1, k))
    centers, items = (rng.integers(3, size=(size, width)).astype(dtype) for size in (k, 12))
    expected = np.argsort(cdist(items, centers), kind="stable")[:, :n]
    predictor = Predictor(centers, Euclidean())
    for _ in range(2):
        assert_array_equal(predictor.nearest(items, n)[0], expected)


def test_objects_and_sparse_rows():
    words = Predictor(["a", "bbb", "cc", "dd"], lambda a, b: abs(len(a) - len(b)))
    labels, distances = words.nearest(iter(["xx", "xxxx"]), 3)
    assert labels.tolist() == [[2, 3, 0], [1, 2, 3]]
    assert distances.tolist() == [[0, 0, 1], [1, 2, 2]]
    rows = sparse.random(60, 30, 0.3, "csr", random_state=0)
    result = KMeansFactory.euclidean(seed=0).fit(7, rows)
    assert_nearest(result, rows, 3, cdist(rows.toarray(), result.centers))


def test_fast_path_rejects_invalid_rows():
    predictor = Predictor(np.eye(3, dtype="f4"), Euclidean())
    predictor.predict(np.eye(3, dtype="f4"))
    with pytest.raises(ValueError, match=r"items\[0\] has NaN"):
        predictor.nearest(np.full((1, 3), np.nan, "f4"), 2)
    with pytest.raises(ValueError, match="Each item has 2 values"):
        predictor.predict(np.ones((1, 2), "f4"))
    with pytest.raises(ValueError, match="n is 4, but there are only 3 centers"):
        predictor.nearest(np.eye(3), 4)
    assert predictor.nearest(np.array([[0, 3e30, 0]], "f4"), 1)[1] == pytest.approx(3e30)
    assert predictor.nearest([], 2)[0].shape == (0, 2)


def test_predictor_is_thread_safe_and_pickles_without_caches():
    rng = np.random.default_rng(0)
    centers = rng.normal(size=(200, 24))
    items = rng.normal(size=(64, 1, 24))
    predictor = Predictor(centers, Euclidean())
    stored = pickle.dumps(predictor)
    with ThreadPoolExecutor(8) as pool:
        actual = list(pool.map(lambda row: predictor.nearest(row, 4)[0][0], items))
    assert_array_equal(actual, np.argsort(cdist(items[:, 0], centers))[:, :4])
    assert pickle.dumps(predictor) == stored


def test_predictor_repr_omits_long_arguments():
    predictor = Predictor(np.eye(40), Euclidean(scale=np.arange(1, 41) / 7))
    assert repr(predictor) == "Predictor(k=40, distance=Euclidean(...))"
