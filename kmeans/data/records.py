"""Reading records as rows or columns of values, and constructing records from values.

A record's fields have names (a mapping, named tuple, dataclass, attrs or pydantic object, or a row
of pandas or of a record array), or only positions (a tuple, list, string or array row).
"""

import copy
import dataclasses
from collections.abc import Collection, Hashable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain
from operator import itemgetter
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kmeans.errors import BadItemError, format_value

Names: TypeAlias = Sequence[Hashable]
"""The fields of a record: a tuple of names, or a `range` of positions."""
Values: TypeAlias = Sequence[Sequence[Any]]
"""The values of each record, in the order of some `Names`."""


def is_missing(value: object) -> bool:
    """Whether this is `None`, a NaN, a NaT or ``pandas.NA``."""
    if value is None:
        return True
    comparison = value != value
    # pandas.NA returns itself from every comparison.
    return bool(comparison) if isinstance(comparison, bool | np.bool_) else comparison is value


def is_pandas_series(item: object) -> bool:
    """Whether this is a pandas Series, as ``frame.iloc[0]`` and ``frame.iterrows()`` give."""
    return hasattr(type(item), "iloc") and getattr(item, "ndim", 0) == 1


def get_field_names(item: Any) -> tuple[Hashable, ...] | None:
    """The names of a record's fields, or `None` if it has no named fields."""
    cls = type(item)
    if isinstance(item, Mapping):
        return tuple(item)
    if isinstance(item, tuple):
        return getattr(item, "_fields", None)
    if dataclasses.is_dataclass(cls):
        return tuple(field.name for field in dataclasses.fields(cls))
    if hasattr(cls, "__attrs_attrs__"):
        return tuple(field.name for field in cls.__attrs_attrs__)
    if hasattr(cls, "__pydantic_validator__"):
        return tuple(cls.model_fields)
    if isinstance(item, np.void):
        return item.dtype.names
    return tuple(item.index.tolist()) if is_pandas_series(item) else None


def get_field_keys(item: object, row: int = 0) -> Names:
    """The fields of one record. If the item is not a record, the error calls it ``items[row]``."""
    if type(item) is np.ndarray and item.ndim == 1:  # First, because the checks below are slow.
        return range(len(item))
    if (fields := get_field_names(item)) is not None:
        return fields
    if isinstance(item, Sequence) or (isinstance(item, np.ndarray) and item.ndim == 1):
        return range(len(item))
    raise BadItemError(
        row,
        f"is {format_value(item)}, which has no fields. "
        "Give each item as a tuple, list, string, array row, dict or dataclass.",
    )


def read_rows(
    items: Sequence[Any] | NDArray[Any],
    names: Names,
    *,
    exact: bool = False,
    optional: Collection[Hashable] = (),
) -> Values:
    """The values of each record, in the order of ``names``.

    A record without names is read by position. One with names may lack the ``optional`` fields,
    which read as `None`, and may have others unless ``exact``.
    """
    if isinstance(items, np.ndarray) and items.dtype.kind not in "mMV":
        items = items.tolist()
    types = set(map(type, items))
    has_expected_length = types <= {tuple, list, str, dict} and set(map(len, items)) == {len(names)}
    if has_expected_length and dict not in types:
        return list(items)
    if has_expected_length and types == {dict} and len(names) > 1:
        try:
            return list(map(itemgetter(*names), items))
        except KeyError:
            pass  # The loop below finds the row.
    return [_read_row(item, row, names, exact, optional) for row, item in enumerate(items)]


def read_columns(
    items: Sequence[Any], names: Names, optional: Collection[Hashable]
) -> list[Sequence[Any]]:
    """The column of values of each field: the transpose of `read_rows`."""
    known = getattr(items, "column_values", None)  # Of `TableRows`.
    if known and known.keys() >= set(names):
        return [known[name] for name in names]
    if not isinstance(items, np.ndarray) and names and set(map(type, items)) == {dict}:
        with suppress(KeyError):  # `read_rows` fills in an optional field, or reports the row.
            if len(names) == 1:
                return [list(map(itemgetter(*names), items))]
            # By row, so that each dict is brought into the CPU cache once.
            values = list(chain.from_iterable(map(itemgetter(*names), items)))
            return [values[index :: len(names)] for index in range(len(names))]
    # Not zip(*rows), whose iterator for each row triggers garbage collection.
    values = list(chain.from_iterable(read_rows(items, names, optional=optional)))
    return [values[index :: len(names)] for index in range(len(names))]


def _read_row(
    item: Any, row: int, names: Names, exact: bool, optional: Collection[Hashable]
) -> Sequence[Any]:
    item_names = get_field_keys(item, row)
    if isinstance(item_names, range) or (isinstance(names, range) and isinstance(item, tuple)):
        if len(item_names) != len(names):
            raise BadItemError(
                row,
                f"has {len(item_names)} fields where {len(names)} are expected. Make the items "
                "equally long, or use Levenshtein for sequences of any length.",
            )
        # tolist() would turn nanosecond datetimes into integers.
        is_convertible = isinstance(item, np.ndarray) and item.dtype.kind not in "mM"
        return item.tolist() if is_convertible else list(item)
    present = set(item_names)
    for name in names:
        if name not in present and name not in optional:
            raise BadItemError(
                row,
                f"has no field {name!r}. Its fields are {format_value(list(item_names))}. "
                "Correct the name, or add the field, with None for a missing value.",
            )
    if exact and len(item_names) > len(names):
        extra = next(name for name in item_names if name not in names)
        raise BadItemError(row, f"has the field {extra!r}, which others lack. Remove it.")
    if isinstance(item, Mapping) or is_pandas_series(item):
        return [item.get(name) for name in names]
    if isinstance(item, np.void):
        return [item[str(name)] if name in present else None for name in names]
    return [getattr(item, str(name)) if name in present else None for name in names]


def build_record(items: Sequence[Any], names: Names, values: list[Any]) -> Any:
    """A new record that holds these values, of the type of the first item."""
    first = items[0]
    if isinstance(first, Mapping | np.void) or is_pandas_series(first):
        return dict(zip(names, values, strict=True))
    if isinstance(first, np.ndarray):
        dtype = np.result_type(*{np.asarray(item).dtype for item in items})
        is_representable = dtype.kind in "fmM" or not any(value is None for value in values)
        return np.fromiter(values, dtype if is_representable else object, len(values))
    if isinstance(first, str) and all(isinstance(value, str) for value in values):
        return "".join(values)
    if isinstance(first, bytes):
        return bytes(values)
    if isinstance(first, tuple) and hasattr(first, "_make"):
        return first._make(values)
    if get_field_names(first) is not None:
        # Not through __init__, which may take other arguments or convert them a second time.
        record = copy.copy(first)
        state = getattr(record, "__dict__", {})
        for key in list(state):
            if isinstance(getattr(type(first), key, None), cached_property):
                del state[key]  # It was computed from the first item's values.
        item_names = get_field_keys(first)
        for name, value in zip(
            item_names if isinstance(names, range) else names, values, strict=True
        ):
            object.__setattr__(record, str(name), value)
        return record
    return values if isinstance(first, list) else tuple(values)
