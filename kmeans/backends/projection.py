"""An exact filter for range searches among long Euclidean vectors.

Projection onto orthonormal directions shortens every distance, so a center that is beyond the
radius in a few principal components is beyond it in all. A small radius needs few components.
"""

from math import dist, sqrt

import numpy as np

from kmeans.arithmetic.blocks import split_range
from kmeans.backends.base import Backend
from kmeans.backends.chunked.distances import ChunkedItems
from kmeans.backends.dense.quantizer import Int16Quantizer
from kmeans.backends.dense.shard import DenseShard
from kmeans.capabilities.objective import Objective
from kmeans.data.items import Items
from kmeans.kernels.jit import get_read_only
from kmeans.kernels.pairwise import find_nearest
from kmeans.kernels.panels import make_panels
from kmeans.kernels.projection import project_to_unit_ball
from kmeans.kernels.quantized import count_words
from kmeans.kernels.simd.processor import PAIR_PRODUCTS
from kmeans.protocols import Floats, Fold, Ints

_EUCLIDEAN_FOLD = Fold(lambda item, center: (item - center) ** 2, root=2)
_GROUP_SIZE = 256  # Items that share one list of candidates.
_SAMPLE_SIZE = 1024
_COMPONENT_COUNTS = (16, 24, 32, 48, 64, 96, 128)
_TILE_SIZE = 1 << 15
_MEMORY_FRACTION = 0.6
# The time for a pair, in units of one int16 component.
_PAIR_COST = 12
_EXACT_COLUMN_COST = 5


class ProjectionFilter:
    """The centers' components along ``basis``, as int16. Most must lie within the unit ball."""

    group_size = _GROUP_SIZE

    def __init__(self, shard: DenseShard, origin: Floats, basis: Floats, radius: float) -> None:
        self._shard = shard
        self._origin = origin
        self._axes = np.ascontiguousarray(basis.T)
        zeros = np.zeros((1, basis.shape[1]), np.float32)
        layout = DenseShard(Objective(dist), _EUCLIDEAN_FOLD, Items(zeros))
        self._quantizer = Int16Quantizer(layout, zeros[0], 1.01)
        # Either vector is rounded by half a step in each component, and in its squared norm.
        self._limit = radius * self._quantizer.distance_scale + sqrt(basis.shape[1]) + 2
        self._centers = np.empty((len(shard), self._quantizer.feature_count), np.float32)
        self._center_count = 0

    def add_centers(self, rows: Ints) -> None:
        """Append some of the items to the centers."""
        for span in split_range(len(rows), _GROUP_SIZE):
            quantized = self._quantizer.quantize_items(self._project_rows(rows[span])).rows
            self._centers[self._center_count :][: len(quantized)] = quantized
            self._center_count += len(quantized)

    def select_candidates(self, rows: Ints, first: int) -> Ints:
        """The centers from index ``first`` on that may be within the radius of any of ``rows``."""
        # The roles are reversed: the scan finds the nearest row for each center.
        panels = make_panels(self._quantizer.quantize_centers(self._project_rows(rows)).rows)
        centers = get_read_only(self._centers[first : self._center_count])
        is_candidate = [
            find_nearest(self._quantizer.formula, centers[tile], panels)[1] <= self._limit
            for tile in split_range(len(centers), _TILE_SIZE)
        ]
        return first + np.flatnonzero(np.concatenate(is_candidate))

    def _project_rows(self, rows: Ints) -> Floats:
        # Projection onto the unit ball shortens distances too, and keeps outliers in range.
        vectors = project_to_unit_ball(self._shard.get_codes(rows), self._origin, self._axes)
        return get_read_only(vectors)


def get_dense_shard(backend: Backend) -> DenseShard | None:
    """The items, if they are dense rows in this process with no missing values to skip."""
    if not isinstance(backend, ChunkedItems) or backend.source.runner is not None:
        return None
    shard = backend.shard
    return shard if isinstance(shard, DenseShard) and not shard.skips_missing else None


def create_filter(backend: Backend, center_rows: Ints, radius: float) -> ProjectionFilter | None:
    """The fastest filter that fits in memory; `None` if none applies, or saves time."""
    shard = get_dense_shard(backend)
    if shard is None or not (PAIR_PRODUCTS and shard.formula.is_euclidean):
        return None
    max_bytes = _MEMORY_FRACTION * backend.resources.memory / len(shard)
    counts = [
        count
        for count in _COMPONENT_COUNTS
        if count <= shard.feature_count and 4 * count_words(count) <= max_bytes
    ]
    if not counts:
        return None
    item_rows = _sample_evenly(np.arange(len(shard)))
    items = shard.get_codes(item_rows).astype(np.float64)
    centers = shard.get_codes(_sample_evenly(np.setdiff1d(center_rows, item_rows))).astype(float)
    origin = np.median(items, axis=0)
    centers -= origin
    items -= origin
    basis = _find_principal_axes(np.vstack([centers[::2], items[::2]]), counts[-1])
    centers = centers @ basis
    items = items @ basis
    root = _find_max_root(shard, radius) * (1 + shard.relative_error) + shard.absolute_error
    costs = {
        count: _estimate_cost(items[:, :count], centers[:, :count], root, shard.feature_count)
        for count in counts
    }
    count = min(counts, key=costs.__getitem__)
    max_norm = 2 * float(np.quantile(np.linalg.norm(items[:, :count], axis=1), 0.95)) + root
    if costs[count] > _EXACT_COLUMN_COST * shard.feature_count / 2:
        return None
    center_filter = ProjectionFilter(shard, origin, basis[:, :count] / max_norm, root / max_norm)
    center_filter.add_centers(center_rows)
    return center_filter


def _sample_evenly(rows: Ints) -> Ints:
    return rows[np.arange(_SAMPLE_SIZE) * len(rows) // _SAMPLE_SIZE]


def _find_principal_axes(sample: Floats, count: int) -> Floats:
    """Orthonormal columns, by descending variance: subspace iteration, then a small rotation."""
    # Rows of unit length keep a few outliers from taking the axes.
    sample /= np.maximum(np.linalg.norm(sample, axis=1, keepdims=True), 1e-300)
    basis = sample[:count].T
    for _ in range(2):
        basis = np.linalg.qr(sample.T @ (sample @ basis)).Q
    return np.asarray(basis @ np.linalg.svd(sample @ basis, full_matrices=False).Vh.T)


def _find_max_root(shard: DenseShard, radius: float) -> float:
    """An upper bound on the Euclidean distances for which the fold is within ``radius``."""
    precision = shard.result_type
    exponents = np.arange(np.finfo(precision).minexp // 2, np.finfo(precision).maxexp // 2, 1 / 64)
    roots = np.exp2(exponents).astype(precision)
    with np.errstate(all="ignore"):
        is_beyond = shard.objective.roots_to_distances(roots) > radius
    return float(roots[is_beyond].min(initial=np.inf))


def _estimate_cost(items: Floats, centers: Floats, root: float, feature_count: int) -> float:
    """The time for a pair, with these components of a sample: the filter's, plus the scan's."""
    thresholds = ((centers**2).sum(axis=1) - root**2) / 2
    is_candidate = [
        (group @ centers.T - (group**2).sum(axis=1)[:, None] / 2 >= thresholds).any(axis=0)
        for group in np.split(items, len(items) // _GROUP_SIZE)
    ]
    exact_cost = _EXACT_COLUMN_COST * feature_count * np.mean(is_candidate)
    return float(items.shape[1] + _PAIR_COST + exact_cost)
