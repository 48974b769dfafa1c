"""Every form of a distance function gives the same result, with as few calls as it allows."""

import numba
import numpy as np
import pytest

from kmeans import FewerClustersWarning, ParallelKMeans
from kmeans.backends.objects import elkan
from kmeans.backends.objects.shard import ObjectShard
from kmeans.centroids import Mean
from kmeans.distances import assume_metric
from tests import textbook
from tests.textbook import (
    BatchedMinkowski,
    PairedMinkowski,
    euclidean,
    make_blobs,
    manhattan,
    mean,
    median,
    to_tuples,
)

FORMS = {
    "plain": lambda p: {1: manhattan, 2: euclidean}[p],
    "metric": lambda p: assume_metric({1: manhattan, 2: euclidean}[p]),
    "batched": lambda p: BatchedMinkowski(p, is_metric=False),
    "batched metric": BatchedMinkowski,
    "paired": lambda p: PairedMinkowski(p, is_metric=False),
    "paired metric": PairedMinkowski,
}

AXIOM_CHECK_CALLS = 3


class CountingDistance:
    def __init__(self, is_metric):
        self.is_metric = is_metric
        self.calls = []

    def __call__(self, item, center):
        self.calls.append((item, center))
        return euclidean(item, center)


@pytest.mark.parametrize("memory", [1 << 28, 0])
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("p", "matrix", "k"),
    [(2, make_blobs(40, 5), 14), (1, textbook.make_integer_points(300), 7), (2, make_blobs(30), 1)],
    ids=["small-clusters", "ties", "one-cluster"],
)
def test_every_form_matches_lloyd(form, memory, p, matrix, k):
    start = textbook.take_distinct_rows(matrix, k)
    labels, centers, passes = textbook.run_lloyd(matrix, start, p)
    options = {"init": to_tuples(start), "tol": 0, "power": p, "memory": memory, "workers": 1}
    model = ParallelKMeans(FORMS[form](p), mean if p == 2 else median, **options)
    result = model.fit(k, to_tuples(matrix))
    assert (result.labels.tolist(), result.passes) == (labels.tolist(), passes)
    np.testing.assert_allclose(result.centers, centers)


@pytest.mark.parametrize("refine", ["quick", "deep"])
@pytest.mark.usefixtures("short_deep_search")
def test_seeded_fit_is_independent_of_form_and_memory(refine):
    items = to_tuples(textbook.make_integer_points(60, side=9))
    first, *others = (
        ParallelKMeans(form(1), median, seed=3, refine=refine, memory=memory, workers=1).fit(
            3 if refine == "deep" else 8, items
        )
        for form in FORMS.values()
        for memory in ([1 << 28] if refine == "deep" else [1 << 28, 0])
    )
    assert all(
        textbook.get_result_signature(other) == textbook.get_result_signature(first)
        for other in others
    )


@pytest.mark.parametrize(("memory", "saving"), [(1 << 28, 12), (0, 2)])
def test_a_metric_skips_most_calls_and_all_are_counted(memory, saving):
    items = to_tuples(make_blobs(1500))
    distance = CountingDistance(is_metric=True)
    model = ParallelKMeans(distance, mean, init=items[:20], tol=0, memory=memory, workers=1)
    result = model.fit(20, items)
    assert result.distance_calls == len(distance.calls)
    assert result.distance_calls * saving < 1500 * 20 * result.passes


def test_distances_to_unmoved_centers_are_not_recomputed():
    items = to_tuples(make_blobs(300))
    distance = CountingDistance(is_metric=False)
    result = ParallelKMeans(distance, mean, init=items[:10], tol=0, workers=1).fit(10, items)
    moves = 10 + sum(step.moved for step in result.history)
    assert len(distance.calls) - AXIOM_CHECK_CALLS == 300 * moves < 300 * 10 * result.passes


def test_first_assignment_reuses_the_distances_from_seeding():
    items = to_tuples(make_blobs(200))
    distance = CountingDistance(is_metric=False)
    options = {"init": "farthest", "refine": "none", "max_passes": 1, "workers": 1}
    result = ParallelKMeans(distance, mean, seed=0, **options).fit(5, items)
    assert result.distance_calls == 2 * 200 * 5 + AXIOM_CHECK_CALLS


def test_the_item_comes_first_and_the_center_second():
    def asymmetric_distance(item, center):
        return 10 * (item - center) if item > center else center - item

    result = ParallelKMeans(asymmetric_distance, max).assign([0, 10], [1, 2, 9])
    assert result.labels.tolist() == [1, 1, 1]
    assert result.transform([1]).tolist() == [[10, 9]]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_negative_rounding_error_is_clamped_to_zero(dtype):
    def cosine(a, b):
        return 1 - a @ b / np.linalg.norm(a) / np.linalg.norm(b)

    matrix = make_blobs(40).astype(dtype)
    assert min(map(cosine, matrix, matrix)) < 0
    assert ParallelKMeans(cosine, mean).assign(matrix, matrix).distances.min() == 0


def test_a_function_may_call_a_helper_that_rejects_read_only_rows():
    helper = numba.njit("float64(float64[::1], float64[::1])")(lambda a, b: abs(a[0] - b[0]))
    matrix = make_blobs(60)
    actual, expected = (
        ParallelKMeans(distance, Mean(), seed=0, workers=1).fit(3, matrix)
        for distance in (lambda a, b: helper(a, b), lambda a, b: abs(a[0] - b[0]))
    )
    assert textbook.get_result_signature(actual) == textbook.get_result_signature(expected)
    assert actual.predict(matrix).tolist() == expected.labels.tolist()


def test_a_function_that_writes_to_read_only_rows_modifies_only_copies():
    def subtract_in_place(item, center):
        item -= center
        return np.linalg.norm(item)

    matrix = make_blobs(60)
    result = ParallelKMeans(subtract_in_place, Mean(), seed=0, workers=1).fit(3, matrix)
    np.testing.assert_array_equal(matrix, make_blobs(60))
    np.testing.assert_allclose(
        result.distances, textbook.compute_distance_matrix(matrix, result.centers).min(axis=1)
    )
    np.testing.assert_allclose(
        result.transform(matrix), textbook.compute_distance_matrix(matrix, result.centers)
    )


def test_a_distance_that_is_never_zero_ends_the_search_for_more_centers():
    model = ParallelKMeans(lambda a, b: 1 + euclidean(a, b), mean, seed=0)
    with pytest.warns(FewerClustersWarning):
        assert sorted(model.run(3, [(4,), (4,), (9,), (9,)])) == [(4,), (9,)]


@pytest.mark.parametrize("memory", [1 << 28, 0])
@pytest.mark.parametrize("form", ["plain", "metric", "paired"])
def test_results_are_independent_of_chunk_size(monkeypatch, form, memory):
    items = to_tuples(make_blobs(150))
    weights = np.random.default_rng(0).random(150)
    model = ParallelKMeans(FORMS[form](2), Mean(), seed=0, init="random", memory=memory, workers=1)
    whole = model.fit(7, items, weights=weights)
    monkeypatch.setattr(ObjectShard, "get_max_chunk_size", lambda *_: 7)
    monkeypatch.setattr(elkan, "_BLOCK_ENTRIES", 60)
    chunked = model.fit(7, items, weights=weights)
    assert (textbook.get_result_signature(chunked), chunked.distance_calls) == (
        textbook.get_result_signature(whole),
        whole.distance_calls,
    )
