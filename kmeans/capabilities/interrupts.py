"""Deferring Ctrl-C around code that must not be interrupted."""

import math
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def defer_interrupts(max_count: float = math.inf) -> Iterator[list[BaseException]]:
    """Collect up to ``max_count`` exceptions of the SIGINT handler, and raise the first on exit."""
    interrupts: list[BaseException] = []
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield interrupts
        return

    def record_interrupt(number: int, frame: FrameType | None) -> None:
        try:
            handler(number, frame)
        except BaseException as error:
            if len(interrupts) >= max_count:
                raise
            interrupts.append(error)

    try:
        signal.signal(signal.SIGINT, record_interrupt)
        yield interrupts
    finally:
        signal.signal(signal.SIGINT, handler)
        if interrupts:
            raise interrupts[0] from None
