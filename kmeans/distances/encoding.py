"""Calling the fast forms of a distance that is given to another distance or to a centroid."""

from collections.abc import Iterable, Sequence
from typing import Any, SupportsFloat

import numpy as np

from kmeans.arithmetic.medoid import CostFunction
from kmeans.capabilities.awaiting import await_each
from kmeans.capabilities.dispatchers import adapt_dispatcher
from kmeans.capabilities.traits import DistanceTraits
from kmeans.data.items import to_object_array
from kmeans.data.vectors import as_matrix, check_finite
from kmeans.folds.partial import PartialFold
from kmeans.protocols import Distance, Floats, Ints, T, as_sequence


def encode_items(distance: Distance[T], items: Sequence[T]) -> Any:
    """The items as a `Batch`: the distance's own codes, or else a matrix or an array of objects."""
    traits = DistanceTraits(distance)
    encode = traits.encode
    if traits.fold and not (encode and traits.kind in ("records", "places")):
        matrix = as_matrix(items)
        check_finite(matrix, allows_nan=isinstance(traits.fold, PartialFold))
        return encode(as_sequence(matrix)) if encode else matrix
    return encode(items) if encode else to_object_array(items)


def collect_distances(calls: Iterable[SupportsFloat], is_async: bool) -> Floats:
    """The values of a lazy iterable of distance calls, which are awaitable if ``is_async``."""
    # Exhausted first: `await_each` yields `None` for cancelled calls before it raises their cause.
    results = list(await_each(calls)) if is_async else calls
    return np.array([*map(float, results)])


def make_distance_lookup(distance: Distance[T], items: Sequence[T]) -> CostFunction:
    """A function from row and column indices to distances, using the fastest declared form."""
    traits = DistanceTraits(distance)
    fold = traits.fold
    pairwise = traits.pairwise
    batch: Any = encode_items(distance, items) if fold or pairwise else None
    measure = adapt_dispatcher(distance)

    def look_up(rows: Ints, columns: Ints) -> Floats:
        if fold is not None:
            points = batch[rows].astype(np.float64, copy=False)
            return np.stack([fold.between(points, center) for center in batch[columns]], axis=1)
        if pairwise is None:
            centers = [items[column] for column in columns]
            calls = (measure(items[row], center) for row in rows for center in centers)
            return collect_distances(calls, traits.is_async).reshape(len(rows), len(columns))
        batches = (
            batch[indices] if traits.encode else as_sequence(batch[indices])
            for indices in (rows, columns)
        )
        matrix = pairwise(*batches)
        if traits.is_async:
            [matrix] = await_each([matrix])
        return np.asarray(matrix, np.float64)

    return look_up
