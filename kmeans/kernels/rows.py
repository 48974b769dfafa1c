"""Blocking, padding and prefetching of rows."""

from kmeans.kernels.jit import helper, unsigned
from kmeans.kernels.simd.lanes import TILE_ROWS, prefetch
from kmeans.protocols import Floats, Ints


@helper
def get_block_size(feature_count: int) -> int:
    """Return the number of rows per block, so that a block stays in the cache."""
    return min(max((1 << 11) // feature_count, 4), 16) * 64


@helper
def pad_rows(rows: Ints, stop: int) -> None:
    """Repeat ``rows[stop - 1]`` to fill the last tile."""
    for index in range(stop, stop + TILE_ROWS - 1):
        rows[unsigned(index)] = rows[unsigned(stop - (stop > 0))]


@helper
def prefetch_row(items: Floats, row: int) -> None:
    """Prefetch ``items[row]``, for access patterns that the hardware cannot predict."""
    feature_count = items.shape[1]
    for offset in range(row * feature_count, (row + 1) * feature_count, 64 // items.itemsize):
        prefetch(items, offset)
