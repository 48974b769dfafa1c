"""Whole fits of small problems in one call: seeding, Lloyd's algorithm and quick refinement."""

from typing import NamedTuple

import numpy as np

from kmeans.kernels.formula import Formula
from kmeans.kernels.jit import helper, kernel, signed, unsigned
from kmeans.kernels.simd.lanes import (
    full_like,
    get_lane_count,
    load,
    mask_less_equal,
    maximum,
    multiply,
    subtract,
)
from kmeans.kernels.simd.reduced import compute_root
from kmeans.kernels.small_lloyd import (
    EXCHANGED,
    FIRST,
    LABEL,
    WEIGHT,
    Workspace,
    assign_items,
    clear_sums,
    copy_row,
    refill_clusters,
    seed_centers,
    update_centers,
)
from kmeans.kernels.small_moves import (
    MoveThresholds,
    Splits,
    apply_moves,
    estimate_moves,
    move_single_items,
)
from kmeans.protocols import Floats, Ints

CONVERGED, TOL, MAX_PASSES, FAILED = range(4)
"""Why a run stopped. It fails for values out of range, an empty cluster or a full history."""

MAX_HISTORY_LENGTH = 256
"""The start and the passes of one job. A cycle, which rounding can cause, exceeds it."""

MIN_MAGNITUDE = 1e-9
MAX_MAGNITUDE = 1e12
"""The range of the widest column's spread, and of each positive weight. In it, float32 holds the
costs, and the compensated sums lose no digits."""

_MAX_FLOAT64_OFFSET = 1e100
# A column is shifted before it is summed if its squared range is this fraction of its square.
_SHIFT_FRACTION = 2.0**-40
_MAX_REFILLS = 8
_MAX_SWEEPS = 2
# In very small clusters, trials of less promising moves gain less than a second sweep does.
_TINY_REMOVAL_COST_FACTOR = 0.65
SPLIT_CALLS_PER_ITEM = 4


class Schedule(NamedTuple):
    """What each job does. With no trials, it starts from given centers."""

    trial_count: int
    max_passes: int
    coarse_tol: float
    tol: float
    round_count: int
    trial_passes: int
    max_failures: int
    max_single_move_items: int
    """Up to this many items, moves of single items replace the retry after a failed trial."""
    min_relative_gain: float
    is_spherical: int
    """Whether centers are normalized, for items of unit length."""


class Outputs(NamedTuple):
    """The results of all jobs, concatenated."""

    centers: Floats
    """jobs × k × d. On entry, any given centers."""
    labels: Ints
    distances: Floats
    costs: Floats
    summaries: Ints
    """For each job: its stop reason, its distance calls, its range of the history, and the end of
    its first run there."""
    history: Floats
    """Centers: each job's start, and then those of its passes."""
    changes: Ints
    """For each entry of the history, how many items were reassigned and how many centers moved."""


@kernel
def solve_jobs(
    formula: Formula,
    all_items: Floats,
    all_weights: Floats,
    jobs: Ints,
    all_uniforms: Floats,
    schedule: Schedule,
    thresholds: MoveThresholds,
    workspace: Workspace,
    splits: Splits,
    outputs: Outputs,
) -> None:
    """Fill ``outputs``. A job is a range of the items, and a row of the random numbers."""
    history = outputs.history
    changes = outputs.changes
    state = workspace.state
    offset = 0
    cursor = signed(0)
    for job in range(len(jobs)):
        items = all_items[jobs[job, 0] : jobs[job, 1]]
        weights = all_weights[jobs[job, 0] : jobs[job, 1]]
        uniforms = all_uniforms[jobs[job, 2]]
        centers = outputs.centers[job]
        k = len(centers)
        summary = outputs.summaries[job]
        summary[0] = FAILED
        summary[1] = 0
        summary[3] = cursor
        outputs.costs[job] = np.inf
        offset += len(items)
        if not load_items(items, weights, workspace):
            continue
        clear_sums(workspace.sums)
        if schedule.trial_count:
            seed_centers(
                formula, items, weights, centers, uniforms, schedule.trial_count, workspace
            )
        start = cursor
        end = start + MAX_HISTORY_LENGTH
        _copy_centers(centers, history[start])
        cursor += 1

        # One loop makes the first run, the trials and the last run, so it is compiled once.
        calls = k * schedule.trial_count
        max_passes = schedule.max_passes
        tol = schedule.coarse_tol
        round_index = 0
        failure_count = 0
        move_count = 0
        max_moves = k
        first_stop = start
        reason = FAILED
        cost = 0.0
        is_last = False
        moves_items = len(items) <= schedule.max_single_move_items
        max_failures = 0 if moves_items else schedule.max_failures
        factor = _TINY_REMOVAL_COST_FACTOR if moves_items else thresholds.removal_cost_factor
        single_calls = 0
        sweep_count = 0
        while True:
            run_reason, pass_count, scan_count = _run_lloyd(
                formula,
                items,
                weights,
                centers,
                max_passes,
                tol,
                schedule.is_spherical,
                workspace,
                history[cursor:end],
                changes[cursor:end],
            )
            calls += scan_count * k
            run_cost = _compute_cost(weights, state)
            max_passes = 0
            if run_reason == FAILED:
                break
            if move_count and run_cost >= cost * (1 - schedule.min_relative_gain):
                failure_count += 1
                max_moves = move_count // 2 + (move_count == 1)
                move_count = 0
                _copy_centers(history[cursor - 1], centers)
                continue
            if pass_count or first_stop == start:
                reason = run_reason
                cost = run_cost
                cursor += pass_count
            if first_stop == start:
                first_stop = cursor
                is_last = reason == MAX_PASSES or not schedule.round_count
            if is_last or cost == 0 or (sweep_count and reason == MAX_PASSES):
                break
            move_count = 0
            can_move = k > 1 and failure_count <= max_failures
            if can_move and round_index < schedule.round_count:
                draws = uniforms[k * (schedule.trial_count + 2 * round_index) :]
                estimate_moves(
                    formula,
                    items,
                    weights,
                    state,
                    workspace.origin,
                    draws,
                    schedule.is_spherical,
                    splits,
                )
                calls += SPLIT_CALLS_PER_ITEM
                round_index += 1
                previous = history[cursor - 1]
                move_count = apply_moves(
                    formula, previous, centers, cost, max_moves, factor, splits, thresholds
                )
            if move_count:
                max_passes = schedule.trial_passes
                continue
            _copy_centers(history[cursor - 1], centers)
            moved_count = 0
            if moves_items:
                moved_count, sweep_calls = move_single_items(
                    formula, items, weights, centers, workspace
                )
                single_calls += sweep_calls
                sweep_count += 1
            is_final = reason == CONVERGED or (reason == TOL and tol == schedule.tol)
            if is_final and not moved_count:
                break
            is_last = not moved_count or sweep_count == _MAX_SWEEPS
            round_index = schedule.round_count
            max_passes = schedule.max_passes
            tol = schedule.tol

        if run_reason == FAILED:
            cursor = start
            continue
        for i in range(len(items)):
            outputs.labels[offset - len(items) + i] = state[LABEL, i]
            outputs.distances[offset - len(items) + i] = compute_root(formula, state[FIRST, i])
        outputs.costs[job] = cost
        summary[0] = reason
        summary[1] = calls * len(items) + single_calls
        summary[2] = start
        summary[3] = cursor
        summary[4] = first_stop


@helper
def load_items(items: Floats, weights: Floats, workspace: Workspace) -> bool:
    """Pack the items into panels, unassigned. Returns whether all magnitudes are in range."""
    panels = workspace.panels
    row_count, feature_count = items.shape
    lane_count = get_lane_count(items)
    panel_count = -(-row_count // lane_count)
    for i in range(panel_count * lane_count):
        row = unsigned(i if i < row_count else row_count - 1)
        if weights[row] > MAX_MAGNITUDE or 0 < weights[row] < MIN_MAGNITUDE:
            return False
        workspace.state[LABEL, unsigned(i)] = -1
        for c in range(feature_count):
            panels[unsigned(i // lane_count), c, unsigned(i % lane_count)] = items[row, c]
    all_lanes = (1 << lane_count) - 1
    is_tiny = True
    for c in range(feature_count):
        first = items[0, c]
        spread = full_like(load(panels, 0), 0.0)
        finite_lanes = all_lanes
        for p in range(panel_count):
            offsets = subtract(load(panels, (p * (feature_count + 1) + c) * lane_count), first)
            squares = multiply(offsets, offsets)
            finite_lanes &= mask_less_equal(squares, MAX_MAGNITUDE * MAX_MAGNITUDE)
            spread = maximum(spread, squares)
        max_offset = MAX_MAGNITUDE if items.itemsize == 4 else _MAX_FLOAT64_OFFSET
        if finite_lanes != all_lanes or abs(first) > max_offset:
            return False
        is_tiny &= mask_less_equal(spread, MIN_MAGNITUDE * MIN_MAGNITUDE) == all_lanes
        is_shifted = mask_less_equal(spread, first * _SHIFT_FRACTION * first) == all_lanes
        workspace.origin[c] = first if is_shifted else 0
    return not is_tiny


@helper
def _run_lloyd(
    formula: Formula,
    items: Floats,
    weights: Floats,
    centers: Floats,
    max_passes: int,
    tol: float,
    is_spherical: int,
    workspace: Workspace,
    history: Floats,
    changes: Ints,
) -> tuple[int, int, int]:
    """Assign, and then make passes. Returns the stop reason, the pass count and the scan count."""
    sums = workspace.sums
    pass_count = 0
    scan_count = 0
    moved_count = 0
    while True:
        reassigned_count = 0
        for attempt in range(_MAX_REFILLS + 1):
            reassigned_count += assign_items(formula, items, weights, centers, workspace)
            scan_count += 1
            if not refill_clusters(items, weights, centers, workspace):
                break
            if attempt == _MAX_REFILLS:
                return FAILED, pass_count, scan_count
        if pass_count:
            _copy_centers(centers, history[pass_count - 1])
            changes[pass_count - 1, 0] = reassigned_count
            changes[pass_count - 1, 1] = moved_count
            fraction = 0.0
            for j in range(len(centers)):
                fraction += sums[j, 0, EXCHANGED] / (sums[j, 0, WEIGHT] + sums[j, 1, WEIGHT])
            if fraction <= tol * len(centers):
                return TOL if fraction else CONVERGED, pass_count, scan_count
        if pass_count == max_passes:
            return MAX_PASSES, pass_count, scan_count
        if pass_count == len(history):
            return FAILED, pass_count, scan_count
        moved_count = update_centers(sums, workspace.origin, centers, is_spherical)
        pass_count += 1


@helper
def _compute_cost(weights: Floats, state: Floats) -> float:
    cost = 0.0
    for i in range(len(weights)):
        cost += weights[i] * state[FIRST, i]
    return cost


@helper
def _copy_centers(source: Floats, target: Floats) -> None:
    for j in range(len(source)):
        copy_row(source, j, target, j)
