"""Helpers for the tests of size constraints and sites."""

import numpy as np


def make_points(count, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(count, 2)) + 5 * rng.choice(3, (count, 1), p=[0.7, 0.2, 0.1])


def sum_cluster_loads(result, loads):
    return np.bincount(result.labels + 1, loads, len(result.centers) + 1)[1:]


def compute_distances(items, centers):
    return np.linalg.norm(np.asarray(items)[:, None] - np.asarray(centers), axis=2)
