"""Reading a few vectors with little fixed cost, for a server that labels one row at a time."""

from collections.abc import Hashable
from contextlib import suppress
from itertools import chain
from operator import itemgetter
from typing import Any

import numpy as np

from kmeans.data.records import get_field_names
from kmeans.data.tables import Table
from kmeans.data.tensors import is_tensor, to_host
from kmeans.data.vectors import as_matrix
from kmeans.protocols import Floats

_MAX_ROW_COUNT = 256
_POSITIONAL_TYPES = frozenset({list, tuple, np.ndarray})


def read_small_matrix(items: Any, columns: tuple[Hashable, ...] | None) -> Floats | None:
    """The matrix of a few rows in a list, array or CPU tensor, or a table of exactly ``columns``.

    It is `None` for any other input, valid or not, which is left to `read_items`.
    """
    with suppress(KeyError, TypeError, ValueError):
        if type(items) in (list, tuple):
            return _stack_rows(items, columns) if 0 < len(items) <= _MAX_ROW_COUNT else None
        if type(items) is np.ndarray and items.ndim == 2:
            return as_matrix(items) if len(items) <= _MAX_ROW_COUNT else None
        if is_tensor(items):
            is_small = items.is_cpu and items.ndim == 2 and items.shape[0] <= _MAX_ROW_COUNT
            return as_matrix(to_host(items)) if is_small else None
        table = Table.from_items(items, "items")
        if table and table.names == columns and 0 < len(table.source) <= _MAX_ROW_COUNT:
            return as_matrix(table.as_numbers("items", exact=False))
    return None


def _stack_rows(rows: Any, columns: tuple[Hashable, ...] | None) -> Floats | None:
    types = set(map(type, rows))
    if types <= _POSITIONAL_TYPES:
        return as_matrix(rows)
    if not columns or len(types) > 1:
        return None
    if types == {dict}:
        values = list(map(itemgetter(*columns), rows))
        is_plain = set(map(type, chain.from_iterable(values))) <= {float, int}
        return as_matrix(values) if is_plain else None
    if isinstance(rows[0], tuple):
        return as_matrix(rows) if get_field_names(rows[0]) == columns else None
    if hasattr(rows[0], "iloc") and all(get_field_names(row) == columns for row in rows):
        return as_matrix([row.to_numpy() for row in rows])
    return None
