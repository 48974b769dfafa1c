"""A centroid treats a `cached` distance as it treats the distance itself."""

import numpy as np
import pytest

from kmeans import ParallelKMeans
from kmeans.centroids import GeometricMedian, Mean, Prototype, SphericalMean
from kmeans.distances import Cosine, Euclidean, Gower, by, cached


@pytest.mark.parametrize(
    ("distance", "centroid", "items", "expected_center"),
    [
        (Euclidean(missing="skip"), Mean(), [[0, 1], [2, np.nan], [4, 3]], [2, 2]),
        (Cosine(zero="skip"), SphericalMean(), [[0, 1], [0, 0], [0, 3]], [0, 1]),
        (Euclidean(scale=[1, 100]), GeometricMedian(), [[-1, 0], [0, 10], [1, 0]], [0, 10]),
    ],
)
def test_cached_distance_keeps_its_options(distance, centroid, items, expected_center, tmp_path):
    model = ParallelKMeans(cached(distance, tmp_path / "cache"), centroid)
    result = model.fit(1, np.array(items, float))
    assert result.centers[0] == pytest.approx(expected_center)
    assert result.cost == pytest.approx(
        sum(result.predictor.distance(item, expected_center) ** result.power for item in items)
    )
    assert result.power == centroid.power_for(distance)


def test_prototype_rejects_a_cached_key(tmp_path):
    distance = cached(by(lambda row: row[:1], Gower()), tmp_path / "cache")
    with pytest.raises(ValueError, match="only a key of each item"):
        ParallelKMeans(distance, Prototype()).fit(1, [(1.0, "a"), (2.0, "b")])
