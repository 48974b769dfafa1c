"""Many centers, fitted one *cell* at a time: a group of neighboring centers, with their items.

A pass within cells compares each item with about a hundred centers instead of thousands, and the
cells are independent tasks.
"""

from dataclasses import replace
from math import ceil, isqrt
from typing import NamedTuple

import numpy as np

from kmeans.algorithms.cell import (
    CellFit,
    CellJob,
    can_compile_cells,
    fit_cell,
    fit_compiled_cell,
    run_short_fit,
)
from kmeans.algorithms.coreset import draw_coreset, draw_training_sample
from kmeans.algorithms.defaults import HIERARCHICAL_ITEMS_PER_CENTER
from kmeans.algorithms.local_search import Move, select_moves
from kmeans.algorithms.partition import evaluate_centers, pad_centers
from kmeans.algorithms.problem import Observer, Problem, Start
from kmeans.algorithms.split_merge import SplitMergeCosts
from kmeans.backends import Backend, Centers, Handle, Snapshot
from kmeans.protocols import Ints

_MAX_TASK_FRACTION = 1 / 4  # Of the work. A larger cell is split over the workers instead.
_CELL_SIZE = 128  # In centers. Larger cells lower the cost, and take proportionally longer.
_COMPILED_ITEMS_PER_CELL = 48  # For the first split, which then runs on a single thread.
_MIN_COMPILED_ITEMS = 2048
_OVERSPLIT_FACTOR = 6  # The parts of a divided cell are very unequal too.
_MAX_ROUNDS = 12
# Run another round if the best move's expected_gain > 1.25 * total_cost / k.
_EXTRA_ROUND_GAIN = 1.25


class _Schedule(NamedTuple):
    cell_size: int
    round_count: int


def _get_schedule(k: int) -> _Schedule:
    """Few large cells would leave workers idle. Small ones reach their cost in one more round."""
    # The more centers there are, the cheaper a round is relative to a pass over all of them.
    return _Schedule(_CELL_SIZE // 2, min(k // 330, 5)) if k < 2500 else _Schedule(_CELL_SIZE, 4)


class _Cell(NamedTuple):
    indices: Handle
    k: int
    start: Start | None = None


def bisect_items(
    problem: Problem, k: int, rng: np.random.Generator, observer: Observer, is_coarse: bool = False
) -> CellFit:
    """Split the items into about √k cells, and divide k among them in proportion to their costs.

    The cells may be smaller if ``is_coarse``, for a start that `refine_cells` will improve.
    """
    backend = problem.backend
    cell_count = isqrt(k - 1) + 1
    problem = Problem(backend, problem.weights, problem.trim)
    coarse = evaluate_centers(problem, _find_coarse_centers(problem, cell_count, rng))

    weights = _subsample_weights(problem, coarse, k, rng)
    problem = Problem(backend, weights)
    max_k = max(_get_schedule(k).cell_size if is_coarse else _CELL_SIZE, 2 * cell_count)
    cells = [
        part
        for cell in _create_cells(backend, coarse, weights, k)
        for part in _divide_cell(problem, cell, max_k, rng)
    ]
    return _fit_cells(problem, cells, k, False, rng, observer)


def refine_cells(
    backend: Backend, fit: CellFit, relocates: bool, rng: np.random.Generator, observer: Observer
) -> Centers:
    """Run rounds of passes within cells, which are redrawn for each round.

    If it ``relocates``, each cell estimates its own moves, and a center may move to any other cell.
    """
    k = len(fit.centers)
    problem = Problem(backend, fit.weights)
    best = fit
    for round_index in range(_MAX_ROUNDS):
        moves = select_moves(fit.estimates, fit.cost) if fit.estimates else []
        if round_index >= _get_schedule(k).round_count:
            if not moves or moves[0].expected_gain <= _EXTRA_ROUND_GAIN * fit.cost / k:
                break
            # Items in the wrong cell would keep the move from paying off.
            fit = fit._replace(labels=evaluate_centers(problem, fit.centers).labels)
        cells = _redraw_cells(backend, fit, moves, rng)
        fit = _fit_cells(problem, cells, k, relocates, rng, observer)
        best = min(best, fit, key=lambda candidate: candidate.cost)
    return best.centers


def _find_coarse_centers(problem: Problem, k: int, rng: np.random.Generator) -> Centers:
    is_compiled = not problem.trim and can_compile_cells(problem.backend)
    sample_size = HIERARCHICAL_ITEMS_PER_CENTER * k
    if is_compiled:
        sample_size = max(_COMPILED_ITEMS_PER_CELL * k, _MIN_COMPILED_ITEMS)
    if len(problem.backend) > 2 * sample_size or not problem.backend.is_local:
        problem = draw_training_sample(problem, sample_size, k, rng)
    if not is_compiled:
        return run_short_fit(problem, k, "k-means++", rng).centers
    backend = problem.backend
    job = CellJob(problem.weights, k, None, False, rng)
    return fit_compiled_cell(backend, backend.from_numpy(np.arange(len(backend))), job).centers


def _divide_cell(
    problem: Problem, cell: _Cell, max_k: int, rng: np.random.Generator
) -> list[_Cell]:
    """Parts of about ``max_k`` centers at most. In many dimensions, one cell takes most."""
    if cell.k <= max_k:
        return [cell]
    backend = problem.backend
    weights = None if problem.weights is None else backend.gather(problem.weights, cell.indices)
    part = Problem(backend.take_rows(cell.indices), weights)
    snapshot = run_short_fit(part, _OVERSPLIT_FACTOR * cell.k // max_k, "random", rng)
    parts = _create_cells(part.backend, snapshot, None, cell.k)
    return [_Cell(backend.gather(cell.indices, indices), k) for indices, k, _ in parts]


def _subsample_weights(
    problem: Problem, coarse: Snapshot, k: int, rng: np.random.Generator
) -> Handle | None:
    """Weights that drop the outliers, and replace a cell of many cheap items with a coreset."""
    backend = problem.backend
    size = HIERARCHICAL_ITEMS_PER_CENTER * k
    if not backend.objective.terms or len(backend) <= size:
        return coarse.weights
    inliers = replace(problem, weights=coarse.weights)
    indices, weights = draw_coreset(inliers, coarse, size, rng)
    return backend.scatter([(backend.from_numpy(indices), backend.from_numpy(weights), 0)], 0)


def _create_cells(
    backend: Backend, coarse: Snapshot, weights: Handle | None, k: int
) -> list[_Cell]:
    """Divide k among the clusters by cost. Each gets at least one center, and at most its size."""
    groups = backend.group_by_cluster(coarse.labels, weights, np.arange(len(coarse.centers)))
    sizes = np.array([len(group) for group in groups])
    item_costs = backend.compute_item_costs(coarse.distances, coarse.weights)
    costs = backend.sum_by_cluster(item_costs, coarse.labels, len(sizes))
    cell_ks = np.minimum(sizes, 1)
    while True:
        remaining = k - cell_ks.sum()
        cumulative = np.cumsum(costs * (cell_ks < sizes))
        if not (remaining and cumulative[-1]):
            return [cell for cell in map(_Cell, groups, cell_ks.tolist()) if cell.k]
        extra = np.diff(np.rint(cumulative / cumulative[-1] * remaining), prepend=0)
        cell_ks = np.minimum(cell_ks + extra.astype(np.intp), sizes)


def _fit_cells(
    problem: Problem,
    cells: list[_Cell],
    k: int,
    estimates_moves: bool,
    rng: np.random.Generator,
    observer: Observer,
) -> CellFit:
    """Fit each cell, and join the results into k centers."""
    backend = problem.backend
    cells = sorted(cells, key=lambda cell: -len(cell.indices) * cell.k)  # Longest task first.
    groups = [cell.indices for cell in cells]
    jobs = []
    for cell, cell_rng in zip(cells, rng.spawn(len(cells)), strict=True):
        weights = None if problem.weights is None else backend.gather(problem.weights, cell.indices)
        jobs.append(CellJob(weights, cell.k, cell.start, estimates_moves, cell_rng))
    work = np.array([len(cell.indices) * cell.k for cell in cells])
    is_compiled = can_compile_cells(backend)
    large_count = 0 if is_compiled else np.count_nonzero(work > _MAX_TASK_FRACTION * work.sum())
    fits = [fit_cell(backend, groups[index], jobs[index]) for index in range(large_count)]
    fits += backend.run_subproblems(
        fit_compiled_cell if is_compiled else fit_cell,
        groups[large_count:],
        jobs[large_count:],
        releases_gil=backend.objective.distance_releases_gil,
    )
    observer.advance()

    labels = []
    estimates = []
    offset = 0
    for group, fit in zip(groups, fits, strict=True):
        labels.append((group, fit.labels, offset))
        if fit.estimates:
            estimates.append(fit.estimates._replace(neighbors=fit.estimates.neighbors + offset))
        offset += len(fit.centers)
    return CellFit(
        pad_centers(np.concatenate([fit.centers for fit in fits]), k),
        backend.scatter(labels, -1),
        problem.weights,
        sum(fit.cost for fit in fits),
        SplitMergeCosts(*map(np.concatenate, zip(*estimates, strict=True))) if estimates else None,
    )


def _redraw_cells(
    backend: Backend, fit: CellFit, moves: list[Move], rng: np.random.Generator
) -> list[_Cell]:
    """New cells. A center that moves leaves its items in the cell of its nearest neighbor."""
    centers = fit.centers.copy()
    initial_cells = _group_centers(backend, fit, rng)
    center_cells = initial_cells.copy()
    item_cells = initial_cells.copy()
    if fit.estimates and moves:
        sources, targets = np.array([move[:2] for move in moves]).T
        # A cell that would lose all its centers keeps them.
        staying_counts = np.bincount(np.delete(initial_cells, sources), minlength=len(centers))
        is_allowed = staying_counts[initial_cells[sources]] > 0
        sources = sources[is_allowed]
        targets = targets[is_allowed]
        centers[sources] = fit.estimates.split_centers[2 * targets]
        centers[targets] = fit.estimates.split_centers[2 * targets + 1]
        center_cells[sources] = initial_cells[targets]
        item_cells[sources] = initial_cells[fit.estimates.neighbors[sources]]
    cells = []
    for cell, group in enumerate(backend.group_by_cluster(fit.labels, fit.weights, item_cells)):
        if len(group):
            cell_centers = centers[center_cells == cell]
            cells.append(_Cell(group, len(cell_centers), Start(cell_centers)))
    return cells


def _group_centers(backend: Backend, fit: CellFit, rng: np.random.Generator) -> Ints:
    """A cell for each center, from a short run on the centers themselves."""
    k = len(fit.centers)
    cell_size = _get_schedule(k).cell_size
    centers = backend.load_centers(fit.centers)
    snapshot = run_short_fit(Problem(centers), ceil(k / cell_size), "random", rng)
    cells = centers.to_numpy(snapshot.labels).astype(np.intp)

    # In many dimensions one cell takes nearly all. It is halved between two of its members.
    sizes = backend.sum_by_cluster(None, fit.labels, k, fit.weights)
    loads = np.clip(sizes / sizes.mean(), 1, cell_size)
    while (totals := np.bincount(cells, loads)).max() > 2 * cell_size:
        members = np.flatnonzero(cells == totals.argmax())
        distances = centers.compute_pairwise(members, rng.choice(members, 2, replace=False))
        first_costs, second_costs = centers.objective.compute_costs(distances).T
        order = np.argsort(first_costs - second_costs, kind="stable")
        cells[members[order[: len(members) // 2]]] = len(totals)
    return cells
