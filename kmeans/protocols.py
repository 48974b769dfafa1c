"""The two functions that define a clustering, and the capabilities that they may declare.

A plain function is enough for either role. Each further protocol here is optional: an object
declares one by having its attribute, with no need to inherit. A subclass that overrides
``__call__`` loses the capabilities that it only inherited. An attribute of another type than the
protocol's, or a method with another number of parameters, is ignored.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, Self, SupportsFloat, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray
from typing_extensions import TypeVar

T = TypeVar("T", default=Any)
T_contra = TypeVar("T_contra", contravariant=True, default=Any)
J = TypeVar("J")
R = TypeVar("R")
B_co = TypeVar("B_co", covariant=True, default=Any)
B_contra = TypeVar("B_contra", contravariant=True, default=Any)

Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.signedinteger[Any]]
Vector: TypeAlias = NDArray[Any]
"""One row of floats: the item type of the vector distances and centroids.

Its dtype is left open, so that it suits a function on ``NDArray[np.float64]`` or on ``float32``.
"""


class Distance(Protocol[T_contra]):
    """How far an item is from a center: finite and not negative. It need not be symmetric."""

    def __call__(self, item: T_contra, center: T_contra, /) -> SupportsFloat: ...


DistanceFunction: TypeAlias = Callable[[T, T], SupportsFloat | Awaitable[SupportsFloat]]
"""A `Distance`, or an ``async def`` one, of which a fit awaits ``workers`` calls at a time."""


class Centroid(Protocol[T]):
    """The center of a cluster, which is never empty and lists its items in input order."""

    def __call__(self, items: list[T], /) -> T: ...


class Metric(Protocol):
    """A distance that is symmetric, zero from an item to itself and obeys the triangle inequality.

    Most of its calls can be skipped without changing the result. A fit spot-checks the claim.
    """

    @property
    def is_metric(self) -> bool: ...


class Symmetric(Protocol):
    """A distance that is symmetric, so that a pair is measured once. `Metric` implies it.

    A fit spot-checks the claim. If the checked items are at 0 from themselves, it assumes all are.
    """

    @property
    def is_symmetric(self) -> bool: ...


class Kinded(Protocol):
    """A distance that declares its item type, so that an incompatible centroid can reject it.

    The built-ins use ``"vectors"``, ``"directions"``, ``"places"``, ``"categories"``,
    ``"records"``, ``"series"``, ``"strings"``, ``"sets"`` and ``"positions"``.
    With ``"records"``, the rows of a DataFrame always arrive as dicts.
    """

    @property
    def kind(self) -> str: ...


class Prepared(Protocol[T_contra]):
    """A distance that learns from the items. The result keeps the new object that it returns.

    If ``prepare`` has an optional parameter named ``weights``, a weighted fit passes them.
    """

    def prepare(self, items: Sequence[T_contra], /) -> Distance[T_contra]: ...


class Lenient(Protocol[T_contra]):
    """A distance that is unsuitable for choosing medoids, as when it skips missing values.

    ``for_medoids`` returns a variant, such as one that penalises a center's missing values, or
    `None` if these items need none.
    Medoids are chosen under the variant. Labels, distances and the cost are under the distance.
    """

    def for_medoids(self, items: Sequence[T_contra], /) -> Distance[T_contra] | None: ...


class Skipping(Protocol[T_contra]):
    """A distance that cannot measure some items, and skips them instead of raising.

    ``skips`` marks those items. They get label -1, cost nothing, move no center and are never
    seeds. The distance's fast forms must accept them, but their results for them are ignored.
    """

    def skips(self, items: Sequence[T_contra], /) -> NDArray[np.bool_]: ...


class Batch(Protocol):
    """Encoded items. Any NumPy array is one."""

    def __len__(self) -> int: ...
    def __getitem__(self, rows: Ints | slice, /) -> Self: ...


class Encoded(Protocol[T_contra, B_co]):
    """A distance that converts items, once, to the `Batch` that its fast forms take.

    ``items`` is a list, or a 2-D array of rows. Items and centers are encoded by separate calls,
    so an item's code must mean the same in every batch. Raise `BadItemError` to reject an item.
    """

    def encode(self, items: Sequence[T_contra], /) -> B_co: ...


class Batched(Protocol[B_contra]):
    """A distance that computes an items × centers matrix in one call.

    It gets encoded batches if it is `Encoded`, and otherwise lists (or 2-D arrays of rows).
    """

    def pairwise(self, items: B_contra, centers: B_contra, /) -> Floats: ...


class Paired(Protocol[B_contra]):
    """A `Batched` distance that can also measure chosen pairs, with early termination.

    Entry ``i`` of the result is the distance from ``items[rows[i]]`` to ``centers[columns[i]]``,
    bitwise equal to that of ``pairwise``. Where that is above ``limits[i]``, any lower bound of it
    that is still above the limit is valid.
    """

    def pairs(
        self, items: B_contra, centers: B_contra, rows: Ints, columns: Ints, limits: Floats, /
    ) -> Floats: ...


@dataclass(frozen=True)
class Fold:
    """A distance between float vectors, as a formula that can be compiled to vector instructions.

    The distance is ``finish(combine(weight * term(x, c) for each coordinate) ** (1 / root))``.
    ``term`` and ``finish`` are written as for NumPy arrays, with ``+ - * / **``, ``abs``, numbers,
    comparisons, ``& | ~``, and NumPy's ``where``, ``minimum``, ``maximum``, ``sqrt``, ``arcsin``,
    ``exp``, ``log``, ``log2`` and ``log10``.

    Attributes:
        term: What one coordinate of the item and of the center contribute. In a sum it may be
            negative, as long as the sum is not.
        combine: Whether the terms are added, or the largest is taken.
        root: The root that is taken of the combined terms.
        finish: An increasing function of that root, if the distance is not the root itself.
        root_is_metric: Allows pruning where only ``finish`` keeps the distance from being a
            metric, as with the cosine distance and its chord.
        weights: A factor, 0 or more, for each column's term. New values need no recompilation.
    """

    term: Callable[[Floats, Floats], Floats]
    combine: Literal["sum", "max"] = "sum"
    root: float = 1.0
    finish: Callable[[Floats], Floats] | None = None
    root_is_metric: bool = False
    weights: Sequence[float] | NDArray[Any] | None = None

    def __post_init__(self) -> None:
        if self.weights is None:
            return
        weights = np.asarray(self.weights)
        is_numeric = weights.ndim == 1 and weights.dtype.kind in "biuf"
        if not (is_numeric and np.isfinite(weights).all() and (weights >= 0).all()):
            raise ValueError(
                f"A Fold's weights are {self.weights!r}. "
                "Give a finite number, 0 or more, for each column, in their order."
            )
        object.__setattr__(self, "weights", tuple(weights.astype(float).tolist()))

    @staticmethod
    def get_negative_tolerance(dtype: np.dtype[Any]) -> float:
        """How far below zero combined terms of this type may be, and still count as zero."""
        return 1e-4 if dtype == np.float32 else 1e-6

    def check_feature_count(self, feature_count: int) -> None:
        """Raise unless vectors of this length have one weight for each column."""
        if self.weights is not None and len(self.weights) != feature_count:
            raise ValueError(
                f"The distance has a weight or scale for {len(self.weights)} columns, but the "
                f"items have {feature_count}. Give one for each column."
            )

    def terms(self, items: Floats, centers: Floats) -> Floats:
        """The weighted terms, by NumPy, for arrays that broadcast."""
        with np.errstate(divide="ignore", invalid="ignore"):  # `where` evaluates both choices.
            terms = self.term(items, centers)
        self.check_feature_count(terms.shape[-1])
        return terms if self.weights is None else terms * np.array(self.weights)

    def distance(self, total: Floats) -> Floats:
        """The distance for combined terms."""
        root = total if self.root == 1 else total ** (1 / self.root)
        return root if self.finish is None else self.finish(root)

    def between(self, items: Floats, centers: Floats) -> Floats:
        """Evaluate the formula with NumPy, over the last axis of arrays that broadcast."""
        terms = self.terms(items, centers)
        reduced = terms.sum(axis=-1) if self.combine == "sum" else terms.max(axis=-1)
        is_rounding_error = (reduced < 0) & (reduced >= -self.get_negative_tolerance(terms.dtype))
        return self.distance(np.where(is_rounding_error, 0, reduced)[()])


class Compiled(Protocol):
    """A distance with a `Fold`. If it is also `Encoded`, the fold is over the encoded rows."""

    @property
    def fold(self) -> Fold: ...


class Threaded(Protocol):
    """A distance or centroid that spends its time outside the GIL, and so runs on threads."""

    @property
    def releases_gil(self) -> bool: ...


class Weighted(Protocol[T]):
    """A centroid that takes positive weights. A weight of 3 means what three repeats would."""

    def weighted(self, items: list[T], weights: Floats, /) -> T: ...


class Mergeable(Protocol[T]):
    """A centroid that is a function of an average, so that a cluster reduces to partial sums.

    ``terms`` gives a row of numbers for each item. ``finish`` gets the weighted mean of those
    rows for each of several clusters, and gives their centers. It takes weights.
    If ``terms`` is the same function that a `Compiled` distance encodes with, its rows are reused.
    """

    def terms(self, items: Sequence[T], /) -> Floats: ...
    def finish(self, means: Floats, /) -> Sequence[T] | Floats: ...


class Iterative(Protocol[T]):
    """A centroid that is found by iteration, and is best started from the current center."""

    def improve(self, center: T, items: list[T], weights: Floats, /) -> T: ...


class ParallelMap(Protocol):
    """Like ``list(map(task, blocks))``, but on the fit's threads."""

    def __call__(self, task: Callable[[Any], R], blocks: Sequence[Any], /) -> list[R]: ...


class Vectorised(Protocol):
    """A centroid that accepts a 2-D array in place of a list of rows.

    Under a `Compiled` distance the array holds floats. Under any other, it is passed only where
    the items came as one, and has their type: integers, strings or objects, for example.
    """

    @property
    def takes_arrays(self) -> bool: ...


class Bound(Protocol[T]):
    """A centroid that needs the model's prepared distance. It may reject it with a `ValueError`."""

    def bind(self, distance: Distance[T], power: float, /) -> Centroid[T]: ...


class Following(Protocol[T]):
    """A centroid that holds a distance of its own, which may be the one that the model was given.

    Once the model's distance has been `Prepared`, and before ``bind``, ``follow`` gets the distance
    as it was ``given`` and as it is now. It returns the centroid to use.
    """

    def follow(self, given: Distance[T], prepared: Distance[T], /) -> Centroid[T]: ...


class Powered(Protocol):
    """A centroid that minimises the sum of ``distance ** power``; `None` if that is unknown."""

    def power_for(self, distance: Distance[Any], /) -> float | None: ...


class LeastCost(Protocol):
    """A centroid that is the member of minimum cost under the model's distance: a medoid.

    A fit then finds that member itself, with weights, and refines by swap search.
    """

    @property
    def picks_least_cost(self) -> bool: ...


def as_sequence(items: NDArray[Any]) -> Sequence[Any]:
    """Stored items as capabilities take them: a list of objects, or a 2-D array as it is."""
    return cast("Sequence[Any]", items.tolist() if items.ndim == 1 else items)
