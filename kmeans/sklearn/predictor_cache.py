"""An estimator's centers as a `Clustering`, or as a `Predictor`, which is cached."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from kmeans.data.items import Items
from kmeans.protocols import Distance, T
from kmeans.results.clustering import Clustering
from kmeans.results.predictor import Predictor


class _CacheEntry(NamedTuple):
    """A predictor, and the state from which it was built."""

    predictor: Predictor[Any]
    distance: object
    signature: object
    values: bytearray
    """The bytes of the centers. They compare faster than arrays, and NaN equals itself."""


# Not an attribute: scikit-learn forbids `predict` to change one, and pickles would carry it.
_cache: WeakKeyDictionary[object, _CacheEntry] = WeakKeyDictionary()


def get_cached_predictor(
    owner: object,
    centers: NDArray[Any],
    distance: Distance[Any],
    columns: Sequence[Hashable] | None,
) -> Predictor[Any]:
    """A predictor of the current centers, which users may replace or modify in place."""
    is_numeric = isinstance(centers, np.ndarray) and centers.dtype.kind in "iuf"
    if not (is_numeric and isinstance(owner, Hashable)):  # Objects cannot be compared by bytes.
        return Predictor(centers, distance, columns)
    signature = (centers.shape, centers.dtype, columns)
    values = centers.ravel().data
    entry = _cache.get(owner)
    if not (
        entry
        and entry.distance is distance
        and entry.signature == signature
        and entry.values == values
    ):
        predictor = Predictor(centers, distance, columns)
        entry = _cache[owner] = _CacheEntry(predictor, distance, signature, bytearray(values))
    return entry.predictor


def create_empty_clustering(
    predictor: Predictor[T], power: float, trim: float, workers: int | None
) -> Clustering[T]:
    """A result with stored centers and no items, on which to call `Clustering.assign`."""
    return Clustering(
        predictor=predictor,
        labels=np.empty(0, np.int32),
        distances=np.empty(0),
        weights=None,
        cost=0.0,
        power=power,
        stop_reason="assigned",
        history=(),
        distance_calls=0,
        seed=0,
        _initial_centers=predictor._centers,
        _items=Items(predictor._centers[:0]),
        _workers=workers,
        _trim=trim,
        _distance_cache=None,
    )
