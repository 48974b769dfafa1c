"""Euclidean and spherical k-means on small matrices, where the driver's Python would dominate.

Each run is one compiled call without the GIL, so data sets, restarts and resamples scale on
threads. It takes the driver's steps with the driver's thresholds, but draws other random numbers,
and moves single items between very small clusters.
Importing this module loads numba.
"""

import sys
from collections.abc import Sequence
from itertools import product
from math import ceil, log

import numpy as np

from kmeans.algorithms import local_search
from kmeans.algorithms.driver import COARSE_TOL
from kmeans.algorithms.problem import RunConfig, Start
from kmeans.algorithms.search import MIN_RELATIVE_GAIN
from kmeans.arithmetic.blocks import split_range
from kmeans.backends import Resources
from kmeans.backends.dense.small import Task, estimate_run_seconds, get_max_job_count, run_task
from kmeans.backends.small_runs import SmallProblem, SmallRun
from kmeans.capabilities.objective import Objective
from kmeans.kernels.simd.lanes import TILE_ROWS
from kmeans.kernels.small_fits import Schedule
from kmeans.kernels.small_moves import MoveThresholds

_MIN_TASK_SECONDS = 500e-6  # Several times the time to start a thread.
_MAX_SINGLE_MOVE_CLUSTER_SIZE = 16  # In larger clusters, one item barely shifts the center.
_RESTART_BATCH_SIZE = 256  # The random numbers of a batch are all held at once.
_THRESHOLDS = MoveThresholds(
    local_search.REMOVAL_COST_FACTOR,
    local_search.MIN_MOVE_GAIN,
    local_search.MIN_SINGLE_MOVE_GAIN,
    local_search.MIN_ROUND_GAIN,
)


def solve_small_problems(
    objective: Objective,
    problems: Sequence[SmallProblem],
    k: int,
    config: RunConfig,
    restart_count: int,
    rng: np.random.Generator,
    resources: Resources,
    *,
    has_checksums: bool = False,
) -> list[SmallRun | None]:
    """The cheapest run of each problem. They share a dtype, a width and the random numbers.

    `None` leaves a problem to the driver: its values are extreme or not finite, it has fewer than k
    distinct items, or it converges too slowly.
    """
    start = config.init.centers if isinstance(config.init, Start) else None
    schedule = _create_schedule(k, config, objective.normalizes_rows)
    draw_count = k * (schedule.trial_count + 2 * schedule.round_count)
    run_seconds = estimate_run_seconds(problems, k)
    max_task_size = get_max_job_count(problems, k, run_seconds)
    runner = resources.workers.get_runner(releases_gil=True)
    best: list[SmallRun | None] = [None] * len(problems)
    for first_restart in range(0, restart_count, _RESTART_BATCH_SIZE):
        uniforms = rng.random((min(restart_count - first_restart, _RESTART_BATCH_SIZE), draw_count))
        job_count = len(problems) * len(uniforms)
        task_count = runner.choose_job_count(job_count * run_seconds, _MIN_TASK_SECONDS)
        # A multiple of that count keeps the threads' loads equal.
        task_count *= ceil(job_count / (task_count * max_task_size))
        task_size = ceil(job_count / task_count)
        groups = split_range(len(problems), max(1, task_size // len(uniforms)))
        parts = list(product(groups, split_range(len(uniforms), task_size)))
        tasks = [
            Task(
                problems[group], uniforms[restarts], k, start, schedule, _THRESHOLDS, has_checksums
            )
            for group, restarts in parts
        ]
        for (group, _), runs in zip(parts, runner.map(run_task, objective, tasks), strict=True):
            best[group] = map(select_cheaper, best[group], runs)
    return best


def select_cheaper(first: SmallRun | None, second: SmallRun | None) -> SmallRun | None:
    """The cheaper run, or on a tie the first, with the distance calls of both."""
    if first is None or second is None:
        return first or second
    cheaper = second if second.cost < first.cost else first
    return cheaper._replace(distance_calls=first.distance_calls + second.distance_calls)


def _create_schedule(k: int, config: RunConfig, is_spherical: bool) -> Schedule:
    max_passes, tol, is_default_tol = config.stopping
    refines = config.refine == "quick"
    max_passes = min(max_passes, sys.maxsize)
    return Schedule(
        trial_count=0 if isinstance(config.init, Start) else min(int(2 + log(k)), TILE_ROWS),
        max_passes=max_passes,
        coarse_tol=float(max(tol, COARSE_TOL) if refines and is_default_tol else tol),
        tol=float(tol),
        round_count=local_search.get_max_round_count(k) if refines else 0,
        trial_passes=min(local_search.TRIAL_PASSES, max_passes),
        max_failures=local_search.MAX_FAILURES,
        max_single_move_items=0 if is_spherical else _MAX_SINGLE_MOVE_CLUSTER_SIZE * k,
        min_relative_gain=MIN_RELATIVE_GAIN,
        is_spherical=int(is_spherical),
    )
