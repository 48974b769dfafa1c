import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from kmeans import KMeansFactory
from kmeans.backends.dense import rows as float_rows


def create_rows(row_count, feature_count, dtype):
    rng = np.random.default_rng(0)
    centers = rng.integers(20, 200, (5, feature_count))
    return (
        centers[rng.integers(5, size=row_count)] + rng.integers(40, size=(row_count, feature_count))
    ).astype(dtype)


def create_memmap(array, directory):
    np.save(directory / "rows.npy", array)
    return np.load(directory / "rows.npy", mmap_mode="r")


@pytest.mark.parametrize("max_values", [float_rows.MAX_COPIED_VALUES, 1000], ids=["small", "large"])
@pytest.mark.parametrize("name", ["euclidean", "manhattan", "cosine"])
@pytest.mark.parametrize(("dtype", "order"), [("f4", "C"), ("u1", "C"), (">f8", "F")])
def test_same_result_as_in_memory(tmp_path, monkeypatch, max_values, name, dtype, order):
    monkeypatch.setattr(float_rows, "MAX_COPIED_VALUES", max_values)
    array = np.asarray(create_rows(9000, 100, dtype), order=order)
    model = getattr(KMeansFactory, name)(seed=0, max_passes=4)
    actual = model.fit(6, create_memmap(array, tmp_path))
    expected = model.fit(6, array)
    assert_array_equal(actual.centers, expected.centers)
    assert_array_equal(actual.labels, expected.labels)
    assert actual.labels.dtype == np.int32
    assert actual.cost == expected.cost


@pytest.mark.parametrize(("name", "dtype"), [("euclidean", "i4"), ("cosine", "f4")])
def test_is_never_copied_whole(tmp_path, name, dtype):
    rows = create_memmap(create_rows(200_000, 128, dtype), tmp_path)
    model = getattr(KMeansFactory, name)(seed=0, workers=1, memory=1 << 20)
    model.fit(5, rows[:3000]).predict(rows[:3000])  # Compiling takes memory too.
    tracemalloc.start()
    try:
        result = model.fit(5, rows)
        assert_array_equal(result.predict(rows), result.labels)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < rows.nbytes / 2


def test_bad_row_is_named(tmp_path):
    array = create_rows(9000, 100, "f4")
    array[8765, 3] = np.nan
    with pytest.raises(ValueError, match=r"items\[8765\] has NaN in column 3"):
        KMeansFactory.euclidean().fit(2, create_memmap(array, tmp_path))
