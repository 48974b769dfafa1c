"""`kmeans.arithmetic.selection`, against sorting and filtering."""

import numpy as np
import pytest

from kmeans.arithmetic.selection import find_two_smallest, group_by_label

BOTH_FORMS = pytest.mark.parametrize("compiled", [False, True], ids=["numpy", "numba"])


@BOTH_FORMS
@pytest.mark.parametrize("shape", [(0, 3), (1, 2), (130, 5), (300, 700)])
@pytest.mark.parametrize("has_offsets", [False, True])
@pytest.mark.parametrize("has_columns", [False, True])
def test_two_smallest_match_a_stable_sort(compiled, shape, has_offsets, has_columns):
    rng = np.random.default_rng(0)
    matrix = rng.integers(0, shape[1], shape).astype(float)
    matrix.flags.writeable = False
    columns = rng.permutation(shape[1])[: shape[1] // 2 + 1] if has_columns else None
    searched = matrix[:, columns] if has_columns else matrix
    offsets = rng.integers(-2, 3, searched.shape[1]).astype(float) if has_offsets else None
    searched = searched + offsets if has_offsets else searched
    indices, values = find_two_smallest(matrix, offsets, compiled, columns)
    assert np.array_equal(indices.T, searched.argsort(axis=1, kind="stable")[:, :2])
    assert np.array_equal(values.T, np.sort(searched, axis=1)[:, :2])


@BOTH_FORMS
def test_second_smallest_of_one_column_is_infinite(compiled):
    indices, values = find_two_smallest(np.array([[3.0], [1.0]]), compiled=compiled)
    assert indices.tolist() == [[0, 0], [0, 0]]
    assert values.tolist() == [[3, 1], [np.inf, np.inf]]


@pytest.mark.parametrize("k", [1, 7, 40_000])
def test_groups_keep_input_order_and_omit_unlabeled_rows(k):
    labels = np.random.default_rng(0).integers(-1, k, 200)
    expected = [[] for _ in range(k)]
    for row in np.flatnonzero(labels >= 0):
        expected[labels[row]].append(row)
    assert [group.tolist() for group in group_by_label(labels, k)] == expected
