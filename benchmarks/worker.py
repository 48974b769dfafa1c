"""The worker process that times variants, and its client."""

import contextlib
import ctypes
import gc
import multiprocessing
import os
import signal
import statistics
import subprocess
import sys
import time
import warnings
from math import nan
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np

from benchmarks.records import Measurement

_BURST_SECONDS = 0.04
_MAX_WARM_UP_SECONDS = 0.25
_SET_UP_SECONDS = 150.0
_SPIN_DOWN_SECONDS = 0.03


class WorkerError(Exception):
    """A measurement failed. The message is printed in the variant's row."""


class Worker:
    """A process that persists through a suite, so that no round includes startup or imports."""

    def __init__(self, environment):
        self._connection, child_connection = multiprocessing.Pipe()
        self._prepared = {}
        self._process = subprocess.Popen(
            [sys.executable, "-m", "benchmarks.worker", str(child_connection.fileno())],
            cwd=Path(__file__).parent.parent,
            env=environment,
            pass_fds=[child_connection.fileno()],
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        )
        child_connection.close()

    @property
    def is_alive(self):
        return self._process.poll() is None

    def measure(self, variant, trials, threads=None, warm_up=True, timeout=150.0):
        """Time every trial once. The process is killed after ``timeout`` seconds."""
        name = variant.name
        if self._prepared.get(name) is not variant:
            self._request("set_up", (variant,), _SET_UP_SECONDS)
            self._prepared[name] = variant
        if warm_up and variant.compiles:
            self._request("warm_up", (name, trials[0]), _SET_UP_SECONDS)
            warm_up = False
        return self._request("measure", (name, trials, threads, warm_up), timeout)

    def clear(self):
        """Tear down the jobs, and release their inputs."""
        if self._prepared and self.is_alive:
            with contextlib.suppress(WorkerError):
                self._request("tear_down", (), 20.0)
        self._prepared.clear()

    def close(self):
        """Terminate the process and its children."""
        self.clear()
        self._kill()

    def _kill(self):
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGTERM)
            self._process.kill()
            self._process.wait()
        self._connection.close()

    def _request(self, method, args, timeout):
        try:
            self._connection.send((method, args))
            if not self._connection.poll(timeout):
                raise TimeoutError
            message, result = self._connection.recv()
        except TimeoutError:
            self._kill()
            raise WorkerError(f"stopped after {timeout:.1f} s") from None
        except (EOFError, OSError):
            self._kill()
            raise WorkerError(f"failed: exit code {self._process.returncode}") from None
        except KeyboardInterrupt:
            self._kill()
            raise
        if message:
            raise WorkerError(message)
        return result


def read_memory(field):
    """Read a memory field of this process from Linux's ``/proc``, in bytes; NaN elsewhere."""
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/status").read_text().splitlines():
            if line.startswith(f"{field}:"):
                return 1024 * int(line.split()[1])
    return nan


def format_error(error):
    """Format an exception for a table cell."""
    if isinstance(error, ModuleNotFoundError) and not (error.name or "").startswith("kmeans"):
        return f"missing: {error.name or error}"
    return f"failed: {type(error).__name__}: {' '.join(str(error).split())[:160]}"


class _JobRunner:
    """The server side of `Worker`: holds the jobs of one case, and times them."""

    def __init__(self):
        self._cleanup = contextlib.ExitStack()
        self._calls = {}

    def set_up(self, variant):
        # An unpickled array lacks the alignment and huge pages that NumPy gives its own.
        args = [arg.copy() if isinstance(arg, np.ndarray) else arg for arg in variant.args]
        job = variant.job(*args, **variant.options)
        is_context_manager = isinstance(job, contextlib.AbstractContextManager)
        self._calls[variant.name] = self._cleanup.enter_context(job) if is_context_manager else job

    def tear_down(self):
        self._calls.clear()
        self._cleanup.close()

    def warm_up(self, name, trial):
        self._calls[name](trial)

    def measure(self, name, trials, threads, warm_up):
        def time_trial(trial):
            start_time = time.perf_counter()
            output = call(trial)
            return time.perf_counter() - start_time, output

        call = self._calls[name]
        with _limit_threads(threads):
            before = _reset_peak()
            timed = [time_trial(trials[0])]
            if warm_up and timed[0][0] < _MAX_WARM_UP_SECONDS:
                timed = [time_trial(trials[0])]
            peak = read_memory("VmHWM")
            timed += map(time_trial, trials[1:])
            times, outputs = map(list, zip(*timed, strict=True))
            if len(trials) == 1 and times[0] < _BURST_SECONDS / 3:
                calls = int(_BURST_SECONDS / times[0])
                times = [statistics.median(time_trial(trials[0])[0] for _ in range(calls))]
        time.sleep(_SPIN_DOWN_SECONDS)  # Idle BLAS threads spin, and would slow the next variant.
        return Measurement(times, outputs, [], peak - before, peak, threads)


def _limit_threads(threads):
    if threads is None:
        return contextlib.nullcontext()
    from threadpoolctl import threadpool_limits

    return threadpool_limits(threads)


def _reset_peak():
    """Release freed memory, reset the high-water mark, and return the resident set size."""
    gc.collect(1)
    try:
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")
    except (AttributeError, OSError):
        return nan
    return read_memory("VmRSS")


def _serve(connection):
    warnings.simplefilter("ignore")
    runner = _JobRunner()
    while True:
        try:
            method, args = connection.recv()
        except EOFError:
            return
        try:
            connection.send(("", getattr(runner, method)(*args)))
        except Exception as error:
            connection.send((format_error(error), None))


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
