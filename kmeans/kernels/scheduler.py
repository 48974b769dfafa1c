"""A work-stealing scheduler that runs the phases of a `Program` on threads, without the GIL.

The *leader* runs the phases in order. It divides a phase's jobs into one range per thread. Each
thread claims jobs from its own range, whose data its cache may still hold, and then from the
others. The leader waits only for jobs that were claimed, so a thread that never arrives delays
nothing. A waiting thread spins briefly, and then sleeps.

Kernels are called by address, so the scheduler is compiled once for all of them. The code of a
program is a sequence of words::

    phase      length, job count, calls...
    call       address, argument count, arguments...
    argument   value, item size, step

The value of an array is the address of its NumPy object, and the item size of an integer is 0.
"""

import sys

from kmeans.kernels.jit import helper, kernel, signed
from kmeans.kernels.simd.words import (
    allocate_words,
    atomic_add,
    atomic_exchange,
    atomic_load,
    call_kernel,
    declare_function,
    read_word,
    write_word,
)

SLOT_WORDS = 16
"""A team's state is a header and a slot per thread, each in cache lines of its own."""
THREAD_COUNT, IS_CLOSED, IS_PAUSED, HAS_FAILED, _PHASE, _EPOCH = range(6)
_PENDING_COUNT = 8
_REMAINING_COUNT, _END, _LOCK = range(3)

STOP, _OFFSET, _NEXT_JOB = range(3)
"""The words of a program's cursor. A kernel sets `STOP` to end the program after its phase."""

# The fields of `PyArrayObject`, which are part of NumPy's stable ABI.
_DATA, _NDIM, _SHAPE, _STRIDES = range(object.__basicsize__ // 8, object.__basicsize__ // 8 + 4)

_BATCH_JOBS = 128  # Per thread. The leader can return to Python only between batches.
_SIGNAL_NANOSECONDS = 50_000_000  # Bounds the delay of Ctrl-C.
# The leader does not yield, because a busy process would then keep its core for a time slice.
_LEADER_SPIN_NANOSECONDS = 150_000
_WORKER_SPIN_NANOSECONDS = 500_000

_allocate_lock = declare_function("PyThread_allocate_lock")
_acquire_lock = declare_function("PyThread_acquire_lock")
_release_lock = declare_function("PyThread_release_lock")
_free_lock = declare_function("PyThread_free_lock")
_yield_core = declare_function("SwitchToThread" if sys.platform == "win32" else "sched_yield")
_HAS_RAW_CLOCK = sys.version_info >= (3, 13)
_call_clock = declare_function(
    "PyTime_PerfCounterRaw" if _HAS_RAW_CLOCK else "_PyTime_GetPerfCounter"
)


@helper
def read_clock() -> int:
    """`time.perf_counter_ns`."""
    out = allocate_words()
    result = _call_clock(out)
    return signed(read_word(out, 0) if _HAS_RAW_CLOCK else result)


@helper
def _run_job(phase: int, job: int) -> int:
    """Make the calls of one job, with numba's form of each argument. Returns 1 if one raised."""
    words = allocate_words()
    position = 2
    while position < read_word(phase, 0):
        function = read_word(phase, position)
        end = position + 2 + 3 * read_word(phase, position + 1)
        position += 2
        count = 0
        while position < end:
            value = read_word(phase, position)
            item_size = read_word(phase, position + 1)
            step = read_word(phase, position + 2)
            position += 3
            if item_size == 0:
                write_word(words, count, value + job * step)
                count += 1
                continue
            ndim = read_word(value, _NDIM) & 0xFFFFFFFF
            strides = read_word(value, _STRIDES)
            size = 1
            axis = 0
            while axis < ndim:
                length = read_word(read_word(value, _SHAPE), axis)
                if axis == 0 and step:
                    length -= job * step
                    length = step if length > step else length * (length > 0)
                size *= length
                write_word(words, count + 5 + axis, length)
                write_word(words, count + 5 + ndim + axis, read_word(strides, axis))
                axis += 1
            # With no owner and no parent, threads do not contend for a reference count.
            write_word(words, count, 0)
            write_word(words, count + 1, 0)
            write_word(words, count + 2, size)
            write_word(words, count + 3, item_size)
            start = read_word(value, _DATA) + job * step * read_word(strides, 0)
            write_word(words, count + 4, start)
            count += 5 + 2 * ndim
        if call_kernel(function, words):
            return 1
    return 0


@helper
def _wake_thread(slot: int) -> None:
    lock = atomic_exchange(slot, _LOCK, 0) if atomic_load(slot, _LOCK) else 0
    if lock:
        _release_lock(lock)


@kernel
def run_thread(team: int, thread: int, code: int, code_size: int, cursor: int, repeats: int) -> int:
    """Run a program as the leader, ``thread`` 0; or else run jobs until the team is closed.

    The leader returns 1 when the program ends, or 0 if it must be called again to continue. If it
    ``repeats``, a program ends only by `STOP`.
    """
    slots = team + 8 * SLOT_WORDS
    own_slot = slots + 8 * SLOT_WORDS * thread
    deadline = read_clock() + _SIGNAL_NANOSECONDS
    while True:
        # 1. Read the epoch before the claims, so that no later batch is missed.
        epoch = atomic_load(team, _EPOCH)
        thread_count = atomic_load(team, THREAD_COUNT)
        if thread:
            if atomic_load(team, IS_CLOSED):
                return 1
        else:
            # 2. The leader publishes the next batch of jobs.
            offset = read_word(cursor, _OFFSET)
            first_job = read_word(cursor, _NEXT_JOB)
            if read_word(team, HAS_FAILED) or (read_word(cursor, STOP) and not first_job):
                return 1
            if offset == code_size:
                if not repeats:
                    return 1
                offset = 0
            phase = code + 8 * offset
            job_count = read_word(phase, 1) - first_job
            if job_count > 1 and read_clock() > deadline:
                return 0
            if job_count > 2 * _BATCH_JOBS * thread_count:
                job_count = _BATCH_JOBS * thread_count
                write_word(cursor, _NEXT_JOB, first_job + job_count)
            else:
                write_word(cursor, _NEXT_JOB, 0)
                offset += read_word(phase, 0)
            write_word(cursor, _OFFSET, offset)
            write_word(team, _PHASE, phase)
            write_word(team, _PENDING_COUNT, job_count)
            active_count = thread_count if thread_count < job_count else job_count
            index = 0
            while index < active_count:
                slot = slots + 8 * SLOT_WORDS * index
                index += 1
                end = job_count * index // active_count
                write_word(slot, _END, first_job + end)
                size = end - job_count * (index - 1) // active_count
                atomic_exchange(slot, _REMAINING_COUNT, size)
            if active_count > 1:
                atomic_add(team, _EPOCH, 1)
            while index > 1:
                index -= 1
                _wake_thread(slots + 8 * SLOT_WORDS * index)

        # 3. Claim jobs. A claim keeps the batch from ending, so its words are read only then.
        finished_count = 0
        index = 0
        while index < thread_count:
            slot = slots + 8 * SLOT_WORDS * ((thread + index) % thread_count)
            remaining = atomic_load(slot, _REMAINING_COUNT)
            if remaining > 0:
                remaining = atomic_add(slot, _REMAINING_COUNT, -1)
            if remaining <= 0:
                index += 1
                continue
            if _run_job(read_word(team, _PHASE), read_word(slot, _END) - remaining):
                atomic_exchange(team, HAS_FAILED, 1)
            finished_count += 1
        if finished_count and atomic_add(team, _PENDING_COUNT, -finished_count) == finished_count:
            _wake_thread(slots)

        # 4. Wait: the leader for the claimed jobs, and a worker for the next batch.
        spin_end = 0
        lock = 0
        while (atomic_load(team, _EPOCH) == epoch) if thread else atomic_load(team, _PENDING_COUNT):
            if lock:
                _acquire_lock(lock, 1)
                _free_lock(lock)
                lock = 0
                spin_end = 0
            elif not spin_end:
                spin = _WORKER_SPIN_NANOSECONDS if thread else _LEADER_SPIN_NANOSECONDS
                spin_end = read_clock() + spin
            elif read_clock() > spin_end or atomic_load(team, IS_PAUSED):
                # The condition is tested again after the lock is published, and before the sleep.
                lock = _allocate_lock()
                if lock:
                    _acquire_lock(lock, 1)
                    atomic_exchange(own_slot, _LOCK, lock)
            elif thread:
                _yield_core()
        if lock:
            if not atomic_exchange(own_slot, _LOCK, 0):  # Another thread is about to release it.
                _acquire_lock(lock, 1)
            _free_lock(lock)
