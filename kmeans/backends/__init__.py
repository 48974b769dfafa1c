"""Where the items are stored and their distances computed, behind the `Backend` interface."""

from kmeans.backends.base import Backend
from kmeans.backends.budget import BudgetExhaustedError
from kmeans.backends.resources import Resources
from kmeans.backends.state import Centers, Handle, Iteration, Snapshot

__all__ = [
    "Backend",
    "BudgetExhaustedError",
    "Centers",
    "Handle",
    "Iteration",
    "Resources",
    "Snapshot",
]
