"""Reference implementations that do not use the library, and shared test functions and inputs."""

import math
import statistics
from dataclasses import dataclass

import numpy as np


def absolute_difference(a, b):
    return abs(a - b)


def average(numbers):
    return sum(numbers) / len(numbers)


def euclidean(a, b):
    return math.dist(a, b)


def manhattan(a, b):
    return sum(abs(x - y) for x, y in zip(a, b, strict=True))


def mean(rows):
    return tuple(math.fsum(column) / len(rows) for column in zip(*rows, strict=True))


class WeightedMean:
    """A centroid that takes weights, but is not `Mergeable`."""

    def __call__(self, rows):
        return mean(rows)

    def weighted(self, rows, weights):
        return tuple(np.average(rows, axis=0, weights=weights).tolist())


def median(rows):
    return tuple(float(statistics.median(column)) for column in zip(*rows, strict=True))


@dataclass(frozen=True)
class BatchedMinkowski:
    """A batched Minkowski distance, as a user would write one."""

    p: int = 2
    is_metric: bool = True

    def __call__(self, item, center):
        return self.pairwise([item], [center])[0, 0]

    def pairwise(self, items, centers):
        return compute_distance_matrix(items, centers, self.p)


class PairedMinkowski(BatchedMinkowski):
    """A `Paired` distance that returns the weakest valid bound for each pair above its limit."""

    def pairs(self, items, centers, rows, columns, limits):
        distances = self.pairwise(items, centers)[rows, columns]
        return np.minimum(distances, np.nextafter(limits, np.inf))


def compute_distance_matrix(items, centers, p=2):
    """The matrix of Minkowski distances."""
    items = np.asarray(items, float)
    columns = [(abs(items - center) ** p).sum(axis=1) for center in np.asarray(centers, float)]
    return np.stack(columns, 1) ** (1 / p)


def run_lloyd(items, start, p=2, passes=300):
    """Labels, centers and pass count of k-means (p = 2) or k-medians (p = 1).

    No cluster may become empty.
    """
    items = np.asarray(items)
    centers = np.asarray(start)
    centroid = np.mean if p == 2 else np.median
    labels = compute_distance_matrix(items, centers, p).argmin(axis=1)
    pass_count = 0
    while pass_count < passes:
        clusters = [items[labels == label].astype(float) for label in range(len(centers))]
        assert all(map(len, clusters))
        centers = np.array([centroid(cluster, axis=0) for cluster in clusters], items.dtype)
        previous_labels = labels
        labels = compute_distance_matrix(items, centers, p).argmin(axis=1)
        pass_count += 1
        if (labels == previous_labels).all():
            break
    return labels, centers, pass_count


def make_blobs(count, width=2, k=6, spread=1.0, seed=0):
    """Overlapping Gaussian clusters, which take Lloyd's algorithm many passes."""
    rng = np.random.default_rng(seed)
    means = rng.normal(size=(k, width)) * 3 / width**0.25
    return means[rng.integers(k, size=count)] + spread * rng.normal(size=(count, width))


def make_separated_blobs(side=3, each=30, seed=0):
    """Well-separated clusters on a square grid, and the true label of each item."""
    truth = np.arange(side * side).repeat(each)
    means = 20.0 * np.stack(np.divmod(truth, side), axis=1)
    return means + np.random.default_rng(seed).normal(size=means.shape), truth


def make_integer_points(count, width=2, side=12, seed=0):
    """Integer coordinates, with many duplicates and exact ties."""
    return np.random.default_rng(seed).integers(side, size=(count, width)).astype(float)


def take_distinct_rows(matrix, k):
    """The first k distinct rows."""
    return matrix[np.sort(np.unique(matrix, axis=0, return_index=True)[1])[:k]]


def to_tuples(matrix):
    return list(map(tuple, np.asarray(matrix).tolist()))


def is_same_partition(labels, truth):
    return len(set(zip(labels, truth, strict=True))) == len(set(labels)) == len(set(truth))


def get_result_signature(result):
    """The parts of a result that must not depend on how it was computed."""
    arrays = result.labels, result.distances, np.asarray(result.centers)
    steps = [(step.stage, step.reassigned) for step in result.history]
    return [array.tobytes() for array in arrays], result.cost, result.stop_reason, steps
