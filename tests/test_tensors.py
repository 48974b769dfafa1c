"""Tensors in and out: on the CPU, and on a simulated GPU."""

import pickle
from contextlib import nullcontext

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from kmeans import BadItemError, KMeansFactory, ParallelKMeans, Predictor
from kmeans.centroids import Medoid
from kmeans.distances import Euclidean
from kmeans.sklearn import KMeans

torch = pytest.importorskip("torch")
from tests.fake_device import open_device  # noqa: E402

RNG = np.random.default_rng(0)
TRUE_LABELS = np.arange(120) % 4
POINTS = np.float32(RNG.normal(size=(120, 5)) + 20 * np.eye(5)[TRUE_LABELS])
WEIGHTS = np.float32(RNG.integers(4, size=120))
MODEL = KMeansFactory.euclidean(seed=0)


@pytest.fixture(params=["cpu", "mps:0"])
def device(request):
    with nullcontext() if request.param == "cpu" else open_device(request.param):
        yield request.param


def download(tensor, device, dtype=None):
    assert str(tensor.device) == device
    assert not tensor.requires_grad
    assert dtype in (None, tensor.dtype)
    return tensor.numpy(force=True)


def compute_distances(points, centers):
    return np.linalg.norm(np.float64(points)[:, None] - centers, axis=2)


def assert_clustering(result, points, device, weights=None):
    assert (result._items.device or "cpu") == device  # Where it was computed.
    labels = download(result.labels, device, torch.int64)
    centers = download(result.center_matrix, device, torch.float32)
    distances = compute_distances(points, centers)
    assert_array_equal(labels, distances.argmin(axis=1))
    assert_allclose(download(result.distances, device), distances.min(axis=1), rtol=1e-5)
    for label, center in enumerate(centers):
        shares = (labels == label) * (1.0 if weights is None else weights)
        assert_allclose(center, np.average(points, 0, shares), atol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_fit_reads_any_float_tensor_without_changing_it(device, dtype):
    def create_tensor(values):
        return torch.as_tensor(values, device=device).to(getattr(torch, dtype)).requires_grad_()

    items = create_tensor(POINTS.T.copy()).T
    points = items.float().numpy(force=True).copy()
    model = KMeansFactory.euclidean(init=items[:4])
    result = model.fit(4, items, weights=create_tensor(WEIGHTS))
    assert_clustering(result, points, device, WEIGHTS)
    assert_array_equal(items.float().numpy(force=True), points)
    assert items.requires_grad


def test_cpu_float32_is_not_copied():
    tensor = torch.tensor(POINTS, requires_grad=True)
    result = MODEL.fit(4, tensor)
    assert np.shares_memory(result._items.values, tensor.detach().numpy())
    assert_array_equal(result.center_matrix, MODEL.fit(4, POINTS).center_matrix)


def test_result_members_are_tensors(device):
    items = torch.as_tensor(POINTS.copy(), device=device)
    result = KMeansFactory.euclidean(seed=0, trim=0.05).fit(4, items)
    labels = download(result.labels, device)
    for centers in result.centers, result.start, result.history[-1].centers:
        assert download(torch.stack(centers), device).shape == (4, 5)
    assert_array_equal(download(torch.stack(result.clusters[1]), device), POINTS[labels == 1])
    assert_array_equal(download(torch.stack(result.outliers), device), POINTS[labels == -1])
    assert_array_equal(download(result.take([7])[0], device), POINTS[7])
    assert download(result.representatives(1)[0][0], device).shape == (5,)
    assert_array_equal(download(result.group(items)[1][0], device), POINTS[labels == 1][0])
    assert_array_equal(result.assign(POINTS).labels, labels)
    assert result.silhouette() > 0.8
    assert result.costs()[-1] == pytest.approx(result.cost)
    assert result.center_indices is None
    assert str(result.describe()) == str(result.assign(POINTS).describe())
    assert "tensor" not in result._repr_html_()
    items[5, 2] += 1
    with pytest.raises(ValueError, match="modified in place"):
        result.take([5])


def test_predictions_follow_the_input(device):
    items = torch.as_tensor(POINTS, device=device).requires_grad_()
    predictor = MODEL.fit(4, items).predictor
    stored = pickle.dumps(predictor)
    assert b"torch" not in stored
    expected = compute_distances(POINTS, pickle.loads(stored).center_matrix)
    for each in predictor, pickle.loads(stored), Predictor(predictor.center_matrix, Euclidean()):
        assert_array_equal(download(each.predict(items), device, torch.int64), expected.argmin(1))
        assert_array_equal(each.predict(POINTS), expected.argmin(1))
        assert_allclose(download(each.transform(items), device), expected, rtol=1e-5)
        labels, distances = each.nearest(items, 2)
        assert_array_equal(download(labels, device, torch.int64), expected.argsort()[:, :2])
        assert_allclose(download(distances, device), np.sort(expected)[:, :2], rtol=1e-5)
    assert download(predictor.predict(items[:0]), device, torch.int64).shape == (0,)
    with pytest.raises(ValueError, match="3 values"):
        predictor.predict(items[:, :3])


def test_fit_many_choose_k_and_stability(device):
    items = torch.as_tensor(POINTS, device=device)
    weights = torch.as_tensor(WEIGHTS, device=device)
    batch = MODEL.fit_many(4, items.reshape(2, 60, 5), weights=weights.reshape(2, 60))
    assert_clustering(batch[1], POINTS[60:], device, WEIGHTS[60:])
    assert download(batch.labels, device, torch.int64).shape == (2, 60)
    assert download(batch.center_matrix, device).shape == (2, 4, 5)
    assert download(batch.costs, device)[1] == pytest.approx(batch[1].cost)
    model = KMeansFactory.euclidean(seed=0, refine="none")
    assert_clustering(model.choose_k([3, 4], items).best, POINTS, device)
    assert model.stability(4, items, resamples=1).mean == 1


def test_fit_radius(device):
    result = MODEL.fit_radius(10, torch.as_tensor(POINTS, device=device))
    assert_array_equal(download(result.labels, device, torch.int64), TRUE_LABELS)
    assert_array_equal(download(result.center_matrix, device), POINTS[:4])


def test_fit_stream(device):
    items = torch.as_tensor(POINTS, device=device)
    predictor = MODEL.fit_stream(4, iter(items.split(50)))
    expected = [POINTS[label::4].mean(axis=0) for label in range(4)]
    centers = download(predictor.center_matrix, device)
    assert_allclose(centers[centers.argmax(axis=1).argsort()], expected, atol=1e-4)


def test_data_loader_batches_must_have_one_field():
    items = torch.tensor(POINTS)
    data = torch.utils.data
    expected = MODEL.fit_stream(4, np.split(POINTS, 3)).center_matrix
    for dataset in items, data.TensorDataset(items), [{"embedding": row} for row in items]:
        predictor = MODEL.fit_stream(4, data.DataLoader(dataset, 40))
        assert_array_equal(download(predictor.center_matrix, "cpu"), expected)
    for dataset in data.TensorDataset(items, items[:, 0]), POINTS.tolist():
        with pytest.raises(ValueError, match=r"batches\[0\] has \d fields"):
            MODEL.fit_stream(4, data.DataLoader(dataset, 40))


def test_estimator(device):
    items = torch.as_tensor(POINTS, device=device).bfloat16().requires_grad_()
    estimator = KMeans(4, init=items[:4])
    assert_array_equal(download(estimator.fit_predict(items), device, torch.int64), TRUE_LABELS)
    assert download(estimator.cluster_centers_, device).shape == (4, 5)
    assert download(estimator.transform(items), device).shape == (120, 4)
    assert estimator.score(items) == pytest.approx(-estimator.inertia_)
    assert_array_equal(download(estimator.assign(items).labels, device), TRUE_LABELS)
    assert_array_equal(download(estimator.partial_fit(items).labels_, device), TRUE_LABELS)
    stored = pickle.dumps(estimator)
    assert b"torch" not in stored
    assert_array_equal(download(pickle.loads(stored).predict(items), device), TRUE_LABELS)


def test_plots():
    from matplotlib.figure import Figure

    from kmeans import plot

    with open_device():
        items = torch.as_tensor(POINTS, device="mps:0")
        result = MODEL.fit(4, items)
        for draw in plot.clusters, plot.silhouettes, plot.costs, plot.profiles, plot.series:
            assert draw(result, ax=Figure().add_subplot()).has_data()
        ax = plot.clusters(result, x=items[:, 0], y=items[:, 1], ax=Figure().add_subplot())
    assert_allclose(
        np.sort(ax.collections[0].get_offsets(), axis=0), np.sort(POINTS[:, :2], axis=0)
    )


def test_a_plain_function_gets_tensors():
    items = torch.tensor(POINTS[:24], requires_grad=True)
    result = ParallelKMeans(torch.dist, Medoid(), workers=1).fit(4, items)
    assert_array_equal(torch.stack(result.centers), POINTS[result.center_indices])
    assert_array_equal(download(result.predict(items), "cpu"), download(result.labels, "cpu"))
    stored = pickle.loads(pickle.dumps(result.predictor))
    assert stored.centers[0].untyped_storage().nbytes() == POINTS[0].nbytes


def test_a_list_of_tensors_is_read_as_rows(device):
    rows = list(torch.as_tensor(POINTS, device=device).bfloat16().requires_grad_())
    assert_array_equal(KMeansFactory.euclidean(init=rows[:4]).fit(4, rows).labels, TRUE_LABELS)
    assert_array_equal(KMeans(4, init=rows[:4]).fit_predict(rows), TRUE_LABELS)


@pytest.mark.parametrize(
    ("factory", "value", "message"),
    [
        (KMeansFactory.euclidean, np.nan, r"items\[77\] has NaN in column 0"),
        (KMeansFactory.euclidean, np.inf, r"items\[77\] has inf in column 0"),
        (KMeansFactory.cosine, 0, r"items\[77\] is a zero vector"),
    ],
)
def test_invalid_rows_are_named(device, factory, value, message):
    points = POINTS.copy()
    points[77] = value
    with pytest.raises(BadItemError, match=message):
        factory().fit(4, torch.as_tensor(points, device=device))


def test_unsupported_input_is_refused():
    with pytest.raises(TypeError, match="to_dense"):
        MODEL.fit(4, torch.tensor(POINTS).to_sparse())
    for name in "cuda:99", "gpu", "meta":
        with pytest.raises(ValueError, match="is not available"):
            KMeansFactory.euclidean(device=name).fit(4, POINTS)
    with open_device():
        items = torch.as_tensor(POINTS, device="mps:0")
        models = KMeansFactory.manhattan(), KMeansFactory.medoids(Euclidean())
        for model in *models, KMeansFactory.medoids(lambda a, b: 0):
            with pytest.raises(ValueError, match=r"Move tensors to the CPU with \.cpu\(\)"):
                model.fit(4, items)
        model = KMeansFactory.medoids(torch.dist, device="cpu", workers=1)
        assert str(model.fit(2, items[:4]).labels.device) == "mps:0"
