"""A short fit of one cell of a hierarchical start, in a single call."""

import numpy as np

from kmeans.kernels.formula import Formula
from kmeans.kernels.jit import kernel, signed
from kmeans.kernels.simd.reduced import compute_pair
from kmeans.kernels.small_fits import load_items
from kmeans.kernels.small_lloyd import (
    Workspace,
    assign_items,
    clear_sums,
    seed_centers,
    update_centers,
)
from kmeans.kernels.small_moves import Splits, estimate_moves
from kmeans.protocols import Floats, Ints


@kernel
def fit_cell(
    formula: Formula,
    items: Floats,
    weights: Floats,
    uniforms: Floats,
    trial_count: int,
    pass_count: int,
    centers: Floats,
    neighbors: Ints,
    workspace: Workspace,
    splits: Splits,
) -> int:
    """Make passes from ``centers``, or from k-means++ seeds if ``trial_count`` is positive.

    Unless ``neighbors`` is empty, it gets each center's nearest other, and ``splits`` is filled.
    Returns the number of scans, which is 0 if the magnitudes are out of range.
    """
    if not load_items(items, weights, workspace):
        return 0
    clear_sums(workspace.sums)
    if trial_count:
        seed_centers(formula, items, weights, centers, uniforms, trial_count, workspace)
    scan_count = 1
    while assign_items(formula, items, weights, centers, workspace) and scan_count <= pass_count:
        update_centers(workspace.sums, workspace.origin, centers, signed(0))
        scan_count += 1
    if len(neighbors):
        draws = uniforms[len(centers) * trial_count :]
        estimate_moves(
            formula, items, weights, workspace.state, workspace.origin, draws, signed(0), splits
        )
    for j in range(len(neighbors)):
        min_reduced = np.inf
        for other in range(len(centers)):
            reduced = compute_pair(formula, centers, j, centers, other)
            if other != j and reduced < min_reduced:
                neighbors[j] = other
                min_reduced = reduced
    return scan_count
