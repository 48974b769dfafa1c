"""The costs of chosen items at centers, with an offset for each center: for size limits."""

import numpy as np

from kmeans.arithmetic.blocks import Rows, concatenate_parts, split_range, split_rows, take_optional
from kmeans.arithmetic.choices import Choices, choose_columns
from kmeans.backends.chunked.mapper import Mapper
from kmeans.backends.shard import Shard
from kmeans.backends.state import Centers
from kmeans.protocols import Floats, Ints

_CACHE_ENTRIES = 1 << 17
_MAX_JOINED_ENTRIES = 1 << 21  # A larger matrix is filled in blocks, so it is never held twice.


def find_cheapest(
    mapper: Mapper,
    indices: Ints,
    centers: Centers,
    factors: Floats | None,
    offsets: Floats,
    labels: Ints | None,
) -> Choices:
    """`Backend.find_cheapest`, for at least one item."""
    jobs = []
    for partition, rows, span in _split_indices(mapper, _find_cheapest, indices, len(centers)):
        chunk_labels = None if labels is None else labels[span]
        jobs.append((span, (partition, rows, take_optional(factors, span), chunk_labels)))
    packed = _allocate_choices(len(indices))
    shard = mapper.source.shard.encode_centers(centers)
    mapper.map_into(_find_cheapest, packed, jobs, shard, offsets, calls=len(indices) * len(centers))
    return _unpack_choices(packed)


def compute_cost_matrix(
    mapper: Mapper, indices: Ints, centers: Centers, factors: Floats | None
) -> Floats:
    """`Backend.compute_cost_matrix`: exactly the costs that `find_cheapest` compares."""
    k = len(centers)
    shard = mapper.source.shard.encode_centers(centers)

    def compute_block(block: slice) -> Floats:
        jobs = [
            (partition, rows, take_optional(take_optional(factors, block), span))
            for partition, rows, span in _split_indices(mapper, _compute_costs, indices[block], k)
        ]
        return concatenate_parts(
            mapper.map(_compute_costs, jobs, shard, calls=len(indices[block]) * k)
        )

    first_block, *other_blocks = split_rows(len(indices), k, _MAX_JOINED_ENTRIES)
    matrix = compute_block(first_block)
    if other_blocks:
        matrix = np.pad(matrix, [(0, len(indices) - len(matrix)), (0, 0)])
    for block in other_blocks:
        matrix[block] = compute_block(block)
    return matrix


def _split_indices(
    mapper: Mapper, task: object, indices: Ints, k: int
) -> list[tuple[int, Ints, slice]]:
    """Chunks of ascending indices: the partition, its rows, and the span of ``indices``."""
    chunk_size = mapper.get_chunk_size(task, len(indices), k)
    chunks = []
    for partition, _, partition_span in mapper.split_items(mapper.item_count):
        start, stop = indices.searchsorted([partition_span.start, partition_span.stop]).tolist()
        for run in split_range(stop - start, chunk_size):
            span = slice(start + run.start, start + run.stop)
            chunks.append((partition, indices[span] - partition_span.start, span))
    return chunks


def _compute_costs(shard: Shard, rows: Ints, factors: Floats | None, centers: Shard) -> Floats:
    is_contiguous = rows[-1] - rows[0] < len(rows)
    selection: Rows = slice(int(rows[0]), int(rows[-1]) + 1) if is_contiguous else rows
    costs = shard.objective.reduced_to_costs(shard.compute_pairwise(selection, centers))
    return costs if factors is None else costs * factors[:, None]


def _find_cheapest(
    shard: Shard,
    rows: Ints,
    factors: Floats | None,
    labels: Ints | None,
    packed: Floats | None,
    centers: Shard,
    offsets: Floats,
) -> Floats:
    packed = _allocate_choices(len(rows)) if packed is None else packed
    fields = _unpack_choices(packed)
    is_compiled = shard.objective.fold is not None
    for block in split_rows(len(rows), len(centers), _CACHE_ENTRIES):
        costs = _compute_costs(shard, rows[block], take_optional(factors, block), centers)
        block_labels = None if labels is None else labels[block]
        choices = choose_columns(costs, offsets, block_labels, is_compiled)
        for field, values in zip(fields, choices, strict=True):
            field[block] = values
    return packed


def _allocate_choices(row_count: int) -> Floats:
    """One array for all fields of `Choices`. Threads fill it in place, which saves a join."""
    return np.empty((row_count, len(Choices._fields)), order="F")


def _unpack_choices(packed: Floats) -> Choices:
    labels, others, adjusted_costs, margins = packed.T
    return Choices(labels.view(np.int64), others.view(np.int64), adjusted_costs, margins)
