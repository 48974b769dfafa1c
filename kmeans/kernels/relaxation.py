"""The compiled form of `kmeans.algorithms.medoids.subgradient`."""

import numpy as np

from kmeans.kernels.jit import helper, kernel, unsigned
from kmeans.protocols import Floats, Ints


@helper
def _select_highest(scores: Floats, order: Ints, fixed_count: int, k: int) -> None:
    """Move the highest scores of ``order[fixed_count:]`` before index k, as a min-heap."""
    size = k - fixed_count
    for step in range(-size, len(order) - k):
        root = -1 - step if step < 0 else 0
        column = order[fixed_count + root]
        if step >= 0:
            if scores[order[k + step]] <= scores[column]:
                continue
            evicted = column
            column = order[k + step]
            order[k + step] = evicted
        while 2 * root + 1 < size:
            child = fixed_count + 2 * root + 1
            if child + 1 < k:
                child += scores[order[child + 1]] < scores[order[child]]
            if scores[order[child]] >= scores[column]:
                break
            order[fixed_count + root] = order[child]
            root = child - fixed_count
        order[fixed_count + root] = column


@kernel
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
    """Score all columns in each step, but read only the selected ones for the subgradient."""
    item_count = len(weights)
    column_count = len(order)
    scores = np.empty(column_count)
    frequencies = np.empty(column_count)
    weighted = np.empty(item_count)
    gradient = np.empty(item_count)
    for j in range(column_count):
        frequencies[j] = 0.0
    best_bound = -np.inf
    for step in range(len(step_sizes)):
        bound = 0.0
        for i in range(item_count):
            weighted[i] = weights[i] * multipliers[i]
            bound += weighted[i]
            gradient[i] = 1.0
        for j in range(column_count):
            score = 0.0
            for entry in range(unsigned(starts[j]), unsigned(starts[j + 1])):
                margin = weighted[unsigned(rows[entry])] - costs[entry]
                score += margin if margin > 0.0 else 0.0
            scores[j] = score
            frequencies[j] *= decay
        _select_highest(scores, order, fixed_count, k)
        for index in range(k):
            j = order[index]
            frequencies[j] += 1.0
            bound -= scores[j]
            for entry in range(unsigned(starts[j]), unsigned(starts[j + 1])):
                i = unsigned(rows[entry])
                gradient[i] -= weighted[i] > costs[entry]
        bounds[step] = bound
        if bound > best_bound:
            best_bound = bound
            for j in range(column_count):
                deficits[j] = scores[order[fixed_count]] - scores[j]
        nonzero_count = 0
        for i in range(item_count):
            slope = gradient[i]
            slope = 0.0 if (slope > 0.0) & (multipliers[i] >= limits[i]) else slope
            nonzero_count += slope != 0.0
            direction[i] = slope + momentum * direction[i]
        if bound >= target or nonzero_count == 0:
            return step + 1
        step_size = step_sizes[step]
        if len(scales) == 0:
            squared_norm = 0.0
            for i in range(item_count):
                squared_norm += weights[i] * direction[i] * direction[i]
            step_size *= (target - bound) / squared_norm if squared_norm else 0.0
        for i in range(item_count):
            scale = scales[i] if len(scales) else 1.0
            value = multipliers[i] + step_size * scale * direction[i]
            value = value if value > 0.0 else 0.0
            multipliers[i] = value if value < limits[i] else limits[i]
    _select_highest(frequencies, order, fixed_count, k)
    return len(step_sizes)
