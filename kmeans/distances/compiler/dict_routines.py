"""Lookups in dicts and sets, as Python code that is inlined and never run. See `routines`."""

import operator
from typing import Any

from kmeans.distances.compiler import datatypes as dt
from kmeans.distances.compiler.allowlist import is_complete_table, replaces, specialized
from kmeans.distances.compiler.containers import (
    HASH_SHIFT,
    find_static_key,
    get_fields,
    hash_scalar,
    is_complete,
    make_record,
    pair_elements,
)
from kmeans.distances.compiler.datatypes import Type
from kmeans.distances.compiler.routines import is_same_or_equal


def _is_plain_table(datatype: Type) -> bool:
    """Whether this is a set, or a dict whose class overrides no lookup."""
    cls = datatype.cls
    if not isinstance(datatype, dt.Table) or not issubclass(cls, dict):
        return is_complete_table(datatype)
    return cls.__getitem__ is dict.__getitem__ and cls.__contains__ is dict.__contains__


@specialized
def hash_key(key: Any) -> Any:
    """An integer that is equal for equal keys. It faults for an unhashable one."""
    if not isinstance(key, tuple):
        return hash_scalar(key)
    combined = 0
    for part in key:
        combined = combined >> HASH_SHIFT ^ hash_key(part)
    return combined


def _find_key(table: Any, key: Any) -> Any:
    """The index of `key` in the table, or -1."""
    static = find_static_key(table, key)
    if static is not None:
        return static
    keys, _, hash_index, _ = get_fields(table)
    code = hash_key(key)
    if hash_index is None:
        return _scan_keys(keys, key, code)
    hashes, order = hash_index
    low = 0
    high = len(hashes)
    while low < high:
        middle = (low + high) >> 1
        if hashes[middle] < code:
            low = middle + 1
        else:
            high = middle
    while low < len(hashes) and hashes[low] == code:
        if is_same_or_equal(keys[order[low]], key):
            return int(order[low])
        low += 1
    return -1


def _scan_keys(keys: Any, key: Any, code: int) -> Any:
    for index, candidate in enumerate(keys):
        if hash_key(candidate) == code and is_same_or_equal(candidate, key):
            return index
    return -1


@replaces(operator.getitem, lambda t: isinstance(t, dt.Table) and t.cls not in (set, frozenset))
def _get_entry(table: Any, key: Any, /) -> Any:
    index = _find_key(table, key)
    if index < 0:
        raise KeyError
    return get_fields(table)[1][index]


@replaces(dict.get, _is_plain_table)
def _get_entry_or_default(table: Any, key: Any, default: Any = None, /) -> Any:
    index = _find_key(table, key)
    if index < 0 and not is_complete(table):
        raise KeyError
    return default if index < 0 else get_fields(table)[1][index]


@replaces(operator.contains, _is_plain_table)
def _contains_key(table: Any, key: Any, /) -> Any:
    index = _find_key(table, key)
    if index < 0 and not is_complete(table):
        raise KeyError
    return index >= 0


@replaces(operator.contains, lambda t: type(t) is dt.Struct and t.cls is set)
def _contains_in_display(display: Any, key: Any, /) -> Any:
    keys = get_fields(display)
    for candidate in keys:
        hash_key(candidate)
    return _scan_keys(keys, key, hash_key(key)) >= 0


@replaces(len, lambda t: is_complete_table(t) or t.cls is dt.DictView)
def _count_keys(table: Any, /) -> Any:
    return len(get_fields(table)[0])


@replaces(dict.keys, is_complete_table)
def _get_keys(table: Any, /) -> Any:
    return make_record(dt.DictView, (get_fields(table)[0], table))


@replaces(dict.values, is_complete_table)
def _get_values(table: Any, /) -> Any:
    return make_record(dt.DictView, (get_fields(table)[1],))


@replaces(dict.items, is_complete_table)
def _get_items(table: Any, /) -> Any:
    keys, values, _, _ = get_fields(table)
    return make_record(dt.DictView, (pair_elements(keys, values),))
