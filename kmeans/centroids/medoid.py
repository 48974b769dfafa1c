"""The member of minimum cost."""

from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

from kmeans.arithmetic.medoid import find_medoid
from kmeans.capabilities.traits import DistanceTraits, prepare_distance
from kmeans.centroids.averaging import make_unit_weights
from kmeans.data.weights import drop_unit_weights
from kmeans.distances.encoding import make_distance_lookup
from kmeans.protocols import Distance, Floats

Item = TypeVar("Item")


@dataclass(frozen=True)
class Medoid:
    """The member with the minimum sum of distances from the others; of equal ones, the first.

    It works for any item and any distance, and the center is one of the caller's own objects.
    In clusters of more than a few hundred items, the candidates are narrowed down by sampling.
    Under a `Lenient` distance, such as `Gower`, a member is penalised for its missing values.

    Attributes:
        distance: What to measure with. The model's distance, which is the default, also allows
            swap search. Another distance that needs `prepare` is prepared from each cluster.
        power: The power of the distances that are summed. A model sets it to its own.
    """

    distance: Distance[Any] | None = None
    power: float = field(default=1.0, kw_only=True)
    _uses_model_distance: bool = field(default=False, kw_only=True, repr=False)

    def __call__(self, items: list[Item], /) -> Item:
        return self.weighted(items, make_unit_weights(items))

    def weighted(self, items: list[Item], weights: Floats, /) -> Item:
        """The center, where a weight counts as that many repeats."""
        if self.distance is None:
            raise ValueError("Outside a model, Medoid needs a distance: use Medoid(distance).")
        prepare = None if self._uses_model_distance else DistanceTraits(self.distance).prepare
        distance = (
            prepare_distance(prepare, items, drop_unit_weights(weights))
            if prepare
            else self.distance
        )
        for_medoids = DistanceTraits(distance).for_medoids
        variant = for_medoids(items) if for_medoids else None
        lookup = make_distance_lookup(distance if variant is None else variant, items)
        return items[find_medoid(lambda *pairs: lookup(*pairs) ** self.power, weights)]

    def follow(self, given: Distance[Any], prepared: Distance[Any], /) -> Self:
        """A medoid with the prepared distance, if its own is the one that the model was given."""
        return replace(self, distance=prepared) if self._uses_distance(given) else self

    def bind(self, distance: Distance[Any], power: float, /) -> Self:
        """A medoid with the model's power and, unless it was given another, its distance."""
        if self.picks_least_cost or self._uses_distance(distance):
            return replace(self, distance=distance, power=power, _uses_model_distance=True)
        return replace(self, power=power)

    @property
    def picks_least_cost(self) -> bool:
        """Whether it measures with the model's distance."""
        return self.distance is None or self._uses_model_distance

    def _uses_distance(self, distance: Distance[Any]) -> bool:
        return self.distance is distance or self.distance == distance
