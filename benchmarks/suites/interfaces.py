"""Overhead of other interfaces over a plain array, with the same initial centers and 40 passes.

A DataFrame and a list of tuples are allowed one conversion to an array, which is timed too.
"""

import numpy as np

from benchmarks import costs, datasets, vectors
from benchmarks.records import Fit, ours

CASES = vectors.make_cases(("pixels", 273_280, 3, "f64", 64), ("noise", 50_000, 32, "f64", 64))
INTERFACES = ("scikit-learn adapter", "DataFrame", "tuples", "weights", "trim")


def setup_adapter(*args):
    from kmeans.sklearn import KMeans

    return vectors.setup_estimator(KMeans, *args)


def convert_matrix(container, matrix):
    if container == "tuples":
        return list(map(tuple, matrix.tolist()))
    import pandas

    return pandas.DataFrame(matrix).add_prefix("x")


def setup_converted(container, matrix, *args):
    return vectors.setup_library(convert_matrix(container, matrix), *args)


def setup_conversion(container, matrix):
    items = convert_matrix(container, matrix)
    return lambda _: len(np.ascontiguousarray(items))


def run_case(bench, shape, k):
    matrix = vectors.load(bench, shape)
    args = matrix, k, datasets.sample_centers(matrix, k), 40
    weights = np.random.default_rng(0).uniform(0.5, 1.5, len(matrix))
    variants = [
        ours(vectors.setup_library, *args),
        ours(setup_adapter, *args, name="scikit-learn adapter"),
        ours(vectors.setup_library, *args, weights, name="weights"),
        ours(vectors.setup_library, *args, trim=0.03, name="trim"),
    ]
    for container in ("DataFrame", "tuples"):
        variants.append(ours(setup_converted, container, *args, name=container))
        variants.append(ours(setup_conversion, container, matrix, name=f"{container} to array"))

    def compute_cost(fit, _):
        return costs.compute_sse(matrix, fit.centers) if isinstance(fit, Fit) else np.nan

    return bench.compare(variants, compute_cost)


def compute_overhead(comparison, interface):
    conversion_seconds = (
        comparison[f"{interface} to array"].seconds if f"{interface} to array" in comparison else 0
    )
    return 100 * (
        (comparison[interface].seconds - conversion_seconds) / comparison.ours.seconds - 1
    )


def run(bench):
    comparisons = bench.run_cases(run_case, CASES)
    for interface in INTERFACES:
        bench.add_target(
            f"{interface}, worst overhead",
            (compute_overhead(r, interface) for r in comparisons),
            max,
            "≤",
            15,
            "%",
        )
