"""k-medoids: distance matrices, OR-Library graphs with proven optima, and edit distances.

Times for the graphs are means over them. FasterPAM's time for words includes RapidFuzz's matrix.
"""

from statistics import fmean

import numpy as np

from benchmarks import costs, datasets
from benchmarks.records import Fit, ours, peer


def make_matrix_cases(*cases):
    """Name each ``(data set, row count, k)``."""
    return {f"matrix {name} {count:,} k={k}": (name, count, k) for name, count, k in cases}


MATRICES = make_matrix_cases(
    ("pendigits", 1000, 10),
    ("pendigits", 3000, 100),
    ("s3", 5000, 15),
    ("pendigits", 6000, 30),
)


def setup_library_graphs(graphs, refine):
    from kmeans import KMeansFactory
    from kmeans.distances import Precomputed

    def fit(trial):
        (matrix, k) = graphs[trial[0]]
        seed = trial[1]
        model = KMeansFactory.medoids(Precomputed(matrix), seed=seed, refine=refine)
        return Fit(model.run(k, range(len(matrix))))

    return fit


def setup_fasterpam_graphs(graphs, restarts):
    from kmedoids import fasterpam

    def fit(trial):
        (matrix, k) = graphs[trial[0]]
        seed = trial[1]
        runs = (fasterpam(matrix.T, k, random_state=seed * restarts + i) for i in range(restarts))
        return Fit(min(runs, key=lambda result: result.loss).medoids)

    return fit


def setup_library_words(words, k):
    from kmeans import KMeansFactory
    from kmeans.distances import Levenshtein

    return lambda seed: Fit(KMeansFactory.medoids(Levenshtein(), seed=seed).run(k, words))


def setup_fasterpam_words(words, k):
    from kmedoids import fasterpam

    def fit(seed):
        # Symmetric, and FasterPAM reads by column.
        medoids = fasterpam(compute_edit_distances(words, words).T, k, random_state=seed).medoids
        return Fit([words[index] for index in medoids])

    return fit


def compute_edit_distances(words, others):
    from rapidfuzz.distance import Levenshtein
    from rapidfuzz.process import cdist

    return cdist(words, others, scorer=Levenshtein.distance, dtype=np.int32, workers=-1)


def run_graphs_case(bench, refine, restarts, seeds):
    rows = datasets.read_records(datasets.find_file(bench.data_directory, "pmed/optima.csv"))
    graphs = {
        row["instance"]: datasets.load_graph(row["instance"], bench.data_directory) for row in rows
    }
    trials = [(name, seed) for name in graphs for seed in bench.get_seeds(seeds)]
    optima = np.repeat([float(row["optimum"]) for row in rows], len(bench.get_seeds(seeds)))
    baseline = peer(f"FasterPAM, best of {restarts}", setup_fasterpam_graphs, graphs, restarts)

    def compute_cost(fit, trial):
        return graphs[trial[0]][0][:, np.array(fit.centers, dtype=int)].min(axis=1).sum()

    variants = [ours(setup_library_graphs, graphs, refine), baseline.with_changes(threaded=False)]
    comparison = bench.compare(
        variants, compute_cost, trials=trials, note=costs.make_gap_note(optima)
    )
    gaps = costs.compute_optimality_gaps(comparison.ours, optima)
    return comparison.with_metrics(optimal=costs.score_optimal(gaps).mean(), gap=gaps.mean())


def setup_on_points(setup, points, k, argument):
    from scipy.spatial.distance import cdist

    fit = setup([(cdist(points, points), k)], argument)
    return lambda seed: fit((0, seed))


def run_matrix_case(bench, name, row_count, k):
    points = datasets.load(name, bench.data_directory, rows=row_count).astype(np.float64)
    variants = [
        ours(setup_on_points, setup_library_graphs, points, k, "quick"),
        peer("FasterPAM", setup_on_points, setup_fasterpam_graphs, points, k, 1).with_changes(
            threaded=False
        ),
    ]
    return bench.compare(
        variants,
        lambda fit, _: costs.sum_nearest_distances(points, points[fit.centers], "euclidean"),
        trials=bench.get_seeds(3),
    )


def run_words_case(bench, full_list):
    words = datasets.load_words(bench.data_directory, full_list)
    bench.close_workers()
    bench.measure(ours(setup_library_words, words[::8][:3000], 50))
    variants = [ours(setup_library_words, words, 50)]
    if not full_list:
        variants.append(
            peer("FasterPAM", setup_fasterpam_words, words, 50).with_changes(threaded=False)
        )
    return bench.compare(
        variants,
        lambda fit, _: compute_edit_distances(words, fit.centers).min(axis=1).sum(),
        trials=bench.get_seeds(1),
        note=lambda measurement: f"whole process {measurement.process_memory / 1e6:,.0f} MB",
        warm_up=False,
    )


def run(bench):
    comparisons = bench.run_cases(run_matrix_case, MATRICES)
    bench.add_target("matrices, worst speed", (each.speedup for each in comparisons), min, "≥", 1)
    excess_costs = (each.excess_cost for each in comparisons)
    bench.add_target("matrices, mean excess cost", excess_costs, fmean, "≤", 0, "%")
    for comparison in bench.run_cases(run_graphs_case, {"OR-Library, quick": ("quick", 1, 3)}):
        bench.add_target("OR-Library, time over FasterPAM's", [1 / comparison.speedup], max, "≤", 1)
        bench.add_target(
            "OR-Library, mean gap", [comparison.get_metric("gap")], max, "≤", 0.13, "%"
        )
    for comparison in bench.run_cases(run_graphs_case, {"OR-Library, deep": ("deep", 10, 1)}):
        bench.add_target(
            "OR-Library deep, optimal runs", [comparison.get_metric("optimal")], min, "≥", 85, "%"
        )
        bench.add_target(
            "OR-Library deep, mean gap", [comparison.get_metric("gap")], max, "≤", 0.03, "%"
        )
        bench.add_target(
            "OR-Library deep, time a graph", [comparison.ours.seconds], max, "≤", 1, " s"
        )
    for comparison in bench.run_cases(run_words_case, {"words 25,322 k=50": (False,)}):
        bench.add_target("words, speed", [comparison.speedup], min, "≥", 2)
        bench.add_target("words, excess cost", [comparison.excess_cost], max, "≤", 1, "%")
        bench.add_target(
            "words, memory", [comparison.ours.process_memory / 1e6], max, "≤", 600, " MB"
        )
    for comparison in bench.run_cases(run_words_case, {"words 172,823 k=50": (True,)}):
        bench.add_target(
            "all words, memory", [comparison.ours.process_memory / 1e9], max, "≤", 2, " GB"
        )
