"""The back ends under test. To add one, add an entry to `BACKENDS`.

Every entry computes Euclidean distances and means, so that one reference serves them all.
"""

import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pytest
from scipy import sparse

from kmeans.backends import Handle, Resources
from kmeans.backends.chunked.backend import ChunkedBackend, create_backend
from kmeans.backends.chunked.sources import LocalSource
from kmeans.backends.resources import DEFAULT_MEMORY
from kmeans.backends.shard import Shard
from kmeans.capabilities.objective import Objective
from kmeans.centroids import Mean
from kmeans.data.reading import read_items
from kmeans.distances import Euclidean, assume_metric
from kmeans.parallel import Workers
from tests import textbook
from tests.backends.opaque import OpaqueBackend
from tests.backends.reference import POINTS, SEEDS, WEIGHTS


class Weights(NamedTuple):
    values: np.ndarray
    handle: Handle | None


class ToyShard(Shard):
    """A new kind of data, with only the four required methods."""

    def take_rows(self, rows):
        return ToyShard(self.objective, self.items[rows])

    def encode_centers(self, centers):
        return ToyShard(self.objective, centers)

    def compute_pairwise(self, rows, centers, out=None):
        distances = [[math.dist(a, b) for b in centers.items] for a in self.items[rows]]
        return np.reshape(distances, (-1, len(centers)))

    def compute_paired(self, rows, centers, columns):
        return np.array(list(map(math.dist, self.items[rows], centers.items[columns])))


def create_toy_backend(objective, items, resources):
    return ChunkedBackend(LocalSource(ToyShard(objective, items.values)), resources)


@dataclass
class BackendSpec:
    """``convert`` turns a matrix into the caller's input. ``create`` is like `create_backend`."""

    distance: Callable
    convert: Callable = textbook.to_tuples
    create: Callable = create_backend
    centroid: Callable = field(default_factory=Mean)
    memory: int = DEFAULT_MEMORY
    worker_count: int = 1
    device: str | None = None
    """A device for `tests.fake_device` to simulate."""


METRIC = assume_metric(textbook.euclidean)
BACKENDS = {
    "dense-float32": BackendSpec(Euclidean(), np.float32),
    "dense-float32-no-bounds": BackendSpec(Euclidean(), np.float32, memory=0),
    "dense-float64": BackendSpec(Euclidean(), np.float64),
    "dense-float64-no-bounds": BackendSpec(Euclidean(), np.float64, memory=0),
    "sparse": BackendSpec(Euclidean(), sparse.csr_array),
    "plain": BackendSpec(textbook.euclidean),
    "plain-no-bounds": BackendSpec(textbook.euclidean, memory=0),
    "plain-centroid": BackendSpec(textbook.euclidean, centroid=textbook.WeightedMean()),
    "metric": BackendSpec(METRIC),
    "metric-no-bounds": BackendSpec(METRIC, memory=0),
    "batched": BackendSpec(textbook.BatchedMinkowski(is_metric=False)),
    "batched-metric": BackendSpec(textbook.BatchedMinkowski()),
    "paired": BackendSpec(textbook.PairedMinkowski(is_metric=False)),
    "paired-metric": BackendSpec(textbook.PairedMinkowski()),
    "cached": BackendSpec(METRIC, create=lambda *args: create_backend(*args).with_cache()),
    "process-pool": BackendSpec(METRIC, centroid=textbook.WeightedMean(), worker_count=2),
    "toy": BackendSpec(METRIC, create=create_toy_backend),
    "torch-float32": BackendSpec(Euclidean(), np.float32, device="mps:0"),
    "torch-float64-blocks": BackendSpec(Euclidean(), np.float64, memory=0, device="cuda:0"),
    "opaque": BackendSpec(METRIC, create=lambda *args: OpaqueBackend(create_backend(*args), [])),
}


def open_spec_device(spec):
    if spec.device is None:
        return nullcontext()
    pytest.importorskip("torch")
    from tests.fake_device import open_device

    return open_device(spec.device, free_memory=spec.memory)


@pytest.fixture(scope="package", params=BACKENDS)
def created_backend(request):
    """A back end of `POINTS`, whose costs are squared distances."""
    spec = BACKENDS[request.param]
    items = read_items(spec.convert(POINTS), spec.distance, device=spec.device)
    with Resources(Workers(spec.worker_count, None), spec.memory) as resources:
        with open_spec_device(spec):
            created = spec.create(Objective(spec.distance, spec.centroid, 2), items, resources)
        yield spec, created


@pytest.fixture
def backend(created_backend):
    """That back end. Its device is simulated only during the test."""
    spec, created = created_backend
    with open_spec_device(spec):
        yield created


@pytest.fixture
def centers(backend):
    return backend.get_items(SEEDS)


@pytest.fixture(params=["unweighted", "weighted"])
def weights(request, backend):
    """The weights as an array, and as an argument for the back end."""
    if request.param == "unweighted":
        return Weights(np.ones(len(POINTS)), None)
    return Weights(WEIGHTS, backend.from_numpy(WEIGHTS))
