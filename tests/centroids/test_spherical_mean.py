import numpy as np
import pytest
from scipy import sparse

from kmeans.centroids import SphericalMean


@pytest.mark.parametrize("layout", [list, np.array, sparse.csr_array])
def test_lengths_do_not_count(layout):
    np.testing.assert_allclose(SphericalMean()(layout([(100, 0), (0, 1)])), [0.5**0.5] * 2)


def test_directions_that_cancel_still_have_a_unit_center():
    assert SphericalMean()([(0, 1), (0, -1)]).tolist() == [1, 0]
