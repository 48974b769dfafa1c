"""What is claimed of a term's form holds for its values."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kmeans import Fold, ParallelKMeans
from kmeans.centroids import GeometricMedian, Mean, Median
from kmeans.folds.expression import Sign, infer_sign, is_difference_power, is_difference_power_sum

X, C = (grid.ravel() for grid in np.meshgrid(*[[-3, -0.5, 0, 0.25, 1, 2]] * 2))
TERMS = st.recursive(
    st.sampled_from(
        ["x", "c", ("subtract", "x", "c"), ("subtract", "c", "x"), 0.0, 0.5, 2.0, -1.0]
    ),
    lambda terms: (
        st.tuples(
            st.sampled_from(["negative", "absolute", "sqrt", "square", "arcsin", "log", "exp"]),
            terms,
        )
        | st.tuples(st.just("where"), st.tuples(st.just("less"), terms, terms), terms, terms)
        | st.tuples(st.just("power"), terms, st.sampled_from([-1.0, 0.0, 0.5, 1.0, 2.0, 3.0]))
        | st.tuples(
            st.sampled_from(["add", "subtract", "multiply", "divide", "minimum", "maximum"]),
            terms,
            terms,
        )
    ),
    max_leaves=4,
)


def values(term):
    if isinstance(term, tuple):
        return getattr(np, term[0])(*map(values, term[1:]))
    return {"x": X, "c": C}.get(term, term)


class Folded:
    def __init__(self, term, root=1):
        self.fold = Fold(term, root=root)

    def __call__(self, item, center):
        return float(self.fold.between(np.asarray(item), np.asarray(center)))


@settings(max_examples=300)
@given(TERMS)
def test_no_claim_is_false(term):
    with np.errstate(all="ignore"):
        found = values(term)
    holds = True, np.isfinite(found).all(), np.all(found >= 0), np.all(found > 0)
    assert all(holds[: infer_sign(term) + 1])
    for power in (0.5, 1, 2, 3):
        if is_difference_power(term, power):
            np.testing.assert_allclose(found, abs(X - C) ** power)
            assert infer_sign(term) == Sign.NOT_NEGATIVE


@pytest.mark.parametrize(
    ("term", "power"),
    [
        (lambda x, c: abs(c - x), 1),
        (lambda x, c: abs(-c + x) ** 1, 1),
        (lambda x, c: np.sqrt(np.square(x - c)), 1),
        (lambda x, c: np.maximum(x - c, c - x), 1),
        (lambda x, c: np.maximum(x, c) - np.minimum(c, x), 1),
        (lambda x, c: (x - c) * (x - c), 2),
        (lambda x, c: -(x - c) * (c - x), 2),
        (lambda x, c: abs(2 * (x - c)) ** 2 / 4, 2),
        (lambda x, c: abs((x - c) ** 3), 3),
        (lambda x, c: x - c, None),
        (lambda x, c: (x - c) ** 3, None),
        (lambda x, c: abs(x - c) * (x - c), None),
        (lambda x, c: abs(x + c), None),
        (lambda x, c: 2 * abs(x - c), None),
    ],
)
def test_powers_of_the_gap_are_known_in_any_spelling(term, power):
    assert [p for p in (1, 2, 3) if is_difference_power_sum(Fold(term), p)] == [power] * bool(power)
    assert not is_difference_power_sum(Fold(term, combine="max"), power)


def test_a_centroid_claims_only_the_folds_that_it_minimises():
    assert Mean().power_for(Folded(lambda x, c: 3 * (c - x) ** 2, root=2)) == 2
    capped = Folded(lambda x, c: np.minimum((x - c) ** 2, 9), root=2)
    assert Mean().power_for(capped) is GeometricMedian().power_for(capped) is None


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_capped_distance_is_not_taken_for_manhattan():
    capped = Folded(lambda x, c: np.minimum(abs(x - c), 3.0))
    items = np.array([[0.0], [0], [0], [10], [20], [30], [40]])
    compiled, plain = (
        ParallelKMeans(distance, Median(), init=items[:1]).fit(1, items)
        for distance in (capped, capped.__call__)
    )
    assert (compiled.cost, compiled.stop_reason) == (plain.cost, plain.stop_reason)
    assert compiled.stop_reason == "cost_rose"
