"""The inputs of the benchmarks, by name.

Some come with packages or are generated; the rest are read from a directory of public data.
Matrices are prepared once and cached as ``.npy`` files in `CACHE`.
"""

import csv
import gzip
import os
import tempfile
from pathlib import Path

import numpy as np

CACHE = Path(os.environ.get("KMEANS_BENCHMARK_CACHE", tempfile.gettempdir())) / "kmeans-benchmarks"

SMALL_SIPU = ("s1", "s2", "s3", "s4", "a1", "a2", "a3", "unbalance", "dim32")
SIPU = (*SMALL_SIPU, "birch1", "birch2")

_CSV_PATHS = {
    "letter": "vectors/letter.csv.gz",
    "pendigits": "vectors/pendigits.csv.gz",
    "mnist": "vectors/mnist5k.csv.gz",
    "mushroom": "tables/mushroom.csv.gz",
    "soybean": "tables/soybean_large.csv",
    "cities": "cities/cities15000.csv.gz",
    **{name: f"sipu/{name}.csv.gz" for name in SIPU},
    **{name: f"ucr/{name}.csv.gz" for name in ("Trace", "CBF", "GunPoint", "ECG200")},
}


class MissingDataError(Exception):
    """A required input is not available on this machine."""


def load(name, data_directory=None, dtype=None, rows=None):
    """A C-ordered float matrix: all of it, or a fixed sample of ``rows`` rows.

    Names:
        ``pixels`` (273,280 × 3), ``patches108`` (267,970 × 108), ``patches147`` (266,914 × 147),
        ``patches`` (66,570 × 192), ``patches384`` (260,796 × 384) and ``patches768``
        (16,171 × 768), from scikit-learn's photo;
        ``digits`` (1,797 × 64); ``embeddings`` (30,522 × 384, the
        MiniLM tokens); ``noise-NxD`` (uniform) and ``blobs-NxD`` (64 overlapping Gaussians).
        For the held-out suite only: ``flower`` (pixels), ``flower12``, ``flower75`` and
        ``flower300`` (patches), from its other photo, and ``t5`` (32,128 × 512 tokens).
        These are float32. From ``data_directory``, as float64: ``letter``, ``pendigits``,
        ``mnist``, the `SIPU` sets, the UCR series, and the point sets under ``mssc``.
    """
    source = None if name.split("-")[0] in _GENERATORS else _find_source(name, data_directory)
    cached = CACHE / f"{name}.npy"
    if not cached.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        partial = CACHE / f"{name}.{os.getpid()}.npy"
        np.save(
            partial,
            np.ascontiguousarray(_generate(name) if source is None else _read_matrix(source)),
        )
        partial.replace(cached)
    matrix = np.load(cached)
    if rows is not None and rows < len(matrix):
        matrix = matrix[np.sort(np.random.default_rng(0).choice(len(matrix), rows, replace=False))]
    return matrix if dtype is None else matrix.astype(dtype, copy=False)


def sample_centers(matrix, k, seed=0):
    """Sample k distinct rows as initial centers, which favours no library."""
    sample = matrix[np.random.default_rng(seed).permutation(len(matrix))[: 20 * k]]
    _, first_indices = np.unique(sample, axis=0, return_index=True)
    return sample[np.sort(first_indices)[:k]]


def load_true_centers(name, data_directory):
    """The mean of each class of a labelled set."""
    matrix = load(name, data_directory)
    labels = np.array([row["label"] for row in read_records(_find_source(name, data_directory))])
    return np.array([matrix[labels == label].mean(axis=0) for label in np.unique(labels)])


def load_categories(name, data_directory):
    """A table of strings without its class column. A missing field is the empty string."""
    rows = read_records(_find_source(name, data_directory))
    return np.array([[value for key, value in row.items() if key != "label"] for row in rows])


def load_cities(data_directory):
    """(latitude, longitude) in degrees."""
    rows = read_records(_find_source("cities", data_directory))
    return [(float(row["lat"]), float(row["lon"])) for row in rows]


def load_words(data_directory, full_list=False):
    """25,322 common English words, or all 172,823 of the ENABLE list."""
    with _open(
        find_file(data_directory, "words/enable1.txt.gz" if full_list else "words/popular.txt")
    ) as file:
        return file.read().split()


def load_graph(name, data_directory):
    """The shortest paths of an OR-Library p-median graph, and its k."""
    from scipy.sparse.csgraph import shortest_path

    (nodes, _, k), *edges = np.loadtxt(
        find_file(data_directory, f"pmed/{name}.txt"), dtype=int
    ).tolist()
    cached = CACHE / f"{name}.npy"
    if not cached.exists():
        lengths = np.zeros((nodes, nodes))
        for i, j, length in edges:  # For a duplicate edge, the last length applies.
            lengths[i - 1, j - 1] = lengths[j - 1, i - 1] = length
        CACHE.mkdir(parents=True, exist_ok=True)
        np.save(cached, np.ascontiguousarray(shortest_path(lengths, directed=False)))
    return np.load(cached), k


def read_records(path):
    """The rows of a CSV file, as dicts."""
    with _open(path) as file:
        return list(csv.DictReader(file))


def find_file(data_directory, relative):
    """The path of a file in ``data_directory``."""
    if data_directory is None or not (Path(data_directory) / relative).exists():
        raise MissingDataError(f"{relative} (pass its directory as --data)")
    return Path(data_directory) / relative


def _open(path):
    return (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8")


def _find_source(name, data_directory):
    return find_file(data_directory, _CSV_PATHS.get(name, f"mssc/{name}.csv"))


def _read_matrix(path):
    rows = read_records(path)
    return np.array([[float(x) for key, x in row.items() if key != "label"] for row in rows])


def _generate(name):
    kind, _, shape = name.partition("-")
    return _GENERATORS[kind](*map(int, shape.split("x") if shape else ())).astype(np.float32)


def _extract_patches(side, stride, height=None, image="china.jpg"):
    from sklearn.datasets import load_sample_image

    photo = load_sample_image(image) / np.float32(255)
    windows = np.lib.stride_tricks.sliding_window_view(photo, (height or side, side, 3))
    return windows[::stride, ::stride].reshape(-1, windows[0, 0].size)


def _load_digits():
    from sklearn.datasets import load_digits

    return load_digits().data


def _load_embeddings(model, tensor_name):
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open

    try:
        path = hf_hub_download(model, "model.safetensors")
    except OSError as error:
        raise MissingDataError(f"the weights of {model}, from Hugging Face") from error
    with safe_open(path, framework="numpy") as weights:
        return weights.get_tensor(tensor_name)


def _generate_noise(row_count, feature_count):
    return np.random.default_rng(0).random((row_count, feature_count), dtype=np.float32)


def _generate_blobs(row_count, feature_count):
    rng = np.random.default_rng(0)
    means = rng.normal(scale=12 / feature_count**0.5, size=(64, feature_count)).astype(np.float32)
    return means[rng.integers(64, size=row_count)] + rng.standard_normal(
        (row_count, feature_count), np.float32
    )


_GENERATORS = {
    "pixels": lambda: _extract_patches(1, 1),
    "patches": lambda: _extract_patches(8, 2),
    "patches108": lambda: _extract_patches(6, 1),
    "patches147": lambda: _extract_patches(7, 1),
    "patches384": lambda: _extract_patches(8, 1, 16),
    "patches768": lambda: _extract_patches(16, 4),
    "digits": _load_digits,
    "embeddings": lambda: _load_embeddings(
        "sentence-transformers/all-MiniLM-L6-v2", "embeddings.word_embeddings.weight"
    ),
    "flower": lambda: _extract_patches(1, 1, image="flower.jpg"),
    "flower12": lambda: _extract_patches(2, 2, image="flower.jpg"),
    "flower75": lambda: _extract_patches(5, 1, image="flower.jpg"),
    "flower300": lambda: _extract_patches(10, 3, image="flower.jpg"),
    "t5": lambda: _load_embeddings("google-t5/t5-small", "shared.weight"),
    "noise": _generate_noise,
    "blobs": _generate_blobs,
}
