"""The members of each cluster: its items, its center and its representatives."""

import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice, takewhile
from typing import Any, Generic, cast

import numpy as np

from kmeans.arithmetic.selection import group_by_label
from kmeans.capabilities.traits import DistanceTraits
from kmeans.data.alignment import align_by_index
from kmeans.data.arguments import check_integer, limit_length
from kmeans.data.items import Items, to_object_array
from kmeans.data.reading import read_row_list
from kmeans.data.tensors import is_tensor, to_host, to_tensor
from kmeans.protocols import Floats, Ints, R, T
from kmeans.results.fingerprint import ModificationDetector
from kmeans.results.history import make_read_only, to_center_list
from kmeans.results.predictor import Predictor

_GROWTH_FACTOR = 4  # Of the candidate count, in each round that does not decide the ranking.


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LabeledItems(Generic[T]):
    """The base class of `Clustering` that looks up items by label.

    That class declares ``labels`` and ``distances``: mypy ignores inherited fields' descriptors.
    """

    predictor: Predictor[T]
    weights: Floats | None
    _items: Items
    _detector: ModificationDetector | None = None  # `None` means to create it.

    @cached_property
    def indices(self) -> list[Ints]:
        """Each cluster's items, as ascending indices."""
        return [make_read_only(rows) for rows in group_by_label(self._labels, len(self.sizes))]

    @cached_property
    def clusters(self) -> list[list[T]]:
        """Each cluster's items: the caller's own objects, in input order."""
        return list(map(self._export_items, _fetch_groups(self._get_items(), self.indices)))

    @cached_property
    def outliers(self) -> list[T]:
        """The items with label -1, in input order."""
        return self._export_items(self._get_items().get_items(np.flatnonzero(self._labels < 0)))

    @cached_property
    def sizes(self) -> Ints:
        """How many items each cluster has."""
        return make_read_only(
            np.bincount(self._labels + 1, minlength=len(self.predictor._centers) + 1)[1:]
        )

    @cached_property
    def center_indices(self) -> Ints | None:
        """The index of each center among the items, or `None` if some center is not an item."""
        if DistanceTraits(self.predictor.distance).kind == "sites":  # A site's index is not a row.
            return None
        centers = to_center_list(self.predictor._centers)
        matches = map(partial(_find_center_row, self._get_items()), centers, self.indices)
        rows = list(takewhile(lambda row: row is not None, matches))  # A miss scans every item.
        return make_read_only(np.array(rows)) if len(rows) == len(self.indices) else None

    def take(self, positions: Iterable[int]) -> list[T]:
        """The items at some indices: the caller's own objects, in the order asked for."""
        rows = np.fromiter(
            map(partial(_check_index, len(self._labels)), to_host(positions)), np.intp
        )
        return self._export_items(self._get_items(rows).get_items(rows))

    def representatives(self, n: int = 3) -> list[list[T]]:
        """Each cluster's n items nearest to its center, nearest first.

        Items of weight zero are left out, and missing values do not make an item count as nearer.
        """
        n = check_integer("n", n, 1)
        items = self._get_items()
        groups = self.indices
        if self.weights is not None:
            groups = [rows[self.weights[rows] > 0] for rows in groups]
        predictor = self.predictor._with_device(None)
        nearest = _find_nearest_members(items, groups, self._distances, predictor, n)
        return list(map(self._export_items, _fetch_groups(items, nearest)))

    def group(self, others: Iterable[R]) -> list[list[R]]:
        """Split a sequence that runs parallel to the items, such as their names, by label.

        A pandas Series or DataFrame is matched to pandas items by index.
        """
        others = limit_length(others, len(self._labels), "others")
        values = read_row_list(align_by_index(others, self._items.index, "others"), "others")
        if len(values) != len(self._labels):
            raise ValueError(
                f"group got {len(values)} values, but there are {len(self._labels)} items. "
                "Give one for each."
            )
        return [[values[row] for row in rows.tolist()] for rows in self.indices]

    @property
    def _device(self) -> str | None:
        return self._items.tensor_device

    @property
    def _labels(self) -> Ints:
        return cast("Ints", vars(self)["labels"])

    @property
    def _distances(self) -> Floats:
        return cast("Floats", vars(self)["distances"])

    def _export_items(self, items: list[T]) -> list[T]:
        """Items that were read as arrays from a tensor, as tensors again."""
        if self._device is None or not items or is_tensor(items[0]):
            return items
        return list(to_tensor(np.array(items), self._device))

    def _get_items(self, rows: Ints | None = None) -> Items:
        """The items, or an error if they differ from those fitted. ``rows`` limits the check."""
        if self._detector and self._detector.is_modified(rows):
            raise ValueError(
                "items was modified in place after the fit, so the labels do not describe it. A "
                "result references the items without copying them. Fit on a copy, or call "
                "result.assign(items) to label the modified items."
            )
        return self._items


def _check_index(item_count: int, position: int) -> int:
    """An index of `Clustering.take` as an integer, or an error if it is out of range."""
    index = operator.index(position)
    if not -item_count <= index < item_count:
        raise IndexError(f"positions has {index}, but there are only {item_count} items.")
    return index


def _fetch_groups(items: Items, groups: list[Ints]) -> list[list[Any]]:
    """The items of each group of rows, in one fetch, which is expensive for a Dask collection."""
    fetched = iter(items.get_items(np.concatenate(groups)))
    return [list(islice(fetched, len(rows))) for rows in groups]


def _find_center_row(items: Items, center: object, member_rows: Ints) -> int | None:
    """`Items.find_row`, also for a center that `copy_views` has copied from a member."""
    row = items.find_row(center, member_rows)
    if row is None and isinstance(center, np.ndarray | np.void) and not center.flags.writeable:
        values = items.values
        if isinstance(values, np.ndarray) and values.ndim == 1:
            content = center.tobytes()
            equal = (
                int(row) for row in member_rows if np.asarray(values[row]).tobytes() == content
            )
            return next(equal, None)
    return row


def _find_nearest_members(
    items: Items, groups: Sequence[Ints], distances: Floats, predictor: Predictor[Any], n: int
) -> list[Ints]:
    """The n rows of each group that are nearest to its center, nearest first.

    A distance that skips missing values puts an almost empty item near to anything. So an item
    counts as no nearer than it would be as a medoid, which is penalized for missing values.
    """
    ranked = [rows[distances[rows].argsort(kind="stable")] for rows in groups]
    chosen = [rows[:n] for rows in ranked]
    centers = predictor.centers
    create_variant = DistanceTraits(predictor.distance).for_medoids
    candidate_count = n
    pending = {label: rows for label, rows in enumerate(ranked) if len(rows)}
    while create_variant and pending:
        # All the clusters' candidates at once, since a fetch may be costly.
        fetched = items.get_items(
            np.concatenate([rows[:candidate_count] for rows in pending.values()])
        )
        variant = create_variant(fetched)
        if variant is None:
            break
        start = 0
        for label, rows in list(pending.items()):
            candidates = fetched[start : start + min(candidate_count, len(rows))]
            start += len(candidates)
            penalized = Predictor(candidates, variant).transform(
                to_object_array([centers[label]]), workers=1
            )
            scores = np.maximum(penalized[0], distances[rows[:candidate_count]])
            best = scores.argsort(kind="stable")[:n]
            chosen[label] = rows[best]
            # The penalty is non-negative, so no later row scores below its plain distance.
            if candidate_count >= len(rows) or scores[best[-1]] <= distances[rows[candidate_count]]:
                del pending[label]
        candidate_count *= _GROWTH_FACTOR
    return chosen
