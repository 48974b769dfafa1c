"""Progress reports: a bar on stderr, and diagnostics through `logging`."""

import logging
import sys
import threading
from time import monotonic
from typing import TYPE_CHECKING, NoReturn, Self

from kmeans.kernels import compiling

if TYPE_CHECKING:
    from tqdm import tqdm

logger = logging.getLogger("kmeans")

DELAY_SECONDS = 2.0
"""The seconds after which a bar appears with ``progress=None``."""
_REFRESH_SECONDS = 0.2


class Progress:
    """Counts a fit's steps in each stage, and displays them while it is entered.

    With ``show=None``, a bar appears on a terminal or in a notebook after `DELAY_SECONDS`, and is
    cleared at the end. With `True`, it appears at once on any stderr, and stays. A thread draws
    it, so a step costs the fit one addition, and the elapsed time advances during a long step.
    """

    def __init__(self, show: bool | None) -> None:
        self._is_forced = show is True
        self._is_enabled = _is_interactive() if show is None else show
        self._stage = "preparing"
        self._step_count = 0
        self._total: int | None = None
        self._bar: tqdm[NoReturn] | None = None

    def __enter__(self) -> Self:
        if self._is_enabled:
            self._start_time = monotonic()
            self._lock = threading.Lock()
            self._closed = threading.Event()
            threading.Thread(
                target=self._draw_periodically, name="kmeans-progress", daemon=True
            ).start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._is_enabled:
            return
        try:
            if self._is_forced:
                self._draw()
        finally:
            self._closed.set()
            with self._lock:
                if self._bar is not None:
                    self._bar.close()

    def begin_stage(self, name: str, total: int | None = None) -> None:
        """Begin a stage, of ``total`` steps if that is known."""
        logger.debug("stage: %s", name)
        self._step_count = 0
        self._stage = name
        self._total = total
        if self._is_forced:
            self._draw()

    def advance(self) -> None:
        """Count one step of the current stage."""
        self._step_count += 1

    def _draw_periodically(self) -> None:
        timeout = _REFRESH_SECONDS if self._is_forced else DELAY_SECONDS
        while not self._closed.wait(timeout):
            self._draw()
            timeout = _REFRESH_SECONDS

    def _draw(self) -> None:
        with self._lock:
            if self._closed.is_set():
                return
            if self._bar is None:
                self._bar = _create_bar(leave=self._is_forced)
            bar = self._bar
            bar.total = self._total
            bar.n = min(self._step_count, bar.total or self._step_count)
            note = " (compiling for a first use)" if compiling.is_set() else ""
            bar.set_description_str(f"k-means, {self._stage}{note}", refresh=False)
            steps = ": {n}" if bar.n else ""
            if bar.total:
                steps = ": {percentage:3.0f}%|{bar}| {n}/{total}"
            elapsed = bar.format_interval(monotonic() - self._start_time)
            bar.bar_format = f"{{desc}}{steps} [{elapsed}]"
            bar.refresh()


def _is_interactive() -> bool:
    """Whether stderr is a terminal, or the output of a notebook cell."""
    try:
        return type(sys.stderr).__module__.startswith("ipykernel") or sys.stderr.isatty()
    except (AttributeError, ValueError):  # There is no stderr, or it is closed.
        return False


def _create_bar(leave: bool) -> "tqdm[NoReturn]":
    # The text bar works in a notebook too, where the other kind needs ipywidgets.
    from tqdm import tqdm

    # By default, tqdm starts a thread that outlives the fit, and creates a lock that fixes the
    # program's multiprocessing start method.
    overrides = {"monitor_interval": 0, "_lock": threading.RLock()}
    bar: tqdm[NoReturn] = type("Bar", (tqdm,), overrides)(
        desc="k-means", bar_format="{desc}", file=sys.stderr, leave=leave, dynamic_ncols=True
    )
    return bar
