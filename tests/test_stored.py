"""A pickled Predictor loads in a new process and in later releases, and leaks no items."""

import io
import json
import pickle
import subprocess
import sys

import cloudpickle
import numpy as np
import pytest

import kmeans
from kmeans import KMeansFactory, Predictor, centroids, distances
from tests.stored.pairs import DIRECTORY, PAIRS, fit_pair

STORED_PATHS = sorted(DIRECTORY.glob("*/*.pickle"))
PUBLIC_NAMES = {
    (module.__name__, name) for module in (kmeans, centroids, distances) for name in module.__all__
}
WRAPPER_FUNCTIONS = ("assume_metric", "assume_symmetric", "batched", "by", "cached", "compiled")
UNSEEN_INDICES = range(30, 40)

pytestmark = pytest.mark.filterwarnings("ignore:Field 'tag' has 30 different texts")


def find_referenced_globals(data):
    names = set()

    class RecordingUnpickler(pickle.Unpickler):
        def find_class(self, module, name):
            names.add((module, name))
            return super().find_class(module, name)

    RecordingUnpickler(io.BytesIO(data)).load()
    return names


def assert_portable(data):
    assert {
        name for name in find_referenced_globals(data) if name[0].startswith("kmeans")
    } <= PUBLIC_NAMES
    assert b"pandas" not in data
    # Precomputed is the exception: its matrix is the distance.
    assert len(data) < (4000 if b"Precomputed" in data else 1000)


def get_byte_signatures(item):
    """Return the byte strings that identify item in a pickle."""
    if isinstance(item, np.ndarray):
        return [item.tobytes()]
    values = [item] if isinstance(item, str) else item.values() if isinstance(item, dict) else item
    return [value.encode() for value in values if isinstance(value, str) and "#" in value]


def test_every_builtin_has_a_stored_pickle():
    assert {path.stem for path in STORED_PATHS} == set(PAIRS)
    used = {part for name in PAIRS for part in name.split("-")}
    assert used >= {*distances.__all__, *centroids.__all__} - set(WRAPPER_FUNCTIONS)


@pytest.mark.parametrize("path", STORED_PATHS, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_stored_pickles_are_small_and_reference_only_public_names(path):
    assert_portable(path.read_bytes())


@pytest.mark.parametrize("name", PAIRS)
def test_new_pickle_contains_no_items_except_centers(name):
    result = fit_pair(name)
    data = pickle.dumps(result.predictor)
    assert_portable(data)
    if not name.startswith("Precomputed"):
        allowed = {
            signature for center in result.centers for signature in get_byte_signatures(center)
        }
        signatures = {
            signature
            for cluster in result.clusters
            for item in cluster
            for signature in get_byte_signatures(item)
        }
        assert len(signatures) == 30
        assert {signature for signature in signatures if signature in data} <= allowed


def test_stored_and_new_pickles_label_unseen_items_in_a_new_process(tmp_path):
    for name in PAIRS:
        (tmp_path / f"{name}.pickle").write_bytes(pickle.dumps(fit_pair(name).predictor))
    paths = [*STORED_PATHS, *tmp_path.iterdir()]
    jobs = [(str(path), PAIRS[path.stem][2](UNSEEN_INDICES)) for path in paths]
    script = """
import json, pathlib, pickle, sys
json.dump({
    path: pickle.loads(pathlib.Path(path).read_bytes()).predict(items).tolist()
    for path, items in pickle.load(sys.stdin.buffer)
}, sys.stdout)
"""
    output = subprocess.check_output([sys.executable, "-c", script], input=pickle.dumps(jobs))
    assert json.loads(output) == {str(path): [i % 2 for i in UNSEEN_INDICES] for path in paths}


def test_lambda_distance_requires_cloudpickle():
    model = KMeansFactory.medoids(lambda a, b: abs(a - b), init=[1, 9])
    predictor = model.fit(2, [1, 2, 9]).predictor
    with pytest.raises((pickle.PicklingError, AttributeError), match="lambda"):
        pickle.dumps(predictor)
    assert pickle.loads(cloudpickle.dumps(predictor)).predict([8, 0]).tolist() == [1, 0]


def test_newer_format_is_rejected_with_upgrade_hint():
    state = fit_pair("Jaccard-Medoid").predictor.__getstate__()
    with pytest.raises(ValueError, match="Upgrade"):
        Predictor.__new__(Predictor).__setstate__({**state, "format": state["format"] + 1})
