"""The metrics of SciPy, by name."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.spatial import distance as scipy

from kmeans import BadItemError, FunctionError, ParallelKMeans, Predictor
from kmeans.centroids import Mean, Medoid
from kmeans.distances import SciPy
from tests.distances.test_contract import assert_metric

ROWS = np.random.default_rng(0).random((40, 6)) * [1, 2, 3, 4, 5, 60]
NUMERIC_METRICS = "braycurtis canberra chebyshev cityblock correlation cosine euclidean hamming"
NUMERIC_METRICS += " jensenshannon mahalanobis minkowski seuclidean sqeuclidean"
BOOLEAN_METRICS = "dice jaccard rogerstanimoto russellrao sokalsneath yule"


@pytest.mark.filterwarnings("ignore::kmeans.FewerClustersWarning")
@pytest.mark.parametrize("name", f"{NUMERIC_METRICS} {BOOLEAN_METRICS}".split())
def test_every_metric_of_scipy(name):
    rows = ROWS.mean(axis=0) * 0.8 < ROWS if name in BOOLEAN_METRICS.split() else ROWS
    result = ParallelKMeans(SciPy(name), Medoid(), seed=0).fit(3, rows)
    square = Predictor(rows, result.predictor.distance).transform(rows)
    expected = scipy.pdist(rows, name)
    np.testing.assert_allclose(square[np.triu_indices(40, 1)], expected, atol=1e-12)
    if SciPy(name).is_metric:
        assert_metric(square.round(12))


def test_only_metrics_are_declared_so():
    metrics = SciPy("Cheb"), SciPy("minkowski", p=1), SciPy("mahalanobis", VI=np.eye(2))
    assert all(distance.is_metric for distance in metrics)
    others = SciPy("cosine"), SciPy("minkowski", p=0.5), SciPy("mahalanobis", VI=[[1, 2], [2, 1]])
    assert not any(distance.is_metric for distance in others)


@pytest.mark.parametrize("name", ["seuclidean", "mahalanobis"])
def test_learned_parameters_are_pickled_and_ignore_a_constant_column(name):
    padded = np.column_stack([ROWS, np.full(40, 0.1)])
    result = ParallelKMeans(SciPy(name), Mean(), power=2, seed=0).fit(3, padded)
    learned = (
        {"V": ROWS.var(0, ddof=1)} if name[0] == "s" else {"VI": np.linalg.inv(np.cov(ROWS.T))}
    )
    expected = scipy.cdist(ROWS[:2], np.array(result.centers)[:, :-1], name, **learned)
    unpickled = pickle.loads(pickle.dumps(result.predictor))
    np.testing.assert_allclose(unpickled.transform(padded[:2]), expected)


def test_proportional_rows_are_the_same_distribution():
    distances = Predictor(ROWS, SciPy("jensenshannon")).transform(ROWS * 3)
    assert distances.diagonal().max() < 1e-7


@pytest.mark.parametrize(
    ("name", "parameters"),
    [("manhatten", {}), ("cosine", {"p": 2}), ("minkowski", {"p": -1}), ("cityblock", {"w": [-1]})],
)
def test_invalid_names_and_parameters_are_rejected_at_once(name, parameters):
    with pytest.raises(ValueError, match=name):
        SciPy(name, **parameters)


def test_invalid_rows_are_named():
    with pytest.raises(BadItemError, match=r"items\[1\] has NaN"):
        Predictor([[1, 2]], SciPy("canberra")).predict([[1, 2], [np.nan, 2]])
    with pytest.raises(BadItemError, match="has 2 values, but w"):
        Predictor([[1, 2]], SciPy("canberra", w=[1, 2, 3])).predict([[1, 2]])
    with pytest.raises(FunctionError, match=r"nan for the item items\[1\]"):
        Predictor([[1, 2]], SciPy("cosine")).predict([[1, 2], [0, 0]])


@pytest.mark.parametrize("container", [np.asarray, np.ndarray.tolist, pd.DataFrame])
@pytest.mark.parametrize("offset", [0, 1000])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_mahalanobis_ignores_a_collinear_column(dtype, offset, container):
    independent = (ROWS[:, :2] + offset).astype(dtype)
    rows = container(np.column_stack([independent, independent.sum(axis=1)]))
    result = ParallelKMeans(SciPy("mahalanobis"), Medoid(), seed=0).fit(3, rows)
    expected = scipy.squareform(scipy.pdist(independent.astype(float), "mahalanobis"))
    actual = result.predictor.transform(rows)
    np.testing.assert_allclose(actual, expected[:, result.center_indices], atol=1e-3)


def test_mahalanobis_keeps_a_small_direction_above_rounding_noise():
    rows = np.column_stack([ROWS[:, 0], ROWS[:, 0] + 1e-4 * ROWS[:, 1]]).astype(np.float32)
    distance = SciPy("mahalanobis").prepare(rows)
    expected = scipy.pdist(rows.astype(float), "mahalanobis")[0]
    assert distance(rows[0], rows[1]) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("name", ["seuclidean", "mahalanobis"])
@pytest.mark.parametrize("total", [1, 1e9])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_column_that_is_constant_up_to_rounding_is_ignored(name, total, dtype):
    values = ROWS.astype(dtype)
    sums = (values / values.sum(axis=1, keepdims=True) * dtype(total)).sum(axis=1)
    assert np.ptp(sums) > 0
    rows = np.column_stack([values, sums])
    actual = Predictor(rows, SciPy(name).prepare(rows)).transform(rows)
    expected = scipy.squareform(scipy.pdist(values.astype(float), name))
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_large_integers_with_a_small_range_are_not_rounding_noise():
    rows = [[16_000_000], [16_000_001], [16_000_002]]
    assert SciPy("seuclidean").prepare(rows)(rows[0], rows[2]) == 2


def test_a_zero_variance_is_rejected():
    with pytest.raises(ValueError, match="Omit V"):
        SciPy("seuclidean", V=[1, 0])


@pytest.mark.parametrize(
    "name", sorted({*f"{NUMERIC_METRICS} {BOOLEAN_METRICS}".split()} - {"russellrao"})
)
@pytest.mark.parametrize("row", [[0, 0, 0], [1, 1, 1], [1, 0, 1]])
def test_identical_rows_are_at_distance_zero(name, row):
    assert SciPy(name).prepare(ROWS[:, :3])(row, row) == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize("name", ["braycurtis", "dice", "sokalsneath"])
def test_zero_rows_form_a_cluster(name):
    rows = [[0, 0, 0], [0, 0, 0], [1, 1, 0], [1, 1, 1]]
    result = ParallelKMeans(SciPy(name), Medoid(), seed=0).fit(2, rows)
    assert result.cost == pytest.approx(scipy.pdist(rows[2:], name)[0])


@pytest.mark.parametrize("name", ["jensenshannon", "cosine", "correlation"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_proportional_rows_form_a_cluster(name, dtype):
    rng = np.random.default_rng(0)
    profiles = np.array([[0.7, 0.3, 1e-12, 0], [0.1, 0.2, 0.3, 0.4]])
    rows = np.repeat(profiles, 30, axis=0) * rng.uniform(1, 100, (60, 1))
    rows[:, 2] += 1e-17 * rng.random(60)
    result = ParallelKMeans(SciPy(name), Medoid(), seed=0).fit(2, rows.astype(dtype))
    assert result.sizes.tolist() == [30, 30]
    assert result.distances.max() < 1e-6
    assert ParallelKMeans(SciPy(name), Medoid()).fit(1, rows[30:].astype(dtype)).cost < 1e-5


@pytest.mark.parametrize("name", ["jensenshannon", "cosine", "correlation"])
def test_an_undefined_distance_from_a_zero_row_is_an_error(name):
    with pytest.raises(FunctionError, match=r"items\[1\]"):
        Predictor([[1, 2]], SciPy(name)).predict([[1, 2], [0, 0]])
