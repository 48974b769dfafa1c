"""Clustering by radius, and bit vectors.

The fingerprints are 2,048-bit Morgan fingerprints of RDKit's NCI sample. Beyond its 4,991, each
further one joins halves of two. Every peer starts from its own fastest input type. The case of a
million embeddings takes minutes, so it runs only with ``--only million``.
"""

import functools
import math
import tracemalloc
from pathlib import Path

import numpy as np

from benchmarks import datasets
from benchmarks.records import Fit, ours, peer


@functools.cache
def load_fingerprints(row_count):
    from rdkit import Chem, RDConfig, rdBase
    from rdkit.Chem.rdFingerprintGenerator import GetMorganGenerator

    lines = Path(RDConfig.RDDataDir, "NCI", "first_5K.smi").read_text("utf-8").splitlines()
    with rdBase.BlockLogs():
        molecules = filter(None, [Chem.MolFromSmiles(line.split()[0]) for line in lines])
    generator = GetMorganGenerator(radius=2, fpSize=2048)
    flags = np.array([generator.GetFingerprintAsNumPy(molecule) for molecule in molecules], bool)
    pairs = np.random.default_rng(0).integers(len(flags), size=(2, row_count))
    joined = np.hstack([flags[pairs[0], :1024], flags[pairs[1], 1024:]])
    return np.vstack([flags, joined])[:row_count]


def compute_tanimoto(flags, centers):
    """The distance matrix from a float32 BLAS product."""
    left = flags.astype(np.float32)
    right = left if centers is flags else centers.astype(np.float32)
    common = left @ right.T
    union = left.sum(axis=1)[:, None] + right.sum(axis=1)
    union -= common
    common /= union
    return np.subtract(1, common, out=common)


def setup_library(flags, method, argument):
    from kmeans import KMeansFactory
    from kmeans.distances import Jaccard

    def fit(seed):
        model = KMeansFactory.medoids(Jaccard(), seed=seed)
        return Fit(getattr(model, method)(argument, flags).centers)

    return fit


def setup_leader_picker(flags, radius, uses_blas):
    from rdkit import DataStructs
    from rdkit.SimDivFilters.rdSimDivPickers import LeaderPicker

    vectors = [DataStructs.CreateFromBinaryText(row.tobytes()) for row in np.packbits(flags, 1)]

    def fit(_):
        picks = list(LeaderPicker().LazyBitVectorPick(vectors, len(vectors), radius, numThreads=0))
        if uses_blas:  # Only the items that are not leaders need a search.
            compute_tanimoto(np.delete(flags, picks, axis=0), flags[picks]).argmin(axis=1)
        else:
            leaders = [vectors[index] for index in picks]
            for index in np.delete(np.arange(len(vectors)), picks):
                np.argmax(DataStructs.BulkTanimotoSimilarity(vectors[index], leaders))
        return Fit(flags[picks])

    return fit


def setup_fasterpam(flags, k):
    from kmedoids import fasterpam

    return lambda seed: Fit(
        flags[fasterpam(compute_tanimoto(flags, flags).T, k, random_state=seed).medoids]
    )


def setup_modes(packed, k):
    from kmeans import ParallelKMeans
    from kmeans.centroids import Mode
    from kmeans.distances import Hamming

    return lambda seed: Fit(ParallelKMeans(Hamming(packed=True), Mode(), seed=seed).run(k, packed))


def setup_faiss_binary(packed, k):
    """Train an `IndexBinaryIVF` with its defaults, and label all rows."""
    import faiss

    def fit(seed):
        quantizer = faiss.IndexBinaryFlat(8 * packed.shape[1])
        index = faiss.IndexBinaryIVF(quantizer, quantizer.d, k)
        index.cp.seed = seed
        index.cp.min_points_per_centroid = 1
        index.train(packed)
        quantizer.search(packed, 1)
        return Fit(quantizer.reconstruct_n(0, k))

    return fit


def setup_deduplication(row_count):
    """Embeddings with the spectrum of MiniLM's tokens, of which a tenth are near duplicates."""
    from kmeans import KMeansFactory

    tokens = datasets.load("embeddings")
    factor = np.linalg.cholesky(np.cov(tokens.T) + 1e-9 * np.eye(384)).T.astype(np.float32)
    rng = np.random.default_rng(0)
    matrix = rng.standard_normal((row_count, 384), np.float32)
    copies = np.arange(9, row_count, 10)
    matrix[copies] = 0.2 * matrix[copies] + matrix[rng.integers(copies) // 10 * 10]
    matrix = matrix @ factor + tokens.mean(axis=0)

    def fit(_):
        tracemalloc.start()
        centers = KMeansFactory.cosine().fit_radius(0.05, matrix).center_matrix
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return {"centers": len(centers), "working MiB": (peak - centers.nbytes) >> 20}

    return fit


def setup_calls(points, radius):
    from kmeans import KMeansFactory
    from kmeans.distances import assume_metric

    def fit(_):
        model = KMeansFactory.medoids(assume_metric(math.dist), workers=1)
        result = model.fit_radius(radius, points)
        # The leader algorithm compares each item with every earlier center.
        leader_calls = int((len(points) - 1 - result.center_indices).sum())
        return {"centers": len(result.centers), "saving": leader_calls / result.distance_calls}

    return fit


def setup_points(points, radius):
    from kmeans import KMeansFactory

    return lambda _: Fit(KMeansFactory.euclidean().fit_radius(radius, points).center_matrix)


def setup_kd_tree(points, radius):
    """The leader algorithm by range queries, and then the nearest leaders."""
    from scipy.spatial import KDTree

    def fit(_):
        tree = KDTree(points, balanced_tree=False)
        is_covered = np.zeros(len(points), bool)
        leaders = []
        for index in range(len(points)):
            if not is_covered[index]:
                leaders.append(index)
                is_covered[tree.query_ball_point(points[index], radius)] = True
        KDTree(points[leaders]).query(points, workers=-1)
        return Fit(points[leaders])

    return fit


def run_points_case(bench, name, radius):
    points = datasets.load(name, bench.data_directory)
    variants = [
        ours(setup_points, points, radius),
        peer("scipy KDTree", setup_kd_tree, points, radius),
    ]
    return bench.compare(variants, lambda fit, _: len(fit.centers))


def run_leader_case(bench, row_count, radius):
    flags = load_fingerprints(row_count)
    variants = [
        ours(setup_library, flags, "fit_radius", radius),
        peer("RDKit, BLAS labels", setup_leader_picker, flags, radius, True),
        peer("RDKit, bulk labels", setup_leader_picker, flags, radius, False),
    ]
    return bench.compare(variants, lambda fit, _: len(fit.centers), stop_slow_peers=True)


def run_medoids_case(bench, k):
    flags = load_fingerprints(5000)
    return bench.compare(
        [ours(setup_library, flags, "fit", k), peer("FasterPAM", setup_fasterpam, flags, k)],
        lambda fit, _: compute_tanimoto(flags, np.array(fit.centers)).min(axis=1).sum(),
        trials=bench.get_seeds(2),
    )


def run_modes_case(bench, name, k):
    if name == "fingerprints":
        flags = load_fingerprints(5000)
    elif name == "codes":
        patches = datasets.load("patches108", bench.data_directory, rows=268_000)
        directions = np.random.default_rng(0).normal(size=(108, 256)).astype(np.float32)
        flags = (patches - patches.mean(axis=0)) @ directions > 0
    else:
        flags = datasets.load(name, bench.data_directory) > (127 if name == "mnist" else 0)
    packed = np.packbits(flags, axis=1)

    def compute_cost(fit, _):
        distances = [np.bitwise_count(packed ^ center).sum(axis=1) for center in fit.centers]
        return np.min(distances, axis=0).sum()

    variants = [ours(setup_modes, packed, k), peer("faiss", setup_faiss_binary, packed, k)]
    return bench.compare(variants, compute_cost, trials=bench.get_seeds(2))


def run_calls_case(bench, name, radius):
    points = list(map(tuple, datasets.load(name, bench.data_directory, rows=3000).tolist()))
    variants = [ours(setup_calls, points, radius)]
    return bench.compare(variants, note=lambda each: str(each.outputs[0]), warm_up=False)


def run_deduplication_case(bench, row_count):
    bench.measure(ours(setup_deduplication, 10_000))  # Compiles the kernels.
    variants = [ours(setup_deduplication, row_count)]
    return bench.compare(
        variants, note=lambda each: str(each.outputs[0]), warm_up=False, timeout=1800
    )


def run(bench):
    cases = {"calls, pendigits": ("pendigits", 55), "calls, a3": ("a3", 2000)}
    savings = (r.ours.get_metric("saving") for r in bench.run_cases(run_calls_case, cases))
    bench.add_target("leader calls over ours", savings, min, "≥", 5)
    cases = {"points, million": ("noise-1000000x2", 0.003), "points, birch1": ("birch1", 3000)}
    speedups = (r.speedup for r in bench.run_cases(run_points_case, cases))
    bench.add_target("2-D points against a k-d tree", speedups, min, "≥", 1)
    cases = {
        f"leader, {row_count:,} r={radius}": (row_count, radius)
        for row_count, radius in ((5000, 0.35), (5000, 0.65), (15_000, 0.65))
    }
    speedups = (r.speedup for r in bench.run_cases(run_leader_case, cases))
    bench.add_target("against LeaderPicker and labelling", speedups, min, "≥", 2)
    for result in bench.run_cases(run_medoids_case, {"medoids, 5,000 k=50": (50,)}):
        bench.add_target("medoids, speed", [result.speedup], min, "≥", 2)
        bench.add_target("medoids, excess cost", [result.excess_cost], max, "≤", 0.6, "%")
    cases = {
        f"modes, {name} k={k}": (name, k)
        for name, k in (
            ("fingerprints", 50),
            ("mnist", 10),
            ("mnist", 200),
            ("embeddings", 100),
            ("codes", 16),
        )
    }
    speedups = (r.speedup for r in bench.run_cases(run_modes_case, cases))
    bench.add_target("modes against faiss", speedups, min, "≥", 1)
    cases = {"deduplication, 100,000": (100_000,)}
    if "million" in bench.options.only:
        cases = {"deduplication, million": (1_000_000,)}
    results = bench.run_cases(run_deduplication_case, cases)
    memory = (r.ours.get_metric("working MiB") for r in results)
    bench.add_target("memory beyond items and centers", memory, max, "≤", 256, " MiB")
