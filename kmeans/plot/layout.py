"""Plot coordinates of items and centers: raw, by PCA, or embedded by their distances."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np

from kmeans.capabilities.traits import VECTOR_KINDS, DistanceTraits
from kmeans.data.vectors import as_matrix, is_sparse, stack_sparse
from kmeans.errors import escape_controls
from kmeans.plot.embedding import fit_embedding
from kmeans.protocols import Floats, Fold, Ints
from kmeans.results.clustering import Clustering
from kmeans.results.predictor import Predictor

_MAX_VALUES = 1 << 22
_LANDMARK_COUNT = 100
_MIN_ROWS_PER_CLUSTER = 10


@dataclass(frozen=True)
class Layout:
    """A sample of a result's items, on a plane or on a line.

    Attributes:
        rows: The sample's indices among the items, shuffled so that no cluster hides another.
        items: The sample, in a form that ``predict`` takes.
        points: The sample's coordinates, in one column or two.
        project_centers: Computes the coordinates of centers.
        names: A name for each coordinate.
        has_equal_aspect: Whether lengths along the two coordinates can be compared.
    """

    rows: Ints
    items: Any
    points: Floats
    project_centers: Callable[[Sequence[Any]], Floats]
    names: Sequence[str]
    has_equal_aspect: bool = True


def compute_layout(result: Clustering[Any], max_count: int) -> Layout:
    """The layout of at most about ``max_count`` items: fewer if wide, a tenth if objects."""
    result._get_items()  # Raises here, where the error is not suppressed.
    rng = np.random.default_rng(result.seed)
    feature_count = _get_feature_count(result)
    if feature_count:
        rows = _sample_unskipped_rows(
            result, min(max_count, max(1000, _MAX_VALUES // feature_count)), rng
        )
        # A user's own distance may allow missing values, or uneven lengths.
        with suppress(ValueError):
            return _layout_vectors(result, rows, rng)
    return _layout_objects(result, _sample_unskipped_rows(result, max_count // 10, rng))


def sample_rows(result: Clustering[Any], max_count: int, rng: np.random.Generator) -> Ints:
    """At most about ``max_count`` row indices, shuffled, with some of every cluster."""
    row_count = len(result.labels)
    if row_count <= max_count:
        return rng.permutation(row_count)
    # A uniform sample alone would miss small clusters and rare outliers.
    min_count = max(1, min(_MIN_ROWS_PER_CLUSTER, max_count // len(result.sizes)))
    groups = [(rows, min_count) for rows in result.indices]
    groups.append((np.flatnonzero(result.labels < 0), max_count // 100))
    parts = [rng.choice(rows, min(size, len(rows)), replace=False) for rows, size in groups]
    parts.append(rng.choice(row_count, max_count, replace=False))
    return rng.permutation(np.unique(np.concatenate(parts)))


def _sample_unskipped_rows(
    result: Clustering[Any], max_count: int, rng: np.random.Generator
) -> Ints:
    """`sample_rows` without the items that the distance skips."""
    rows = sample_rows(result, max_count, rng)
    if DistanceTraits(result.predictor.distance).skips is None:
        return rows
    return np.asarray(rows[(result.labels[rows] >= 0) | (result.distances[rows] > 0)])


def predict_sample_labels(result: Clustering[Any], layout: Layout, centers: Sequence[Any]) -> Ints:
    """The nearest of these centers to each item of the sample."""
    distance = result._caching_distance or result.predictor.distance
    if DistanceTraits(distance).is_plain:
        return np.asarray(result._compute_pairwise(layout.items, centers).argmin(axis=1))
    return np.asarray(Predictor(centers, distance).predict(layout.items, workers=result._workers))


def _get_feature_count(result: Clustering[Any]) -> int:
    """How many coordinates the items have; 0 if their numbers, if any, are not coordinates."""
    traits = DistanceTraits(result.predictor.distance)
    center = result.centers[0]
    if traits.kind not in (None, *VECTOR_KINDS):
        return 0
    try:
        feature_count = int(as_matrix([center]).shape[1])
    except ValueError:
        return 0
    # Under a plain function, a scalar may be an identifier.
    return feature_count if feature_count > 1 or traits.fold else 0


def _to_finite_matrix(items: Sequence[Any]) -> Floats:
    if is_sparse(items[0]):
        return stack_sparse(items)
    matrix = as_matrix(items)
    if not np.isfinite(matrix).all():
        raise ValueError("Only finite vectors can be plotted.")
    return matrix


def _layout_vectors(result: Clustering[Any], rows: Ints, rng: np.random.Generator) -> Layout:
    """Vectors of one or two coordinates as they are, and longer ones by PCA."""
    sample = result.take(rows)
    traits = DistanceTraits(result.predictor.distance)
    matrix = _to_finite_matrix(sample)
    kind = traits.kind
    items = matrix if traits.fold else sample
    feature_count = matrix.shape[1]
    if feature_count <= 2:
        dense = matrix @ np.eye(feature_count)  # Whether it was sparse or not.
        order = [1, 0] if kind == "places" else list(range(feature_count))
        unnamed = ("latitude", "longitude") if kind == "places" else ("column 0", "column 1")
        names = [
            escape_controls(str((result.predictor.columns or unnamed)[index])) for index in order
        ]
        spans = np.ptp(dense, axis=0)
        has_similar_ranges = bool(spans.max() <= 4 * spans.min())

        def select_columns(centers: Sequence[Any]) -> Floats:
            return _to_finite_matrix(centers)[:, order]

        return Layout(rows, items, dense[:, order], select_columns, names, has_similar_ranges)

    matrix = _apply_column_weights(matrix, traits.fold)
    scales = (
        1 / np.sqrt(_compute_squared_norms(matrix))
        if kind == "directions"
        else np.ones((len(rows), 1))
    )
    mean, basis, fractions = _compute_principal_axes(matrix, scales, rng)

    def project_centers(centers: Sequence[Any]) -> Floats:
        vectors = _apply_column_weights(_to_finite_matrix(centers), traits.fold)
        lengths = _compute_center_scales(matrix, scales, vectors) if kind == "directions" else 1
        return np.asarray((vectors @ basis) * lengths - mean @ basis)

    names = [
        f"principal component {index + 1} ({fractions[index]:.0%} of the variance)"
        for index in (0, 1)
    ]
    return Layout(rows, items, (matrix @ basis) * scales - mean @ basis, project_centers, names)


def _apply_column_weights(vectors: Any, fold: Fold | None) -> Floats:
    """The vectors with each column scaled as in the distance."""
    if fold is not None and fold.weights is not None:
        units = np.array(fold.weights) ** (1 / fold.root)
        vectors = vectors.multiply(units).tocsr() if is_sparse(vectors) else vectors * units
    return cast("Floats", vectors)


def _compute_center_scales(matrix: Floats, scales: Floats, centers: Floats) -> Floats:
    """A factor for each unit center that moves it to the mean of its items.

    The mean of unit vectors is shorter than they are: as long as their mean cosine with it.
    """
    k = centers.shape[0]
    to_unit = 1 / np.sqrt(_compute_squared_norms(centers))
    products = matrix @ centers.T
    cosines = (products @ np.eye(k) if is_sparse(products) else products) * scales * to_unit.T
    labels = cosines.argmax(axis=1)
    sizes = np.maximum(np.bincount(labels, minlength=k), 1)
    mean_cosines = np.bincount(labels, cosines.max(axis=1), k) / sizes
    return np.asarray(to_unit * mean_cosines[:, None])


def _compute_squared_norms(vectors: Any) -> Floats:
    """The squared length of each row, dense or sparse, as a column."""
    squares = vectors.multiply(vectors) if is_sparse(vectors) else np.square(vectors, dtype=float)
    return np.asarray(squares.sum(axis=1)).reshape(-1, 1)


def _compute_principal_axes(
    matrix: Floats, scales: Floats, rng: np.random.Generator
) -> tuple[Floats, Floats, Floats]:
    """The mean of the scaled rows, their two main axes, and each one's fraction of the variance.

    Subspace iteration (Halko, Martinsson and Tropp 2011) needs only products with the matrix, so
    sparse rows stay sparse.
    """
    row_count, feature_count = matrix.shape
    matrix = matrix.astype(np.float64)
    mean = (matrix.T @ scales)[:, 0] / row_count
    basis = rng.standard_normal((feature_count, min(feature_count, 12)))
    for _ in range(6):
        scores = (matrix @ basis) * scales - mean @ basis
        product = matrix.T @ (scores * scales) - np.outer(mean, scores.sum(axis=0))
        basis = np.linalg.qr(product)[0]
    scores = (matrix @ basis) * scales - mean @ basis
    variances, rotation = np.linalg.eigh(scores.T @ scores)
    if is_sparse(matrix):
        total = (_compute_squared_norms(matrix) * scales**2).sum() - row_count * (mean @ mean)
    else:
        total = np.square(matrix * scales - mean).sum()
    return mean, basis @ rotation[:, :-3:-1], np.maximum(variances[:-3:-1], 0) / (total or 1)


def _layout_objects(result: Clustering[Any], rows: Ints) -> Layout:
    """Any items, positioned by their distances to a few landmarks."""
    if DistanceTraits(result.predictor.distance).kind == "sites":
        raise ValueError(
            "An embedding needs distances between items, but the distance measures items against "
            "sites. Pass the items' coordinates, as in plot.clusters(result, x, y)."
        )
    items = result.take(rows)
    # With the centers among them, no cluster is without a landmark.
    centers = result.centers[: 2 * _LANDMARK_COUNT]
    landmarks = [*items[:_LANDMARK_COUNT], *centers]
    compute_distances = partial(result._compute_pairwise, centers=landmarks)
    distances = compute_distances(items)
    transform, name = fit_embedding(
        np.vstack([distances[:_LANDMARK_COUNT], compute_distances(centers)])
    )
    points = transform(distances)
    names = [f"{name}, axis {index + 1}" for index in range(points.shape[1])]
    return Layout(rows, items, points, lambda others: transform(compute_distances(others)), names)
