"""Repair of capacity violations by λ-interchange with λ = 2 (Osman 1993).

A violating cluster exchanges up to two items for up to two of another cluster. Among many small
clusters, some exchange nearly always has the required load difference, though it may be costly.
"""

from typing import NamedTuple

import numpy as np

from kmeans.algorithms.constrained.bounds import RELATIVE_TOLERANCE, CapacityBounds
from kmeans.protocols import Floats, Ints

_SAMPLED_ITEMS = 5  # Per cluster. More gives more exchanges, and slower steps.
_NEAR_PARTNERS = 10  # Clusters to exchange with. More finds cheaper exchanges, in slower steps.
_RANDOM_PARTNERS = 40  # Added when the search stalls. More is more often feasible, at higher cost.
_MAX_STALLED_STEPS = 600  # Plus k, for the violation to fall by 5%. More delays an error.
_IMPROVEMENT_SWEEPS = 4  # Over the changed clusters, once feasible. More trades time for cost.
# Each column is a subset of up to two sampled items. The index _SAMPLED_ITEMS means no item.
_SUBSETS = np.column_stack([[_SAMPLED_ITEMS] * 2, np.triu_indices(_SAMPLED_ITEMS + 1, 1)])


def repair_capacity_violations(
    costs: Floats, loads: Floats, bounds: CapacityBounds, labels: Ints, rng: np.random.Generator
) -> Ints | None:
    """Return feasible labels that cost little more than ``labels``; `None` if the search stalls."""
    search = _ExchangeSearch(costs, loads, bounds, labels, rng)
    if not search.remove_violations():
        return None
    search.reduce_cost()
    return search.labels[:-1]


class _Exchanges(NamedTuple):
    """The exchanges of one cluster. Each has a column of two incoming and two outgoing items."""

    partners: Ints
    incoming: Ints
    outgoing: Ints
    violation_decreases: Floats
    cost_increases: Floats


class _ExchangeSearch:
    """The state of a search. A last, dummy item of load 0 and cost 0 pads the subsets."""

    def __init__(
        self,
        costs: Floats,
        loads: Floats,
        bounds: CapacityBounds,
        labels: Ints,
        rng: np.random.Generator,
    ) -> None:
        self._k = costs.shape[1]
        self._bounds = bounds
        self._rng = rng
        self._costs = np.vstack([costs, np.zeros(self._k)])
        self._loads = np.append(loads, 0)
        self.labels = np.append(labels, 0)
        self._cluster_loads = bounds.sum_loads(labels, loads)
        self._subsets = np.array([self._sample_subsets(cluster) for cluster in range(self._k)])

    def remove_violations(self) -> bool:
        """Exchange items until the labels are feasible. Return whether they are."""
        tolerance = RELATIVE_TOLERANCE * self._cluster_loads.max()
        max_stalled_steps = _MAX_STALLED_STEPS + self._k
        min_violation = np.inf
        stalled_steps = 0
        while (violations := self._bounds.compute_violations(self._cluster_loads)).any():
            if violations.sum() < 0.95 * min_violation:
                min_violation = violations.sum()
                stalled_steps = 0
            stalled_steps += 1
            if stalled_steps > max_stalled_steps:
                return False
            is_stalled = stalled_steps > max_stalled_steps / 5
            cluster = int(self._rng.choice(self._k, p=violations / violations.sum()))
            exchanges = self._find_exchanges(cluster)
            if is_stalled and not (exchanges.violation_decreases > tolerance).any():
                exchanges = self._find_exchanges(cluster, _RANDOM_PARTNERS)
            *_, decreases, increases = exchanges
            improving = np.flatnonzero(decreases > tolerance)
            if len(improving):
                ratios = increases[improving] / decreases[improving]
                self._apply_exchange(cluster, exchanges, improving[ratios.argmin()])
            elif len(increases):  # Move the violation to a partner, which has other partners.
                order = np.argsort(increases, kind="stable")
                if stalled_steps <= max_stalled_steps / 2:
                    order = order[: len(order) // 8 + 2]
                self._apply_exchange(cluster, exchanges, self._rng.choice(order))
            elif is_stalled:  # No partner suits this cluster's items, so replace one at random.
                incoming = self._rng.integers(len(self.labels) - 1, size=1)
                outgoing = self._subsets[cluster, 0, 1:2]
                self._swap_items(cluster, self.labels[incoming[0]], incoming, outgoing)
        return True

    def reduce_cost(self) -> None:
        """Apply exchanges that decrease the cost and preserve feasibility."""
        pending = set(range(self._k))
        for _ in range(_IMPROVEMENT_SWEEPS):
            for cluster in sorted(pending):
                pending.remove(cluster)
                exchanges = self._find_exchanges(cluster)
                gains = np.where(exchanges.violation_decreases < 0, 0, -exchanges.cost_increases)
                if gains.max(initial=0) > 0:
                    self._apply_exchange(cluster, exchanges, gains.argmax())
                    pending |= {cluster, int(exchanges.partners[gains.argmax()])}

    def _find_exchanges(self, cluster: int, random_partner_count: int = 0) -> _Exchanges:
        """Return those that reduce this cluster's violation, if any, and do not raise the total."""
        costs = self._costs
        cluster_loads = self._cluster_loads
        compute_violations = self._bounds.compute_violations
        lower, upper = self._bounds
        self._subsets[cluster] = subsets = self._sample_subsets(cluster)
        load = cluster_loads[cluster]
        has_slack = cluster_loads < upper if load > upper[cluster] else cluster_loads > lower
        nearest = np.argsort(costs[subsets[0]].sum(axis=0), kind="stable")
        nearest = nearest[nearest != cluster]
        partners = np.union1d(
            nearest[:_NEAR_PARTNERS], nearest[has_slack[nearest]][:_NEAR_PARTNERS]
        )
        if random_partner_count:
            partners = np.union1d(partners, self._rng.permutation(nearest)[:random_partner_count])
        # Partners × incoming subsets × outgoing subsets.
        incoming_loads = self._loads[self._subsets[partners]].sum(axis=1)[:, :, None]
        net_loads = incoming_loads - self._loads[subsets].sum(axis=0)
        violations = compute_violations(cluster_loads)
        remaining = compute_violations(load + net_loads, cluster)
        column = partners[:, None, None]
        decreases = violations[cluster] - remaining + violations[column]
        decreases -= compute_violations(cluster_loads[column] - net_loads, column)
        is_reduced = (remaining < violations[cluster]) | (remaining == 0)
        entries = np.nonzero(is_reduced & (decreases >= -RELATIVE_TOLERANCE * load))
        partners = partners[entries[0]]
        incoming = self._subsets[partners, :, entries[1]].T
        outgoing = subsets[:, entries[2]]
        increases = costs[incoming, cluster] - costs[incoming, partners]
        increases += costs[outgoing, partners] - costs[outgoing, cluster]
        return _Exchanges(partners, incoming, outgoing, decreases[entries], increases.sum(axis=0))

    def _apply_exchange(self, cluster: int, exchanges: _Exchanges, index: np.intp) -> None:
        partners, incoming, outgoing, _, _ = exchanges
        self._swap_items(cluster, int(partners[index]), incoming[:, index], outgoing[:, index])

    def _swap_items(self, cluster: int, partner: int, incoming: Ints, outgoing: Ints) -> None:
        self.labels[incoming] = cluster
        self.labels[outgoing] = partner
        self._subsets[cluster] = self._sample_subsets(cluster)
        self._subsets[partner] = self._sample_subsets(partner)
        self._cluster_loads = self._bounds.sum_loads(self.labels, self._loads)

    def _sample_subsets(self, cluster: int) -> Ints:
        """Return two rows of item indices, whose columns are subsets of the cluster."""
        dummy = len(self.labels) - 1
        members = np.flatnonzero(self.labels[:dummy] == cluster)
        sample = self._rng.permutation(members)[:_SAMPLED_ITEMS]
        return np.append(sample, np.full(_SAMPLED_ITEMS + 1 - len(sample), dummy)).take(_SUBSETS)
