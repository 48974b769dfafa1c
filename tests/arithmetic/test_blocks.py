import numpy as np
import pytest
from numpy.testing import assert_array_equal

from kmeans.arithmetic.blocks import argsort_stable, find_changed_rows


@pytest.mark.parametrize("value_count", [0, 10, 5000])
def test_stable_order_preserves_order_of_ties(value_count):
    values = np.random.default_rng(0).choice([-np.inf, -0.0, 0.0, 0.5, 2, np.inf], value_count)
    assert argsort_stable(values).tolist() == sorted(range(value_count), key=values.__getitem__)


@pytest.mark.parametrize("feature_count", [3, 9000])
@pytest.mark.parametrize("first_value", [1.0, np.nan])
def test_differ_detects_changed_rows_and_treats_nans_as_equal(feature_count, first_value):
    old = np.ones((3, feature_count))
    old[:, 0] = first_value
    new = old.copy()
    new[1, -1] = 2
    new[2, 1] = np.nan
    assert_array_equal(find_changed_rows(old, new), [False, True, True])
