"""Tasks that workers can import, and helpers that observe processes.

Every worker imports this module, so it does not import pytest.
"""

import _thread
import os
import signal
import subprocess
import sys
import textwrap
import threading
import time
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path

import psutil

from kmeans.parallel import cache

ROOT = Path(__file__).parents[2]


def call_function(function, job, *common):
    return function(job, *common)


def get_worker_id(shared, job, delay=0.0):
    time.sleep(delay)
    return os.getpid(), threading.get_ident()


def create_marker(marker):
    try:
        marker.touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def kill_process(pid):
    psutil.Process(pid).kill()


def kill_self():
    kill_process(os.getpid())


def count_worker_caches(*_):
    """Return the number of worker caches in this process."""
    return len(cache.caches)


def count_open_files():
    process = psutil.Process()
    return process.num_handles() if os.name == "nt" else process.num_fds()


def list_worker_processes():
    """Return the child processes, except the resource trackers, which outlive a fit."""
    children = psutil.Process().children(recursive=True)
    return [child for child in children if "resource_tracker" not in " ".join(child.cmdline())]


def square_or_die_once(marker, job):
    if job == 3 and create_marker(marker):
        kill_self()
    return job * job


def square_or_die_replying(marker, job):
    def send_half(self, data):
        os.write(self.fileno(), (1 << 20).to_bytes(4, "big") + bytes(1000))
        kill_self()

    if job == 3 and create_marker(marker):
        Connection._send_bytes = send_half
    return job * job


class DiesWhenPickled:
    """Kills its process when pickled: after the task, before the reply is sent."""

    def __reduce__(self):
        kill_self()


class PickleLogger:
    """Logs each time that it is pickled or unpickled."""

    def __init__(self, log):
        self.log = log

    def __reduce__(self):
        return _load_counted, (_log_event(self.log, "dump"),)


def _log_event(log, event):
    with log.open("a") as file:
        file.write(event + "\n")
    return log


def _load_counted(log):
    return PickleLogger(_log_event(log, "load"))


class FailsToUnpickle:
    def __reduce__(self):
        return int, ("not a number",)


def wait_until(condition, timeout=20):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, "timed out waiting for the condition"
        time.sleep(0.02)


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextmanager
def start_script(directory, source):
    """Start source as a Python file without a main guard, in a new process group."""
    path = directory / "script.py"
    path.write_text(textwrap.dedent(source))
    with subprocess.Popen(
        [sys.executable, "-u", path],
        cwd=directory,
        env={
            **os.environ,
            "PYTHONPATH": os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")]),
        },
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # A shell that runs the tests in the background makes them ignore SIGINT.
        preexec_fn=_restore_sigint_handler if os.name == "posix" else None,
    ) as process:
        try:
            yield process
        finally:
            if process.returncode is None:
                with suppress(psutil.NoSuchProcess):
                    for member in psutil.Process(process.pid).children(recursive=True):
                        member.kill()
                process.kill()


def _restore_sigint_handler():
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def expect_ctrl_c():
    """Call in a subprocess. Windows sends Ctrl-C to a whole console, so a file signals it."""

    def wait_for_marker():
        wait_until(Path("ctrl-c").exists, 600)
        signal.raise_signal(signal.SIGINT)

    if os.name == "nt":
        _thread.start_new_thread(wait_for_marker, ())


def press_ctrl_c(process, directory):
    if os.name == "nt":
        (directory / "ctrl-c").touch()
    else:
        os.killpg(process.pid, signal.SIGINT)


def run_script(directory, source):
    with start_script(directory, source) as process:
        _, errors = process.communicate(timeout=90)
    assert (process.returncode, errors) == (0, "")
