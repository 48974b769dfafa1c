"""Aligning per-item values, such as weights, with the items by their pandas index."""

from typing import Any

from kmeans.data.items import materialize_array
from kmeans.errors import format_value


def get_pandas_index(values: Any) -> Any:
    """The row labels of a Series or DataFrame, of pandas or Dask; `None` for anything else."""
    return getattr(values, "index", None) if hasattr(type(values), "loc") else None


def align_by_index(values: Any, index: Any, name: str) -> Any:
    """The values in the order of the items' ``index``. Unchanged unless both have an index.

    ``index`` may be a list of implied labels, such as those of a distance matrix's rows. Then
    values whose own index is unrelated to them keep their order.
    """
    if index is None or get_pandas_index(values) is None:
        return values
    values = materialize_array(values)
    if isinstance(index, list):
        # Labels are compared as text, since a CSV header turns numbers into text.
        values = values.set_axis([*map(str, values.index)])
        index = type(values.index)([*map(str, index)])
        is_present = index.isin(values.index)
        is_default = list(values.index) == [*map(str, range(len(values)))]
        if not (is_present.all() if is_default else is_present.any()):
            return values
        if is_default and not index.equals(values.index):
            raise ValueError(
                f"The index of {name} may hold positions or the labels {format_value(list(index))}"
                f". Pass {name}.to_numpy(), in the order of those labels."
            )
    index = materialize_array(index)
    if values.index.equals(index):
        return values
    if not values.index.is_unique:
        label = _format_first(values.index, values.index.duplicated())
        problem = f"has the label {label} twice"
    elif not index.is_unique and len(index) == len(values):
        problem = f"differs from theirs, which has {_format_first(index, index.duplicated())} twice"
    elif ((rows := values.index.get_indexer(index)) < 0).any():
        problem = f"lacks the label {_format_first(index, rows < 0)}"
    else:
        return values.iloc[rows]
    raise ValueError(
        f"{name} is matched to the items by index, but its index {problem}. Give it the index of "
        f"the items, or pass {name}.to_numpy() to match by position."
    )


def _format_first(index: Any, mask: object) -> str:
    return format_value(index[mask].tolist()[0])
