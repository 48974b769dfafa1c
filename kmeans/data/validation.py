"""Validation of inputs that a distance would accept, but with meaningless results."""

import datetime as dt
import math
from collections.abc import Collection, Hashable, Mapping, Sequence
from numbers import Number
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kmeans.data.columns import (
    TEMPORAL_FAMILIES,
    find_category_types,
    find_distinct_texts,
    find_first_row_by_type,
)
from kmeans.data.records import get_field_names, is_missing
from kmeans.data.schema_inference import read_all_columns
from kmeans.data.tables import Table, check_not_row_index
from kmeans.data.text import Literals
from kmeans.data.vectors import get_item_shape
from kmeans.errors import BadItemError, format_value
from kmeans.protocols import as_sequence

_SCALAR_TYPES = (str, Number, np.bool_, np.datetime64, dt.date, dt.time, dt.timedelta)


def check_not_single_item(
    given: Any,
    values: NDArray[Any],
    center: Any,
    kind: str | None,
    columns: Sequence[Hashable] | None,
    name: str,
) -> None:
    """Raise if ``given``, which was read as ``values``, is a single item like ``center``."""
    if kind in ("vectors", "directions"):
        if values.ndim == 1 and isinstance(values[0], Number) and np.size(center) > 1:
            raise ValueError(
                f"{name} is {format_value(given)}, so each item has 1 value, but the centers have "
                f"{np.size(center)}. Give them the same columns, and put a single item in a list."
            )
        return
    if kind == "series":
        is_single_item = _is_single_series(values, center)
    elif columns and (fields := get_field_names(given)) and set(columns) <= set(fields):
        is_single_item = len(columns) > 1 and _are_scalars(values)
    else:
        is_single_item = _are_scalars(values) and _has_similar_elements(center, given, values, kind)
    if is_single_item:
        raise ValueError(
            f"{name} is {format_value(given)}, which looks like one item and not a collection of "
            "them. Put a single item in a list."
        )


def check_category_types(
    values: NDArray[Any], references: NDArray[Any], literals: Literals, name: str
) -> None:
    """Raise if a field has numbers or dates on one side, and another notation on the other."""
    try:
        columns = read_all_columns(as_sequence(values))[0]
        fitted_columns = read_all_columns(as_sequence(references))[0]
    except BadItemError:  # Reported when they are encoded.
        return
    if columns.keys() != fitted_columns.keys():
        if 0 not in columns and 0 not in fitted_columns:
            return
        fitted_columns = dict(zip(columns, fitted_columns.values(), strict=False))
    for field, fitted_column in fitted_columns.items():
        column = columns[field]
        types = find_category_types(column, literals)
        fitted_types = find_category_types(fitted_column, literals)
        if not types or not fitted_types or types.keys() & fitted_types:
            continue
        texts = find_distinct_texts([*column, *fitted_column])
        has_dates = not {*types, *fitted_types}.isdisjoint(TEMPORAL_FAMILIES)
        if any(map(str.isdigit, texts)) or (has_dates and not any(map(str.isalpha, texts))):
            cls, row = next(iter(find_first_row_by_type(column).items()))
            problem = (
                f"has {format_value(column[row])} ({cls.__name__}) in field {field!r}, where the "
                f"fit has {next(iter(fitted_types.values()))}, so no value would match. "
                "Give it one type in both."
            )
            raise BadItemError(row, problem, name)


def check_feature_columns(table: Table, scale: object, is_numeric_distance: bool) -> None:
    """Raise if a table to be fitted as a matrix has a row index, or categories to be averaged."""
    if not isinstance(scale, Mapping):
        scale = dict(zip(table.names, scale, strict=False)) if isinstance(scale, tuple) else {}
    for name, dtype in table.dtypes.items():
        if scale.get(name) == math.inf:  # The distance excludes this column.
            continue
        check_not_row_index(name, table.source[name])
        # Not an Arrow dictionary, which is also a storage encoding for numbers.
        if is_numeric_distance and str(dtype) == "category":
            raise ValueError(
                f"Column {name!r} is categorical, but the distance treats every column as "
                "a number. Use Gower with Prototype, encode it with pandas.get_dummies, or "
                "convert it with astype(float) if its values are quantities."
            )


def check_named_coordinates(
    values: NDArray[Any], centers: NDArray[Any], columns: Sequence[Hashable], name: str
) -> None:
    """Raise for points without field names, after a fit on a table with longitude first."""
    # The centers themselves are (latitude, longitude).
    is_local = isinstance(values, np.ndarray)
    if is_local and len(values) == len(centers) and np.array_equal(list(values), list(centers)):
        return
    raise ValueError(
        f"{name} has no column names, so the order of its coordinates is ambiguous: the fit had "
        f"the columns {list(columns[::-1])}, but its centers are (latitude, longitude). Pass a "
        "table or dicts with those names, or fit on a table with latitude first."
    )


def _are_scalars(values: NDArray[Any]) -> bool:
    return values.ndim == 1 and all(
        isinstance(value, _SCALAR_TYPES) or is_missing(value) for value in values
    )


def _has_similar_elements(
    center: Any, given: object, values: NDArray[Any], kind: str | None
) -> bool:
    """Whether the center is a collection of values like these, and not one such value."""
    if isinstance(center, str | bytes) or getattr(center, "ndim", 1) != 1:
        return False
    if isinstance(center, Mapping) or not isinstance(center, Collection):
        elements: Collection[object] = get_field_names(center) or ()
    else:
        elements = center
        is_characters = all(isinstance(element, str) and len(element) == 1 for element in elements)
        if is_characters and any(isinstance(value, str) and len(value) != 1 for value in values):
            return False  # Words, against a center of letters.
    if kind in ("sets", "strings"):
        return type(given) is type(center) or not any(isinstance(v, str) for v in values)
    # A user's function may measure numbers against centers of another type.
    is_same_type = kind is not None or type(given) is type(center) or isinstance(center, np.ndarray)
    return is_same_type and len(values) == len(elements) > 1


def _is_single_series(values: NDArray[Any], center: Any) -> bool:
    """Whether each value is one step of a series like the center."""
    step_count, *channels = get_item_shape(center) or (1,)
    step_shapes = [(), (1,)] if channels in ([], [1]) else [tuple(channels)]
    return (
        step_count > 1
        and len(values) > 1
        and all(get_item_shape(step) in step_shapes for step in values)
    )
