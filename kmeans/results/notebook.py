"""The HTML tables of results in a notebook. Every cell is escaped."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from html import escape
from typing import Any

import numpy as np

from kmeans.errors import escape_controls, format_value

_MAX_ROWS = 50
_MAX_FIELDS = 8
_MAX_CELL_WIDTH = 80

# Notebooks typeset whatever lies between dollar signs, except within these classes.
_NO_MATHJAX = "tex2jax_ignore mathjax_ignore"


def render_scores_table(
    caption: str, scores: Mapping[int, Mapping[str, float]], chosen: int
) -> str:
    """A row of scores for each k, with the chosen one in bold."""
    ks = list(scores)
    first = max(0, min(ks.index(chosen) - _MAX_ROWS // 2, len(ks) - _MAX_ROWS))
    rows = [
        _render_row([k, *scores[k].values()], bold=k == chosen)
        for k in ks[first : first + _MAX_ROWS]
    ]
    return _render_table(caption, ["k", *scores[chosen]], rows, len(ks))


def render_centers_table(
    caption: str,
    centers: Sequence[object],
    columns: Sequence[Hashable] | None,
    metrics: Mapping[str, Iterable[object]],
) -> str:
    """A row for each center, with its value of each metric and then its fields."""
    names, fields = _extract_fields(centers[:_MAX_ROWS], columns)
    numbers = zip(range(len(centers)), *metrics.values(), strict=True)
    rows = [_render_row([*row, *center]) for row, center in zip(numbers, fields, strict=False)]
    return _render_table(caption, ["cluster", *metrics, *names], rows, len(centers))


def render_metrics_table(caption: str, metrics: Mapping[str, Iterable[object]]) -> str:
    """A row for each cluster, with its value of each metric."""
    records = list(enumerate(zip(*metrics.values(), strict=True)))
    rows = [_render_row([label, *numbers]) for label, numbers in records[:_MAX_ROWS]]
    return _render_table(caption, ["cluster", *metrics], rows, len(records))


def render_profile_table(
    summary: Mapping[str, Sequence[Sequence[str]]], notes: Sequence[str]
) -> str:
    """Each cluster's heading, and under it a row for each of its traits."""
    left = 'style="text-align: left"'
    rows = []
    for heading, traits in summary.items():
        rows.append(f'<tr><th colspan="2" {left}>{escape(heading)}</th></tr>')
        for trait in traits:
            rows.append(f"<tr>{''.join(f'<td {left}>{escape(text)}</td>' for text in trait)}</tr>")
    footer = "".join(f"<p>{escape(note)}</p>" for note in notes)
    return f'<div class="{_NO_MATHJAX}"><table><tbody>{"".join(rows)}</tbody></table>{footer}</div>'


def _extract_fields(
    centers: Sequence[Any], columns: Sequence[Hashable] | None
) -> tuple[list[object], list[list[object]]]:
    """The names of the centers' first few fields, and their values; or else whole centers."""
    names: list[object]
    if centers and all(isinstance(center, Mapping) for center in centers):
        names = list(dict.fromkeys(name for center in centers for name in center))
        values = [[center.get(name, "") for name in names[:_MAX_FIELDS]] for center in centers]
    elif columns and all(getattr(center, "shape", ()) == (len(columns),) for center in centers):
        names = list(columns)
        values = [list(center[:_MAX_FIELDS]) for center in centers]
    else:
        return ["center"], [[center] for center in centers]
    ellipsis = ["…"] if len(names) > _MAX_FIELDS else []
    return [*names[:_MAX_FIELDS], *ellipsis], [[*row, *ellipsis] for row in values]


def _render_table(
    caption: str, header: Sequence[object], rows: Sequence[str], row_count: int
) -> str:
    footer = f"<p>{len(rows)} of {row_count:,} rows are shown.</p>" if row_count > len(rows) else ""
    return (
        f'<div class="{_NO_MATHJAX}"><p><code>{escape(caption)}</code></p>'
        f"<table><thead>{_render_row(header, 'th')}</thead><tbody>{''.join(rows)}</tbody></table>"
        f"{footer}</div>"
    )


def _render_row(values: Iterable[object], tag: str = "td", bold: bool = False) -> str:
    cells = "".join(
        f"<{tag}>{escape(escape_controls(format_cell(value)))}</{tag}>" for value in values
    )
    return f'<tr style="font-weight: bold">{cells}</tr>' if bold else f"<tr>{cells}</tr>"


def format_cell(value: object) -> str:
    """A short string for any value."""
    if isinstance(value, str):
        return value if len(value) <= _MAX_CELL_WIDTH else value[: _MAX_CELL_WIDTH - 1] + "…"
    if isinstance(value, float | np.floating):
        return f"{value:.6g}"
    if isinstance(value, np.ndarray) and value.ndim == 1:
        ellipsis = [f"… {len(value):,} in all"] if len(value) > _MAX_FIELDS else []
        return f"[{', '.join([*map(format_cell, value[:_MAX_FIELDS]), *ellipsis])}]"
    return str(value) if isinstance(value, np.generic) else format_value(value)
