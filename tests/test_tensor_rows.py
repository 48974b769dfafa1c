"""A few rows of a CPU tensor, and columns that hold a tensor in each row."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from kmeans import BadItemError, KMeansFactory, Predictor
from kmeans.distances import Euclidean
from kmeans.sklearn import KMeans

torch = pytest.importorskip("torch")

POINTS = np.float32(np.random.default_rng(0).normal(size=(30, 5)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_repeated_calls_return_the_same_tensors(dtype):
    predictor = Predictor(POINTS[:4], Euclidean())
    rows = torch.tensor(POINTS, dtype=dtype, requires_grad=True)[10:16:2]
    expected = np.linalg.norm(rows.detach().double().numpy()[:, None] - POINTS[:4], axis=2)
    first = predictor.nearest(rows, 2)
    assert_array_equal(first[0], expected.argsort(axis=1)[:, :2])
    assert_allclose(first[1], np.sort(expected, axis=1)[:, :2], rtol=1e-5)
    torch.testing.assert_close(predictor.nearest(rows, 2), first, rtol=0, atol=0)
    torch.testing.assert_close(predictor.predict(rows), first[0][:, 0])
    with pytest.raises(BadItemError, match="NaN"):
        predictor.predict(rows * torch.nan)
    with pytest.raises(TypeError, match="dense tensor"):
        predictor.predict(rows.to_sparse())


def test_column_of_tensors_is_a_matrix():
    column = pd.Series(list(torch.tensor(POINTS, requires_grad=True)))
    expected = KMeansFactory.euclidean(seed=0).fit(3, POINTS).labels
    assert_array_equal(KMeans(3, random_state=0).fit(column).labels_, expected)
    assert_array_equal(KMeansFactory.euclidean(seed=0).fit(3, column.to_frame()).labels, expected)
