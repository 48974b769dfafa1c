"""Equal items as one row of the transportation problem.

Equal items change clusters at the same dual variables, which stalls Newton's method and leaves
min-cost flow to move them one at a time. A merged row moves any part of its load in one step.
"""

from math import isqrt
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kmeans.algorithms.constrained.bounds import CapacityBounds
from kmeans.algorithms.constrained.costs import CostMatrix
from kmeans.algorithms.constrained.duals import TransportProblem
from kmeans.algorithms.constrained.transport import solve_transport
from kmeans.arithmetic.blocks import argsort_stable, split_rows
from kmeans.backends import Backend
from kmeans.protocols import Floats, Ints

_MIN_ITEMS = 1000  # Fewer take little time even if they are equal.
_MAX_FEATURES = 1024  # Longer vectors are seldom equal, and may be a sparse matrix's dense rows.
_MAX_DISTINCT_FRACTION = 0.75  # With more distinct items, merging saves no time.
# A sample of 8·sqrt(n) items has 16 duplicates on average at that fraction, and more below it.
_SAMPLE_FACTOR = 8
_MIN_SAMPLE_DUPLICATES = 12
_BLOCK_VALUES = 1 << 18


class DuplicateGroups(NamedTuple):
    """Groups of equal items, each of load 1.

    Attributes:
        first_rows: The first item of each group, ascending.
        sizes: The number of items in each group.
        members: The items, as positions among the grouped ones, sorted by group.
    """

    first_rows: Ints
    sizes: Ints
    members: Ints

    def solve_transport(
        self, costs: CostMatrix, bounds: CapacityBounds, duals: Floats, max_excess: float
    ) -> tuple[Ints, Floats]:
        """Return the labels of the grouped items, and the dual variables."""
        problem = TransportProblem(costs, self.first_rows, self.sizes.astype(float), bounds)
        plan = solve_transport(problem, duals, max_excess)
        sorted_labels = plan.labels.repeat(self.sizes)
        stops = self.sizes.cumsum()
        clusters = np.arange(len(duals))
        # Integer loads and bounds give integer flows.
        for group, flows in zip(plan.split_indices, np.rint(plan.split_flows), strict=True):
            span = slice(stops[group] - self.sizes[group], stops[group])
            sorted_labels[span] = clusters.repeat(flows.astype(np.intp))
        labels = np.empty_like(sorted_labels)
        labels[self.members] = sorted_labels
        return labels, plan.duals


def group_duplicates(
    backend: Backend, rows: Ints, factors: Floats | None
) -> DuplicateGroups | None:
    """Group the ``rows`` that are equal vectors with equal ``factors``, if many of them are."""
    if len(rows) < _MIN_ITEMS or not backend.is_local:
        return None
    first = backend.get_items(rows[:1])
    if first.ndim != 2 or first.dtype.kind != "f" or first.shape[1] > _MAX_FEATURES:
        return None

    def read_bits(selected: Ints) -> NDArray[np.uint64]:
        values: NDArray[Any] = backend.get_items(selected)
        if factors is not None:
            values = np.column_stack([values, factors[selected]])
        return np.ascontiguousarray(values, np.float64).view(np.uint64)

    rng = np.random.default_rng(0)
    sample = np.sort(rng.choice(rows, _SAMPLE_FACTOR * isqrt(len(rows)), replace=False))
    if len(sample) - len(np.unique(_hash_rows(read_bits(sample)))) < _MIN_SAMPLE_DUPLICATES:
        return None
    blocks = split_rows(len(rows), first.shape[1], _BLOCK_VALUES)
    hashes = np.concatenate([_hash_rows(read_bits(rows[block])) for block in blocks])
    _, firsts, inverse = np.unique(hashes, return_index=True, return_inverse=True)
    if len(firsts) > _MAX_DISTINCT_FRACTION * len(rows):
        return None
    representatives = firsts[inverse]
    for block in blocks:  # An item whose hash collides stays alone.
        is_equal = (read_bits(rows[block]) == read_bits(rows[representatives[block]])).all(axis=1)
        representatives[block] = np.where(
            is_equal, representatives[block], np.arange(block.start, block.stop)
        )
    sizes = np.bincount(representatives)
    firsts = sizes.nonzero()[0]
    return DuplicateGroups(rows[firsts], sizes[firsts], argsort_stable(representatives))


def _hash_rows(bits: NDArray[np.uint64]) -> NDArray[np.uint64]:
    multipliers = np.random.default_rng(0).integers(1 << 64, size=bits.shape[1], dtype=np.uint64)
    # Round numbers differ only in their high bits, which a product would discard.
    hashes: NDArray[np.uint64] = (bits ^ bits >> 32) @ (multipliers | 1)
    return hashes
