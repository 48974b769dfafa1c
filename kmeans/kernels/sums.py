"""Reductions over a chunk's values."""

import numpy as np

from kmeans.kernels.hamerly import MOVED_COUNT
from kmeans.kernels.jit import kernel, signed, unsigned
from kmeans.kernels.rows import prefetch_row
from kmeans.protocols import Floats, Ints

_BATCH_SIZE = 1024


@kernel
def sum_moves(
    job: int,
    range_count: int,
    terms: Floats,
    by_row: int,
    rows: Ints,
    sources: Ints,
    starts: Ints,
    counts: Ints,
    segments_per_block: int,
    segment_rows: int,
    labels: Ints,
    weights: Floats,
    first_row: int,
    clusters: Ints,
    deltas: Floats,
) -> None:
    """Sum the moves of one block of rows, for one of ``range_count`` ranges of clusters.

    This is the compiled form of `kmeans.backends.sums.sum_moves`, which names the columns.
    ``rows`` and ``sources`` are in segments, with ``starts`` and ``counts``. The rows of segment s
    are relative to ``s * segment_rows``. ``terms`` has a row per item if ``by_row``, else a row per
    entry of ``rows``. Empty ``weights`` means unit weights.

    ``clusters[0]`` receives the clusters that changed, and then -1; ``deltas[0]`` their changes.
    """
    feature_count = terms.shape[1]
    range_size = deltas.shape[1]
    block = job // range_count
    first_cluster = job % range_count * range_size
    delta_indices = np.empty(range_size, np.int64)
    for cluster in range(range_size):
        delta_indices[cluster] = -1
    selected = np.empty(_BATCH_SIZE, np.int64)
    count = 0
    prefetch_distance = 2 + 256 // feature_count if by_row and feature_count >= 16 else _BATCH_SIZE
    segment = block * segments_per_block
    segment_end = min(segment + segments_per_block, len(counts))
    position = 0
    while segment < segment_end:
        # Selecting a batch of moves first avoids unpredictable branches and useless prefetches.
        selected_count = 0
        offset = segment * segment_rows
        stop = min(position + _BATCH_SIZE, counts[segment, MOVED_COUNT])
        for index in range(starts[segment] + position, starts[segment] + stop):
            selected[unsigned(selected_count)] = index
            target = labels[unsigned(offset + rows[unsigned(index)])]
            selected_count += (unsigned(target - first_cluster) < unsigned(range_size)) | (
                unsigned(sources[unsigned(index)] - first_cluster) < unsigned(range_size)
            )
        position = stop
        if position == counts[segment, MOVED_COUNT]:
            segment += 1
            position = 0
        for entry in range(selected_count):
            if entry + prefetch_distance < selected_count:
                prefetch_row(terms, offset + rows[selected[entry + prefetch_distance]])
            move = unsigned(selected[entry])
            row = unsigned(offset + rows[move])
            weight = weights[row] if len(weights) else 1.0
            item = row if by_row else move
            global_row = first_row + signed(row)
            row_hash = (global_row * global_row * 2654435761 + global_row) >> 20
            for side in range(2):
                local = unsigned((labels[row] if side else sources[move]) - first_cluster)
                if local >= unsigned(range_size) or weight == 0:
                    continue
                if delta_indices[local] < 0:
                    clusters[0, count] = first_cluster + signed(local)
                    delta_indices[local] = count
                    for c in range(4 + feature_count):
                        deltas[0, count, c] = 0
                    count += 1
                sign = 1.0 if side else -1.0
                delta = delta_indices[local] & 0xFFFFFFFF  # Provably nonnegative.
                deltas[0, delta, 0] += sign * weight
                deltas[0, delta, 1] += sign
                deltas[0, delta, 2] += sign * (row_hash & 0xFFFFF)
                deltas[0, delta, 3] += weight
                for c in range(feature_count):
                    deltas[0, delta, unsigned(4 + c)] += sign * weight * terms[item, c]
    clusters[0, count] = -1


@kernel
def add_deltas(first: int, range_count: int, clusters: Ints, deltas: Floats, sums: Floats) -> None:
    """Add the results of `sum_moves` for range ``first`` to ``sums``, in block order."""
    for job in range(first, len(deltas), range_count):
        index = 0
        while clusters[job, index] >= 0:
            cluster = unsigned(clusters[job, index])
            for c in range(deltas.shape[2]):
                sums[cluster, c] += deltas[job, unsigned(index), c]
            index += 1


@kernel
def find_max_magnitude(bits: Ints, out: Ints) -> None:
    """Set ``out[0]`` to the maximum absolute value of floats, all as integers. NaN exceeds all."""
    int_type = bits.dtype.type
    largest = int_type(0)
    magnitude_mask = int_type((1 << 8 * bits.itemsize - 1) - 1)
    for index in range(len(bits)):
        largest = max(largest, int_type(bits[index] & magnitude_mask))
    out[0] = largest
