"""Upgrades of stored predictors and estimators. No other module knows the earlier formats.

Format 1 is that of release 0.1.0, and format 2 that of release 0.2.0. A loaded object may be
stored again, so this module's path and class names must not change.
"""

import sys
from collections.abc import Hashable, Sequence
from dataclasses import replace
from types import ModuleType, SimpleNamespace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from kmeans.algorithms.sketch import Sketch
from kmeans.capabilities.objective import Objective
from kmeans.capabilities.traits import DistanceTraits
from kmeans.data.items import Items
from kmeans.data.reading import read_items
from kmeans.distances import Euclidean, Haversine
from kmeans.distances.norms import as_float64_matrix
from kmeans.protocols import Distance, Floats

S = TypeVar("S")

FORMAT = 3
"""The format of new predictors."""

# The classes that a format 2 estimator names after partial_fit. They load as plain attributes.
_REMOVED_CLASSES = {"kmeans.engine.sketch": "Sketch", "kmeans.fitting.streaming": "Stream"}
_RENAMED_ATTRIBUTES = {
    "_loads": "_cluster_weights",
    "_count": "_item_count",
    "_size": "_target_size",
}


class PositionalHaversine(Haversine):
    """The `Haversine` of format 1, which reads coordinates by position even if they have names."""

    def encode(self, items: Sequence[Any], /) -> Floats:
        return super().encode(list(as_float64_matrix(items)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Haversine)

    __hash__ = Haversine.__hash__


def upgrade_predictor(state: dict[str, Any]) -> dict[str, Any]:
    """The state of a stored `Predictor`, for this release. Format 1 keeps its way of reading."""
    if state["format"] > FORMAT:
        raise ValueError(
            f"This Predictor is stored in format {state['format']}, but this release reads up to "
            f"{FORMAT}. Upgrade parallel-kmeans."
        )
    reader = read_format_1_items if state["format"] == 1 else read_items
    return state | {"distance": _upgrade_distance(state["distance"]), "reader": reader}


def read_format_1_items(
    items: object,
    distance: object,
    columns: Sequence[Hashable] | None,
    *,
    like: NDArray[Any] | None,
) -> Items:
    """`read_items` as in format 1, so that a stored predictor's distances do not change."""
    if DistanceTraits(distance).kind == "places":  # Names did not identify the coordinates.
        distance = Euclidean()
    result = read_items(items, distance, columns, like=like)
    has_float_centers = like is not None and np.asarray(like[0]).dtype.kind == "f"
    values = result.values
    if (
        has_float_centers
        and result.columns
        and isinstance(values, np.ndarray)
        and values.dtype.kind in "iu"
    ):
        return replace(result, values=values.astype(np.float64))  # The centers were rounded so.
    return result


def register_removed_modules() -> None:
    """Let `pickle` find the classes that a format 2 estimator names."""
    for module_name, class_name in _REMOVED_CLASSES.items():
        module = sys.modules[module_name] = ModuleType(module_name)
        setattr(module, class_name, SimpleNamespace)


def upgrade_estimator(state: dict[str, Any], stream_class: type[object]) -> dict[str, Any]:
    """The attributes of a stored estimator, for this release."""
    defaults = {"trim": 0.0} | dict.fromkeys(["min_size", "max_size", "train_size", "device"])
    state = defaults | _rename_attributes(state)
    if "distance_" not in state:  # It is not fitted.
        return state
    state["distance_"] = _upgrade_distance(state["distance_"])
    if "n_steps_" not in state:  # Format 1 has no partial_fit, and stores no weights.
        sizes = np.bincount(state["labels_"], minlength=len(state["cluster_centers_"]))
        state |= {"n_steps_": 0, "_stream": None, "_cluster_weights": sizes.astype(float)}
    if isinstance(state["_stream"], SimpleNamespace):
        stream = vars(state["_stream"])
        distance, _, power = stream.pop("_pair")
        stream["_objective"] = Objective(distance, stream["_centroid"], power)
        stream["_sketch"] = _create_object(Sketch, vars(stream["_sketch"]))
        state["_stream"] = _create_object(stream_class, stream)
    return state


def _upgrade_distance(distance: Distance[Any]) -> Distance[Any]:
    """Upgrade a built-in distance, also in a wrapper. A format 1 `Haversine` has no attributes."""
    if type(distance) is Haversine and not vars(distance):
        return PositionalHaversine()
    if type(distance).__module__.startswith("kmeans."):
        attributes = vars(distance)
        if "is_cheap" in attributes:
            attributes["_is_cheap"] = attributes.pop("is_cheap")
        if "distance" in attributes:
            attributes["distance"] = _upgrade_distance(attributes["distance"])
    return distance


def _rename_attributes(attributes: dict[str, Any]) -> dict[str, Any]:
    return {_RENAMED_ATTRIBUTES.get(name, name): value for name, value in attributes.items()}


def _create_object(cls: type[S], attributes: dict[str, Any]) -> S:
    instance = object.__new__(cls)
    vars(instance).update(_rename_attributes(attributes))
    return instance
