"""The capabilities of a distance or a centroid. An undeclared one is `None` or `False`.

An attribute declares a capability only if it has the protocol's type, so an unrelated attribute
of the same name, such as ``self.fold = 3``, is ignored.

The public capabilities are in `kmeans.protocols`. The built-ins also have private ones:

- ``_is_cheap``: an entry of ``pairwise`` takes nanoseconds, and is the same in every matrix. Whole
  matrices are then faster than bounds.
- ``_is_jitted``: numba compiled ``pairwise`` from a function of unknown cost.
- ``_is_stored``: ``pairwise`` only looks entries up.
- ``_is_async``, ``_is_expensive``: what a wrapper reports of the function that it wraps.
- ``_open_store()``: a context manager for one call, within which answers are kept in a file.
- ``_get_argument(item)``: the part of an item that the distance reads.
- ``_with_item_cache(items)``: a copy that caches what it derives from these items, for one call and
  its result. Given no items, a copy with an empty cache.
- ``_select_extremes(items)``: the indices of the items that ``prepare`` must see in a sample.
- ``_check_centers(centers, name)``: validates the centers that the caller gave.
- ``_get_labels(positions, axis)``: the labels of items or centers, to align a Series with them.
- ``_improve_in_parallel(center, items, weights, map)``: ``improve``, with its work divided.
- ``_compute_from_codes(items, codes, weights)``: ``weighted``, reusing the distance's encoding.
- ``_compute_for_groups(items, codes, groups, weights)``: that for all clusters at once, or `None`.
- ``_find_nearest(items, rows, centers)``: for some encoded items, the nearest center and the two
  smallest distances, without a matrix; or `None`. A subclass does not inherit it.
- ``_compares_records``: its codes are `Records`. It skips those without a value, and is a metric
  between complete ones. A subclass does not inherit it.
- ``_is_immutable``: it is small and hashable, and equal instances are interchangeable, so its
  traits are cached. A subclass does not inherit it.
- ``_is_separable``: where ``power_for`` is 2, it is each column's mean; where 1, its median.
  A subclass does not inherit it, as it may override ``finish``.
- ``_normalizes_rows``, ``_normalizes_means``: its ``encode``, or its ``finish``, scales each row
  that is not zero to unit length. A subclass inherits neither.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import lru_cache
from inspect import CO_VARARGS, signature
from types import FunctionType, MethodType
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from kmeans.capabilities.awaiting import is_async_function
from kmeans.errors import FunctionError, format_value
from kmeans.protocols import Centroid, Distance, Floats, Fold, Ints, T

Value = TypeVar("Value")
_Method: TypeAlias = Callable[..., Value] | None

VECTOR_KINDS = ("vectors", "directions", "places")
"""The values of a distance's ``kind`` whose items are rows of coordinates."""


class DistanceTraits:
    """What a distance declares. `kmeans.protocols` describes each attribute."""

    def __init__(self, distance: object) -> None:
        if is_immutable(distance):
            vars(self).update(_read_immutable_traits(distance))
        else:
            self._read_distance(distance)

    def _read_distance(self, distance: object) -> None:
        declared = _Declarations(distance)
        self.is_metric = declared.get_flag("is_metric")
        self.is_symmetric = self.is_metric or declared.get_flag("is_symmetric")
        self.releases_gil = declared.get_flag("releases_gil")
        self.kind = declared.get_value("kind", str)
        self.fold = declared.get_value("fold", Fold)
        self.with_item_cache: _Method[Distance[Any]] = declared.get_method("_with_item_cache", 1)
        self.prepare: _Method[Distance[Any]] = declared.get_method("prepare", 1)
        self.select_extremes: _Method[Sequence[int]] = declared.get_method("_select_extremes", 1)
        self.for_medoids: _Method[Distance[Any] | None] = declared.get_method("for_medoids", 1)
        self.skips: _Method[NDArray[np.bool_]] = declared.get_method("skips", 1)
        self.check_centers: _Method[None] = declared.get_method("_check_centers", 2)
        self.encode: _Method[Any] = declared.get_method("encode", 1)
        self.normalizes_rows = vars(type(distance)).get("_normalizes_rows") is True
        self.pairwise: _Method[Floats] = declared.get_method("pairwise", 2)
        is_batched = self.pairwise is not None
        self.pairs: _Method[Floats] = declared.get_method("pairs", 5) if is_batched else None
        self.find_nearest: _Method[tuple[Ints, Floats, Floats] | None] = None
        if "_find_nearest" in vars(type(distance)):
            self.find_nearest = declared.get_method("_find_nearest", 3)
        self.compares_records = vars(type(distance)).get("_compares_records") is True
        self.is_cheap = is_batched and declared.get_flag("_is_cheap")
        self.is_jitted = is_batched and declared.get_flag("_is_jitted")
        self.is_stored = is_batched and declared.get_flag("_is_stored")
        self.is_plain = self.fold is None and not is_batched
        """Whether it can only be called for one pair at a time."""
        self.is_expensive = self.is_plain or declared.get_flag("_is_expensive")
        """Whether it runs the user's own code, whose calls may cost any time or money.

        No timing decides this, since one seed must give one result.
        """
        if is_batched and self.fold is None and self.pairs is None and not self.is_cheap:
            module = getattr(self.pairwise, "__module__", None) or ""
            self.is_expensive |= not module.startswith("kmeans.")
        self.is_async = self.is_expensive and (
            declared.get_flag("_is_async") or is_async_function(self.pairwise or distance)
        )
        """Whether its fastest form returns an awaitable."""
        self.open_store: _Method[AbstractContextManager[object]] = declared.get_method(
            "_open_store", 0
        )
        self.get_argument: _Method[object] = declared.get_method("_get_argument", 1)


@lru_cache(maxsize=8)
def _read_immutable_traits(distance: object) -> dict[str, object]:
    traits = object.__new__(DistanceTraits)
    traits._read_distance(distance)
    return vars(traits)


class CentroidTraits:
    """What a centroid declares. `kmeans.protocols` describes each attribute."""

    def __init__(self, centroid: object) -> None:
        declared = _Declarations(centroid)
        terms = declared.get_method("terms", 1)
        finish = declared.get_method("finish", 1)
        self.terms: _Method[Floats] = terms if finish else None
        self.finish: _Method[Sequence[Any] | Floats] = finish if terms else None
        self.weighted: _Method[Any] = declared.get_method("weighted", 2)
        self.improve: _Method[Any] = declared.get_method("improve", 3)
        self.improve_in_parallel: _Method[Any] = declared.get_method("_improve_in_parallel", 4)
        self.compute_from_codes: _Method[Any] = declared.get_method("_compute_from_codes", 3)
        self.compute_for_groups: _Method[Sequence[Any] | None] = declared.get_method(
            "_compute_for_groups", 4
        )
        self.bind: _Method[Centroid[Any]] = declared.get_method("bind", 2)
        self.follow: _Method[Centroid[Any]] = declared.get_method("follow", 2)
        self.power_for: _Method[float | None] = declared.get_method("power_for", 1)
        self.takes_arrays = declared.get_flag("takes_arrays")
        self.picks_least_cost = declared.get_flag("picks_least_cost")
        self.is_separable = vars(type(centroid)).get("_is_separable") is True
        self.normalizes_means = vars(type(centroid)).get("_normalizes_means") is True
        self.centroid_releases_gil = declared.get_flag("releases_gil")


def is_immutable(function: object) -> bool:
    """Whether the own class of a distance or centroid declares ``_is_immutable``."""
    return vars(type(function)).get("_is_immutable") is True


def is_wrapper(distance: object) -> bool:
    """Whether this is a built-in that holds another distance, as `cached` and `by` return."""
    return hasattr(distance, "distance") and type(distance).__module__.startswith("kmeans.")


def unwrap_distance(distance: Any) -> object:
    """The distance inside any built-in wrappers."""
    return unwrap_distance(distance.distance) if is_wrapper(distance) else distance


def prepare_distance(
    prepare: Callable[..., Distance[T]], items: Sequence[T], weights: Floats | None
) -> Distance[T]:
    """Call a distance's ``prepare``, with the items' weights if it has that parameter."""
    if weights is None or "weights" not in signature(prepare).parameters:
        return check_returned_callable("prepare", prepare(items))
    return check_returned_callable("prepare", prepare(items, weights=weights))


def check_returned_callable(method_name: str, result: Value) -> Value:
    """Return the result of a capability that must return a distance or a centroid, or raise."""
    if not callable(result):
        raise FunctionError(
            f"The method {method_name} returned {format_value(result)}, which is not callable. A "
            "method of that name declares a capability of kmeans.protocols, and must return the "
            "function to use. If it is unrelated, rename it."
        )
    return result


class _Declarations:
    """The attributes of an object and of its classes, up to the class that defines ``__call__``.

    A capability describes one ``__call__``, so a subclass that overrides that does not inherit it.
    """

    def __init__(self, function: object) -> None:
        self._function = function
        self._names = set(getattr(function, "__dict__", ()))
        for cls in type(function).__mro__:
            self._names.update(cls.__dict__)
            if "__call__" in cls.__dict__:
                break

    def get_value(self, name: str, expected_type: type[Value]) -> Value | None:
        value = getattr(self._function, name) if name in self._names else None
        return value if isinstance(value, expected_type) else None

    def get_flag(self, name: str) -> bool:
        value = getattr(self._function, name) if name in self._names else None
        return value is True or value is np.True_

    def get_method(self, name: str, argument_count: int) -> _Method[Any]:
        if name not in self._names:
            return None
        method = getattr(self._function, name)
        return method if callable(method) and _accepts_arguments(method, argument_count) else None


def _accepts_arguments(function: object, argument_count: int) -> bool:
    """Whether a callable takes that many positional arguments; true unless it is a Python function.

    It reads the code object, since `inspect.signature` is too slow for ``predict`` on one item.
    """
    if isinstance(function, MethodType):
        return _accepts_arguments(function.__func__, argument_count + 1)
    if not isinstance(function, FunctionType):
        return True
    code = function.__code__
    if argument_count > code.co_argcount:
        return bool(code.co_flags & CO_VARARGS)
    return argument_count >= code.co_argcount - len(function.__defaults__ or ())
