import numpy as np
import pytest

from kmeans.centroids import GeographicMean


def test_across_the_antimeridian():
    np.testing.assert_allclose(GeographicMean()([(0, 177), (0, -179)]), [0, 179])


def test_around_a_pole():
    assert GeographicMean()([(-80, 0), (-80, 120), (-80, 240)])[0] == pytest.approx(-90)


def test_antipodes_still_have_a_center():
    assert np.isfinite(GeographicMean()([(0, 0), (0, 180)])).all()
