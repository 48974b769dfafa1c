"""Centroids that read the distance's codes, and pairs that share a prepared distance."""

from operator import itemgetter

import numpy as np
import pytest

from kmeans import ParallelKMeans
from kmeans.centroids import Medoid, Mode, Prototype
from kmeans.distances import Euclidean, Gower, Hamming, assume_metric, by


class WithoutCodes:
    """A centroid without its ``_compute_from_codes``."""

    def __init__(self, inner):
        self.inner = inner
        self.weighted = inner.weighted
        self.power_for = inner.power_for

    def __call__(self, items):
        return self.inner(items)

    def bind(self, distance, power):
        return WithoutCodes(self.inner.bind(distance, power))


def make_records(count=300):
    rng = np.random.default_rng(0)
    return [
        {
            "id": f"no. {row}",
            "age": None if rng.random() < 0.1 else int(rng.integers(9)),
            "town": [None, "Ely", "Rye", "Ayr"][rng.integers(4)],
            "pet": ["cat", "dog", "eel"][rng.integers(3)],
        }
        for row in range(count)
    ]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("distance", "centroid"), [(Hamming(), Mode()), (Gower(weights={"age": 3}), Prototype())]
)
def test_codes_and_full_matrices_preserve_results(distance, centroid, weighted):
    items = make_records(600)
    weights = np.arange(len(items)) % 4 if weighted else None
    encoded, plain = (
        ParallelKMeans(distance, variant, seed=0, **options).fit(30, items, weights=weights)
        # Too little memory for a table.
        for variant, options in ((centroid, {}), (WithoutCodes(centroid), {"memory": 200_000}))
    )
    assert encoded.centers == plain.centers
    np.testing.assert_array_equal(encoded.labels, plain.labels)
    np.testing.assert_array_equal(encoded.distances, plain.distances)


def test_a_users_centroid_gets_the_codes_of_its_cluster():
    class Length:
        def __call__(self, item, center):
            return abs(len(item) - len(center))

        def encode(self, items):
            return np.array([len(item) for item in items])

        def pairwise(self, items, centers):
            return abs(items[:, None] - centers)

    class Longest:
        def __call__(self, items):
            raise AssertionError

        def _compute_from_codes(self, items, codes, weights):
            assert codes.tolist() == list(map(len, items))
            return items[codes.argmax()]

    words = ["a", "antelope", "an", "antelopes"]
    model = ParallelKMeans(Length(), Longest(), init=words[:2], workers=1)
    assert model.run(2, words) == ["an", "antelopes"]


@pytest.mark.parametrize("centroid", [Mode(), Prototype().bind(Gower().prepare(make_records()), 1)])
def test_codes_of_another_distance_are_ignored(centroid):
    items = make_records(9)
    assert centroid._compute_from_codes(items, np.arange(9), np.ones(9)) == centroid(items)


def test_a_medoid_of_the_models_unprepared_distance_is_the_default_medoid():
    gower = Gower()
    items = make_records()
    named, default = (
        ParallelKMeans(gower, medoid, seed=0).fit(6, items) for medoid in (Medoid(gower), Medoid())
    )
    assert (named.centers, named.distance_calls) == (default.centers, default.distance_calls)


@pytest.mark.parametrize("wrap", [lambda distance: distance, assume_metric])
def test_prototype_rejects_a_distance_between_keys(wrap):
    with pytest.raises(ValueError, match=r"(?s)only a key.*by\(\.\.\.\): Medoid"):
        ParallelKMeans(wrap(by(itemgetter("age"), Euclidean())), Prototype()).fit(1, [{"age": 1}])


def test_prototype_follows_a_gower_that_is_assumed_a_metric():
    model = ParallelKMeans(assume_metric(Gower(ignore=["id"])), Prototype())
    assert model.run(1, [{"id": 1, "age": 2}]) == [{"id": None, "age": 2}]
