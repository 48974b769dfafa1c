"""Conversion of items to the float rows that a `Fold` is computed on, and range checks."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kmeans.arithmetic.threaded import map_row_blocks, transform_rows
from kmeans.capabilities.objective import Objective
from kmeans.data.vectors import as_matrix, check_finite
from kmeans.errors import BadItemError, format_value
from kmeans.folds.expression import is_difference_power_sum
from kmeans.kernels.jit import get_read_only
from kmeans.protocols import Floats, Fold, as_sequence


def encode_items(
    objective: Objective, items: NDArray[Any], dtype: np.dtype[Any] | None = None
) -> Floats:
    """A read-only matrix with a row for each item: a view of the input if possible."""
    encode = objective.encode
    codes: Any = items
    if encode is not None and items.ndim == 2 and items.dtype.kind == "f":
        try:
            codes = transform_rows(lambda rows: as_matrix(encode(as_sequence(rows))), items)
        except BadItemError:  # Its row is relative to a block, so the error is raised again.
            codes = encode(as_sequence(items))
    elif encode is not None:
        codes = encode(as_sequence(items))
    return get_read_only(np.asarray(as_matrix(codes), dtype))


def reject_non_finite(
    items: NDArray[Any], codes: Floats, columns: Sequence[object] | None = None
) -> None:
    """Raise for the first item with NaN or infinity, naming its own column if possible."""
    source = codes
    with suppress(ValueError):
        source = as_matrix(items)
    check_finite(source, columns)
    check_finite(codes)


def compute_nan_magnitude(codes: Floats, columns: Sequence[object] | None) -> float:
    """The largest absolute value, ignoring NaN. Raises for an infinity."""

    def scan_block(rows: slice) -> float:
        extremes = (ufunc.reduce(codes[rows], None, initial=0) for ufunc in (np.fmin, np.fmax))
        return float(max(map(abs, extremes)))

    magnitude = max(map_row_blocks(scan_block, *codes.shape))
    if magnitude == np.inf:
        check_finite(codes, columns, allows_nan=True)
    return magnitude


def select_precision(
    objective: Objective, fold: Fold, dtype: np.dtype[Any], feature_count: int, magnitude: float
) -> np.dtype[Any]:
    """``dtype`` if it can hold the costs at this ``magnitude``, else float64, else an error."""
    is_typical = 1e-3 < magnitude < 1e9 and objective.power <= 2 and fold.weights is None
    if magnitude == 0 or (is_typical and fold.root == 2 and is_difference_power_sum(fold, 2)):
        return dtype
    with np.errstate(all="ignore"):
        differences = np.array([2, 1e-3, 1e-7]) * magnitude
        # A term with a logarithm or a ratio may be undefined at zero.
        origin = np.full(3, 0 if np.isfinite(fold.term(np.ones(1), np.zeros(1))[0]) else magnitude)
        terms = np.abs(fold.term(origin + differences, origin), dtype=float)
        largest, small, smallest = terms.tolist()
        largest *= feature_count
        if fold.weights is not None:
            weights = np.array(fold.weights)
            min_weight = weights.min(where=weights > 0, initial=1)
            largest *= weights.max(initial=1)
            small *= min_weight
            smallest *= min_weight
        if fold.finish is None:
            largest = max(largest, float(objective.compute_costs(fold.distance(np.array(largest)))))
    if dtype == np.float32 and largest < 1e30 and smallest > 1e-36:
        return dtype
    # Tiny items are still distinguishable from larger centers, so only a fit rejects them.
    if largest < 1e300 and (small > 1e-305 or magnitude > 1e-3 or objective.centroid is None):
        return np.dtype(np.float64)
    raise ValueError(
        f"Values of size {magnitude:.3g} would {'overflow' if magnitude > 1 else 'underflow'} "
        f"under {format_value(objective.distance)}. Rescale the items, so that they are nearer to "
        "1."
    )
