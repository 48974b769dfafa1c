"""Markdown tables, printed row by row to show the progress of a long run."""

import inspect
import operator
from math import isnan
from typing import NamedTuple

LEGEND = """\
*Time* is of the fastest round, after a warm-up; with several seeds, it is their mean. Peers get
their fastest OpenBLAS kernels, and one thread where that is faster (not tried on slow calls).
*Memory* is the peak that a call adds to its process, excluding inputs and child processes.
*Cost* is recomputed from the centers in float64. *Ratio* is a row's time over that of the
first row of its case, so a peer's ratio above 1 means that ours is faster."""

_RELATIONS = {"≥": operator.ge, "≤": operator.le}


class Target(NamedTuple):
    """A metric and its bound. ``measured_count`` of ``expected_count`` values are available."""

    text: str
    value: float
    relation: str
    bound: float
    unit: str
    measured_count: int
    expected_count: int

    @property
    def status(self):
        if not self.measured_count:
            return "not measured"
        if self.relation is None:
            return ""
        status = "met" if _RELATIONS[self.relation](self.value, self.bound) else "**missed**"
        partial = f", on only {self.measured_count} of {self.expected_count}"
        return status + (partial if self.measured_count < self.expected_count else "")


class Table:
    """The measurements of one suite. Nothing is printed unless there is a row."""

    def __init__(self, suite, description):
        self.suite = suite
        self.has_rows = False
        self._description = inspect.cleandoc(description)
        self._case = None

    def print_row(self, case, variant, measurement, ratio=float("nan"), remark=""):
        if not self.has_rows:
            print_line(f"\n## {self.suite}\n\n{self._description}")
            _print_header("case", "contender", "time", "memory", "cost", "ratio", "notes")
            self.has_rows = True
        notes = [measurement.error, remark, "1 thread" if measurement.threads == 1 else ""]
        _print_row(
            "" if case == self._case else case,
            variant,
            _format_duration(measurement.seconds),
            _format_number(measurement.added_memory / 1e6, "z,.0f", " MB"),
            _format_number(measurement.cost, ".7g"),
            _format_number(ratio, ".2f", "×"),
            ", ".join(filter(None, notes)),
        )
        self._case = case


def print_targets(targets):
    """Print each metric with its target."""
    if targets:
        _print_header("measure", "figure", "target", "verdict")
    for target in targets:
        value = _format_number(target.value, ",.0f" if target.value >= 100 else ".3g", target.unit)
        bound = f"{target.relation} {target.bound:g}{target.unit}" if target.relation else ""
        _print_row(target.text, value, bound, target.status)


def print_line(text):
    print(text, flush=True)


def _print_header(*names):
    print_line("")
    _print_row(*names)
    _print_row(*["---"] * len(names))


def _print_row(*cells):
    print_line("| " + " | ".join(cell.replace("|", "/") for cell in cells) + " |")


def _format_number(value, format_spec, unit=""):
    return "" if isnan(value) else f"{value:{format_spec}}{unit}"


def _format_duration(seconds):
    for scale, unit in ((1e6, " µs"), (1e3, " ms")):
        if seconds * scale < 999:
            return _format_number(seconds * scale, ".3g", unit)
    return _format_number(seconds, ".2f", " s")
