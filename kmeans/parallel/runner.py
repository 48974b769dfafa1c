"""The `Runner` protocol, its serial implementation, and helpers that all runners share."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from typing import Final, Protocol, TypeVar, TypeVarTuple

from kmeans.errors import WorkerError
from kmeans.parallel.cores import get_usable_core_count
from kmeans.protocols import J, R

S = TypeVar("S")
Ts = TypeVarTuple("Ts")

# The timeout of every blocking wait: on some platforms, Ctrl-C cannot interrupt one.
POLL_SECONDS: Final = 0.1
# Longer jobs harm load balance, and delay a switch to other workers.
_MAX_JOB_SECONDS = 0.05
_MAX_JOB_COUNT = 1024


class Runner(Protocol):
    """Runs one task over many jobs."""

    @property
    def in_process(self) -> bool:
        """Whether every task is guaranteed to share the caller's memory. It is constant."""

    def choose_job_count(self, seconds: float, grain: float) -> int:
        """Return the job count for ``seconds`` of work, with at least ``grain`` seconds a job."""

    def map(
        self, task: Callable[[S, J, *Ts], R], shared: S, jobs: Sequence[J], *common: *Ts
    ) -> list[R]:
        """Return ``task(shared, job, *common)`` for each job, in job order.

        Idle workers take the next job. Of several errors, the first in job order is raised.
        Unless ``in_process``, a task may run more than once, ``common`` is pickled once a call,
        and workers cache ``shared`` by identity. No argument may be mutated, except the arrays of
        a `SharedArrays`.
        """


class SerialRunner:
    """A `Runner` that runs the jobs sequentially in the calling thread."""

    in_process = True

    def choose_job_count(self, seconds: float, grain: float) -> int:
        return 1

    def map(
        self, task: Callable[[S, J, *Ts], R], shared: S, jobs: Sequence[J], *common: *Ts
    ) -> list[R]:
        return [task(shared, job, *common) for job in jobs]


SERIAL: Final[Runner] = SerialRunner()


def choose_job_count(seconds: float, grain: float, worker_count: int) -> int:
    """Implement `Runner.choose_job_count`. Where overhead allows, each worker gets several jobs."""
    if worker_count == 1:
        return 1
    job_count = max(
        min(seconds / grain, worker_count),
        min(seconds / (8 * grain), 4 * worker_count),
        min(seconds / max(_MAX_JOB_SECONDS, grain), _MAX_JOB_COUNT),
    )
    if job_count < worker_count:
        return max(1, int(job_count))
    return int(job_count // worker_count) * worker_count


def get_worker_count(executor: Executor) -> int:
    """Return the executor's size, which has no public attribute, or else the usable core count."""
    size = getattr(executor, "_max_workers", None)
    return size if isinstance(size, int) else get_usable_core_count()


def make_executor_error(cause: BaseException) -> WorkerError:
    """Create the error for a caller's executor that accepts no more tasks."""
    return WorkerError(
        f"The executor is broken or shut down ({cause!r}). Pass a new one, "
        "or use workers=n, which replaces workers that die."
    )
