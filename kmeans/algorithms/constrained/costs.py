"""The cost of each item at each center, per unit of load: stored, or computed on demand."""

from dataclasses import dataclass
from typing import Protocol

from kmeans.arithmetic.blocks import take_optional
from kmeans.arithmetic.choices import Choices as Choices
from kmeans.arithmetic.choices import choose_columns, pad_columns
from kmeans.backends import Backend, Centers
from kmeans.protocols import Floats, Ints

# Matrix entries from which compiled code saves more time than importing numba takes.
_MIN_COMPILED_ENTRIES = 1 << 15


class CostMatrix(Protocol):
    """A matrix of items × clusters. ``rows`` are ascending. Column k, for outliers, is 0."""

    def take_rows(self, rows: Ints, column_count: int) -> "StoredCosts":
        """Return a copy of some rows, with k or k + 1 columns."""

    def find_nearest(self, rows: Ints, duals: Floats, labels: Ints | None = None) -> Choices:
        """Return each row's best column by cost plus dual, or its label; and the best other."""


@dataclass(frozen=True)
class StoredCosts:
    """A `CostMatrix` in memory."""

    matrix: Floats
    use_numba: bool = False

    def take_rows(self, rows: Ints, column_count: int) -> "StoredCosts":
        return StoredCosts(
            pad_columns(self.matrix.take(rows, axis=0), column_count), self.use_numba
        )

    def find_nearest(self, rows: Ints, duals: Floats, labels: Ints | None = None) -> Choices:
        matrix = self.matrix if len(rows) == len(self.matrix) else self.matrix.take(rows, axis=0)
        return choose_columns(matrix, duals, labels, self.use_numba)


@dataclass(frozen=True)
class LazyCosts:
    """A `CostMatrix` that is computed on each access, and multiplied by ``row_factors``."""

    backend: Backend
    centers: Centers
    row_factors: Floats | None

    def take_rows(self, rows: Ints, column_count: int) -> StoredCosts:
        matrix = self.backend.compute_cost_matrix(
            rows, self.centers, take_optional(self.row_factors, rows)
        )
        use_numba = should_use_numba(self.backend, len(self.centers))
        return StoredCosts(pad_columns(matrix, column_count), use_numba)

    def find_nearest(self, rows: Ints, duals: Floats, labels: Ints | None = None) -> Choices:
        factors = take_optional(self.row_factors, rows)
        return self.backend.find_cheapest(rows, self.centers, factors, duals, labels)


def should_use_numba(backend: Backend, k: int) -> bool:
    """Return whether the distance imports numba anyway, or the cost matrix is large."""
    return backend.objective.fold is not None or len(backend) * k >= _MIN_COMPILED_ENTRIES
