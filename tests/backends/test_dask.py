import os
import pickle
from dataclasses import dataclass

import dask
import dask.array as da
import dask.bag as db
import numpy as np
import pytest
from distributed import Status
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist

from kmeans import KMeansFactory, ParallelKMeans
from kmeans.centroids import Mean, Medoid, Prototype
from kmeans.distances import Euclidean, Gower, Levenshtein, assume_metric
from kmeans.errors import FunctionError
from kmeans.parallel import remote
from tests.parallel.conftest import client, start_local_cluster  # noqa: F401
from tests.parallel.tasks import count_worker_caches, kill_process

pytestmark = pytest.mark.filterwarnings("ignore:Sending large graph")

RNG = np.random.default_rng(0)
ROWS = RNG.normal(size=(60_000, 24)) + 3 * RNG.normal(size=(5, 24))[RNG.integers(5, size=60_000)]
SMALL_ROWS = ROWS[:600]
WEIGHTS = RNG.integers(0, 3, len(ROWS)) / 2
WORDS = ["".join(RNG.choice(list(stem), 6)) for stem in ("abc", "klm", "xyz") for _ in range(50)]


@pytest.fixture
def cluster(client):  # noqa: F811
    client.wait_for_workers(2)
    return client


@pytest.fixture
def traffic(monkeypatch):
    """The sizes of all messages to and from the workers."""
    sizes = []
    serialize = remote.serialize
    deserialize = remote.deserialize

    def count_serialize(*arguments, **options):
        message = serialize(*arguments, **options)
        sizes.append(len(message.data))
        return message

    monkeypatch.setattr(remote, "serialize", count_serialize)
    monkeypatch.setattr(
        remote, "deserialize", lambda *sent: sizes.append(len(sent[0])) or deserialize(*sent)
    )
    return sizes


def assert_identical(actual, expected):
    assert_array_equal(actual.centers, expected.centers)
    assert_array_equal(actual.labels, expected.labels)
    assert_array_equal(actual.distances, expected.distances)
    assert (actual.cost, actual.passes) == (expected.cost, expected.passes)


def assert_fixed_point(result, rows, centroid=np.mean):
    matrix = cdist(rows, result.centers, "euclidean" if centroid is np.mean else "cityblock")
    assert_array_equal(result.labels, matrix.argmin(axis=1))
    assert_allclose(result.distances, matrix.min(axis=1))
    expected = [centroid(rows[members], axis=0) for members in result.indices]
    assert_allclose(result.centers, expected, atol=1e-12)


@pytest.mark.parametrize(("name", "trim"), [("euclidean", 0.02), ("cosine", 0)])
@pytest.mark.slow
def test_array_matches_a_local_fit(cluster, name, trim):
    def fit(**options):
        model = getattr(KMeansFactory, name)(seed=0, max_passes=5, trim=trim, **options)
        return model.fit(7, ROWS, weights=WEIGHTS)

    expected = fit()  # First, or each worker would compile the same kernels.
    assert_identical(fit(executor=cluster), expected)


@pytest.mark.slow
def test_list_matches_a_local_fit(cluster):
    def fit(**options):
        distance = assume_metric(lambda a, b: abs(a - b))
        return ParallelKMeans(distance, Mean(), seed=0, power=2, **options).fit(
            4, SMALL_ROWS[:, 0].tolist()
        )

    actual = fit(executor=cluster)
    expected = fit()
    assert_identical(actual, expected)
    assert actual.distance_calls < 1.3 * expected.distance_calls


@pytest.mark.slow
def test_medoids_of_a_list_are_its_own_items(cluster):
    actual = KMeansFactory.medoids(Levenshtein(), seed=0, executor=cluster).fit(3, WORDS)
    expected = KMeansFactory.medoids(Levenshtein(), seed=0).fit(3, WORDS)
    assert all(a is b for a, b in zip(actual.centers, expected.centers, strict=True))


@pytest.mark.parametrize("wrap", [np.asarray, lambda rows: da.from_array(rows, (15_000, -1))])
@pytest.mark.slow
def test_only_centers_and_partial_sums_are_transferred_in_a_pass(cluster, traffic, wrap):
    totals = []
    model = KMeansFactory.euclidean(
        init=ROWS[:8],
        tol=0,
        max_passes=5,
        executor=cluster,
        on_pass=lambda _: totals.append(sum(traffic)),
    )
    model.fit(8, wrap(ROWS), weights=WEIGHTS)
    assert 0 < np.diff(totals).max() < len(ROWS) / 2
    assert not any(cluster.run(count_worker_caches).values())


@pytest.mark.slow
def test_collection_is_not_gathered(cluster, traffic):
    array = da.from_array(ROWS, (15_000, -1))
    result = KMeansFactory.euclidean(seed=0, tol=0, executor=cluster).fit(5, array)
    assert sum(traffic) < ROWS.nbytes / 4
    assert_fixed_point(result, ROWS)
    assert result.cost == pytest.approx(KMeansFactory.euclidean(seed=0).fit(5, ROWS).cost)


@pytest.mark.slow
def test_unknown_sizes_column_chunks_and_empty_partitions(cluster):
    kept = (np.arange(len(SMALL_ROWS)) >= 150) & (SMALL_ROWS[:, 0] > -3)
    array = da.from_array(SMALL_ROWS, (150, 10))[da.from_array(kept, 150)]
    rows = SMALL_ROWS[kept]
    result = KMeansFactory.euclidean(seed=0, tol=0, executor=cluster).fit(4, array)
    assert_fixed_point(result, rows)
    assert_array_equal(result.clusters[2], rows[result.labels == 2])
    assert result.center_indices is None
    assert_array_equal(result.predictor.predict(array, executor=cluster), result.labels)
    local = KMeansFactory.euclidean().assign(result.centers, rows)
    assert result.silhouette() == pytest.approx(local.silhouette())
    with cluster.as_current():
        assert_allclose(result.transform(array), cdist(rows, result.centers))


@pytest.mark.slow
def test_centroid_that_cannot_be_merged(cluster):
    array = da.from_array(SMALL_ROWS, (200, -1))
    model = KMeansFactory.manhattan(init=array[:3], tol=0, executor=cluster)
    assert_fixed_point(model.fit(3, array), SMALL_ROWS, np.median)


@pytest.mark.slow
def test_partitions_agree_on_a_precision(cluster):
    rows = np.float32([[0], [1], [1e25], [3e25]])
    model = KMeansFactory.euclidean(init=rows[1:3], executor=cluster)
    assert_identical(model.fit(2, da.from_array(rows, 2)), model.fit(2, rows))


@pytest.mark.slow
def test_sparse_blocks(cluster):
    rows = np.maximum(SMALL_ROWS - 2, 0)
    array = da.from_array(rows, (300, 12)).map_blocks(sparse.csr_array)
    assert_fixed_point(KMeansFactory.euclidean(seed=0, tol=0, executor=cluster).fit(3, array), rows)


def test_bag_of_strings(cluster):
    bag = db.from_sequence(["", *WORDS], partition_size=51).filter(len)
    result = KMeansFactory.medoids(Levenshtein(), seed=0, executor=cluster).fit(3, bag)
    assert sorted(result.clusters) == [WORDS[:50], WORDS[50:100], WORDS[100:]]
    assert [WORDS[row] for row in result.center_indices] == result.centers


@pytest.mark.slow
def test_bag_of_objects_under_plain_functions(cluster):
    @dataclass
    class Order:
        price: float

    def find_median(orders):
        return sorted(orders, key=lambda order: order.price)[len(orders) // 2]

    bag = db.from_sequence([1, 50, 2, 51, 3, 52], npartitions=3).map(Order)
    model = ParallelKMeans(
        lambda a, b: abs(a.price - b.price), find_median, seed=0, executor=cluster
    )
    assert sorted(order.price for order in model.run(2, bag)) == [2, 51]


@pytest.mark.slow
def test_distance_is_prepared_from_every_partition(cluster):
    records = [{"size": float(size), "wood": "oak" if size < 20 else "elm"} for size in range(40)]
    model = ParallelKMeans(Gower(), Prototype(), init=records[::39], executor=cluster)
    actual = model.fit(2, db.from_sequence(records, npartitions=4))
    expected = model.fit(2, records)
    assert actual.centers == expected.centers
    assert_allclose(actual.distances, expected.distances)


@pytest.mark.slow
def test_a_sample_to_learn_scales_from_keeps_its_weights(cluster, monkeypatch):
    monkeypatch.setattr("kmeans.data.partitions._SAMPLE_SIZE", 90)
    weights = np.arange(600) % 2
    rows = np.where(weights, 7.0, np.arange(600))[:, None]  # Constant, where it has any weight.
    model = ParallelKMeans(Euclidean(scale="std"), Mean(), executor=cluster)
    result = model.fit(1, da.from_array(rows, 199), weights=weights)
    assert result.predictor.distance.scale == (1,)


@pytest.mark.slow
def test_errors_count_rows_from_the_start_of_the_collection(cluster):
    rows = SMALL_ROWS.copy()
    rows[456, 7] = np.nan
    with pytest.raises(ValueError, match=r"items\[456\] has NaN in column 7"):
        KMeansFactory.euclidean(executor=cluster).fit(2, da.from_array(rows, 200))
    model = ParallelKMeans(lambda a, b: 1 / (a - 7) ** 2, Medoid(), init=[0], executor=cluster)
    with pytest.raises(FunctionError, match=r"items\[7\] = 7"):
        model.fit(1, db.range(10, npartitions=3))


@pytest.mark.slow
def test_unusable_collections(cluster):
    with pytest.raises(ValueError, match=r"no Dask client.*executor=client"):
        KMeansFactory.euclidean().fit(2, da.from_array(SMALL_ROWS))
    with pytest.raises(ValueError, match="items is empty"):
        KMeansFactory.euclidean(executor=cluster).fit(2, db.range(4, 2).filter(lambda _: False))
    with pytest.raises(TypeError, match="no partitions"):
        KMeansFactory.euclidean(executor=cluster).fit(2, dask.delayed(SMALL_ROWS))


@pytest.mark.parametrize("wrap", [np.asarray, lambda rows: da.from_array(rows, (15_000, -1))])
@pytest.mark.slow
def test_killed_worker_changes_nothing(cluster, wrap):
    def kill_one(record):
        if record.number == 2:
            kill_process(min(cluster.run(os.getpid).values()))

    def fit(**options):
        model = KMeansFactory.euclidean(init=ROWS[:8], tol=0, max_passes=5, **options)
        return model.fit(8, wrap(ROWS), weights=WEIGHTS)

    expected = fit(executor=cluster)
    assert_identical(fit(executor=cluster, on_pass=kill_one), expected)


@pytest.mark.slow
def test_a_result_pickles_without_its_client(cluster):
    model = ParallelKMeans(Levenshtein(), Medoid(), seed=0, refine="none", executor=cluster)
    result = model.fit(2, db.from_sequence(WORDS, npartitions=2))
    opened = pickle.loads(pickle.dumps(result))
    with dask.config.set(scheduler="synchronous"):
        assert opened.clusters == result.clusters


@pytest.mark.slow
def test_a_paused_worker_stalls_nothing(cluster):
    def set_status(name, dask_worker):
        dask_worker.memory_manager.memory_pause_fraction = False  # Or it would soon resume.
        dask_worker.status = Status[name]

    def pause(record):
        if record.number == 2:
            cluster.run(set_status, "paused", workers=[min(cluster.nthreads())])

    def fit(**options):
        return KMeansFactory.euclidean(init=ROWS[:8], tol=0, max_passes=5, **options).fit(8, ROWS)

    expected = fit()
    try:
        assert_identical(fit(executor=cluster, on_pass=pause), expected)
    finally:
        cluster.run(set_status, "running")


@pytest.mark.parametrize("wrap", [np.asarray, lambda rows: da.from_array(rows, (200, -1))])
@pytest.mark.slow
def test_an_adaptive_cluster_scales_up_from_no_workers(tmp_path, wrap):
    with start_local_cluster(tmp_path, n_workers=0, processes=False, protocol="tcp://") as idle:
        idle.cluster.adapt(minimum=0, maximum=1, interval="50ms", wait_count=100)
        result = KMeansFactory.euclidean(init=SMALL_ROWS[:3], tol=0, executor=idle).fit(
            3, wrap(SMALL_ROWS)
        )
    assert_fixed_point(result, SMALL_ROWS)
