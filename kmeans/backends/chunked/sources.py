"""Where the items are: in one local shard, or in a shard per partition of a Dask collection."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, cast

import numpy as np

from kmeans.backends.dispatch import create_shard
from kmeans.backends.shard import Precision, Shard
from kmeans.capabilities.objective import Objective
from kmeans.data.items import Items
from kmeans.data.partitions import Partitions, concatenate_items, split_rows_by_partition
from kmeans.errors import import_optional
from kmeans.parallel import Runner, Workers
from kmeans.protocols import Ints

if TYPE_CHECKING:
    from kmeans.parallel.serving import Partitioned

_SAMPLE_SIZE = 256


class Source(Protocol):
    """Items in one or more partitions."""

    shard: Shard
    """The items, or a sample of them, which validates and encodes centers."""
    sizes: Sequence[int]
    """The number of items in each partition."""
    runner: Runner | None
    """The runner that tasks must use, if the items are not in this process."""

    @property
    def shared(self) -> Any:
        """The shared argument of `Runner.map`. A task gets the shard of its job's partition."""

    def take_rows(self, rows: Ints) -> Shard:
        """A local shard of some of the items."""

    def gather_groups(self, groups: Sequence[Ints]) -> tuple[Any, list[tuple[int, Ints]]]:
        """A shared argument in which no group is split, and each group's partition and rows."""

    def promote_precision(self, precision: Precision) -> None:
        """Compute in at least this precision in all later calls."""


class LocalSource:
    """A `Source` in this process."""

    runner: Runner | None = None

    def __init__(self, shard: Shard) -> None:
        self.shard = shard
        self.sizes: Sequence[int] = [len(shard)]

    @property
    def shared(self) -> Shard:
        return self.shard

    def take_rows(self, rows: Ints) -> Shard:
        return self.shard.take_rows(rows)

    def gather_groups(self, groups: Sequence[Ints]) -> tuple[Shard, list[tuple[int, Ints]]]:
        return self.shard, [(0, rows) for rows in groups]

    def promote_precision(self, precision: Precision) -> None:
        self.shard = self.shard.promote_precision(precision)


class DaskSource:
    """A `Source` whose partitions stay on the workers of a Dask cluster."""

    shared: Partitioned[Shard]

    def __init__(self, objective: Objective, items: Partitions, workers: Workers) -> None:
        client = items.get_client(workers.client)
        self._objective = objective
        self._client = cast("Any", client)  # Most of its methods are untyped.
        self._dask = workers.create_dask_runner(client)
        self.runner: Runner | None = self._dask
        read = import_optional("dask", "dask").delayed(items.reader, traverse=False)
        self._futures = self._client.compute([read(partition) for partition in items.parts])
        sizes = self._dask.gather(self._client.map(_count_rows, self._futures))
        self.sizes: Sequence[int] = sizes
        items.metadata.sizes = sizes
        if not sum(sizes):
            raise ValueError("items is empty. Give at least one item.")
        starts = np.cumsum([0, *sizes[:-1]])
        self._starts: Sequence[Ints | int] = starts.tolist()
        # With each partition's first item, the sample has the widest of their dtypes.
        rows = np.arange(_SAMPLE_SIZE) * sum(sizes) // _SAMPLE_SIZE
        rows = np.union1d(rows, starts[np.array(sizes) > 0])
        self.shard = create_shard(objective, self._fetch_rows(rows), rows)
        self.shared = self._create_shared(self._futures, self._starts)

    def take_rows(self, rows: Ints) -> Shard:
        unique_rows, inverse = np.unique(rows, return_inverse=True)
        shard = create_shard(
            self._objective, self._fetch_rows(unique_rows).take_rows(inverse), rows
        )
        return shard.promote_precision(self.shard.precision)

    def gather_groups(
        self, groups: Sequence[Ints]
    ) -> tuple[Partitioned[Shard], list[tuple[int, Ints]]]:
        """Each group, whose rows ascend, is concatenated on one worker."""
        submit = partial(self._client.submit, concatenate_items, pure=False)
        futures = [submit(self._select_rows(rows)) for rows in groups]
        locations = [(index, np.arange(len(rows))) for index, rows in enumerate(groups)]
        return self._create_shared(futures, groups), locations

    def promote_precision(self, precision: Precision) -> None:
        promoted = self.shard.promote_precision(precision)
        if promoted is not self.shard:
            self.shard = promoted
            self.shared = self._create_shared(self._futures, self._starts)

    def _select_rows(self, rows: Ints) -> list[object]:
        submit = partial(self._client.submit, Items.take_rows, pure=False)
        return [
            submit(self._futures[index], subset)
            for index, subset in split_rows_by_partition(rows, self.sizes)
        ]

    def _fetch_rows(self, rows: Ints) -> Items:
        return concatenate_items(self._dask.gather(self._select_rows(rows)))

    def _create_shared(
        self, futures: Sequence[object], item_indices: Sequence[Ints | int]
    ) -> Partitioned[Shard]:
        from kmeans.parallel.serving import Partitioned

        build = partial(_build_shard, self._objective, self.shard.precision, item_indices)
        return Partitioned(futures, build)


def _count_rows(items: Items) -> int:
    return int(items.values.shape[0])


def _build_shard(
    objective: Objective,
    precision: Precision,
    item_indices: Sequence[Ints | int],
    partition: int,
    items: Items,
) -> Shard:
    return create_shard(objective, items, item_indices[partition]).promote_precision(precision)
