"""Messages about the kernel cache. This module uses none of numba's private API."""

import logging
from functools import cache

import numba


@cache
def report_uncached(reason: str) -> None:
    """Log, once per reason, that kernels are compiled in every process."""
    logging.getLogger("kmeans").warning(
        "The kernel cache is unavailable with numba %s (%s). Results are unaffected, but each "
        "process compiles its kernels again.",
        numba.__version__,
        reason,
    )
