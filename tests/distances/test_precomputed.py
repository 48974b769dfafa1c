from itertools import combinations

import numpy as np
import pandas as pd
import pytest

from kmeans import KMeansFactory, Predictor
from kmeans.distances import Precomputed, assume_symmetric, by
from kmeans.errors import BadItemError

MINUTES = [[1, 50, 60], [1, 55, 70], [50, 1, 40], [60, 45, 1]]
LINE = abs(np.subtract.outer([0, 1, 2, 10, 11, 13], [0, 1, 2, 10, 11, 13]))


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        ([1, 2, 3], "squareform"),
        ([["a"]], "real number.*index_col=0"),
        (np.ma.masked_equal([[0, 1], [2, 0]], 2), "real number"),
        ([[0, 1], [-1, 0]], r"matrix\[1, 0\] is -1"),
        ([[0, np.nan], [1, 0]], r"matrix\[0, 1\] is nan"),
        ([[0, 1], [1, np.inf]], r"matrix\[1, 1\] is inf"),
    ],
)
def test_an_invalid_matrix_is_rejected(matrix, message):
    with pytest.raises(ValueError, match=message):
        Precomputed(matrix)


@pytest.mark.parametrize("bad", [-1, 2, 0.5, "a", [0, 1]])
def test_items_must_be_row_numbers(bad):
    with pytest.raises(BadItemError, match=r"items\[1\].*range\(2\)"):
        Precomputed(np.ones((2, 2))).encode([0, bad])


def test_the_matrix_is_neither_copied_nor_frozen():
    matrix = np.ones((3, 3), np.uint8)
    assert np.shares_memory(Precomputed(matrix).matrix, matrix)
    assert matrix.flags.writeable


@pytest.mark.parametrize("labels", [[1, 2, 3], ["1", "2", "3"], [1.0, 2.0, 3.0], [2, 1, 0]])
@pytest.mark.parametrize("name", ["candidates", "fixed"])
def test_centers_that_may_be_column_labels_are_rejected(labels, name):
    model = KMeansFactory.medoids(Precomputed(pd.DataFrame(MINUTES, columns=labels)))
    with pytest.raises(ValueError, match=r"(candidates|fixed) is also a label.*get_indexer"):
        model.fit(2, range(4), **{"candidates": range(3), name: [1, 2]})


@pytest.mark.parametrize("wrap", [assume_symmetric, lambda distance: by(int, distance)])
def test_wrappers_reject_labels_too(wrap):
    model = KMeansFactory.medoids(wrap(Precomputed(pd.DataFrame(LINE, range(1, 7), range(1, 7)))))
    with pytest.raises(ValueError, match="items is also a label"):
        model.fit(2, [1, 2, 3])
    with pytest.raises(ValueError, match="candidates is also a label"):
        model.fit(2, range(6), candidates=[1, 4])


@pytest.mark.parametrize("labels", [range(1, 7), range(101, 107), range(5, -1, -1)])
def test_items_that_may_be_row_labels_are_rejected(labels):
    distance = Precomputed(pd.DataFrame(LINE, labels, labels))
    with pytest.raises(ValueError, match="items is also a label"):
        KMeansFactory.medoids(distance).fit(2, labels[:4])
    with pytest.raises(ValueError, match="items is also a label"):
        Predictor([0, 4], distance).predict(labels[:4])


@pytest.mark.parametrize("labels", [range(6), range(1, 7), range(101, 107), list("abcdef")])
def test_values_that_can_only_be_positions_are_accepted(labels):
    model = KMeansFactory.medoids(Precomputed(pd.DataFrame(LINE, labels, labels)), seed=0)
    result = model.fit(2, range(6))
    assert sorted(result.centers) == [1, 4]
    assert result.predict([2, 3]).tolist() == result.labels[2:4].tolist()
    assert model.fit(2, range(6), candidates=range(6)).cost == 5


def test_a_csv_header_is_aligned_with_an_integer_index():
    frame = pd.DataFrame(LINE, range(10, 16), [str(label) for label in range(10, 16)])
    np.testing.assert_array_equal(Precomputed(frame.iloc[:, ::-1]).matrix, LINE)


def make_disconnected_matrix(rng, dtype):
    """Distances among 14 points in 3 components, with infinity between the components."""
    points = rng.random((14, 2))
    components = rng.permutation(np.repeat([0, 1, 2], [9, 4, 1]))
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    return np.where(components[:, None] == components, distances, np.inf).astype(dtype)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("option", ["plain", "weights", "candidates", "power", "is_metric"])
@pytest.mark.parametrize(
    ("dtype", "sentinel"), [(np.float32, None), (np.float64, None), (np.float64, 1e18)]
)
def test_a_sentinel_for_unreachable_pairs_gives_the_optimum(dtype, sentinel, option, seed):
    rng = np.random.default_rng(seed)
    matrix = make_disconnected_matrix(rng, dtype)
    k = 3 + seed % 3
    weights = 10 ** rng.uniform(0, 5, 14) if option == "weights" else np.ones(14)
    power = 2 if option == "power" else 1
    costs = matrix.astype(float) ** power
    expected = min(weights @ costs[:, sites].min(axis=1) for sites in combinations(range(14), k))
    finite = np.nan_to_num(matrix, posinf=sentinel)
    distance = Precomputed(finite, is_metric=option == "is_metric")
    model = KMeansFactory.medoids(distance, seed=seed, power=power)
    candidates = range(14) if option == "candidates" else None
    result = model.fit(k, range(14), weights=weights, candidates=candidates)
    assert result.cost == pytest.approx(expected)
    entries = np.minimum(finite[:, result.centers].astype(float), 1e100)
    np.testing.assert_array_equal(result.predictor.transform(range(14)), entries)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_choose_k_finds_the_components(dtype):
    matrix = np.nan_to_num(make_disconnected_matrix(np.random.default_rng(0), dtype))
    model = KMeansFactory.medoids(Precomputed(matrix), seed=0)
    assert model.choose_k(range(2, 6), range(14)).k == 3
    assert model.fit(3, range(14)).silhouette() == pytest.approx(13 / 14)  # A singleton scores 0.


def test_the_cost_of_an_unreachable_item_is_its_entry():
    matrix = np.nan_to_num(make_disconnected_matrix(np.random.default_rng(0), np.float32))
    result = KMeansFactory.medoids(Precomputed(matrix), seed=0).fit(2, range(14))
    assert result.cost == float(matrix.max())


SITE_COSTS = np.random.default_rng(0).random((30, 6))


@pytest.mark.parametrize("container", [np.array, list, pd.Series])
def test_a_boolean_mask_is_not_read_as_positions(container):
    model = KMeansFactory.medoids(Precomputed(SITE_COSTS), seed=0)
    mask = container([False, False, False, True, True, True])
    with pytest.raises(BadItemError, match="flatnonzero"):
        model.fit(2, range(30), candidates=mask)


@pytest.mark.parametrize("names", [list("abcdef"), [f"0{100 + 3 * i}" for i in range(6)]])
def test_a_series_is_aligned_with_the_labels_of_the_matrix(names):
    model = KMeansFactory.medoids(Precomputed(pd.DataFrame(LINE, names, names)), seed=0)
    values = [9, 1, 1, 1, 1, 9]
    shuffled = pd.Series(values, names).iloc[[1, 0, 2, 5, 3, 4]]
    for weights in shuffled, pd.Series(values):
        assert sorted(model.fit(2, range(6), weights=weights).centers) == [0, 5]
    result = model.fit(3, range(6), loads=shuffled, max_size=9)
    assert sorted(np.bincount(result.labels, values)) == [4, 9, 9]
    with pytest.raises(ValueError, match=f"lacks the label '{names[0]}'"):
        model.fit(2, range(6), weights=shuffled.rename({names[0]: "A"}))


def test_a_series_of_size_bounds_is_aligned_with_the_fixed_centers():
    labelled = pd.DataFrame(SITE_COSTS, columns=list("abcdef"))
    for matrix, bounds in (SITE_COSTS, {3: 5, 5: 25}), (labelled, {"d": 5, "f": 25}):
        model = KMeansFactory.medoids(Precomputed(matrix), seed=0)
        result = model.fit(2, range(30), fixed=[5, 3], max_size=pd.Series(bounds))
        assert result.centers == [5, 3]
        assert list(result.sizes) == [25, 5]
    with pytest.raises(ValueError, match="may hold positions or the labels"):
        KMeansFactory.medoids(Precomputed(SITE_COSTS)).fit(
            2, range(30), fixed=[1, 0], max_size=pd.Series([5, 25])
        )


def test_size_bounds_follow_the_index_of_a_table_of_fixed_centers():
    depots = pd.DataFrame({"x": [0.0, 9.0], "capacity": [1, 3]}, index=["west", "east"])
    items = pd.DataFrame({"x": [0.0, 1.0, 2.0, 9.0]})
    result = KMeansFactory.euclidean().fit(
        2, items, fixed=depots[["x"]], max_size=depots["capacity"].sort_index()
    )
    assert list(result.labels) == [0, 1, 1, 1]


def test_fixed_sites_need_no_candidates():
    model = KMeansFactory.medoids(Precomputed(SITE_COSTS), seed=0)
    result = model.fit(2, range(30), fixed=[5, 3])
    assert list(result.labels) == list(SITE_COSTS[:, [5, 3]].argmin(axis=1))
    with pytest.raises(ValueError, match="give more candidates"):
        model.fit(SITE_COSTS.shape[1] + 1, range(30), fixed=[5, 3])


def test_every_column_of_a_rectangular_frame_is_a_candidate():
    frame = pd.DataFrame(MINUTES, columns=[2, 0, 1])
    result = KMeansFactory.medoids(Precomputed(frame), seed=0).fit(3, range(4))
    assert (sorted(result.centers), result.cost) == ([0, 1, 2], 4)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_square_matrix_with_its_labels_needs_explicit_candidates(axis):
    matrix = np.insert(LINE, 0, range(101, 107), axis)
    model = KMeansFactory.medoids(Precomputed(matrix), seed=0)
    with pytest.raises(ValueError, match="holds labels"):
        model.fit(2, range(len(matrix)))
    assert len(model.fit(2, range(len(matrix)), candidates=range(matrix.shape[1])).centers) == 2


@pytest.mark.parametrize("k", [3, 20])
@pytest.mark.parametrize("is_symmetric", [False, True])
def test_memory_order_does_not_change_an_optimum_of_single_swaps(k, is_symmetric):
    rng = np.random.default_rng(k)
    matrix = rng.random((300, 300))
    matrix = matrix + matrix.T if is_symmetric else matrix
    np.fill_diagonal(matrix, 0)
    weights = rng.integers(1, 4, 300)
    for layout in matrix, np.asfortranarray(matrix):
        model = KMeansFactory.medoids(Precomputed(layout), seed=0)
        result = model.fit(k, range(300), weights=weights)
        costs = matrix[:, result.centers]
        assert result.labels.tolist() == costs.argmin(axis=1).tolist()
        assert result.cost == pytest.approx(weights @ costs.min(axis=1))
        for index in range(k):
            caps = np.delete(costs, index, axis=1).min(axis=1, keepdims=True)
            assert (weights @ np.minimum(matrix, caps)).min() >= result.cost * (1 - 1e-9)
