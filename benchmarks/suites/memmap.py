"""An 8 GB memmap of 64 float32 columns, k=16: seeding and 3 passes, without refinement.

Private memory is the whole process's anonymous pages, sampled every 5 ms. The memory column also
counts the file's pages, which the system can evict. The file is deleted afterwards.
"""

import shutil
import tempfile
import threading

import numpy as np

from benchmarks import datasets, vectors
from benchmarks.records import ours
from benchmarks.worker import read_memory

FEATURE_COUNT = 64
BLOCK_ROWS = 125_000


def setup_library(path, row_count):
    matrix = np.memmap(path, np.float32, "r", shape=(row_count, FEATURE_COUNT))
    fit = vectors.setup_library(matrix, 16, passes=3, refine="none")

    def fit_and_sample(seed):
        samples = [read_memory("RssAnon")]
        done = threading.Event()

        def sample_memory():
            while not done.wait(0.005):
                samples.append(read_memory("RssAnon"))

        threading.Thread(target=sample_memory).start()
        try:
            fit(seed)
        finally:
            done.set()
        return {"private": max(samples) / 1e9}

    return fit_and_sample


def run_case(bench, size):
    block = datasets.load(f"blobs-{BLOCK_ROWS}x{FEATURE_COUNT}")
    if shutil.disk_usage(datasets.CACHE).free < 1.1 * size:
        raise datasets.MissingDataError(f"{size / 1e9:.0f} GB of free disk in {datasets.CACHE}")
    block_count = size // block.nbytes
    with tempfile.NamedTemporaryFile(dir=datasets.CACHE) as file:
        for index in range(block_count):
            file.write((block + np.float32(index / block_count)).data)  # No two rows are equal.
        file.flush()
        bench.measure(ours(setup_library, file.name, 2 * BLOCK_ROWS))
        comparison = bench.compare(
            [ours(setup_library, file.name, block_count * BLOCK_ROWS)],
            warm_up=False,
            note=lambda measurement: f"{measurement.get_metric('private'):.2f} GB private",
        )
        bench.close_workers()
    return comparison


def run(bench):
    for comparison in bench.run_cases(run_case, {"8 GB": (8_000_000_000,)}):
        bench.add_target(
            "private memory", [comparison.ours.get_metric("private")], max, "≤", 1, " GB"
        )
