"""A proxy back end whose handles are opaque, as those of a GPU would be.

The annotations of `Backend`, `ClusterState` and `SeedingState` determine which values are handles.
"""

import inspect
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from types import UnionType
from typing import Union, get_args, get_origin, get_type_hints

import numpy as np

from kmeans.backends import Backend, Handle, Snapshot
from kmeans.backends.base import Nearest
from kmeans.backends.state import ClusterState, Hint, SeedingState
from kmeans.protocols import Ints

get_hints = cache(get_type_hints)


class OpaqueHandle:
    """Supports only `len`. Indexing, iteration and arithmetic are undefined, so they raise."""

    __array_ufunc__ = None

    def __init__(self, array):
        self._array = array

    def __len__(self):
        return len(self._array)

    def _reject(self, *args, **kwargs):
        raise TypeError("A handle was read without its back end.")

    __array__ = __eq__ = __ne__ = __bool__ = _reject
    __hash__ = None


def unwrap_handle(handle):
    if not isinstance(handle, OpaqueHandle):
        raise TypeError(f"Expected a handle, but got {type(handle).__name__}.")
    return handle._array


def map_handles(function, value, annotation):
    """Apply ``function`` to each part of ``value`` that ``annotation`` declares a `Handle`."""
    origin = get_origin(annotation)
    arguments = get_args(annotation)
    convert = partial(map_handles, function)
    if annotation is Handle:
        return function(value)
    if origin in (Union, UnionType):
        is_indices = Ints in arguments and isinstance(value, np.ndarray)
        if value is None or is_indices:
            return value
        return convert(value, Handle if Handle in arguments else arguments[0])
    if annotation in (Snapshot, Hint, Nearest):
        hints = get_hints(annotation).items()
        fields = {name: convert(getattr(value, name), hint) for name, hint in hints}
        return replace(value, **fields) if annotation is Snapshot else annotation(**fields)
    if "Handle" not in str(annotation):
        return value
    if origin is tuple:
        return tuple(map(convert, value, arguments))
    assert origin in (list, Sequence)
    return [convert(element, arguments[0]) for element in value]


class OpaqueProxy:
    """Exposes only ``interface``, and logs the length of each host array that passes through it."""

    def __init__(self, interface, target, transfers):
        self._interface = interface
        self._target = target
        self._transfers = transfers

    def __getattr__(self, name):
        attributes = get_hints(self._interface)
        if name in attributes:
            return map_handles(OpaqueHandle, getattr(self._target, name), attributes[name])
        member = getattr(self._interface, name)
        if isinstance(member, property):
            return getattr(self._target, name)
        return partial(self._call_method, member)

    def _call_method(self, method, *args, **kwargs):
        hints = get_hints(method)
        _, *given = inspect.signature(method).bind(self, *args, **kwargs).arguments.items()
        arguments = {name: map_handles(unwrap_handle, value, hints[name]) for name, value in given}
        result = getattr(self._target, method.__name__)(**arguments)
        if hints["return"] is Backend:
            return OpaqueBackend(result, self._transfers)
        if hints["return"] in (ClusterState, SeedingState):
            return OpaqueProxy(hints["return"], result, self._transfers)
        result = map_handles(OpaqueHandle, result, hints["return"])
        for value in (result, *args, *kwargs.values()):
            if isinstance(value, np.ndarray):
                self._transfers.append((method.__name__, len(value)))
        return result


class OpaqueBackend(OpaqueProxy):
    """Wraps a back end that has one worker. ``transfers`` collects (method name, array length)."""

    def __init__(self, backend, transfers):
        super().__init__(Backend, backend, transfers)

    def __len__(self):
        return len(self._target)

    def run_subproblems(self, task, groups, jobs, **options):
        def run_task(backend, indices, job):
            return task(OpaqueBackend(backend, self._transfers), OpaqueHandle(indices), job)

        groups = [unwrap_handle(group) for group in groups]
        return self._target.run_subproblems(run_task, groups, jobs, **options)
