"""Identifying latitude and longitude by field name."""

import re
from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from kmeans.data.records import get_field_names, read_columns

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_LATITUDE = {"lat", "latitude"}
_LONGITUDE = {"lon", "lng", "long", "longitude"}


class SwappedColumns(tuple[Hashable, ...]):
    """The (latitude, longitude) column names of a table that had longitude first."""


@lru_cache(maxsize=64)
def order_coordinate_names(names: tuple[Hashable, ...]) -> tuple[Hashable, ...] | None:
    """Two names in the order (latitude, longitude); `None` if the names are ambiguous."""
    if len(names) != 2:
        return None
    first, second = ({word.lower() for word in _WORD.findall(str(name))} for name in names)
    if not (first | second) & (_LATITUDE | _LONGITUDE):
        # Names without word boundaries, such as INTPTLAT. A shared prefix or suffix cancels out.
        first_name, second_name = (str(name).lower().replace("lng", "lon") for name in names)
        excess = [first_name.count(part) - second_name.count(part) for part in ("lat", "lon")]
        return {(1, -1): names, (-1, 1): names[::-1]}.get((excess[0], excess[1]))
    if first & second & _LATITUDE:
        return None
    if first & _LONGITUDE or second & _LATITUDE:
        return names[::-1]
    return names if first & _LATITUDE or second & _LONGITUDE else None


def to_coordinate_pairs(points: Sequence[Any]) -> Sequence[Any]:
    """Convert each record with two named coordinates to a (latitude, longitude) pair."""
    is_matrix = isinstance(points, np.ndarray) and points.ndim == 2
    if is_matrix or set(map(type, points)) <= {tuple, list, np.ndarray}:
        return points
    return [_as_pair(point) for point in points]


def _as_pair(point: object) -> object:
    names = order_coordinate_names(get_field_names(point) or ())
    return point if names is None else [column[0] for column in read_columns([point], names, ())]
