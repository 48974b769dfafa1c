"""The values that centers may take: the fixed centers, then the candidates or the items."""

import pickle
from collections.abc import Hashable
from contextlib import suppress
from functools import cached_property

import numpy as np

from kmeans.algorithms.defaults import MAX_PLAIN_CANDIDATE_ENTRIES, MIN_CHEAP_CALLS
from kmeans.arithmetic.blocks import split_rows
from kmeans.backends import Backend, Centers
from kmeans.protocols import Floats, Ints

_MAX_BLOCK_ENTRIES = 1 << 21


class Sites:
    """Numbers the sites, with the fixed centers first. Items of weight 0 are not sites."""

    def __init__(
        self, backend: Backend, weights: Floats, fixed: Centers | None, candidates: Centers | None
    ) -> None:
        self.backend = backend
        self._weights = weights
        self._given = backend.get_items(np.arange(0)) if fixed is None else fixed
        """The sites that are not items."""
        self._given_indices = {_get_key(center): index for index, center in enumerate(self._given)}
        self._item_indices = np.flatnonzero(weights)
        self.fixed_count = len(self._given)
        self.are_items = candidates is None
        if candidates is not None:
            distinct = {_get_key(center): index for index, center in enumerate(candidates)}
            new = {key: index for key, index in distinct.items() if key not in self._given_indices}
            self._given_indices |= {key: index for index, key in enumerate(new, self.fixed_count)}
            self._given = np.concatenate([self._given, candidates[list(new.values())]])
            self._item_indices = np.arange(0)
        elif fixed is not None:
            distances = backend.to_numpy(backend.find_nearest(fixed).distances, self._item_indices)
            if distances.any():
                self._item_indices = self._item_indices[distances > 0]

    def __len__(self) -> int:
        return len(self._given) + len(self._item_indices)

    def get_centers(self, sites: Ints) -> Centers:
        """Some sites, as centers."""
        is_given = sites < len(self._given)
        if is_given.all():
            return self._given[sites]
        items = self.backend.get_items(self._item_indices[sites[~is_given] - self.fixed_count])
        centers = np.concatenate([self._given[sites[is_given]], items])
        return centers[np.argsort(np.argsort(~is_given, kind="stable"))]

    def compute_costs(self, rows: Ints | None, sites: Ints) -> Floats:
        """The unweighted costs of some items, or all, at some sites, in float64."""
        if self._cost_matrix is None:
            return self._compute_new_costs(rows, sites)
        if rows is None:
            return self._cost_matrix[:, sites]
        return self._cost_matrix.take(rows[:, None] * len(self) + sites)

    def borrow_matrix(self, k: int) -> Floats | None:
        """The items × sites costs as a view of the distance's own matrix, if a search can use one.

        Every entry then counts as one call. The search holds k sums for each site.
        """
        backend = self.backend
        objective = backend.objective
        resources = backend.resources
        get_view = getattr(objective.distance, "_get_view", None)
        entry_count = len(backend) * len(self)
        if (
            get_view is None
            or objective.power != 1
            or (self.are_items and (self.fixed_count or len(self) < len(backend)))
            or not self._weights.all()
            or entry_count > resources.budget.remaining
            or 8 * k * len(self) > resources.memory // 2
        ):
            return None
        items = backend.get_items(np.arange(len(backend)))
        matrix: Floats | None = get_view(items, items if self.are_items else self._given)
        if matrix is not None:
            resources.budget.calls += entry_count
        return matrix

    def compute_cluster_costs(self, rows: Ints, weights: Floats) -> Floats:
        """The cost of one cluster at each site."""
        totals = np.zeros(len(self))
        for block in split_rows(len(rows), len(self), _MAX_BLOCK_ENTRIES):
            costs = self.compute_costs(rows[block], np.arange(len(self)))
            totals += np.einsum("i,ij->j", weights[block], costs)
        return totals

    def find_nearest(self, rows: Ints, excluded: Ints) -> Ints:
        """For each item, its own site; or its nearest candidate that is not ``excluded``."""
        if self.are_items:
            positions = self._item_indices.searchsorted(rows)
            return self.fixed_count + np.minimum(positions, len(self._item_indices) - 1)
        costs = self._compute_new_costs(rows, np.arange(len(self)))
        costs[:, excluded] = np.inf
        return np.asarray(costs.argmin(axis=1))

    def match_centers(self, centers: Centers) -> Ints:
        """A distinct site for each center: the equal one, or else a near one."""
        sites = np.arange(len(centers))
        for index in range(self.fixed_count, len(centers)):
            used = sites[:index]
            site = None if self.are_items else self._given_indices.get(_get_key(centers[index]))
            if site is None or site in used:
                distances = self.backend.compute_pairwise(None, centers[index : index + 1])[:, 0]
                if self.are_items:
                    distances = np.append(np.zeros(self.fixed_count), distances[self._item_indices])
                    distances[used] = np.inf
                    site = int(distances.argmin())
                else:
                    site = int(self.find_nearest(distances.argmin(0, keepdims=True), used)[0])
            sites[index] = site
        return sites

    def get_site_items(self) -> tuple[Ints, Floats]:
        """An item index and a weight for each site, which make the cost matrix square.

        A fixed center gets its nearest item, and the weight of the items that coincide with it.
        """
        weights = self._weights
        if not self.fixed_count:
            return self._item_indices, weights[self._item_indices]
        costs = self._compute_new_costs(None, np.arange(self.fixed_count))
        others = np.delete(np.arange(len(weights)), self._item_indices)
        fixed_weights = np.bincount(costs[others].argmin(axis=1), weights[others], self.fixed_count)
        indices = np.append(costs.argmin(axis=0), self._item_indices)
        return indices, np.append(fixed_weights, weights[self._item_indices])

    def find_cached(self) -> Ints:
        """The sites whose costs take no further distance calls."""
        is_cached = np.isin(self._item_indices, self.backend.find_cached_columns())
        return self.fixed_count + np.flatnonzero(is_cached)

    @cached_property
    def _cost_matrix(self) -> Floats | None:
        resources = self.backend.resources
        max_entries = (
            MAX_PLAIN_CANDIDATE_ENTRIES if self.backend.objective.is_expensive else MIN_CHEAP_CALLS
        )
        max_entries = int(min(max_entries, 0.8 * resources.budget.remaining, resources.memory / 16))
        if self.are_items or len(self.backend) * len(self) > max_entries:
            return None
        return self._compute_new_costs(None, np.arange(len(self)))

    def _compute_new_costs(self, rows: Ints | None, sites: Ints) -> Floats:
        # Item indices spare the back end from encoding the centers again.
        columns = self.get_centers(sites) if len(self._given) else self._item_indices[sites]
        return self.backend.compute_pairwise_costs(rows, columns)


def _get_key(center: object) -> Hashable:
    """A key that is equal for equal centers, where equality can be decided."""
    if isinstance(center, np.ndarray) and center.dtype != object:
        return center.tobytes()
    with suppress(TypeError):
        return hash(center), center
    with suppress(Exception):  # Lists, dicts and dataclasses have no hash.
        return pickle.dumps(center)
    return id(center)
