"""The first and last steps of a Lloyd iteration, for a `Program` that repeats without Python.

`kmeans.backends.sums` names the columns of ``sums``. ``log`` has a row for each iteration, and
``log[-1, 0]`` is the index of the current one.
"""

import numpy as np

from kmeans.kernels.hamerly import AMBIGUOUS_COUNT, CALL_COUNT, MOVED_COUNT
from kmeans.kernels.jit import job_kernel
from kmeans.kernels.scheduler import STOP, read_clock
from kmeans.protocols import Floats, Ints

TOL, MAX_AMBIGUOUS_COUNT, DEADLINE, MAX_COUNT, MAX_MAGNITUDE = range(5)
"""The entries of ``limits``."""
FINISHED = 2
"""The value of `STOP` if the program ended between iterations."""


@job_kernel
def update_means(
    first: int,
    sums: Floats,
    centers: Floats,
    is_moved: Ints,
    history: Floats,
    log: Ints,
    limits: Floats,
    cursor: Ints,
) -> None:
    """Set each changed cluster's center to its mean, and copy all to ``history``, from ``first``.

    The program stops if a value is out of range.
    """
    iteration = log[-1, 0]
    for j in range(len(sums)):
        changed_count = 0
        if sums[j, 1] and sums[j, 3] > 0:
            invalid_count = 0
            weight = sums[j, 0]
            for c in range(centers.shape[1]):
                value = centers.dtype.type(sums[j, 4 + c] / weight)
                changed_count += value != centers[j, c]
                invalid_count += not abs(value) < limits[MAX_MAGNITUDE]
                centers[j, c] = value
            if invalid_count:
                cursor[STOP] = 1
        sums[j, 3] = 0
        is_moved[j] = changed_count > 0
        for c in range(centers.shape[1]):
            history[iteration, np.uint64(first + j), c] = centers[j, c]


@job_kernel
def record_iteration(
    sums: Floats,
    summary: Floats,
    counts: Ints,
    is_moved: Ints,
    log: Ints,
    fingerprints: Floats,
    limits: Floats,
    cursor: Ints,
) -> None:
    """Log the totals of ``counts``, the moved centers and the time; then apply the ``limits``.

    The program also stops if ``summary`` shows an empty cluster or cancellation.
    """
    iteration = log[-1, 0]
    for job in range(len(counts)):
        log[iteration, 0] += counts[job, MOVED_COUNT]
        log[iteration, 1] += counts[job, CALL_COUNT]
        log[iteration, 2] += counts[job, AMBIGUOUS_COUNT]
    for j in range(len(sums)):
        log[iteration, 3] += is_moved[j]
        fingerprints[iteration, j, 0] = sums[j, 1]
        fingerprints[iteration, j, 1] = sums[j, 2]
    log[iteration, 4] = read_clock()
    log[-1, 0] += 1
    limits[MAX_AMBIGUOUS_COUNT] -= log[iteration, 2]
    cursor[STOP] = FINISHED * (
        (summary[1] + summary[2] > 0)
        | (summary[3] <= limits[TOL])
        | (limits[MAX_AMBIGUOUS_COUNT] < 0)
        | (log[iteration, 4] > limits[DEADLINE])
        | (iteration + 1 == limits[MAX_COUNT])
    )
