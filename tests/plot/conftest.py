import numpy as np
import pytest
from matplotlib.figure import Figure


@pytest.fixture
def ax():
    return Figure(figsize=(3, 2), dpi=50).add_subplot()


@pytest.fixture
def blobs():
    """Three round clusters of 40 points."""
    means = np.repeat([[0.0, 0.0], [12.0, 1.0], [4.0, 10.0]], 40, axis=0)
    return means + np.random.default_rng(0).normal(size=means.shape)
