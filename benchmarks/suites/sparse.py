"""Sparse rows like TF-IDF: 100,000 × 50,000 at 0.1% density, from 50 topics, with k=50."""

import functools

import numpy as np

from benchmarks import costs, vectors
from benchmarks.records import ours, peer

K = 50


@functools.cache
def generate_documents(row_count, feature_count=50_000, length=60):
    """Half of each row's words follow its topic's Zipf law, and half a law that all share."""
    from scipy.sparse import csr_matrix
    from sklearn.feature_extraction.text import TfidfTransformer

    rng = np.random.default_rng(0)
    words = (feature_count ** rng.random((row_count, length))).astype(np.int32)
    shifts = rng.integers(feature_count, size=K)[rng.integers(K, size=(row_count, 1))]
    words[:, ::2] = (words[:, ::2] + shifts) % feature_count
    entries = np.ones(words.size), words.ravel(), np.arange(row_count + 1) * length
    counts = csr_matrix(entries, shape=(row_count, feature_count))
    counts.sum_duplicates()
    return TfidfTransformer().fit_transform(counts)


def run_case(bench, row_count, use_fixed_init):
    matrix = generate_documents(row_count)
    args = (matrix, K, matrix[:K].toarray(), 15) if use_fixed_init else (matrix, K)
    bench.measure(ours(vectors.setup_library, matrix[:5000], *args[1:]))
    variants = [ours(vectors.setup_library, *args), peer("sklearn", vectors.setup_sklearn, *args)]
    return bench.compare(
        variants, costs.make_sse_cost(matrix), trials=bench.get_seeds(1), warm_up=False
    )


def run(bench):
    cases = {"same start, up to 15 passes": (100_000, True), "default fit": (100_000, False)}
    for name, args in cases.items():
        bench.add_target(
            name, (r.speedup for r in bench.run_cases(run_case, {name: args})), min, "≥", 2
        )
