"""k-medoids with an expensive distance: cost against the number of distance calls.

Each distance matrix is precomputed, so times exclude the distance. Compare the calls, which are in
units of n·k. FasterPAM needs every pair, once if the distance is symmetric. BanditPAM accepts no
custom distance, so it runs only where it has the same one built in.
"""

from difflib import SequenceMatcher
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np

from benchmarks import datasets
from benchmarks.records import Measurement, ours, peer


class MedoidResult(NamedTuple):
    medoids: list
    calls: int


def load_pen_digits(data_directory, n):
    return datasets.load("pendigits", data_directory, rows=n)


def build_scipy_matrix(data_directory, n, metric):
    from scipy.spatial.distance import cdist

    return cdist(load_pen_digits(data_directory, n), load_pen_digits(data_directory, n), metric)


def build_frechet_matrix(data_directory, n):
    import shapely

    strokes = shapely.linestrings(load_pen_digits(data_directory, n).reshape(n, -1, 2))
    return shapely.frechet_distance(strokes[:, None], strokes)


def build_tanimoto_matrix(_, n):
    from rdkit import Chem, DataStructs, RDConfig, rdBase
    from rdkit.Chem.rdFingerprintGenerator import GetMorganGenerator

    lines = Path(RDConfig.RDDataDir, "NCI", "first_5K.smi").read_text().splitlines()
    with rdBase.BlockLogs():
        molecules = [m for line in lines if (m := Chem.MolFromSmiles(line.split()[0]))][:n]
    fingerprints = GetMorganGenerator(radius=2).GetFingerprints(molecules)
    return 1 - np.array(
        [
            DataStructs.BulkTanimotoSimilarity(fingerprint, fingerprints)
            for fingerprint in fingerprints
        ]
    )


def build_difflib_matrix(data_directory, n):
    words = (
        np.random.default_rng(0)
        .choice(datasets.load_words(data_directory), n, replace=False)
        .tolist()
    )
    return 1 - np.array([[SequenceMatcher(None, a, b).ratio() for b in words] for a in words])


def setup_library(matrix, k, is_symmetric):
    from kmeans import KMeansFactory, distances

    def lookup(item, center):
        return matrix.item(item, center)

    distance = distances.assume_symmetric(lookup) if is_symmetric else lookup

    def fit(seed):
        result = KMeansFactory.medoids(distance, seed=seed, workers=1).fit(k, range(len(matrix)))
        return MedoidResult(result.centers, result.distance_calls)

    return fit


def setup_fasterpam(matrix, k, is_symmetric):
    import kmedoids

    pairs = len(matrix) * (len(matrix) - 1) // (2 if is_symmetric else 1)
    return lambda seed: MedoidResult(
        kmedoids.fasterpam(matrix, k, random_state=seed).medoids, pairs
    )


def setup_onebatchpam(matrix, k):
    from onebatch import OneBatchPAM

    def fit(seed):
        call_counts = []

        def lookup(centers, items, _):
            call_counts.append(len(centers) * len(items))
            return matrix.T[centers.astype(int), items.astype(int).T]

        model = OneBatchPAM(k, distance=lookup, random_state=seed)
        model.fit(np.arange(len(matrix), dtype=np.float32)[:, None])
        return MedoidResult(model.medoid_indices_, sum(call_counts))

    return fit


def setup_banditpam(vectors, k):
    from banditpam import KMedoids

    def fit(seed):
        model = KMedoids(k, parallelize=False)
        model.seed = seed
        model.fit(vectors, "L1")
        return MedoidResult(model.medoids, model.getDistanceComputations(True) - model.cache_hits)

    return fit


def run_case(bench, k, build_matrix, n, *options):
    matrix = build_matrix(bench.data_directory, n, *options)
    is_symmetric = np.array_equal(matrix, matrix.T)
    baselines = {
        "kmedoids": peer("FasterPAM", setup_fasterpam, matrix, k, is_symmetric),
        "onebatch": peer("OneBatchPAM", setup_onebatchpam, matrix, k),
    }
    if "cityblock" in options:
        baselines["banditpam"] = peer(
            "BanditPAM", setup_banditpam, load_pen_digits(bench.data_directory, n), k
        )
    variants = [ours(setup_library, matrix, k, is_symmetric)]
    variants += [
        variant.with_changes(threaded=False)
        for name, variant in baselines.items()
        if find_spec(name)
    ]

    def get_relative_calls(measurement):
        return fmean([output.calls / (n * k) for output in measurement.outputs] or [np.nan])

    comparison = bench.compare(
        variants,
        lambda output, _: matrix[:, np.array(output.medoids, int)].min(axis=1).sum(),
        trials=bench.get_seeds(2),
        note=lambda measurement: f"{get_relative_calls(measurement):.1f} n·k calls",
        warm_up=False,
    )
    for name, baseline in baselines.items():
        if not find_spec(name):
            bench.table.print_row(
                "", baseline.name, Measurement(error=f"missing: pip install {name}")
            )
    excess = 100 * (comparison.ours.cost / comparison["FasterPAM"].cost - 1)
    return comparison.with_metrics(calls=get_relative_calls(comparison.ours), excess=excess)


def run(bench):
    cases = {
        "Manhattan 2,000 k=10": (10, build_scipy_matrix, 2000, "cityblock"),
        "Canberra 2,500 k=20": (20, build_scipy_matrix, 2500, "canberra"),
        "Fréchet 1,000 k=10": (10, build_frechet_matrix, 1000),
        "Tanimoto 2,500 k=20": (20, build_tanimoto_matrix, 2500),
        "difflib 600 k=5": (5, build_difflib_matrix, 600),
    }
    comparisons = bench.run_cases(run_case, cases)
    calls, excesses = (
        [comparison.get_metric(key) for comparison in comparisons] for key in ("calls", "excess")
    )
    bench.add_target("calls, worst", calls, max, "≤", 25, " n·k")
    bench.add_target("cost above FasterPAM, mean", excesses, fmean, "≤", 0.6, "%")
    bench.add_target("cost above FasterPAM, worst", excesses, max, "≤", 1.2, "%")
