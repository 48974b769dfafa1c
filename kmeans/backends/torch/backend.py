"""`TorchBackend`: the complete back end for dense vectors on a torch device."""

from collections.abc import Callable, Sequence

from kmeans.backends.base import Backend
from kmeans.backends.host import get_weights
from kmeans.backends.state import AssignmentStrategy, Centers, Handle, Hint
from kmeans.backends.torch.items import TorchItems
from kmeans.backends.torch.state import TorchSeeding, TorchState
from kmeans.protocols import Ints, J, R


class TorchBackend(TorchItems):
    """Adds state and tasks. It runs on the calling thread, and so on the caller's stream."""

    def create_state(
        self,
        centers: Centers,
        weights: Handle | None,
        *,
        hint: Hint | None = None,
        strategy: AssignmentStrategy | None = None,
        keeps_bounds: bool = True,
    ) -> TorchState:
        return TorchState(self, centers, weights, hint, strategy)

    def create_seeding(
        self, seeds: Ints | Centers, weights: Handle | None, trim: float
    ) -> TorchSeeding:
        return TorchSeeding(self, seeds, get_weights(weights), trim)

    def run_subproblems(
        self,
        task: Callable[[Backend, Handle, J], R],
        groups: Sequence[Handle],
        jobs: Sequence[J],
        *,
        releases_gil: bool,
        min_memory: int = 0,
    ) -> list[R]:
        return [task(self, group, job) for group, job in zip(groups, jobs, strict=True)]
