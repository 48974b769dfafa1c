"""The complete columns of the cost table that a search holds in memory."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from kmeans.algorithms.medoids.budget import MAX_TABLE_ENTRIES
from kmeans.algorithms.medoids.neighbors import NeighborLists
from kmeans.arithmetic.blocks import split_rows
from kmeans.arithmetic.medoid import CostFunction
from kmeans.protocols import Floats, Ints, ParallelMap

# Entries that one task copies: more reduce scheduling overhead, fewer use more threads.
_TASK_ENTRIES = 1 << 17


@dataclass
class SwapSums:
    """The sums from which the gains of the stored columns follow, kept between scans.

    Attributes:
        blocks: For each block of columns, its first column and the sums.
        labels: The labels that the sums are valid for; empty if they are not valid.
        caps: The same for the items' two capped costs.
        magnitude: The largest total that has entered the sums, which bounds their rounding error.
    """

    blocks: list[tuple[int, Floats]]
    labels: Ints
    caps: Floats
    magnitude: float = 0.0


@dataclass
class ColumnStore:
    """Every item's cost for each of ``sites``.

    Attributes:
        buffer: Items × capacity. Column j holds ``sites[j]``; the remaining columns are unused.
        parallel_map: Runs the copying tasks.
        has_medoids: Whether the medoids are always among ``sites``, so that a swap needs no calls.
        sums: The state of the last scan, until the columns change.
        neighbors: A sparse copy, if that makes a search faster.
    """

    sites: Ints
    buffer: Floats
    parallel_map: ParallelMap
    has_medoids: bool = True
    sums: SwapSums | None = field(default=None, init=False)
    neighbors: NeighborLists | None = field(default=None, init=False)
    _site_columns: Ints | None = field(default=None, init=False)

    @property
    def costs(self) -> Floats:
        """A view of the used columns."""
        return self.buffer[:, : len(self.sites)]

    @cached_property
    def matrix(self) -> Floats:
        """A read-only view of the buffer, so that a caller's matrix needs no other kernels."""
        view = self.buffer.view()
        view.setflags(write=False)
        return view

    @property
    def capacity(self) -> int:
        """The maximum number of columns."""
        return int(self.buffer.shape[1])

    def find_columns(self, sites: Ints) -> Ints:
        """Return the column index of each of ``sites``, all of which must be stored."""
        if self._site_columns is None:
            self._site_columns = np.empty(self.sites.max() + 1, np.int64)
            self._site_columns[self.sites] = np.arange(len(self.sites))
        return self._site_columns[sites]

    def append_columns(self, table: CostFunction, sites: Ints) -> None:
        """Evaluate and store the columns of ``sites``, which must fit in the unused capacity."""
        items = np.arange(len(self.buffer))
        columns = slice(len(self.sites), len(self.sites) + len(sites))
        for rows in split_rows(len(items), len(sites), MAX_TABLE_ENTRIES):
            self._copy_rows(table(items[rows], sites), self.buffer[rows, columns])
        self._set_sites(np.concatenate([self.sites, sites]))

    def fill_symmetric(self, table: CostFunction) -> None:
        """Store all columns of a symmetric table, of which only the upper blocks are evaluated."""
        items = np.arange(len(self.buffer))
        for rows in split_rows(len(items), len(items), MAX_TABLE_ENTRIES):
            costs = table(items[rows], items[rows.start :])
            self._copy_rows(costs, self.buffer[rows, rows.start :])
            self._copy_rows(costs[:, len(costs) :].T, self.buffer[rows.stop :, rows])
        self._set_sites(items)

    def evict_columns(self, count: int, medoids: Ints) -> None:
        """Free ``count`` columns by evicting the oldest ones, but never those of ``medoids``."""
        retained_count = self.capacity - count
        if len(self.sites) > retained_count:
            is_medoid = np.isin(self.sites, medoids)
            columns = np.argsort(is_medoid, kind="stable")[len(self.sites) - retained_count :]
            self._copy_rows(self.buffer, self.buffer[:, :retained_count], columns)
            self._set_sites(self.sites[columns])

    def copy_columns(self, columns: Ints) -> "ColumnStore":
        """Return a new store that holds only ``columns``."""
        buffer = np.empty((len(self.buffer), len(columns)), self.buffer.dtype)
        self._copy_rows(self.buffer, buffer, columns)
        return ColumnStore(self.sites[columns], buffer, self.parallel_map)

    def _set_sites(self, sites: Ints) -> None:
        self.sites = sites
        self.sums = None
        self.neighbors = None
        self._site_columns = None

    def _copy_rows(
        self, source: Floats, target: Floats, columns: Ints | slice = slice(None)
    ) -> None:
        def copy_block(rows: slice) -> None:
            target[rows] = source[rows, columns]  # Along this axis, `take` is slower.

        list(
            self.parallel_map(
                copy_block, split_rows(len(target), target.shape[1] or 1, _TASK_ENTRIES)
            )
        )
