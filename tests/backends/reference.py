"""The input of the conformance suite, and its expected values by brute force."""

import numpy as np

from tests import textbook

POINTS = textbook.make_integer_points(150, width=5, side=5)
"""Small integers are exact in every precision, so ties are the same on every back end."""
POINTS[[40, 90]] = POINTS[7]
ITEM_COUNT = len(POINTS)
DISTANCES = textbook.compute_distance_matrix(POINTS, POINTS)
SEEDS = np.array([3, 7, 20, 55, 101, 149])
K = len(SEEDS)
LABELS = DISTANCES[:, SEEDS].argmin(axis=1)
NEAREST = DISTANCES[:, SEEDS].min(axis=1)
WEIGHTS = np.arange(ITEM_COUNT) % 4 / 2


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)


def to_matrix(centers):
    return np.array(list(centers), float)


def compute_means(labels, weights, clusters=range(K)):
    return np.array([np.average(POINTS, 0, weights * (labels == label)) for label in clusters])


def select_largest(values, count):
    """The indices of the largest values. Ties go to the lowest index."""
    return sorted(range(len(values)), key=lambda index: -values[index])[:count]


def find_outliers(distances, count):
    """The mask of the largest distances. Ties go to the highest index."""
    return np.isin(np.arange(len(distances)), np.argsort(distances, kind="stable")[-count:])
