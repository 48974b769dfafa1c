"""The number of calls to user-supplied distance and key functions."""

import math
import re
from collections import Counter
from operator import itemgetter
from statistics import fmean

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from kmeans import FunctionError, KMeansFactory, ParallelKMeans
from kmeans.arithmetic.pairs import PairCache
from kmeans.centroids import Mean, Medoid, NearestToMean
from kmeans.distances import Euclidean, assume_metric, assume_symmetric, by
from tests.textbook import get_result_signature, make_blobs, to_tuples

DECLARATIONS = {"plain": lambda f: f, "symmetric": assume_symmetric, "metric": assume_metric}
VALIDATION_CALLS = {"plain": 0, "symmetric": 6 * 6, "metric": 16 * 16}


class RecordingDistance:
    def __init__(self):
        self.pairs = []

    def __call__(self, item, center):
        self.pairs.append((item, center))
        return math.dist(item, center)

    def count_duplicate_calls(self, declaration):
        pairs = self.pairs[VALIDATION_CALLS[declaration] :]
        return len(pairs) - len(set(pairs if declaration == "plain" else map(frozenset, pairs)))


@pytest.mark.parametrize("declaration", DECLARATIONS)
@pytest.mark.parametrize("memory", [1 << 28, 5 << 20], ids=["every column", "some columns"])
@pytest.mark.parametrize("options", [{"restarts": 2}, {"refine": "none"}])
def test_no_pair_is_evaluated_twice(declaration, memory, options):
    items = to_tuples(make_blobs(600, 4))
    distance = RecordingDistance()
    wrapped = DECLARATIONS[declaration](distance)
    model = KMeansFactory.medoids(wrapped, seed=0, workers=1, memory=memory, **options)
    result = model.fit(3, items[: 600 if memory > 1 << 25 or "refine" not in options else 150])
    assert result.distance_calls == len(distance.pairs)
    if memory > 1 << 25:
        result.silhouette()
        result.costs()
    assert distance.count_duplicate_calls(declaration) == 0


@pytest.mark.parametrize("declaration", DECLARATIONS)
def test_choose_k_evaluates_no_pair_twice(declaration):
    items = to_tuples(make_blobs(200))
    distance = RecordingDistance()
    model = KMeansFactory.medoids(DECLARATIONS[declaration](distance), seed=0, workers=1)
    model.choose_k(range(2, 12), items)
    assert distance.count_duplicate_calls(declaration) == 0
    assert (
        declaration == "plain"
        or len(distance.pairs) - VALIDATION_CALLS[declaration] <= 200 * 199 / 2
    )


@pytest.mark.parametrize("container", [list, np.array])
def test_duplicate_items_add_no_distance_calls(container):
    distinct = to_tuples(make_blobs(20))
    result = KMeansFactory.medoids(math.dist, seed=0, workers=1).fit(4, container(distinct * 25))
    deduplicated = KMeansFactory.medoids(math.dist, seed=0, workers=1).fit(4, distinct)
    assert result.distance_calls <= 20 * 20
    assert result.cost == pytest.approx(25 * deduplicated.cost)


@pytest.mark.parametrize("declaration", DECLARATIONS)
def test_budgeted_search_cost_is_close_to_full_matrix_search(declaration):
    matrix = make_blobs(1200, 6)
    model = KMeansFactory.medoids(DECLARATIONS[declaration](math.dist), seed=0, workers=1)
    result = model.fit(8, to_tuples(matrix))
    assert result.distance_calls <= 25 * 1200 * 8
    assert result.cost <= 1.012 * KMeansFactory.medoids(Euclidean(), seed=0).fit(8, matrix).cost
    assert result.labels.tolist() == cdist(matrix, result.centers).argmin(axis=1).tolist()


def test_false_symmetry_declaration_is_rejected():
    with pytest.raises(FunctionError, match="declared symmetric, but it is not symmetric"):
        KMeansFactory.medoids(assume_symmetric(lambda a, b: max(a - b, 0))).fit(2, range(20))


def test_symmetric_distance_allows_nonzero_self_distance():
    model = KMeansFactory.medoids(assume_symmetric(lambda a, b: 5 + abs(a - b)), seed=0)
    assert model.fit(2, [0, 1, 2, 20, 21, 22]).cost == 34


@pytest.mark.parametrize(
    ("inner", "centroid"),
    [(math.dist, Medoid()), (Euclidean(), Medoid()), (Euclidean(), NearestToMean())],
)
def test_key_is_called_once_per_item(inner, centroid):
    items = [{"position": point} for point in to_tuples(make_blobs(200))]
    call_counts = Counter()

    def key(item):
        call_counts[id(item)] += 1
        return item["position"]

    result = ParallelKMeans(by(key, inner), centroid, seed=0, workers=1).fit(5, items)
    assert set(call_counts.values()) == {1}
    assert result.predictor.distance.key is key
    expected = ParallelKMeans(by(itemgetter("position"), inner), centroid, seed=0).fit(5, items)
    assert result.cost == expected.cost


def test_on_pass_observes_and_stops_swap_search():
    items = to_tuples(make_blobs(900, 6))
    records = []
    completed = KMeansFactory.medoids(math.dist, seed=0, workers=1, on_pass=records.append).fit(
        9, items
    )
    stopped = KMeansFactory.medoids(math.dist, seed=0, on_pass=lambda _: True).fit(9, items)
    assert len(records) == completed.passes > 1
    assert (stopped.stop_reason, stopped.centers) == ("on_pass", records[0].centers)
    assert stopped.distance_calls < completed.distance_calls


PAIRS = {
    "medoids": (math.dist, Medoid()),
    "metric medoids": (assume_metric(math.dist), Medoid()),
    "metric mean": (
        assume_metric(math.dist),
        lambda cluster: tuple(map(fmean, zip(*cluster, strict=True))),
    ),
    "vectors": (Euclidean(), Mean()),
    "vector medoids": (Euclidean(), Medoid()),
}


def get_required_calls(fit_with_limit):
    with pytest.raises(ValueError, match="max_calls is 1, but") as caught:
        fit_with_limit(1)
    return int(re.search(r"may take (\d+) calls", str(caught.value))[1])


@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(max_examples=60)
@given(
    st.sampled_from(list(PAIRS)),
    st.floats(1, 30),
    st.sampled_from(
        [{}, {"restarts": 3}, {"trim": 0.1}, {"refine": "deep"}, {"init": "random"}, {"memory": 0}]
    ),
)
def test_max_calls_is_respected_and_result_is_complete(name, factor, options):
    items = to_tuples(make_blobs(150))

    def fit(limit):
        model = ParallelKMeans(*PAIRS[name], seed=0, workers=1, max_calls=limit, **options)
        return model.fit(5, items)

    limit = int(get_required_calls(fit) * factor)
    result = fit(limit)
    distances = cdist(items, result.centers)
    is_inlier = result.labels >= 0
    assert result.distance_calls <= limit
    assert result.labels[is_inlier].tolist() == distances.argmin(axis=1)[is_inlier].tolist()
    assert result.cost == pytest.approx((distances.min(axis=1)[is_inlier] ** result.power).sum())


@pytest.mark.parametrize("name", PAIRS)
def test_max_calls_sets_stop_reason_only_when_reached(name):
    items = to_tuples(make_blobs(400))

    def fit(limit):
        return ParallelKMeans(*PAIRS[name], seed=0, workers=1, max_calls=limit).fit(9, items)

    assert fit(get_required_calls(fit)).stop_reason == "max_calls"
    assert get_result_signature(fit(10**9)) == get_result_signature(fit(None))


@pytest.mark.parametrize("centroid", [Medoid(), Mean()])
@pytest.mark.parametrize("factor", [1, 3])
def test_max_calls_bounds_total_calls_of_choose_k(centroid, factor):
    items = to_tuples(make_blobs(300))
    distance = RecordingDistance()

    def choose_k(limit):
        model = ParallelKMeans(distance, centroid, seed=0, workers=1, max_calls=limit)
        return model.choose_k(range(2, 6), items)

    limit = factor * get_required_calls(choose_k)
    distance.pairs.clear()
    assert list(choose_k(limit).scores) == [2, 3, 4, 5]
    assert len(distance.pairs) <= limit


@given(st.integers(0, 99), st.booleans(), st.sampled_from([0, 6000, 1 << 20]))
def test_pair_cache_returns_only_stored_values(seed, symmetric, memory):
    rng = np.random.default_rng(seed)
    cache = PairCache(40, symmetric, memory)
    expected = rng.random((40, 40))
    indices = np.arange(40)
    expected = expected + expected.T if symmetric else expected
    for _ in range(8):
        cache.reserve_columns(rng.integers(40, size=1))
        rows, columns = rng.integers(40, size=(2, 30))
        uncached = np.unique(cache.compute_keys(rows, columns), return_index=True)[1]
        uncached = uncached[np.isnan(cache.get(rows[uncached], columns[uncached]))]
        cache.put(rows[uncached], columns[uncached], expected[rows[uncached], columns[uncached]])
    cached = cache.get(indices[:, None], indices)
    assert ((cached == expected) | np.isnan(cached)).all()
    assert memory < 1 << 20 or not np.isnan(cached[rows, columns]).any()
