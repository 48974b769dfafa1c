import itertools
import math
import pickle

import numpy as np
import pytest
from sklearn.metrics import calinski_harabasz_score, silhouette_score

from kmeans import FewerClustersWarning, KMeansFactory, ParallelKMeans
from kmeans.distances import Levenshtein

CORNERS = np.array([[0, 0], [20, 0], [0, 20], [20, 20]])
ITEMS = CORNERS.repeat(50, axis=0) + np.random.default_rng(0).normal(size=(200, 2))
MODEL = KMeansFactory.euclidean(seed=0)


@pytest.mark.parametrize("criterion", [None, "variance_ratio", "silhouette", "elbow"])
def test_every_criterion_finds_four_blobs(criterion):
    choice = MODEL.choose_k(range(1, 10), ITEMS, criterion=criterion)
    assert choice.k == 4 and choice.best is choice[4]
    assert choice.criterion == (criterion or "variance_ratio")


@pytest.mark.parametrize("trim", [0, 0.1])
@pytest.mark.parametrize("weighted", [False, True])
def test_scores_agree_with_scikit_learn(trim, weighted):
    repeats = np.arange(200) % 3 if weighted else np.ones(200, int)
    model = KMeansFactory.euclidean(seed=0, trim=trim, tol=0)
    choice = model.choose_k(range(2, 8), ITEMS, weights=repeats if weighted else None)
    for k, scores in choice.scores.items():
        result = choice[k]
        kept = repeats * (result.labels >= 0)
        items = ITEMS.repeat(kept, axis=0)
        labels = result.labels.repeat(kept)
        assert len(result.centers) == k
        assert labels.tolist() == result.predict(items).tolist()
        assert scores.cost == pytest.approx(((items - np.array(result.centers)[labels]) ** 2).sum())
        assert scores.silhouette == pytest.approx(silhouette_score(items, labels))
        assert scores.variance_ratio == pytest.approx(calinski_harabasz_score(items, labels))


def test_blockwise_silhouettes_match_reference():
    items = np.random.default_rng(0).normal(size=(1300, 5))
    choice = MODEL.choose_k(range(2, 6), items)
    for k, scores in choice.scores.items():
        assert scores.silhouette == pytest.approx(silhouette_score(items, choice[k].labels))


def test_the_elbow_is_the_depth_of_log_cost_below_its_chord():
    scores = MODEL.choose_k([1, 2, 3], [0, 2, 20, 22]).scores
    assert [score.cost for score in scores.values()] == [404, 4, 2]
    depth = (math.log(404 * 2) / 2 - math.log(4)) / math.log(404 / 2)
    assert [score.elbow for score in scores.values()] == pytest.approx([0, depth, 0])


def test_a_cost_of_zero_at_the_largest_k_leaves_the_other_elbows_as_they_are():
    short, full = (MODEL.choose_k(range(1, n), ITEMS[::20], criterion="elbow") for n in (10, 11))
    assert (full.scores[10].cost, full.scores[10].elbow, full.k) == (0, 0, 4)
    assert all(full.scores[k].elbow == scores.elbow for k, scores in short.scores.items())


@pytest.mark.filterwarnings("ignore::kmeans.FewerClustersWarning")
@pytest.mark.parametrize(("ks", "elbows"), [([1, 2, 3, 4], [0, 0, 1, 0]), ([3, 4, 5], [0, 0, 0])])
def test_the_elbow_is_where_the_cost_reaches_zero_and_stays(ks, elbows):
    choice = MODEL.choose_k(ks, [0.1, 0.7, 9] * 3, criterion="elbow")
    assert ([scores.elbow for scores in choice.scores.values()], choice.k) == (elbows, 3)


def test_ks_may_be_sparse_duplicated_and_unsorted():
    choice = MODEL.choose_k((k for k in [30, np.int64(4), 7, 2, 4]), ITEMS)
    assert [len(choice[k].centers) for k in choice.scores] == [2, 4, 7, 30]
    assert repr(choice) == "KChoice(k=4, criterion='variance_ratio', tried=[2, 4, 7, 30])"
    assert 7 in choice and 3 not in choice
    with pytest.raises(KeyError, match="k=3 was not tried"):
        choice[3]
    assert pickle.loads(pickle.dumps(choice)).scores == choice.scores


def test_undefined_scores_win_only_where_there_is_no_other():
    alone = MODEL.choose_k([1], ITEMS)
    assert alone.k == 1
    assert math.isnan(alone.scores[1].silhouette) and math.isnan(alone.scores[1].variance_ratio)
    assert MODEL.choose_k(range(1, 5), [0, 1, 50, 51]).k == 2


def test_too_few_distinct_items_warn_at_the_callers_line():
    with pytest.warns(FewerClustersWarning) as caught:
        assert MODEL.choose_k(range(1, 5), [4, 4, 4, 9, 9]).k == 2
    assert caught[0].filename == __file__


def test_strings_default_to_the_silhouette_criterion():
    words = [stem + end for stem in ("aaaaaa", "kkkkkk", "zzzzzz") for end in "bcdef"]
    choice = KMeansFactory.medoids(Levenshtein(), seed=0).choose_k(range(1, 7), iter(words))
    assert (choice.k, choice.criterion) == (3, "silhouette")


def test_plain_functions_share_one_distance_matrix_across_k():
    numbers = [100 * (index % 3) + index / 100 for index in range(300)]
    model = ParallelKMeans(
        lambda a, b: abs(a - b), lambda bag: sorted(bag)[len(bag) // 2], seed=0, workers=1
    )
    calls = []
    model.distance = lambda a, b: calls.append(0) or abs(a - b)
    choice = model.choose_k(range(2, 7), numbers)
    assert choice.k == 3
    assert len(calls) - choice.best.distance_calls == pytest.approx(300**2, rel=0.02)


def test_silhouette_sample_is_reported_and_matches_the_result():
    choice = MODEL.choose_k([3, 4], ITEMS, sample=40)
    assert choice.sample == 40
    assert choice.scores[3].silhouette == pytest.approx(choice[3].silhouette(40))


def test_one_seed_gives_one_choice_for_any_workers():
    one, many = (
        KMeansFactory.euclidean(seed=1, restarts=2, workers=workers).choose_k(range(2, 8), ITEMS)
        for workers in (1, 3)
    )
    assert one.scores == many.scores


def test_on_pass_stop_skips_larger_k():
    model = KMeansFactory.euclidean(seed=0, on_pass=lambda step: len(step.centers) == 3)
    assert list(model.choose_k(range(2, 9), ITEMS).scores) == [2, 3]


@pytest.mark.parametrize(
    ("ks", "keywords", "error", "message"),
    [
        (5, {}, TypeError, "such as range"),
        ("23", {}, TypeError, "such as range"),
        ([], {}, ValueError, "ks is empty"),
        ([2, 0], {}, ValueError, r"ks\[1\] must be at least 1"),
        ([2.5], {}, TypeError, r"ks\[0\] must be an integer"),
        ([2, 3], {"criterion": "gap"}, ValueError, "criterion must be one of"),
        ([2, 3], {"criterion": "elbow"}, ValueError, "three values"),
        ([2, 3], {"sample": 1}, ValueError, "sample must be at least 2"),
    ],
)
def test_invalid_arguments_are_rejected_before_reading_items(ks, keywords, error, message):
    items = iter([1, 2, 3])
    with pytest.raises(error, match=message):
        MODEL.choose_k(ks, items, **keywords)
    assert next(items) == 1


def test_excessive_k_and_explicit_init_are_rejected():
    with pytest.raises(ValueError, match="largest of ks is 201"):
        MODEL.choose_k([2, 201], ITEMS)
    with pytest.raises(ValueError, match="init gives the centers"):
        KMeansFactory.euclidean(init=CORNERS).choose_k([3, 4], ITEMS)


@pytest.mark.parametrize("ks", [range(2, 10**9), itertools.count(2), itertools.repeat(2)])
def test_unbounded_ks_are_rejected(ks):
    with pytest.raises(ValueError, match="ks has more than"):
        MODEL.choose_k(ks, ITEMS)


def test_unbounded_resampling_is_rejected():
    with pytest.raises(ValueError, match="resamples=1000000000"):
        MODEL.stability(2, ITEMS, resamples=10**9)
    model = KMeansFactory.euclidean(restarts=10**9, on_pass=lambda _: True)
    with pytest.raises(ValueError, match="restarts=1000000000"):
        model.choose_k([2, 3], ITEMS, criterion="stability")


def test_an_infeasible_k_is_skipped():
    choice = MODEL.choose_k(range(2, 8), ITEMS, min_size=40, max_size=70)
    assert list(choice.scores) == [3, 4, 5]
    assert choice.k == 4
    assert list(MODEL.choose_k([1, 2, 3], ITEMS, fixed=CORNERS[:2]).scores) == [2, 3]


@pytest.mark.parametrize("create_model", [KMeansFactory.euclidean, KMeansFactory.manhattan])
def test_on_pass_stops_the_fit_from_a_restart_that_is_not_the_cheapest(create_model):
    items = np.random.default_rng(0).normal(size=(200, 3))

    def create_stopping_model():
        numbers = []

        def stop_second_run(record):
            numbers.append(record.number)
            return numbers.count(1) == 2

        return create_model(seed=0, restarts=3, on_pass=stop_second_run)

    result = create_stopping_model().fit(3, items)
    assert result.cost == create_model(seed=0).fit(3, items).cost
    assert result.stop_reason == "on_pass"
    assert list(create_stopping_model().choose_k([3, 4, 5], items).scores) == [3]
