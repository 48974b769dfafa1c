"""The machine code that computes distances between packed items, with the function inlined."""

import ctypes
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import numpy as np
from llvmlite import binding, ir

from kmeans.distances.compiler.allowlist import is_number, is_object
from kmeans.distances.compiler.calls import Inliner
from kmeans.distances.compiler.datatypes import WORD_BYTES, Type, count_words
from kmeans.distances.compiler.dependencies import Dependencies
from kmeans.distances.compiler.emitter import Inference, UnsupportedError
from kmeans.distances.compiler.packing import Words
from kmeans.distances.compiler.rounding import update_guards
from kmeans.distances.compiler.values import DOUBLE, POINTER, WORD, Leaf, Value
from kmeans.protocols import Floats

MATRIX = 0
"""The modes of a `Kernel`. This one gives the flat rows × columns matrix."""
PAIRED = 1
"""One distance for each row and its column."""
NEAREST = 2
"""Each row's nearest column, then each row's smallest distance, then its second smallest."""

_LANES = 64  # Items in a panel: a few vector registers' worth, which stay in the L1 cache.
_MAX_ATTEMPTS = 40
_MAX_BLOCKS = 20_000  # LLVM takes seconds for this many.
_HEAP_WORDS = (2**13, 2**19, 2**24, 2**27)  # Each is tried if the previous one is too small.
_SIGNATURE = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 7, *[ctypes.c_int64] * 3)


class Kernel:
    """A function compiled for one type of item and one type of center.

    Raises `UnsupportedError` if no path through the function compiles.

    Attributes:
        errors: The unsupported operations on the other paths.
    """

    def __init__(
        self, function: object, dependencies: Dependencies, item: Type, center: Type
    ) -> None:
        _initialize_llvm()
        self._dependencies = dependencies  # The code contains addresses of the objects in these.
        self._inference = Inference()
        self._item_words = count_words(item)
        for _ in range(_MAX_ATTEMPTS):
            module = ir.Module()
            emitter, returns = self._emit_distance(module, function, item, center)
            if len(emitter.builder.function.blocks) > _MAX_BLOCKS:
                break
            if emitter.is_stale or update_guards(emitter):
                continue
            self.errors = emitter.errors
            if not returns:
                raise next(iter(self.errors), UnsupportedError("every path raises an exception"))
            _emit_loop(emitter.builder.function, self._item_words, count_words(center))
            self._engine = _compile_module(module)
            self._loop = _SIGNATURE(self._engine.get_function_address("fill"))
            return
        raise UnsupportedError("its values have too many combinations of types")

    def _emit_distance(
        self, module: Any, function: object, item: Type, center: Type
    ) -> tuple[Inliner, bool]:
        """Emit the distance from an item in a panel to a center. Also tells if any path returns."""
        target = ir.Function(module, ir.FunctionType(DOUBLE, [POINTER] * 3), "distance")
        target.linkage = "internal"
        target.attributes.add("alwaysinline")
        emitter = Inliner(target, self._inference, self._dependencies)

        def convert_result(result: Value) -> Value:
            is_subclass = is_object(result.type) and issubclass(result.type.cls, int | float)
            return (
                emitter.apply(float, result)
                if is_number(result.type) or is_subclass
                else emitter.fault()
            )

        with emitter.enter_block(emitter.builder.block):
            args = [
                emitter.load_packed(item, target.args[0], _LANES * WORD_BYTES),
                emitter.load_packed(center, target.args[1]),
            ]
            result = emitter.call(emitter.convert_constant(function), args, {})
            emitter.check_deferred()
            emitter.builder.ret(emitter.dispatch([result], convert_result).leaves[0])
            return emitter, True
        return emitter, False

    def compute_distances(
        self, items: Words, rows: Words, centers: Words, columns: Words, mode: int
    ) -> Floats:
        """The distances in the layout of `mode`.

        A pair that faults gives NaN. Under `NEAREST`, so does a negative or infinite distance.
        """
        column_count = 1 if mode == PAIRED else len(columns)
        out = np.empty(len(rows) * (3 if mode == NEAREST else column_count))
        panel = np.empty(self._item_words * _LANES, np.int64)
        for word_count in _HEAP_WORDS:
            heap = np.empty(word_count, np.int64)
            heap[:2] = heap.nbytes, 0
            arrays = items, rows, centers, columns, panel, heap, out
            self._loop(*(a.ctypes.data for a in arrays), len(rows), column_count, mode)
            if not heap[1]:
                break
        return out

    def get_error(self, distance: np.float64) -> UnsupportedError | None:
        """The unsupported operation that made a pair fault, if that was the cause."""
        payload = int(distance.view(np.int64)) & 0xFFFFFFFF
        is_known = math.isnan(distance) and 0 < payload <= len(self.errors)
        return self.errors[payload - 1] if is_known else None


@contextmanager
def _emit_range(builder: Any, stop: Leaf, step: Leaf = None) -> Iterator[Leaf]:
    """Emit ``for index in range(0, stop, step)``, for a positive `stop`."""
    before = builder.block
    body = builder.append_basic_block()
    builder.branch(body)
    builder.position_at_end(body)
    index = builder.phi(WORD)
    index.add_incoming(WORD(0), before)
    yield index
    following = builder.add(index, step or WORD(1), flags=["nsw"])
    index.add_incoming(following, builder.block)
    after = builder.append_basic_block()
    builder.cbranch(builder.icmp_signed("<", following, stop), body, after)
    builder.position_at_end(after)


def _emit_loop(distance: Any, item_words: int, center_words: int) -> None:
    """Emit ``fill``. It transposes items into a panel, so that each takes one vector lane."""
    parameters = [WORD.as_pointer()] * 6 + [DOUBLE.as_pointer()] + [WORD] * 3
    function = ir.Function(distance.module, ir.FunctionType(ir.VoidType(), parameters), "fill")
    items, rows, centers, columns, panel, heap, out, row_count, column_count, mode = function.args
    for argument in (panel, heap, out):
        argument.add_attribute("noalias")
    builder = ir.IRBuilder(function.append_basic_block())

    def locate(array: Leaf, row: Leaf, width: Leaf = WORD(1), column: Leaf = WORD(0)) -> Leaf:  # noqa: B008
        return builder.gep(array, [builder.add(builder.mul(row, width), column)], inbounds=True)

    # An atomic store is a plain move, but keeps LLVM from using slower gathers and scatters.
    store_scalar = partial(builder.store_atomic, ordering="monotonic", align=WORD_BYTES)
    results = builder.alloca(DOUBLE, _LANES)
    is_paired = builder.icmp_signed("==", mode, WORD(PAIRED))
    is_nearest = builder.icmp_signed("==", mode, WORD(NEAREST))
    step = builder.select(is_paired, WORD(1), WORD(_LANES))
    with _emit_range(builder, row_count, step) as start:
        remaining = builder.sub(row_count, start)
        lane_count = builder.select(builder.icmp_signed("<", remaining, step), remaining, step)
        if item_words:
            with _emit_range(builder, lane_count) as lane:
                row = builder.load(locate(rows, builder.add(start, lane)))
                with _emit_range(builder, WORD(item_words)) as word:
                    value = builder.load(locate(items, row, WORD(item_words), word))
                    store_scalar(value, locate(panel, word, WORD(_LANES), lane))
        with _emit_range(builder, column_count) as position:
            column = builder.load(locate(columns, builder.select(is_paired, start, position)))
            center = locate(centers, column, WORD(center_words))
            with _emit_range(builder, lane_count) as lane:
                args = [builder.bitcast(p, POINTER) for p in (locate(panel, lane), center, heap)]
                builder.store(builder.call(distance, args), locate(results, lane))
            with builder.if_else(is_nearest) as (nearest, matrix):
                with nearest, _emit_range(builder, lane_count) as lane:
                    row = builder.add(start, lane)
                    targets = [locate(out, WORD(index), row_count, row) for index in range(3)]
                    _emit_nearest(builder, builder.load(locate(results, lane)), position, targets)
                with matrix, _emit_range(builder, lane_count) as lane:
                    target = locate(out, builder.add(start, lane), column_count, position)
                    store_scalar(builder.load(locate(results, lane)), target)
    builder.ret_void()


def _emit_nearest(builder: Any, distance: Leaf, position: Leaf, targets: list[Leaf]) -> None:
    """Emit the update of one row's three results. A smallest distance of NaN stays NaN."""
    infinity = DOUBLE(math.inf)
    is_first = builder.icmp_signed("==", position, WORD(0))
    label, best, second = (builder.select(is_first, infinity, builder.load(t)) for t in targets)
    is_nearer = builder.fcmp_ordered("<", distance, best)
    is_valid = builder.and_(
        builder.fcmp_ordered(">=", distance, DOUBLE(0)),
        builder.fcmp_ordered("<", distance, infinity),
    )
    larger = builder.select(is_nearer, best, distance)
    values = (
        builder.select(is_nearer, builder.sitofp(position, DOUBLE), label),
        builder.select(is_valid, builder.select(is_nearer, distance, best), DOUBLE(math.nan)),
        builder.select(builder.fcmp_ordered("<", larger, second), larger, second),
    )
    for value, target in zip(values, targets, strict=True):
        builder.store(value, target)


@cache
def _initialize_llvm() -> None:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    # Creating an engine makes the symbols of the process, and so of libm, available.
    binding.create_mcjit_compiler(binding.parse_assembly(""), _create_target_machine(0))


def _create_target_machine(level: int) -> Any:
    target = binding.Target.from_triple(binding.get_process_triple())
    cpu = binding.get_host_cpu_name()
    features = binding.get_host_cpu_features().flatten()
    return target.create_target_machine(cpu, features, opt=level, codemodel="jitdefault", jit=True)


def _compile_module(module: Any) -> Any:
    """Optimize a module, and return the execution engine that owns its machine code."""
    level = int(os.environ.get("NUMBA_OPT", "3").replace("max", "3"))
    machine = _create_target_machine(level)
    module.triple = machine.triple
    module.data_layout = str(machine.target_data)
    parsed = binding.parse_assembly(str(module), binding.create_context())
    parsed.verify()
    if level:
        options = binding.create_pipeline_tuning_options(speed_level=level)
        passes = binding.create_pass_builder(machine, options)
        passes.getModulePassManager().run(parsed, passes)
    engine = binding.create_mcjit_compiler(parsed, machine)
    engine.finalize_object()
    return engine
