"""Imports point one way, and heavy libraries are loaded only by those who need them."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]
LAYERS = [
    {"errors", "protocols"},
    {"capabilities", "folds", "parallel"},
    {"kernels"},
    {"arithmetic"},
    {"data"},
    {"backends", "distances"},
    {"centroids"},
    {"algorithms"},
    {"results"},
    {"fitting"},
    {"evaluation"},
    {"model"},
    {"factory", "plot", "sklearn"},
]
BUILT_INS = {"distances", "centroids"}
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "kmeans").rglob("*.py")
}


def imported_by(module):
    """The package's modules that it names anywhere, also for types alone or within a function."""
    for node in ast.walk(ast.parse(MODULES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module in MODULES:
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in MODULES else node.module for name in names)


def part(module):
    return module.split(".")[1]


def test_a_layer_imports_only_from_below():
    for module in MODULES.keys() - {"kmeans"}:
        [level] = [at for at, layer in enumerate(LAYERS) if part(module) in layer]
        allowed = {part(module)}.union(*LAYERS[:level])
        assert set(map(part, imported_by(module))) <= allowed, module


def test_there_is_no_import_circle():
    graph = {module: set(imported_by(module)) for module in MODULES}
    assert len(list(TopologicalSorter(graph).static_order())) == len(MODULES)


def test_a_fit_names_no_built_in_and_a_built_in_no_part_of_a_fit():
    for module in MODULES.keys() - {"kmeans"}:
        # But for the one that takes a function of numba.njit for a compiled distance.
        used = set(map(part, set(imported_by(module)) - {"kmeans.distances.compiling"}))
        if module == "kmeans.results.migrations":  # It knows the stored forms of built-ins.
            continue
        if part(module) in BUILT_INS:
            assert not used & {"backends", "parallel"}, module
        elif part(module) not in LAYERS[-1]:
            assert not used & BUILT_INS, module


def test_clustering_objects_loads_no_heavy_library():
    program = """
import sys
from kmeans import KMeansFactory, ParallelKMeans
from kmeans.centroids import Mean
from kmeans.distances import assume_metric

gap = assume_metric(lambda a, b: abs(a - b))
for model in ParallelKMeans(gap, Mean(), trim=0.1), KMeansFactory.medoids(gap):
    result = model.fit(3, range(20))
    result.predict([1]), result.silhouette()
print(*{name.partition(".")[0] for name in sys.modules})
"""
    loaded = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True).split()
    heavy = "numba llvmlite loky tqdm scipy pandas polars dask distributed matplotlib sklearn torch"
    assert not set(loaded) & set(heavy.split())


def test_modules_that_need_an_extra_load_on_first_use():
    program = """
import kmeans
assert kmeans.plot.clusters and kmeans.sklearn.KMeans
assert kmeans.distances.Gower and kmeans.centroids.Mode and not hasattr(kmeans, "plots")
"""
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)
