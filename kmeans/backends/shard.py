"""`Shard`: the arithmetic on one kind of data, for one chunk at a time.

A new kind of data implements `take_rows`, `encode_centers`, `compute_pairwise` and
`compute_paired`. The other methods derive from those, and are overridden only for speed or for
floating-point precision. Shards return *reduced* distances, which `Objective` converts.
"""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kmeans.arithmetic.blocks import Rows, concatenate_parts, count_rows, split_rows, to_indices
from kmeans.arithmetic.selection import find_two_smallest
from kmeans.backends.state import Centers
from kmeans.backends.sums import Moves, PartialSums, Summation, sum_moves
from kmeans.capabilities.objective import Objective
from kmeans.data.items import copy_centers
from kmeans.errors import FunctionError, format_value, get_name
from kmeans.kernels.deferral import try_fast_path
from kmeans.protocols import Batch, Floats, Ints, R, as_sequence

Precision: TypeAlias = np.dtype[Any] | None
"""The float type that a shard computes in, if that depends on the values."""

_derived_lock = threading.Lock()
_MIN_COMPILED_ENTRIES = 1 << 13
_SAVED_ROW_SECONDS = 1e-7
_BLOCK_ENTRIES = 1 << 17  # A temporary distance matrix of this size fits in the CPU cache.


class Captures(NamedTuple):
    """The items that each candidate seed would capture, in CSR layout."""

    boundaries: Ints
    """Candidate c has the entries ``boundaries[c]:boundaries[c + 1]``.

    A matrix has such a row for each of several consecutive ranges of items.
    """
    rows: Ints
    """Ascending for each candidate."""
    reduced: Floats

    def compact(self) -> "Captures":
        """Remove the unused entries that follow those of each row of the boundaries."""
        starts = self.boundaries[:, 0]
        sizes = self.boundaries[:, -1] - starts
        spans = list(map(slice, starts.tolist(), (starts + sizes).tolist()))
        rows, reduced = (concatenate_parts([array[span] for span in spans]) for array in self[1:])
        shifts = starts - (sizes.cumsum() - sizes)
        return Captures(self.boundaries - shifts[:, None], rows, reduced)


def join_captures(chunks: list[Captures]) -> Captures:
    """The captures of consecutive ranges of items, with a row of boundaries for each."""
    starts = accumulate([len(chunk.rows) for chunk in chunks], initial=0)
    return Captures(
        np.vstack([chunk.boundaries + start for chunk, start in zip(chunks, starts, strict=False)]),
        concatenate_parts([chunk.rows for chunk in chunks]),
        concatenate_parts([chunk.reduced for chunk in chunks]),
    )


class Shard(ABC):
    """Items or centers, encoded for their distance. It is immutable."""

    name = "items"
    precision: Precision = None
    is_large = False
    """Whether the items are too many to copy, so that searches should run on samples."""
    relative_error = 1e-6
    """With `absolute_error`, a bound on the rounding error of a distance."""
    absolute_error = 0.0
    is_proxy = False
    """Whether it forwards its calls to workers itself, and so must stay in this process."""
    is_batch_invariant = True
    """Whether a pair's distance is bit-identical, whichever pairs are computed with it."""
    has_fixed_chunks = False
    """Whether an assignment must use the same chunks in every pass."""
    min_job_seconds = 250e-6
    """The work that amortizes the overhead of a job."""

    def __init__(
        self, objective: Objective, items: NDArray[Any], item_indices: Ints | int = 0
    ) -> None:
        self.objective = objective
        self.items = items
        self.item_indices = item_indices
        """For error messages: each row's index in the caller's input, or that of the first."""
        self._derived: dict[object, Any] = {}

    def __len__(self) -> int:
        return int(self.items.shape[0])

    @abstractmethod
    def take_rows(self, rows: Ints) -> "Shard":
        """A shard of some of the rows."""

    @abstractmethod
    def encode_centers(self, centers: Centers) -> "Shard":
        """A shard of ``centers``, encoded for comparison with these items."""

    @abstractmethod
    def compute_pairwise(self, rows: Rows, centers: Any, out: Floats | None = None) -> Floats:
        """The matrix from ``rows`` to a result of `encode_centers` or `take_rows`.

        It may write to ``out`` and return that.
        """

    @abstractmethod
    def compute_paired(self, rows: Rows, centers: Any, columns: Ints) -> Floats:
        """The reduced distance from each of ``rows`` to the center that ``columns`` names."""

    def find_nearest(self, rows: Rows, centers: Any) -> tuple[Ints, Floats, Floats]:
        """Each row's nearest center, the lowest of ties, and its two smallest roots."""
        rows = to_indices(rows)
        labels = np.empty(len(rows), np.int32)
        smallest = np.empty((2, len(rows)))
        for block in split_rows(len(rows), len(centers), _BLOCK_ENTRIES):
            matrix = self.compute_pairwise(rows[block], centers)
            find = partial(find_two_smallest, matrix)
            result = None
            if matrix.size > _MIN_COMPILED_ENTRIES:  # NumPy is slow on short rows.
                seconds = len(matrix) * _SAVED_ROW_SECONDS
                result = try_fast_path("two smallest", seconds, partial(find, compiled=True))
            (labels[block], _), smallest[:, block] = result or find()
        first, second = self.objective.compute_roots(smallest)
        return labels, first, second

    def find_top_k(self, rows: slice, centers: Any, neighbor_count: int) -> tuple[Ints, Floats]:
        """Each row's nearest centers, nearest first, and their reduced distances."""
        labels = []
        reduced = []
        last = neighbor_count - 1
        for block in split_rows(count_rows(rows), len(centers), _BLOCK_ENTRIES):
            matrix = self.compute_pairwise(to_indices(rows)[block], centers)
            indices, columns = np.nonzero(matrix <= np.partition(matrix, last)[:, last, None])
            order = np.lexsort((matrix[indices, columns], indices))
            starts = indices.searchsorted(np.arange(len(matrix)))
            selected = order[starts[:, None] + np.arange(neighbor_count)]
            labels.append(columns[selected].astype(np.int32))
            reduced.append(matrix[indices[selected], columns[selected]])
        return np.concatenate(labels), np.concatenate(reduced)

    def query(self, items: NDArray[Any], neighbor_count: int) -> tuple[Ints, Floats] | None:
        """See `CenterLayout.query`. This shard holds the centers."""
        return None

    def query_labels(self, items: NDArray[Any]) -> Ints | None:
        """See `CenterLayout.query_labels`."""
        return None

    def predict_labels(self, rows: slice, centers: Any) -> tuple[Ints, float]:
        """The labels, and `compute_magnitude`, which may show that they need more precision."""
        return self.find_nearest(rows, centers)[0], self.compute_magnitude(rows)

    def score_candidates(
        self, rows: slice, labels: Ints, reduced: Floats, candidates: Any, thresholds: Floats | None
    ) -> tuple[Captures, int]:
        """The pairs in which a candidate is no farther than the row's seed, and the call count.

        Row i is ``reduced[i]`` from seed ``labels[i]``. Candidate c may be skipped if that is less
        than ``thresholds[labels[i], c]``.
        """
        matrix, calls = self._compute_pruned(rows, labels, reduced, candidates, thresholds)
        columns, indices = np.divmod(np.flatnonzero((matrix <= reduced[:, None]).T), len(matrix))
        boundaries = columns.searchsorted(np.arange(len(candidates) + 1))
        return Captures(boundaries, indices + rows.start, matrix[indices, columns]), calls

    def compute_partial_sums(
        self, chunk: slice, moves: Moves, labels: Ints, weights: Floats | None, summation: Summation
    ) -> PartialSums:
        """The change in the clusters' sums. ``labels`` and ``weights`` are those of the chunk."""
        terms = self.compute_terms(moves.rows + chunk.start)
        return sum_moves(terms, chunk.start, moves, labels, weights, summation.block_size)

    def compute_terms(self, rows: Rows) -> Floats:
        """The centroid's terms for some rows; no columns if it is not `Mergeable`."""
        row_count = count_rows(rows)
        if self.objective.terms is None or not row_count:
            return np.empty((row_count, 0))
        terms = np.asarray(self.objective.terms(self.get_bag(rows)))
        if terms.ndim != 2 or len(terms) != row_count or terms.dtype.kind not in "biuf":
            raise FunctionError(
                f"{format_value(self.objective.centroid)}.terms returned {terms.dtype} of shape "
                f"{terms.shape} for {row_count} items. It must return one row of numbers for each."
            )
        return terms

    def compute_centroids(self, groups: list[Ints], weights: Floats | None) -> Sequence[Any] | None:
        """The centroid of each group of rows; `None` unless one call computes them faster."""
        return None

    def find_skipped(self, rows: slice) -> NDArray[np.bool_]:
        """A mask of the rows that a `Skipping` distance skips."""
        assert self.objective.skips is not None
        return np.asarray(self.objective.skips(as_sequence(self.items[rows])), bool)

    def get_stored_terms(self) -> Floats | None:
        """The centroid's terms for all rows, if they and the codes need no computation."""
        return None

    def get_bag(self, rows: Rows) -> Sequence[Any]:
        """Some of the items, as an argument for the centroid."""
        # On short rows, `take` is several times faster than indexing.
        is_dense = isinstance(self.items, np.ndarray) and self.items.flags.c_contiguous
        is_taken = is_dense and not isinstance(rows, slice)
        items = self.items.take(to_indices(rows), 0) if is_taken else self.items[rows]
        return as_sequence(items) if self.objective.takes_arrays or items.ndim == 1 else list(items)

    def get_batch(self, rows: Ints) -> Batch | None:
        """Some of the items, as encoded by a batched distance; `None` if they are not encoded."""
        return None

    def get_items(self, rows: Ints) -> Centers:
        """Some of the items, as centers."""
        return copy_centers(self.items[rows])

    def prepare_centers(
        self, centers: Sequence[Any] | NDArray[Any], name: str, rounds: bool
    ) -> tuple[Centers, Precision]:
        """`Backend.prepare_centers`, and the precision that the centers need."""
        return copy_centers(centers), None

    def compute_magnitude(self, rows: slice) -> float:
        """The largest absolute value in some rows. Raises if a value is not finite."""
        return 0.0

    def select_precision(self, magnitude: float) -> Precision:
        """The precision that values of this ``magnitude`` need. Raises if none suffices."""
        return None

    def promote_precision(self, precision: Precision) -> Self:
        """These items in at least that precision."""
        return self

    @property
    def layout_key(self) -> Hashable:
        """Shards of one distance with equal keys can share the results of `encode_centers`."""
        return type(self), self.precision, self.items.shape[1:]

    @property
    def result_type(self) -> np.dtype[Any]:
        """The dtype of its distances."""
        return np.dtype(np.float64)

    @property
    def allows_pruning(self) -> bool:
        """Whether the triangle inequality holds among the rows of all shards that say so."""
        return self.objective.allows_pruning

    @property
    def divides_rows(self) -> bool:
        """Whether its kernels divide any number of rows among the current threads themselves."""
        return False

    def prunes_seeding(self, seed_count: int) -> bool:
        """Whether ``thresholds`` make `score_candidates` faster."""
        return False

    def estimate_row_seconds(self, k: int) -> float | None:
        """The time to compare one row with k centers, if known without a trial."""
        return None

    def get_max_chunk_size(self, k: int) -> int:
        """The most rows that one job may compare with k centers. This bounds its memory."""
        return max(1, (1 << 19) // max(k, 1))

    def get_block_size(self, item_count: int, k: int) -> int:
        """The value of `Summation.block_size`."""
        return -(-item_count // min(max(64, item_count // 512), 256))

    def get_derived(self, build: Callable[[Self], R]) -> R:
        """``build(self)``, computed once for all threads: typically a layout for a kernel."""
        if build not in self._derived:
            with _derived_lock:
                if build not in self._derived:
                    self._derived[build] = build(self)
        derived: R = self._derived[build]
        return derived

    def _compute_pruned(
        self, rows: slice, labels: Ints, reduced: Floats, candidates: Any, thresholds: Floats | None
    ) -> tuple[Floats, int]:
        """A matrix that is exact wherever it is at most ``reduced``, and the call count."""
        matrix = self.compute_pairwise(rows, candidates)
        return matrix, matrix.size

    def _get_item_index(self, row: int) -> int:
        indices = self.item_indices
        return row + indices if isinstance(indices, int) else int(indices[row])

    def _copy(self) -> Self:
        # This runs in every pass, and `copy.copy` is slower, as it uses the pickle protocol.
        copy = object.__new__(type(self))
        copy.__dict__ = self.__dict__ | {"_derived": {}}
        return copy

    def _clone(self, items: NDArray[Any], rows: Ints | None) -> Self:
        """A shard of ``items``, which are these ``rows``, or centers if ``rows`` is `None`."""
        clone = self._copy()
        clone.items = items
        clone.is_large = False
        indices = self.item_indices
        if rows is None:
            clone.name = "centers"
            clone.item_indices = 0
        else:
            clone.item_indices = rows + indices if isinstance(indices, int) else indices[rows]
        return clone

    def _create_error(self, problem: str, row: int, centers: "Shard", column: int) -> FunctionError:
        """The error for one pair. ``problem`` is a predicate, such as "returned nan"."""
        item, center = (
            f"{shard.name}[{shard._get_item_index(index)}] = {format_value(shard.items[index])}"
            for shard, index in ((self, row), (centers, column))
        )
        return FunctionError(
            f"The distance {get_name(self.objective.distance)} {problem} for the item {item} and "
            f"the center {center}. It must return a finite number, 0 or more, for every pair."
        )
