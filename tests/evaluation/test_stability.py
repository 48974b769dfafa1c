import math
import os
import re
import statistics
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

from kmeans import FewerClustersWarning, KMeansFactory, ParallelKMeans
from kmeans.centroids import Medoid
from kmeans.distances import Gower

RNG = np.random.default_rng(0)
NOISE = RNG.normal(size=(240, 3))
BLOBS = NOISE + np.tile([[0, 0, 0], [9, 0, 0], [0, 30, 0], [9, 30, 0]], (60, 1))
MODEL = KMeansFactory.euclidean(seed=0)


def test_true_clusters_are_stable_and_noise_splits_are_not():
    assert MODEL.stability(4, BLOBS).clusters.min() > 0.98
    assert MODEL.stability(4, NOISE).mean < 0.7


def test_stability_is_indexed_by_the_fit_labels():
    items = np.vstack([NOISE, NOISE[:40] / 4 + 50])
    actual = MODEL.stability(4, items, resamples=8)
    assert (actual.result.labels == MODEL.fit(4, items).labels).all()
    assert np.flatnonzero(actual.clusters > 0.9).tolist() == [actual.result.labels[-1]]
    assert actual.similarities.shape == (8, 4) and f"{actual.mean:.2f}" in actual._repr_html_()


def test_similarities_match_set_jaccard():
    resamples = []

    def init(items, k, rng):
        resamples.append(list(items))
        return list(items)[:k]

    def compute_difference(a, b):
        return abs(a - b)

    items = NOISE[:40, 0].tolist()
    model = KMeansFactory.medoids(compute_difference, init=init, refine="none")
    actual = model.stability(3, items, resamples=4)
    for some, line in zip(resamples[1:5], actual.similarities, strict=True):
        new = list(map(set, model.fit(3, some).clusters))
        old = [set(cluster) & set(some) for cluster in actual.result.clusters]
        expected = [max(len(a & b) / len(a | b) for b in new) if a else math.nan for a in old]
        np.testing.assert_allclose(line, expected)


def test_result_is_independent_of_parallelism(monkeypatch):
    def similarities(**options):
        model = KMeansFactory.euclidean(seed=1, restarts=2, trim=0.05, **options)
        return model.stability(3, NOISE, resamples=4).similarities.tolist()

    alone = similarities(workers=1)
    assert similarities(workers=2) == alone
    monkeypatch.setattr("kmeans.algorithms.defaults.MIN_THREAD_REFIT_SECONDS", 0)
    with ThreadPoolExecutor(3) as executor:
        assert similarities(executor=executor) == similarities(workers=2) == alone


def test_refits_with_a_python_distance_run_in_other_processes(tmp_path):
    def compute_difference(a, b):
        return abs(a - b)

    def init(items, k, rng):
        return items[:k]

    def mean(items):
        (tmp_path / f"{os.getpid()}").touch()
        return sum(items) / len(items)

    items = NOISE[:30, 0].tolist()
    models = (
        ParallelKMeans(compute_difference, mean, seed=0, init=init, power=2, workers=n)
        for n in (1, 2)
    )
    alone, shared = (model.stability(3, items, resamples=4).similarities for model in models)
    np.testing.assert_array_equal(alone, shared)
    assert len(list(tmp_path.iterdir())) > 1


def test_only_integer_weights_are_resampled_as_repeats():
    items = [0, 1, 10, 11, 20]
    assert MODEL.stability(3, items, weights=[50] * 5).mean == 1
    assert MODEL.stability(3, items).mean < 1
    assert MODEL.stability(4, NOISE, weights=RNG.random(240) ** 4).mean < 0.75


def test_outliers_and_zero_weights_do_not_reduce_stability():
    items = np.vstack([BLOBS, 300 * NOISE[:6]])
    assert KMeansFactory.euclidean(seed=0, trim=0.06).stability(4, items).mean > 0.9
    assert MODEL.stability(4, items, weights=np.arange(246) < 240).mean > 0.98


def test_medoids_of_records_with_missing_values():
    table = pd.DataFrame({"x": BLOBS[:80, 1], "kind": list("aabb") * 20})
    table.loc[::7, "x"] = np.nan
    assert KMeansFactory.medoids(Gower(), seed=0).stability(2, table, resamples=4).mean == 1


@pytest.mark.parametrize(("centroid", "restarts"), [(Medoid(), 2), (statistics.fmean, 9)])
def test_refits_respect_max_calls(centroid, restarts):
    calls = []
    items = BLOBS[:60, 1].tolist()

    def compute_difference(a, b):
        calls.append(None)
        return abs(a - b)

    def model(limit):
        return ParallelKMeans(
            compute_difference, centroid, seed=0, restarts=restarts, max_calls=limit
        )

    for call in (
        lambda limit: model(limit).stability(2, items, resamples=3),
        lambda limit: model(limit).choose_k([2, 3], items, criterion="stability"),
    ):
        with pytest.raises(ValueError, match="may take") as error:
            call(10)
        needed = int(re.search(r"may take (\d+)", str(error.value))[1])
        calls.clear()
        call(needed)
        assert len(calls) <= needed


def test_few_items():
    assert MODEL.stability(3, [0, 1, 2]).clusters.tolist() == [1, 1, 1]
    assert MODEL.stability(1, [5]).mean == 1
    with pytest.warns(FewerClustersWarning):
        assert MODEL.stability(3, [0, 0, 0, 1, 1, 1], weights=[1, 0, 0, 1, 0, 0]).mean == 1
    with pytest.raises(ValueError, match="resamples must be at least 1"):
        MODEL.stability(2, NOISE, resamples=0)


def test_the_largest_stable_k_is_chosen():
    choice = MODEL.choose_k(range(1, 7), BLOBS, criterion="stability")
    assert (choice.k, choice.scores[2].stability) == (4, 1)
    assert math.isnan(choice.scores[1].stability) and choice.scores[6].stability < 0.95
    assert MODEL.choose_k([1], BLOBS, criterion="stability").k == 1


def test_scores_keep_their_names_in_a_data_frame():
    scores = MODEL.choose_k([2, 3], BLOBS).scores
    frame = pd.DataFrame(scores)
    assert frame.index.tolist() == ["cost", "variance_ratio", "silhouette", "elbow"]
    assert frame[3]["silhouette"] == scores[3].silhouette and math.isnan(scores[3].stability)


@pytest.mark.parametrize("model", [MODEL, ParallelKMeans(Gower(), Medoid(), seed=0)])
def test_separation_distinguishes_clusters_from_a_stable_split(model):
    strip = np.random.default_rng(0).random((600, 1))
    cut = model.stability(2, pd.DataFrame(strip), resamples=4)
    assert cut.mean > 0.85
    assert cut.separation.max() < 0.3
    real = model.stability(2, pd.DataFrame(strip + 3 * (strip > 0.5)), resamples=1)
    assert real.separation.tolist() == [1, 1]


def test_separation_is_the_depth_of_the_valley_and_counts_weights():
    # The medians are 0 and 4. The density is 8 and 12 there, and least at 2, where it is 2.
    items = np.arange(5.0)[:, None]
    repeats = [8, 3, 2, 4, 12]
    model = KMeansFactory.euclidean(init=[[0], [4]])
    assert model.stability(2, items, weights=repeats).separation.tolist() == [0.75, 0.75]
    assert model.stability(2, items.repeat(repeats, axis=0)).separation.tolist() == [0.75, 0.75]
    assert np.isnan(MODEL.stability(1, items).separation).all()
