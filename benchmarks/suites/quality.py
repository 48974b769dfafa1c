"""Clustering quality: the `sipu` sets, proven optima, the choice of k, and outliers.

Times and costs are means over the sets and seeds of a row. A run finds all the true clusters
when its centroid index is 0. Noise is uniform in a box five times as wide as the data, less the
middle box that is twice as wide.
"""

from statistics import fmean

import numpy as np

from benchmarks import costs, datasets, vectors
from benchmarks.records import Fit, ours, peer

K_VALUES = range(2, 61)
TRIM = 0.03


def setup_problems(job, problems, **options):
    """Turn a job for one ``(matrix, k)`` into one whose trials are ``(problem, seed)``."""
    fits = {name: job(*problem, **options) for name, problem in problems.items()}
    return lambda trial: fits[trial[0]](trial[1])


def setup_bkmeans(matrix, k):
    from bkmeans import BKMeans

    return vectors.setup_estimator(BKMeans, matrix, k)


def setup_choose_k(matrix, _):
    from kmeans import KMeansFactory

    return lambda seed: KMeansFactory.euclidean(seed=seed).choose_k(K_VALUES, matrix).k


def setup_silhouette_search(matrix, _):
    from sklearn.cluster import KMeans
    from sklearn.metrics import silhouette_score

    def score(k, seed):
        return silhouette_score(matrix, KMeans(k, random_state=seed).fit_predict(matrix))

    return lambda seed: max(K_VALUES, key=lambda k: score(k, seed))


def setup_trimmed(matrix, k):
    from kmeans import KMeansFactory

    def fit(seed):
        result = KMeansFactory.euclidean(seed=seed, trim=TRIM).fit(k, matrix)
        return Fit(result.centers), result.labels == -1

    return fit


def add_outliers(matrix):
    """Append enough outliers to ``matrix`` to make up the fraction `TRIM` of the result."""
    count = int(len(matrix) * TRIM / (1 - TRIM))
    offsets = np.random.default_rng(0).uniform(-2.5, 2.5, (10 * count, matrix.shape[1]))
    outliers = offsets[np.abs(offsets).max(axis=1) > 1][:count]
    low = matrix.min(axis=0)
    high = matrix.max(axis=0)
    return np.vstack([matrix, (low + high) / 2 + outliers * (high - low)])


def load_labelled(bench, names, seeds):
    truths = {name: datasets.load_true_centers(name, bench.data_directory) for name in names}
    problems = {
        name: (datasets.load(name, bench.data_directory), len(truths[name])) for name in names
    }
    return problems, truths, [(name, seed) for name in names for seed in bench.get_seeds(seeds)]


def compute_percentage(fractions):
    return 100 * fmean(fractions) if fractions else np.nan


def format_successes(trials, successes, text):
    failed = sorted({name for (name, _), ok in zip(trials, successes, strict=True) if not ok})
    misses = f" (not always on {', '.join(failed)})" if failed else ""
    return f"{text} in {sum(successes)} of {len(trials)}{misses}"


def run_sipu_case(bench, seeds, with_peers):
    problems, truths, trials = load_labelled(bench, datasets.SIPU, seeds)

    def check_centers(measurement):
        pairs = zip(trials, measurement.outputs, strict=False)
        return [
            costs.has_zero_centroid_index(truths[name], fit.centers) for (name, _), fit in pairs
        ]

    variants = [ours(setup_problems, vectors.setup_library, problems)]
    if with_peers:
        variants.append(peer("bkmeans", setup_problems, setup_bkmeans, problems))
        variants.append(peer("sklearn", setup_problems, vectors.setup_sklearn, problems))
        bench.measure(variants[0], [(name, 0) for name in problems])  # Compiles every kernel.
    comparison = bench.compare(
        variants,
        lambda fit, trial: costs.compute_sse(problems[trial[0]][0], fit.centers),
        trials=trials,
        note=lambda measurement: format_successes(trials, check_centers(measurement), "found all"),
    )
    return comparison.with_metrics(found=compute_percentage(check_centers(comparison.ours)))


def run_deep_case(bench):
    rows = datasets.read_records(datasets.find_file(bench.data_directory, "mssc/optima.csv"))
    keys = [(row["instance"], int(row["k"])) for row in rows]
    problems = {key: (datasets.load(key[0], bench.data_directory), key[1]) for key in keys}
    trials = [(key, seed) for key in keys for seed in bench.get_seeds(1)]
    optima = np.repeat([float(row["optimum"]) for row in rows], len(bench.get_seeds(1)))
    variants = [
        ours(setup_problems, vectors.setup_library, problems, refine="deep"),
        peer("sklearn, best of 10", setup_problems, vectors.setup_sklearn, problems, n_init=10),
    ]
    comparison = bench.compare(
        variants,
        lambda fit, trial: costs.compute_sse(problems[trial[0]][0], fit.centers),
        trials=trials,
        note=costs.make_gap_note(optima),
    )
    gaps = costs.compute_optimality_gaps(comparison.ours, optima)
    return comparison.with_metrics(optimal=costs.score_optimal(gaps).mean(), gap=gaps.mean())


def run_choose_k_case(bench, names, with_peer):
    problems, _, trials = load_labelled(bench, names, 1)

    def check_k(measurement):
        return [
            k == problems[name][1]
            for (name, _), k in zip(trials, measurement.outputs, strict=False)
        ]

    variants = [ours(setup_problems, setup_choose_k, problems)]
    if with_peer:
        variants.append(peer("sklearn", setup_problems, setup_silhouette_search, problems))
    comparison = bench.compare(
        variants, trials=trials, note=lambda e: format_successes(trials, check_k(e), "true k")
    )
    return comparison.with_metrics(correct=compute_percentage(check_k(comparison.ours)))


def run_trim_case(bench):
    clean, truths, trials = load_labelled(bench, datasets.SMALL_SIPU, 5)
    problems = {name: (add_outliers(matrix), k) for name, (matrix, k) in clean.items()}
    found = []
    flagged = []

    def format_note(measurement):
        for (name, _), (fit, outliers) in zip(trials, measurement.outputs, strict=True):
            found.append(costs.has_zero_centroid_index(truths[name], fit.centers))
            flagged.append(outliers[len(clean[name][0]) :].mean())
        return format_successes(trials, found, "found all")

    comparison = bench.compare(
        [ours(setup_problems, setup_trimmed, problems)], trials=trials, note=format_note
    )
    return comparison.with_metrics(
        found=compute_percentage(found), flagged=compute_percentage(flagged)
    )


def run(bench):
    for comparison in bench.run_cases(run_sipu_case, {"sipu, beside peers": (1, True)}):
        speed = comparison["bkmeans"].seconds / comparison.ours.seconds
        bench.add_target("sipu, total time against bkmeans", [speed], min, "≥", 5)
    for comparison in bench.run_cases(run_sipu_case, {"sipu, more seeds": (10, False)}):
        bench.add_target(
            "sipu, runs that find all", [comparison.get_metric("found")], min, "≥", 98, "%"
        )
    for comparison in bench.run_cases(run_deep_case, {"deep, proven optima": ()}):
        bench.add_target(
            "deep, optimal runs", [comparison.get_metric("optimal")], min, "≥", 90, "%"
        )
        bench.add_target("deep, mean gap", [comparison.get_metric("gap")], max, "≤", 0.03, "%")
        bench.add_target("deep, slowest run", comparison.ours.times or [np.nan], max, "≤", 1, " s")
    for comparison in bench.run_cases(
        run_choose_k_case, {"choose_k, nine sets": (datasets.SMALL_SIPU, False)}
    ):
        bench.add_target("choose_k, true k", [comparison.get_metric("correct")], min, "≥", 100, "%")
    for comparison in bench.run_cases(
        run_choose_k_case, {"choose_k, a1 and dim32": (("dim32", "a1"), True)}
    ):
        bench.add_target("choose_k, speed on two of the sets", [comparison.speedup], min, "≥", 3)
    for comparison in bench.run_cases(run_trim_case, {"trim, nine sets with 3% noise": ()}):
        bench.add_target(
            "trim, runs that find all", [comparison.get_metric("found")], min, "≥", 90, "%"
        )
        bench.add_target(
            "trim, noise flagged", [comparison.get_metric("flagged")], min, "≥", 95, "%"
        )
