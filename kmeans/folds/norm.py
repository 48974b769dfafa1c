"""The fold of a norm whose powers would overflow or underflow."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from kmeans.protocols import Floats, Fold


@dataclass(frozen=True, kw_only=True)
class NormFold(Fold):
    """The largest term, scaled up to ``sum(terms ** order) ** (1 / order)``.

    Terms are divided by the largest before exponentiation, so nothing overflows or underflows.
    """

    order: float
    combine: Literal["max"] = "max"

    def between(self, items: Floats, centers: Floats) -> Floats:
        terms = self.terms(items, centers)
        largest = terms.max(axis=-1, keepdims=True)
        with np.errstate(under="ignore"):
            powers = (terms / np.where(largest > 0, largest, 1)) ** self.order
        return self.distance(largest[..., 0] * powers.sum(axis=-1) ** (1 / self.order))
