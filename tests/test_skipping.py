"""Zero vectors under ``Cosine(zero="skip")``."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from kmeans import ParallelKMeans
from kmeans.centroids import Medoid, SphericalMean
from kmeans.distances import Cosine, by

ROWS = np.repeat(np.eye(4), 30, axis=0) + np.random.default_rng(0).random((120, 4)) / 10
ROWS[::7] = 0
IS_ZERO = ~ROWS.any(axis=1)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, np.ndarray.tolist])
@pytest.mark.parametrize("centroid", [SphericalMean(), Medoid()])
def test_fit_matches_fit_without_zero_rows(form, centroid):
    result = ParallelKMeans(Cosine(zero="skip"), centroid, seed=0).fit(4, form(ROWS))
    expected = ParallelKMeans(Cosine(), centroid, seed=0).fit(4, ROWS[~IS_ZERO])
    assert result.cost == pytest.approx(expected.cost)
    assert sorted(result.sizes) == sorted(expected.sizes)
    assert result.silhouette() == pytest.approx(expected.silhouette())
    assert_array_equal(result.labels < 0, IS_ZERO)
    assert not result.distances[IS_ZERO].any()
    for _ in range(2):
        assert_array_equal(result.predict(form(ROWS)), result.labels)
        assert_array_equal(result.nearest(form(ROWS), 2)[0][:, 0], result.labels)
    assert_array_equal(result.assign(form(ROWS)).labels, result.labels)


def test_keys_and_streams():
    distance = Cosine(zero="skip")
    records = [{"vector": row} for row in ROWS]
    result = ParallelKMeans(by(lambda record: record["vector"], distance), Medoid()).fit(4, records)
    assert_array_equal(result.labels < 0, IS_ZERO)
    model = ParallelKMeans(distance, SphericalMean(), seed=0)
    streamed = model.fit_stream(4, [ROWS[:1], ROWS[1:50], ROWS[50:]])
    ordered = [
        sorted(map(tuple, np.round(result.centers, 9))) for result in (streamed, model.fit(4, ROWS))
    ]
    assert_allclose(*ordered)


def test_zero_vector_is_never_a_center():
    model = ParallelKMeans(Cosine(zero="skip"), SphericalMean())
    with pytest.raises(ValueError, match=r"centers\[0\] is skipped"):
        model.assign(ROWS[:2], ROWS)
    with pytest.raises(ValueError, match="skips every item"):
        model.fit(1, ROWS[IS_ZERO])
