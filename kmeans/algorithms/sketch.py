"""A bounded-memory summary of a stream: micro-clusters, each stored as a weight and a mean.

Items open new micro-clusters in proportion to their cost (Meyerson 2001, online facility location),
so a region gets its own micro-clusters however late it arrives. When there are too many, those that
lose least by it are joined (Ward 1963). Each mean stays that of all its items.
"""

import numpy as np

from kmeans.arithmetic.blocks import split_rows
from kmeans.arithmetic.sampling import draw_with_replacement
from kmeans.backends import Backend, Centers
from kmeans.errors import FunctionError, format_value
from kmeans.protocols import Floats, Ints

_MICRO_CLUSTERS_PER_CENTER = 4
_MIN_MICRO_CLUSTERS = 256
# Items that cost as much as all earlier ones open this fraction of the target size.
_OPENING_RATE = 1 / 3
_BLOCK_ENTRIES = 1 << 18


class Sketch:
    """The micro-clusters of all the items absorbed so far. It keeps no item, and no view of one."""

    def __init__(self, first: Backend, k: int, rng: np.random.Generator) -> None:
        """An empty sketch for items like those of ``first``, sized for k centers."""
        self._k = k
        self._rng = rng
        self._cost = 0.0
        self.centers: Centers = first.get_items(rng.integers(len(first), size=1))
        self.weights: Floats = np.zeros(1)
        """The weight of the items in each micro-cluster."""
        single = first.take_rows(np.arange(1))
        _, means = single.average_terms(single.from_numpy(np.arange(1)), None, 1)
        self._means: Floats = np.zeros(means.shape)
        # Up to three times the size is held, as means and as centers, and copied when it changes.
        max_size = first.resources.memory // (12 * (self._means.nbytes + 32))
        self._target_size = max(
            2 * k, min(max(_MICRO_CLUSTERS_PER_CENTER * k, _MIN_MICRO_CLUSTERS), max_size)
        )

    def add_items(self, backend: Backend, item_weights: Floats | None) -> None:
        """Add the items of a back end, with positive weights, to existing or new micro-clusters."""
        known = backend.prepare_centers(self.centers, "earlier batches", rounds=True)
        centers, labels, costs = self._open_facilities(backend, known, item_weights)
        handle = None if item_weights is None else backend.from_numpy(item_weights)
        added, added_means = backend.average_terms(backend.from_numpy(labels), handle, len(centers))
        if added_means.shape[1] != self._means.shape[1]:
            raise FunctionError(
                f"{format_value(backend.objective.centroid)}.terms gave rows of another length "
                "than for earlier batches. Give all the items one shape."
            )
        opened = (0, len(centers) - len(known))
        updated = added.nonzero()[0]
        weights = np.pad(self.weights, opened) + added
        means = np.pad(self._means, (opened, (0, 0)))
        # Means move by differences, so that a large value that they share loses no digits.
        updates = added_means - means[updated]
        means[updated] += updates * (added[updated] / weights[updated])[:, None]
        changed = np.bincount(labels, costs, len(centers)) > 0
        # A micro-cluster of equal rows keeps an exact copy, so that later duplicates cost 0.
        # An object is never kept, since its owner may change it.
        if not backend.objective.uses_matrices:
            changed[labels] = True
        if changed.any():
            centers = backend.finish_centers(centers, changed.nonzero()[0], means[changed])
        is_nonempty = weights > 0
        self.centers = centers[is_nonempty]
        self.weights = weights[is_nonempty]
        self._means = means[is_nonempty]
        self._cost += float(costs.sum())
        if len(self.centers) > 2 * self._target_size:
            while len(self.centers) > self._target_size:
                self._merge_cheapest_pairs(backend.load_centers(self.centers))

    def merge_by_label(self, backend: Backend, labels: Ints) -> None:
        """Merge the micro-clusters that have the same label, in label order."""
        _, first_rows, groups = np.unique(labels, return_index=True, return_inverse=True)
        weights = np.bincount(groups, self.weights).astype(float)
        means = self._means[first_rows]
        np.add.at(
            means, groups, (self._means - means[groups]) * (self.weights / weights[groups])[:, None]
        )
        self.centers = backend.finish_centers(
            backend.get_items(first_rows), np.arange(len(means)), means
        )
        self.weights = weights
        self._means = means

    def _open_facilities(
        self, backend: Backend, centers: Centers, item_weights: Floats | None
    ) -> tuple[Centers, Ints, Floats]:
        """The centers with some items added, and each item's label and cost among them."""
        labels, costs = _assign_nearest(backend, centers, item_weights)
        known = len(centers)
        halved_cost = True
        while (cost := float(costs.sum())) > 0:
            total_cost = self._cost + cost
            draw_count = 0
            if halved_cost:
                draw_count = int(
                    _OPENING_RATE * self._target_size * cost / total_cost + self._rng.random()
                )
                draw_count = min(draw_count, known + self._target_size - len(centers))
            # Repeats of one item may be drawn, and fill only one micro-cluster.
            if known < self._k:
                draw_count = max(
                    draw_count, self._k - known - len(np.unique(labels[labels >= known]))
                )
            if len(centers) + len(costs) <= self._target_size:
                rows = costs.nonzero()[0]
            elif draw_count > 0:
                rows = np.unique(draw_with_replacement(costs, draw_count, self._rng))
            else:
                break
            opened = backend.get_items(rows)
            others, other_costs = _assign_nearest(backend, opened, item_weights)
            labels = np.where(other_costs < costs, others + len(centers), labels)
            centers = np.concatenate([centers, opened])
            costs = np.minimum(costs, other_costs)
            costs[rows] = 0  # Even where an item is not at distance zero from itself.
            # Distant items take all the draws, so the rest need another round.
            halved_cost = self._cost + float(costs.sum()) <= total_cost / 2
        return centers, labels, costs

    def _merge_cheapest_pairs(self, backend: Backend) -> None:
        """Merge pairs of micro-clusters, cheapest first, down to the target size at most."""
        count = len(self.centers)
        partners, losses = self._find_merge_partners(backend)
        labels = list(range(count))
        is_merged = [False] * count
        excess = count - self._target_size
        # Defer the costlier half: merging this round's results may be cheaper.
        for source in np.argsort(losses, kind="stable")[: count // 2].tolist():
            partner = int(partners[source])
            if excess and not (is_merged[source] or is_merged[partner]):
                labels[source] = partner
                is_merged[source] = True
                is_merged[partner] = True
                excess -= 1
                self._cost += float(losses[source])
        self.merge_by_label(backend, np.array(labels))

    def _find_merge_partners(self, backend: Backend) -> tuple[Ints, Floats]:
        """Each micro-cluster's cheapest merge partner, and the cost: exact for means."""
        all_rows = np.arange(len(backend))
        inverse_weights = 1 / self.weights
        partners = np.empty(len(backend), np.intp)
        losses = np.empty(len(backend))
        for block in split_rows(len(backend), len(backend), _BLOCK_ENTRIES):
            rows = all_rows[block]
            merge_costs = inverse_weights[block, None] + inverse_weights
            block_rows = rows - block.start
            np.divide(
                backend.objective.compute_costs(backend.compute_pairwise(rows, all_rows)),
                merge_costs,
                out=merge_costs,
            )
            merge_costs[block_rows, rows] = np.inf
            partners[block] = merge_costs.argmin(axis=1)
            losses[block] = merge_costs[block_rows, partners[block]]
        return partners, losses


def _assign_nearest(
    backend: Backend, centers: Centers, weights: Floats | None
) -> tuple[Ints, Floats]:
    labels, distances, _ = map(backend.to_numpy, backend.find_nearest(centers))
    costs = backend.objective.compute_costs(distances.astype(np.float64))
    return labels, costs if weights is None else costs * weights
