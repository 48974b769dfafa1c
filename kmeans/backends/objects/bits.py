"""The shard for items that a built-in distance encodes as bit vectors."""

from typing import Any

import numpy as np

from kmeans.arithmetic.blocks import Rows, to_indices
from kmeans.backends.objects.shard import ObjectShard
from kmeans.backends.shard import Captures
from kmeans.data.bits import BitRows
from kmeans.protocols import Floats, Ints

# Approximate times on one core. They only size jobs.
_WORD_SECONDS = 5e-11
_PAIR_WORDS = 8  # The overhead of a pair.
_ROW_PAIRS = 16  # The overhead of a row.


class BitShard(ObjectShard):
    """Calls the popcount kernels directly. Centers with values other than 0 and 1 cannot."""

    _codes: BitRows

    def compute_pairwise(
        self, rows: Rows, centers: ObjectShard, out: Floats | None = None
    ) -> Floats:
        if not _have_bit_codes(self, centers):
            return super().compute_pairwise(rows, centers, out)
        return self._codes[rows].compute_pairwise(centers._codes, out)

    def find_nearest(self, rows: Rows, centers: ObjectShard) -> tuple[Ints, Floats, Floats]:
        if not _have_bit_codes(self, centers):
            return super().find_nearest(rows, centers)
        return self._codes.find_nearest(to_indices(rows), centers._codes)

    def score_candidates(
        self, rows: slice, labels: Ints, reduced: Floats, candidates: Any, thresholds: Floats | None
    ) -> tuple[Captures, int]:
        if not _have_bit_codes(self, candidates):
            return super().score_candidates(rows, labels, reduced, candidates, thresholds)
        # By symmetry, the matrix is computed in the layout of the result.
        matrix = candidates._codes.compute_pairwise(self._codes[rows])
        entries = np.flatnonzero(matrix <= reduced)
        boundaries = entries.searchsorted(np.arange(len(candidates) + 1) * len(reduced))
        captured_rows = entries % len(reduced) + rows.start
        return Captures(boundaries, captured_rows, matrix.take(entries)), matrix.size

    def estimate_row_seconds(self, k: int) -> float | None:
        if not _have_bit_codes(self):
            return None
        word_count = self._codes.words.shape[1]
        return float((k + _ROW_PAIRS) * (word_count + _PAIR_WORDS) * _WORD_SECONDS)

    def get_max_chunk_size(self, k: int) -> int:
        return max(256, 4 * super().get_max_chunk_size(k))  # The kernels make no temporary matrix.


def specialize_shard(shard: ObjectShard) -> ObjectShard:
    """The same items as a `BitShard`, if that is what their codes are."""
    if not (shard.objective.is_cheap and _have_bit_codes(shard)):
        return shard
    specialized = object.__new__(BitShard)
    vars(specialized).update(vars(shard))
    return specialized


def _have_bit_codes(*shards: ObjectShard) -> bool:
    return all(isinstance(shard._codes, BitRows) for shard in shards)
