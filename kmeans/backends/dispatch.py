"""Selects the shard for some items, and the assigner for a shard. Imports numba only on demand."""

from kmeans.backends.assigner import Assigner, HamerlyAssigner
from kmeans.backends.objects.bits import specialize_shard
from kmeans.backends.objects.elkan import ElkanAssigner
from kmeans.backends.objects.matrix import BYTES_PER_ENTRY, MatrixAssigner
from kmeans.backends.objects.shard import ObjectShard
from kmeans.backends.shard import Shard
from kmeans.capabilities.objective import Objective
from kmeans.data.items import Items
from kmeans.data.vectors import is_sparse
from kmeans.protocols import Ints


def create_shard(objective: Objective, items: Items, item_indices: Ints | int = 0) -> Shard:
    """The fastest shard that the distance's capabilities allow, for at least one item."""
    if is_sparse(items.values):
        from kmeans.backends.sparse.shard import SparseShard

        return SparseShard(objective, items.values, item_indices)
    if objective.fold is None:
        rows = items.as_sequence() if items.transposed and objective.compares_records else None
        return specialize_shard(ObjectShard(objective, items.values, item_indices, rows))
    from kmeans.backends.dense.shard import DenseShard

    return DenseShard(objective, objective.fold, items, item_indices)


def create_assigner(shard: Shard, item_count: int, k: int, memory: int) -> Assigner:
    """The assigner for k centers and ``item_count`` items of the shard's kind."""
    objective = shard.objective
    if isinstance(shard, ObjectShard):
        can_store = not shard.allows_pruning and item_count * k * BYTES_PER_ENTRY <= memory
        # Elkan's bounds would take longer than the calls that they save. So would a matrix under
        # a mean, which moves nearly every center in every pass.
        if objective.is_cheap or objective.is_stored:
            return MatrixAssigner(k) if can_store and not objective.terms else HamerlyAssigner()
        if can_store and not objective.pairs:
            return MatrixAssigner(k)
        return ElkanAssigner(item_count, k, objective.is_metric, memory)
    from kmeans.backends.dense.assigner import DenseAssigner
    from kmeans.backends.dense.shard import DenseShard

    if isinstance(shard, DenseShard):
        return DenseAssigner(shard, slice(0, len(shard)), item_count, memory)
    return HamerlyAssigner()
