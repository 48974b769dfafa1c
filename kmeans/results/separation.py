"""Cluster separation, as the depth of the density minimum between neighboring clusters.

The difference of an item's squared distances to two centers is its projection on the line through
them: exactly so for Euclidean vectors, and by analogy for any distance. Two clusters are separate
if the density along that line has a valley between them.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kmeans.protocols import Floats, Ints
from kmeans.results.clustering import Clustering
from kmeans.results.predictor import Predictor
from kmeans.results.traits import compute_quantile

_SAMPLE_SIZE = 2000  # Rows per cluster. It estimates a density to within a few percent.
_NEIGHBOR_COUNT = 4  # Per cluster: those that are most often second nearest to its items.
_DENSITY_STEPS = 4  # Between the two medians. With more, noise would produce minima.


def compute_separations(result: Clustering[Any]) -> Floats:
    """For each cluster, the depth of the shallowest valley to a neighbor; NaN if it has none."""
    centers = result.centers
    distance = result.predictor.distance
    depths = np.full(len(centers), np.nan)
    if len(centers) < 2:
        return depths
    rows, weights = _sample_stratified(result)
    items = result._get_items().take_rows(rows).values
    labels = result.labels[rows]
    nearest = Predictor(centers, distance).nearest(items, 2, workers=result._workers)[0]
    second_labels = np.where(nearest[:, 0] == labels, nearest[:, 1], nearest[:, 0])
    for first, second in _find_neighbor_pairs(labels, second_labels):
        pair_rows = np.flatnonzero((labels == first) | (labels == second))
        predictor = Predictor([centers[first], centers[second]], distance)
        distances = predictor.transform(items[pair_rows], workers=result._workers)
        squares = np.square(distances, dtype=np.float64)
        projections = squares[:, 0] - squares[:, 1]
        depth = _compute_valley_depth(projections, weights[pair_rows], labels[pair_rows] == first)
        depths[[first, second]] = np.fmin(depths[[first, second]], depth)
    return depths


def _sample_stratified(result: Clustering[Any]) -> tuple[Ints, Floats]:
    """Ascending rows from every cluster, with inverse-probability weights."""
    rng = np.random.default_rng(result.seed)
    weights = np.zeros(len(result.labels))
    item_weights = np.ones(len(weights)) if result.weights is None else result.weights
    for members in result.indices:
        rows = members[item_weights[members] > 0]
        if len(rows):
            drawn = rng.choice(rows, min(len(rows), _SAMPLE_SIZE), replace=False)
            weights[drawn] = item_weights[drawn] * len(rows) / len(drawn)
    return np.flatnonzero(weights), weights[weights > 0]


def _find_neighbor_pairs(labels: Ints, second_labels: Ints) -> set[tuple[int, int]]:
    """The pairs of clusters with items to compare, each pair once."""
    present = set(np.unique(labels).tolist())
    pairs = set()
    for label in present:
        counts = np.bincount(second_labels[labels == label])
        for other in np.argsort(-counts, kind="stable")[:_NEIGHBOR_COUNT].tolist():
            if counts[other] and other in present:
                pairs.add((min(label, other), max(label, other)))
    return pairs


def _compute_valley_depth(
    projections: Floats, weights: Floats, is_first: NDArray[np.bool_]
) -> float:
    """1 − the minimum density between two clusters' medians, over that at the sparser median."""
    low, high = (
        compute_quantile(projections[side], weights[side], 0.5) for side in (is_first, ~is_first)
    )
    if not low < high:
        return 0
    steps = (projections - low) / (high - low) * _DENSITY_STEPS
    kernel_values = np.maximum(1 - np.abs(steps - np.arange(_DENSITY_STEPS + 1)[:, None]), 0)
    first, *between, last = (kernel_values * weights).sum(axis=1).tolist()
    min_density = min(between)
    end_density = min(first, last)
    return float(1 - min_density / end_density) if end_density > min_density else 0
