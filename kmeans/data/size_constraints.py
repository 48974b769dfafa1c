"""Validation of ``min_size``, ``max_size`` and ``loads``, and removal of their rounding error."""

from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from typing_extensions import TypedDict

from kmeans.data.tensors import to_host
from kmeans.data.weights import Weights, read_weights
from kmeans.errors import format_value
from kmeans.protocols import Floats

SizeBound: TypeAlias = ArrayLike | None

# Denominators, and numerators of the minimum load, to try. More would match more loads by chance.
_MAX_TERM = 1000
# The probability that arbitrary loads match one denominator. More would restore more float16 loads.
_MAX_CHANCE_MATCH = 1 / 4
# A power of 2 or 10 outranks a denominator up to this factor smaller: 37/100 precedes 27/73.
_POWER_PREFERENCE = 32


class SizeOptions(TypedDict, total=False):
    """The keywords that constrain the cluster loads. `ParallelKMeans.fit` describes them."""

    min_size: SizeBound
    max_size: SizeBound
    loads: Weights


def check_keywords(given: SizeOptions, valid_names: frozenset[str]) -> None:
    """Raise `TypeError` for an unknown keyword, as Python would."""
    if unknown := given.keys() - valid_names:
        raise TypeError(
            f"There is no keyword {min(unknown)!r} here. Besides weights, there are "
            f"{', '.join(sorted(valid_names))}. Other settings go to the model when it is made."
        )


def read_size_constraints(
    options: SizeOptions,
    weights: Floats | None,
    item_count: int,
    index: object,
    skipped: NDArray[np.bool_] | None,
) -> tuple[Floats, Floats, Floats] | None:
    """Return the item loads, and the lower and upper bounds; `None` if there is no bound.

    Items that the distance has ``skipped`` are in no cluster, so their load is 0.
    """
    min_size = options.get("min_size")
    max_size = options.get("max_size")
    loads = read_weights(options.get("loads"), item_count, index, "loads")
    if min_size is None and max_size is None:
        if loads is not None:
            raise ValueError(
                "loads has no effect without min_size or max_size. Pass one of them; or pass the "
                "values as weights, to include them in the cost."
            )
        return None
    if loads is None:
        loads = np.ones(item_count) if weights is None else weights
    if skipped is not None:
        loads = np.where(skipped, 0.0, loads)
    loads, denominator, load_error = _restore_loads(loads)
    lower = _restore_bound(_read_bound("min_size", min_size, 0), denominator, load_error, -1)
    upper = _restore_bound(_read_bound("max_size", max_size, np.inf), denominator, load_error, 1)
    return loads, lower, upper


def _read_bound(name: str, value: SizeBound, default: float) -> Floats:
    """Validate a bound, and return it as a float array of its own precision."""
    try:
        bound = np.array(default if value is None else to_host(value))
        if bound.dtype == object:  # Decimals or fractions, or None for a cluster without a bound.
            entries = [np.float16(default) if entry is None else entry for entry in bound.flat]
            floats = [
                entry if isinstance(entry, np.floating) else float(entry) for entry in entries
            ]
            bound = np.array(floats).reshape(bound.shape)
    except (TypeError, ValueError):
        bound = np.array("")
    if bound.dtype.kind not in "iuf" or bound.ndim > 1:
        raise TypeError(
            f"{name} must be a number, or a list with one per cluster, but is "
            f"{format_value(value)}."
        )
    if not ((bound >= 0) & (np.isfinite(bound) | (bound == default))).all():
        raise ValueError(f"{name} must be finite and non-negative, but is {format_value(value)}.")
    return bound if bound.dtype.kind == "f" else bound.astype(np.float64)


def _restore_loads(loads: Floats) -> tuple[Floats, float | None, float]:
    """Replace float16 or float32 loads by the fractions that were rounded to them, if any.

    The precision is inferred from the values, since ``tolist`` and ``astype`` erase the dtype.

    Returns:
        The loads; their common denominator, if one was restored; and the relative error of a
        bound that was computed from the original loads, such as ``loads.sum() / k``.
    """
    with np.errstate(over="ignore"):
        if (loads == np.rint(loads)).all() or (loads != loads.astype(np.float32)).any():
            return loads, None, 0.0
        values = np.unique(loads[loads > 0].astype(np.float32))
        if (values == values.astype(np.float16)).all():
            values = values.astype(np.float16)
    denominator = _find_denominator(values)
    if denominator is None:
        return loads, None, 2 * float(np.finfo(np.float32).eps)
    restored = np.rint(loads * denominator) / denominator
    if (restored == loads).all():
        return loads, None, 0.0
    return restored, denominator, 2 * float(np.finfo(values.dtype).eps)


def _find_denominator(values: Floats) -> float | None:
    """Return the simplest q such that each of the ascending values is a rounded multiple of 1/q."""
    terms = np.arange(1.0, _MAX_TERM + 1)
    powers = np.concatenate([2.0 ** np.arange(40), 10.0 ** np.arange(12)])
    others = np.concatenate([terms, np.rint(terms / values[0]).clip(1)])
    ranks = np.concatenate([powers / _POWER_PREFERENCE, others])
    candidates = np.concatenate([powers, others])[np.argsort(ranks, kind="stable")]

    def match_multiples(subset: Floats, denominators: Floats) -> NDArray[np.bool_]:
        multiples = np.rint(subset * denominators) / denominators
        return np.asarray((multiples.astype(values.dtype) == subset).all(axis=-1))

    sample = values[:: 1 + len(values) // 16]
    chances = np.minimum(candidates[:, None] * np.spacing(sample), 1).prod(axis=1)
    is_plausible = (chances <= _MAX_CHANCE_MATCH) & match_multiples(sample, candidates[:, None])
    matches = (q for q in candidates[is_plausible, None] if match_multiples(values, q))
    return next((float(match[0]) for match in matches), None)


def _restore_bound(
    bound: Floats, denominator: float | None, load_error: float, direction: int
) -> Floats:
    """Move a bound within its rounding error: to a multiple of 1/denominator, else outwards."""
    widened = bound.astype(np.float64)
    finite = np.where(np.isfinite(bound), bound, 0)
    is_rounded = (finite != np.rint(finite)) & (bound.dtype.itemsize < 8)
    tolerance = np.spacing(finite * is_rounded).astype(np.float64) / 2 * is_rounded
    tolerance += load_error * finite.astype(np.float64)
    if denominator is None:
        return np.asarray(widened + direction * tolerance)
    nearest = np.rint(finite.astype(np.float64) * denominator) / denominator
    return np.where(np.abs(nearest - widened) <= tolerance, nearest, widened)
