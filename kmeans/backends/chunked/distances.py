"""The data and distance operations of a chunked back end."""

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kmeans.arithmetic.blocks import Rows, concatenate_parts, split_range, take_optional
from kmeans.arithmetic.choices import Choices
from kmeans.backends.base import CenterLayout, Nearest
from kmeans.backends.chunked import costs
from kmeans.backends.chunked.mapper import Mapper, Task
from kmeans.backends.chunked.sources import Source
from kmeans.backends.host import HostBackend, are_indices
from kmeans.backends.resources import Resources
from kmeans.backends.shard import Shard
from kmeans.backends.state import Centers, Handle
from kmeans.backends.sums import PartialSums, Summation, find_moves, sum_moves
from kmeans.data.vectors import is_sparse
from kmeans.protocols import Floats, Ints

_PRECISION_SAMPLE_SIZE = 16
# A sum of values this many times as large as the differences in the data loses those differences.
_MAX_DYNAMIC_RANGE = 1 << 30
_ROUNDING_ERROR = 4 * float(np.finfo(np.float64).eps)


class Origins(NamedTuple):
    """Some columns of the centroid's terms, and for each cluster the values to subtract."""

    columns: Ints
    values: Floats


class ChunkedItems(HostBackend):
    """Maps the methods of a source's shards over chunks, and joins the results."""

    magnitude = np.inf
    """An upper bound on the absolute values in the items; infinite until they are validated."""

    def __init__(self, source: Source, resources: Resources) -> None:
        self.source = source
        self.mapper = Mapper(source, resources)
        self.objective = source.shard.objective
        self.resources = resources
        self.is_local = source.runner is None and not source.shard.is_large

    def __len__(self) -> int:
        return self.mapper.item_count

    @property
    def shard(self) -> Shard:
        """The items; for a Dask collection, a sample."""
        return self.source.shard

    @property
    def feature_count(self) -> float:
        return max(int(self.shard.items.size), 1) / len(self.shard)

    @cached_property
    def offset_columns(self) -> Ints:
        """The columns of the centroid's terms whose plain sums would lose significant digits."""
        row_count = len(self.shard)
        stride = -(-row_count // _PRECISION_SAMPLE_SIZE)
        terms: Any = self.shard.compute_terms(np.arange(0, row_count, stride))
        if terms.dtype == np.float32:  # These are summed in float64.
            return np.arange(0)
        columns = np.unique(terms.indices) if is_sparse(terms) else np.arange(terms.shape[1])
        sample = np.sort(terms[:, columns].toarray() if is_sparse(terms) else terms, axis=0)
        differences = np.subtract(sample[1:], sample[:-1], dtype=np.float64)
        magnitudes = np.abs(sample[[0, -1]]).max(axis=0)
        errors = magnitudes / _MAX_DYNAMIC_RANGE
        # In a column without an offset, values that differ in their last bits were only rounded.
        has_offset = 2 * differences.sum(axis=0) < magnitudes
        min_differences = np.where(has_offset, 0, _ROUNDING_ERROR * np.abs(sample[1:]))
        resolution = differences.min(where=differences > min_differences, initial=np.inf)
        return np.asarray(columns[errors > (resolution if resolution < np.inf else 0)])

    def validate_items(self) -> None:
        """Reject values that are not finite, and widen the precision for very large ones."""
        if self.shard.precision is not None:
            self._set_magnitude(max(self._map_kernel("compute_magnitude", 0)))

    def get_items(self, indices: Ints) -> Centers:
        if self.source.runner is None or not len(indices):
            return self.shard.get_items(indices)
        return self.source.take_rows(indices).get_items(np.arange(len(indices)))

    def prepare_centers(
        self, centers: Sequence[Any] | NDArray[Any], name: str = "centers", rounds: bool = False
    ) -> Centers:
        validated, precision = self.shard.prepare_centers(centers, name, rounds)
        self._reject_skipped(validated, name)
        self.source.promote_precision(precision)
        self.resources.auditor.centers = validated
        return validated

    def layout_centers(self, centers: Centers) -> Shard:
        return self.shard.encode_centers(centers)

    def layout_items(self, indices: Ints) -> Shard:
        return self.source.take_rows(indices)

    def get_layout(self, centers: Centers, cache: dict[Hashable, Any]) -> Shard:
        key = self.shard.layout_key
        if key not in cache:
            validated = self.prepare_centers(centers)
            cache[key] = self.shard.encode_centers(validated)
        layout: Shard = cache[key]
        self.source.promote_precision(layout.precision)
        self.resources.auditor.centers = layout.items
        return layout

    def find_skipped(self) -> NDArray[np.bool_] | None:
        return self._skipped

    def compute_pairwise(
        self, rows: Ints | Centers | None, columns: Ints | Centers | CenterLayout
    ) -> Floats:
        mapper = self.mapper
        centers = self._get_shard(columns)
        k = len(centers)
        if rows is not None and (self.source.runner or not are_indices(rows)):
            reduced = mapper.compute_pairwise(self._get_shard(rows), centers)
            return self.objective.reduced_to_distances(reduced)
        jobs: list[tuple[slice, tuple[int, Rows]]]
        if rows is None:
            jobs = [
                (span, (partition, own))
                for partition, own, span in mapper.plan_chunks(_compute_pairwise, k)
            ]
        else:
            chunk_size = mapper.get_chunk_size(_compute_pairwise, len(rows), k)
            jobs = [(span, (0, rows[span])) for span in split_range(len(rows), chunk_size)]
        matrix = np.empty((len(self if rows is None else rows), k), self.shard.result_type)
        if not jobs:
            return matrix
        return mapper.map_into(_compute_pairwise, matrix, jobs, centers, calls=matrix.size)

    def compute_reduced_paired(self, centers: Centers | CenterLayout, labels: Ints) -> Floats:
        chunks = self.mapper.plan_kernel_chunks(_compute_paired, 1)
        jobs = [(partition, rows, labels[span]) for partition, rows, span in chunks]
        shard = self._get_shard(centers)
        return concatenate_parts(self.mapper.map(_compute_paired, jobs, shard, calls=len(self)))

    def find_nearest(self, centers: Centers | CenterLayout) -> Nearest:
        chunks = self._map_kernel("find_nearest", len(centers), self._get_shard(centers))
        labels, first, second = map(concatenate_parts, zip(*chunks, strict=True))
        return Nearest(
            labels,
            self.objective.roots_to_distances(first),
            self.objective.roots_to_distances(second),
        )

    def find_top_k(self, centers: CenterLayout, neighbor_count: int) -> tuple[Handle, Handle]:
        chunks = self._map_chunks("find_top_k", len(centers), centers, neighbor_count)
        labels, reduced = map(concatenate_parts, zip(*chunks, strict=True))
        return labels, self.objective.reduced_to_distances(reduced)

    def predict_labels(self, centers: CenterLayout) -> Handle:
        shard = self.shard
        chunks = self._map_chunks("predict_labels", len(centers), centers)
        labels, magnitudes = zip(*chunks, strict=True)
        self._set_magnitude(max(magnitudes))
        if self.shard is shard:
            return concatenate_parts(labels)
        # The values needed a wider precision, so those labels may be wrong.
        return self.predict_labels(self.shard.encode_centers(self._get_shard(centers).items))

    def compute_cost_matrix(
        self, indices: Ints, centers: Centers, factors: Floats | None
    ) -> Floats:
        return costs.compute_cost_matrix(self.mapper, indices, centers, factors)

    def find_cheapest(
        self,
        indices: Ints,
        centers: Centers,
        factors: Floats | None,
        offsets: Floats,
        labels: Ints | None,
    ) -> Choices:
        return costs.find_cheapest(self.mapper, indices, centers, factors, offsets, labels)

    def compute_partial_sums(
        self,
        labels: Ints,
        weights: Floats | None,
        k: int,
        previous_labels: Ints | None = None,
        origins: Origins | None = None,
    ) -> list[PartialSums]:
        """The changes to k clusters' sums, from empty clusters or from ``previous_labels``.

        With ``origins``, the sums are of those columns alone, minus each cluster's origin.
        """
        block_size = self.shard.get_block_size(len(self), 1)
        is_kernel = origins is None and self.shard.get_stored_terms() is not None
        plan = self.mapper.plan_kernel_chunks if is_kernel else self.mapper.plan_chunks
        jobs = []
        for partition, rows, span in plan(_compute_partial_sums, 1, block_size):
            previous = None if previous_labels is None else previous_labels[span]
            jobs.append((partition, rows, previous, labels[span], take_optional(weights, span)))
        summation = Summation(k, block_size, self.mapper.runner.in_process)
        return self.mapper.map(_compute_partial_sums, jobs, summation, origins)

    def estimate_pass_seconds(self, k: int) -> float | None:
        row_seconds = self.shard.estimate_row_seconds(k)
        return None if row_seconds is None else len(self) * row_seconds

    @cached_property
    def _skipped(self) -> NDArray[np.bool_] | None:
        if self.objective.skips is None:
            return None
        jobs = [chunk[:2] for chunk in self.mapper.plan_chunks("find_skipped", 1)]
        is_skipped: NDArray[np.bool_] = concatenate_parts(self.mapper.map("find_skipped", jobs))
        return is_skipped if is_skipped.any() else None

    def _set_magnitude(self, magnitude: float) -> None:
        self.source.promote_precision(self.shard.select_precision(magnitude))
        self.magnitude = magnitude

    def _map_chunks(self, task: Task[Any], k: int, *common: object) -> list[Any]:
        """Run a task that compares each item with k centers."""
        jobs = [chunk[:2] for chunk in self.mapper.plan_chunks(task, k)]
        return self.mapper.map(task, jobs, *common, calls=len(self) * k)

    def _map_kernel(self, task: Task[Any], k: int, *common: object) -> list[Any]:
        """`_map_chunks`, for a task that is mostly a kernel."""
        jobs = [chunk[:2] for chunk in self.mapper.plan_kernel_chunks(task, k)]
        return self.mapper.map(task, jobs, *common, calls=len(self) * k)

    def _get_shard(self, given: Ints | Centers | CenterLayout) -> Shard:
        if isinstance(given, np.ndarray):
            if are_indices(given):
                return self.source.take_rows(given)
            return self.layout_centers(given)
        assert isinstance(given, Shard)
        return given


def _compute_pairwise(shard: Shard, rows: Rows, out: Floats | None, centers: Shard) -> Floats:
    matrix = shard.compute_pairwise(rows, centers, out)
    fold = shard.objective.fold
    if fold is not None:  # In place, as the matrix may be most of the memory.
        if fold.root != 1:
            matrix **= 1 / fold.root
        if fold.finish is not None:
            matrix[:] = fold.finish(matrix)
    if out is None or matrix is out:
        return matrix
    out[:] = matrix
    return out


def _compute_paired(shard: Shard, rows: slice, labels: Ints, centers: Shard) -> Floats:
    return shard.compute_paired(rows, centers, labels)


def _compute_partial_sums(
    shard: Shard,
    rows: slice,
    previous_labels: Ints | None,
    labels: Ints,
    weights: Floats | None,
    summation: Summation,
    origins: Origins | None,
) -> PartialSums:
    moves = find_moves(previous_labels, labels)
    if origins is None:
        labels = np.require(labels, np.int32, "W")
        return shard.compute_partial_sums(rows, moves, labels, weights, summation)
    terms: Any = shard.compute_terms(rows)[:, origins.columns]
    terms = (terms.toarray() if is_sparse(terms) else terms) - origins.values[labels]
    return sum_moves(terms, rows.start, moves, labels, weights, summation.block_size)
