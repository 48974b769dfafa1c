import pickle
import tracemalloc
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from kmeans import BadItemError, FewerClustersWarning, FunctionError, KMeansFactory, ParallelKMeans
from kmeans.centroids import GeographicMean, Mean
from kmeans.distances import Euclidean, Gower, Haversine, Manhattan, assume_metric, by

TRUTH = 20.0 * np.indices((4, 4)).reshape(2, -1).T
SORTED = TRUTH.repeat(300, axis=0) + np.random.default_rng(0).normal(size=(4800, 2))
SHUFFLED = np.random.default_rng(1).permutation(SORTED)
MEANS = SORTED.reshape(16, 300, 2).mean(axis=1)
MODEL = KMeansFactory.euclidean(seed=0)


def compute_center_error(predictor, expected):
    """The maximum distance from an expected center to the nearest fitted center."""
    differences = np.array(predictor.centers) - np.array(expected)[:, None]
    return np.linalg.norm(differences, axis=2).min(axis=1).max()


@pytest.mark.parametrize("items", [SORTED, SHUFFLED], ids=["sorted", "shuffled"])
@pytest.mark.parametrize("batches", [1, 20, 600])
def test_finds_the_exact_means_in_any_order_and_batch_size(items, batches):
    assert (
        compute_center_error(MODEL.fit_stream(16, iter(np.array_split(items, batches))), MEANS)
        < 1e-9
    )


def test_empty_and_tiny_batches_and_mixed_containers():
    batches = [[], SHUFFLED[:1].tolist(), SHUFFLED[:0], iter(SHUFFLED[1:3]), pd.DataFrame()]
    assert compute_center_error(MODEL.fit_stream(16, [*batches, SHUFFLED[3:], ()]), MEANS) < 1e-9


def test_outliers_do_not_mask_clusters_in_their_batch():
    far = np.array([[1e9, 0], [0, 1e6]])
    predictor = MODEL.fit_stream(18, [np.vstack([far, SHUFFLED])])
    assert compute_center_error(predictor, [*MEANS, *far]) < 1e-9


def test_a_buffer_may_be_reused():
    def reuse_buffer(buffer):
        for batch in np.split(SHUFFLED, 48):
            buffer[:] = batch
            yield buffer
        buffer[:] = np.nan

    assert (
        compute_center_error(MODEL.fit_stream(16, reuse_buffer(np.empty((100, 2)))), MEANS) < 1e-9
    )


def test_frames_are_matched_by_column_name():
    frame = pd.DataFrame(SHUFFLED * [1, 2], columns=["x", "y"])
    predictor = MODEL.fit_stream(16, [frame[:900], frame[900:][["y", "x"]]])
    assert compute_center_error(predictor, MEANS * [1, 2]) < 1e-9
    predictor = pickle.loads(pickle.dumps(predictor))
    assert (predictor.predict(frame[["y", "x"]]) == predictor.predict(frame.to_numpy())).all()
    with pytest.raises(ValueError, match=r"batches\[1\] lacks the column 'y'"):
        MODEL.fit_stream(2, [frame, frame[["x"]]])


def test_sparse_batches():
    batches = map(sparse.csr_array, np.split(SHUFFLED, 4))
    assert compute_center_error(MODEL.fit_stream(16, batches), MEANS) < 1e-9


def test_centers_come_from_the_sums_not_from_other_centers():
    units = np.random.default_rng(0).normal(size=(3000, 8)) + 0.2
    units /= np.linalg.norm(units, axis=1, keepdims=True)
    predictor = KMeansFactory.cosine(seed=0).fit_stream(1, np.split(units, 10))
    assert (
        compute_center_error(predictor, [units.sum(axis=0) / np.linalg.norm(units.sum(axis=0))])
        < 1e-9
    )
    coordinates = ParallelKMeans(Haversine(), GeographicMean()).fit_stream(
        1, [[(0, 177)], [(0, -179)]]
    )
    assert compute_center_error(coordinates, [(0, 179)]) < 1e-9


@dataclass
class Order:
    price: float


class MeanOrder:
    def __call__(self, orders):
        return self.finish(self.terms(orders).mean(axis=0)[None])[0]

    def terms(self, orders):
        return np.array([[order.price] for order in orders])

    def finish(self, means):
        return [Order(price) for (price,) in means.tolist()]


@pytest.mark.parametrize("workers", [1, 2])
def test_objects_may_be_mutated_between_batches(workers):
    def batches():
        orders = [Order(0), Order(0)]
        for orders[0].price, orders[1].price in [(1, 100), (3, 104)]:
            yield orders

    model = ParallelKMeans(lambda a, b: abs(a.price - b.price), MeanOrder(), workers=workers)
    assert sorted(order.price for order in model.fit_stream(2, batches()).centers) == [2, 102]


def test_too_few_distinct_items_warn_at_the_callers_line():
    with pytest.warns(FewerClustersWarning) as caught:
        predictor = MODEL.fit_stream(3, [[0.1, 0.1, 0.1, 0.7]] * 9)
    assert sorted(np.ravel(predictor.centers)) == pytest.approx([0.1, 0.7])
    assert caught[0].filename == __file__


def test_k_centers_are_found_among_duplicates_with_zero_memory():
    items = np.eye(60).repeat(20, axis=0)
    predictor = KMeansFactory.euclidean(seed=0, memory=0).fit_stream(60, [items])
    assert compute_center_error(predictor, np.eye(60)) == 0


def test_memory_does_not_grow_with_a_drifting_stream():
    def measure_peak_memory(count):
        tracemalloc.start()
        MODEL.fit_stream(4, (SHUFFLED[:1000] + 100 * step for step in range(count)))
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak_bytes

    assert measure_peak_memory(15) * 1.3 > measure_peak_memory(100)


def test_one_seed_gives_one_result_for_any_workers():
    one, many = (
        KMeansFactory.euclidean(seed=3, workers=workers).fit_stream(9, np.split(SHUFFLED, 4))
        for workers in (1, 3)
    )
    assert np.array_equal(one.centers, many.centers)


def test_init_and_on_pass_apply_to_the_last_step():
    passes = []
    model = KMeansFactory.euclidean(init=TRUTH, on_pass=passes.append)
    assert np.array(model.fit_stream(16, np.split(SHUFFLED, 4)).centers) == pytest.approx(MEANS)
    assert passes
    batches = iter(np.split(SHUFFLED, 4))
    with pytest.raises(ValueError, match="init gives 16 centers"):
        model.fit_stream(3, batches)
    assert len(list(batches)) == 3


@pytest.mark.parametrize(
    ("model", "k", "message"),
    [
        (KMeansFactory.manhattan(), 2, "Median.* cannot be merged"),
        (KMeansFactory.euclidean(trim=0.1), 2, "trim is 0.1"),
        (MODEL, 0, "k must be at least 1"),
    ],
)
def test_invalid_settings_are_rejected_before_reading_a_batch(model, k, message):
    batches = iter([SORTED])
    with pytest.raises(ValueError, match=message):
        model.fit_stream(k, batches)
    assert next(batches) is SORTED


@pytest.mark.parametrize(
    ("batches", "error", "message"),
    [
        (SORTED, TypeError, "iterable of batches"),
        (pd.DataFrame(SORTED), TypeError, "iterable of batches"),
        ([1, 2], TypeError, r"batches\[0\] must be a collection"),
        ([[], []], ValueError, "holds no items"),
        ([[1]], ValueError, "only 1 items"),
        ([[1], [], [2, np.nan]], BadItemError, r"batches\[2\]\[1\] has NaN"),
        ([SORTED, [[1, 2, 3]]], ValueError, r"batches\[1\].* 3 values.* earlier batches have 2"),
    ],
)
def test_bad_batches_are_named(batches, error, message):
    with pytest.raises(error, match=message):
        MODEL.fit_stream(2, batches)


def test_a_failing_distance_names_the_batch_and_keeps_its_cause():
    model = ParallelKMeans(lambda a, b: abs(a - b) * (1 / (a - 7)) ** 2, Mean())
    with pytest.raises(FunctionError, match=r"batches\[1\]") as caught:
        model.fit_stream(2, [[1, 2], [7]])
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


@pytest.mark.parametrize(
    ("distance", "convert", "placeholder"),
    [
        (Euclidean(scale="std"), np.asarray, 7),
        (Euclidean(scale="std"), sparse.csr_array, 0),
        (Euclidean(scale="std", missing="skip"), pd.DataFrame, np.nan),
        (Manhattan(scale="robust"), np.ndarray.tolist, 7),
        (assume_metric(Euclidean(scale="std")), np.float32, 0.1),
    ],
)
def test_a_column_without_a_learned_scale_must_stay_constant(distance, convert, placeholder):
    constant = SHUFFLED[:200].copy()
    constant[:, 1] = placeholder
    model = ParallelKMeans(distance, Mean(), seed=0)
    predictor = model.fit_stream(1, map(convert, np.split(constant, 2)))
    assert predictor.centers[0][0] == pytest.approx(constant[:, 0].mean())
    with pytest.raises(ValueError, match=r"Column 1 varies in batches\[2\].*scale=\["):
        model.fit_stream(4, map(convert, [constant, constant, SHUFFLED]))


@pytest.mark.parametrize("placeholder", [5.0, None])
@pytest.mark.parametrize("distance", [Gower(), by(lambda order: order, Gower())])
def test_a_gower_field_without_a_learned_range_must_stay_constant(distance, placeholder):
    @dataclass
    class Sale:
        price: float
        discount: float | None = placeholder

    class MeanSale(MeanOrder):
        def finish(self, means):
            return [Sale(price) for (price,) in means.tolist()]

    model = ParallelKMeans(distance, MeanSale(), seed=0, workers=1)
    assert model.fit_stream(1, [[Sale(1), Sale(2)], [Sale(6)]]).centers == [Sale(3)]
    with pytest.raises(ValueError, match=r"Column 'discount' varies in batches\[1\]"):
        model.fit_stream(1, [[Sale(1), Sale(2)], [Sale(6, 9.0)]])
