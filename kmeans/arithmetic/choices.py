"""The cheapest columns of a cost matrix, where each column has an offset."""

from typing import NamedTuple

import numpy as np

from kmeans.arithmetic.selection import find_two_smallest
from kmeans.protocols import Floats, Ints


class Choices(NamedTuple):
    """For each row, a chosen column and the cheapest other one, by cost plus offset."""

    labels: Ints
    others: Ints
    adjusted_costs: Floats
    """The cost plus the offset in the chosen column."""
    margins: Floats
    """How much more the other column would cost."""


def pad_columns(costs: Floats, column_count: int) -> Floats:
    """Append a column of zeros if one is missing: an outlier costs nothing but its offset."""
    if costs.shape[1] == column_count:
        return costs
    return np.column_stack([costs, np.zeros(len(costs))])


def choose_columns(costs: Floats, offsets: Floats, labels: Ints | None, compiled: bool) -> Choices:
    """The `Choices` of the columns ``labels``, or else of the cheapest columns."""
    costs = pad_columns(costs, len(offsets))
    (best, second_best), (first, second) = find_two_smallest(costs, offsets, compiled)
    if labels is None:
        return Choices(best, second_best, first, second - first)
    adjusted_costs = costs[np.arange(len(costs)), labels] + offsets[labels]
    is_best = best == labels
    others = np.where(is_best, second_best, best)
    return Choices(
        labels, others, adjusted_costs, np.where(is_best, second, first) - adjusted_costs
    )
