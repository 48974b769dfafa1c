import numpy as np
import pytest
from scipy import sparse

from kmeans.centroids import GeometricMedian, Mean, Median
from kmeans.distances import Euclidean, Haversine, by


def test_float32_is_accumulated_in_float64():
    center = Mean()(np.full((1_000_000, 1), 0.1, np.float32))
    assert (center.dtype, center[0]) == (np.float32, np.float32(0.1))


@pytest.mark.parametrize("centroid", [Mean(), Median(), GeometricMedian()], ids=repr)
@pytest.mark.parametrize("number_type", [int, np.uint8])
def test_the_center_of_numbers_is_a_number(centroid, number_type):
    center = centroid([number_type(10), number_type(250), number_type(130)])
    assert isinstance(center, float)
    assert center == 130


def test_terms_does_not_copy_a_float_matrix():
    matrix = np.ones((3, 2), np.float32)
    assert Mean().terms(matrix) is matrix


def test_sparse_rows_have_a_dense_mean():
    assert Mean()(sparse.csr_matrix([[0, 2], [4, 0]])).tolist() == [2, 1]


@pytest.mark.parametrize("distance", [Haversine(), by(len, Euclidean())])
def test_coordinates_and_keyed_items_have_no_plain_mean(distance):
    with pytest.raises(ValueError, match="Mean cannot"):
        Mean().bind(distance, 2)
