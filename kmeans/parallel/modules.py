"""Classification of imported modules: the user's own code, or an installed library."""

import os
import sys
from functools import cache
from pathlib import Path
from types import ModuleType

_PACKAGE = __name__.partition(".")[0]
# Results of these packages depend on their arguments alone, not on per-process settings.
_STATELESS_PACKAGES = (sys.stdlib_module_names | {"numpy", _PACKAGE}) - {"decimal", "locale"}


def is_user_module(module: ModuleType | None) -> bool:
    """Return whether ``module`` is Python source outside the standard library and site-packages."""
    namespace = getattr(module, "__dict__", {})
    if namespace.get("__name__", _PACKAGE).partition(".")[0] == _PACKAGE:
        return False
    if isinstance(path := namespace.get("__file__"), str):
        return path.endswith(".py") and not _is_installed(path)
    return any(not _is_installed(directory) for directory in namespace.get("__path__", ()))


def is_stateless_module(module_name: str | None) -> bool:
    """Return whether a fresh import of ``module_name`` is known to behave like this process's."""
    return (module_name or "builtins").partition(".")[0] in _STATELESS_PACKAGES


def index_sentinels() -> dict[int, tuple[ModuleType, str]]:
    """Map the id of each module-level ``object()`` to a library module and attribute name."""
    sentinels: dict[int, tuple[ModuleType, str]] = {}
    for module_name, module in list(sys.modules.items()):
        if type(module) is not ModuleType or module_name == "__main__" or is_user_module(module):
            continue
        for name, value in list(vars(module).items()):
            if type(value) is object:
                sentinels.setdefault(id(value), (module, name))
    return sentinels


@cache
def _is_installed(path: str) -> bool:
    if {"site-packages", "dist-packages"}.intersection(Path(path).parts):
        return True
    return Path(path).is_relative_to(Path(os.__file__).parent)
