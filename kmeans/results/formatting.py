"""Formatting traits, counts and fractions as text, for profiles and plots."""

import datetime as dt
from collections.abc import Hashable
from math import floor, log10

import numpy as np

from kmeans.errors import escape_controls, format_value
from kmeans.results.notebook import format_cell
from kmeans.results.traits import Trait

_MAX_NAME_WIDTH = 32
_MAX_ITEM_WIDTH = 93
_MIN_NOTABLE_STRENGTH = 0.05  # A weaker trait gets no extra digits.


def format_trait(trait: Trait) -> tuple[str, str]:
    """A trait as a statement and its supporting statistics."""
    value = trait.value
    if trait.statistic == "representative":
        item = format_value(value) if isinstance(value, str) else format_cell(value)
        return f"like {truncate_text(item, _MAX_ITEM_WIDTH)}", ""
    name = format_field(trait.field)
    cluster_text, overall_text = format_values(trait)
    evidence = f"{cluster_text}, against {overall_text} overall"
    if trait.statistic in ("share", "missing"):
        category = "missing" if trait.statistic == "missing" else truncate_text(str(trait.category))
        if cluster_text == "100%":
            frequency = "always"
        elif trait.strength > 0:
            frequency = "more often"
        else:
            frequency = "less often" if value else "never"
        return f"{name} is {frequency} {category}", evidence
    if trait.statistic == "term":
        return name, f"mean {evidence}"
    is_time = isinstance(value, dt.date | dt.time)
    comparatives = ("earlier", "later") if is_time else ("lower", "higher")
    is_greater = bool(np.array(value) > np.array(trait.overall))
    return f"{name} is {comparatives[is_greater]}", f"{trait.statistic} {evidence}"


def format_values(trait: Trait) -> tuple[str, str]:
    """A trait's cluster and overall values, with enough digits to show their difference."""
    value = trait.value
    overall = trait.overall
    is_notable = abs(trait.strength) > _MIN_NOTABLE_STRENGTH
    if isinstance(value, float) and isinstance(overall, float):
        if trait.statistic in ("share", "missing"):
            return format_percent(value), format_percent(overall)
        return _format_numbers(value, overall, is_notable)
    if isinstance(value, dt.datetime) and isinstance(overall, dt.datetime):
        needs_time = is_notable and abs(value - overall).days < 2
        date_format = "%Y-%m-%d %H:%M:%S" if needs_time else "%Y-%m-%d"
        return f"{value:{date_format}}", f"{overall:{date_format}}"
    # Times and durations: in whole seconds, unless that hides the difference.
    cluster_text, overall_text = (str(time).partition(".")[0] for time in (value, overall))
    if is_notable and cluster_text == overall_text:
        return str(value), str(overall)
    return cluster_text, overall_text


def _format_numbers(value: float, overall: float, must_differ: bool) -> tuple[str, str]:
    """Both to three digits, or to as many more as it takes if they ``must_differ``."""
    magnitude = max(abs(value), abs(overall))
    difference = abs(value - overall)
    if not 1e-5 < magnitude < 1e15:
        return f"{value:.3g}", f"{overall:.3g}"
    decimals = max(0, 2 - floor(log10(magnitude)))
    if difference and must_differ:
        decimals = max(decimals, min(-floor(log10(difference)), 9))
    # Adding 0 turns -0.0 into 0.0.
    return (
        f"{round(value, decimals) + 0:,.{decimals}f}",
        f"{round(overall, decimals) + 0:,.{decimals}f}",
    )


def format_field(field: Hashable) -> str:
    """The display name of a field, which may have only an index."""
    return f"column {field}" if isinstance(field, int) else truncate_text(str(field))


def format_count(count: int, noun: str) -> str:
    """A count with its noun, as in ``1,200 items``."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_percent(fraction: float) -> str:
    """A fraction as a percentage. Only 0 is shown as 0%, and only 1 as 100%."""
    fraction = round(float(fraction), 12)  # Removes differences due to the order of summation.
    if 0 < fraction < 0.01:
        return f"{100 * fraction:.1g}%" if fraction >= 1e-4 else "<0.01%"
    return ">99%" if 0.99 < fraction < 1 else f"{fraction:.0%}"


def truncate_text(text: str, max_length: int = _MAX_NAME_WIDTH) -> str:
    """The text on one line, with control characters escaped, cut to ``max_length``."""
    text = escape_controls(" ".join(text.split()))
    return text if len(text) <= max_length else text[: max_length - 1] + "…"
