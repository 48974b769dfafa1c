"""``async def`` distances."""

import asyncio
import math
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

from kmeans import FunctionError, KMeansFactory, ParallelKMeans
from kmeans.centroids import Mean, Medoid, NearestToMean
from kmeans.distances import assume_metric, batched, by, cached
from tests.textbook import get_result_signature, make_blobs, to_tuples

ITEMS = to_tuples(make_blobs(30))


class Service:
    """Records the calls in flight, and the event loops that they ran on."""

    cache_id = "service"

    def __init__(self, on_call=lambda count: None):
        self.on_call = on_call
        self.call_count = 0
        self.active_count = 0
        self.max_active_count = 0
        self.loops = set()

    async def __call__(self, item, center):
        self.loops.add(asyncio.get_running_loop())
        self.call_count += 1
        self.active_count += 1
        self.max_active_count = max(self.max_active_count, self.active_count)
        try:
            await asyncio.sleep(self.on_call(self.call_count) or 0)
        finally:
            self.active_count -= 1
        return math.dist(item, center)

    async def compute_matrix(self, items, centers):
        return [[await self(item, center) for center in centers] for item in items]


WRAPPERS = {
    "object": lambda service, _: service,
    "method": lambda service, _: service.__call__,
    "partial": lambda service, _: partial(service),
    "by": lambda service, _: by(tuple, assume_metric(service)),
    "cached": lambda service, path: assume_metric(by(tuple, cached(service, path))),
    "batched": lambda service, _: by(tuple, batched(service.compute_matrix)),
    "cached batched": lambda service, path: cached(batched(service.compute_matrix), path),
}


@pytest.mark.parametrize("name", WRAPPERS)
def test_results_equal_those_of_the_synchronous_function(name, tmp_path):
    service = Service()
    thread_count = threading.active_count()
    distance = WRAPPERS[name](service, tmp_path / "cache")
    actual = KMeansFactory.medoids(distance, seed=0, workers=3).fit(3, ITEMS)
    expected = KMeansFactory.medoids(math.dist, seed=0, workers=1).fit(3, ITEMS)
    assert sorted(actual.centers) == sorted(expected.centers)
    assert actual.silhouette() == pytest.approx(expected.silhouette())
    assert actual.nearest(ITEMS, 2)[1].tolist() == expected.nearest(ITEMS, 2)[1].tolist()
    assert actual.predict(ITEMS).tolist() == actual.labels.tolist()
    assert service.max_active_count == (1 if "batched" in name else 3)
    assert len(service.loops) == 1
    assert threading.active_count() == thread_count
    assert asyncio.run(distance(ITEMS[0], ITEMS[1])) == math.dist(ITEMS[0], ITEMS[1])


@pytest.mark.parametrize("centroid", [Mean(), NearestToMean(), Medoid()])
def test_workers_limit_the_calls_in_flight_and_do_not_change_the_result(centroid):
    signatures = []
    for workers, expected_count in [(None, 16), (1, 1), (20, 20)]:
        service = Service()
        model = ParallelKMeans(service, centroid, seed=0, workers=workers)
        signatures.append(get_result_signature(model.fit(2, np.array(ITEMS))))
        assert service.max_active_count == expected_count
    assert signatures[0] == signatures[1] == signatures[2]


def test_other_entry_points_keep_the_limit():
    service = Service()
    model = KMeansFactory.medoids(service, seed=0, workers=2)
    model.choose_k([2, 3], ITEMS)
    model.stability(2, ITEMS, resamples=2)
    model.fit(2, ITEMS, max_size=16)
    model.fit_many(2, [ITEMS[:9]] * 8)
    model.fit_radius(5, ITEMS)
    assert service.max_active_count == 2
    assert Medoid(service)(ITEMS) == Medoid(math.dist)(ITEMS)


def test_fit_works_under_a_running_loop_and_uses_it_from_to_thread():
    async def fit_twice():
        blocking, threaded = Service(), Service()
        first = KMeansFactory.medoids(blocking, seed=0).fit(3, ITEMS)
        second = await asyncio.to_thread(KMeansFactory.medoids(threaded, seed=0).fit, 3, ITEMS)
        assert first.centers == second.centers
        assert threaded.loops == {asyncio.get_running_loop()}

    with ThreadPoolExecutor(1) as executor:
        executor.submit(lambda: asyncio.run(fit_twice())).result()


@pytest.mark.parametrize("failure", ["exception", "interrupt", "interrupt under asyncio.run"])
def test_failure_cancels_the_calls_in_flight(failure):
    def on_call(count):
        if count == 12 and failure == "exception":
            raise TimeoutError("no reply")
        if count == 12:
            signal.raise_signal(signal.SIGINT)
        return 60 * (count > 5)

    service = Service(on_call)
    fit = partial(KMeansFactory.medoids(service, seed=0).fit, 3, ITEMS)

    async def fit_in_loop():
        fit()

    thread_count = threading.active_count()
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(
            FunctionError if failure == "exception" else KeyboardInterrupt
        ) as caught:
            asyncio.run(fit_in_loop()) if "asyncio" in failure else fit()
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert failure != "exception" or isinstance(caught.value.__cause__, TimeoutError)
    assert service.active_count == 0
    assert not asyncio.all_tasks(*service.loops)
    assert threading.active_count() == thread_count


def test_error_names_the_pair_that_failed():
    async def distance(item, center):
        await asyncio.sleep(0.001 * (item != 7))
        return 1 / (item - 7)

    model = KMeansFactory.medoids(distance)
    with pytest.raises(FunctionError, match=r"ZeroDivisionError.* items\[5\] = 7 "):
        model.assign([8], [10, 11, 12, 13, 14, 7, 15, *range(20, 60)])


@pytest.mark.filterwarnings("error")
def test_lambda_that_returns_a_coroutine_is_a_clear_error():
    service = Service()
    with pytest.raises(FunctionError, match="is not an async def function or a partial of one"):
        KMeansFactory.medoids(lambda a, b: service(a, b), workers=1).fit(2, ITEMS)


@pytest.mark.parametrize("centroid_type", [Medoid, NearestToMean])
def test_centroid_raises_the_error_that_cancelled_the_other_calls(centroid_type):
    def on_call(count):
        if count == 3:
            raise TimeoutError("no reply")
        return 60

    with pytest.raises(TimeoutError, match="no reply"):
        centroid_type(Service(on_call))(ITEMS)
