"""Min-cost flow between clusters by successive shortest paths (Tokuyama and Nakano 1995).

The graph has a node for each cluster, and node k for the unused capacity. An edge moves the item
whose cost increases least between two clusters. The dual variables keep all reduced edge costs
non-negative, so the flow is optimal after each augmentation.

`kmeans.kernels.min_cost_flow` compiles this code for arrays. Interpreted, it runs on nested lists,
whose indexing is faster. So it uses only scalar operations, and ``matrix[row][column]``.
"""

from math import inf
from typing import NamedTuple

import numpy as np

from kmeans.protocols import Floats, Ints


class FlowNetwork(NamedTuple):
    """The residual network, which `solve_min_cost_flow` modifies in place."""

    costs: Floats
    """Items × clusters, per unit of load."""
    loads: Floats
    labels: Ints
    """The cluster with the largest part of each item's load."""
    duals: Floats
    excess: Floats
    """Each node's load minus its target load."""
    target_slack: Floats
    """How much each cluster's target load may increase (row 0) and decrease (row 1)."""
    members: Ints
    """Cluster j holds ``flows[j][i]`` of item ``members[j][i]``, for i < ``member_counts[j]``."""
    flows: Floats
    member_counts: Ints
    cluster_counts: Ints
    """The number of clusters that hold a part of each item."""
    edge_costs: Floats
    edge_items: Ints
    """The item that an edge moves; -1 if it has left, and the edge cost is only a lower bound."""
    distances: Floats
    """Dijkstra's tentative (row 0) and final (row 1) distances."""
    parents: Ints


def create_network(
    costs: Floats, loads: Floats, labels: Ints, duals: Floats, excess: Floats, target_slack: Floats
) -> FlowNetwork:
    """Allocate a network. Each label must minimize its item's cost plus dual variable."""
    item_count, k = costs.shape
    return FlowNetwork(
        costs=np.ascontiguousarray(costs, np.float64),
        loads=np.array(loads, np.float64),
        labels=labels.copy(),
        duals=np.append(duals, 0.0),
        excess=np.append(excess, -excess.sum()),
        target_slack=target_slack,
        members=np.empty((k, item_count), np.int32),
        flows=np.empty((k, item_count)),
        member_counts=np.zeros(k, np.int64),
        cluster_counts=np.zeros(item_count, np.int64),
        edge_costs=np.full((k + 1, k + 1), inf),
        edge_items=np.full((k, k), -1),
        distances=np.empty((2, k + 1)),
        parents=np.empty(k + 1, np.int64),
    )


def solve_min_cost_flow(network: FlowNetwork, max_excess: float, tolerance: float) -> None:
    """Augment until at most ``max_excess`` remains. A load below ``tolerance`` counts as 0."""
    k = len(network.member_counts)
    excess = network.excess
    for item in range(len(network.loads)):
        add_member(network, item, network.labels[item], network.loads[item])
    remaining = 0.0
    for node in range(k + 1):
        remaining += max(excess[node], 0.0)
    source = 0
    while remaining > max_excess and max(excess) > tolerance:
        source = (source + 1) % (k + 1)
        if excess[source] <= tolerance:
            continue
        for j in range(k):
            network.edge_costs[j][k] = 0.0 if network.target_slack[0][j] > tolerance else inf
            network.edge_costs[k][j] = 0.0 if network.target_slack[1][j] > tolerance else inf
        sink = find_nearest_sink(network, source, tolerance)
        if sink < 0:
            break
        remaining -= augment_path(network, source, sink)
    max_flows = [0.0] * len(network.loads)
    for cluster in range(k):
        for index in range(network.member_counts[cluster]):
            item = network.members[cluster][index]
            if network.flows[cluster][index] > max_flows[item]:
                max_flows[item] = network.flows[cluster][index]
                network.labels[item] = cluster


def find_nearest_sink(network: FlowNetwork, source: int, tolerance: float) -> int:
    """Return the nearest node with a deficit, or -1, and make its path's reduced cost 0."""
    duals = network.duals
    tentative = network.distances[0]
    final = network.distances[1]
    for j in range(len(duals)):
        tentative[j] = inf
        final[j] = inf
    node = source
    distance = 0.0
    while network.excess[node] >= -tolerance:
        tentative[node] = inf
        final[node] = distance
        edge_costs = network.edge_costs[node]
        node_dual = duals[node]
        for j in range(len(duals)):
            reduced_cost = edge_costs[j] + (duals[j] - node_dual)
            candidate = distance + reduced_cost if reduced_cost > 0 else distance
            if candidate < tentative[j] and final[j] == inf:
                tentative[j] = candidate
                network.parents[j] = node
        distance = inf
        for j in range(len(duals)):
            if tentative[j] < distance:
                node = j
                distance = tentative[j]
        if distance == inf:
            return -1
    for j in range(len(duals)):
        if final[j] < distance:
            duals[j] += distance - final[j]
    return node


def augment_path(network: FlowNetwork, source: int, sink: int) -> float:
    """Push and return the path's bottleneck load, which is 0 if an edge cost was out of date."""
    k = len(network.member_counts)
    amount = min(network.excess[source], -network.excess[sink])
    head = sink
    while head != source:
        tail = network.parents[head]
        if head == k:
            amount = min(amount, network.target_slack[0][tail])
        elif tail == k:
            amount = min(amount, network.target_slack[1][head])
        elif network.edge_items[tail][head] >= 0 or refresh_edge(network, tail, head):
            index = find_member(network, network.edge_items[tail][head], tail)
            amount = min(amount, network.flows[tail][index])
        else:
            amount = 0.0
        head = tail
    head = sink
    # Backwards, so that an arriving item cannot replace the item of an edge that is still to move.
    while amount > 0 and head != source:
        tail = network.parents[head]
        if head == k or tail == k:
            increase = amount if head == k else -amount
            network.target_slack[0][min(head, tail)] -= increase
            network.target_slack[1][min(head, tail)] += increase
        else:
            move_load(network, tail, head, amount)
        head = tail
    network.excess[source] -= amount
    network.excess[sink] += amount
    return float(amount)


def move_load(network: FlowNetwork, tail: int, head: int, amount: float) -> None:
    """Move ``amount`` of an edge's item from cluster ``tail`` to cluster ``head``."""
    edge_items = network.edge_items[tail]
    item = edge_items[head]
    index = find_member(network, item, head) if network.cluster_counts[item] > 1 else -1
    if index < 0:
        add_member(network, item, head, amount)
    else:
        network.flows[head][index] += amount
    index = find_member(network, item, tail)
    network.flows[tail][index] -= amount
    if network.flows[tail][index] <= 0:
        network.member_counts[tail] -= 1
        network.cluster_counts[item] -= 1
        last = network.member_counts[tail]
        network.members[tail][index] = network.members[tail][last]
        network.flows[tail][index] = network.flows[tail][last]
        for j in range(len(edge_items)):
            edge_items[j] = -1 if edge_items[j] == item else edge_items[j]
        refresh_edge(network, tail, head)


def find_member(network: FlowNetwork, item: int, cluster: int) -> int:
    """Return the item's index among the cluster's members, or -1."""
    members = network.members[cluster]
    index: int = network.member_counts[cluster] - 1
    while index >= 0 and members[index] != item:
        index -= 1
    return index


def add_member(network: FlowNetwork, item: int, cluster: int, amount: float) -> None:
    """Add ``amount`` of an item to a cluster, and update the cluster's outgoing edges."""
    index = network.member_counts[cluster]
    network.members[cluster][index] = item
    network.flows[cluster][index] = amount
    network.member_counts[cluster] += 1
    network.cluster_counts[item] += 1
    costs = network.costs[item]
    edge_costs = network.edge_costs[cluster]
    edge_items = network.edge_items[cluster]
    current_cost = costs[cluster]
    for j in range(len(costs)):
        if costs[j] - current_cost < edge_costs[j]:
            edge_costs[j] = costs[j] - current_cost
            edge_items[j] = item


def refresh_edge(network: FlowNetwork, tail: int, head: int) -> bool:
    """Recompute an edge's item and cost. Return whether the cost is unchanged."""
    members = network.members[tail]
    lower_bound = network.edge_costs[tail][head]
    min_increase = inf
    # In the order of `find_member`, so that each of many tied items moves in constant time.
    for index in range(network.member_counts[tail] - 1, -1, -1):
        costs = network.costs[members[index]]
        if costs[head] - costs[tail] < min_increase:
            min_increase = costs[head] - costs[tail]
            network.edge_items[tail][head] = members[index]
            if min_increase <= lower_bound:
                break
    network.edge_costs[tail][head] = min_increase
    return bool(min_increase <= lower_bound)
