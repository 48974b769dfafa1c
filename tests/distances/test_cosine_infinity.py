"""Infinite values under `Cosine`."""

import numpy as np
import pytest

from kmeans import BadItemError, KMeansFactory


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_infinite_value_raises_without_a_warning():
    rows = np.array([[1.0, 0], [0, 1], [1, np.inf]])
    model = KMeansFactory.cosine(seed=0)
    with pytest.raises(BadItemError, match=r"items\[2\] has inf"):
        model.fit(2, rows)
    with pytest.raises(BadItemError, match=r"items\[2\] has inf"):
        model.fit(2, rows[:2]).predict(rows)
