"""The fit of one *cell*: a group of neighboring centers, with their items."""

from typing import NamedTuple

import numpy as np

from kmeans.algorithms.initialization import initialize_centers
from kmeans.algorithms.lloyd import run_lloyd
from kmeans.algorithms.partition import Partition
from kmeans.algorithms.problem import Observer, Problem, Start, StoppingCriteria
from kmeans.algorithms.split_merge import SplitMergeCosts, estimate_split_merge_costs
from kmeans.backends import Backend, Centers, Handle, Snapshot
from kmeans.folds.expression import is_difference_power_sum
from kmeans.protocols import as_sequence

_SHORT_RUN = StoppingCriteria(max_passes=4, tol=0.02)
_COMPILED_PASSES = 2  # From a start. Without bounds, each takes as long as the first.


class CellFit(NamedTuple):
    """Centers, and each item's nearest one within its cell; -1 for an item that is in no cell."""

    centers: Centers
    labels: Handle
    weights: Handle | None
    """The weights that the cells were fitted with."""
    cost: float
    estimates: SplitMergeCosts | None


class CellJob(NamedTuple):
    """How to fit a cell. Without a ``start``, it is initialized by k-means++."""

    weights: Handle | None
    k: int
    start: Start | None
    estimates_moves: bool
    rng: np.random.Generator


def run_short_fit(
    problem: Problem, k: int, init: str | Start, rng: np.random.Generator
) -> Snapshot:
    """A few passes from ``init``."""
    observer = Observer()
    start = initialize_centers(problem, k, init, rng, observer) if isinstance(init, str) else init
    # Passes repay their distance calls only where centers come from sums.
    stopping = _SHORT_RUN if problem.backend.objective.terms else StoppingCriteria(0, 0)
    return run_lloyd(Partition(problem, start), stopping, observer).snapshot


def fit_cell(backend: Backend, indices: Handle, job: CellJob) -> CellFit:
    """Fit the items at ``indices``, under any objective."""
    problem = Problem(backend.take_rows(indices), job.weights)
    snapshot = run_short_fit(problem, job.k, job.start or "k-means++", job.rng)
    estimates = None
    if job.estimates_moves:
        estimates = estimate_split_merge_costs(problem, snapshot, job.rng)
    return CellFit(snapshot.centers, snapshot.labels, None, snapshot.cost, estimates)


def can_compile_cells(backend: Backend) -> bool:
    """Whether the fit is Euclidean k-means on dense rows: the items, or codes that are averaged."""
    objective = backend.objective
    fold = objective.fold
    if fold is None or not objective.uses_matrices or backend.resources.budget.is_limited:
        return False
    averages_codes = objective.encode is not None and objective.terms is objective.encode
    is_euclidean = fold.weights is None and is_difference_power_sum(fold, 2)
    if not (is_euclidean and (objective.is_separable or averages_codes)):
        return False
    return bool(backend.get_items(np.arange(1)).size == backend.feature_count)


def fit_compiled_cell(backend: Backend, indices: Handle, job: CellJob) -> CellFit:
    """`fit_cell` in one call without the GIL. Its costs are sums of squares of the terms."""
    from kmeans.backends.dense.cells import run_cell

    terms = backend.objective.terms
    finish = backend.objective.finish
    assert terms is not None
    assert finish is not None
    items = backend.get_items(backend.to_numpy(indices))
    rows = terms(as_sequence(items))
    if len(rows) == job.k == 1 and not job.estimates_moves:  # Common in many dimensions.
        center = np.asarray(finish(rows.astype(np.float64)), items.dtype)
        return CellFit(center, backend.from_numpy(np.zeros(1, np.int32)), None, 0.0, None)
    weights = np.ones(len(rows)) if job.weights is None else backend.to_numpy(job.weights)
    start = job.k if job.start is None else terms(as_sequence(job.start.centers))
    pass_count = _SHORT_RUN.max_passes if job.start is None else _COMPILED_PASSES
    run = run_cell(rows, weights, start, pass_count, job.estimates_moves, job.rng)
    if run is None:
        return fit_cell(backend, indices, job)
    backend.resources.budget.calls += run.distance_calls
    estimates = None
    if run.estimates is not None:
        estimates = SplitMergeCosts(*run.estimates)
        halves = np.asarray(finish(estimates.split_centers), items.dtype)
        estimates = estimates._replace(split_centers=halves)
    centers = np.asarray(finish(run.means), items.dtype)
    return CellFit(centers, backend.from_numpy(run.labels), None, run.cost, estimates)
