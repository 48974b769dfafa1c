import io
import logging
import subprocess
import sys
import threading

import pytest

from kmeans import KMeansFactory
from kmeans.fitting import progress

ITEMS = [0, 1, 2, 10, 11, 30]


class FakeStream(io.StringIO):
    def __init__(self, is_terminal):
        super().__init__()
        self.is_terminal = is_terminal
        self.refinement_shown = threading.Event()

    def isatty(self):
        return self.is_terminal

    def write(self, text):
        if "refining: " in text:
            self.refinement_shown.set()
        return super().write(text)


class FakeNotebookStream(FakeStream):
    __module__ = "ipykernel.iostream"


def fit_with_stderr(stream, monkeypatch, **options):
    monkeypatch.setattr(sys, "stderr", stream)
    KMeansFactory.medoids(lambda a, b: abs(a - b), seed=0, workers=1, **options).fit(3, ITEMS)


def test_progress_true_shows_every_stage(monkeypatch):
    stream = FakeStream(False)
    fit_with_stderr(stream, monkeypatch, progress=True)
    assert all(word in stream.getvalue() for word in ("seeding", "0/3", "passes", "refining"))
    assert stream.getvalue().endswith("\n")


@pytest.mark.parametrize(
    "stream", [FakeStream(True), FakeNotebookStream(False)], ids=["terminal", "notebook"]
)
def test_automatic_bar_appears_during_a_pass_and_is_cleared(stream, monkeypatch):
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0.001)
    fit_with_stderr(stream, monkeypatch, on_pass=lambda _: stream.refinement_shown.wait(30))
    assert stream.refinement_shown.is_set()
    assert not stream.getvalue().rstrip("\r").rpartition("\r")[2].strip()


@pytest.mark.parametrize(
    ("is_terminal", "delay", "progress_option"),
    [(False, 0, None), (True, 0, False), (True, 600, None)],
)
def test_no_output_without_terminal_when_disabled_or_before_delay(
    is_terminal, delay, progress_option, monkeypatch
):
    monkeypatch.setattr(progress, "DELAY_SECONDS", delay)
    stream = FakeStream(is_terminal)
    fit_with_stderr(stream, monkeypatch, progress=progress_option)
    assert not stream.getvalue()


def test_fit_succeeds_without_stderr(monkeypatch):
    fit_with_stderr(None, monkeypatch)


def test_exception_closes_bar_and_stops_its_thread(monkeypatch):
    stream = FakeStream(True)
    with pytest.raises(ZeroDivisionError):
        fit_with_stderr(stream, monkeypatch, progress=True, on_pass=lambda _: 1 / 0)
    assert stream.getvalue().endswith("\n")
    for thread in threading.enumerate():
        if thread.name == "kmeans-progress":
            thread.join(30)
            assert not thread.is_alive()


def test_diagnostics_are_logged(monkeypatch, caplog):
    with caplog.at_level(logging.DEBUG, "kmeans"):
        fit_with_stderr(FakeStream(False), monkeypatch)
    assert "seeding" in caplog.text and "reassigned" in caplog.text


def test_tqdm_import_is_lazy_and_leaves_start_method_unset():
    code = """
import multiprocessing, sys
from kmeans.fitting.progress import Progress
sys.stderr = type("Terminal", (), dict(isatty=lambda _: True, write=len, flush=int))()
with Progress(None) as progress:
    progress.begin_stage("passes")
assert "tqdm" not in sys.modules
with Progress(True) as progress:
    progress.begin_stage("passes")
assert "tqdm" in sys.modules
multiprocessing.set_start_method("spawn")
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_bar_reports_kernel_compilation(monkeypatch, tmp_path):
    from numba import config
    from numba.core import event

    from kmeans.kernels.jit import kernel

    class RedrawListener(event.Listener):
        def on_start(self, _):
            bar.begin_stage("seeding")

        on_end = on_start

    stream = FakeStream(False)
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(config, "CACHE_DIR", str(tmp_path))
    with progress.Progress(True) as bar, event.install_listener("numba:compile", RedrawListener()):
        kernel(lambda x: x + 1)(1)
        bar.begin_stage("passes")
    assert "seeding (compiling" in stream.getvalue()
    assert "passes (compiling" not in stream.getvalue()
