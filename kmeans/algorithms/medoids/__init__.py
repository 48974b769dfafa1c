"""Swap search for k-medoids under any non-negative cost, including asymmetric and non-metric ones.

Items are the rows of a cost table, and sites, which may become medoids, are its columns. A cluster
is identified by the index of its medoid in the array of medoids.
"""

from kmeans.algorithms.medoids.reductions import Reductions, Sample
from kmeans.algorithms.medoids.restarts import Effort
from kmeans.algorithms.medoids.search import ExpensiveTable, ImprovementCallback, search_medoids

__all__ = [
    "Effort",
    "ExpensiveTable",
    "ImprovementCallback",
    "Reductions",
    "Sample",
    "search_medoids",
]
