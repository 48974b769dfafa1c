"""Task execution in this process, on threads, on processes or on Dask. Independent of k-means."""

from kmeans.parallel.runner import SERIAL, Runner
from kmeans.parallel.workers import Workers, validate_worker_options

__all__ = ["SERIAL", "Runner", "Workers", "validate_worker_options"]
