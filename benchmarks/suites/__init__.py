"""One module a suite. Its docstring heads its table, and ``run(bench)`` does the rest."""

SUITES = (
    "lloyd",
    "default",
    "superkmeans",
    "seeding",
    "inference",
    "startup",
    "interfaces",
    "objects",
    "parallel",
    "cores",
    "medoids",
    "pairs",
    "quality",
    "sparse",
    "scaling",
    "stream",
    "dask",
    "limits",
    "memmap",
)
