"""Running a compiled function: the kernel cache, and the Python fallback for pairs that fault."""

import linecache
import math
import threading
from collections.abc import Hashable
from contextlib import suppress
from typing import Any, Self

import numpy as np

from kmeans.capabilities.dispatchers import is_jitted
from kmeans.distances.compiler.datatypes import MISSING, Type
from kmeans.distances.compiler.dependencies import Dependencies
from kmeans.distances.compiler.packing import Packed, Values, Words
from kmeans.errors import FunctionError, format_value, get_name, warn
from kmeans.protocols import Distance, Floats, Ints

_MAX_CACHED_KERNELS = 64
_MAX_CACHED_BYTES = 64 << 20  # Of arrays that kernels keep alive, apart from the latest kernel.
_MIN_PAIRS_TO_WARN = 1000


class _Source:
    """Items that were encoded together."""

    def __init__(self, function: Distance[Any], items: Values) -> None:
        self.function = function
        self.items = items
        self.programs: dict[Hashable, _Program] = {}
        self._variants: dict[Type, Packed] = {}
        self.pack(Dependencies(function))

    def pack(self, dependencies: Dependencies) -> None:
        """Pack the fields that the function may read. An item's methods may name further ones."""
        while True:
            self.names = frozenset(dependencies.names)
            self.packed = Packed(self.items, dependencies)
            if self.names == dependencies.names:
                break
        self.dependencies = dependencies
        self._variants = {}

    def get_packed(self, hint: Type) -> Packed:
        """The items with the type `hint` if they conform to it, so that one kernel serves all."""
        if hint != self.packed.datatype and hint not in self._variants:
            variant = Packed(self.items, self.dependencies, hint)
            self._variants[hint] = variant if variant.datatype == hint else self.packed
        return self._variants.get(hint, self.packed)


class Codes:
    """The `Batch` of a compiled function: some rows of the items that were encoded together."""

    def __init__(self, source: _Source, rows: Words) -> None:
        self.source = source
        self.rows = rows

    @classmethod
    def encode(cls, function: Distance[Any], items: Values) -> Self:
        """Pack `items` for `function`."""
        return cls(_Source(function, items), np.arange(len(items), dtype=np.int64))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: Ints | slice, /) -> Self:
        return type(self)(self.source, np.ascontiguousarray(self.rows[rows]))

    def __reduce__(self) -> tuple[object, ...]:
        # Addresses are invalid in another process.
        items = self.source.items
        is_array = isinstance(items, np.ndarray)
        selected = np.asarray(items)[self.rows] if is_array else [items[r] for r in self.rows]
        return Codes.encode, (self.source.function, selected)


class _Program:
    """A kernel, or else the error that prevented its compilation."""

    def __init__(
        self, function: object, dependencies: Dependencies, item: Type, center: Type
    ) -> None:
        self.dependencies = dependencies  # The cache key has the ids of objects in these.
        self.kernel = None
        self.error: Exception | None = None
        self.has_warned = False
        try:
            from kmeans.distances.compiler.kernel import Kernel

            self.kernel = Kernel(function, dependencies, item, center)
        except Exception as error:  # Including an API that this llvmlite or Python lacks.
            self.error = error.with_traceback(None)


_programs: dict[Hashable, _Program] = {}  # The least recently used comes first.
_lock = threading.RLock()


def compute_distances(items: Codes, centers: Codes, is_paired: bool, must_compile: bool) -> Floats:
    """The flat items × centers matrix, or with `is_paired` one distance per item and its center."""
    size = len(items) * (1 if is_paired else len(centers))
    if not size:
        return np.empty(0)
    with _lock:
        program, packed_items, packed_centers = _get_program(items.source, centers.source)
    if program.kernel is None:
        distances = np.full(size, np.nan)
    else:
        from kmeans.distances.compiler.kernel import MATRIX, PAIRED

        mode = PAIRED if is_paired else MATRIX
        distances = program.kernel.compute_distances(
            packed_items.words, items.rows, packed_centers.words, centers.rows, mode
        )
    if distances.max() < math.inf:
        return distances
    faulted = np.flatnonzero(~np.isfinite(distances))
    error = program.error
    if program.kernel is not None and len(faulted) > max(size // 2, _MIN_PAIRS_TO_WARN):
        error = program.kernel.get_error(distances[faulted[len(faulted) // 2]])
    function = items.source.function
    for index in faulted.tolist():
        row, column = (index, index) if is_paired else divmod(index, len(centers))
        item = items.source.items[items.rows[row]]
        center = centers.source.items[centers.rows[column]]
        distances[index] = call_python(function, item, center)
        if not math.isfinite(distances[index]):  # The caller reports it, with the item's index.
            break
        if error is not None and must_compile:  # An error in Python takes precedence.
            # Items of a new type, as in a prediction, do not invalidate a function that compiled.
            is_same_type = packed_items.datatype == packed_centers.datatype
            _report_error(program, error, function, item, can_raise=is_same_type)
            error = None
    return distances


def find_nearest(items: Codes, centers: Codes) -> tuple[Ints, Floats, Floats] | None:
    """Each item's nearest center and two smallest distances; `None` if a pair needs Python."""
    if not (len(items) and len(centers)):
        return None
    with _lock:
        program, packed_items, packed_centers = _get_program(items.source, centers.source)
    if program.kernel is None:
        return None
    from kmeans.distances.compiler.kernel import NEAREST

    labels, first, second = program.kernel.compute_distances(
        packed_items.words, items.rows, packed_centers.words, centers.rows, NEAREST
    ).reshape(3, -1)
    return (labels.astype(np.int32), first, second) if first.max() < math.inf else None


def _get_program(items: _Source, centers: _Source) -> tuple[_Program, Packed, Packed]:
    function = items.function
    classes = {**items.dependencies.classes, **centers.dependencies.classes}
    while items.names != centers.names:  # One side's class, or a changed global, reads more fields.
        dependencies = Dependencies(function, classes)
        dependencies.add_names(items.names | centers.names)
        for source in (items, centers):
            if source.names != dependencies.names:
                source.pack(dependencies)
        classes = {**items.dependencies.classes, **centers.dependencies.classes}
    packed_centers = centers.get_packed(items.packed.datatype)
    packed_items = items.packed
    if len(items.items) < len(centers.items) and packed_centers.datatype != packed_items.datatype:
        packed_items = items.get_packed(packed_centers.datatype)
    types = packed_items.datatype, packed_centers.datatype
    if types not in items.programs:  # Globals are read once per encoding of the items.
        dependencies = Dependencies(function, classes)
        dependencies.add_names(items.names)
        key = dependencies.fingerprint, items.names, types
        program = _programs.pop(key, None) or _Program(function, dependencies, *types)
        _evict_programs()
        items.programs[types] = _programs[key] = program
    return items.programs[types], packed_items, packed_centers


def _evict_programs() -> None:
    retained_bytes = 0
    for count, key in enumerate(reversed(list(_programs))):
        retained_bytes += _programs[key].dependencies.array_bytes
        if count >= _MAX_CACHED_KERNELS or retained_bytes > _MAX_CACHED_BYTES:
            del _programs[key]


def _report_error(
    program: _Program, error: Exception, function: object, item: object, can_raise: bool
) -> None:
    """Raise if the function depends on a construct that is documented not to compile; else warn."""
    reason = (
        str(error) if hasattr(error, "location") else f"the compiler raised {format_value(error)}"
    )
    name = get_name(function)
    message = f"The distance {name} cannot be compiled for items such as {format_value(item)}"
    message += f": {reason}."
    if location := getattr(error, "location", None):
        message += f'\n  File "{location[0]}", line {location[1]}'
        message += f"\n    {linecache.getline(*location).strip()}".rstrip()
    if can_raise and program.kernel is None and getattr(error, "is_excluded", False):
        raise FunctionError(
            f"{message}\nRewrite that line with numbers, loops, `math` and NumPy; or compute it "
            "once per item, with by(key, ...); or drop compiled(...) to run it as plain Python."
        )
    if not program.has_warned:
        program.has_warned = True
        warn(RuntimeWarning(f"{message}\nIt runs as plain Python, with the same results."))


def call_function(function: Distance[Any], item: object, center: object) -> Any:
    """Call the function. A numba signature may require writable arrays, so it gets copies."""
    if is_jitted(function):
        item, center = (np.array(x) if isinstance(x, np.ndarray) else x for x in (item, center))
    return function(item, center)


def call_python(function: Distance[Any], item: object, center: object) -> float:
    """The function's result. Raises if the function does, or if NumPy integers wrap around."""
    returned: Any = MISSING
    try:
        returned = call_function(function, item, center)
        distance = math.ldexp(returned, 0)  # Unlike `float`, it rejects strings.
    except Exception as error:
        outcome = (
            f"raised {format_value(error)}"
            if returned is MISSING
            else f"returned {format_value(returned)}"
        )
        raise FunctionError(
            f"The distance {get_name(function)} {outcome} for {_format_pair(item, center)}. "
            "It must return a finite number, 0 or more, for every pair."
        ) from error
    expected = _compute_without_wraparound(function, item, center)
    if expected is not None and not math.isclose(distance, expected, rel_tol=1e-3, abs_tol=1e-7):
        raise FunctionError(
            f"The distance {get_name(function)} returned {distance} instead of {expected} for "
            f"{_format_pair(item, center)}, because NumPy integers wrap around. "
            "Convert them to float."
        )
    return distance


def _compute_without_wraparound(
    function: Distance[Any], item: object, center: object
) -> float | None:
    """The result with Python integers, or else floats, in place of arrays of NumPy integers."""
    if is_jitted(function) or not (_is_integer_array(item) or _is_integer_array(center)):
        return None
    for dtype in (object, float):
        wide = [np.asarray(x).astype(dtype) if _is_integer_array(x) else x for x in (item, center)]
        with suppress(Exception):  # The function need not accept this dtype.
            distance = float(function(*wide))
            return distance if math.isfinite(distance) else None
    return None


def _is_integer_array(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "iu"


def _format_pair(item: object, center: object) -> str:
    return f"the item {format_value(item)} and the center {format_value(center)}"
