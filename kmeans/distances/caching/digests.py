"""Digests of data, which are the same in every process."""

import copyreg
import sys
from collections.abc import Iterable, Iterator
from functools import cached_property
from hashlib import blake2b
from types import MethodType, SimpleNamespace
from typing import Any, TypeAlias

import numpy as np

SCALARS = frozenset({str, bytes, int, float, bool, complex, type(None)})
LIBRARIES = sys.stdlib_module_names | {"kmeans", "numba", "numpy", "scipy", "tenacity", "backoff"}
Entry: TypeAlias = tuple[Any, object]


class AmbiguousIdentityError(Exception):
    """A value has no reliable digest. The message is a noun phrase for it."""


def compute_digest(parts: Iterable[bytes]) -> bytes:
    """A 128-bit hash of a sequence of byte strings."""
    digest = blake2b(digest_size=16)
    for part in parts:
        digest.update(len(part).to_bytes(8))
        digest.update(part)
    return digest.digest()


class Traversal:
    """Reduces data to a digest, by the content that pickle would save."""

    def __init__(self) -> None:
        self._visited: dict[object, tuple[bytes, object]] = {}  # A reference keeps its id in use.

    def describe(self, value: Any) -> bytes:
        if type(value) in SCALARS:
            return (hex(value) if type(value) is int else repr(value)).encode()
        if type(value) is tuple and set(map(type, value)) <= {float, str}:  # A common item.
            return compute_digest([repr(value).encode()])
        key = (id(value.__func__), id(value.__self__)) if type(value) is MethodType else id(value)
        if key not in self._visited:
            self._visited[key] = b"cycle %d" % len(self._visited), value
            self._visited[key] = compute_digest(self._list_parts(value)), value
        return self._visited[key][0]

    def _list_parts(self, value: Any) -> Iterator[bytes]:
        cls = type(value)
        yield cls.__qualname__.encode()
        if cls in (tuple, list):
            yield from map(self.describe, self._list_values(value, "[]", enumerate(value)))
        elif cls in (set, frozenset):
            yield from sorted(map(self.describe, value))
        elif cls is dict or cls.__name__ == "mappingproxy":
            yield from map(self.describe, self._list_values(value, "[]", value.items()))
        elif cls is np.ndarray or isinstance(value, np.generic | np.memmap):
            yield repr((value.dtype, value.shape)).encode()
            yield self.describe(value.tolist()) if value.dtype.hasobject else value.tobytes()
        elif cls.__module__.startswith("torch") and hasattr(value, "detach"):
            yield self.describe([str(value.dtype), value.detach().cpu().tolist()])
        else:
            yield from map(self.describe, self._reduce_object(value))

    def _list_values(self, owner: Any, kind: str, entries: Iterable[Entry]) -> Iterator[object]:
        for key, value in entries:
            yield from (value,) if type(owner) in (tuple, list) else (key, value)

    def _reduce_object(self, value: Any) -> list[object]:
        cls = type(value)
        try:
            reducer = copyreg.dispatch_table.get(cls)
            reduced = reducer(value) if reducer else value.__reduce_ex__(4)
        except Exception as error:
            raise AmbiguousIdentityError(f"an object of type {cls.__qualname__}") from error
        if isinstance(reduced, str):
            return [reduced]
        _, arguments, state, elements, entries = (*reduced, None, None, None)[:5]
        if isinstance(value, set | frozenset):
            arguments = frozenset(value)
        attributes: dict[str, object] = {}
        if is_user_module(cls.__module__) or cls is SimpleNamespace:
            # A custom __getstate__ may drop attributes that the distance reads.
            state = None
            stored: Any = object.__getstate__(value)
            for part in stored if isinstance(stored, tuple) else [stored]:
                attributes |= part or {}
        settings = [
            (name, attributes[name])
            for name in sorted(attributes)
            if not isinstance(getattr(cls, name, None), cached_property)
        ]
        return [
            *(cls, arguments, state, list(elements or ())),
            *self._list_values(value, "[]", entries or ()),
            *self._list_values(value, ".", settings),
        ]


def is_user_module(name: str) -> bool:
    path = getattr(sys.modules.get(name), "__file__", None) or ""
    is_installed = "site-packages" in path or "dist-packages" in path
    return name == "__main__" or not (is_installed or name.partition(".")[0] in LIBRARIES)
