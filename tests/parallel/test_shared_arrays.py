"""Processes share the memory of a `SharedArrays`, and its temporary file is removed."""

import sys
import tempfile

import numpy as np
import psutil
import pytest

from kmeans.parallel import Workers, shared_arrays
from tests.parallel import tasks

# Linux also tests the named files that macOS uses.
parametrize_file_kind = pytest.mark.parametrize(
    "is_unnamed", sorted({False, sys.platform == "linux"})
)


def double_row(_, row, arrays):
    arrays[0][1][row] *= 2


@parametrize_file_kind
def test_worker_writes_are_visible_to_caller(tmp_path, monkeypatch, is_unnamed):
    monkeypatch.setattr(shared_arrays, "_USES_UNNAMED_FILES", is_unnamed)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    arrays = shared_arrays.SharedArrays(
        [[((3,), np.int8), ((4,), float), ((0, 2), int)]], is_mappable=True
    )
    arrays[0][1][:] = 1, 2, 3, 4
    with Workers(2, None) as workers:
        for _ in range(3):
            workers.get_runner(False).map(double_row, None, range(4), arrays)
    assert arrays[0][1].tolist() == [8, 16, 24, 32]
    del arrays
    assert not list(tmp_path.iterdir())


@parametrize_file_kind
def test_a_killed_caller_leaves_no_worker_and_no_file(tmp_path, monkeypatch, is_unnamed):
    directory = tmp_path / "temporary"
    directory.mkdir()
    monkeypatch.setenv("TMPDIR", str(directory))
    source = f"""
        import os, time
        from kmeans.parallel import Workers, shared_arrays

        def task(shared, job, arrays):
            os.write(1, b"busy\\n")
            time.sleep(600)

        shared_arrays._USES_UNNAMED_FILES = {is_unnamed}
        with Workers(2, None) as workers:
            arrays = shared_arrays.SharedArrays([[((9,), int)]], True)
            workers.get_runner(False).map(task, None, [0], arrays)
    """
    with tasks.start_script(tmp_path, source) as parent:
        assert parent.stdout.readline() == "busy\n"
        assert any(directory.iterdir()) == (not is_unnamed and sys.platform != "win32")
        children = psutil.Process(parent.pid).children(recursive=True)
        assert children
        parent.kill()
        tasks.wait_until(lambda: all(map(tasks.has_exited, children)))
    assert not list(directory.iterdir())
