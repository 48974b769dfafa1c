"""The errors and warnings that the library raises, and the helpers that format them."""

import importlib
import inspect
import re
import reprlib
import warnings
from types import ModuleType

_SHORT_REPR = reprlib.Repr()
_SHORT_REPR.maxstring = 80
_SHORT_REPR.maxother = 80
# C0 and C1 controls, line separators, bidirectional overrides and lone surrogates.
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class BadItemError(ValueError):
    """One item cannot be clustered. The message reads ``items[row] problem``."""

    def __init__(self, row: int, problem: str, where: str = "items") -> None:
        super().__init__(row, problem, where)
        self.row = row
        self.problem = problem
        self.where = where

    def __str__(self) -> str:
        return f"{self.where}[{self.row}] {self.problem}"


class FunctionError(ValueError):
    """A distance or centroid raised (see ``__cause__``) or returned an invalid value."""


class CacheError(ValueError):
    """The file of a `cached` distance is corrupt, or a function or an item has no identity."""


class InfeasibleError(ValueError):
    """No assignment was found that satisfies the constraints."""


class WorkerError(RuntimeError):
    """Work could not be sent to the workers, or they terminated repeatedly."""


class FewerClustersWarning(UserWarning):
    """Fewer than k centers leave every item at distance 0, so the result has only those."""


def relocate_error(error: BadItemError, where: str) -> BadItemError:
    """A copy of the error for the argument ``where``."""
    return BadItemError(error.row, error.problem, where)


def escape_controls(text: str) -> str:
    """The text with each control character written as in a Python string literal."""
    return _CONTROLS.sub(lambda match: repr(match[0])[1:-1], text)


def format_value(value: object) -> str:
    """A one-line ``repr`` that is short enough for an error message."""
    return escape_controls(" ".join(_SHORT_REPR.repr(value).split()))


def warn(warning: Warning) -> None:
    """Issue a warning that is attributed to the first stack frame outside this package."""
    frame = inspect.currentframe()
    stack_level = 1
    internal_prefixes = (f"{__package__}.", "contextlib")
    while frame is not None and frame.f_globals.get("__name__", "").startswith(internal_prefixes):
        frame = frame.f_back
        stack_level += 1
    warnings.warn(warning, stacklevel=stack_level)


def get_name(function: object) -> str:
    """A function's name, or the `format_value` form of a callable object."""
    name = getattr(function, "__name__", None)
    return escape_controls(str(name)) if name else format_value(function)


def import_optional(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or raise an `ImportError` with the install command."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs {module.partition('.')[0]}, from the extra '{extra}' of parallel-kmeans. "
            f'In a clone of the project, run: pip install ".[{extra}]"'
        ) from error
