"""A centroid function with a parameter named ``weights``."""

import math
from functools import partial

import numpy as np
import pytest

from kmeans import ParallelKMeans

POINTS = np.array([[0.0, 0], [1, 4], [100, 100], [104, 101]])
START = POINTS[[0, 2]]
AVERAGE = partial(np.average, axis=0)


@pytest.mark.parametrize(
    "centroid",
    [
        AVERAGE,
        lambda items, weights: AVERAGE(items, weights=weights / weights.sum()),
        lambda items, weights, /: AVERAGE(items, weights=weights),
        lambda items, *, weights: AVERAGE(items, weights=weights),
        lambda items, axis=0, weights=None: np.average(items, axis, weights),
    ],
)
def test_centroid_receives_the_weights(centroid):
    model = ParallelKMeans(math.dist, centroid, init=START, workers=1)
    np.testing.assert_allclose(model.run(2, POINTS), [[0.5, 2], [102, 100.5]])
    centers = model.run(2, POINTS, weights=[3, 1, 1, 3])
    np.testing.assert_allclose(centers, [[0.25, 1], [103, 100.75]])


def test_bound_weights_are_not_replaced():
    def compute_scaled_mean(items, weights):
        return AVERAGE(items) * weights

    centroid = partial(compute_scaled_mean, weights=np.array([1, 0]))
    model = ParallelKMeans(math.dist, centroid, init=START, workers=1)
    np.testing.assert_allclose(model.run(2, POINTS), [[0.5, 0], [102, 0]])
    with pytest.raises(ValueError, match="cannot take them"):
        model.fit(2, POINTS, weights=[3, 1, 1, 3])
