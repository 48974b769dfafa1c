"""A distance and a centroid, with their capabilities looked up once."""

from typing import Any

import numpy as np

from kmeans.capabilities.dispatchers import adapt_dispatcher
from kmeans.capabilities.traits import CentroidTraits, DistanceTraits, check_returned_callable
from kmeans.capabilities.weights import adapt_weights_parameter
from kmeans.protocols import Centroid, Distance, Floats


class Objective(DistanceTraits, CentroidTraits):
    """The traits of both functions, and what follows from them together.

    The centroid is absent where items are only measured, as in ``predict``.
    """

    def __init__(
        self,
        distance: Distance[Any],
        centroid: Centroid[Any] | None = None,
        power: float | None = None,
    ) -> None:
        DistanceTraits.__init__(self, distance)
        CentroidTraits.__init__(self, centroid)
        centroid_power = self.power_for(distance) if self.power_for else None
        self.power = float(power or centroid_power or 1)
        if self.bind:
            centroid = check_returned_callable("bind", self.bind(distance, self.power))
            CentroidTraits.__init__(self, centroid)
        self.distance = distance
        self.centroid: Centroid[Any] | None = (
            None if centroid is None else adapt_dispatcher(centroid)
        )
        if centroid is not None and not (self.weighted or self.terms):
            self.weighted = adapt_weights_parameter(centroid)
            self.centroid = self.weighted or self.centroid

        fold = self.fold
        self.distance_releases_gil = fold is not None or self.releases_gil
        self.allows_pruning = self.is_metric
        """Whether the triangle inequality holds between the values of `compute_roots`."""
        if fold is not None:
            self.allows_pruning = fold.root_is_metric or (self.is_metric and fold.finish is None)
        self.takes_weights = bool(
            self.terms or self.weighted or self.improve or self.picks_least_cost
        )
        # The mean of vectors need not be the center of their codes.
        is_encoded_vector = fold is not None and self.encode and self.kind in (None, "vectors")
        self.is_monotonic = self.picks_least_cost or (
            centroid_power == self.power and not is_encoded_vector
        )
        """Whether a pass is known never to raise the cost."""
        self.uses_matrices = self.takes_arrays and fold is not None
        """Whether items and centers are float matrices, rather than arrays of objects."""
        self.is_separable &= self.is_monotonic and self.uses_matrices and not self.encode

    def compute_costs(self, distances: Floats) -> Floats:
        """The cost of items of weight 1 at these distances."""
        if self.power == 1:
            return distances
        with np.errstate(over="ignore"):  # The caller that sums the costs raises on overflow.
            return distances**self.power

    def compute_roots(self, reduced: Floats) -> Floats:
        """The values that bounds apply to: the distances, before any ``finish`` of a `Fold`.

        A *reduced* distance is a fold's combined terms. Without a fold, it is the distance.
        """
        fold = self.fold
        return reduced if fold is None or fold.root == 1 else reduced ** (1 / fold.root)

    def roots_to_distances(self, roots: Floats) -> Floats:
        """The distances for the values of `compute_roots`."""
        if self.fold is None or self.fold.finish is None:
            return roots
        with np.errstate(invalid="ignore"):  # With k=1, the second nearest distance is infinite.
            return self.fold.finish(roots)

    def reduced_to_distances(self, reduced: Floats) -> Floats:
        """The distances for reduced ones."""
        return reduced if self.fold is None else self.fold.distance(reduced)

    def reduced_to_costs(self, reduced: Floats) -> Floats:
        """`compute_costs`, for reduced distances."""
        fold = self.fold
        equals_cost = fold is not None and fold.finish is None and fold.root == self.power
        return reduced if equals_cost else self.compute_costs(self.reduced_to_distances(reduced))
