"""Plot coordinates that the caller specifies: two of the items' columns, or any values."""

import datetime as dt
from collections.abc import Hashable, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from matplotlib import rc_context, rcParams
from matplotlib.axis import Axis, XAxis

from kmeans.arithmetic.selection import group_by_label
from kmeans.capabilities.traits import DistanceTraits
from kmeans.data.columns import get_type_family
from kmeans.data.dates import to_seconds
from kmeans.data.tables import ColumnType
from kmeans.data.variables import (
    CategoricalVariable,
    Columns,
    NumericVariable,
    read_item_columns,
    read_table_columns,
)
from kmeans.data.vectors import as_matrix
from kmeans.errors import escape_controls, format_value
from kmeans.plot.layout import Layout, sample_rows
from kmeans.protocols import Floats, Ints
from kmeans.results.clustering import Clustering
from kmeans.results.formatting import format_field

_MAX_TICKS = 30
_HOUR = 3600
_DAY = 86_400


class Coordinate(NamedTuple):
    """The positions of the sampled items and the centers on one axis; NaN where missing."""

    variable: NumericVariable | CategoricalVariable
    items: Floats
    centers: Floats

    @property
    def name(self) -> str:
        """The axis' label."""
        unit = " (hours)" if self._type_family in ("time", "duration") else ""
        return format_field(self.variable.name) + unit

    @property
    def _type_family(self) -> str:
        return get_type_family(type(getattr(self.variable, "example", "")))

    def format_axis(self, axis: Axis) -> None:
        """Set category or date ticks, if the variable has that type."""
        if (
            isinstance(self.variable, CategoricalVariable)
            and len(self.variable.levels) <= _MAX_TICKS
        ):
            levels = [escape_controls(str(level)) for level in self.variable.levels]
            rotation = 30 if isinstance(axis, XAxis) and len("".join(levels)) > 50 else 0
            axis.set_ticks(range(1, len(levels) + 1), levels, parse_math=False, rotation=rotation)
        elif isinstance(self.variable, NumericVariable) and self._type_family == "date":
            with rc_context({"date.converter": "concise"}):
                axis.axis_date(self.variable.timezone or dt.UTC)


def compute_column_layout(
    result: Clustering[Any], x: object, y: object, max_count: int
) -> tuple[Layout, list[Coordinate]]:
    """The layout of at most about ``max_count`` items, omitting those with a missing coordinate."""
    rng = np.random.default_rng(result.seed)
    rows = np.sort(sample_rows(result, max_count, rng))
    if y is None and not _is_name(x) and len((table := _read_columns(result, x, "x")).names) == 2:
        names = ("x", "y") if isinstance(table.names, range) else table.names
        coordinates = [
            _build_sampled_coordinate(result, table.rename_columns(names), index, rows, rng)
            for index in (0, 1)
        ]
    elif x is None or y is None:
        raise ValueError("Only one of x and y is given. Give both, or a table of two columns as x.")
    else:
        coordinates = [
            _resolve_coordinate(result, *argument, rows, rng) for argument in ((x, "x"), (y, "y"))
        ]
    points = np.transpose([coordinate.items for coordinate in coordinates])
    centers = np.transpose([coordinate.centers for coordinate in coordinates])
    kept = rng.permutation(np.flatnonzero(~np.isnan(points).any(axis=1)))
    labels = [coordinate.name for coordinate in coordinates]
    if not len(kept):
        raise ValueError(f"No item has both {labels[0]} and {labels[1]}. Choose others.")
    layout = Layout(
        rows[kept], None, points[kept], lambda _: centers, labels, has_equal_aspect=False
    )
    return layout, coordinates


def _is_name(argument: object) -> bool:
    return isinstance(argument, str | int | np.integer)


def _read_columns(result: Clustering[Any], values: object, name: str) -> Columns:
    return read_table_columns(values, len(result.labels), result._items.index, name)


def _resolve_coordinate(
    result: Clustering[Any], argument: Any, name: str, rows: Ints, rng: np.random.Generator
) -> Coordinate:
    """The axis for ``x`` or ``y``: one of the items' columns, or a value for each item."""
    if not _is_name(argument):
        table = _read_columns(result, argument, name)
        if len(table.names) != 1:
            raise ValueError(
                f"{name} has {len(table.names)} columns. Give one value for each item."
            )
        table = table.rename_columns([name] if list(table.names) in (["value"], [0]) else None)
        return _build_sampled_coordinate(result, table, 0, rows, rng)
    distance = result.predictor.distance
    columns = read_item_columns(result._get_items(rows).take_rows(rows), distance)
    index = _find_column_index(columns, argument, name)
    order = (result._items.dtypes or {}).get(columns.names[index], ColumnType()).levels
    coordinate = _build_coordinate(
        _read_variable(columns, index), result.labels[rows], len(result.sizes), rng, order
    )
    if DistanceTraits(distance).kind == "vectors":  # Other centers need not be in the items' units.
        return coordinate._replace(centers=as_matrix(result.centers)[:, index])
    return coordinate


def _find_column_index(columns: Columns, argument: Hashable, name: str) -> int:
    if argument in columns.names:
        return columns.names.index(argument)
    if isinstance(argument, int | np.integer) and 0 <= argument < len(columns.names):
        return int(argument)
    raise ValueError(
        f"{name} is {argument!r}, but the items' columns are {format_value(list(columns.names))}. "
        "Name one of those, or give a value for each item."
    )


def _read_variable(columns: Columns, index: int) -> NumericVariable | CategoricalVariable:
    variable = columns.get_variable(index)
    if variable is None:
        raise ValueError(
            f"{format_field(columns.names[index])} cannot be plotted on an axis. "
            "Give numbers, dates or categories."
        )
    return variable


def _build_sampled_coordinate(
    result: Clustering[Any], table: Columns, index: int, rows: Ints, rng: np.random.Generator
) -> Coordinate:
    coordinate = _build_coordinate(
        _read_variable(table, index), result.labels, len(result.sizes), rng
    )
    return coordinate._replace(items=coordinate.items[rows])


def _build_coordinate(
    variable: NumericVariable | CategoricalVariable,
    labels: Ints,
    k: int,
    rng: np.random.Generator,
    order: Sequence[Hashable] = (),
) -> Coordinate:
    """A variable along an axis, with each center at its items' median or most frequent category."""
    centers = np.full(k, np.nan)
    if isinstance(variable, NumericVariable):
        coordinates = _to_axis_units(variable)
        groups = group_by_label(np.where(np.isnan(coordinates), -1, labels), k)
        for label, rows in enumerate(groups):
            centers[label] = np.median(coordinates[rows]) if len(rows) else np.nan
        return Coordinate(variable, coordinates, centers)
    levels = sorted(variable.levels, key=order.index if order else _get_sort_key)
    ranks = {level: rank for rank, level in enumerate(levels, 1)}
    codes = np.array([0, *map(ranks.__getitem__, variable.levels)])[variable.codes]
    for label, rows in enumerate(group_by_label(np.where(codes > 0, labels, -1), k)):
        centers[label] = np.bincount(codes[rows]).argmax() if len(rows) else np.nan
    jitter = rng.uniform(-0.3, 0.3, len(codes))
    coordinates = np.where(codes > 0, codes + jitter, np.nan)
    centers += np.linspace(-0.25, 0.25, k) * (k > 1)  # Several may share a category.
    return Coordinate(CategoricalVariable(variable.name, codes, levels), coordinates, centers)


def _get_sort_key(level: Hashable) -> tuple[float, str]:
    return float(level) if isinstance(level, Real) else np.inf, str(level)


def _to_axis_units(variable: NumericVariable) -> Floats:
    """The values in an axis' units: Matplotlib's days for dates, and hours for times."""
    family = get_type_family(type(variable.example))
    if family == "date":
        epoch = to_seconds(np.datetime64(rcParams["date.epoch"]))
        return np.asarray(variable.values - epoch) / _DAY
    if isinstance(variable.example, dt.time) and (offset := variable.example.utcoffset()):
        return (variable.values + offset.total_seconds()) % _DAY / _HOUR
    return variable.values if family == "number" else variable.values / _HOUR
