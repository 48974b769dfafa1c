"""Sparse rows under a sum of squared differences. Only the centers are dense."""

from collections.abc import Callable, Sequence
from functools import partial
from math import ceil
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from kmeans.arithmetic.blocks import Rows, concatenate_parts, count_rows, to_indices
from kmeans.backends.dense.shard import DenseShard
from kmeans.backends.shard import Captures, Precision, Shard, join_captures
from kmeans.backends.sparse import csr
from kmeans.backends.sparse.csr import Matrix, get_arrays
from kmeans.backends.state import Centers
from kmeans.backends.sums import TERMS, Moves, PartialSums, Summation, sum_moves
from kmeans.capabilities.objective import Objective
from kmeans.data.items import Items
from kmeans.errors import BadItemError
from kmeans.kernels import sparse as kernels
from kmeans.kernels.jit import get_read_only
from kmeans.kernels.program import Split
from kmeans.kernels.sparse import Csr
from kmeans.kernels.team import ByRow, get_current_team, map_rows
from kmeans.parallel.scope import map_blocks
from kmeans.protocols import Floats, Ints, R

# Approximate times on one core, to size jobs.
_VALUE_SECONDS = 1e-8
_TERM_SECONDS = 4e-10
_SCATTER_SECONDS = 3e-9
_CENTER_VALUE_SECONDS = 1e-9

_MIN_NORM_TOLERANCE = 1e-12  # The rounding error of a long sum of squares.
_MIN_BLOCK_ROWS = 256
_MAX_BLOCK_COUNT = 32


class SparseShard(Shard):
    """The rows of a CSR matrix. They stay sparse when `take_rows` selects them as centers."""

    items: Matrix
    relative_error = 1e-7
    min_job_seconds = 300e-6

    def __init__(self, objective: Objective, matrix: Matrix, item_indices: Ints | int = 0) -> None:
        fold = csr.get_fold(objective)
        super().__init__(objective, csr.canonicalize_matrix(matrix), item_indices)
        csr.check_centroid(objective, self.items)
        try:
            row = csr.find_largest_row(self.items)
            self._codes = csr.encode_matrix(objective, self.items)
        except BadItemError as error:
            raise BadItemError(self._get_item_index(error.row), error.problem) from None
        # Centers are dense, so a dense shard validates, encodes and compares them.
        self._set_dense(DenseShard(objective, fold, Items(self.items[row : row + 1].toarray())))

    def take_rows(self, rows: Ints) -> Self:
        shard = self._clone(self.items[rows], rows)
        shard._codes = shard.items if self._codes is self.items else self._codes[rows]
        return shard

    def encode_centers(self, centers: Centers) -> DenseShard:
        is_native = centers.dtype == self.precision and centers.flags.c_contiguous
        if is_native and self.objective.normalizes_rows:
            # Updated centers have unit length already, and are too wide to normalize again.
            shard = self._dense.wrap_codes(get_read_only(centers))
            tolerance = max(2 * np.finfo(centers.dtype).eps, _MIN_NORM_TOLERANCE)
            if (abs(shard.get_derived(_compute_norms)[0] - 1) <= tolerance).all():
                return shard
        return self._dense.encode_centers(centers)

    def compute_pairwise(
        self, rows: Rows, centers: "DenseShard | SparseShard", out: Floats | None = None
    ) -> Floats:
        rows = _to_int64(rows)
        if isinstance(centers, SparseShard):
            index = centers.get_derived(_build_inverted_index)
            codes = get_arrays(self._codes)
            return kernels.compute_sparse_pairwise(codes, rows, get_arrays(centers._codes), index)
        matrix = np.empty((len(rows), len(centers)))
        self._scan_rows(kernels.fill_pairwise, rows, centers, matrix)
        return matrix

    def find_nearest(
        self, rows: Rows, centers: "DenseShard | SparseShard"
    ) -> tuple[Ints, Floats, Floats]:
        if isinstance(centers, SparseShard):
            indices = to_indices(rows)
            find = partial(super().find_nearest, centers=centers)
            blocks = self._map_blocks(lambda block: find(indices[block]), len(indices), centers)
            labels, first, second = map(concatenate_parts, zip(*blocks, strict=True))
            return labels, first, second
        labels = np.empty(count_rows(rows), np.int32)
        smallest = np.empty((2, len(labels)))
        self._scan_rows(kernels.fill_nearest, rows, centers, labels, *smallest)
        first, second = self.objective.compute_roots(smallest)
        return labels, first, second

    def compute_paired(self, rows: Rows, centers: DenseShard, columns: Ints) -> Floats:
        reduced = np.empty(len(columns))
        inputs = *get_arrays(self._codes), _to_int64(rows), centers.get_codes()
        # In label order, so that each center stays in the cache.
        order = columns.astype(np.min_scalar_type(len(centers))).argsort(kind="stable")
        pairs = centers.get_derived(_compute_norms), columns.astype(np.int32), ByRow(order)
        seconds = len(order) * self.estimate_row_seconds(1)
        map_rows(
            kernels.fill_paired, *inputs, *pairs, reduced, row_count=len(order), seconds=seconds
        )
        return reduced

    def score_candidates(
        self, rows: slice, labels: Ints, reduced: Floats, candidates: Any, thresholds: Floats | None
    ) -> tuple[Captures, int]:
        def score_block(block: slice) -> Captures:
            span = slice(rows.start + block.start, rows.start + block.stop)
            seeds = labels[block], reduced[block]
            return Shard.score_candidates(self, span, *seeds, candidates, None)[0]

        blocks = self._map_blocks(score_block, len(labels), candidates)
        return join_captures(blocks), len(labels) * len(candidates)

    def compute_terms(self, rows: Rows) -> Matrix:
        terms = self.objective.terms
        assert terms is not None
        return self._codes[rows] if terms is self.objective.encode else terms(self.items[rows])

    def compute_partial_sums(
        self, chunk: slice, moves: Moves, labels: Ints, weights: Floats | None, summation: Summation
    ) -> PartialSums:
        """A row of sums is as wide as a center, so the moved rows' sparse terms are returned."""
        if self.objective.terms is None or not len(moves.rows):
            no_terms = np.empty((len(moves.rows), 0))
            return sum_moves(no_terms, chunk.start, moves, labels, weights, summation.block_size)
        items = _to_int64(moves.rows + chunk.start)
        terms = self._get_terms_in_place() if summation.can_defer else None
        rows = np.arange(len(items)) if terms is None else items
        terms = self.compute_terms(items).tocsr() if terms is None else terms
        weights = np.ones(len(items)) if weights is None else weights[moves.rows]
        sources = moves.sources.astype(labels.dtype, copy=False)
        arrays = *get_arrays(terms), rows, items, sources, labels[moves.rows], weights
        seconds = len(items) * self.items.nnz / len(self) * _SCATTER_SECONDS
        return PartialSums(len(items), TERMS + terms.shape[1], partial(_add_moves, arrays, seconds))

    def get_items(self, rows: Ints) -> Centers:
        dense = np.empty((len(rows), self.items.shape[1]), self.items.dtype)
        arrays = *get_arrays(self.items), ByRow(_to_int64(rows)), ByRow(dense)
        seconds = dense.size * _CENTER_VALUE_SECONDS
        map_rows(kernels.fill_dense, *arrays, row_count=len(rows), seconds=seconds)
        if self.objective.uses_matrices:
            return np.asarray(dense, self.precision)
        return self.prepare_centers(dense, "centers", rounds=True)[0]

    def prepare_centers(
        self, centers: Sequence[Any] | NDArray[Any], name: str, rounds: bool
    ) -> tuple[Centers, Precision]:
        return self._dense.prepare_centers(centers, name, rounds)

    def compute_magnitude(self, rows: slice) -> float:
        return self._dense.compute_magnitude(slice(0, 1))

    def select_precision(self, magnitude: float) -> Precision:
        return self._dense.select_precision(magnitude)

    def promote_precision(self, precision: Precision) -> Self:
        dense = self._dense.promote_precision(precision)
        if dense is self._dense:
            return self
        shard = self._copy()
        shard._set_dense(dense)
        return shard

    def estimate_row_seconds(self, k: int) -> float:
        return float((4 + self.items.nnz / len(self)) * (_VALUE_SECONDS + k * _TERM_SECONDS))

    @property
    def divides_rows(self) -> bool:
        return True

    def _get_terms_in_place(self) -> Matrix | None:
        """The centroid's terms for all rows, if they need no computation."""
        if self.objective.terms is self.objective.encode:
            return self._codes
        return self.items if self.objective.is_separable else None

    def _map_blocks(self, task: Callable[[slice], R], row_count: int, centers: Shard) -> list[R]:
        """Run a task that compares a block of rows with all centers, on the current threads."""
        block_size = max(_MIN_BLOCK_ROWS, row_count // _MAX_BLOCK_COUNT)
        block_size = min(block_size, self.get_max_chunk_size(len(centers)))
        seconds = row_count * self.estimate_row_seconds(len(centers))
        return map_blocks(task, row_count, block_size, seconds)

    def _scan_rows(
        self, kernel: Callable[..., None], rows: Rows, centers: DenseShard, *outputs: NDArray[Any]
    ) -> None:
        """Compare ``rows`` with all centers, by a kernel that fills a row of each output."""
        row_count = count_rows(rows)
        layout = centers.get_derived(_transpose_codes), centers.get_derived(_compute_norms)
        arguments = *get_arrays(self._codes), ByRow(_to_int64(rows)), *layout, *map(ByRow, outputs)
        seconds = row_count * self.estimate_row_seconds(len(centers))
        map_rows(kernel, *arguments, row_count=row_count, seconds=seconds)

    def _set_dense(self, dense: DenseShard) -> None:
        self._dense = dense
        self.precision = dense.precision
        self.absolute_error = dense.absolute_error


def _to_int64(rows: Rows) -> Ints:
    return np.require(to_indices(rows), np.int64, ["C", "W"])


def _add_moves(arrays: tuple[NDArray[Any], ...], seconds: float, sums: Floats) -> None:
    team = get_current_team()
    step = ceil(len(sums) / team.count_jobs(seconds, jobs_per_thread=4))
    call = kernels.move_rows, *arrays, Split(sums, step), Split(0, step)
    team.run_phase(ceil(len(sums) / step), call, seconds=seconds)


def _transpose_codes(centers: DenseShard) -> Floats:
    codes = centers.get_codes()
    transposed = np.empty(codes.shape[::-1], codes.dtype)
    team = get_current_team()
    seconds = codes.size * _CENTER_VALUE_SECONDS
    step = team.get_job_size(len(transposed), seconds, 64)
    call = kernels.transpose_centers, codes, Split(0, step), Split(transposed, step)
    team.run_phase(ceil(len(transposed) / step), call, seconds=seconds)
    return transposed


def _compute_norms(centers: DenseShard) -> Floats:
    """A 2 × k array: each center's squared norm, and the rounding error of that sum."""
    codes = centers.get_codes()
    norms = np.empty((2, len(codes)))
    arguments = ByRow(codes), ByRow(norms[0]), ByRow(norms[1])
    seconds = codes.size * _CENTER_VALUE_SECONDS
    map_rows(kernels.fill_squared_norms, *arguments, row_count=len(codes), seconds=seconds)
    return norms


def _build_inverted_index(centers: SparseShard) -> Csr:
    """For each column, the centers with a stored value in it."""
    return get_arrays(centers._codes.tocsc())
