"""Rejecting a stream whose distance could not learn a column's scale from the first batch."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kmeans.capabilities.traits import DistanceTraits
from kmeans.data.columns import Field
from kmeans.data.items import Items
from kmeans.data.records import is_missing
from kmeans.data.schema_inference import read_all_columns
from kmeans.data.vectors import as_matrix, is_sparse
from kmeans.protocols import Floats

_ROUNDING_ULPS = 64


class ConstantColumns:
    """The columns that had one value, or none, in the items from which a scale was learned.

    Their scale is a placeholder, which is harmless only as long as they do not vary.
    """

    def __init__(self, distance: Any, prepared: Any, first_batch: Items) -> None:
        """``prepared`` is the copy of ``distance`` that has learned from ``first_batch``."""
        self._keys = []
        while DistanceTraits(distance).prepare and hasattr(prepared, "distance"):  # A wrapper.
            self._keys += [prepared.key] if hasattr(prepared, "key") else []
            distance = getattr(distance, "distance", None)
            prepared = prepared.distance
        self._fields: list[Field] = []
        self._indices = np.arange(0)
        self._names: Sequence[Hashable] = ()
        traits = DistanceTraits(distance)
        if not (traits.prepare and isinstance(getattr(distance, "scale", None), str)):
            return
        if traits.kind == "vectors" and isinstance(getattr(prepared, "scale", None), tuple):
            self._indices = np.flatnonzero(np.isin(prepared.scale, (1, np.inf)))
            names = (not self._keys and first_batch.columns) or range(len(prepared.scale))
            self._names = [names[index] for index in self._indices]
        elif traits.kind == "records" and getattr(distance, "fields", None) == ():
            self._fields = [
                field
                for field in (Field(*values) for values in getattr(prepared, "fields", ()))
                if field.kind != "category" and not field.span
                if field.name not in distance.ignore and distance.weights.get(field.name, 1)
            ]
            self._names = [field.name for field in self._fields]
        if self._names:
            self._values, maxima = self._compute_extremes(first_batch)
            self._is_constant = ~_find_differences(self._values, maxima)

    def check_batch(self, batch: Items, name: str) -> None:
        """Raise if one of the columns has another value in ``batch``. ``name`` is for errors."""
        if not (self._names and self._is_constant.any()):
            return
        varies = self._is_constant & _find_differences(
            self._values, self._compute_extremes(batch)
        ).any(0)
        if varies.any():
            advice = (
                "distance=Gower().prepare(sample)"
                if self._fields
                else "scale=[...], with a number for each column"
            )
            column = self._names[int(varies.argmax())]
            raise ValueError(
                f"Column {column!r} varies in {name}, but was constant or "
                "missing in the first batch, from which the distance learned its scale. Begin with "
                f"a batch that is a random sample of the items, or pass {advice}."
            )

    def _compute_extremes(self, batch: Items) -> Floats:
        """The minimum and the maximum of each column, as two rows; NaN where it has no value."""
        items: Any = batch.as_sequence()
        for key in self._keys:
            items = list(map(key, items))
        matrix: Any
        if self._fields:
            columns = read_all_columns(items)[0]
            absent = [None] * len(items)
            matrix = np.transpose(
                [_to_numbers(field, columns.get(field.name, absent)) for field in self._fields]
            )
        else:
            matrix = as_matrix(items)[:, self._indices]
        if is_sparse(matrix):
            return as_matrix(np.vstack([matrix.min(0).toarray(), matrix.max(0).toarray()]))
        return np.array([np.fmin.reduce(matrix), np.fmax.reduce(matrix)])


def _to_numbers(field: Field, column: Sequence[Any]) -> Floats:
    """The values of a field. If its kind is unknown, 0 stands for any value that is present."""
    if field.kind is None:
        return np.array([np.nan if is_missing(value) else 0.0 for value in column])
    return field.to_floats(column)


def _find_differences(expected: Floats, actual: Floats) -> NDArray[np.bool_]:
    """Where ``actual`` has a value that is not ``expected``, up to rounding."""
    tolerance = _ROUNDING_ULPS * max(np.finfo(values.dtype).eps for values in (expected, actual))
    is_equal = np.isclose(actual, expected, rtol=tolerance, atol=0)
    return np.asarray(~(np.isnan(actual) | is_equal))
