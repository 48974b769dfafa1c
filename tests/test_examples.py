"""Every example runs and produces its documented result."""

import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run_example(tmp_path, monkeypatch):
    """Return a function that runs an example in an empty directory and returns its globals."""
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    yield lambda name: runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    plt.close("all")


def compute_max_center_error(result, true_centers):
    differences = np.asarray(true_centers)[:, None] - np.asarray(result.centers)
    return np.linalg.norm(differences, axis=2).min(axis=1).max()


def test_every_example_is_tested_and_listed():
    readme = (EXAMPLES / "README.md").read_text("utf-8")
    source = Path(__file__).read_text("utf-8")
    for path in EXAMPLES.glob("*.py"):
        assert f'run_example("{path.stem}")' in source
        assert path.name in readme


def test_quickstart_recovers_price_tiers_and_blobs(run_example):
    variables = run_example("quickstart")
    prices = sorted(center.price for center in variables["tiers"].centers)
    assert prices == pytest.approx([10, 50, 200], rel=0.05)
    assert compute_max_center_error(variables["blobs"], variables["corners"]) < 0.05


def test_gaussians_refinement_recovers_true_centers(run_example):
    variables = run_example("gaussians")
    assert compute_max_center_error(variables["stuck"], variables["truth"]) > 3
    assert compute_max_center_error(variables["repaired"], variables["truth"]) < 0.3
    assert variables["choice"].k == 6
    assert Path("gaussians.gif").read_bytes().startswith(b"GIF")


def test_outliers_shift_only_the_mean(run_example):
    variables = run_example("outliers")
    mean_error, *robust_errors = (
        compute_max_center_error(result, variables["truth"])
        for result in variables["results"].values()
    )
    assert mean_error > 3
    assert max(robust_errors) < 0.5


def test_colours_writes_four_colour_image(run_example):
    variables = run_example("colours")
    assert len(np.unique(variables["palette"], axis=0)) == 4
    assert Path("colours.png").exists()


def test_names_recovers_correct_spellings(run_example):
    variables = run_example("names")
    assert sorted(variables["result"].centers) == variables["NAMES"]


def test_molecules_covers_every_compound(run_example):
    structures = pytest.importorskip("rdkit.DataStructs")
    variables = run_example("molecules")
    series = variables["series"]
    assert 100 < len(series.centers) < len(series.labels) / 2
    for center, members in zip(series.centers, series.clusters, strict=True):
        similarities = structures.BulkTanimotoSimilarity(center, members)
        assert min(similarities) >= 1 - variables["MAX_DISTANCE"]
    assert len(set(variables["plate"].center_indices)) == 24


def test_depots_recovers_island_centers(run_example):
    variables = run_example("depots")
    assert compute_max_center_error(variables["result"], variables["islands"]) < 0.3


def test_vans_respects_capacity(run_example):
    variables = run_example("vans")
    unconstrained, constrained = (
        np.bincount(variables[name].labels, variables["parcels"]) for name in ("free", "limited")
    )
    assert constrained.max() <= variables["CAPACITY"] < unconstrained.max()
    assert Path("vans.png").exists()


def test_segments_finds_plans_and_labels_new_records(run_example, capfd):
    plans = [center["plan"] for center in run_example("segments")["result"].centers]
    assert sorted(plans) == ["basic", "family", "free"]
    *_, first, second = capfd.readouterr().out.splitlines()
    assert first.startswith(f"segment {plans.index('basic')} ")
    assert second.startswith(f"segment {plans.index('family')} ")


@pytest.mark.slow
def test_dask_cluster_recovers_true_centers(run_example):
    result = run_example("dask_cluster")["result"]
    assert compute_max_center_error(result, [(0, 0), (0, 10), (10, 0), (10, 10)]) < 0.05


def test_remote_service_resumes_without_paying_twice(run_example, capsys):
    variables = run_example("remote_service")
    assert compute_max_center_error(variables["result"], variables["TOWNS"]) < 6
    routes = variables["server"].billed_routes
    assert len(routes) - len(set(routes)) <= 8  # The calls in flight at the failure.
    first, _, third = capsys.readouterr().out.splitlines()
    assert "503" in first
    assert third.endswith("paid for 0")
