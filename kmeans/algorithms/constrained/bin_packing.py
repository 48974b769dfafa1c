"""A feasible assignment regardless of cost, by bin completion (Korf 2002)."""

from collections.abc import Iterator

import numpy as np

from kmeans.algorithms.constrained.bounds import RELATIVE_TOLERANCE, CapacityBounds
from kmeans.protocols import Floats, Ints

_MAX_NODES = 200_000  # Of the search tree. More finds more packings, but delays an error.
_MAX_ITEMS_PER_CLUSTER = 20  # With more, bin completion would exhaust its nodes in few clusters.


def pack_by_bin_completion(loads: Floats, bounds: CapacityBounds) -> Ints | None:
    """Fill one cluster after another, with backtracking. Return `None` if that finds no labels."""
    clusters = np.argsort(bounds.upper, kind="stable")
    if len(loads) > _MAX_ITEMS_PER_CLUSTER * len(clusters):
        return None
    lower = bounds.lower[clusters].tolist()
    upper = bounds.upper[clusters].tolist()
    tolerance = RELATIVE_TOLERANCE * float(loads.sum()) / len(clusters)
    nodes_left = _MAX_NODES

    def generate_completions(items: list[int], depth: int) -> Iterator[list[int]]:
        """Yield the feasible subsets of ``items``, whose loads descend, for one cluster."""
        nonlocal nodes_left
        item_loads = loads[items].tolist()
        suffix_sums = np.cumsum([0.0, *reversed(item_loads)])[::-1].tolist()
        min_load = max(lower[depth], suffix_sums[0] - sum(upper[depth + 1 :])) - tolerance
        max_load = min(upper[depth], suffix_sums[0] - sum(lower[depth + 1 :])) + tolerance
        # If the remaining clusters have equal bounds, the largest item can be fixed in this one.
        is_symmetric = bool(items) and len({*zip(lower[depth:], upper[depth:], strict=True)}) == 1
        stack = [(1, item_loads[0], items[:1]) if is_symmetric else (0, 0.0, items[:0])]
        while stack and nodes_left > 0:
            start, load, subset = stack.pop()
            nodes_left -= 1 + (len(items) - start) // 8
            if start < 0:
                yield subset
                continue
            if min_load <= load <= max_load:
                stack.append((-1, load, subset))  # It is yielded after its supersets.
            stack += [
                (index + 1, load + item_loads[index], [*subset, items[index]])
                for index in reversed(range(start, len(items)))
                if load + item_loads[index] <= max_load
                and load + suffix_sums[index] >= min_load
                and (index == start or item_loads[index] != item_loads[index - 1])
            ]

    labels = np.empty(len(loads), np.intp)
    items = np.argsort(-loads, kind="stable").tolist()
    levels = [(items, generate_completions(items, 0))]
    while levels:
        items, completions = levels[-1]
        subset = next(completions, None)
        if subset is None:
            levels.pop()
            continue
        labels[subset] = clusters[len(levels) - 1]
        if len(levels) == len(clusters):
            return labels
        assigned = set(subset)
        items = [item for item in items if item not in assigned]
        levels.append((items, generate_completions(items, len(levels))))
    return None
