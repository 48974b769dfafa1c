"""Counts distance calls, and enforces ``max_calls``."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


class BudgetExhaustedError(Exception):
    """An operation did not start, because it might need more distance calls than remain."""


@dataclass
class DistanceBudget:
    """The distance calls of one call on a model."""

    limit: float = math.inf
    calls: int = 0
    is_exhausted: bool = False
    """Whether an operation was refused. All are then refused until a `reserve_calls` block ends."""

    @property
    def is_limited(self) -> bool:
        """Whether ``max_calls`` is set."""
        return self.limit < math.inf

    @property
    def remaining(self) -> float:
        """How many more calls are allowed."""
        return self.limit - self.calls

    def get_fraction(self, numerator: int, denominator: int) -> int:
        """That fraction of the remaining calls, to reserve; 0 if there is no limit."""
        return int(self.remaining) * numerator // denominator if self.is_limited else 0

    def require_calls(self, count: int) -> None:
        """Raise `BudgetExhaustedError` unless ``count`` calls remain."""
        if self.is_exhausted or count > self.remaining:
            self.is_exhausted = True
            raise BudgetExhaustedError

    @contextmanager
    def reserve_calls(self, count: float) -> Iterator[None]:
        """Withhold ``count`` calls from the block, for the work that follows it."""
        outer_limit = self.limit
        self.limit -= count
        try:
            yield
        finally:
            self.limit = outer_limit
            self.is_exhausted = False
