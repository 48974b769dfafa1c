"""float32 tensors on a CUDA device, against flashlib and flash-kmeans.

The targets are for an H100 or H200. Without CUDA, this is only a smoke test: it runs on small CPU
tensors, and records no target. The peers always use TF32, so it is allowed for all, unless a row
says otherwise. Each process generates the same items on the device, and costs are in float64.
"""

from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from statistics import geometric_mean

from benchmarks.records import Fit, ours, peer

PASS_COUNT = 20
SMOKE_TEST_DIVISOR = 256
# Data sets, rows, columns and k.
SINGLE_SHAPES = [
    (1, 200_000, 768, 64),
    (1, 200_000, 128, 1024),
    (1, 1_000_000, 12, 256),
    (1, 1_000_000, 384, 4096),
    (1, 1_000_000, 768, 16_384),
    (1, 10_000_000, 12, 64),
    (1, 10_000_000, 128, 1024),
]
BATCH_SHAPES = [(64, 200_000, 12, 256), (16, 200_000, 128, 1024)]


def generate_items(shape, device):
    """Overlapping Gaussian clusters, 4 k of them, with a decaying spectrum as embeddings have."""
    import torch

    dataset_count, row_count, feature_count, k = shape
    options = {"device": device, "generator": torch.Generator(device).manual_seed(0)}
    means = torch.randn(4 * k, feature_count, **options)
    items = torch.randn(dataset_count, row_count, feature_count, **options)
    items += means[torch.randint(4 * k, items.shape[:2], **options)]
    return items.mul_(torch.arange(1, feature_count + 1, device=device).rsqrt())


def fit_library(items, k, start, seed):
    from kmeans import KMeansFactory

    if len(items) > 1:
        return Fit(KMeansFactory.euclidean(seed=seed).fit_many(k, items).center_matrix)
    options = {} if start is None else {"init": start[0], "max_passes": PASS_COUNT, "tol": 0}
    result = KMeansFactory.euclidean(seed=seed, **options).fit(k, items[0])
    return Fit(result.center_matrix[None], result.passes)


def fit_flashlib(items, k, start, seed):
    from flashlib import KMeans, flash_kmeans

    if start is None:
        return Fit(KMeans(items.shape[2], k, seed=seed).fit(items).centroids_b)
    # It overwrites init_centroids.
    return Fit(*flash_kmeans(items, k, max_iters=PASS_COUNT, init_centroids=start.clone())[1:])


def fit_flash_kmeans(items, k, start, seed):
    from flash_kmeans import FlashKMeans, batch_kmeans_Euclid

    if start is None:
        return Fit(FlashKMeans(items.shape[2], k, seed=seed).fit(items).centroids_b)
    return Fit(*batch_kmeans_Euclid(items, k, PASS_COUNT, init_centroids=start.clone())[1:])


@contextmanager
def setup_fit(fit, shape, device, is_lloyd, precision="tf32"):
    import torch

    items = generate_items(shape, device)
    k = shape[3]

    def run_trial(seed):
        torch.backends.cuda.matmul.fp32_precision = precision
        centers, pass_count = fit(items, k, items[:, :k] if is_lloyd else None, seed)
        return Fit(centers.cpu().numpy(), pass_count)  # The copy waits for the device.

    yield run_trial
    items = None
    torch.cuda.empty_cache()


def compute_cost(shape, device, fit, _seed):
    import torch

    cost = 0.0
    for items, centers in zip(generate_items(shape, device), fit.centers, strict=True):
        centers = torch.tensor(centers, dtype=torch.float64, device=device)
        for block in items.split(1 << 14):
            cost += torch.cdist(block.double(), centers).amin(1).square().sum().item()
    return cost


def run_case(bench, shape, device, is_lloyd):
    args = shape, device, is_lloyd
    peers = [
        peer(name, setup_fit, fit, *args).with_changes(threaded=False, compiles=True)
        for name, fit in [("flashlib", fit_flashlib), ("flash-kmeans", fit_flash_kmeans)]
    ]
    variants = [
        ours(setup_fit, fit_library, *args),
        ours(setup_fit, fit_library, *args, "ieee", name="ours without TF32"),
        *peers,
    ]
    trials = (0,) if is_lloyd or device == "cpu" else bench.get_seeds(3)
    return bench.compare(variants, partial(compute_cost, shape, device), trials=trials)


def run_shapes(bench, title, shapes, device, is_lloyd=False):
    if device == "cpu":
        shapes = [
            (min(count, 2), rows // SMOKE_TEST_DIVISOR, columns, min(k, 16))
            for count, rows, columns, k in shapes[:2]
        ]
    template = "{} on {}: {}×{:,}×{} k={}"
    cases = {template.format(title, device, *shape): (shape, device, is_lloyd) for shape in shapes}
    return bench.run_cases(run_case, cases)


def run(bench):
    if find_spec("torch") is None:
        print("The gpu suite needs torch.")
        return
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    lloyd = run_shapes(bench, "Lloyd", SINGLE_SHAPES, device, is_lloyd=True)
    default = run_shapes(bench, "default", SINGLE_SHAPES, device)
    batches = run_shapes(bench, "fit_many", BATCH_SHAPES, device)
    if device == "cpu":
        return
    for title, comparisons, min_speedup, max_excess in [
        ("Lloyd", lloyd, 2, 0.3),
        ("default fit", default, 2, 0),
        ("fit_many", batches, 1, 0),
    ]:
        text = f"{title} on {torch.cuda.get_device_name()} against flashlib"
        speedups = (each["flashlib"].seconds / each.ours.seconds for each in comparisons)
        excesses = (100 * (each.ours.cost / each["flashlib"].cost - 1) for each in comparisons)
        bench.add_target(f"{text}, geometric mean", speedups, geometric_mean, "≥", min_speedup)
        bench.add_target(f"{text}, worst excess cost", excesses, max, "≤", max_excess, "%")
