"""Lower and upper bounds on the cluster loads."""

from typing import NamedTuple

import numpy as np

from kmeans.protocols import Floats, Ints

RELATIVE_TOLERANCE = 1e-12
"""The rounding error of a float64 sum. Less would reject exact fits; more would pass violations."""


class CapacityBounds(NamedTuple):
    """Finite bounds on each cluster's load."""

    lower: Floats
    upper: Floats

    def sum_loads(self, labels: Ints, loads: Floats) -> Floats:
        """Return each cluster's load."""
        return np.asarray(np.bincount(labels, loads, len(self.upper)), np.float64)

    def subtract_items(self, labels: Ints, loads: Floats) -> "CapacityBounds":
        """Return the residual bounds once these items are assigned."""
        used = self.sum_loads(labels, loads)
        return CapacityBounds(np.maximum(self.lower - used, 0), np.maximum(self.upper - used, 0))

    def compute_violations(
        self, cluster_loads: Floats, clusters: Ints | int | slice = slice(None)
    ) -> Floats:
        """Return how far the loads of the ``clusters`` are outside their bounds."""
        outside = np.maximum(
            self.lower[clusters] - cluster_loads, cluster_loads - self.upper[clusters]
        )
        return np.where(outside > RELATIVE_TOLERANCE * cluster_loads, outside, 0)

    def is_feasible(self, labels: Ints, loads: Floats) -> bool:
        """Return whether an assignment satisfies the bounds."""
        return not self.compute_violations(self.sum_loads(labels, loads)).any()

    def can_hold(self, loads: Floats) -> bool:
        """Return whether the total and the maximum load fit, which is necessary for feasibility."""
        total = loads.sum()
        factor = 1 + RELATIVE_TOLERANCE
        return bool(
            loads.max(initial=0) <= self.upper.max() * factor
            and self.lower.sum() <= total * factor
            and total <= self.upper.sum() * factor
        )

    def compute_targets(self, cluster_loads: Floats, duals: Floats) -> Floats:
        """Return the nearest cluster loads that satisfy complementary slackness."""
        clipped = np.minimum(np.maximum(cluster_loads, self.lower), self.upper)
        return np.where(duals > 0, self.upper, np.where(duals < 0, self.lower, clipped))

    def normalize_duals(self, duals: Floats, total_load: float) -> Floats:
        """Shift the dual variables by a constant, so that the targets can sum to ``total_load``."""
        order = np.argsort(-duals, kind="stable")
        cumulative = (self.upper - self.lower)[order].cumsum()
        pivot = min(int(cumulative.searchsorted(total_load - self.lower.sum())), len(order) - 1)
        return np.asarray(duals - duals[order[pivot]])

    def compute_dual_offset(self, duals: Floats) -> float:
        """Return the term that the bounds subtract from the dual objective."""
        return float((duals * np.where(duals > 0, self.upper, self.lower)).sum())
