"""Worker processes compute the caller's result for every item, or are not used."""

import dataclasses
import functools
import importlib
import math
import multiprocessing
import os
import random
import sys
import textwrap
from concurrent.futures import ProcessPoolExecutor
from statistics import fmean

import cloudpickle
import numpy as np
import pytest

from kmeans import ParallelKMeans, WorkerError
from kmeans.centroids import Medoid
from kmeans.parallel import adaptive

ITEMS = [float(index) for index in range(300)]
RARE_ITEM = 137.0
SURCHARGE = 1000.0
# With one center at 0, the cost is the sum of the items.
BASE_COST = sum(ITEMS)


@pytest.fixture(scope="module")
def executor():
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as executor:
        yield executor


@pytest.fixture
def import_source(tmp_path, monkeypatch):
    """Import source text as a module of the user's, or as an installed package."""
    names = []

    def import_source(name, source, *, is_installed=False):
        directory = tmp_path / ("site-packages" if is_installed else "project")
        directory.mkdir(exist_ok=True)
        (directory / f"{name}.py").write_text(textwrap.dedent(source))
        monkeypatch.syspath_prepend(directory)
        names.append(name)
        return importlib.import_module(name)

    yield import_source
    for name in names:
        del sys.modules[name]


@pytest.fixture
def start_pool_immediately(monkeypatch):
    for name in ("_POOL_START_SECONDS", "_ROUND_TRIP_SECONDS", "_TRANSFER_FACTOR"):
        monkeypatch.setattr(adaptive, name, 1e-9)
    monkeypatch.setattr(adaptive, "get_usable_core_count", lambda: 2)
    monkeypatch.setattr(adaptive, "_SERIAL_JOB_SECONDS", 1e-5)


def compute_cost(distance, items=ITEMS, center=0.0, **options):
    return ParallelKMeans(distance, min, **options).assign([center], items).cost


def compute_difference(a, b):
    return abs(a - b)


def add_environment_surcharge(a, b):
    return abs(a - b) + SURCHARGE * (a != b and str(a) == os.environ.get("RARE_ITEM"))


TARIFF_SOURCE = """
    import functools

    SURCHARGES = {}

    class Tariff:
        surcharges = {}

    def read_global(a, b):
        return abs(a - b) + SURCHARGES.get((a, b), 0)

    def read_class_attribute(a, b):
        return abs(a - b) + Tariff.surcharges.get((a, b), 0)

    read_cached = functools.cache(read_global)
"""


@pytest.mark.parametrize("name", ["read_global", "read_class_attribute", "read_cached"])
def test_module_state_for_one_pair_reaches_reused_workers(executor, import_source, name):
    module = import_source("tariff", TARIFF_SOURCE)
    for surcharge in (SURCHARGE, 2 * SURCHARGE):
        module.SURCHARGES = module.Tariff.surcharges = {(RARE_ITEM, 0.0): surcharge}
        module.read_cached.cache_clear()
        assert compute_cost(getattr(module, name), executor=executor) == BASE_COST + surcharge
    assert not cloudpickle.list_registry_pickle_by_value()


def test_circularly_imported_and_edited_modules_reach_workers(executor, import_source):
    settings = import_source("settings", "SURCHARGES = {}")
    source = """
        import settings

        def distance(a, b):
            return abs(a - b) + settings.SURCHARGES.get((a, b), 0)
    """
    module = settings.client = import_source("routing", source)
    settings.SURCHARGES[RARE_ITEM, 0.0] = SURCHARGE
    with open(module.__file__, "w") as file:
        file.write("def distance(a, b): return abs(a - b)")
    assert compute_cost(module.distance, executor=executor) == BASE_COST + SURCHARGE


@pytest.mark.parametrize("singleton", [np.nan, math.nan, math.inf, float("nan"), object()])
def test_singleton_keeps_identity(executor, singleton):
    def distance(a, b):
        return abs(a[0] - b[0]) + SURCHARGE * (a[1] is singleton)

    items = [(x, singleton if x == RARE_ITEM else float("nan")) for x in ITEMS]
    assert compute_cost(distance, items, items[0], executor=executor) == BASE_COST + SURCHARGE


def test_library_singletons_keep_identity(executor):
    def distance(a, b):
        return SURCHARGE * (a[0] is np.nan) + (a[0] is functools._NOT_FOUND) + (b[0] is not np.nan)

    items = [(0,), (np.nan,), (functools._NOT_FOUND,)] * 5
    assert compute_cost(distance, items, (np.nan,), executor=executor) == 5 * (SURCHARGE + 1)


MISSING = object()


@dataclasses.dataclass(frozen=True, slots=True)
class Parcel:
    position: float
    depot: object = None

    def measure(self, other):
        mismatch = (self.depot is MISSING) != (other.depot is MISSING)
        return abs(self.position - other.position) + SURCHARGE * mismatch


@pytest.mark.parametrize(
    "centroid",
    [Medoid(), lambda cluster: Parcel(fmean(x.position for x in cluster), cluster[0].depot)],
)
@pytest.mark.parametrize("options", [{}, {"train_size": 100}])
def test_fit_and_predict_return_callers_classes_and_sentinels(executor, centroid, options):
    items = [Parcel(x, MISSING if x % 7 == 0 else None) for x in ITEMS]
    expected, actual = (
        ParallelKMeans(Parcel.measure, centroid, seed=0, **options, **workers).fit(4, items)
        for workers in ({"workers": 1}, {"executor": executor})
    )
    assert (actual.centers, actual.cost) == (expected.centers, expected.cost)
    assert actual.predictor.predict(items, executor=executor).tolist() == expected.labels.tolist()


def test_module_state_is_sent_with_unpicklable_globals(import_source):
    source = """
        import functools, threading

        LOCK = threading.Lock()
        SURCHARGES = {}

        @functools.singledispatch
        def convert(value):
            return value

        def distance(a, b):
            with LOCK:
                return abs(convert(a) - b) + SURCHARGES.get((a, b), 0)
    """
    module = import_source("locked_module", source)
    module.SURCHARGES[RARE_ITEM, 0.0] = SURCHARGE
    assert compute_cost(module.distance, workers=2) == BASE_COST + SURCHARGE


def test_class_with_unpicklable_attribute_is_imported_by_workers(import_source):
    source = """
        import threading

        class Distance:
            lock = threading.Lock()

            def __call__(self, a, b):
                with self.lock:
                    return abs(a - b)
    """
    assert compute_cost(import_source("locked_class", source).Distance(), workers=2) == BASE_COST


PACKAGE_SOURCE = """
    SURCHARGES = {}

    def distance(a, b):
        return abs(a - b) + (a != b) * SURCHARGES.get(a, 0)

    def centroid(cluster):
        return sum(x + SURCHARGES.get(x, 0) for x in cluster) / len(cluster)
"""


@pytest.fixture
def package(import_source):
    package = import_source("installed_tariff", PACKAGE_SOURCE, is_installed=True)
    package.SURCHARGES[RARE_ITEM] = SURCHARGE
    return package


def test_installed_package_state_for_one_item_in_100_000_raises(package):
    items = [float(index) for index in range(100_000)]
    with pytest.raises(WorkerError, match=r"the distance distance gives .* the item 137\.0"):
        compute_cost(package.distance, items, workers=2)


def test_installed_package_state_in_centroid_raises(package):
    with pytest.raises(WorkerError, match="the centroid centroid gives"):
        ParallelKMeans(compute_difference, package.centroid, workers=2).fit(3, ITEMS)


@pytest.mark.usefixtures("start_pool_immediately")
def test_default_workers_fall_back_to_calling_process(package):
    expected = ParallelKMeans(package.distance, fmean, seed=0, workers=1).fit(3, ITEMS)
    with pytest.warns(RuntimeWarning, match=r"this process.*137\.0"):
        actual = ParallelKMeans(package.distance, fmean, seed=0).fit(3, ITEMS)
    assert (actual.cost, actual.distance_calls) == (expected.cost, expected.distance_calls)


def test_stale_environment_in_callers_executor_raises(executor, monkeypatch):
    list(executor.map(abs, range(50)))
    assert compute_cost(add_environment_surcharge, executor=executor) == BASE_COST
    monkeypatch.setenv("RARE_ITEM", str(RARE_ITEM))
    with pytest.raises(WorkerError, match=r"the item 137\.0"):
        compute_cost(add_environment_surcharge, executor=executor)


class LossyItem:
    """Omits its surcharge from its pickle."""

    def __init__(self, position, surcharge=None):
        self.position = position
        self.properties = {} if surcharge is None else {"surcharge": surcharge}

    def __reduce__(self):
        return LossyItem, (self.position,)


LOSSY_ITEMS = [LossyItem(x, SURCHARGE * (x == RARE_ITEM)) for x in ITEMS]


@pytest.mark.parametrize("read", [lambda p: p["surcharge"], lambda p: p.get("surcharge", 0)])
def test_state_dropped_by_pickle_raises(executor, read):
    def distance(a, b):
        return abs(a.position - b.position) + abs(read(a.properties) - read(b.properties))

    with pytest.raises(WorkerError, match="state that a pickle drops"):
        ParallelKMeans(distance, Medoid(), executor=executor).fit(3, LOSSY_ITEMS)


def test_predict_is_verified_when_items_are_not_valid_centers(executor):
    def distance(item, center):
        return abs(item.position + item.properties.get("surcharge", 0) - center)

    predictor = ParallelKMeans(distance, min, workers=1).assign([0.0, 999.0], LOSSY_ITEMS).predictor
    with pytest.raises(WorkerError, match="state that a pickle drops"):
        predictor.predict(LOSSY_ITEMS, executor=executor)


def test_exceptions_for_other_pairs_do_not_disable_verification(executor):
    def distance(a, b):
        if b.position % 2 and b.position != a.position:
            raise ValueError("not a valid center")
        return abs(a.position - b.position) + (a is not b) * a.properties.get("surcharge", 0)

    with pytest.raises(WorkerError, match="state that a pickle drops"):
        compute_cost(distance, LOSSY_ITEMS, LOSSY_ITEMS[0], executor=executor)


def test_nondeterministic_distance_is_accepted(executor):
    def distance(a, b):
        return abs(a - b) * random.uniform(0.99, 1.01)

    items = [x / 300 + 100 * (x % 2) for x in ITEMS]
    result = ParallelKMeans(distance, Medoid(), seed=0, executor=executor).fit(2, items)
    assert result.sizes.tolist() == [150, 150]


@pytest.mark.parametrize("reads_environment", [False, True])
def test_max_calls_bounds_calls_in_all_processes(executor, tmp_path, reads_environment):
    log_path = str(tmp_path / "calls")

    def log_call(a, b):
        with open(log_path, "a") as log:
            log.write(".")
        return abs(a - b)

    def log_call_and_read_environment(a, b):
        return log_call(a, b) * float(os.environ.get("DISTANCE_SCALE", "1"))

    distance = log_call_and_read_environment if reads_environment else log_call
    result = ParallelKMeans(distance, Medoid(), max_calls=2500, executor=executor).fit(3, ITEMS)
    assert os.path.getsize(log_path) == result.distance_calls <= 2500


@pytest.mark.usefixtures("start_pool_immediately")
def test_max_calls_does_not_admit_unverified_workers(package):
    options = {"max_calls": 5000, "seed": 0}
    expected = ParallelKMeans(package.distance, fmean, workers=1, **options).fit(3, ITEMS)
    actual = ParallelKMeans(package.distance, fmean, **options).fit(3, ITEMS)
    assert (actual.cost, actual.distance_calls) == (expected.cost, expected.distance_calls)
    with pytest.raises(WorkerError, match=r"the item 137\.0"):
        ParallelKMeans(package.distance, fmean, workers=2, **options).fit(3, ITEMS)
