import numpy as np
import pytest
from scipy import sparse

from kmeans import ParallelKMeans
from kmeans.centroids import SphericalMean
from kmeans.distances import Cosine
from kmeans.errors import BadItemError

LAYOUTS = pytest.mark.parametrize("layout", [np.asarray, sparse.csr_matrix, sparse.csr_array])


def to_dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else matrix


@LAYOUTS
@pytest.mark.parametrize(("dtype", "extreme"), [(np.float32, 1e30), (np.float64, 1e250)])
def test_normalization_preserves_dtype_at_any_magnitude(layout, dtype, extreme):
    rows = (np.array([[1], [extreme], [1 / extreme]]) * [3, 0, -4]).astype(dtype)
    given = layout(rows.copy())
    units = Cosine().encode(given)
    assert (type(units), units.dtype) == (type(given), dtype)
    np.testing.assert_allclose(to_dense(units), [[0.6, 0, -0.8]] * 3, rtol=1e-6)
    np.testing.assert_array_equal(to_dense(given), rows)


@LAYOUTS
def test_zero_vector_error_names_the_row(layout):
    with pytest.raises(BadItemError, match=r"items\[2\] is a zero vector"):
        Cosine().encode(layout(np.array([[1e-200, 0], [1, 2], [0, 0], [0, 0]])))


def test_a_vector_is_exactly_zero_from_itself():
    assert not any(Cosine()(row, row) for row in np.random.default_rng(0).normal(size=(50, 9)))


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_skipped_zero_vectors_are_marked_and_pass_through_a_fit(layout):
    items = np.random.default_rng(0).normal(size=(60, 4))
    distance = Cosine(zero="skip")
    items[[0, 17, 59]] = 0
    items[3] = [1e-200, 0, 0, 0]
    zeros = distance.skips(layout(items))
    assert np.flatnonzero(zeros).tolist() == [0, 17, 59]
    assert Cosine().skips is None
    assert distance(items[0], items[1]) == 0

    options = {"init": items[4:7], "tol": 0}
    model = ParallelKMeans(distance, SphericalMean(), **options)
    actual = model.fit(3, layout(items), weights=1.0 - zeros)
    expected = ParallelKMeans(Cosine(), SphericalMean(), **options).fit(3, items[~zeros])
    np.testing.assert_allclose(actual.centers, expected.centers)
    assert actual.cost == pytest.approx(expected.cost)
