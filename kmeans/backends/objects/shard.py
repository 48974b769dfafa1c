"""Calls a distance that has no `Fold` in its fastest form, and validates the results."""

import re
import struct
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product, starmap
from math import isqrt
from types import CoroutineType
from typing import Any, Self, SupportsFloat

import numpy as np
from numpy.typing import NDArray

from kmeans.arithmetic.blocks import Rows, count_rows, slice_if_consecutive, split_rows, to_indices
from kmeans.backends.shard import Shard
from kmeans.backends.state import Centers
from kmeans.backends.sums import Moves, PartialSums, Summation
from kmeans.capabilities.awaiting import await_each
from kmeans.capabilities.objective import Objective
from kmeans.data.items import to_object_array
from kmeans.errors import BadItemError, CacheError, FunctionError, format_value
from kmeans.protocols import Batch, Floats, Ints, R, as_sequence

# A result this far below 0 counts as 0: a typical 1 - cosine gets there by rounding.
_NEGATIVE_TOLERANCE = 1e-6
_LOOKUP_SECONDS = 2e-9
# A job has dozens of NumPy calls, each of which may wait for another thread to release the GIL.
_MIN_THREAD_JOB_SECONDS = 1.5e-3
MAX_BATCH_ENTRIES = 1 << 13
"""Pairs in one call of a slow batched distance: fewer use more workers, more save round trips."""


class ObjectShard(Shard):
    """Arbitrary objects, with their codes if the distance encodes them."""

    def __init__(
        self,
        objective: Objective,
        items: NDArray[Any],
        item_indices: Ints | int = 0,
        table_rows: Sequence[Any] | None = None,
    ) -> None:
        """``table_rows`` are the same items, in a form that the distance encodes faster."""
        super().__init__(objective, items, item_indices)
        self.is_batch_invariant = bool(
            objective.pairwise is None
            or objective.pairs
            or objective.is_cheap
            or objective.is_async  # One job gets all the rows, and divides them by their count.
        )
        self._codes = self._encode_items(table_rows)
        if objective.releases_gil:
            self.min_job_seconds = _MIN_THREAD_JOB_SECONDS

    def take_rows(self, rows: Ints) -> Self:
        is_matrix = self.items.ndim == 2  # Its rows may be far larger than their codes.
        shard = self._clone(self.items[slice_if_consecutive(rows) if is_matrix else rows], rows)
        shard._codes = self.get_batch(rows)
        return shard

    def encode_centers(self, centers: Centers) -> Self:
        shard = self._clone(centers, None)
        shard._codes = shard._encode_items()
        return shard

    def get_batch(self, rows: Ints) -> Batch | None:
        return None if self._codes is None else self._codes[rows]

    def compute_pairwise(
        self, rows: Rows, centers: "ObjectShard", out: Floats | None = None
    ) -> Floats:
        pairwise = self.objective.pairwise
        columns = slice(0, len(centers))
        pairs = to_indices(rows)[:, None], centers, to_indices(columns)
        if pairwise is None:
            items = self._list_items(rows)
            targets = centers._list_items(columns)
            values = self._call_each(lambda f: starmap(f, product(items, targets)), *pairs)
        elif self.objective.is_async:
            spans = split_rows(count_rows(rows), len(centers), MAX_BATCH_ENTRIES)
            blocks = [(to_indices(rows)[span], to_indices(columns)) for span in spans]
            return np.vstack([np.empty((0, len(centers))), *self.compute_blocks(blocks, centers)])
        else:
            batches = self._get_argument(rows), centers._get_argument(None)
            values = self._call_batched((count_rows(rows), len(centers)), pairwise, *batches)
        return self._validate_results(values, *pairs)

    def compute_paired(
        self, rows: Rows, centers: "ObjectShard", columns: Ints, limits: Floats | None = None
    ) -> Floats:
        """A `Paired` distance may return a mere lower bound where that exceeds ``limits``."""
        objective = self.objective
        rows = to_indices(rows)
        if not len(rows):
            return np.empty(0)
        if objective.pairwise is None:
            items = self._list_items(rows)
            targets = centers._list_items(columns)
            values = self._call_each(lambda f: map(f, items, targets), rows, centers, columns)
        elif objective.pairs is not None:
            limits = np.full(len(rows), np.inf) if limits is None else limits
            span = slice(int(rows.min()), int(rows.max()) + 1)
            batches = self._get_argument(span), centers._get_argument(None)
            indices = (rows - span.start).astype(np.int64), columns.astype(np.int64)
            values = self._call_batched(rows.shape, objective.pairs, *batches, *indices, limits)
        else:
            values = np.empty(len(rows))
            order = np.argsort(columns, kind="stable")
            groups = np.split(order, np.flatnonzero(np.diff(columns[order])) + 1)
            blocks = [(rows[group], columns[group[:1]]) for group in groups]
            values[order] = np.concatenate(self.compute_blocks(blocks, centers))[:, 0]
        return self._validate_results(values, rows, centers, columns)

    def find_nearest(self, rows: Rows, centers: "ObjectShard") -> tuple[Ints, Floats, Floats]:
        find = self.objective.find_nearest
        nearest = find(self._codes, to_indices(rows), centers._codes) if find else None
        return nearest or super().find_nearest(rows, centers)

    def compute_centroids(self, groups: list[Ints], weights: Floats | None) -> Sequence[Any] | None:
        compute = self.objective.compute_for_groups
        return compute(self.items, self._codes, groups, weights) if compute else None

    def find_skipped(self, rows: slice) -> NDArray[np.bool_]:
        if not self.objective.compares_records:
            return super().find_skipped(rows)
        return np.asarray(~self._codes[rows].find_present().any(axis=0))

    @property
    def allows_pruning(self) -> bool:
        objective = self.objective
        return objective.allows_pruning or (objective.compares_records and self._codes.is_complete)

    def compute_blocks(
        self, blocks: Sequence[tuple[Ints, Ints]], centers: "ObjectShard"
    ) -> list[Floats]:
        """The matrix for each block of rows and columns, by one call of ``pairwise`` each."""
        pairwise: Any = self.objective.pairwise
        arguments = (
            (self._get_argument(rows), centers._get_argument(columns)) for rows, columns in blocks
        )
        if self.objective.is_async:
            results = [*await_each(starmap(pairwise, arguments))]
        else:
            results = [_call_with_retry(pairwise, *batches) for batches in arguments]
        matrices = []
        for (rows, columns), result in zip(blocks, results, strict=True):
            matrix = self._check_shape((len(rows), len(columns)), result)
            matrices.append(self._validate_results(matrix, rows[:, None], centers, columns))
        return matrices

    def compute_partial_sums(
        self, chunk: slice, moves: Moves, labels: Ints, weights: Floats | None, summation: Summation
    ) -> PartialSums:
        if not (self.objective.is_jitted and self.objective.terms):
            return super().compute_partial_sums(chunk, moves, labels, weights, summation)
        from kmeans.backends.dense.sums import sum_moves

        rows = chunk if len(moves.rows) == len(labels) else moves.rows + chunk.start
        terms = np.require(self.compute_terms(rows), np.float64, ["C", "W"])
        return sum_moves(terms, chunk.start, moves, labels, weights, summation)

    def prunes_seeding(self, seed_count: int) -> bool:
        return self.objective.pairwise is None  # A batched matrix is cheaper than single pairs.

    def estimate_row_seconds(self, k: int) -> float | None:
        return k * _LOOKUP_SECONDS if self.objective.is_stored else None

    def get_block_size(self, item_count: int, k: int) -> int:
        if self.objective.is_jitted and self.objective.is_cheap:
            # Each block is a kernel call, after which the thread waits for the GIL.
            return -(-item_count // min(max(16, item_count // 4096), 256))
        if self.is_batch_invariant:
            return super().get_block_size(item_count, k)
        # Each block is then a job, which must amortize its NumPy calls.
        block_count = 1 + isqrt(item_count * k) // 64
        return min(-(-item_count // block_count), self.get_max_chunk_size(k))

    def _compute_pruned(
        self, rows: slice, labels: Ints, reduced: Floats, candidates: Any, thresholds: Floats | None
    ) -> tuple[Floats, int]:
        objective = self.objective
        matrix = np.full((len(labels), len(candidates)), np.inf)
        if thresholds is not None:
            indices, columns = np.nonzero(thresholds[labels] <= reduced[:, None])
        elif objective.pairs and not (objective.is_metric or objective.is_cheap):
            indices, columns = np.nonzero(matrix)  # The paired form abandons early at the limits.
        else:
            return super()._compute_pruned(rows, labels, reduced, candidates, thresholds)
        matrix[indices, columns] = self.compute_paired(
            indices + rows.start, candidates, columns, reduced[indices]
        )
        return matrix, len(indices)

    def _encode_items(self, table_rows: Sequence[Any] | None = None) -> Any:
        if self.objective.pairwise is None or self.objective.encode is None:
            return None
        try:
            return self.objective.encode(table_rows or as_sequence(self.items))
        except BadItemError as error:
            raise BadItemError(self._get_item_index(error.row), error.problem, self.name) from None

    def _get_argument(self, rows: Rows | None) -> Any:
        """Some rows, or all, as an argument for a batched form."""
        if self._codes is None:
            return as_sequence(self.items if rows is None else self.items[rows])
        return self._codes if rows is None else self._codes[rows]

    def _list_items(self, rows: Rows) -> Sequence[Any]:
        values = self.items
        if values.ndim == 2 and count_rows(rows) > len(values):
            values = to_object_array(values)
        return values[rows].tolist() if values.ndim == 1 else list(values[rows])

    def _call_each(
        self,
        map_pairs: Callable[[Callable[..., SupportsFloat]], Iterator[SupportsFloat]],
        rows: Ints,
        centers: Shard,
        columns: Ints,
    ) -> Floats:
        """Evaluate ``map_pairs(distance)``: one call per pair of ``rows`` and ``columns``."""
        distance = self.objective.distance
        results: list[SupportsFloat] = []
        pairs = np.broadcast(rows, columns)
        resolve = await_each if self.objective.is_async else iter

        def create_error(index: int, problem: str) -> FunctionError:
            row, column = _locate_pair(rows, columns, index)
            return self._create_error(problem, row, centers, column)

        try:
            try:
                results.extend(resolve(map_pairs(distance)))
            except Exception as error:
                if not _is_read_only_error(error):
                    raise
                results.clear()
                results.extend(resolve(map_pairs(partial(_call_with_copies, distance))))
            if len(results) < pairs.size:
                # The iterator swallowed a StopIteration. A second call recovers its traceback.
                row, column = _locate_pair(rows, columns, len(results))
                distance(self.items[row], centers.items[column])
                raise StopIteration
        except CacheError:
            raise
        except Exception as error:
            raise create_error(len(results), f"raised {format_value(error)}") from error
        try:
            packed = struct.Struct(f"{len(results)}d").pack(*results)
        except struct.error:
            index = next(index for index, result in enumerate(results) if not _is_number(result))
            problem = f"returned {format_value(results[index])}"
            for result in results:
                if isinstance(result, CoroutineType):
                    result.close()
                    problem = (
                        "is not an async def function or a partial of one, but returned a coroutine"
                    )
            raise create_error(index, problem) from None
        return np.frombuffer(packed).reshape(pairs.shape).copy()

    def _call_batched(
        self, shape: tuple[int, ...], function: Callable[..., Floats], *arguments: object
    ) -> Floats:
        if self.objective.is_cheap and not self.objective.is_stored:  # It returns a new array.
            return self._check_shape(shape, function(*arguments))
        return self._check_shape(shape, _call_with_retry(function, *arguments))

    def _check_shape(self, shape: tuple[int, ...], result: Floats) -> Floats:
        values = np.asarray(result, np.float64)
        if values.shape != shape:
            raise FunctionError(
                f"A batched form of {format_value(self.objective.distance)} returned the shape "
                f"{values.shape}. It must return {shape}."
            )
        return values

    def _validate_results(
        self, values: Floats, rows: Ints, centers: Shard, columns: Ints
    ) -> Floats:
        if values.size and not (values.min() >= 0 and values.max() < np.inf):
            is_valid = (values >= -_NEGATIVE_TOLERANCE) & (values < np.inf)
            if is_valid.all():
                return np.maximum(values, 0)
            index = int(is_valid.argmin())
            row, column = _locate_pair(rows, columns, index)
            raise self._create_error(f"returned {values.flat[index]}", row, centers, column)
        return values


def _is_read_only_error(error: Exception) -> bool:
    """Whether numba, Cython or NumPy rejected a read-only array. None has a type for that."""
    return re.search("read-?only", str(error)) is not None


def _call_with_retry(function: Callable[..., Floats], *arguments: object) -> Floats:
    """Call a batched form; again with writable arrays, if it rejects read-only ones."""
    try:
        result = function(*arguments)
    except Exception as error:
        if not _is_read_only_error(error):
            raise
        result = _call_with_copies(function, *arguments)
    # A copy, because the result may be the user's own array, and callers write to it.
    return np.array(result, dtype=np.float64)


def _call_with_copies(function: Callable[..., R], *arguments: object) -> R:
    """Pass writable copies of arrays, so that no write can reach the items or the centers."""
    return function(*(each.copy() if isinstance(each, np.ndarray) else each for each in arguments))


def _is_number(result: object) -> bool:
    try:
        struct.pack("d", result)
    except struct.error:
        return False
    return True


def _locate_pair(rows: Ints, columns: Ints, index: int) -> tuple[int, int]:
    """The row and column of the pair with this flat ``index``."""
    rows, columns = np.broadcast_arrays(rows, columns)
    return int(rows.flat[index]), int(columns.flat[index])
