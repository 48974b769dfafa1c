"""The kernel for `kmeans.arithmetic.selection`."""

import numpy as np

from kmeans.kernels.jit import kernel, unsigned
from kmeans.protocols import Floats, Ints

# Rows compared at a time: more fill the SIMD lanes, fewer stay in the L1 cache.
_BLOCK_ROWS = 64


@kernel
def fill_two_smallest(
    matrix: Floats, columns: Ints, offsets: Floats, indices: Ints, values: Floats
) -> None:
    """Write the result of `find_two_smallest` to ``indices`` and ``values``.

    The inner loops run over a block of rows and have no branches, so that they are vectorized.
    """
    entries = np.empty(_BLOCK_ROWS)
    block_values = np.empty((2, _BLOCK_ROWS))
    block_indices = np.empty((2, _BLOCK_ROWS), np.int64)
    for start in range(0, len(matrix), _BLOCK_ROWS):
        row_count = unsigned(min(_BLOCK_ROWS, len(matrix) - start))
        for rank in range(2):
            for i in range(_BLOCK_ROWS):
                block_values[rank, i] = np.inf
                block_indices[rank, i] = 0
        for j in range(len(columns)):
            column = unsigned(columns[j])
            offset = offsets[j]
            for i in range(row_count):
                entries[i] = matrix[unsigned(start) + i, column]
            for i in range(row_count):
                entry = entries[i] + offset
                first = block_values[0, i]
                second = block_values[1, i]
                first_index = block_indices[0, i]
                second_index = block_indices[1, i]
                second_index = j if entry < second else second_index
                block_indices[0, i] = j if entry < first else first_index
                block_indices[1, i] = first_index if entry < first else second_index
                larger = first if entry < first else entry
                block_values[0, i] = entry if entry < first else first
                block_values[1, i] = larger if larger < second else second
        for rank in range(2):
            for i in range(row_count):
                indices[rank, unsigned(start) + i] = block_indices[rank, i]
                values[rank, unsigned(start) + i] = block_values[rank, i]
