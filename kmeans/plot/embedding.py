"""A 2-D embedding of objects from their distances to a few landmarks."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kmeans.protocols import Floats

# The minimum fraction of the landmarks' variance that a linear projection must explain.
_MIN_EXPLAINED_VARIANCE = 0.5
_DISTANCE_EXPONENT = 3
_NEIGHBOR_COUNT = 6


class Embedding(NamedTuple):
    """``transform`` maps each row of distances from the landmarks to one or two coordinates."""

    transform: Callable[[Floats], Floats]
    name: str


def fit_embedding(landmark_distances: Floats) -> Embedding:
    """The embedding for landmarks at these distances from each other.

    It is landmark scaling (de Silva and Tenenbaum 2004), which is exact for points on a plane.
    Where two dimensions explain too little variance, it preserves only the neighborhoods.
    """
    landmark_distances = (landmark_distances.astype(np.float64) + landmark_distances.T) / 2
    mean_squares = np.square(landmark_distances).mean(axis=0)
    values, vectors = np.linalg.eigh(
        (mean_squares + mean_squares[:, None] - mean_squares.mean() - landmark_distances**2) / 2
    )
    kept = [index for index in (-1, -2)[: len(values)] if values[index] > 1e-6 * abs(values[-1])]
    basis = vectors[:, kept] / np.sqrt(values[kept]) if kept else np.zeros((len(values), 1))

    def project(matrix: Floats) -> Floats:
        return np.asarray((mean_squares - np.square(matrix, dtype=np.float64)) @ basis / 2)

    if values[kept].sum() >= _MIN_EXPLAINED_VARIANCE * values[values > 0].sum() or len(kept) < 2:
        return Embedding(project, "embedding of the distances")
    unit = landmark_distances.mean()
    landmarks = _minimize_stress(
        project(landmark_distances) / unit, (landmark_distances / unit) ** _DISTANCE_EXPONENT
    )
    return Embedding(
        lambda matrix: _interpolate_neighbors(landmarks, matrix / unit),
        "embedding of the neighbourhoods",
    )


def _minimize_stress(points: Floats, target_distances: Floats) -> Floats:
    """Stress majorization (de Leeuw 1977), with the largest weights on short distances."""
    weights = 1 / (target_distances + 0.05)
    np.fill_diagonal(weights, 0)
    inverse = np.linalg.pinv(np.diag(weights.sum(axis=1)) - weights, hermitian=True)
    for _ in range(150):
        lengths = np.hypot(*(column[:, None] - column for column in points.T))
        coefficients = weights * target_distances / np.maximum(lengths, 1e-12)
        points = inverse @ (
            coefficients.sum(axis=1, keepdims=True) * points - coefficients @ points
        )
    return points


def _interpolate_neighbors(landmarks: Floats, matrix: Floats) -> Floats:
    """The weighted mean of each row's nearest landmarks, jittered by its distance to them."""
    nearest = np.argsort(matrix, axis=1, kind="stable")[:, :_NEIGHBOR_COUNT]
    distances = np.take_along_axis(matrix, nearest, axis=1)
    weights = 1 / (distances + 0.01) ** 4
    weights /= weights.sum(axis=1, keepdims=True)
    jitter = np.random.default_rng(0).normal(0, 0.12, (len(matrix), 2)) * distances[:, :1]
    return np.asarray(np.einsum("ij,ijc->ic", weights, landmarks[nearest]) + jitter)
