import numpy as np
import pytest
from scipy.spatial.distance import cdist

from kmeans.distances import Jaccard
from kmeans.errors import BadItemError


def test_large_matrices_agree_with_scipy():
    flags = np.random.default_rng(0).random((60, 20)) < 0.15
    flags[3] = False
    sets = Jaccard().encode([set(np.flatnonzero(row)) for row in flags])
    expected = cdist(flags, flags[:15], "jaccard")
    np.testing.assert_allclose(Jaccard().pairwise(sets, sets[:15]), expected)
    np.testing.assert_allclose(Jaccard().pairwise(sets[:15], sets), expected.T)


def test_a_row_of_flags_is_rejected():
    with pytest.raises(BadItemError, match=r"items\[1\].*not a set"):
        Jaccard().encode([{1}, [0, 1, 1]])
