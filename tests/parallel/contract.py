"""The contract of every runner. A subclass supplies the ``runner`` fixture."""

import os
import threading
import time
import traceback
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

import pytest

from kmeans.errors import WorkerError
from tests.parallel.tasks import FailsToUnpickle, PickleLogger, call_function, get_worker_id

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork, or POSIX pipes or signals")


class RunnerContract:
    @pytest.mark.parametrize("count", [0, 1, 2, 500])
    def test_results_are_in_job_order(self, runner, count):
        results = runner.map(call_function, lambda job, a, b: job * a + b, range(count), 3, 1)
        assert results == list(range(1, 3 * count + 1, 3))

    def test_the_first_error_in_job_order_is_raised(self, runner):
        def raise_error(job):
            time.sleep(0.05 * (job == 1))
            if job:
                raise KeyError(job)

        with pytest.raises(KeyError) as caught:
            runner.map(call_function, raise_error, range(6))
        assert caught.value.args == (1,)
        assert runner.map(call_function, abs, [-1, -2]) == [1, 2]

    def test_unpicklable_errors_keep_type_cause_and_traceback(self, runner):
        class LockedError(Exception):
            def __init__(self, left, right):
                super().__init__(f"{left} and {right}")
                self.lock = threading.Lock()
                self.left = left

        class FormattedError(Exception):
            def __init__(self, value):
                super().__init__(f"bad {value}")

        def raise_locked_error():
            raise LockedError(1, 2)

        def raise_error(job):
            try:
                raise_locked_error()
            except LockedError as error:
                raise FormattedError(job) from error

        with pytest.raises(FormattedError) as caught:
            runner.map(call_function, raise_error, [7])
        cause = caught.value.__cause__
        assert str(caught.value) == "bad 7"
        assert (type(cause), str(cause), cause.left) == (LockedError, "1 and 2", 1)
        assert "in raise_locked_error" in "".join(traceback.format_exception(caught.value))

    def test_local_classes_round_trip_unchanged(self, runner):
        class Color(Enum):
            RED = 1

        class Pair(NamedTuple):
            left: int

        @dataclass(frozen=True, slots=True)
        class Point:
            x: int

            def moved(self, by):
                return Point(self.x + by.left)

        method = Point.moved
        results = runner.map(
            call_function, lambda p, by: (p.moved(by), by, Color.RED), [Point(1)], Pair(2)
        )
        assert results == [(Point(3), Pair(2), Color.RED)]
        assert type(results[0][1]) is Pair
        assert Point.moved is method


class RemoteContract(RunnerContract):
    def test_in_process_is_false(self, runner):
        assert not runner.in_process

    def test_shared_is_pickled_once_and_common_once_a_map(self, runner, tmp_path):
        shared = PickleLogger(tmp_path / "shared")
        common = PickleLogger(tmp_path / "common")
        for _ in range(3):
            runner.map(lambda *_: None, shared, range(20), common)
        assert shared.log.read_text().count("dump") == 1
        assert shared.log.read_text().count("load") <= 2
        assert common.log.read_text().count("dump") == 3

    def test_evicted_shared_objects_are_resent(self, runner):
        shared = [[n] for n in range(6)]
        for value in shared + shared[::-1]:
            assert runner.map(lambda s, job: s[0] + job, value, [0, 1]) == [value[0], value[0] + 1]

    def test_serialization_error_names_cause_and_remedy(self, runner):
        with pytest.raises(WorkerError, match=r"_thread\.lock.*workers=1"):
            runner.map(get_worker_id, threading.Lock(), [0])
        with pytest.raises(WorkerError, match=r"not a number.*workers=1"):
            runner.map(get_worker_id, FailsToUnpickle(), [0])
        with pytest.raises(WorkerError, match=r"result.*_thread\.lock"):
            runner.map(call_function, lambda job: threading.Lock(), [0])

    def test_shared_objects_keep_identity_in_round_trip(self, runner):
        shared = [(1, object()), (2, [])]
        [(same, echo)] = runner.map(
            lambda items, job, common: (job[0] is items[0][1], [common[0], items[0]]),
            shared,
            [[shared[0][1]]],
            [shared[1][1]],
        )
        assert same
        assert echo[0] is shared[1][1]
        assert echo[1] is shared[0]
