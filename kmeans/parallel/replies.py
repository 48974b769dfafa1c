"""The replies of a worker. They hold only plain data, so unpickling one cannot break a pool."""

import traceback
from contextlib import suppress
from typing import NamedTuple

from kmeans.errors import WorkerError, format_value
from kmeans.parallel.pickling import Memos, SerializationError, deserialize, serialize

_MAX_CHAIN_LENGTH = 16


class Success(NamedTuple):
    """The pickled results, the time that the task took, and the worker's process id."""

    data: bytes
    seconds: float
    pid: int


class CacheMiss:
    """The worker does not hold the shared object of the request."""


class WorkerLost(NamedTuple):
    """The worker died or stopped accepting tasks. The caller creates this reply."""

    reason: str
    has_died: bool = True

    def make_error(self, subject: str) -> WorkerError:
        """Create the error to raise once ``subject`` has no attempts left."""
        return WorkerError(
            f"Workers died repeatedly on {subject} ({self.reason}). An item or function may crash "
            "the interpreter or exhaust memory. Run with workers=1 and `python -X faulthandler` "
            "to find the location."
        )


class Failure(NamedTuple):
    """An exception in a worker, raised by the job at ``job_index`` of the request."""

    data: bytes | None
    summary: str
    traceback_text: str
    previous: "Failure | None"
    is_previous_cause: bool
    job_index: int
    memo_count: int
    """How many of the request's messages the worker had unpickled."""

    @classmethod
    def capture(
        cls, error: BaseException, memos: Memos, job_index: int, depth: int = 0
    ) -> "Failure":
        """Capture ``error`` and its chain, whether or not it can be pickled."""
        previous = error.__cause__ if error.__suppress_context__ else error.__context__
        if depth == _MAX_CHAIN_LENGTH:
            previous = None
        return cls(
            _pack_exception(error, memos),
            traceback.format_exception_only(error)[0].strip(),
            "".join(traceback.format_tb(error.__traceback__)).rstrip(),
            None if previous is None else cls.capture(previous, memos, job_index, depth + 1),
            error.__suppress_context__,
            job_index,
            len(memos),
        )

    def make_error(self, memos: Memos) -> BaseException:
        """Rebuild the exception in the caller, with the worker's traceback as a note."""
        error: BaseException = WorkerError(f"A worker raised {self.summary}")
        with suppress(SerializationError):
            error = deserialize(self.data or b"", memos[: self.memo_count])[0]
        # An exception may be a frozen dataclass, so its own __setattr__ is bypassed.
        if self.traceback_text:
            note = f"Traceback in the worker (most recent call last):\n{self.traceback_text}"
            vars(error)["__notes__"] = [*getattr(error, "__notes__", ()), note]
        if self.previous:
            attribute = "__cause__" if self.is_previous_cause else "__context__"
            BaseException.__setattr__(error, attribute, self.previous.make_error(memos))
        return error


Reply = Success | CacheMiss | WorkerLost | Failure


def _pack_exception(error: BaseException, memos: Memos) -> bytes | None:
    def copy(value: object) -> object:
        return deserialize(serialize(value, memos, is_reply=True).data, memos)[0]

    def make_picklable(value: object) -> object:
        with suppress(SerializationError):
            copy(value)
            return value
        return format_value(value)

    # Unpickling calls __init__(*args), which many user classes reject or misinterpret.
    with suppress(Exception):
        duplicate = copy(error)
        if type(duplicate) is type(error) and str(duplicate) == str(error):
            return serialize(error, memos, is_reply=True).data
    with suppress(Exception):
        attributes = {name: make_picklable(value) for name, value in vars(error).items()}
        state = _ExceptionState(type(error), tuple(map(make_picklable, error.args)), attributes)
        return serialize(state, memos, is_reply=True).data
    return None


class _ExceptionState(NamedTuple):
    """Unpickles as an exception, without a call of its ``__init__``."""

    cls: type[BaseException]
    args: tuple[object, ...]
    attributes: dict[str, object]

    def __reduce__(self) -> tuple[object, tuple[object, ...]]:
        return _build_exception, tuple(self)


def _build_exception(
    cls: type[BaseException], args: tuple[object, ...], attributes: dict[str, object]
) -> BaseException:
    error = cls.__new__(cls, *args)
    BaseException.__setattr__(error, "args", args)
    vars(error).update(attributes)
    return error
