"""The member that is closest to the mean."""

from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

import numpy as np

from kmeans.capabilities.traits import DistanceTraits
from kmeans.centroids.averaging import average_non_missing, make_unit_weights
from kmeans.centroids.compatibility import check_distance_kind
from kmeans.centroids.mean import Mean
from kmeans.distances.encoding import collect_distances, encode_items
from kmeans.distances.norms import Euclidean
from kmeans.folds.partial import PartialFold
from kmeans.protocols import Distance, Floats

Item = TypeVar("Item")


@dataclass(frozen=True)
class NearestToMean:
    """The member itself that is closest to the cluster's mean, found in linear time.

    The mean is of what the distance measures: directions for `Cosine`, points on the globe for
    `Haversine`, and keys for `by`.

    Attributes:
        distance: What "closest" means. A model sets it to its own.
    """

    distance: Distance[Any] = Euclidean()  # noqa: RUF009 (it is frozen)

    def __call__(self, items: list[Item], /) -> Item:
        return self.weighted(items, make_unit_weights(items))

    def weighted(self, items: list[Item], weights: Floats, /) -> Item:
        """The center, where a weight counts as that many repeats."""
        traits = DistanceTraits(self.distance)
        fold = traits.fold
        if fold is None:
            vectors: list[Any] = items
            mean = Mean().weighted(vectors, weights)
            calls = (self.distance(item, mean) for item in items)
            return items[int(collect_distances(calls, traits.is_async).argmin())]
        rows = encode_items(self.distance, items)
        mean = average_non_missing(rows, weights)
        if isinstance(fold, PartialFold):
            # Each member is measured as a center, with a penalty for its missing values.
            return items[int(np.argmin(fold.with_missing_penalty().between(mean, rows)))]
        return items[int(np.argmin(fold.between(rows, mean)))]

    def bind(self, distance: Distance[Any], power: float, /) -> Self:
        """Adopt the model's distance, or reject one whose items have no mean."""
        if DistanceTraits(distance).fold is None:
            check_distance_kind(self, distance, ("vectors", "directions"))
        return replace(self, distance=distance)

    def power_for(self, distance: Distance[Any], /) -> float | None:
        """As for `Mean`: no other member has a smaller sum of squared Euclidean distances."""
        return Mean().power_for(distance)
