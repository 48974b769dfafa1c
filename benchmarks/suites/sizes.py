"""Size constraints, fixed centers and candidate sites.

Equal sizes are timed against k-means-constrained with one initialization, and against our
unconstrained fit. Medoids are compared with cached optima from scipy.optimize.milp.
"""

import hashlib
from statistics import fmean, geometric_mean
from typing import NamedTuple

import numpy as np

from benchmarks import costs, datasets, vectors
from benchmarks.records import ours, peer

EQUAL = vectors.make_cases(
    ("s3", 5000, 2, "f64", 10),
    ("mnist", 5000, 784, "f64", 10),
    ("birch1", 5000, 2, "f64", 100),
    ("pendigits", 10_992, 16, "f64", 25),
    ("letter", 20_000, 16, "f64", 10),
    ("pixels", 50_000, 3, "f64", 10),
)
MILLION = vectors.make_cases(
    ("blobs", 1_000_000, 8, "f32", 100),
    ("blobs", 1_000_000, 32, "f32", 100),
    ("noise", 1_000_000, 2, "f32", 100),
    ("noise", 1_000_000, 16, "f32", 100),
)
LOADS = {
    f"loads {distribution}, {name} 20,000": (name, distribution)
    for name, distribution in (
        ("birch1", "1 to 20"),
        ("letter", "1 to 20"),
        ("birch1", "lognormal"),
    )
}
DUPLICATES = {
    f"duplicates, {name} {keyword}".strip(): (name, keyword)
    for name, keyword in (("birch1", ""), ("birch1", "weights"), ("birch1", "loads"), ("words", ""))
}


class LabelledFit(NamedTuple):
    centers: object
    labels: object


class Instance(NamedTuple):
    """Items × sites. The first ``fixed`` sites are open. Without ``loads``, there is no limit."""

    distances: object
    k: int
    weights: object
    fixed: int = 0
    loads: object = None
    capacity: float | None = None


def setup_library_equal(matrix, k):
    from kmeans import KMeansFactory

    def fit(seed):
        min_size = len(matrix) // k
        max_size = -(-len(matrix) // k)
        result = KMeansFactory.euclidean(seed=seed).fit(
            k, matrix, min_size=min_size, max_size=max_size
        )
        return LabelledFit(np.array(result.centers), result.labels)

    return fit


def setup_constrained_equal(matrix, k):
    from k_means_constrained import KMeansConstrained

    def fit(seed):
        min_size = len(matrix) // k
        max_size = -(-len(matrix) // k)
        model = KMeansConstrained(k, min_size, max_size, n_init=1, random_state=seed).fit(matrix)
        return LabelledFit(model.cluster_centers_, model.labels_)

    return fit


def make_equal_size_cost(matrix):
    def compute_cost(fit, _):
        if not isinstance(fit, LabelledFit):
            return costs.compute_sse(matrix, fit.centers)
        if np.ptp(np.bincount(fit.labels, minlength=len(fit.centers))) > 1:
            raise ValueError("Cluster sizes differ by more than 1.")
        return ((matrix - fit.centers[fit.labels].astype(np.float64)) ** 2).sum()

    return compute_cost


def run_equal_case(bench, shape, k):
    matrix = vectors.load(bench, shape)
    baseline = peer("k-means-constrained", setup_constrained_equal, matrix, k).with_changes(
        threaded=False
    )
    variants = [ours(setup_library_equal, matrix, k), baseline]
    bench.measure(ours(setup_library_equal, matrix, k))
    return bench.compare(
        variants, make_equal_size_cost(matrix), trials=bench.get_seeds(2), warm_up=False
    )


def run_million_case(bench, shape, k):
    matrix = vectors.load(bench, shape)
    variants = [
        ours(setup_library_equal, matrix, k),
        ours(vectors.setup_library, matrix, k, name="no limits"),
    ]
    comparison = bench.compare(variants, make_equal_size_cost(matrix), trials=bench.get_seeds(1))
    return comparison.with_metrics(ratio=comparison.ours.seconds / comparison["no limits"].seconds)


def setup_library_limited(items, k, slack, options):
    """A fit whose clusters may exceed the mean load by the fraction ``slack``."""
    from kmeans import KMeansFactory
    from kmeans.distances import Levenshtein

    loads = options.get("loads", options.get("weights", np.ones(len(items))))
    max_size = loads.sum() / k * (1 + slack)

    def fit(seed):
        if isinstance(items, list):
            model = KMeansFactory.medoids(Levenshtein(), seed=seed)
        else:
            model = KMeansFactory.euclidean(seed=seed)
        result = model.fit(k, items, max_size=max_size, **options)
        if np.bincount(result.labels, loads).max() > max_size * (1 + 1e-9):
            raise ValueError(f"A cluster's load exceeds max_size={max_size}.")
        return result.cost

    return fit


def compare_times(bench, slack, problems):
    """Time two ``name: (items, k, options)``. The ratio is the second time over the first."""
    variants = [
        ours(setup_library_limited, items, k, slack, options, name=name)
        for name, (items, k, options) in problems.items()
    ]
    comparison = bench.compare(
        variants, lambda cost, _: cost, trials=bench.get_seeds(1), note=lambda _: ""
    )
    first, second = (comparison[name].seconds for name in problems)
    return comparison.with_metrics(ratio=second / first)


def generate_loads(distribution, count):
    rng = np.random.default_rng(3)
    return rng.integers(1, 21, count) if distribution == "1 to 20" else rng.lognormal(size=count)


def run_loads_case(bench, name, distribution):
    items = datasets.load(name, bench.data_directory, rows=20_000)
    options = {"loads": generate_loads(distribution, len(items))}
    return compare_times(bench, 0.05, {f"k={k}": (items, k, options) for k in (30, 300)})


def run_duplicates_case(bench, name, keyword):
    rng = np.random.default_rng(4)
    if name == "words":
        items = rng.choice(datasets.load_words(bench.data_directory, False), 2000, replace=False)
    else:
        items = datasets.load(name, bench.data_directory, rows=20_000)
    repeated = rng.choice(items, 100, replace=False)[rng.integers(100, size=len(items))]
    options = {keyword: generate_loads("1 to 20", len(items))} if keyword else {}
    problems = {
        label: (values.tolist() if name == "words" else values, 10, options)
        for label, values in (("distinct", items), ("100 distinct", repeated))
    }
    return compare_times(bench, 0.02, problems)


def generate_points(count, rng):
    """Generate points that are uniform, or clustered around 8 towns."""
    towns = rng.uniform(0, 100, (rng.choice([8, count]), 2))
    return towns[rng.integers(len(towns), size=count)] + rng.normal(0, 8, (count, 2))


def compute_distances(points, others):
    return np.linalg.norm(points[:, None] - others, axis=2)


def generate_capacitated(seed):
    """40 to 100 items of unequal loads, which fill 85 to 95% of the clusters."""
    rng = np.random.default_rng([1, seed])
    count = 40 + 20 * (seed % 4)
    points = generate_points(count, rng)
    k = count // rng.choice([10, 13])
    loads = rng.integers(1, 21, count)
    weights = loads if seed % 3 == 2 else np.ones(count)
    capacity = np.ceil(loads.sum() / k / rng.uniform(0.85, 0.95))
    return Instance(compute_distances(points, points), int(k), weights, 0, loads, capacity)


def generate_facility_location(seed):
    """Hundreds or thousands of weighted items, with two or three depots and a list of sites."""
    rng = np.random.default_rng([2, seed])
    count, sites, k = [(300, 60, 8), (800, 100, 12), (2000, 50, 10)][seed % 3]
    points = generate_points(count + sites, rng)
    distances = compute_distances(points[:count], points[count:])
    return Instance(distances, k, rng.integers(1, 10, count), fixed=2 + seed % 2)


def get_optimum(instance):
    digest = hashlib.sha256(
        b"".join(
            np.asarray(part or 0 if np.ndim(part) == 0 else part).tobytes() for part in instance
        )
    )
    cache_path = datasets.CACHE / f"optimum-{digest.hexdigest()[:16]}.txt"
    if not cache_path.exists():
        cache_path.parent.mkdir(parents=True, exist_ok=True)
        cache_path.write_text(repr(solve_milp(instance)))
    return float(cache_path.read_text())


def solve_milp(instance):
    """The variables say which site serves each item, and then which sites are open."""
    from scipy import sparse
    from scipy.optimize import Bounds, LinearConstraint, milp

    distances, k, weights, fixed, loads, capacity = instance
    count, sites = distances.shape
    per_item = sparse.eye(count)
    per_site = sparse.eye(sites)
    serves_once = sparse.hstack(
        [sparse.kron(per_item, np.ones(sites)), sparse.csr_array(distances.shape)]
    )
    is_open = sparse.hstack(
        [sparse.eye(distances.size), -sparse.kron(np.ones((count, 1)), per_site)]
    )
    openings = np.r_[np.zeros(distances.size), np.ones(sites)]
    constraints = [(serves_once, 1, 1), (is_open, -np.inf, 0), (openings, k, k)]
    if loads is not None:
        capacity_rows = sparse.hstack([sparse.kron(loads, per_site), -capacity * per_site])
        constraints.append((capacity_rows, -np.inf, 0))
    result = milp(
        np.r_[(distances * weights[:, None]).ravel(), np.zeros(sites)],
        constraints=[LinearConstraint(*constraint) for constraint in constraints],
        integrality=openings if loads is None else 1,
        bounds=Bounds(np.r_[np.zeros(distances.size), np.arange(sites) < fixed], 1),
        options={"mip_rel_gap": 1e-6},
    )
    return float(result.fun)


def setup_library_medoids(instances, refine):
    from kmeans import KMeansFactory
    from kmeans.distances import Precomputed

    def fit(trial):
        (distances, k, weights, fixed, loads, capacity) = instances[trial[0]]
        seed = trial[1]
        model = KMeansFactory.medoids(Precomputed(distances), seed=seed, refine=refine)
        constraints = {"loads": loads, "max_size": capacity}
        if fixed:
            constraints |= {"fixed": range(fixed), "candidates": range(fixed, distances.shape[1])}
        result = model.fit(k, range(len(distances)), weights=weights, **constraints)
        return LabelledFit(np.array(result.centers), result.labels)

    return fit


def compute_medoid_cost(instance, fit):
    distances, k, weights, fixed, loads, capacity = instance
    is_over_capacity = loads is not None and np.bincount(fit.labels, loads).max() > capacity
    if (
        is_over_capacity
        or len(set(fit.centers)) != k
        or list(fit.centers[:fixed]) != list(range(fixed))
    ):
        raise ValueError("The result violates capacity, k or the fixed centers.")
    return (distances[np.arange(len(distances)), fit.centers[fit.labels]] * weights).sum()


def run_medoids_case(bench, generate, count, refine):
    instances = [generate(seed) for seed in range(count)]
    trials = [(index, seed) for index in range(count) for seed in bench.get_seeds(1)]
    optima = np.repeat([*map(get_optimum, instances)], len(bench.get_seeds(1)))
    comparison = bench.compare(
        [ours(setup_library_medoids, instances, refine)],
        lambda fit, trial: compute_medoid_cost(instances[trial[0]], fit),
        trials=trials,
        note=costs.make_gap_note(optima),
    )
    return comparison.with_metrics(
        gap=costs.compute_optimality_gaps(comparison.ours, optima).mean()
    )


def run(bench):
    comparisons = bench.run_cases(
        run_equal_case, {f"equal, {name}": args for name, args in EQUAL.items()}
    )
    bench.add_target(
        "equal sizes, speed", (r.speedup for r in comparisons), geometric_mean, "≥", 20
    )
    bench.add_target(
        "equal sizes, excess cost", (r.excess_cost for r in comparisons), fmean, "≤", 0, "%"
    )
    comparisons = bench.run_cases(
        run_million_case, {f"million, {name}": args for name, args in MILLION.items()}
    )
    bench.add_target(
        "a million, time over no limits", (r.get_metric("ratio") for r in comparisons), max, "≤", 10
    )
    comparisons = bench.run_cases(run_loads_case, LOADS)
    bench.add_target(
        "unequal loads, time at 10× k", (r.get_metric("ratio") for r in comparisons), max, "≤", 10
    )
    comparisons = bench.run_cases(run_duplicates_case, DUPLICATES)
    bench.add_target(
        "duplicates, time over distinct", (r.get_metric("ratio") for r in comparisons), max, "≤", 3
    )
    for name, args, max_gap in (
        ("unequal loads, quick", (generate_capacitated, 12, "quick"), 1),
        ("unequal loads, deep", (generate_capacitated, 12, "deep"), 0.1),
        ("fixed and candidates", (generate_facility_location, 9, "quick"), 0.1),
    ):
        for comparison in bench.run_cases(run_medoids_case, {name: args}):
            bench.add_target(
                f"{name}, mean gap", [comparison.get_metric("gap")], max, "≤", max_gap, "%"
            )
