"""Enabling and clearing a distance's per-item cache, which lasts for one call."""

from dataclasses import replace

from kmeans.capabilities.traits import DistanceTraits
from kmeans.data.items import Items, is_dask, to_object_array
from kmeans.data.vectors import is_sparse
from kmeans.protocols import Distance, T, as_sequence


def enable_item_cache(distance: Distance[T], items: Items) -> tuple[Distance[T], Items]:
    """A caching distance's copy for these items, and the items to measure with it.

    The cache is keyed by object identity, so the rows of a matrix become persistent objects.
    """
    traits = DistanceTraits(distance)
    values = items.values
    if traits.with_item_cache is None or is_dask(values) or is_sparse(values):
        return distance, items
    if values.ndim == 2:
        if not traits.is_plain:  # It encodes the rows only once anyway.
            return distance, items
        items = replace(items, values=to_object_array(values))
    caching_distance = traits.with_item_cache(as_sequence(items.values))
    return caching_distance, items


def clear_item_cache(distance: Distance[T]) -> Distance[T]:
    """Undo `enable_item_cache`, so that a result's distance holds no item."""
    with_item_cache = DistanceTraits(distance).with_item_cache
    return with_item_cache(()) if with_item_cache else distance
