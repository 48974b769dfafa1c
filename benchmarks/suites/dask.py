"""A `dask.array` in 8 chunks on a local cluster of two worker processes.

Default fits are compared with dask-ml's. The overhead of a pass is its time on a negligible
input. Its bytes are all the loopback traffic between two passes, heartbeats included.
"""

import contextlib
import logging
import time

import numpy as np

from benchmarks import costs, datasets, vectors
from benchmarks.records import ours, peer

SIZES = (8000, 800_000)


@contextlib.contextmanager
def setup_on_cluster(job, matrix, k):
    from distributed import Client, LocalCluster

    local = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.CRITICAL}
    with LocalCluster(n_workers=2, threads_per_worker=1, **local) as pool, Client(pool) as client:
        job(client, matrix[:4000], k, passes=2)(0)  # Workers import and compile.
        yield job(client, matrix, k)


def persist_array(matrix):
    import dask.array
    from distributed import wait

    array = dask.array.from_array(matrix, chunks=(-(-len(matrix) // 8), -1)).persist()
    wait(array)
    return array


def setup_library(client, matrix, k, passes=None):
    return vectors.setup_library(persist_array(matrix), k, passes=passes, executor=client)


def setup_dask_ml(_, matrix, k, passes=None):
    from dask_ml.cluster import KMeans

    warm_up_options = {"init_max_iter": 1} if passes else {}
    return vectors.setup_estimator(
        KMeans, persist_array(matrix), k, passes=passes, **warm_up_options
    )


def setup_traffic(client, matrix, k, passes=12):
    import psutil

    arrays = [persist_array(matrix[:rows]) for rows in SIZES]

    def measure_passes(size):
        samples = []

        def record_sample(_):
            interfaces = psutil.net_io_counters(pernic=True)
            samples.append(
                (time.perf_counter(), (interfaces.get("lo") or interfaces["lo0"]).bytes_sent)
            )

        vectors.setup_library(
            arrays[size], k, matrix[:k], passes, executor=client, on_pass=record_sample
        )(0)
        return np.median(np.diff(samples, axis=0), axis=0)

    return measure_passes


def run_fit_case(bench, shape, k):
    matrix = vectors.load(bench, shape)
    variants = [
        ours(setup_on_cluster, setup_library, matrix, k),
        peer("dask-ml", setup_on_cluster, setup_dask_ml, matrix, k).with_changes(threaded=False),
    ]
    return bench.compare(
        variants, costs.make_sse_cost(matrix), trials=bench.get_seeds(1), warm_up=False
    )


def run_pass_case(bench):
    variant = ours(setup_on_cluster, setup_traffic, datasets.load(f"noise-{max(SIZES)}x16"), 16)
    return bench.compare([variant], trials=range(len(SIZES)), warm_up=False)


def run(bench):
    for comparison in bench.run_cases(
        run_fit_case, vectors.make_cases(("blobs", 400_000, 16, "f64", 16))
    ):
        bench.add_target("speed", [comparison.speedup], min, "≥", 2)
        bench.add_target("excess cost", [comparison.excess_cost], max, "≤", 0, "%")
    for comparison in bench.run_cases(
        run_pass_case, {"12 passes over noise, 16 f32 columns, k=16": ()}
    ):
        for rows, (seconds, sent) in zip(SIZES, comparison.ours.outputs, strict=False):
            bench.add_target(f"a pass over {rows:,} items", [1e3 * seconds], max, None, None, " ms")
            bench.add_target(f"its traffic at {rows:,} items", [sent / 1e3], max, None, None, " kB")
