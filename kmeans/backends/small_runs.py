"""The input and the result of a compiled run of a small problem. They need no numba."""

from typing import Literal, NamedTuple

from kmeans.protocols import Floats, Ints


class SmallProblem(NamedTuple):
    """A matrix of numbers, and valid weights."""

    matrix: Floats
    weights: Floats | None


class SmallRun(NamedTuple):
    """A finished run. `kmeans.kernels.small_fits.Outputs` describes the arrays."""

    centers: Floats
    labels: Ints
    distances: Floats
    history: Floats
    changes: Ints
    cost: float
    stop_reason: Literal["converged", "tol", "max_passes"]
    first_pass_count: int
    """The passes before refinement."""
    distance_calls: int
    pass_seconds: float
    """The mean over all the runs of its task, which are not timed separately."""
    checksum: int
    """That of the items as floats, if the task asks for it."""
