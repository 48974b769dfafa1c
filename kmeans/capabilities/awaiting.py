"""Calling ``async def`` functions from synchronous code. `asyncio` is imported on use."""

import inspect
from collections.abc import Coroutine, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from types import FunctionType
from typing import Any

_DEFAULT_CONCURRENCY = 16
_concurrency = ContextVar("concurrency", default=_DEFAULT_CONCURRENCY)


@contextmanager
def limit_concurrency(count: int | None) -> Iterator[None]:
    """Within the block, `await_each` has at most ``count`` calls in flight."""
    token = _concurrency.set(count or _DEFAULT_CONCURRENCY)
    try:
        yield
    finally:
        _concurrency.reset(token)


def is_async_function(function: object) -> bool:
    """Whether this is an ``async def`` function, method or callable object, or a partial of one."""
    while isinstance(function, partial):
        function = function.func
    call = type(function).__call__ if callable(function) else None
    return inspect.iscoroutinefunction(call if isinstance(call, FunctionType) else function)


def await_each(calls: Iterable[Any]) -> Iterator[Any]:
    """Await a lazy iterable of calls concurrently, and yield their results in order.

    A failure cancels the other calls, and is raised at its position. The results before it that
    were cancelled are `None`.
    """
    from kmeans.capabilities.event_loop import run_calls

    results, error = run_calls(iter(calls), _concurrency.get())
    yield from results
    if error is not None:
        raise error


async def await_if(is_async: bool, result: Any) -> Any:
    """The value of a call's ``result``, which is awaitable if ``is_async``."""
    return await result if is_async else result


def run_unless(is_async: bool, coroutine: Coroutine[object, None, object]) -> Any:
    """The coroutine if ``is_async``; otherwise its result, which it must reach without suspending.

    With `await_if`, this lets one wrapper serve both synchronous and ``async def`` functions.
    """
    if is_async:
        return coroutine
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value
    raise AssertionError("A synchronous call suspended.")
