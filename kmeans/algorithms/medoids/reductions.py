"""The reductions of a cost matrix that dominate the running time of a swap search."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from kmeans.algorithms.medoids import subgradient
from kmeans.arithmetic.blocks import map_sequentially, split_rows
from kmeans.arithmetic.medoid import CostFunction
from kmeans.arithmetic.selection import find_two_smallest, group_by_label
from kmeans.protocols import Floats, Ints, ParallelMap

Block = TypeVar("Block")

# Entries that NumPy reduces at a time: more reduce call overhead, fewer stay in the CPU cache.
_BLOCK_ENTRIES = 1 << 15


def update_swap_gains(
    matrix: Floats,
    start: int,
    weights: Floats,
    labels: Ints,
    caps: Floats,
    previous_labels: Ints,
    previous_caps: Floats,
    sums: Floats,
    fixed_count: int,
    gains: Floats,
    clusters: Ints,
) -> None:
    """For a block of columns from ``start``, write the best swap to ``gains`` and ``clusters``.

    After a site is added, an item costs the minimum of that site's cost and ``caps[0]``; if its
    medoid is then removed, ``caps[1]`` is the limit. A cluster is valid only for a positive gain.

    ``sums`` is (k + 1) × the block's columns: the loss of each removal, then the gain of the
    addition. Unless ``previous_labels`` is empty, it holds them for those and ``previous_caps``.
    Only the kernel uses that.
    """
    k = len(sums) - 1
    width = sums.shape[1]
    columns = slice(start, start + width)
    totals = np.zeros((2, k, width))
    for label, members in enumerate(group_by_label(labels, k)):
        for block in split_rows(len(members), width, _BLOCK_ENTRIES):
            rows = members[block]
            capped = np.minimum(matrix[rows, columns], caps[:, rows, None])
            # einsum, not BLAS, whose sums depend on its thread count.
            totals[:, label] += np.einsum("i,cij->cj", weights[rows], capped)
    np.subtract(totals[1], totals[0], out=sums[:k])
    sums[k] = (weights * caps[0]).sum() - totals[0].sum(axis=0)
    losses = sums[fixed_count:k]
    gains[columns] = sums[k] - losses.min(axis=0)
    improving = np.flatnonzero(gains[columns] > 0)
    clusters[start + improving] = fixed_count + losses.T[improving].argmin(axis=1)


def update_nearest(
    matrix: Floats,
    start: int,
    stop: int,
    columns: Ints,
    swapped: Ints,
    nearest: Ints,
    costs: Floats,
) -> None:
    """Update some rows' two nearest of ``columns``, of which those at ``swapped`` are new."""
    rows = slice(start, stop)
    nearest[:, rows], costs[:, rows] = find_two_smallest(matrix[rows], columns=columns)


class Sample(NamedTuple):
    """Weighted rows on which to compare ``sites``. A row's cost is limited to its cap."""

    rows: Ints
    weights: Floats
    caps: Floats
    sites: Ints

    def compute_scores(self, table: CostFunction) -> Floats:
        """Return the weighted cost of the rows for each site."""
        costs = np.minimum(table(self.rows, self.sites), self.caps[:, None])
        return np.asarray(np.einsum("i,ij->j", self.weights, costs))


class Reductions(NamedTuple):
    """The implementation of each reduction. The defaults use NumPy on the calling thread.

    Attributes:
        parallel_map: Maps a task over blocks. The result of a search does not depend on it.
        min_block_columns: Columns in a task: NumPy needs long rows, while 24 suit the kernel.
        is_compiled: Whether the search may use other kernels too.
        score_samples: If given, computes `Sample.compute_scores` for many samples in parallel.
    """

    parallel_map: ParallelMap = map_sequentially
    update_swap_gains: Callable[..., None] = update_swap_gains
    update_nearest: Callable[..., None] = update_nearest
    run_subgradient_steps: Callable[..., int] = subgradient.run_subgradient_steps
    min_block_columns: int = 256
    is_compiled: bool = False
    score_samples: Callable[[Sequence[Sample]], list[Floats]] | None = None

    def run_blocks(self, task: Callable[[Block], object], blocks: Sequence[Block]) -> None:
        """Run ``task`` on each block. A single one skips the overhead of ``parallel_map``."""
        if len(blocks) == 1:
            task(blocks[0])
        else:
            list(self.parallel_map(task, blocks))


SERIAL_NUMPY = Reductions()


def create_compiled_reductions(parallel_map: ParallelMap) -> Reductions:
    """Return the reductions that use numba kernels, whose blocks run on ``parallel_map``."""
    from kmeans.kernels import relaxation, swaps

    return Reductions(
        parallel_map,
        swaps.update_swap_gains,
        swaps.update_nearest,
        relaxation.run_subgradient_steps,
        min_block_columns=24,
        is_compiled=True,
    )
