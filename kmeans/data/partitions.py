"""The items of a Dask collection, which stay in their partitions until some are asked for."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from kmeans.capabilities.traits import DistanceTraits
from kmeans.data.items import Items, ItemSample
from kmeans.data.vectors import is_sparse, stack_sparse
from kmeans.errors import format_value, import_optional
from kmeans.protocols import Ints, R

if TYPE_CHECKING:
    from distributed import Client

Reader: TypeAlias = Callable[[object], Items]
"""Reads a partition, on its worker, as any other items are read."""

_SAMPLE_SIZE = 1 << 16


@dataclass
class PartitionMetadata:
    """A collection's client and its partitions' sizes: found on first use, and kept for later."""

    client: Client | None = None
    sizes: list[int] = field(default_factory=list)

    def __getstate__(self) -> dict[str, object]:
        return {"client": None, "sizes": self.sizes}  # A connection cannot be pickled.


@dataclass(frozen=True, kw_only=True)
class Partitions(Items):
    """A Dask array, bag or DataFrame. ``parts`` are its partitions in order, each delayed."""

    parts: list[object]
    reader: Reader
    metadata: PartitionMetadata = field(default_factory=PartitionMetadata)

    @classmethod
    def from_collection(cls, items: Any, reader: Reader) -> Partitions:
        """The partitions of a Dask collection, of which nothing is computed yet."""
        if not hasattr(type(items), "to_delayed") or getattr(items, "ndim", 1) == 0:
            raise TypeError(
                f"items is {format_value(items)}, which has no partitions. "
                "Pass a Dask array, bag or DataFrame, or compute it first."
            )
        parts = items.to_delayed()
        if isinstance(parts, np.ndarray):  # A grid of blocks, which may also split the columns.
            concatenate = import_optional("dask", "dask").delayed(_concatenate_blocks)
            rows = (parts[index : index + 1] for index in range(len(parts)))
            parts = [row.item() if row.size == 1 else concatenate(row.tolist()) for row in rows]
        names = tuple(items.columns) if hasattr(items, "columns") else None
        return cls(items, names, parts=parts, reader=reader)

    def get_client(self, executor: object = None) -> Client:
        """The executor if it is a Dask client; else the one used before, or the default one."""
        distributed = import_optional("distributed", "dask")
        if isinstance(executor, distributed.Client):
            self.metadata.client = executor
        elif self._get_running_client() is None:
            try:
                self.metadata.client = distributed.get_client()
            except ValueError:
                raise ValueError(
                    "items is a Dask collection, but no Dask client is running. Start one with "
                    "distributed.Client(), pass one as executor=client (for a result, to "
                    "result.predictor.predict), or load the items with .compute()."
                ) from None
        assert self.metadata.client is not None
        return self.metadata.client

    def sample_items(self, executor: object, distance: object = None) -> ItemSample:
        """About 65,536 items, drawn from every partition, and those that the distance asks for."""
        self.get_client(executor)
        rows_per_partition = max(1, _SAMPLE_SIZE // len(self.parts))
        job = rows_per_partition, DistanceTraits(distance).select_extremes
        samples = self._compute(
            _sample_partition, [(index, job) for index in range(len(self.parts))]
        )
        pieces = [piece for piece, rows, _ in samples if len(rows)]
        if not pieces:
            raise ValueError("items is empty. Give at least one item.")
        starts = np.cumsum([0, *(count for _, _, count in samples)])
        rows = np.concatenate([rows + starts[index] for index, (_, rows, _) in enumerate(samples)])
        return ItemSample(
            concatenate_items(pieces).with_column_names(distance), rows, int(starts[-1])
        )

    def get_items(self, rows: Ints) -> list[Any]:
        count = sum(self.metadata.sizes)
        unique_rows, order = np.unique(rows % count, return_inverse=True)
        return self.take_rows(unique_rows).get_items(order) if len(rows) else []

    def take_rows(self, rows: Ints) -> Items:
        return concatenate_items(
            self._compute(Items.take_rows, list(split_rows_by_partition(rows, self.metadata.sizes)))
        )

    def find_row(self, center: object, candidates: Ints) -> int | None:
        """The first of ``candidates`` that equals the center: items come back as copies."""
        jobs = list(split_rows_by_partition(candidates, self.metadata.sizes))
        matches = self._compute(_match_center, [(index, (rows, center)) for index, rows in jobs])
        found = candidates[np.fromiter(chain.from_iterable(matches), bool)]
        return int(found[0]) if len(found) else None

    def _get_running_client(self) -> Client | None:
        client = self.metadata.client
        return client if client is not None and client.status == "running" else None

    def _compute(self, task: Callable[[Items, Any], R], jobs: list[tuple[int, Any]]) -> list[R]:
        """Call ``task(items, job)`` on the cluster, for each partition's number and its job."""
        dask = import_optional("dask", "dask")
        call = dask.delayed(_run_task)
        read = dask.delayed(self.reader, traverse=False)
        results = (
            call(task, read, self.parts[index], dask.delayed(job, traverse=False))
            for index, job in jobs
        )
        return list(dask.compute(*results, scheduler=self._get_running_client()))


def split_rows_by_partition(rows: Ints, sizes: Sequence[int]) -> Iterator[tuple[int, Ints]]:
    """Each partition that has some of these ascending rows, and their indices in it."""
    ends = np.cumsum(sizes)
    for index, partition_rows in enumerate(np.split(rows, rows.searchsorted(ends[:-1]))):
        if len(partition_rows):
            yield index, partition_rows - (ends[index] - sizes[index])


def concatenate_items(pieces: Sequence[Items]) -> Items:
    """The items of one or more pieces, end to end."""
    values = [piece.values for piece in pieces]
    if is_sparse(values[0]):
        return Items(stack_sparse(values))
    return Items(np.concatenate(values), pieces[0].columns, pieces[0].dtypes)


def _concatenate_blocks(blocks: list[Any]) -> object:
    if is_sparse(blocks[0][0]):
        return import_optional("scipy.sparse", "dask").hstack(blocks[0], format="csr")
    return np.block(blocks)


def _run_task(task: Callable[[Items, Any], R], read: Reader, partition: object, job: object) -> R:
    return task(read(partition), job)


def _sample_partition(
    items: Items, job: tuple[int, Callable[..., Sequence[int]] | None]
) -> tuple[Items, Ints, int]:
    """One partition's part of `Partitions.sample_items`: items, their rows, and its size."""
    max_rows, select_extremes = job
    count = items.values.shape[0]
    # A random sample, because a fixed stride would alias with periodic data.
    rows = np.random.default_rng(0).choice(count, min(count, max_rows), replace=False)
    extra = select_extremes(items.as_sequence()) if select_extremes and count > max_rows else ()
    rows = np.union1d(rows, np.array(extra, np.intp))
    return items.take_rows(rows), rows, count


def _match_center(items: Items, job: tuple[Ints, object]) -> list[bool]:
    rows, center = job
    if items.values.ndim == 2:
        match_index = items.take_rows(rows).find_row(center, np.arange(0))
        return [index == match_index for index in range(len(rows))]
    return [_are_equal(value, center) for value in items.values[rows]]


def _are_equal(item: object, center: object) -> bool:
    """Whether two objects are equal: by ``==`` if they define it, and else by their pickles."""
    if type(item).__eq__ is not object.__eq__:
        with suppress(ValueError):  # Arrays, or something that holds them.
            return bool(item == center)
    from kmeans.parallel.pickling import serialize

    return serialize(item).data == serialize(center).data
