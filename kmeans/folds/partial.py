"""The fold of a norm over the coordinates that two vectors both have (Dixon 1979)."""

from dataclasses import dataclass, replace
from math import inf
from typing import Self

import numpy as np

from kmeans.protocols import Floats, Fold


@dataclass(frozen=True, kw_only=True)
class PartialFold(Fold):
    """A sum of powers of differences that skips NaN, and is scaled up to the full width.

    Attributes:
        expected_terms: Each column's weighted term between two random items, if known. Their sum
            is used for a pair that shares no coordinate; without them, that distance is infinite.
        penalizes_missing: Whether a value that only the center lacks adds its expected term.
    """

    expected_terms: tuple[float, ...] | None = None
    penalizes_missing: bool = False

    @property
    def disjoint_distance(self) -> float:
        """The reduced distance of a pair that shares no coordinate."""
        return inf if self.expected_terms is None else sum(self.expected_terms)

    def with_missing_penalty(self) -> Self:
        """The variant that penalizes the missing values of a center."""
        return replace(self, penalizes_missing=self.expected_terms is not None)

    def between(self, items: Floats, centers: Floats) -> Floats:
        terms = self.terms(items, centers)
        if self.penalizes_missing:
            terms = np.where(np.isnan(centers) & ~np.isnan(items), self.expected_terms or (), terms)
        counts = (~np.isnan(terms)).sum(axis=-1)
        scaled = np.nansum(terms, axis=-1) * (terms.shape[-1] / np.maximum(counts, 1))
        return self.distance(np.where(counts > 0, scaled, self.disjoint_distance))
