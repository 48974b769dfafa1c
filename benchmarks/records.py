"""Benchmark variants and their measurements. A metric that could not be measured is NaN."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from math import nan
from statistics import fmean
from typing import Any, NamedTuple


@dataclass(frozen=True)
class Variant:
    """One implementation of a benchmark case.

    In the worker process, ``job(*args, **options)`` sets up, untimed, and returns the function
    to time, or a context manager of it. That function takes a trial, which is usually a seed.

    Attributes:
        process: The name of the worker process. Variants with the same name share it.
        threaded: Whether it has BLAS or OpenMP threads, whose count the harness tunes.
        compiles: Whether its first call compiles code, and so is never timed.
    """

    name: str
    job: Callable[..., Any]
    args: tuple
    options: dict
    process: str
    is_peer: bool
    threaded: bool = False
    compiles: bool = False

    def with_changes(self, **changes):
        """Return a copy with the given attributes replaced."""
        return replace(self, **changes)


def ours(job, *args, name="ours", **options):
    """This library, which chooses its own number of workers."""
    return Variant(name, job, args, options, "ours", is_peer=False, compiles=True)


def peer(name, job, *args, **options):
    """Another library. The first word of the name is its process."""
    return Variant(name, job, args, options, name.split()[0], is_peer=True, threaded=True)


class Fit(NamedTuple):
    """The result of most timed functions."""

    centers: Any
    passes: int | None = None


@dataclass
class Measurement:
    """One variant's trials, with the time of its fastest round. Memory is in bytes."""

    times: list = field(default_factory=list)
    outputs: list = field(default_factory=list)
    costs: list = field(default_factory=list)
    added_memory: float = nan
    process_memory: float = nan
    threads: int | None = None
    error: str = ""

    @property
    def seconds(self):
        return fmean(self.times) if self.times else nan

    @property
    def cost(self):
        return fmean(self.costs) if self.costs else nan

    def get_metric(self, key):
        """A number that the timed function reported in a dict."""
        return self.outputs[0][key] if self.outputs else nan


class Comparison(dict):
    """The measurements of one case, by variant name."""

    def __init__(self, peers=()):
        self.peers = list(peers)
        self._metrics = {}

    def with_metrics(self, **metrics):
        """Attach ``metrics`` that the case computed, and return this comparison."""
        self._metrics |= metrics
        return self

    def get_metric(self, key):
        return self._metrics.get(key, nan)

    def __missing__(self, name):
        return Measurement()

    @property
    def ours(self):
        return self["ours"]

    @property
    def fastest_peer(self):
        finished = [self[name] for name in self.peers if self[name].times]
        return min(finished, key=lambda measurement: measurement.seconds, default=Measurement())

    @property
    def speedup(self):
        return self.fastest_peer.seconds / self.ours.seconds

    @property
    def excess_cost(self):
        """How far our cost is above the fastest peer's, in percent."""
        return 100 * (self.ours.cost / self.fastest_peer.cost - 1)
