"""Divides ``max_calls`` among the fits of one evaluation."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager

from kmeans.backends.budget import DistanceBudget


def divide_calls(
    budget: DistanceBudget, min_calls: Sequence[int]
) -> Iterator[AbstractContextManager[None]]:
    """A context for each step, which limits it to its share of the calls that remain by then.

    The shares are proportional to ``min_calls``, so the calls that a step leaves go to later ones.
    """
    total = sum(min_calls)
    for count in min_calls:
        yield budget.reserve_calls(budget.get_fraction(total - count, total))
        total -= count
