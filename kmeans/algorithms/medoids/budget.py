"""Counting the entries that a search requests from the cost table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from kmeans.algorithms.medoids.reductions import Reductions, Sample
from kmeans.arithmetic.medoid import CostFunction
from kmeans.backends import BudgetExhaustedError
from kmeans.protocols import Floats, Ints

MAX_TABLE_ENTRIES = 1 << 21
"""Entries in one request to the cost table: more reduce call overhead, fewer reduce memory."""


@dataclass
class BudgetedTable:
    """The caller's table, restricted to some rows and columns, and the calls that remain.

    Attributes:
        item_rows: The row of ``table`` for each item.
        site_columns: The column of ``table`` for each site.
        is_strict: Whether a request beyond ``remaining_calls`` raises `BudgetExhaustedError`.
    """

    table: CostFunction
    item_rows: Ints
    site_columns: Ints
    remaining_calls: int
    is_strict: bool
    report_progress: Callable[[], None]

    def charge_calls(self, call_count: int) -> None:
        """Subtract ``call_count`` from the budget."""
        self.remaining_calls -= call_count
        if self.is_strict and self.remaining_calls < 0:
            raise BudgetExhaustedError

    def compute_costs(self, items: Ints, sites: Ints) -> Floats:
        """Return the items × sites costs, and charge one call for each entry."""
        self.charge_calls(len(items) * len(sites))
        return self.compute_prepaid_costs(items, sites)

    def compute_prepaid_costs(self, items: Ints, sites: Ints) -> Floats:
        """Return costs that are cached by the table, or were charged in advance."""
        self.report_progress()
        costs = self.table(self.item_rows[items], self.site_columns[sites])
        return np.ascontiguousarray(costs, np.float64)

    def score_samples(self, samples: Sequence[Sample], reductions: Reductions) -> list[Floats]:
        """Return `Sample.compute_scores` for each sample, and charge for its entries."""
        if reductions.score_samples is None:
            return [sample.compute_scores(self.compute_costs) for sample in samples]
        self.charge_calls(sum(len(sample.rows) * len(sample.sites) for sample in samples))
        translated = [
            sample._replace(rows=self.item_rows[sample.rows], sites=self.site_columns[sample.sites])
            for sample in samples
        ]
        return reductions.score_samples(translated)
