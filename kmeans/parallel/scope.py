"""The threads of the call in progress, for array routines that are given no runner.

Only the thread that made the call has them, and not while it runs one of several jobs. So a
routine within a task runs serially, as the other threads are busy with tasks too.
"""

import threading
from collections.abc import Callable

from kmeans.parallel.runner import SERIAL, Runner
from kmeans.protocols import R

# A shorter job does not repay waking a thread, and waiting for the GIL.
_MIN_JOB_SECONDS = 400e-6


class _Scope(threading.local):
    get_runner: Callable[[], Runner] | None = None


scope = _Scope()


def get_current_runner() -> Runner:
    """The call's own threads; `SERIAL` if it has none to spare, or if it uses an executor."""
    return SERIAL if scope.get_runner is None else scope.get_runner()


def map_blocks(task: Callable[[slice], R], count: int, block_size: int, seconds: float) -> list[R]:
    """``task`` of each slice of ``block_size`` entries, on the current threads.

    It should release the GIL, and takes one thread about ``seconds`` for all ``count`` entries.
    """
    blocks = [slice(start, min(start + block_size, count)) for start in range(0, count, block_size)]
    if len(blocks) <= 1:
        return [task(slice(0, count))]
    runner = get_current_runner()
    job_count = min(runner.choose_job_count(seconds, _MIN_JOB_SECONDS), len(blocks))
    jobs = [
        blocks[len(blocks) * job // job_count : len(blocks) * (job + 1) // job_count]
        for job in range(job_count)
    ]
    return [result for results in runner.map(_run_blocks, task, jobs) for result in results]


def _run_blocks(task: Callable[[slice], R], blocks: list[slice]) -> list[R]:
    return list(map(task, blocks))
