"""The mean of directions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

from kmeans.capabilities.traits import DistanceTraits, unwrap_distance
from kmeans.centroids.averaging import cast_like_items, compute_weighted_mean, make_unit_weights
from kmeans.centroids.compatibility import check_distance_kind, reject_missing
from kmeans.distances.cosine import Cosine
from kmeans.distances.norms import Point
from kmeans.protocols import Distance, Floats, Vector, as_sequence


@dataclass(frozen=True)
class SphericalMean:
    """The unit vector with the minimum sum of `Cosine` distances; items' lengths do not count.

    Where the directions cancel, all centers have equal cost, and the first axis is returned.
    """

    _cosine: Cosine = field(default=Cosine(), kw_only=True, repr=False)
    takes_arrays: ClassVar[bool] = True
    _is_immutable: ClassVar[bool] = True
    _normalizes_means: ClassVar[bool] = True

    def __call__(self, items: Sequence[Point], /) -> Vector:
        return self.weighted(items, make_unit_weights(items))

    def weighted(self, items: Sequence[Point], weights: Floats, /) -> Vector:
        """The center, where a weight counts as that many repeats."""
        return cast_like_items(
            self.finish(compute_weighted_mean(self.terms(items), weights)[None])[0], items
        )

    @property
    def terms(self) -> Callable[[Sequence[Point]], Floats]:
        """Normalises the items. As the distance's own ``encode``, it is not run again."""
        return self._cosine.encode

    def finish(self, means: Floats, /) -> Floats:
        """The means, normalized to unit length."""
        directions = means.copy()
        directions[~means.any(axis=1), 0] = 1
        return self.terms(as_sequence(directions))

    def bind(self, distance: Distance[Any], power: float, /) -> Self:
        """Reject a distance that is not between vectors."""
        check_distance_kind(self, distance, ("directions", "vectors"))
        reject_missing(self, distance)
        skipping = Cosine(zero="skip")
        is_skipping = DistanceTraits(unwrap_distance(distance)).encode is skipping.encode
        return replace(self, _cosine=skipping) if is_skipping else self

    def power_for(self, distance: Distance[Any], /) -> float | None:
        """1 for the cosine distance."""
        return 1.0 if DistanceTraits(distance).kind == "directions" else None
