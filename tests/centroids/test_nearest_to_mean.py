import math

import pytest

from kmeans.centroids import NearestToMean
from kmeans.distances import Cosine, Euclidean, Haversine, by


@pytest.mark.parametrize(
    ("distance", "items"),
    [
        (Euclidean(), [[0, 0], [4, 0], [1, 0], [2, 0], [20, 0]]),
        (math.dist, [[0, 0], [4, 0], [1, 0], [2, 0], [20, 0]]),
        (Cosine(), [[900, 0], [1, 1], [0, 1]]),
        (Haversine(), [[0, 170], [0, 179], [0, -170]]),
        (by(len, Euclidean()), ["a", "abc", "abcdef"]),
    ],
)
def test_returns_the_member_nearest_to_the_encoded_mean(distance, items):
    assert NearestToMean().bind(distance, 1)(items) is items[1]
