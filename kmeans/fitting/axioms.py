"""Checks on a few items that a distance is not a similarity, and has the axioms it declares."""

from typing import NamedTuple

import numpy as np

from kmeans.backends import Backend
from kmeans.capabilities.objective import Objective
from kmeans.errors import FunctionError, format_value, get_name
from kmeans.folds.expression import is_difference_power_sum
from kmeans.protocols import Floats, Ints

_SAMPLE_SIZE = 16
_SYMMETRY_SAMPLE_SIZE = 6
_DIAGONAL_SAMPLE_SIZE = 3
_RELATIVE_TOLERANCE = 1e-4
# An item's distance to itself need not be 0, so a similarity must invert this many of the pairs.
_MIN_INVERTED_FRACTION = 0.8


class _Violation(NamedTuple):
    description: str
    positions: list[int]
    """The offending items, as positions in the sample."""
    advice: str


def check_distance(backend: Backend) -> bool:
    """Raise `FunctionError` for a similarity or a false declaration.

    Returns whether each sampled item is at distance 0 from itself.
    """
    objective = backend.objective
    fold = objective.fold
    is_norm = fold is not None and fold.root >= 1 and is_difference_power_sum(fold, fold.root)
    if is_norm and not (fold and fold.finish and objective.is_metric):
        return True
    if objective.is_symmetric:  # A declaration is tested without the cache, which assumes it.
        rows = _select_spaced_rows(
            backend, _SAMPLE_SIZE if objective.is_metric else _SYMMETRY_SAMPLE_SIZE
        )
    else:
        backend = backend.with_cache() if objective.picks_least_cost else backend
        if _has_zero_diagonal(
            backend.take_rows(_select_spaced_rows(backend, _DIAGONAL_SAMPLE_SIZE))
        ):
            return True
        rows = _select_spaced_rows(backend, _SAMPLE_SIZE)
    sample = backend.take_rows(rows)
    distances = sample.compute_pairwise(None, np.arange(len(rows)))
    violation = _find_inversion(distances, rows) or _find_broken_axiom(distances, rows, objective)
    if violation:
        items = sample.get_items(np.array(violation.positions))
        indices = rows[violation.positions]
        values = (
            f"items[{i}] = {format_value(item)}" for i, item in zip(indices, items, strict=True)
        )
        raise FunctionError(
            f"The distance {get_name(objective.distance)} {violation.description}, where "
            f"{', '.join(values)}. {violation.advice}"
        )
    return not distances.diagonal().any()


def _select_spaced_rows(backend: Backend, max_count: int) -> Ints:
    count = min(len(backend), max_count)
    return np.arange(count) * len(backend) // count


def _has_zero_diagonal(backend: Backend) -> bool:
    indices = np.arange(len(backend))
    diagonal = backend.compute_paired(backend.get_items(indices), backend.from_numpy(indices))
    return not backend.to_numpy(diagonal).any()


def _find_inversion(distances: Floats, rows: Ints) -> _Violation | None:
    excess = distances.diagonal()[:, None] - distances
    tolerance = _RELATIVE_TOLERANCE * distances.max()
    is_inverted = excess > tolerance
    has_many_pairs = is_inverted.sum() > _MIN_INVERTED_FRACTION * (np.abs(excess) > tolerance).sum()
    if not (has_many_pairs and 2 * is_inverted.any(axis=1).sum() > len(rows)):
        return None
    a, b = positions = np.argwhere(is_inverted)[0].tolist()
    return _Violation(
        "puts items farther from themselves than from others: "
        f"{_format_entry(distances, rows, a, a)}, but {_format_entry(distances, rows, a, b)}",
        positions,
        "If it is a similarity, subtract it from its largest value.",
    )


def _find_broken_axiom(distances: Floats, rows: Ints, objective: Objective) -> _Violation | None:
    tolerance = _RELATIVE_TOLERANCE * distances.max() + np.finfo(distances.dtype).tiny ** 0.5
    path_lengths = distances[:, :, None] + distances  # From a through b to c.
    triangles = np.argwhere(distances[:, None, :] > path_lengths + tolerance)
    asymmetries = np.argwhere(distances > distances.T + tolerance)
    if objective.is_metric and len(triangles):
        a, b, c = positions = triangles[0].tolist()
        direct, first, second = (
            _format_entry(distances, rows, *p) for p in [(a, c), (a, b), (b, c)]
        )
        problem = f"it breaks the triangle inequality: {direct}, but {first} and {second}"
    elif objective.is_symmetric and len(asymmetries):
        a, b = positions = asymmetries[0].tolist()
        forward, backward = (_format_entry(distances, rows, *p) for p in [(a, b), (b, a)])
        problem = f"it is not symmetric: {forward}, but {backward}"
    else:
        return None
    if not objective.is_metric:
        return _Violation(
            f"is declared symmetric, but {problem}", positions, "Drop the declaration."
        )
    advice = "Drop the declaration; or, for a squared distance, give its root and set power=2."
    return _Violation(f"is declared a metric, but {problem}", positions, advice)


def _format_entry(distances: Floats, rows: Ints, a: int, b: int) -> str:
    return f"d(items[{rows[a]}], items[{rows[b]}]) = {distances[a, b]:.6g}"
