"""Bit vectors under `Jaccard` and `Hamming`, against SciPy and NumPy."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

from kmeans import KMeansFactory, ParallelKMeans, Predictor
from kmeans.centroids import Mode
from kmeans.distances import Hamming, Jaccard, by
from kmeans.errors import BadItemError

FORMS = {
    "bool": lambda flags: flags,
    "int64": lambda flags: flags.astype(np.int64),
    "float32": lambda flags: flags.astype(np.float32),
    "fortran": np.asfortranarray,
    "rows": lambda flags: list(flags.astype(np.uint8)),
    "lists": lambda flags: flags.astype(int).tolist(),
    "frame": lambda flags: pd.DataFrame(flags).add_prefix("bit"),
    "packed": lambda flags: np.packbits(flags, axis=1),
    "packed lists": lambda flags: np.packbits(flags, axis=1).tolist(),
}


def generate_flags(row_count, bit_count, seed=0):
    rng = np.random.default_rng(seed)
    prototypes = rng.random((3, bit_count)) < 0.4
    return prototypes[np.arange(row_count) % 3] ^ (rng.random((row_count, bit_count)) < 0.1)


def compute_expected(distance_type, items, centers):
    return cdist(items, centers, "jaccard" if distance_type is Jaccard else "cityblock")


@pytest.mark.parametrize("distance_type", [Jaccard, Hamming])
@pytest.mark.parametrize("bit_count", [1, 63, 64, 167, 257, 2048])
@pytest.mark.parametrize("center_count", [1, 17, 130])
def test_matrix_agrees_with_scipy(distance_type, bit_count, center_count):
    flags = generate_flags(140, bit_count)
    flags[0] = False
    expected = compute_expected(distance_type, flags, flags[:center_count])
    predictor = Predictor(flags[:center_count], distance_type())
    np.testing.assert_allclose(predictor.transform(flags), expected)
    np.testing.assert_array_equal(predictor.predict(flags), expected.argmin(axis=1))
    assert distance_type()(flags[5], flags[0]) == pytest.approx(expected[5, 0])


@pytest.mark.parametrize("distance_type", [Jaccard, Hamming])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_medoids(distance_type, form):
    flags = generate_flags(60, 70)
    items = FORMS[form](flags)
    result = KMeansFactory.medoids(distance_type(packed="packed" in form), seed=0).fit(3, items)
    matrix = compute_expected(distance_type, flags, flags)
    assert result.cost == pytest.approx(sum(matrix[i::3, i::3].sum(0).min() for i in range(3)))
    np.testing.assert_array_equal(result.centers, np.asarray(items)[result.center_indices])
    restored = pickle.loads(pickle.dumps(result.predictor))
    np.testing.assert_array_equal(restored.predict(items), result.labels)
    assert str(result.describe())


@pytest.mark.parametrize("form", FORMS)
def test_mode_is_the_weighted_majority_in_the_form_of_the_items(form):
    flags = generate_flags(60, 70)
    weights = np.random.default_rng(1).integers(1, 4, 60)
    model = ParallelKMeans(Hamming(packed="packed" in form), Mode(), seed=0)
    result = model.fit(3, FORMS[form](flags), weights=weights)
    majorities = [2 * weights[r] @ flags[r] > weights[r].sum() for r in result.indices]
    expected = np.asarray(FORMS[form](np.array(majorities)))
    np.testing.assert_array_equal(np.asarray(result.centers), expected, strict=True)
    assert isinstance(result.centers[0], list if "lists" in form else np.ndarray)


def test_mode_counts_large_clusters():
    flags = generate_flags(901, 70)
    result = ParallelKMeans(Hamming(), Mode()).fit(1, flags)
    np.testing.assert_array_equal(result.centers[0], flags.mean(axis=0) > 0.5)


def test_mode_breaks_ties_by_the_first_item():
    flags = np.array([[1, 0, 1, 0], [0, 1, 1, 0]], np.uint8)
    result = ParallelKMeans(Hamming(), Mode()).fit(1, flags)
    assert result.centers[0].tolist() == [1, 0, 1, 0]


def test_hamming_compares_binary_rows_with_other_categories():
    binary = np.array([[0.0, 1.0, 1.0], [1.0, 0.0, 0.0]])
    other = np.array([[0.0, 2.0, 1.0], [np.nan, 0.0, 0.5]])
    assert Predictor(binary, Hamming()).transform(other).tolist() == [[1, 3], [3, 2]]
    assert Predictor(other, Hamming()).predict(binary).tolist() == [0, 1]
    assert Predictor(other, Hamming()).transform(binary).tolist() == [[1, 3], [3, 2]]


def test_keys_may_be_bit_vectors():
    flags = generate_flags(30, 70)
    records = [{"bits": row} for row in np.packbits(flags, axis=1)]
    model = KMeansFactory.medoids(by(lambda record: record["bits"], Jaccard(packed=True)), seed=0)
    result = model.fit(3, records)
    expected = cdist(flags, flags[result.center_indices], "jaccard")
    np.testing.assert_allclose(result.distances, expected.min(axis=1))


@pytest.mark.parametrize("distance_type", [Jaccard, Hamming])
def test_rdkit_vectors_equal_their_flags(distance_type):
    structures = pytest.importorskip("rdkit.DataStructs")
    flags = generate_flags(60, 70)
    vectors = [structures.CreateFromBitString("".join(map(str, row * 1))) for row in flags]
    model = KMeansFactory.medoids(distance_type(), seed=0)
    if distance_type is Hamming:
        model = ParallelKMeans(Hamming(), Mode(), seed=0)
    result = model.fit(3, vectors)
    expected = model.fit(3, flags)
    assert all(isinstance(center, structures.ExplicitBitVect) for center in result.centers)
    np.testing.assert_array_equal([list(center) for center in result.centers], expected.centers)
    np.testing.assert_array_equal(result.predict(flags), expected.labels)
    np.testing.assert_array_equal(expected.predict(vectors), expected.labels)


@pytest.mark.parametrize(
    ("distance", "items", "message"),
    [
        (Jaccard(), np.array([[0, 1], [7, 128]], np.uint8), r"items\[1\].*packed=True"),
        (Jaccard(), np.array([[0, 1], [np.nan, 1]]), r"items\[1\].*0 and 1"),
        (Jaccard(), np.array([[0, 1], [0.5, 1]]), r"items\[1\].*0 and 1"),
        (Jaccard(), [[0, 1], [0, 1, 1]], r"items\[1\] has length 3"),
        (Jaccard(), ["0101", "0110"], r"items\[0\].*not a set"),
        (Jaccard(packed=True), [{1}, {2}], r"items\[0\].*packbits"),
        (Hamming(packed=True), np.array([[0, 1], [256, 1]]), r"items\[1\].*0 to 255"),
        (Hamming(packed=True), np.array([[0, 1], [-1, 1]]), r"items\[1\].*0 to 255"),
    ],
)
def test_invalid_rows_are_named(distance, items, message):
    with pytest.raises(BadItemError, match=message):
        KMeansFactory.medoids(distance).fit(1, items)


@pytest.mark.parametrize("distance", [Jaccard(), Hamming()])
def test_sparse_rows_are_rejected_with_advice(distance):
    with pytest.raises((TypeError, ValueError), match="toarray"):
        KMeansFactory.medoids(distance).fit(1, sparse.csr_array(generate_flags(3, 8)))


def test_items_must_have_the_form_of_the_centers():
    predictor = Predictor(generate_flags(2, 70), Jaccard())
    with pytest.raises(ValueError, match="64 bits, but the centers have 70"):
        predictor.predict(generate_flags(2, 64))
    with pytest.raises(ValueError, match="sets with bit vectors"):
        predictor.predict([{1, 2}])
