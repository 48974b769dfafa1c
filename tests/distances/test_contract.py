"""Whatever a built-in distance declares is true of it."""

import copy
import pickle
import pickletools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kmeans import distances
from kmeans.capabilities.traits import DistanceTraits
from kmeans.distances.encoding import encode_items
from kmeans.protocols import as_sequence
from tests.distances.catalogue import CASES

examples = settings(max_examples=25, deadline=None, derandomize=True, database=None)


def unpack_batch(distance, batch):
    return batch if DistanceTraits(distance).encode else as_sequence(batch)


def parametrize_cases(capability=None):
    chosen = {
        name: case
        for name, case in CASES.items()
        if capability is None or getattr(DistanceTraits(case.distance), capability)
    }
    return pytest.mark.parametrize("case", chosen.values(), ids=chosen.keys())


def draw_items(data, case, min_count=1):
    items = data.draw(st.lists(case.item, min_size=min_count, max_size=10))
    return case.prepared(items), items


def compute_matrix(distance, items, centers):
    return np.array([[distance(item, center) for center in centers] for item in items])


def assert_metric(square):
    tolerance = 1e-7 * square.max() + 1e-12
    assert not square.diagonal().any()
    np.testing.assert_array_equal(square, square.T)
    assert (square[:, None, :] <= square[:, :, None] + square[None, :, :] + tolerance).all()


def test_the_catalogue_has_every_built_in():
    classes = {name for name in distances.__all__ if name[0].isupper()}
    assert {type(case.distance).__name__ for case in CASES.values()} >= classes


@parametrize_cases()
@examples
@given(data=st.data())
def test_agrees_with_an_independent_answer(case, data):
    distance, (item, center, *_) = draw_items(data, case, min_count=2)
    before = copy.deepcopy((item, center))
    value = distance(item, center)
    assert isinstance(value, float)
    assert value >= 0
    assert value == pytest.approx(case.answer(item, center), rel=1e-7, abs=1e-9)
    assert (item, center) == before


@parametrize_cases("is_metric")
@examples
@given(data=st.data())
def test_a_metric_obeys_the_axioms(case, data):
    distance, items = draw_items(data, case, min_count=3)
    assert_metric(compute_matrix(distance, items[:4], items[:4]))


@parametrize_cases("fold")
@examples
@given(data=st.data())
def test_the_fold_is_the_distance(case, data):
    distance, items = draw_items(data, case)
    rows = encode_items(distance, items)
    fold = distance.fold
    np.testing.assert_allclose(
        fold.between(rows[:, None], rows[:2]),
        compute_matrix(distance, items, items[:2]),
        rtol=1e-12,
    )
    if fold.root_is_metric:
        assert_metric(fold.term(rows[:, None], rows).sum(axis=-1) ** (1 / fold.root))


@parametrize_cases("pairwise")
@examples
@given(data=st.data())
def test_the_batched_form_is_the_distance(case, data):
    distance, items = draw_items(data, case)
    _, centers = draw_items(data, case)
    item_batch, center_batch = (
        unpack_batch(distance, encode_items(distance, side)) for side in (items, centers)
    )
    np.testing.assert_array_equal(
        distance.pairwise(item_batch, center_batch), compute_matrix(distance, items, centers)
    )


@parametrize_cases("pairs")
@examples
@given(data=st.data(), limit=st.sampled_from([0, 0.5, 2, 40, np.inf]))
def test_pairs_are_exact_or_bounds_above_the_limit(case, data, limit):
    distance, items = draw_items(data, case)
    batch = encode_items(distance, items)
    rows, columns = np.random.default_rng(0).integers(len(items), size=(2, 20))
    exact = distance.pairwise(batch, batch)[rows, columns]
    actual = distance.pairs(batch, batch, rows, columns, np.full(20, float(limit)))
    assert ((actual == exact) | ((limit < actual) & (actual <= exact * (1 + 1e-12)))).all()


@parametrize_cases("encode")
@examples
@given(data=st.data())
def test_encoding_is_independent_of_the_batch(case, data):
    distance, items = draw_items(data, case, min_count=2)
    together = encode_items(distance, items)
    alone = encode_items(distance, items[1:2])
    assert len(together) == len(items)
    for part in (together[1:2], together[np.array([1])]):
        if DistanceTraits(distance).fold:
            np.testing.assert_array_equal(part, alone)
        else:
            np.testing.assert_array_equal(
                distance.pairwise(part, together), distance.pairwise(alone, together)
            )


@parametrize_cases()
@settings(examples, max_examples=2)
@given(data=st.data())
def test_pickles_name_only_the_public_package(case, data):
    distance, items = draw_items(data, case, min_count=2)
    expected = compute_matrix(distance, items, items)
    pickled = pickle.dumps(distance)
    texts = {text for _, text, _ in pickletools.genops(pickled) if isinstance(text, str)}
    assert {text for text in texts if text.startswith("kmeans")} == {"kmeans.distances"}
    np.testing.assert_array_equal(compute_matrix(pickle.loads(pickled), items, items), expected)
