"""Checksums that detect in-place modification of the items, which a result references."""

import gc
import marshal
import zlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import InitVar, dataclass
from itertools import chain, compress
from operator import length_hint
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kmeans.arithmetic.blocks import split_range
from kmeans.arithmetic.selection import group_by_label
from kmeans.backends import Resources
from kmeans.capabilities.traits import DistanceTraits
from kmeans.data.items import Items, is_dask
from kmeans.data.tensors import DeviceRows
from kmeans.data.vectors import is_sparse
from kmeans.parallel.scope import map_blocks
from kmeans.protocols import Floats, Ints
from kmeans.results.predictor import Predictor

_BLOCK_BYTES = 1 << 19  # A block that is not contiguous is copied, and should stay in cache.
_BLOCK_OBJECTS = 1 << 10
_BLOCK_NONZEROS = 1 << 18
_NONZERO_SECONDS = 4e-9
_BLOCK_DEVICE_VALUES = 1 << 22  # Each block synchronizes with the device.
_MAX_CRC_BYTES = 1 << 16  # Up to this size, CRC-32 is faster than loading the kernel.
_MAX_LISTED_VALUES = 1 << 12  # Hashing more numbers in Python lists would slow a compiled fit.
_MIN_TASK_BLOCKS = 4  # Fewer take less time than waking a thread.
_MAX_DEPTH = 4
_SCALAR_TYPES = frozenset({bool, bytes, complex, float, int, str, type(None)})
_OPAQUE_TYPES = (type, FunctionType, ModuleType)
_NON_RECORD_TYPES = (list, set, np.ndarray, np.void)
_MARSHAL_VERSION = 2  # The output of later versions depends on reference counts.


@dataclass(eq=False, repr=False)
class ModificationDetector:
    """Detects whether items have changed since they got their labels and distances."""

    _items: Items
    _predictor: Predictor[Any]
    _labels: Ints
    _distances: Floats
    _was_modified: bool = False
    resources: InitVar[Resources | None] = None
    """The threads for the first checksums, which read all the items."""

    def __post_init__(self, resources: Resources | None) -> None:
        self._fingerprint = _Fingerprint(self._items, self._predictor.distance, resources)

    def __reduce__(self) -> tuple[object, tuple[object, ...]]:
        # Checksums depend on object identity, so they are computed again after unpickling.
        arguments = self._items, self._predictor, self._labels, self._distances
        return type(self), (*arguments, self.is_modified())

    def is_modified(self, rows: Ints | None = None) -> bool:
        """Whether the items have changed. ``rows`` limits the check."""
        if self._was_modified:
            return True
        if self._fingerprint.is_skipped:
            return not self._reproduces_distances(slice(None) if rows is None else rows)
        if not self._fingerprint.is_modified(rows):
            return False
        # A record may be given a field that the distance does not read, such as its label.
        values = self._items.values
        has_records = values.ndim == 1 and not isinstance(values[0], _NON_RECORD_TYPES)
        if has_records and self._reproduces_distances(slice(None)):
            self._fingerprint = _Fingerprint(self._items, self._predictor.distance)
            return False
        return True

    def _reproduces_distances(self, rows: Ints | slice) -> bool:
        """Whether each item has its stored distance to its center; an outlier, to the nearest."""
        centers = self._predictor._centers
        items = self._items.values[rows]
        expected = self._distances[rows]
        groups = group_by_label(self._labels[rows] + 1, len(centers) + 1)
        for label, members in enumerate(groups, -1):
            if not len(members):
                continue
            candidates = centers if label < 0 else centers[[label]]
            predictor = Predictor(candidates, self._predictor.distance)
            try:
                actual = predictor.transform(items[members], workers=1).min(axis=1)
            except ValueError:  # The distance rejects the modified items.
                return False
            if not np.allclose(actual, expected[members], atol=0):
                return False
        return True


class _Fingerprint:
    """A checksum for each block of rows, so that verifying a few rows reads only their blocks.

    A Dask collection has none: its task graph is immutable.

    Attributes:
        is_skipped: Whether the items are a long list of vectors or of table rows. They have no
            checksum.
    """

    def __init__(self, items: Items, distance: object, resources: Resources | None = None) -> None:
        traits = DistanceTraits(distance)
        self._values: Any = items.values
        # Such a distance has loaded numba, and has validated that each item is a flat vector.
        has_vectors = traits.fold is not None and traits.kind != "records"
        is_numeric = isinstance(self._values, np.ndarray) and self._values.dtype != object
        self._uses_kernel = has_vectors and is_numeric and self._values.nbytes > _MAX_CRC_BYTES
        self._checksums: list[int | Floats] = []
        # The dicts of a table's rows are not the caller's, and hashing them holds the GIL.
        is_table = traits.compares_records and items.dtypes is not None
        self.is_skipped = (has_vectors or is_table) and _is_long_list(self._values)
        if not (self.is_skipped or is_dask(self._values)):
            self._shape = self._values.shape
            self._block_size = _get_block_size(self._values)
            self._blocks = split_range(self._shape[0], self._block_size)
            indices = range(len(self._blocks))
            is_threaded = self._uses_kernel or (is_numeric and traits.releases_gil)
            if resources and is_threaded and len(indices) >= 2 * _MIN_TASK_BLOCKS:
                size = max(len(indices) // (4 * resources.workers.count), _MIN_TASK_BLOCKS)
                tasks = [indices[part] for part in split_range(len(indices), size)]
                self._checksums = [*chain(*resources.map_threads(self._compute_checksums, tasks))]
            else:
                self._checksums = self._compute_checksums(indices)

    def is_modified(self, rows: Ints | None = None) -> bool:
        """Whether any block has changed; with ``rows``, any block that holds one of them."""
        if not self._checksums:
            return False
        if self._values.shape != self._shape:
            return True
        indices: Iterable[int] = range(len(self._blocks))
        if rows is not None:
            indices = np.unique(rows % self._shape[0] // self._block_size).tolist()
        expected = [self._checksums[index] for index in indices]
        return not all(map(_is_equal, expected, self._compute_checksums(indices)))

    def _compute_checksums(self, indices: Iterable[int]) -> list[int | Floats]:
        values = self._values
        if isinstance(values, DeviceRows):
            return [values.compute_checksum(self._blocks[index]) for index in indices]
        blocks = (values[self._blocks[index]] for index in indices)
        if is_sparse(values):
            # A random projection of each row. Unlike the bytes, it does not change when SciPy
            # sorts the indices or sums duplicates in place, as many read-only operations do.
            direction = 1 + np.random.default_rng(0).random(values.shape[1])
            spans = [self._blocks[index] for index in indices]
            seconds = len(spans) * _BLOCK_NONZEROS * _NONZERO_SECONDS

            def project_blocks(job: slice) -> list[Floats]:
                return [values[span] @ direction for span in spans[job]]

            return [*chain(*map_blocks(project_blocks, len(spans), 1, seconds))]
        if values.dtype == object:
            return [_hash_objects(block.ravel().tolist()) for block in blocks]
        has_word_rows = values.flags.c_contiguous and values[:1].nbytes % 4 == 0
        if self._uses_kernel and has_word_rows and isinstance(indices, range):
            from kmeans.kernels.checksum import compute_row_checksums

            boundaries = np.arange(indices.start, indices.stop + 1) * self._block_size
            return [*compute_row_checksums(values, np.minimum(boundaries, len(values)))]
        return [_hash_array(block, self._uses_kernel) for block in blocks]


def _is_long_list(values: Any) -> bool:
    is_list = isinstance(values, np.ndarray) and values.ndim == 1
    return is_list and len(values) * length_hint(values[0], 1) > _MAX_LISTED_VALUES


def _get_block_size(values: Any) -> int:
    row_count: int = values.shape[0]
    if is_sparse(values):
        return max(1, int(row_count * _BLOCK_NONZEROS // max(values.nnz, 1)))
    if isinstance(values, DeviceRows):
        return max(1, _BLOCK_DEVICE_VALUES // values.shape[1])
    if values.dtype == object:
        return _BLOCK_OBJECTS
    return max(1, int(row_count * _BLOCK_BYTES // max(values.nbytes, 1)))


def _is_equal(expected: int | Floats, actual: int | Floats) -> bool:
    if isinstance(expected, int):
        return expected == actual
    # Sorting the indices of a sparse row changes the order of summation.
    return bool(np.allclose(actual, expected, rtol=1e-12, atol=1e-12 * np.abs(expected).max()))


def _hash_array(array: NDArray[Any], use_kernel: bool) -> int:
    buffer = np.ascontiguousarray(array.T if array.strides[0] == array.itemsize else array)
    content = buffer.reshape(-1).view(np.uint8)
    if not use_kernel:
        return zlib.crc32(content.data)
    from kmeans.kernels.checksum import compute_row_checksums

    end = len(content) // 4 * 4
    [checksum] = compute_row_checksums(content[None, :end], np.arange(2))
    return checksum ^ zlib.crc32(content[end:].data)


def _hash_objects(level: list[Any]) -> int:
    """A checksum of objects and of what they reference, breadth first. It runs no user code.

    An object with several references in one level, such as a graph that all the items point to,
    contributes only its identity. That bounds the work by the size of the items themselves.
    """
    checksum = 0
    for depth in range(_MAX_DEPTH):
        types = set(map(type, level))
        if types <= _SCALAR_TYPES:
            return zlib.crc32(marshal.dumps(level, _MARSHAL_VERSION), checksum)
        scalars = _select_types(level, types & _SCALAR_TYPES, types)
        checksum = zlib.crc32(marshal.dumps(scalars, _MARSHAL_VERSION), checksum)
        mutable_types = {cls for cls in types - _SCALAR_TYPES if not issubclass(cls, _OPAQUE_TYPES)}
        containers = _select_types(level, mutable_types, types)
        if depth:
            identities = tuple(map(id, containers))
            checksum = zlib.crc32(marshal.dumps(identities, _MARSHAL_VERSION), checksum)
            counts = Counter(identities)
            containers = [value for value in containers if counts[id(value)] == 1]
        level = gc.get_referents(*containers)
        array_types = {cls for cls in types if issubclass(cls, np.ndarray | np.void)}
        for array in _select_types(containers, array_types, mutable_types):
            checksum = zlib.crc32(np.asarray(array).tobytes(), checksum)
    return checksum


def _select_types(values: list[Any], selected: set[type], present: set[type]) -> list[Any]:
    """The values whose type is ``selected``, given the types that are ``present``."""
    if not selected:
        return []
    if selected == present:
        return values
    return list(compress(values, map(selected.__contains__, map(type, values))))
