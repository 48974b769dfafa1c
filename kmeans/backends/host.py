"""`HostBackend`: the operations that are the same wherever handles are NumPy arrays."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kmeans.arithmetic.blocks import concatenate_parts, take_optional
from kmeans.arithmetic.sampling import draw_with_replacement, draw_without_replacement
from kmeans.arithmetic.selection import group_by_label
from kmeans.arithmetic.threaded import map_row_blocks, transform_rows
from kmeans.arithmetic.trimming import find_outliers
from kmeans.backends.base import Backend, CenterLayout
from kmeans.backends.state import Centers, Handle, Snapshot
from kmeans.errors import BadItemError
from kmeans.parallel.scope import map_blocks
from kmeans.protocols import Floats, Ints, as_sequence

# A block of rows is grouped within the CPU cache, but costs some Python for each group.
_MIN_GROUPED_ROWS = 1 << 16
_ROWS_PER_GROUP = 512
_GROUPING_SECONDS = 8e-9


def are_indices(given: Ints | Centers) -> bool:
    """Whether an argument is item indices, as opposed to centers."""
    return given.ndim == 1 and given.dtype.kind == "i"


def get_weights(weights: Handle | None) -> Floats | None:
    """The array behind optional weights."""
    return None if weights is None else np.asarray(weights)


def mask_labels(labels: Handle, weights: Handle | None) -> Ints:
    """The labels, with -1 for each item of weight 0."""
    if weights is None:
        return np.asarray(labels)
    # Several times faster than `np.where`, whose branches are unpredictable.
    return np.asarray((np.asarray(labels) + 1) * (np.asarray(weights) > 0) - 1)


class HostBackend(Backend):
    """Base class for back ends whose handles are NumPy arrays in this process."""

    def from_numpy(self, values: NDArray[Any]) -> Handle:
        return values

    def to_numpy(self, values: Handle, indices: Ints | None = None) -> NDArray[Any]:
        return np.asarray(values) if indices is None else np.asarray(values).take(indices)

    def gather(self, values: Handle, indices: Handle) -> Handle:
        return np.asarray(values).take(np.asarray(indices))

    def scatter(self, parts: Sequence[tuple[Handle, Handle, int]], fill: int) -> Handle:
        result = np.full(len(self), fill, np.asarray(parts[0][1]).dtype)
        for indices, values, offset in parts:
            result[np.asarray(indices)] = np.asarray(values) + offset
        return result

    def compute_paired(self, centers: Centers | CenterLayout, labels: Handle) -> Handle:
        reduced = self.compute_reduced_paired(centers, np.asarray(labels))
        return transform_rows(self.objective.reduced_to_distances, reduced)

    @abstractmethod
    def compute_reduced_paired(self, centers: Centers | CenterLayout, labels: Ints) -> Floats:
        """`compute_paired`, in reduced distances."""

    def compute_cost(
        self, distances: Handle, weights: Handle | None, power: float | None = None
    ) -> float:
        def sum_block(block: slice) -> float:
            with np.errstate(over="ignore"):
                costs = np.asarray(distances)[block].astype(np.float64)
                costs **= power or self.objective.power
                if weights is not None:
                    costs *= np.asarray(weights)[block]
                return float(costs.sum())

        cost = sum(map_row_blocks(sum_block, len(distances)))
        if not (power or cost < np.inf):
            raise ValueError("The cost overflows. Rescale the items or weights, nearer to 1.")
        return cost

    def compute_item_costs(self, distances: Handle, weights: Handle | None) -> Handle:
        costs = self.objective.compute_costs(np.asarray(distances, np.float64))
        return costs if weights is None else costs * np.asarray(weights)

    def sum_by_cluster(
        self, values: Handle | None, labels: Handle, k: int, weights: Handle | None = None
    ) -> Floats:
        sums = np.bincount(mask_labels(labels, weights) + 1, get_weights(values), k + 1)
        return sums[1:].astype(np.float64)

    def group_by_cluster(
        self, labels: Handle, weights: Handle | None, groups: Ints
    ) -> list[Handle]:
        table = np.append(groups, -1).astype(np.int32)
        group_count = int(groups.max()) + 1

        def group_block(block: slice) -> list[Ints]:
            block_weights = take_optional(get_weights(weights), block)
            group_labels = table.take(mask_labels(np.asarray(labels)[block], block_weights))
            return group_by_label(group_labels, group_count, block.start)

        block_size = max(_MIN_GROUPED_ROWS, _ROWS_PER_GROUP * group_count)
        blocks = map_blocks(group_block, len(labels), block_size, len(labels) * _GROUPING_SECONDS)
        return [concatenate_parts(parts) for parts in zip(*blocks, strict=True)]

    def sample_rows(
        self, scores: Handle | None, count: int, rng: np.random.Generator, *, replace: bool
    ) -> Ints:
        if scores is not None:
            draw = draw_with_replacement if replace else draw_without_replacement
            return draw(np.asarray(scores), count, rng)
        if replace:
            return rng.integers(len(self), size=count)
        return rng.choice(len(self), min(count, len(self)), replace=False)

    def select_farthest(self, distances: Handle, weights: Handle | None, count: int) -> Ints:
        values = np.asarray(distances)
        if weights is not None:
            values = np.where(np.asarray(weights) > 0, values, 0)
        count = min(count, len(values))
        threshold = values.max() if count == 1 else np.partition(values, -count)[-count]
        rows = np.flatnonzero(values >= threshold if threshold > 0 else values > 0)
        return rows[np.argsort(-values[rows], kind="stable")[:count]]

    def select_nearest(self, snapshot: Snapshot) -> Ints:
        distances = np.asarray(snapshot.distances)
        labels = mask_labels(snapshot.labels, snapshot.weights)
        clusters = group_by_label(labels, len(snapshot.centers))
        return np.array([rows[distances[rows].argmin()] for rows in clusters if len(rows)], np.intp)

    def select_exceeding(
        self, snapshot: Snapshot, max_cost: float, max_weight: float, clusters: NDArray[np.bool_]
    ) -> Ints:
        weights = get_weights(snapshot.weights)

        def select_in_block(block: slice) -> Ints:
            distances = np.asarray(snapshot.distances)[block]
            if weights is None:
                max_distance = max_cost ** (1 / self.objective.power)
                is_selected = distances > min(max_distance, np.finfo(distances.dtype).max)
            else:
                is_selected = self.objective.compute_costs(distances) * weights[block] > max_cost
                is_selected |= weights[block] > max_weight
            if clusters.any():
                is_selected |= clusters.take(np.asarray(snapshot.labels)[block])
            if snapshot.outliers is not None:
                is_selected &= ~np.asarray(snapshot.outliers)[block]
            return np.flatnonzero(is_selected) + int(block.start)

        return concatenate_parts(map_row_blocks(select_in_block, len(snapshot.distances)))

    def find_outliers(self, distances: Handle, weights: Handle | None, trim: float) -> Handle:
        return find_outliers(np.asarray(distances), get_weights(weights), trim)

    def _reject_skipped(self, centers: Centers, name: str) -> None:
        """Raise if a `Skipping` distance skips one of the centers."""
        if self.objective.skips is None:
            return
        is_skipped = self.objective.skips(as_sequence(centers))
        if is_skipped.any():
            problem = "is skipped by the distance, so it cannot be a center. Give another."
            raise BadItemError(int(is_skipped.argmax()), problem, name)
