"""Allocates the buffers of `kmeans.kernels.small_fits`, and unpacks its results."""

from collections.abc import Callable, Sequence
from functools import partial
from time import perf_counter
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kmeans.backends.dense.encoding import encode_items
from kmeans.backends.small_runs import SmallProblem, SmallRun
from kmeans.capabilities.objective import Objective
from kmeans.data.vectors import get_float_dtype
from kmeans.errors import BadItemError
from kmeans.kernels.checksum import compute_row_checksums
from kmeans.kernels.formula import Formula
from kmeans.kernels.jit import get_read_only
from kmeans.kernels.panels import allocate_aligned, get_panel_size
from kmeans.kernels.simd.lanes import TILE_ROWS
from kmeans.kernels.small_fits import (
    FAILED,
    MAX_HISTORY_LENGTH,
    MAX_MAGNITUDE,
    Outputs,
    Schedule,
    solve_jobs,
)
from kmeans.kernels.small_lloyd import SCORE, TERMS, Workspace
from kmeans.kernels.small_moves import MoveThresholds, Splits
from kmeans.protocols import Floats, Ints

# Approximate times of a run on one core. They only size tasks.
_ROW_SECONDS = 100e-9
_TERM_BYTE_SECONDS = 1e-10
_MAX_TASK_SECONDS = 0.05  # Bounds the delay of Ctrl-C, and the memory of a task.
_MAX_HISTORY_VALUES = 1 << 22
FORMULA = Formula(("square", ("subtract", "x", "c")), "sum", 2.0)
_STOP_REASONS: tuple[Literal["converged", "tol", "max_passes"], ...] = (
    "converged",
    "tol",
    "max_passes",
)


class Task(NamedTuple):
    """A run of each problem for each row of ``uniforms``. The problems share a dtype and width."""

    problems: Sequence[SmallProblem]
    uniforms: Floats
    k: int
    start: Floats | None
    schedule: Schedule
    thresholds: MoveThresholds
    has_checksums: bool


def estimate_run_seconds(problems: Sequence[SmallProblem], k: int) -> float:
    """The mean time of a run."""
    matrix = problems[0].matrix
    row_count = sum([len(problem.matrix) for problem in problems]) / len(problems)
    term_bytes = (k + TILE_ROWS) * (matrix.shape[1] + 4) * max(matrix.itemsize, 4)
    return float(row_count * (_ROW_SECONDS + term_bytes * _TERM_BYTE_SECONDS))


def get_max_job_count(problems: Sequence[SmallProblem], k: int, run_seconds: float) -> int:
    """The maximum number of runs in one task."""
    history_values = MAX_HISTORY_LENGTH * k * problems[0].matrix.shape[1]
    max_count = _MAX_TASK_SECONDS / run_seconds
    return max(1, int(min(max_count, _MAX_HISTORY_VALUES / history_values)))


def run_task(objective: Objective, task: Task) -> list[SmallRun | None]:
    """For each problem, its cheapest run, or `None` if all failed."""
    start_time = perf_counter()
    problems = task.problems
    matrices = [problem.matrix for problem in problems]
    dtype = get_float_dtype(matrices[0].dtype)
    joined = np.concatenate(matrices, dtype=dtype) if len(matrices) > 1 else matrices[0]
    originals = get_read_only(np.ascontiguousarray(joined, dtype))
    try:
        items = encode_items(objective, originals) if objective.encode else originals
    except BadItemError:
        return [None] * len(problems)
    sizes = np.array([len(matrix) for matrix in matrices])
    stops = sizes.cumsum()
    starts = stops - sizes
    weights = np.ones(len(items))
    for problem, start in zip(problems, starts.tolist(), strict=True):
        if problem.weights is not None:
            weights[start : start + len(problem.weights)] = problem.weights

    restart_count = len(task.uniforms)
    jobs: Ints = np.empty((len(problems), restart_count, 3), np.int64)
    jobs[:, :, 0] = starts[:, None]
    jobs[:, :, 1] = stops[:, None]
    jobs[:, :, 2] = np.arange(restart_count)
    jobs = jobs.reshape(-1, 3)
    outputs = _allocate_outputs(items, task.k, len(jobs), restart_count)
    if task.start is not None:
        if not np.abs(task.start).max() <= np.float64(MAX_MAGNITUDE):
            return [None] * len(problems)
        outputs.centers[:] = encode_items(objective, task.start) if objective.encode else task.start
    buffers = allocate_buffers(items, task.k, int(sizes.max()))
    inputs = FORMULA, items, weights, jobs, task.uniforms
    solve_jobs(*inputs, task.schedule, task.thresholds, *buffers, outputs)
    if objective.encode:
        schedule = task.schedule._replace(trial_count=0, max_passes=0)
        assign = partial(solve_jobs, *inputs, schedule, task.thresholds, *buffers)
        final = _allocate_outputs(items, task.k, len(jobs), restart_count)
        outputs = _assign_directions(objective, outputs, final, assign)

    checksums = [0] * len(problems)
    if task.has_checksums:
        checksums = compute_row_checksums(originals, np.append(0, stops))
    seconds = perf_counter() - start_time
    return _select_runs(outputs, sizes, checksums, seconds)


def _assign_directions(
    objective: Objective, outputs: Outputs, final: Outputs, assign: Callable[[Outputs], None]
) -> Outputs:
    """``outputs`` with the labels and cosine distances of `predict`, which ``final`` receives.

    That normalizes the centers again, which may change their last bits.
    """
    shape = outputs.centers.shape
    outputs.centers[np.isinf(outputs.costs)] = 1
    codes = encode_items(objective, outputs.centers.reshape(-1, shape[2])).reshape(shape)
    final.centers[:] = codes
    final.distances[:] = 0
    assign(final)
    is_refilled = (final.centers != codes).any(axis=(1, 2))
    has_failed = is_refilled | np.isinf(final.costs + outputs.costs)
    outputs.summaries[has_failed, 0] = FAILED
    outputs.summaries[:, 1] += final.summaries[:, 1]
    return outputs._replace(
        labels=final.labels,
        distances=objective.roots_to_distances(final.distances),
        costs=np.where(has_failed, np.inf, final.costs / 2),
    )


def _select_runs(
    outputs: Outputs, sizes: Ints, checksums: list[int], seconds: float
) -> list[SmallRun | None]:
    """The cheapest job of each problem. They share no memory with the unused part of a buffer."""
    restart_count = len(outputs.costs) // len(sizes)
    entry_count = outputs.summaries.item(-1, 3)
    pass_seconds = seconds / max(entry_count, 1)
    history = outputs.history[:entry_count].copy()
    changes = outputs.changes[:entry_count].copy()
    costs = outputs.costs.tolist()
    summaries = outputs.summaries.tolist()
    runs: list[SmallRun | None] = []
    offset = 0
    for index, size in enumerate(sizes.tolist()):
        job = first_job = index * restart_count
        calls = summaries[job][1]
        for other in range(job + 1, job + restart_count):
            calls += summaries[other][1]
            job = other if costs[other] < costs[job] else job
        reason, _, start, stop, first_stop = summaries[job]
        first_row = offset + (job - first_job) * size
        offset += restart_count * size
        if reason == FAILED:
            runs.append(None)
            continue
        arrays: Sequence[NDArray[Any]] = (
            outputs.centers[job],
            outputs.labels[first_row : first_row + size],
            outputs.distances[first_row : first_row + size],
            history[start:stop],
            changes[start + 1 : stop],
        )
        if restart_count > 1:
            arrays = [array.copy() for array in arrays]
        fields = costs[job], _STOP_REASONS[reason], first_stop - start - 1, calls, pass_seconds
        runs.append(SmallRun._make((*arrays, *fields, checksums[index])))
    return runs


def _allocate_outputs(items: Floats, k: int, job_count: int, restart_count: int) -> Outputs:
    row_count, feature_count = items.shape
    capacity = job_count * MAX_HISTORY_LENGTH  # Most of it is never touched.
    return Outputs(
        np.empty((job_count, k, feature_count), items.dtype),
        np.empty(restart_count * row_count, np.int32),
        np.empty(restart_count * row_count, items.dtype),
        np.empty(job_count),
        np.empty((job_count, 5), np.int64),
        np.empty((capacity, k, feature_count), items.dtype),
        np.empty((capacity, 2), np.int64),
    )


def allocate_buffers(items: Floats, k: int, max_size: int) -> tuple[Workspace, Splits]:
    """The buffers for runs on up to ``max_size`` of the items."""
    dtype = items.dtype
    feature_count = items.shape[1]
    lane_count = get_panel_size(dtype)
    panel_count = -(-max_size // lane_count)
    capacity = panel_count * lane_count
    panel_stop = capacity * (feature_count + 1)
    state_stop = panel_stop + capacity * (SCORE + 1)
    memory = allocate_aligned(state_stop + (capacity + lane_count) * TILE_ROWS, dtype)
    width = TERMS + -(-feature_count // TERMS) * TERMS
    sums = allocate_aligned(3 * k * 2 * width, np.dtype(np.float64)).reshape(3 * k, 2, width)
    workspace = Workspace(
        memory[:panel_stop].reshape(panel_count, -1, lane_count),
        memory[panel_stop:state_stop].reshape(-1, capacity),
        memory[state_stop:],
        sums[:k],
        np.zeros(width),
        np.empty(k + TILE_ROWS, np.int64),
    )
    return workspace, Splits(np.zeros((2 * k, feature_count), dtype), sums[k:], np.empty((3, k)))
