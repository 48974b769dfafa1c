"""Fixed costs, on 1,500 × 2 points with k=6: a call, a whole process, and the first fit ever.

A plain fit has `refine="none"`. The first fit has every default, and an empty kernel cache. It is
timed on 30,000 × 64 with k=20 too, against scikit-learn's whole process. A *session* is six kinds
of fit in turn, from an empty cache. A *server* predicts rows and batches in both precisions,
from an empty cache and without `warm_up`.
"""

import os
import subprocess
import sys
import tempfile

from benchmarks import costs, datasets, vectors
from benchmarks.records import ours, peer

DATA = "import numpy; points = numpy.random.default_rng(0).normal(size={})\n"
OURS = "from kmeans import KMeansFactory; KMeansFactory.euclidean(seed=0{}).fit({}, points)"
SKLEARN = "from sklearn.cluster import KMeans; KMeans({}, random_state=0).fit(points)"
SESSION = """
from scipy.sparse import random_array
from kmeans import KMeansFactory
euclidean = KMeansFactory.euclidean(seed=0)
cosine = KMeansFactory.cosine(seed=0)
euclidean.fit(6, points[:1500, :2])
euclidean.fit(20, points)
euclidean.fit(200, points[:, :30])
euclidean.fit(20, points[:, :30].astype("float32"))
euclidean.fit(8, random_array((2000, 3000), density=0.01))
cosine.fit(20, points[:5000])
"""
SERVER = """
from kmeans import Predictor
from kmeans.distances import Euclidean
predictor = Predictor(points[:256].astype("float32"), Euclidean())
for row_count in 1, 1, 100, len(points):
    predictor.predict(points[:row_count].astype("float32"))
    predictor.predict(points[:row_count])
"""


def setup_script(code, shape=(1500, 2), cached=True):
    def execute(_):
        with tempfile.TemporaryDirectory() as cache_directory:
            variables = os.environ | ({} if cached else {"NUMBA_CACHE_DIR": cache_directory})
            command = [sys.executable, "-c", DATA.format(shape) + code]
            process = subprocess.run(command, env=variables, capture_output=True, text=True)
        if process.returncode:
            raise RuntimeError(process.stderr.strip().rpartition("\n")[2])

    return execute


def run_call_case(bench):
    matrix = datasets.load("blobs-1500x2", dtype=float)
    variants = [
        ours(vectors.setup_library, matrix, 6, refine="none"),
        ours(vectors.setup_library, matrix, 6, name="ours, with refinement"),
        peer("sklearn", vectors.setup_sklearn, matrix, 6),
    ]
    return bench.compare(variants, costs.make_sse_cost(matrix), trials=bench.get_seeds(30))


def run_process_case(bench):
    baseline = peer("sklearn", setup_script, SKLEARN.format(6)).with_changes(
        threaded=False, compiles=True
    )
    return bench.compare([ours(setup_script, OURS.format(", refine='none'", 6)), baseline])


def run_first_fit_case(bench, shape, k):
    variants = [
        ours(setup_script, OURS.format("", k), shape, cached=False),
        peer("sklearn", setup_script, SKLEARN.format(k), shape).with_changes(threaded=False),
    ]
    return bench.compare(variants, warm_up=False)


def run_session_case(bench):
    return bench.compare([ours(setup_script, SESSION, (20_000, 200), cached=False)], warm_up=False)


def run_server_case(bench):
    return bench.compare([ours(setup_script, SERVER, (20_000, 64), cached=False)], warm_up=False)


def run(bench):
    for comparison in bench.run_cases(run_call_case, {"a plain fit": ()}):
        bench.add_target("a plain fit, per call", [comparison.speedup], min, "≥", 1.5)
    for comparison in bench.run_cases(run_process_case, {"the whole process": ()}):
        bench.add_target("the whole process", [comparison.speedup], min, "≥", 1)
    first_fit_cases = {"the first fit ever": ((1500, 2), 6), "the same, wide": ((30_000, 64), 20)}
    ratios = [1 / case.speedup for case in bench.run_cases(run_first_fit_case, first_fit_cases)]
    bench.add_target("the first process ever, in times scikit-learn's", ratios, max, "≤", 2)
    for comparison in bench.run_cases(run_session_case, {"a session": ()}):
        bench.add_target("a session, whole process", [comparison.ours.seconds], max, "≤", 12, " s")
    bench.run_cases(run_server_case, {"a server": ()})
