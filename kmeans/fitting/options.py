"""A model's keywords: their types, their defaults and their checks."""

import secrets
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeAlias, get_args

import numpy as np
from numpy.typing import NDArray
from typing_extensions import TypedDict

from kmeans.algorithms.initialization import METHODS
from kmeans.algorithms.problem import Refine, StoppingCriteria
from kmeans.backends.resources import DEFAULT_MEMORY
from kmeans.capabilities.traits import DistanceTraits
from kmeans.data.arguments import check_choice, check_integer, check_real
from kmeans.data.tensors import DeviceLike, TensorLike, resolve_device
from kmeans.errors import format_value
from kmeans.parallel import validate_worker_options
from kmeans.protocols import T
from kmeans.results.history import Pass

if TYPE_CHECKING:
    from distributed import Client

DEFAULT_TOL = 1e-3
"""The default ``tol``, except in the last passes of a large fit."""

Seeding: TypeAlias = Callable[[Sequence[T], int, np.random.Generator], Iterable[T]]
"""A function of the items, k and a random generator that gives k starting centers."""

Init: TypeAlias = (
    Literal["k-means++", "random", "farthest", "bisecting"]
    | Sequence[T]
    | Sequence[Sequence[float]]
    | NDArray[Any]
    | TensorLike
    | Sequence[TensorLike]
    | Seeding[T]
)


class Options(TypedDict, Generic[T], total=False):
    """The keywords of `ParallelKMeans`, which describes them, and of `KMeansFactory`'s methods."""

    seed: int | np.random.Generator | None
    init: Init[T] | None
    refine: Refine | None
    restarts: int
    max_passes: int
    max_calls: int | None
    tol: float | None
    train_size: int | None
    power: float | None
    trim: float
    workers: int | None
    executor: "Executor | Client | None"
    device: str | DeviceLike | None
    memory: int
    progress: bool | None
    on_pass: Callable[[Pass[T]], bool | None] | None


@dataclass(frozen=True, kw_only=True)
class Settings(Generic[T]):
    """`Options` with the defaults filled in and every value checked."""

    seed: int | np.random.Generator | None = None
    init: Init[T] | None = None
    refine: Refine | None = None
    restarts: int = 1
    max_passes: int = 300
    max_calls: int | None = None
    tol: float | None = None
    train_size: int | None = None
    power: float | None = None
    trim: float = 0.0
    workers: int | None = None
    executor: "Executor | Client | None" = None
    device: str | DeviceLike | None = None
    memory: int = DEFAULT_MEMORY
    progress: bool | None = None
    on_pass: Callable[[Pass[T]], bool | None] | None = None

    def __post_init__(self) -> None:
        if not (self.seed is None or isinstance(self.seed, np.random.Generator)):
            check_integer("seed", self.seed, 0)
        if isinstance(self.init, str) or not (
            self.init is None or callable(self.init) or isinstance(self.init, Iterable)
        ):
            check_choice(
                "init", self.init, (*METHODS, "bisecting"), ", k centers or a seeding function"
            )
        check_choice("refine", self.refine, (None, *get_args(Refine)))
        for name, minimum in (("restarts", 1), ("max_passes", 0), ("memory", 0)):
            # Stored as Python integers, because narrow NumPy integers overflow.
            object.__setattr__(self, name, check_integer(name, getattr(self, name), minimum))
        for name in ("max_calls", "train_size"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, check_integer(name, getattr(self, name), 1))
        if self.tol is not None:
            check_real("tol", self.tol, "0 or more", lambda tol: 0 <= tol < np.inf)
        check_real("trim", self.trim, "from 0 up to, but not, 1", lambda trim: 0 <= trim < 1)
        if self.power is not None:
            check_real("power", self.power, "above 0", lambda power: 0 < power < np.inf)
        validate_worker_options(self.workers, self.executor)
        if not (isinstance(self.device, str | None) or hasattr(self.device, "type")):
            raise TypeError(
                'device must be a torch.device or a name such as "cuda:0", but is '
                f"{format_value(self.device)}."
            )
        check_choice("progress", self.progress, (None, True, False))
        if not (self.on_pass is None or callable(self.on_pass)):
            raise TypeError(
                f"on_pass must be a function or None, but is {format_value(self.on_pass)}."
            )

    @property
    def has_initial_centers(self) -> bool:
        """Whether ``init`` is the starting centers themselves."""
        return not (isinstance(self.init, str | None) or callable(self.init))

    @property
    def refinement(self) -> Refine:
        """The level of refinement, with `None` resolved."""
        return self.refine or ("none" if self.has_initial_centers else "quick")

    @property
    def stopping(self) -> StoppingCriteria:
        """The stopping criteria of a run."""
        return StoppingCriteria(
            self.max_passes, DEFAULT_TOL if self.tol is None else self.tol, self.tol is None
        )

    def resolve_device(self) -> str | None:
        """The full name of ``device``, or an error if it is not available."""
        return None if self.device is None else resolve_device(self.device)

    def draw_seed(self, distance: object) -> int:
        """The integer seed of one call. A rerun under `cached` must request the same pairs."""
        if isinstance(self.seed, np.random.Generator):
            return int(self.seed.integers(1 << 63))
        if self.seed is None:
            return 0 if DistanceTraits(distance).open_store else secrets.randbits(63)
        return int(self.seed)
