"""An items × sites matrix, which has no distances between items."""

import numpy as np
import pytest

from kmeans import KMeansFactory, plot
from kmeans.distances import Precomputed


@pytest.mark.parametrize("shape", [(8, 12), (12, 8)])
def test_item_indices_are_not_read_as_sites(shape):
    matrix = np.random.default_rng(0).uniform(size=shape)
    model = KMeansFactory.medoids(Precomputed(matrix), seed=0)
    result = model.fit(2, range(len(matrix)))
    for function in (plot.clusters, plot.animate):
        with pytest.raises(ValueError, match="needs distances between items"):
            function(result)
    with pytest.raises(ValueError, match="needs distances between items"):
        model.stability(2, range(len(matrix)))
