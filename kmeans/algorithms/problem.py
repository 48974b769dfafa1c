"""What a run is given, and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from kmeans.algorithms.constrained.sites import Sites
from kmeans.algorithms.constrained.sizes import SizeConstraints
from kmeans.backends import Backend, Centers, Handle, Iteration, Snapshot
from kmeans.backends.state import Hint
from kmeans.data.weights import drop_unit_weights
from kmeans.protocols import Floats, Ints

Refine: TypeAlias = Literal["none", "quick", "deep"]
Stage: TypeAlias = Literal["seeding", "passes", "refining"]
StopReason: TypeAlias = Literal[
    "converged", "tol", "max_passes", "cycle", "cost_rose", "on_pass", "max_calls", "assigned"
]


ProblemOptions: TypeAlias = tuple[
    Handle | None, float, SizeConstraints | None, Centers | None, Centers | None
]


@dataclass(frozen=True)
class Problem:
    """The items to cluster, with their weights and any constraints."""

    backend: Backend
    weights: Handle | None = None
    trim: float = 0.0
    size_limits: SizeConstraints | None = None
    fixed: Centers | None = None
    """Centers that never move. They come first."""
    candidates: Centers | None = None
    """The only values that the other centers may take."""

    @classmethod
    def create(
        cls,
        backend: Backend,
        weights: Floats | None,
        trim: float,
        size_limits: SizeConstraints | None = None,
    ) -> "Problem":
        """A problem with weights that are given as an array."""
        weights = drop_unit_weights(weights)
        return cls(
            backend, None if weights is None else backend.from_numpy(weights), trim, size_limits
        )

    @property
    def fixed_count(self) -> int:
        """The number of fixed centers."""
        return 0 if self.fixed is None else len(self.fixed)

    @property
    def restricts_centers(self) -> bool:
        """Whether there are fixed centers or candidates."""
        return self.fixed is not None or self.candidates is not None

    @property
    def is_constrained(self) -> bool:
        """Whether the centers or the assignment are restricted."""
        return self.restricts_centers or self.size_limits is not None

    @cached_property
    def sites(self) -> Sites:
        """The values that a medoid may take."""
        return Sites(self.backend, self.get_host_weights(), self.fixed, self.candidates)

    def get_options(self) -> ProblemOptions:
        """Every field but the back end, to pose the same problem in a task."""
        return self.weights, self.trim, self.size_limits, self.fixed, self.candidates

    def get_host_weights(self) -> Floats:
        """All the weights as an array, for the searches that run on the host."""
        if self.weights is None:
            return np.ones(len(self.backend))
        return self.backend.to_numpy(self.weights)

    def take_rows(self, indices: Ints, weights: Floats | None) -> "Problem":
        """The same problem on some of the items, with new weights and proportional limits."""
        backend = self.backend.take_rows(indices)
        return replace(
            self,
            backend=backend,
            weights=None if weights is None else backend.from_numpy(weights),
            size_limits=self.size_limits and _scale_limits(self.size_limits, indices),
        )


def _scale_limits(limits: SizeConstraints, indices: Ints) -> SizeConstraints:
    """Limits in proportion to a sample's load. One spare item per cluster keeps them feasible."""
    loads = limits.loads[indices]
    fraction = loads.sum() / (limits.loads.sum() or 1)
    lower = np.maximum(limits.lower * fraction - loads.max(), 0)
    return SizeConstraints(loads, lower, limits.upper * fraction + 2 * loads.max())


class Start(NamedTuple):
    """Initial centers, and what is known of their assignment."""

    centers: Centers
    hint: Hint | None = None
    duals: Floats | None = None
    """Estimates of the dual variables of the size limits."""


class StoppingCriteria(NamedTuple):
    """When Lloyd's algorithm stops before convergence."""

    max_passes: int
    tol: float
    is_default_tol: bool = False


@dataclass(frozen=True)
class RunConfig:
    """How to run. ``init`` is a start, the name of a method, or `None` for the fastest."""

    init: str | Start | None
    stopping: StoppingCriteria
    refine: Refine
    train_size: int | None = None
    spent_calls: int = 0
    """Distance calls of earlier runs that count against the budget of a swap search."""
    is_refit: bool = False
    """Whether the start is probably near an optimum, so that a swap search should end early."""
    fit_sample: "SampleFitter | None" = None
    """Trains the start on a sample in place of the driver, unless it returns `None`."""


SampleFitter: TypeAlias = Callable[[Problem, int, RunConfig, np.random.Generator], Centers | None]


class RunResult(NamedTuple):
    """Where a run ended, and why."""

    snapshot: Snapshot
    stop_reason: StopReason
    duals: Floats | None = None
    """The dual variables of the size limits."""


class Observer:
    """Base class for progress callbacks. Every method is a no-op."""

    can_stop = False
    """Whether `record_pass` may return `True`, so that it must be called after every pass."""

    def begin_stage(self, name: Stage, step_count: int | None = None) -> None:
        """Begin a stage, of ``step_count`` steps if that is known."""

    def advance(self) -> None:
        """Count one step of the stage."""

    def record_pass(self, iteration: Iteration) -> bool:
        """Record a pass that leads to the result, and return whether to stop."""
        return False


class TrialObserver(Observer):
    """Collects the passes of an auxiliary run, and reports them to ``parent`` only as progress."""

    def __init__(self, parent: Observer, *, keeps_passes: bool) -> None:
        self.iterations: list[Iteration] = []
        self._parent = parent
        self._keeps_passes = keeps_passes

    def advance(self) -> None:
        self._parent.advance()

    def record_pass(self, iteration: Iteration) -> bool:
        if self._keeps_passes:
            self.iterations.append(iteration)
        self.advance()
        return False
