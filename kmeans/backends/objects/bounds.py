"""Elkan's bounds (Elkan 2003), used to minimize the number of distance calls.

Each item has an upper bound for its own center, a lower bound for every center, and a mask of the
exact bounds. When a center moves, a metric loosens its bounds by the drift, and any other distance
resets them. The calls for an item depend on that item alone.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kmeans.arithmetic.blocks import Rows
from kmeans.backends.objects.shard import ObjectShard
from kmeans.protocols import Floats, Ints

RELATIVE_ERROR = ObjectShard.relative_error

# In these rounds an item evaluates only its best candidate. Then it evaluates all that remain.
_SEQUENTIAL_ROUNDS = 6
_MAX_BATCHED_CANDIDATES = 3


class CenterUpdate(NamedTuple):
    """The centers of a pass, and how they differ from those of the previous pass."""

    centers: ObjectShard
    is_moved: NDArray[np.bool_]
    drift: Floats | None
    """How far each center moved, if the distance is a metric."""
    center_distances: Floats | None
    """The k × k distances between centers, if they are maintained."""


@dataclass
class ElkanBounds:
    """Some items' bounds. ``lower`` has a column for each center, or one for all other centers."""

    labels: Ints
    upper: Floats
    lower: Floats
    is_exact: NDArray[np.bool_]

    def take_rows(self, rows: Rows) -> "ElkanBounds":
        """The bounds of some rows: views for a slice, and otherwise copies."""
        return ElkanBounds(
            self.labels[rows], self.upper[rows], self.lower[rows], self.is_exact[rows]
        )

    def put_rows(self, rows: Rows, other: "ElkanBounds") -> None:
        """Write back what `take_rows` copied."""
        self.labels[rows] = other.labels
        self.upper[rows] = other.upper
        self.lower[rows] = other.lower
        self.is_exact[rows] = other.is_exact

    def get_assigned(self) -> tuple[Ints, Ints]:
        """The index of each item's own center in ``lower`` and ``is_exact``."""
        return np.arange(len(self.labels)), np.clip(self.labels, 0, self.lower.shape[1] - 1)

    def expand_columns(self, k: int) -> "ElkanBounds":
        """Convert one column to k."""
        is_exact = np.zeros((len(self.upper), k), bool)
        expanded = ElkanBounds(self.labels, self.upper, self.lower.repeat(k, 1), is_exact)
        assigned = expanded.get_assigned()
        is_exact[assigned] = self.is_exact[:, 0]
        expanded.lower[assigned] = np.where(self.is_exact[:, 0], self.upper, 0)
        return expanded

    def collapse_columns(self) -> "ElkanBounds":
        """Convert k columns to one, whose ``is_exact`` refers to ``upper``."""
        assigned = self.get_assigned()
        others = self.lower.copy()
        others[assigned] = np.inf
        is_exact = self.is_exact[assigned][:, None]
        return ElkanBounds(self.labels, self.upper, others.min(1, keepdims=True), is_exact)

    def apply_drift(self, update: CenterUpdate) -> Ints:
        """Loosen the bounds for the moved centers. Returns the rows whose label may change."""
        assigned = self.get_assigned()
        labels = assigned[1]
        self.is_exact &= ~update.is_moved
        if update.drift is None:
            self.lower[:, update.is_moved] = 0
            self.upper[update.is_moved[labels]] = np.inf
        else:
            self.lower -= update.drift
            self.upper += update.drift[labels]
        is_candidate = self.lower <= self.upper[:, None] * (1 + RELATIVE_ERROR)
        is_candidate &= ~(self.is_exact & self.is_exact[assigned][:, None])
        is_candidate[assigned] = self.labels < 0
        rows = np.flatnonzero(is_candidate.any(axis=1))
        if update.center_distances is None:
            return rows
        is_pruned = update.center_distances[labels[rows]] > 2 * self.upper[rows, None]
        return rows[(is_candidate[rows] & ~is_pruned).any(axis=1)]

    def update_labels(self, rows: Ints, center_distances: Floats | None) -> tuple[Floats, Floats]:
        """Label some rows with the nearest of the centers whose distances are exact.

        Returns their inexact lower bounds, with infinity for the exact ones, and their distances.
        """
        lower = self.lower[rows]
        is_exact = self.is_exact[rows]
        exact = np.where(is_exact, lower, np.inf)
        inexact = np.where(is_exact, np.inf, lower)
        labels = exact.argmin(axis=1)
        distances = exact[np.arange(len(rows)), labels]
        self.labels[rows] = labels
        self.upper[rows] = distances
        if center_distances is not None:
            np.maximum(inexact, center_distances[labels] - distances[:, None], out=inexact)
            self.lower[rows] = np.minimum(exact, inexact)
        return inexact, distances


def resolve_rows(shard: ObjectShard, rows: Ints, bounds: ElkanBounds, update: CenterUpdate) -> int:
    """Compute distances until each row's nearest center is certain. Returns the call count."""
    objective = shard.objective
    lower = bounds.lower
    is_exact = bounds.is_exact
    active, labels = bounds.get_assigned()

    def tighten_bounds(indices: Ints, columns: Ints, limits: Floats) -> int:
        distances = shard.compute_paired(rows[indices], update.centers, columns, limits)
        lower[indices, columns] = distances
        is_exact[indices, columns] = distances <= limits if objective.pairs else True
        return len(distances)

    calls = 0
    if objective.pairwise and (objective.is_metric or not objective.pairs):
        # If most bounds are trivial, one batched row is far cheaper than as many single pairs.
        unbounded = np.flatnonzero(2 * (~is_exact & (lower <= 0)).sum(axis=1) > lower.shape[1])
        if len(unbounded):
            lower[unbounded] = shard.compute_pairwise(rows[unbounded], update.centers)
            is_exact[unbounded] = True
            calls = len(unbounded) * lower.shape[1]
    loose = np.flatnonzero(~is_exact[active, labels])
    calls += tighten_bounds(loose, labels[loose], np.full(len(loose), np.inf))

    # One result can prune other candidates: by center distances, or as a `Paired` form's limit.
    can_prune = update.center_distances is not None or objective.pairs is not None
    for round_index in range(_SEQUENTIAL_ROUNDS + 2):
        inexact, distances = bounds.update_labels(active, update.center_distances)
        limits = distances * (1 + RELATIVE_ERROR)
        best = inexact.argmin(axis=1)
        unresolved = np.flatnonzero(inexact[np.arange(len(limits)), best] <= limits)
        if not len(unresolved):
            break
        # The candidate with the lowest bound goes first: if it is nearer, it prunes many others.
        indices = unresolved
        columns = best[unresolved]
        is_sequential = can_prune and round_index < _SEQUENTIAL_ROUNDS
        if objective.pairwise or not is_sequential:
            is_candidate = inexact <= limits[:, None]
            if is_sequential:  # A batch has a fixed overhead, so a few candidates share one.
                is_candidate[is_candidate.sum(axis=1) > _MAX_BATCHED_CANDIDATES] = False
                is_candidate[indices, columns] = True
            indices, columns = np.nonzero(is_candidate)
        calls += tighten_bounds(active[indices], columns, limits[indices])
        active = active[unresolved]
    return calls
