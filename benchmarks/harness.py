"""Scheduling of a suite's cases: the order, repetitions and thread counts of the variants."""

from collections import defaultdict
from math import isnan

from benchmarks import machine
from benchmarks.datasets import MissingDataError
from benchmarks.records import Comparison, Fit, Measurement
from benchmarks.report import Target
from benchmarks.worker import Worker, WorkerError, format_error

_ROUNDS = 3
_BUDGET_SECONDS = 1.5
_SLOW_PEER_BUDGET_SECONDS = 0.3


class Bench:
    """The argument of a suite's ``run``. It owns the worker processes."""

    def __init__(self, options, table):
        self.options = options
        self.data_directory = options.data
        self.table = table
        self.targets = []
        self._workers = {}
        self._case = ""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close_workers()

    def close_workers(self):
        """Terminate every worker, so that the next case inherits no memory."""
        while self._workers:
            self._workers.popitem()[1].close()

    def get_seeds(self, default):
        """Return the seeds for a case: ``default`` of them, unless ``--seeds`` is given."""
        return range(self.options.seeds or default)

    def run_cases(self, function, cases):
        """Call ``function(self, *args)`` for each selected ``name: args``, and list the results.

        A case that raises gets a table row with the error, and an empty `Comparison`.
        """
        comparisons = []
        for self._case, args in cases.items():
            if self.options.only in self._case:
                try:
                    comparisons.append(function(self, *args))
                except Exception as error:
                    is_missing = isinstance(error, MissingDataError)
                    message = f"missing: {error}" if is_missing else format_error(error)
                    self.table.print_row(self._case, "", Measurement(error=message))
                    comparisons.append(Comparison())
                for worker in self._workers.values():
                    worker.clear()
        return comparisons

    def measure(self, variant, trials=(0,), threads=None, warm_up=False, timeout=None):
        """Measure one round of ``variant``, without printing it."""
        worker = self._workers.get(variant.process)
        if worker is None or not worker.is_alive:
            worker = Worker(machine.build_environment(variant.process, self.options.avx2))
            self._workers[variant.process] = worker
        try:
            timeout = timeout or 120 + 10 * len(trials)
            return worker.measure(variant, trials, threads, warm_up, timeout)
        except WorkerError as error:
            return Measurement(error=str(error))

    def compare(
        self,
        variants,
        cost=None,
        *,
        trials=(0,),
        note=None,
        warm_up=True,
        stop_slow_peers=False,
        timeout=None,
    ):
        """Time the variants in interleaved rounds, and print a row for each.

        Args:
            cost: Returns the cost of ``(output, trial)``, in this process.
            note: Returns a note on a measurement, which replaces its pass count.
            warm_up: Whether to make an untimed first call.
            stop_slow_peers: Whether to time out a peer that is clearly slower than the fastest.
            timeout: Seconds for one round, if that takes more than two minutes.
        """
        variants = [c for c in variants if not (c.is_peer and self.options.ours_only)]
        comparison = Comparison(c.name for c in variants if c.is_peer)
        elapsed = defaultdict(float)
        for round_index in range(self.options.repeats or _ROUNDS):
            for variant in variants:
                best = comparison[variant.name]
                if round_index and not self._should_repeat(
                    variant, comparison, round_index, elapsed[variant.name]
                ):
                    continue
                threads = 1 if round_index == 1 and variant.threaded else best.threads
                is_stoppable = stop_slow_peers and variant.is_peer
                round_timeout = self._get_peer_timeout(comparison) if is_stoppable else timeout
                latest = self.measure(
                    variant, trials, threads, warm_up and not round_index, round_timeout
                )
                elapsed[variant.name] += sum(latest.times) if latest.times else float("inf")
                if not round_index or latest.seconds < best.seconds:
                    comparison[variant.name] = latest
        for name, measurement in comparison.items():
            if cost and measurement.outputs:
                measurement.costs = list(map(cost, measurement.outputs, trials))
            remark = (note or _format_passes)(measurement) if measurement.outputs else ""
            reference = next(iter(comparison.values()))
            self.table.print_row(
                self._case, name, measurement, measurement.seconds / reference.seconds, remark
            )
        return comparison

    def add_target(self, text, values, summary, relation, bound, unit="×"):
        """Record ``summary(values)`` against ``bound``. Empty ``values`` means no case ran."""
        if values := list(values):
            measured = [value for value in values if not isnan(value)]
            aggregate = summary(measured) if measured else float("nan")
            text = f"{self.table.suite}: {text}"
            self.targets.append(
                Target(text, aggregate, relation, bound, unit, len(measured), len(values))
            )

    def _get_peer_timeout(self, comparison):
        best_seconds = comparison.fastest_peer.seconds
        return None if self.options.repeats or isnan(best_seconds) else 1.2 * best_seconds + 1.0

    def _should_repeat(self, variant, comparison, round_index, elapsed):
        """Return whether the time budget allows another round."""
        measurement = comparison[variant.name]
        if measurement.error or self.options.repeats:
            return not measurement.error
        is_slow_peer = (
            variant.is_peer and measurement.seconds > 1.5 * comparison.fastest_peer.seconds
        )
        tries_one_thread = variant.threaded and round_index == 1
        budget = _SLOW_PEER_BUDGET_SECONDS if is_slow_peer else _BUDGET_SECONDS
        return elapsed < budget * (2 if tries_one_thread else 1)


def _format_passes(measurement):
    passes = [fit.passes for fit in measurement.outputs if isinstance(fit, Fit) and fit.passes]
    return f"{sum(passes) / len(passes):.0f} passes" if passes else ""
