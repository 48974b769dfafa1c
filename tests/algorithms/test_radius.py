"""`fit_radius` against a textbook leader algorithm on a full distance matrix."""

import math
import pickle
import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

from kmeans import KMeansFactory
from kmeans.distances import Cosine, Hamming, Jaccard, Levenshtein, Precomputed, assume_metric


def find_leaders(matrix, radius):
    leaders = []
    for row, distances in enumerate(matrix):
        if not (distances[leaders] <= radius).any():
            leaders.append(row)
    return leaders


def check_result(result, matrix, radius):
    leaders = find_leaders(matrix, radius)
    assert result.center_indices.tolist() == leaders
    np.testing.assert_array_equal(result.labels, matrix[:, leaders].argmin(axis=1))
    np.testing.assert_allclose(result.distances, matrix[:, leaders].min(axis=1), atol=1e-6)
    assert result.distances.max() <= radius


def trace_memory(function):
    """Return the result of a call, and the most bytes that it held at once."""
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def generate_grid_points(seed, count=300):
    """Integer coordinates, so that there are duplicates, ties and distances equal to a radius."""
    return np.random.default_rng(seed).integers(12, size=(count, 2)).astype(float)


@pytest.mark.parametrize("radius", [0, 1, math.sqrt(5), 5, math.inf])
@pytest.mark.parametrize("form", ["array", "sparse", "function", "metric", "matrix"])
def test_centers_are_the_leaders_and_labels_are_nearest(form, radius):
    points = generate_grid_points(0)
    matrix = cdist(points, points)
    tuples = list(map(tuple, points.tolist()))
    model, items = {
        "array": (KMeansFactory.euclidean(), points),
        "sparse": (KMeansFactory.euclidean(), sparse.csr_array(points)),
        "function": (KMeansFactory.medoids(math.dist, workers=1), tuples),
        "metric": (KMeansFactory.medoids(assume_metric(math.dist), workers=1), tuples),
        "matrix": (KMeansFactory.medoids(Precomputed(matrix)), range(len(points))),
    }[form]
    result = model.fit_radius(radius, items)
    check_result(result, matrix, radius)
    np.testing.assert_array_equal(result.predict(items), result.labels)
    assert result.cost == pytest.approx((result.distances**result.power).sum())


@pytest.mark.parametrize("radius", [1, math.sqrt(2), math.sqrt(5), np.sqrt(13.0)])
def test_float32_distance_equal_to_radius_is_covered(radius):
    points = generate_grid_points(1)
    result = KMeansFactory.euclidean().fit_radius(radius, points.astype(np.float32))
    assert result.center_indices.tolist() == find_leaders(cdist(points, points), radius)
    assert (result.distances <= float(radius)).all()


@pytest.mark.parametrize(("radius", "memory"), [(0.04, 1 << 28), (0.15, 1 << 28), (0.15, 0)])
def test_metric_takes_a_fifth_of_the_leader_calls(radius, memory):
    points = np.random.default_rng(2).random((600, 3)) * [1, 1, 0.5]
    matrix = cdist(points, points)
    calls = []

    def look_up(a, b):
        calls.append((a, b))
        return matrix[a, b]

    model = KMeansFactory.medoids(assume_metric(look_up), workers=1, memory=memory)
    result = model.fit_radius(radius, range(len(points)))
    assert result.distance_calls == len(calls)
    check_result(result, matrix, radius)
    leader_calls = (len(points) - 1 - result.center_indices).sum()
    assert len(calls) <= leader_calls / (5 if memory else 2)


def test_metric_that_allows_no_pruning_gives_the_leaders():
    points = np.random.default_rng(3).normal(size=(250, 200))
    matrix = cdist(points, points)
    model = KMeansFactory.medoids(assume_metric(lambda a, b: matrix[a, b]), workers=1)
    check_result(model.fit_radius(17.8, range(len(points))), matrix, 17.8)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("is_stored", [False, True])
def test_asymmetric_distance_leaves_no_empty_cluster(seed, is_stored):
    rng = np.random.default_rng(seed)
    matrix = rng.random((80, 80))
    np.fill_diagonal(matrix, 0.1)
    distance = Precomputed(matrix) if is_stored else lambda a, b: matrix[a, b]
    result = KMeansFactory.medoids(distance, workers=1).fit_radius(0.1, range(80))
    assert set(result.centers) <= set(find_leaders(matrix, 0.1))
    np.testing.assert_array_equal(result.labels, matrix[:, result.centers].argmin(axis=1))
    assert result.distances.max() <= 0.1
    assert result.sizes.all()


@pytest.mark.parametrize(("name", "radius"), [("jaccard", 0.6), ("hamming", 12)])
def test_bit_vectors_give_the_leaders(name, radius):
    flags = np.random.default_rng(4).random((700, 40)) < 0.3
    matrix = cdist(flags, flags, "jaccard" if name == "jaccard" else "cityblock")
    distance = Jaccard() if name == "jaccard" else Hamming()
    check_result(KMeansFactory.medoids(distance).fit_radius(radius, flags), matrix, radius)


@pytest.mark.parametrize("workers", [1, 2])
def test_many_long_vectors_are_deduplicated_at_the_boundary(workers):
    # With so few latent dimensions, a projection keeps whole distances, and has no slack.
    rng = np.random.default_rng(5)
    originals = rng.normal(scale=6, size=(4000, 12))
    originals[::100] *= 20
    sources = rng.permutation(len(originals))[:600]
    offsets = rng.normal(size=(600, 12))
    offsets *= (np.tile([1.999, 2.001], 300) / np.linalg.norm(offsets, axis=1))[:, None]
    basis = np.linalg.qr(rng.normal(size=(400, 12))).Q
    items = (np.vstack([originals, originals[sources] + offsets]) @ basis.T).astype(np.float32)
    expected = np.append(np.arange(4000), sources)
    expected[4001::2] = np.arange(4000, 4300)
    result = KMeansFactory.euclidean(workers=workers, memory=16 << 20).fit_radius(2, items)
    np.testing.assert_array_equal(result.labels, expected)


@pytest.mark.parametrize(("workers", "outlier"), [(1, 0), (2, 0), (1, 3000)])
def test_short_vectors_skip_far_centers_with_exact_ties(workers, outlier):
    points = np.random.default_rng(7).integers(85, size=(12_000, 2)).astype(float)
    points[0] = outlier
    radius = math.sqrt(2)
    result = KMeansFactory.euclidean(workers=workers, memory=1 << 20).fit_radius(radius, points)
    matrix = cdist(points, result.center_matrix)
    first_leaders = result.center_indices[(matrix <= radius).argmax(axis=1)]
    assert (first_leaders <= np.arange(len(points))).all()
    np.testing.assert_array_equal(first_leaders[result.center_indices], result.center_indices)
    np.testing.assert_array_equal(result.labels, matrix.argmin(axis=1))
    assert result.distances.max() <= radius
    assert result.distance_calls < 0.8 * matrix.size


def test_result_holds_one_copy_of_the_centers():
    items = np.random.default_rng(6).standard_normal((2000, 1024), np.float32)
    model = KMeansFactory.euclidean(workers=1, memory=0)
    model.fit_radius(0, items)  # Loads the kernels.
    result, peak = trace_memory(lambda: model.fit_radius(0, items))
    assert len(result.centers) == len(items)
    assert peak < 1.5 * items.nbytes


def test_cosine_makes_no_copy_of_the_items_beyond_memory():
    rng = np.random.default_rng(7)
    labels = np.arange(20_000) % 20
    items = rng.standard_normal((20, 128), np.float32)[labels]
    items *= rng.uniform(1, 9, (len(items), 1)).astype(np.float32)
    model = KMeansFactory.cosine(workers=1, memory=8 << 20)
    model.fit_radius(1e-6, items)  # Loads the kernels.
    result, peak = trace_memory(lambda: model.fit_radius(1e-6, items))
    assert peak < 8 << 20 < items.nbytes
    np.testing.assert_array_equal(result.labels, labels)


def test_device_gives_the_leaders():
    torch = pytest.importorskip("torch")
    from tests.fake_device import open_device

    points = generate_grid_points(9)
    matrix = cdist(points, points)
    leaders = find_leaders(matrix, 2)
    with open_device("mps:0"):
        tensor = torch.tensor(points, dtype=torch.float32, device="mps:0")
        labels = KMeansFactory.euclidean().fit_radius(2, tensor).labels.tolist()
    assert labels == matrix[:, leaders].argmin(axis=1).tolist()


def test_long_strings_are_pruned():
    texts = ["a" * length for length in np.random.default_rng(8).integers(200, 600, 300)]
    lengths = np.array([[len(text)] for text in texts])
    result = KMeansFactory.medoids(Levenshtein(), workers=1).fit_radius(3, texts)
    check_result(result, cdist(lengths, lengths), 3)
    assert result.distance_calls < len(texts) * len(result.centers) / 10


def test_skipped_items_are_outliers_and_never_centers():
    model = KMeansFactory.medoids(Cosine(zero="skip"))
    result = model.fit_radius(0.1, [[0.0, 0.0], [1.0, 0.0], [0.0, 2.0], [5.0, 0.1]])
    assert result.labels.tolist() == [-1, 0, 1, 0]
    with pytest.raises(ValueError, match="skips every item"):
        model.fit_radius(0.1, [[0.0, 0.0]])


def test_result_is_an_ordinary_clustering():
    points = generate_grid_points(6)
    result = KMeansFactory.euclidean(power=1).fit_radius(4, points)
    assert result.cost == pytest.approx(result.distances.sum())
    assert result.costs() == pytest.approx([result.cost])
    assert 0 < result.silhouette() < 1
    assert str(result.describe())
    restored = pickle.loads(pickle.dumps(result))
    points[:] = -1
    np.testing.assert_array_equal(result.centers, restored.centers)
    np.testing.assert_array_equal(restored.predict(generate_grid_points(6)), result.labels)


@pytest.mark.parametrize("radius", [-1, -math.inf, math.nan, "1", None, True])
def test_invalid_radius_is_rejected(radius):
    with pytest.raises((TypeError, ValueError), match="radius must be a number, 0 or more"):
        KMeansFactory.euclidean().fit_radius(radius, [[1.0]])


@pytest.mark.parametrize(
    "option",
    [
        {"init": np.zeros((2, 2))},
        {"init": "farthest"},
        {"refine": "deep"},
        {"restarts": 2},
        {"train_size": 10},
        {"trim": 0.1},
        {"on_pass": print},
    ],
)
def test_option_without_meaning_is_refused(option):
    with pytest.raises(ValueError, match=f"fit_radius cannot use {min(option)}="):
        KMeansFactory.euclidean(**option).fit_radius(1, generate_grid_points(0))


def test_max_calls_is_never_exceeded():
    calls = []

    def measure(a, b):
        calls.append((a, b))
        return abs(a - b)

    with pytest.raises(ValueError, match="max_calls is 500"):
        KMeansFactory.medoids(measure, workers=1, max_calls=500).fit_radius(1, range(100))
    assert len(calls) <= 500


def test_self_distance_above_radius_is_an_error():
    model = KMeansFactory.medoids(lambda a, b: abs(a - b) + 1, workers=1)
    with pytest.raises(ValueError, match=r"items\[0\] = 0 farther than that from itself"):
        model.fit_radius(0.5, range(5))
