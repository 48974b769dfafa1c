"""The built-in pairs, through the public interface."""

import math
import pickle
import pickletools
from operator import itemgetter

import numpy as np
import pandas as pd
import pytest

from kmeans import KMeansFactory, ParallelKMeans
from kmeans import centroids as c
from kmeans import distances as d
from tests.distances.catalogue import CASES

rng = np.random.default_rng(0)
VECTORS = [tuple(row) for row in rng.normal(size=(60, 3)).tolist()]
COORDINATES = [tuple(row) for row in rng.uniform((40, 150), (90, 210), (60, 2)).tolist()]
WORDS = ["".join(rng.choice(list("abc"), rng.integers(1, 8))) for _ in range(60)]
SETS = [frozenset(rng.integers(8, size=3).tolist()) for _ in range(60)]


def make_keyed_items(keys):
    return [{"key": key, "tag": tag} for tag, key in enumerate(keys)]


FITS = [
    ("euclidean", c.Mean(), VECTORS),
    ("euclidean", c.GeometricMedian(), VECTORS),
    ("euclidean", c.NearestToMean(), VECTORS),
    ("manhattan", c.Median(), VECTORS),
    ("chebyshev", c.Medoid(), VECTORS),
    ("minkowski 0.5", c.Median(), VECTORS),
    ("minkowski 30", c.Mean(), VECTORS),
    ("cosine", c.SphericalMean(), VECTORS),
    ("cosine", c.Mean(), VECTORS),
    ("cosine", c.Medoid(), VECTORS),
    ("haversine", c.GeographicMean(), COORDINATES),
    ("haversine", c.GeometricMedian(), COORDINATES),
    ("haversine", c.Medoid(), COORDINATES),
    ("assumed function", c.Mean(), VECTORS),
    ("assumed fold", c.GeographicMean(), COORDINATES),
    ("levenshtein", c.Medoid(), WORDS),
    ("levenshtein", c.Medoid(d.Levenshtein(normalize=True)), WORDS),
    ("levenshtein normalized", c.Medoid(), WORDS),
    ("jaccard", c.Medoid(), SETS),
    ("precomputed", c.Medoid(), list(range(12))),
    ("precomputed metric", c.Medoid(), list(range(12))),
    ("by euclidean", c.NearestToMean(), make_keyed_items(VECTORS)),
    ("by haversine", c.Medoid(), make_keyed_items(COORDINATES)),
    ("by levenshtein", c.Medoid(), make_keyed_items(WORDS)),
]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("name", "centroid", "items"), FITS, ids=[f"{n} {type(f).__name__}" for n, f, _ in FITS]
)
def test_a_fit_agrees_with_an_independent_distance(name, centroid, items, weighted):
    case = CASES[name]
    weights = np.arange(len(items)) % 4 if weighted else np.ones(len(items))
    model = ParallelKMeans(case.distance, centroid, seed=0, workers=1)
    result = model.fit(3, items, weights=weights if weighted else None)

    matrix = np.array([[case.answer(item, center) for center in result.centers] for item in items])
    nearest = matrix.min(axis=1)
    np.testing.assert_allclose(matrix[np.arange(len(items)), result.labels], nearest, atol=1e-7)
    assert result.cost == pytest.approx(weights @ nearest**result.power)
    if isinstance(centroid, c.Medoid | c.NearestToMean):
        assert all(any(center is item for item in items) for center in result.centers)

    pickled = pickle.dumps(result.predictor)
    np.testing.assert_array_equal(pickle.loads(pickled).predict(items), result.labels)
    texts = {text for _, text, _ in pickletools.genops(pickled) if isinstance(text, str)}
    assert not {text for text in texts if text.startswith("kmeans.distances.")}


def test_unsigned_numbers_do_not_wrap():
    result = KMeansFactory.euclidean().fit(1, np.array([[10], [250]], np.uint8))
    assert (result.centers[0].tolist(), result.distances.tolist()) == ([130], [120, 120])


@pytest.mark.parametrize("centroid", [c.Mean(), c.Median(), c.GeometricMedian()], ids=repr)
def test_plain_numbers_have_numbers_for_centers(centroid):
    model = ParallelKMeans(lambda a, b: math.fabs(a - b), centroid, seed=0)
    centers = model.run(2, [1, 2, 3, 50, 51, 52])
    assert all(isinstance(center, float) for center in centers)
    assert sorted(centers) == [2, 51]


def test_vectors_of_one_coordinate_stay_vectors():
    assert ParallelKMeans(math.dist, c.Mean()).run(1, [(1,), (3,)])[0].tolist() == [2]


def test_high_powers_of_float32_do_not_overflow():
    items = np.array([[0], [2000]], np.float32)
    assert ParallelKMeans(d.Minkowski(200), c.Mean()).fit(1, items).cost == pytest.approx(2000)


def test_zero_vector_error_has_its_global_index():
    items = np.ones((50_000, 2))
    items[43_210] = 0
    with pytest.raises(ValueError, match=r"items\[43210\] is a zero vector"):
        KMeansFactory.cosine().fit(1, items)


def test_cosine_centers_are_spherical():
    (center,) = KMeansFactory.cosine().run(1, [(100, 0), (0, 1)])
    np.testing.assert_allclose(center, [0.5**0.5] * 2)


def test_opposite_directions_have_one_center():
    assert KMeansFactory.cosine().fit(1, [(0, 1), (0, -1)]).cost == pytest.approx(2)


def test_coordinates_average_across_the_antimeridian():
    (center,) = ParallelKMeans(d.Haversine(), c.GeographicMean()).run(1, [(0, 177), (0, -179)])
    np.testing.assert_allclose(center, [0, 179])


def test_swapped_coordinates_raise():
    with pytest.raises(ValueError, match=r"items\[1\] has latitude 139.7.*swap"):
        ParallelKMeans(d.Haversine(), c.GeographicMean()).fit(1, [(0, 51.5), (139.7, 35.7)])


def test_false_metric_declaration_raises():
    squared = d.assume_metric(lambda a, b: math.dist(a, b) ** 2)
    with pytest.raises(ValueError, match="triangle"):
        ParallelKMeans(squared, c.Mean(), seed=0).fit(3, VECTORS)


def test_incompatible_pair_is_reported_before_invalid_items():
    with pytest.raises(ValueError, match=r"(?s)Mean cannot.*Medoid"):
        ParallelKMeans(d.Levenshtein(), c.Mean()).fit(2, WORDS)


def test_a_key_gets_the_rows_of_a_numeric_frame_as_dicts():
    frame = pd.DataFrame({"lat": [0.0, 1, 2], "lon": [5.0, 5, 5], "size": [9.0, 8, 7]})
    model = ParallelKMeans(d.by(itemgetter("lat", "lon"), d.Haversine()), c.Medoid())
    assert model.run(1, frame) == [{"lat": 1, "lon": 5, "size": 8}]
