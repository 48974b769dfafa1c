"""The optimal start for items of one column, where it takes no longer to find than another."""

import numpy as np

from kmeans.algorithms.defaults import DISTINCT_SAMPLE_SIZE, get_max_exact_values
from kmeans.algorithms.partition import pad_centers
from kmeans.algorithms.problem import Problem, Refine, Start


def can_solve_exactly(problem: Problem, k: int, refine: Refine) -> bool:
    """Whether a run with the default ``init`` should call `find_optimal_start`."""
    backend = problem.backend
    objective = backend.objective
    if backend.feature_count > 1 or not objective.is_separable:
        return False
    if k == 1 or refine == "none" or problem.trim or problem.is_constrained:
        return False
    if backend.get_items(np.arange(1)).size > 1:  # Sparse rows count only their stored values.
        return False
    max_count = get_max_exact_values(k, objective.terms is not None)
    if len(backend) <= max_count or not backend.is_local:
        return len(backend) <= max_count
    # A sample of s items from m equally frequent values has about s² / 2m repeats, and otherwise
    # more. Its seed is fixed, so that the choice of the method depends on the items alone.
    rng = np.random.default_rng(0)
    sample = backend.get_items(backend.sample_rows(None, DISTINCT_SAMPLE_SIZE, rng, replace=False))
    repeat_count = len(sample) - len(np.unique(sample))
    return repeat_count >= len(sample) ** 2 / (4 * max_count)


def find_optimal_start(problem: Problem, k: int) -> Start | None:
    """The centers of the global optimum; `None` if there are too many distinct values."""
    backend = problem.backend
    max_count = get_max_exact_values(k, backend.objective.terms is not None)
    centers = backend.find_optimal_centers(problem.weights, k, max_count)
    return None if centers is None else Start(pad_centers(centers, k))
