import math
import pickle
from operator import itemgetter

import numpy as np
import pandas as pd
import pytest

from kmeans import FunctionError, ParallelKMeans, Predictor
from kmeans.capabilities.traits import DistanceTraits
from kmeans.centroids import DBA, Mean, Medoid, Prototype
from kmeans.distances import (
    DTW,
    Euclidean,
    Gower,
    Levenshtein,
    SciPy,
    assume_metric,
    assume_symmetric,
    by,
)
from kmeans.errors import BadItemError
from kmeans.sklearn import KMeans

CAPABILITIES = ("is_metric", "fold", "encode", "pairwise", "pairs", "prepare", "releases_gil")
first = itemgetter(0)


@pytest.mark.parametrize(
    ("distance", "expected"),
    [
        (assume_metric(math.dist), {"is_metric"}),
        (by(first, math.dist), set()),
        (by(first, Euclidean()), {"is_metric", "fold", "encode"}),
        (by(first, Levenshtein()), {"is_metric", "encode", "pairwise", "pairs", "releases_gil"}),
        (by(first, Gower()), {"prepare", "encode", "pairwise", "pairs", "releases_gil"}),
    ],
)
def test_a_wrapper_declares_what_the_inner_distance_can_do(distance, expected):
    assert {name for name in CAPABILITIES if getattr(DistanceTraits(distance), name)} == expected


def test_preparing_reaches_through_both_wrappers():
    items = [({"age": age},) for age in (0, 10, 40)]
    distance = by(first, assume_metric(Gower())).prepare(items)
    assert distance.is_metric
    assert distance(items[0], items[1]) == 0.25


def test_a_batched_form_without_codes_gets_lists_of_keys():
    class AbsoluteDifference:
        def __call__(self, item, center):
            return abs(item - center)

        def pairwise(self, items, centers):
            assert type(items) is type(centers) is list
            return abs(np.subtract.outer(items, centers))

    distance = by(len, AbsoluteDifference())
    batch = distance.encode(["a", "abcd"])
    assert distance.pairwise(batch, batch[:1]).tolist() == [[0], [3]]


def test_an_invalid_key_is_named():
    with pytest.raises(BadItemError, match=r"items\[1\] has NaN"):
        by(first, Euclidean()).encode([(1.0,), (math.nan,)])


def test_non_callable_key_is_rejected():
    with pytest.raises(TypeError, match="key given to by is 'name'"):
        by("name", Levenshtein())


@assume_metric
def decorated(a, b):
    return abs(a - b)


@assume_metric
@assume_symmetric
def decorated_twice(a, b):
    return abs(a - b)


@pytest.mark.parametrize("distance", [decorated, decorated_twice, by(abs, decorated)])
def test_decorated_functions_pickle(distance):
    for _ in range(2):
        assert pickle.loads(pickle.dumps(distance)) == distance


def test_key_cache_does_not_change_repr():
    distance = by(first, Euclidean())
    assert repr(distance._with_item_cache([(1,)])) == repr(distance)


def wrap_twice(distance):
    return assume_metric(assume_symmetric(distance))


def test_wrappers_preserve_named_scales():
    frame = pd.DataFrame({"a": [0.0, 4.0], "b": [0.0, 0.0]})
    model = ParallelKMeans(wrap_twice(Euclidean(scale={"a": 2})), Mean())
    assert model.fit(1, frame).distances.tolist() == [1, 1]


def test_wrappers_preserve_ignored_fields_in_describe():
    records = [{"a": index // 3, "id": index} for index in range(6)]
    model = ParallelKMeans(wrap_twice(Gower(ignore=["id"])), Prototype(), seed=0)
    assert {trait.field for trait in model.fit(2, records).describe()} == {"a"}


def test_wrappers_forward_dtw_options_to_dba():
    distance = wrap_twice(DTW(2, normalize=True))
    assert DBA().bind(distance, 2) == DBA(window=2, normalize=True)


def test_wrappers_preserve_the_allow_nan_tag():
    estimator = KMeans(distance=assume_symmetric(Euclidean(missing="skip")))
    assert estimator.__sklearn_tags__().input_tags.allow_nan


@pytest.mark.parametrize("inner", [Euclidean(), SciPy("euclidean"), math.dist])
def test_a_key_that_raises_on_a_center_is_a_function_error(inner):
    items = [("name", "tag", (float(x), 0.0)) for x in range(6)]
    distance = by(itemgetter(2), inner)
    message = r"IndexError.*\(0\.5, 0\.0\)"
    with pytest.raises(FunctionError, match=message) as raised:
        ParallelKMeans(distance, lambda bag: (0.5, 0.0)).fit(2, items)
    assert isinstance(raised.value.__cause__, IndexError)
    with pytest.raises(FunctionError, match=message):
        ParallelKMeans(distance, Medoid(), init=[(0.5, 0.0)]).fit(1, items)
    with pytest.raises(FunctionError, match=message):
        Predictor([(0.5, 0.0)], distance).predict(items)
