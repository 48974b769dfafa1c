"""Result invariants hold for combinations of features."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from kmeans import KMeansFactory, ParallelKMeans
from kmeans.centroids import Mean, Median, Medoid, Mode, NearestToMean
from kmeans.distances import Euclidean, Hamming, Levenshtein, Manhattan, Precomputed
from kmeans.errors import BadItemError, FewerClustersWarning, FunctionError

RNG = np.random.default_rng(0)
POINTS = RNG.normal(size=(48, 3)) + 6 * np.eye(3)[RNG.integers(3, size=48)]
WORDS = ["".join(RNG.choice(list("abcde"), 6)) for _ in range(48)]
WEIGHTS = RNG.integers(4, size=48).astype(float)
PAIRS = {
    "means": (Euclidean(), Mean(), POINTS),
    "medians": (Manhattan(), Median(), POINTS),
    "members": (Euclidean(), NearestToMean(), list(POINTS)),
    "sparse": (Euclidean(), Mean(), sparse.csr_array(np.maximum(POINTS, 0))),
    "words": (Levenshtein(), Medoid(), WORDS),
    "modes": (Hamming(), Mode(), [tuple(word) for word in WORDS]),
}


def assert_invariants(result, items):
    distances = result.transform(items)
    is_inlier = result.labels >= 0
    assert np.array_equal(result.labels[is_inlier], result.predict(items)[is_inlier])
    assert result.cost == pytest.approx(
        (WEIGHTS * distances.min(axis=1) ** result.power)[is_inlier].sum()
    )
    assert np.bincount(result.labels[is_inlier], WEIGHTS[is_inlier], len(result.centers)).all()


@pytest.mark.parametrize("trim", [0, 0.1])
@pytest.mark.parametrize("name", PAIRS)
def test_invariants_hold_with_zero_weights_and_trim(name, trim):
    distance, centroid, items = PAIRS[name]

    def make_model(**options):
        return ParallelKMeans(distance, centroid, seed=1, trim=trim, workers=1, **options)

    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        choice = make_model().choose_k([1, 2, 3], items, weights=WEIGHTS)
    unrefined, refined, stopped, from_items = (
        make_model(**options).fit(4, items, weights=WEIGHTS)
        for options in (
            {"refine": "none"},
            {},
            {"on_pass": lambda _: True},
            {"init": lambda items, k, rng: [items[0]] * k},
        )
    )
    for result in (choice[1], choice[2], choice[3], unrefined, refined, stopped, from_items):
        assert_invariants(result, items)
    assert refined.cost <= unrefined.cost
    assigned = make_model().assign(refined.centers, items, weights=WEIGHTS)
    assert np.array_equal(assigned.labels, refined.labels)


@pytest.mark.parametrize("init", ["k-means++", "farthest", "random"])
def test_outliers_are_not_initial_centers(init):
    rng = np.random.default_rng(0)
    items = np.vstack([rng.normal(size=(360, 20)), 1000 * rng.normal(size=(40, 20))])
    initial_centers = [
        KMeansFactory.euclidean(init=init, trim=0.1, refine="none", seed=seed).fit(4, items).start
        for seed in range(40)
    ]
    assert np.abs(initial_centers).max() < 10


@pytest.mark.parametrize("sparse_type", [sparse.csr_array, sparse.csr_matrix])
def test_list_of_sparse_rows_is_read_as_a_matrix(sparse_type):
    items = sparse_type(np.maximum(POINTS, 0))
    model = KMeansFactory.euclidean(seed=0)
    result = model.fit(3, items)
    assert result.predict(result.clusters[2]).tolist() == [2] * result.sizes[2]
    assert model.assign(result.take([5, 9]), items).center_indices.tolist() == [5, 9]
    with pytest.raises(BadItemError, match=r"items\[1\] has shape \(2, 3\)"):
        result.predict([items[:1], items[:2]])


def test_unpickled_result_is_read_only_and_keeps_center_indices():
    positions = np.arange(600.0)
    model = ParallelKMeans(Precomputed(np.abs(positions[:, None] - positions)), Medoid(), seed=0)
    result = model.fit(1, range(300, 599))
    assert result.sizes.tolist() == [299]
    unpickled = pickle.loads(pickle.dumps(result, protocol=4))
    assert unpickled.center_indices.tolist() == [149]
    assert not any(
        a.flags.writeable for a in (unpickled.labels, unpickled.distances, unpickled.sizes)
    )


def test_centers_are_members_even_if_initial_centers_cost_less():
    items = [(0.0, 1.0), (1.0, 0.0), (0.0, -1.0), (-1.0, 0.0)]
    result = ParallelKMeans(Manhattan(), NearestToMean(), init=[(0.0, 0.0)]).fit(1, items)
    assert result.centers[0] is items[0]
    assert (result.cost, result.stop_reason) == (6, "converged")


@pytest.mark.parametrize("trim", [0, 0.2])
@pytest.mark.parametrize(("ks", "expected_k"), [(range(1, 7), 3), ([2, 5, 6], 5)])
def test_choose_k_skips_k_that_adds_no_center(ks, expected_k, trim):
    items = np.random.default_rng(0).normal(size=(3, 3))[np.arange(12) % 3]
    with pytest.warns(FewerClustersWarning):
        assert KMeansFactory.euclidean(trim=trim, seed=0).choose_k(ks, items).k == expected_k


def test_group_splits_dataframe_by_row():
    result = KMeansFactory.euclidean(init=[[0], [9]]).fit(2, [[9], [0]])
    frame = pd.DataFrame({"name": ["far", "near"], "size": [1, 2]})
    assert result.group(frame) == [[{"name": "near", "size": 2}], [{"name": "far", "size": 1}]]


def test_column_lookup_on_numeric_dataframe_row_suggests_to_dict():
    model = ParallelKMeans(lambda a, b: abs(a["x"] - b["x"]), Medoid())
    with pytest.raises(FunctionError, match="to_dict"):
        model.fit(2, pd.DataFrame(POINTS, columns=["x", "y", "z"]))
