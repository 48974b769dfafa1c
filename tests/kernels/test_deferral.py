"""Deferred compilation of fast paths."""

from kmeans.kernels import deferral


def test_fast_path_is_compiled_once_its_savings_add_up(monkeypatch):
    monkeypatch.setattr(deferral, "_is_eager", False)
    compilations = []

    def call_kernel():
        if not compilations:
            deferral.begin_compilation()
            compilations.append(True)
        return "fast"

    results = [deferral.try_fast_path(call_kernel, 0.01, call_kernel) for _ in range(1000)]
    first_fast = results.index("fast")
    assert first_fast > 1
    assert set(results[first_fast:]) == {"fast"}
