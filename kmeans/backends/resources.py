"""What one call may use: workers, memory and distance calls."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import TracebackType
from typing import Self

from kmeans.backends.audit import Auditor
from kmeans.backends.budget import DistanceBudget
from kmeans.capabilities.awaiting import limit_concurrency
from kmeans.capabilities.traits import DistanceTraits
from kmeans.parallel import SERIAL, Workers
from kmeans.protocols import J, R

DEFAULT_MEMORY = 256 << 20


@dataclass
class Resources:
    """The workers, memory and distance budget of one call. It stays in the caller's process."""

    workers: Workers = field(default_factory=lambda: Workers(1, None))
    memory: int = DEFAULT_MEMORY
    budget: DistanceBudget = field(default_factory=DistanceBudget)
    auditor: Auditor = field(default_factory=Auditor)
    entry_seconds: dict[object, float] = field(default_factory=dict)
    """Each task's last time per matrix entry, to size chunks by. `None` stands for any task."""

    def attach_distance(self, traits: DistanceTraits) -> None:
        """Open the file of a `cached` distance, and limit the calls in flight of an async one."""
        if traits.is_async:  # Its concurrency is within each task.
            self.workers.disable_parallelism()
            self.workers.enter_once(limit_concurrency, self.workers.requested_count)
        if traits.open_store:
            self.workers.enter_once(traits.open_store)

    def map_threads(self, task: Callable[[J], R], jobs: Sequence[J], /) -> list[R]:
        """``list(map(task, jobs))`` on threads of this process. ``task`` should release the GIL."""
        runner = self.workers.get_runner(releases_gil=True) if self.workers.has_threads else SERIAL
        return runner.map(operator.call, task, jobs)

    def __enter__(self) -> Self:
        self.workers.__enter__()
        return self

    def __exit__(
        self,
        error_type: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.workers.__exit__(error_type, error, traceback)
