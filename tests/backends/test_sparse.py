from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist

from kmeans import KMeansFactory, ParallelKMeans
from kmeans.backends.sparse.shard import SparseShard
from kmeans.centroids import Mean, Median, Medoid, SphericalMean
from kmeans.distances import Chebyshev, Cosine, Euclidean, Haversine, Manhattan, Minkowski
from kmeans.errors import FewerClustersWarning
from kmeans.protocols import Fold


def create_documents(row_count=400, feature_count=90, topics=6):
    rng = np.random.default_rng(0)
    is_on_topic = np.arange(feature_count) % topics == rng.integers(topics, size=(row_count, 1))
    dense = rng.random((row_count, feature_count)) * (
        rng.random((row_count, feature_count)) < np.where(is_on_topic, 0.4, 0.04)
    )
    dense[:, 0] += rng.random(row_count) / 4  # Rows with nothing in common would tie under cosine.
    return dense


DENSE = create_documents()
MATRIX = sparse.csr_matrix(DENSE)
WEIGHTS = np.random.default_rng(1).integers(0, 4, len(DENSE)) / 2
# The farthest inlier lies on the threshold that refinement tests, where the last bit decides.
TRIMMED = {"trim": 0.05, "refine": "none"}


@pytest.mark.parametrize("name", ["euclidean", "cosine"])
@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize("options", [{}, TRIMMED, {"init": "farthest"}, {"tol": 0}])
def test_fit_agrees_with_dense_rows(name, weights, options):
    model = getattr(KMeansFactory, name)(seed=3, **options)
    actual = model.fit(8, MATRIX, weights=weights)
    expected = model.fit(8, DENSE, weights=weights)
    assert_array_equal(actual.labels, expected.labels)
    assert_allclose(actual.centers, expected.centers, atol=1e-12)
    assert actual.cost == pytest.approx(expected.cost)
    assert actual.silhouette() == pytest.approx(expected.silhouette())


@pytest.mark.parametrize("name", ["euclidean", "cosine"])
@pytest.mark.parametrize("fitted", [MATRIX, DENSE], ids=["sparse", "dense"])
def test_predicts_sparse_and_dense_rows(name, fitted):
    result = getattr(KMeansFactory, name)(seed=0).fit(6, fitted)
    expected = cdist(DENSE, result.centers, name)
    for rows in (MATRIX, DENSE):
        assert_allclose(result.transform(rows), expected)
        assert_array_equal(result.predict(rows), result.labels)
    assert result.predict(MATRIX[:0]).shape == (0,)
    with pytest.raises(ValueError, match="89 values"):
        result.predict(MATRIX[:, 1:])


@pytest.mark.parametrize(
    "form",
    [sparse.csc_matrix, sparse.coo_array, sparse.csr_array, sparse.lil_matrix, sparse.bsr_array],
)
@pytest.mark.parametrize("dtype", [np.uint8, bool, np.float32])
def test_formats_and_types(form, dtype):
    rows = np.ceil(DENSE * 160).astype(dtype)
    result = KMeansFactory.euclidean(seed=0, tol=0).fit(4, form(rows))
    means = [rows[result.labels == label].mean(axis=0, dtype=float) for label in range(4)]
    assert_allclose(result.centers, means, rtol=1e-6, atol=1e-9)
    assert_allclose(result.distances, cdist(rows, result.centers).min(axis=1))


@pytest.mark.parametrize("index_type", [np.int32, np.int64])
@pytest.mark.parametrize("name", ["euclidean", "cosine"])
@pytest.mark.usefixtures("driver_only")
def test_non_canonical_matrix_is_read_and_not_modified(index_type, name):
    entries = MATRIX.tocoo()
    order = np.lexsort((-np.tile(entries.col, 2), np.tile(entries.row, 2)))
    matrix = sparse.csr_array(DENSE.shape)
    matrix.data = np.tile(entries.data / 2, 2)[order]
    matrix.indices = np.tile(entries.col, 2)[order].astype(index_type)
    matrix.indptr = (2 * MATRIX.indptr).astype(index_type)
    for array in (matrix.data, matrix.indices, matrix.indptr):
        array.flags.writeable = False
    model = getattr(KMeansFactory, name)(seed=0)
    assert_array_equal(model.run(6, matrix), model.run(6, MATRIX))
    assert matrix.nnz == 2 * MATRIX.nnz


def test_rows_are_never_made_dense():
    row_count = 20_000
    feature_count = 500_000  # 80 GB if dense.
    columns = np.column_stack([np.arange(row_count) % 2, 2 + 20 * np.arange(row_count)]).ravel()
    matrix = sparse.csr_array(
        (np.tile([3.0, 1.0], row_count), columns, 2 * np.arange(row_count + 1)),
        (row_count, feature_count),
    )
    result = KMeansFactory.cosine(seed=0).fit(2, matrix)
    assert_array_equal(result.labels == result.labels[0], np.arange(row_count) % 2 == 0)
    assert result.silhouette(500) == pytest.approx(0.9)


def test_clusters_hold_sparse_rows():
    result = KMeansFactory.euclidean(seed=0, trim=0.02).fit(3, MATRIX)
    for rows, cluster in zip(result.indices, result.clusters, strict=True):
        assert_array_equal(sparse.vstack(cluster).toarray(), DENSE[rows])
    assert len(result.outliers) == 8
    assert result.center_indices is None


def test_sparse_starting_centers():
    for rows in (MATRIX, DENSE):
        actual = KMeansFactory.euclidean(init=MATRIX[:5]).run(5, rows)
        assert_allclose(actual, KMeansFactory.euclidean(init=DENSE[:5]).run(5, DENSE), atol=1e-12)


def test_deep_refinement_is_no_worse():
    quick, deep = (
        KMeansFactory.euclidean(seed=0, refine=level).fit(3, MATRIX[:60])
        for level in ("quick", "deep")
    )
    assert deep.cost <= quick.cost
    assert deep.cost == pytest.approx((cdist(DENSE[:60], deep.centers).min(axis=1) ** 2).sum())


@pytest.mark.parametrize("distance", [Euclidean(), Cosine()])
def test_medoids(distance):
    model = ParallelKMeans(distance, Medoid(), seed=0)
    result = model.fit(4, MATRIX)
    assert_array_equal(result.centers, DENSE[result.center_indices])
    assert result.cost == pytest.approx(model.fit(4, DENSE).cost)


@pytest.mark.usefixtures("driver_only")
def test_large_shared_values_do_not_cancel():
    matrix = sparse.csr_array([[1e9 + offset, 0, 0.5] for offset in (0, 1, 4, 5)])
    result = KMeansFactory.euclidean(seed=0).fit(2, matrix)
    assert result.cost == 1
    assert result.silhouette() == pytest.approx((7 / 9 + 5 / 7) / 2)


def test_repeated_and_empty_rows():
    with pytest.warns(FewerClustersWarning):
        result = KMeansFactory.euclidean(seed=0).fit(3, sparse.csr_array([[0, 0], [3, 0]] * 3))
    assert sorted(map(list, result.centers)) == [[0, 0], [3, 0]]
    assert KMeansFactory.euclidean().fit(1, sparse.csr_array((4, 3))).cost == 0


@pytest.mark.usefixtures("driver_only")
def test_one_result_for_any_workers(monkeypatch):
    monkeypatch.setattr(SparseShard, "min_job_seconds", 1e-6)
    expected = KMeansFactory.cosine(seed=0, workers=1).run(6, MATRIX)
    assert_array_equal(KMeansFactory.cosine(seed=0, workers=3).run(6, MATRIX), expected)
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        assert_array_equal(KMeansFactory.cosine(seed=0, executor=pool).run(6, MATRIX), expected)


@dataclass(frozen=True)
class Squared:
    fold = Fold(lambda x, c: (c - x) * (c - x))

    def __call__(self, item, center):
        return ((item - center) ** 2).sum()


@pytest.mark.parametrize("distance", [Squared(), Minkowski(2)])
@pytest.mark.parametrize("centroid", [Mean(), SphericalMean()])
def test_any_sum_of_squared_differences_is_supported(distance, centroid):
    result = ParallelKMeans(distance, centroid, seed=0).fit(4, MATRIX)
    expected = [min(distance(row, center) for center in result.centers) for row in DENSE[:50]]
    assert_allclose(result.distances[:50], expected)


@pytest.mark.parametrize("distance", [Manhattan(), Chebyshev(), Haversine(), lambda a, b: 0])
def test_other_distances_are_rejected(distance):
    with pytest.raises(ValueError, match=r"cannot measure sparse rows.*toarray"):
        ParallelKMeans(distance, Medoid()).fit(2, MATRIX[:, :2])


@pytest.mark.parametrize("centroid", [Median(), lambda rows: rows[0]])
def test_centroids_that_need_dense_rows_are_rejected(centroid):
    with pytest.raises(ValueError, match=r"cannot summarise sparse rows.*toarray"):
        ParallelKMeans(Euclidean(), centroid).fit(2, MATRIX)


@pytest.mark.parametrize(
    ("name", "row", "message"),
    [
        ("euclidean", [0, np.nan], r"items\[2\] has NaN in column 1"),
        ("cosine", [np.inf, 0], r"items\[2\] has inf in column 0"),
        ("cosine", [0, 0], r"items\[2\] is a zero vector"),
        ("euclidean", [1e200, 0], "overflow"),
        ("euclidean", [1j, 0], "real numbers"),
    ],
)
def test_bad_rows_are_named(name, row, message):
    with pytest.raises(ValueError, match=message):
        getattr(KMeansFactory, name)().fit(2, sparse.csr_array([[1, 2], [0, 1], row, [3, 0]]))


def test_labels_are_those_of_predict_where_squares_underflow():
    dense = np.random.default_rng(0).normal(size=(700, 5)) * 1e-161
    dense[:, 0] = 1
    matrix = sparse.csr_array(dense)
    result = KMeansFactory.euclidean(init=dense[-8:], max_passes=25).fit(8, matrix)
    assert_array_equal(result.labels, result.predict(matrix))


@pytest.mark.parametrize("name", ["euclidean", "cosine"])
def test_empty_columns_and_workers_change_nothing_in_wide_centers(name):
    dense = create_documents(2000, 600)
    narrow = sparse.csr_array(dense)
    wide = sparse.csr_array((narrow.data, narrow.indices * 70, narrow.indptr), (2000, 42_000))
    factory = getattr(KMeansFactory, name)
    expected = factory(seed=3, max_passes=4).fit(8, dense)
    one, three = (factory(seed=3, max_passes=4, workers=n).fit(8, wide) for n in (1, 3))
    assert_array_equal(one.labels, expected.labels)
    assert_allclose(np.asarray(one.centers)[:, ::70], expected.centers, atol=1e-12)
    assert_array_equal(one.centers, three.centers)
