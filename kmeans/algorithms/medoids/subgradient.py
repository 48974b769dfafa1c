"""Subgradient steps in NumPy. `kmeans.kernels.relaxation` has the compiled form."""

import numpy as np

from kmeans.protocols import Floats, Ints


def run_subgradient_steps(
    starts: Ints,
    rows: Ints,
    costs: Floats,
    weights: Floats,
    limits: Floats,
    multipliers: Floats,
    direction: Floats,
    step_sizes: Floats,
    scales: Floats,
    target: float,
    momentum: float,
    decay: float,
    order: Ints,
    fixed_count: int,
    k: int,
    deficits: Floats,
    bounds: Floats,
) -> int:
    """Update ``multipliers`` and ``direction``, and return the number of steps taken.

    Args:
        starts: With ``rows`` and ``costs``, the weighted entries below ``limits``, in CSC form.
        weights: The weight of each item.
        limits: The maximum of each multiplier.
        multipliers: The dual variable of each item.
        direction: The previous step's direction.
        step_sizes: Factors of ``scales``; or, if that is empty, of Polyak's step.
        scales: The unit of each item's step.
        target: An upper bound, at which the steps end.
        momentum: The weight of the previous direction.
        decay: The factor by which the selection frequencies decay in a step.
        order: All columns, the fixed ones first. The first k become the most frequently selected.
        fixed_count: The number of columns that are always selected.
        k: The number of columns to select.
        deficits: Receives how much each column's selection raises the highest lower bound.
        bounds: Receives the lower bound of each step.
    """
    columns = np.arange(len(order)).repeat(np.diff(starts))
    frequencies = np.zeros(len(order))
    free = order[fixed_count:]
    free_count = k - fixed_count
    for step, step_size in enumerate(step_sizes.tolist()):
        weighted = weights * multipliers
        margins = weighted[rows] - costs
        positive = (margins > 0).nonzero()[0]
        scores = np.bincount(columns[positive], margins[positive], len(order)).astype(float)
        free[:] = free[(-scores[free]).argpartition(free_count - 1)]
        is_selected = np.zeros(len(order))
        is_selected[order[:k]] = 1
        frequencies = decay * frequencies + is_selected
        bounds[step] = bound = weighted.sum() - scores[order[:k]].sum()
        if bounds[: step + 1].argmax() == step:
            deficits[:] = scores[order[k - 1]] - scores
        gradient = 1 - np.bincount(rows[positive], is_selected[columns[positive]], len(weights))
        np.minimum(gradient, 0, out=gradient, where=multipliers >= limits)
        direction[:] = gradient + momentum * direction
        if bound >= target or not gradient.any():
            return step + 1
        if len(scales):
            multipliers += step_size * scales * direction
        elif squared_norm := (weights * direction**2).sum():
            multipliers += step_size * (target - bound) / squared_norm * direction
        np.minimum(np.maximum(multipliers, 0), limits, out=multipliers)
    free[:] = free[(-frequencies[free]).argpartition(free_count - 1)]
    return len(step_sizes)
