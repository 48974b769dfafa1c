import pytest

from kmeans.distances import Levenshtein
from kmeans.errors import BadItemError


def test_normalized_distance_is_not_declared_a_metric():
    distance = Levenshtein(normalize=True)
    assert distance("ab", "ba") > distance("ab", "aba") + distance("aba", "ba")
    assert not distance.is_metric


def test_long_strings_and_tokens():
    batch = Levenshtein().encode(["a" * 300, "b" * 400, ("the", "cat"), ("the", "dog")])
    matrix = Levenshtein().pairwise(batch, batch)
    assert (matrix[0, 1], matrix[2, 3]) == (400, 1)


@pytest.mark.parametrize("bad", [None, float("nan"), 7])
def test_a_missing_string_is_named(bad):
    with pytest.raises(BadItemError, match=r"items\[1\].*not a string"):
        Levenshtein().encode(["oak", bad])
