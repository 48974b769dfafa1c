"""A position-dependent checksum that runs at memory bandwidth."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kmeans.kernels.jit import get_read_only, kernel
from kmeans.protocols import Ints


def compute_row_checksums(matrix: NDArray[Any], boundaries: Ints) -> list[int]:
    """A checksum of the rows between each two ``boundaries``, in one call without the GIL.

    The matrix is C-contiguous, and each row has a multiple of four bytes.
    """
    words = get_read_only(matrix.reshape(-1).view(np.uint32))
    checksums = np.empty(len(boundaries) - 1, np.uint64)
    _fill_checksums(words, boundaries * (matrix[:1].nbytes // 4), checksums)
    result: list[int] = checksums.tolist()
    return result


@kernel
def _fill_checksums(
    all_words: NDArray[np.uint32], boundaries: Ints, checksums: NDArray[np.uint64]
) -> None:
    """Each is the sum modulo 2**64 of each word times an odd 32-bit hash of its index.

    A change to one word always changes the sum. The hash is not linear in the index, so that
    a permutation of the words does not cancel.
    """
    for block in range(len(checksums)):
        words = all_words[boundaries[block] : boundaries[block + 1]]
        total = np.uint64(0)
        for index in range(len(words)):
            key = np.uint32(np.uint32(index) * np.uint32(0x9E3779B1))
            key = np.uint32(key ^ (key >> np.uint32(15)) | np.uint32(1))
            total += np.uint64(words[index]) * np.uint64(key)
        checksums[block] = total
