"""Weights and results for the items that a `Skipping` distance skips."""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from kmeans.backends.base import Backend
from kmeans.protocols import Floats

A = TypeVar("A", bound=NDArray[Any])


def exclude_skipped(backend: Backend, weights: Floats | None) -> Floats | None:
    """The weights, with 0 for each skipped item."""
    is_skipped = backend.find_skipped()
    if is_skipped is None:
        return weights
    return np.where(is_skipped, 0.0, 1 if weights is None else weights)


def mark_skipped(backend: Backend, values: A, marker: int) -> A:
    """A value or a row for each item, with ``marker`` in place of each skipped item's."""
    is_skipped = backend.find_skipped()
    if is_skipped is not None:
        values = values.copy()
        values[is_skipped] = marker
    return values
