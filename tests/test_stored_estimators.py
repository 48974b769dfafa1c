"""Estimators that earlier releases stored open, predict, and continue to learn."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from sklearn.base import clone

from kmeans.distances import Haversine
from tests.stored.estimators import DIRECTORY, INPUTS, VECTORS

STORED = sorted(DIRECTORY.glob("*/estimators/*.pickle"))


@pytest.mark.parametrize("path", STORED, ids=lambda path: f"{path.parts[-3]}-{path.stem}")
def test_stored_estimator_reproduces_its_labels_and_inertia(path):
    items = INPUTS[path.stem.partition("-")[2]]
    loaded = pickle.loads(path.read_bytes())
    for estimator in loaded, pickle.loads(pickle.dumps(loaded)):
        last_batch = items[-len(estimator.labels_) :]
        assert np.array_equal(estimator.predict(last_batch), estimator.labels_)
        assert -estimator.score(last_batch) == pytest.approx(estimator.inertia_)
        assert clone(estimator).fit(items).cluster_centers_.shape[0] == 2


@pytest.mark.parametrize("version", ["0.1.0", "0.2.0"])
def test_partial_fit_continues_from_a_stored_fit(version):
    estimator = pickle.loads((DIRECTORY / version / "estimators/fit-vectors.pickle").read_bytes())
    estimator.partial_fit([[110.2, 1]] * 20)
    assert sorted(estimator.cluster_centers_[:, 0]) == pytest.approx([5.2, 105.2])


def test_stored_stream_keeps_its_summary_in_a_new_process():
    # The batch is so heavy that it takes both centers, which splits the stored items near 0 and 10.
    script = """
import pickle, sys
estimator = pickle.load(open(sys.argv[1], "rb"))
estimator.partial_fit([[0, 1], [10, 1]], sample_weight=[10_000, 10_000])
print(*sorted(estimator.cluster_centers_[:, 0]))
"""
    path = DIRECTORY / "0.2.0/estimators/partial_fit-vectors.pickle"
    output = subprocess.check_output([sys.executable, "-c", script, path], text=True)
    expected = [VECTORS[:20, 0].sum() / 10_020, (VECTORS[20:, 0].sum() + 100_000) / 10_040]
    assert list(map(float, output.split())) == pytest.approx(expected)


def test_only_format_1_reads_named_coordinates_by_position():
    stop = INPUTS["stops"][0]
    for version, order in ("0.1.0", slice(None)), ("0.2.0", slice(None, None, -1)):
        estimator = pickle.loads((DIRECTORY / version / "estimators/fit-stops.pickle").read_bytes())
        centers = [tuple(center.point)[order] for center in estimator.cluster_centers_]
        expected = [Haversine()(tuple(stop.point)[order], center) for center in centers]
        assert estimator.transform([stop])[0] == pytest.approx(expected)
