"""Feature scaling and missing values: default fits of `Euclidean` with `Mean`.

A fit with `scale` is timed against a fit of the prescaled array, and a fit with 10% missing values
against one with none. Accuracy is the adjusted Rand index over ten missing-value masks, compared
with mean imputation followed by scikit-learn. Both standardize the columns, and take the best of
ten runs.
"""

import numpy as np

from benchmarks import datasets
from benchmarks.records import ours, peer

MISSING_FRACTION = 0.1
TIMING_CASES = {
    "letter 20,000×16 k=26": ("letter", np.float64, 26),
    "pixels 273,280×3 k=64": ("pixels", np.float64, 64),
    "blobs 100,000×16 k=32": ("blobs-100000x16", np.float64, 32),
    "patches 66,570×192 f32 k=64": ("patches", np.float32, 64),
}


def mask_values(matrix, seed):
    is_missing = np.random.default_rng(seed).random(matrix.shape) < MISSING_FRACTION
    is_missing[(is_missing | np.isnan(matrix)).all(axis=1)] = False
    return np.where(is_missing, np.nan, matrix)


def make_model(seed, restarts=1, **options):
    from kmeans import ParallelKMeans
    from kmeans.centroids import Mean
    from kmeans.distances import Euclidean

    distance = Euclidean(**options)
    return ParallelKMeans(distance, Mean(), seed=seed, restarts=restarts, progress=False)


def setup_fit(matrix, k, **options):
    return lambda seed: make_model(seed, **options).fit(k, matrix).cost


def run_timing_case(bench, name, dtype, k):
    matrix = datasets.load(name, bench.data_directory, dtype)
    low, high = np.quantile(matrix, [0.25, 0.75], axis=0).astype(dtype)
    variants = [
        ours(setup_fit, matrix, k),
        ours(setup_fit, mask_values(matrix, 0), k, missing="skip", name="with gaps"),
    ]
    for scale, scales in {"std": matrix.std(axis=0), "robust": high - low}.items():
        variants.append(ours(setup_fit, matrix, k, scale=scale, name=scale))
        variants.append(ours(setup_fit, matrix / scales, k, name=f"{scale} beforehand"))
    return bench.compare(variants, trials=bench.get_seeds(4))


def load_labelled(name, data_directory):
    if name == "wine":
        from sklearn.datasets import load_wine

        return load_wine(return_X_y=True)
    if name == "pendigits":
        rows = datasets.read_records(datasets.find_file(data_directory, "vectors/pendigits.csv.gz"))
        return datasets.load(name, data_directory), np.array([row["label"] for row in rows])
    rows = datasets.read_records(datasets.find_file(data_directory, "tables/penguins.csv"))
    numeric_columns = [column for column in rows[0] if column.endswith(("_mm", "_g"))]
    rows = [row for row in rows if any(row[column] for column in numeric_columns)]
    matrix = np.array([[float(row[column] or "nan") for column in numeric_columns] for row in rows])
    return matrix, np.array([row["label"] for row in rows])


def setup_skip_missing(matrix, k):
    options = {"restarts": 10, "scale": "std", "missing": "skip"}
    return lambda seed: make_model(seed, **options).fit(k, mask_values(matrix, seed)).labels


def setup_imputation(matrix, k):
    from sklearn.cluster import KMeans
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    def call(seed):
        steps = SimpleImputer(), StandardScaler(), KMeans(k, n_init=10, random_state=seed)
        return make_pipeline(*steps).fit_predict(mask_values(matrix, seed))

    return call


def run_accuracy_case(bench, name):
    from sklearn.metrics import adjusted_rand_score

    matrix, truth = load_labelled(name, bench.data_directory)
    k = len(set(truth))

    def score(measurement):
        scores = [adjusted_rand_score(truth, labels) for labels in measurement.outputs]
        return np.mean(scores) if scores else np.nan

    variants = [ours(setup_skip_missing, matrix, k), peer("sklearn", setup_imputation, matrix, k)]
    comparison = bench.compare(
        variants, trials=bench.get_seeds(10), note=lambda e: f"index {score(e):.3f}"
    )
    return comparison.with_metrics(
        improvement=100 * (score(comparison.ours) - score(comparison["sklearn"]))
    )


def run(bench):
    comparisons = bench.run_cases(run_timing_case, TIMING_CASES)
    for scale in ("std", "robust"):
        ratios = (
            comparison[scale].seconds / comparison[f"{scale} beforehand"].seconds
            for comparison in comparisons
        )
        overheads = (100 * (ratio - 1) for ratio in ratios)
        bench.add_target(f'scale="{scale}", worst overhead', overheads, max, "≤", 15, "%")
    ratios = (
        comparison["with gaps"].seconds / comparison.ours.seconds for comparison in comparisons
    )
    bench.add_target("time with gaps over time without, at worst", ratios, max, "≤", 3)
    comparisons = bench.run_cases(
        run_accuracy_case, {name: (name,) for name in ("wine", "penguins", "pendigits")}
    )
    improvements = (comparison.get_metric("improvement") for comparison in comparisons)
    bench.add_target(
        "minimum gain over imputation, in the Rand index", improvements, min, "≥", 0, "%"
    )
