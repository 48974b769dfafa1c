"""Distances that wrap another distance, and forward its capabilities."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter
from types import CoroutineType
from typing import Any, ClassVar, Generic, Self, SupportsFloat, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from kmeans.capabilities.dispatchers import adapt_dispatcher
from kmeans.capabilities.traits import DistanceTraits, prepare_distance
from kmeans.data.schema_inference import attach_column_types
from kmeans.data.tables import TableRows
from kmeans.distances.encoding import encode_items
from kmeans.distances.functions import check_callable, qualify_for_pickle
from kmeans.errors import FunctionError, format_value, get_name
from kmeans.protocols import Distance, DistanceFunction, Floats, T, as_sequence

Key = TypeVar("Key")


def _forward_capability(name: str) -> property:
    """A capability of the inner distance, as its traits report it."""
    return property(
        attrgetter(f"_inner_traits.{name.lstrip('_')}"),
        doc=f"The inner distance's ``{name}``, if any.",
    )


def _forward_attribute(name: str) -> property:
    """A plain attribute of the inner distance. Where that lacks it, so does the wrapper."""
    return property(attrgetter(f"distance.{name}"))


class _Wrapper:
    """Base class of a distance that wraps another."""

    distance: Distance[Any]

    @cached_property
    def _inner_traits(self) -> DistanceTraits:
        return DistanceTraits(self.distance)

    def __getstate__(self) -> dict[str, object]:
        qualify_for_pickle(self.distance)
        cached = ("_inner_traits", "_call_key")
        return {name: value for name, value in vars(self).items() if name not in cached}


@dataclass(frozen=True)
class _Assumed(_Wrapper, Generic[T]):
    """Base class of a wrapper that declares one more axiom."""

    distance: Distance[T]

    kind = _forward_capability("kind")
    fold = _forward_capability("fold")
    encode = _forward_capability("encode")
    pairwise = _forward_capability("pairwise")
    pairs = _forward_capability("pairs")
    _select_extremes = _forward_capability("_select_extremes")
    for_medoids = _forward_capability("for_medoids")  # A variant does not inherit the axiom.
    skips = _forward_capability("skips")
    _check_centers = _forward_capability("check_centers")
    _is_cheap = _forward_capability("_is_cheap")
    _is_jitted = _forward_capability("_is_jitted")
    _is_stored = _forward_capability("_is_stored")
    _is_async = _forward_capability("_is_async")
    _is_expensive = _forward_capability("_is_expensive")
    _open_store = _forward_capability("_open_store")
    _get_argument = _forward_capability("_get_argument")
    releases_gil = _forward_capability("releases_gil")

    # What centroids, `describe` and the estimator read of the built-in distances.
    channels = _forward_attribute("channels")
    fields = _forward_attribute("fields")
    missing = _forward_attribute("missing")
    names_columns = _forward_attribute("names_columns")
    normalize = _forward_attribute("normalize")
    window = _forward_attribute("window")
    _literals = _forward_attribute("_literals")

    def __post_init__(self) -> None:
        check_callable("The distance", self.distance)

    def __call__(self, item: T, center: T, /) -> SupportsFloat:
        return self.distance(item, center)

    @property
    def prepare(self) -> Callable[..., Self] | None:
        """Prepares the inner distance, if that learns from the items."""
        prepare = self._inner_traits.prepare
        if prepare is None:
            return None
        return lambda items, weights=None: replace(
            self, distance=prepare_distance(prepare, items, weights)
        )

    @property
    def _with_item_cache(self) -> Callable[[Sequence[T]], Self] | None:
        """Enables the inner distance's cache, if it has one."""
        with_item_cache = self._inner_traits.with_item_cache
        if with_item_cache is None:
            return None
        return lambda items: replace(self, distance=with_item_cache(items))


class AssumedMetric(_Assumed[T]):
    """What `assume_metric` returns."""

    is_metric = True
    _find_nearest = _forward_capability("_find_nearest")


class AssumedSymmetric(_Assumed[T]):
    """What `assume_symmetric` returns."""

    is_symmetric = True
    _find_nearest = _forward_capability("_find_nearest")
    is_metric = _forward_capability("is_metric")


class _KeyCache(Generic[T]):
    """A key function that is called once for each object.

    Keys are looked up by the object's id, so the objects are held too, or an id could be reused.
    """

    def __init__(self, key: Callable[[T], object], pairs: Iterable[tuple[T, object]]) -> None:
        self.key = key
        self._call_key = adapt_dispatcher(key)
        self._cache = {id(pair[0]): pair for pair in pairs}

    def __call__(self, item: T) -> object:
        pair = self._cache.get(id(item))
        if pair is None:
            pair = item, self._call_key(item)
            self._cache[id(item)] = pair
        return pair[1]

    def __repr__(self) -> str:
        return repr(self.key)

    def __reduce__(self) -> tuple[object, tuple[object, ...]]:
        return _KeyCache, (self.key, list(self._cache.values()))


@dataclass(frozen=True)
class By(_Wrapper, Generic[T]):
    """What `by` returns."""

    key: Callable[[T], Any]
    distance: Distance[Any]
    kind: ClassVar[str] = "records"

    is_metric = _forward_capability("is_metric")
    is_symmetric = _forward_capability("is_symmetric")
    fold = _forward_capability("fold")
    _is_cheap = _forward_capability("_is_cheap")
    _is_async = _forward_capability("_is_async")
    _is_expensive = _forward_capability("_is_expensive")
    _open_store = _forward_capability("_open_store")
    releases_gil = _forward_capability("releases_gil")

    def __post_init__(self) -> None:
        check_callable("The key given to by", self.key)
        check_callable("The distance given to by", self.distance)

    def __call__(self, item: T, center: T, /) -> float:
        result = self.distance(self._call_key(item), self._call_key(center))
        return cast("float", result) if isinstance(result, CoroutineType) else float(result)

    def _get_argument(self, item: T, /) -> object:
        get_argument = self._inner_traits.get_argument
        return get_argument(self._call_key(item)) if get_argument else self._call_key(item)

    def _with_item_cache(self, items: Sequence[T], /) -> Self:
        """A copy that caches the keys of these items, and those of other objects on first use."""
        keys = self.key if isinstance(self.key, _KeyCache) else _KeyCache(self.key, ())
        if not len(items):
            return replace(self, key=keys.key)
        with suppress(Exception):  # The distance call that reaches an invalid item reports it.
            for item in items:
                keys(item)
        return replace(self, key=keys)

    @property
    def prepare(self) -> Callable[..., Self] | None:
        """Prepares the inner distance from the keys, if it learns from its items."""
        prepare = self._inner_traits.prepare
        if prepare is None:
            return None
        return lambda items, weights=None: replace(
            self, distance=prepare_distance(prepare, self._compute_typed_keys(items), weights)
        )

    @property
    def _select_extremes(self) -> Callable[[Sequence[T]], Sequence[int]] | None:
        """The inner distance's ``_select_extremes`` among the keys, if it has them."""
        select = self._inner_traits.select_extremes
        return (lambda items: select(self._compute_typed_keys(items))) if select else None

    @property
    def skips(self) -> Callable[[Sequence[T]], NDArray[np.bool_]] | None:
        """Marks the items whose keys the inner distance skips, if it skips any."""
        skips = self._inner_traits.skips
        return (lambda items: skips(self._compute_keys(items))) if skips else None

    @property
    def for_medoids(self) -> Callable[[Sequence[T]], Distance[T] | None] | None:
        """Measures the keys by the inner distance's variant for medoids, if it has one."""
        get_variant = self._inner_traits.for_medoids
        if get_variant is None:
            return None

        def for_medoids(items: Sequence[T]) -> Distance[T] | None:
            variant = get_variant(self._compute_keys(items))
            return None if variant is None else replace(self, distance=variant)

        return for_medoids

    @property
    def encode(self) -> Callable[[Sequence[T]], Any] | None:
        """Encodes the keys, if the inner distance has a fast form: for a fold, as a matrix."""
        if not (self.fold or self.pairwise):
            return None
        return lambda items: encode_items(self.distance, self._compute_keys(items))

    @property
    def pairwise(self) -> Callable[..., Floats] | None:
        """The inner distance's ``pairwise`` over encoded keys, if it has one."""
        return self._adapt_to_keys(self._inner_traits.pairwise)

    @property
    def pairs(self) -> Callable[..., Floats] | None:
        """The inner distance's ``pairs`` over encoded keys, if it has one."""
        return self._adapt_to_keys(self._inner_traits.pairs)

    @cached_property
    def _call_key(self) -> Callable[[T], Any]:
        return adapt_dispatcher(self.key)

    def _check_centers(self, centers: Sequence[T], name: str, /) -> None:
        if check_centers := self._inner_traits.check_centers:
            check_centers(self._compute_keys(centers), name)

    def _compute_keys(self, items: Sequence[T]) -> list[Any]:
        call_key = self._call_key
        keys = []
        for item in items:
            try:
                keys.append(call_key(item))
            except Exception as error:
                key = self.key.key if isinstance(self.key, _KeyCache) else self.key
                raise FunctionError(
                    f"The key {get_name(key)} given to by raised {format_value(error)} for "
                    f"{format_value(item)}. "
                    "It is applied to every item and every center, so centers that are given or "
                    "that the centroid returns must be whole items, not keys."
                ) from error
        return keys

    def _compute_typed_keys(self, items: Sequence[T]) -> list[Any]:
        """The keys, with the types of any categorical columns that they are taken from."""
        keys = self._compute_keys(items)
        return attach_column_types(items, keys) if isinstance(items, TableRows) else keys

    def _adapt_to_keys(self, method: Callable[..., Floats] | None) -> Callable[..., Floats] | None:
        """A fast form for what `encode` gives. Without codes of its own, it expects lists."""
        if method is None or self._inner_traits.encode:
            return method
        return lambda items, centers, *rest: method(as_sequence(items), as_sequence(centers), *rest)


def assume_metric(distance: DistanceFunction[T], /) -> AssumedMetric[T]:
    """Declare a distance a metric, so that passes skip the calls that cannot change a label.

    It must be symmetric, zero from an item to itself, and obey the triangle inequality.
    A fit spot-checks the claim, and raises with the items that break it.
    """
    return AssumedMetric(cast("Distance[T]", distance))


def assume_symmetric(distance: DistanceFunction[T], /) -> AssumedSymmetric[T]:
    """Declare a distance symmetric, so that each pair of items is measured only once.

    A fit spot-checks the claim. If the checked items have self-distance 0, it assumes all do.
    """
    return AssumedSymmetric(cast("Distance[T]", distance))


def by(key: Callable[[T], Key], distance: DistanceFunction[Key], /) -> Callable[[T, T], float]:
    """Measure items by ``distance(key(item), key(center))``, as fast as ``distance`` itself.

    Centers are whole items, so pair it with `Medoid`, `NearestToMean` (for keys that are
    vectors or coordinates) or a centroid of your own. A DataFrame's rows reach ``key`` as dicts.
    """
    return By(key, cast("Distance[Key]", distance))
