"""Keeps a difference in rounding from changing a branch or a rounded value.

A float is *approximate* if Python may round it differently: a product of BLAS, a sum in another
order, one of NumPy's transcendental functions, or ``x * x`` in place of ``pow(x, 2)``. A taint
analysis of the IR finds the discontinuous operations that such a value reaches. In the next
attempt, each of these faults if its operand is near the discontinuity.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from types import CodeType
from typing import Any

import numpy as np
from llvmlite import ir

from kmeans.distances.compiler.allowlist import Function, is_float, is_numeric, primitive
from kmeans.distances.compiler.emitter import Emitter
from kmeans.distances.compiler.values import DOUBLE, POINTER, Leaf, Value

_TOLERANCES = {float: 1e-11, np.float64: 1e-11, np.float32: 1e-5}
_ROUNDING_FUNCTIONS = ("floor", "ceil", "trunc", "rint")
_HEAP = 0  # One node of the data flow graph stands for all memory that is not on the stack.
_continuous_routines: set[CodeType] = set()


def continuous(routine: Function) -> Function:
    """Declare that the branches in the body of an inlined rule agree where they meet."""
    _continuous_routines.add(routine.__code__)
    return routine


@primitive(is_numeric)
def mark_approximate(emitter: Emitter, value: Value) -> Value:
    """The number, which Python may round differently if it is a float."""
    if is_float(value.type):
        emitter.approximate_leaves += value.leaves
        emitter.inference.tolerance = max(emitter.inference.tolerance, _TOLERANCES[value.type.cls])
    return value


def is_approximate(emitter: Emitter, leaves: Sequence[Leaf], has_ties: bool = True) -> bool:
    """Record the operands of a discontinuous operation, and tell if one is known to be tainted.

    With `has_ties`, many pairs may be at the discontinuity, so exact powers cost less than faults.
    """
    site = emitter.create_site()
    if emitter.code in _continuous_routines:
        return False
    emitter.discontinuities.append((site, leaves, has_ties))
    return site in emitter.inference.guarded_sites


def guard_comparison(emitter: Emitter, left: Leaf, right: Leaf) -> None:
    """Fault if approximate operands are nearly equal. A test for NaN is exact."""
    has_threshold = any(type(x) is ir.Constant and x.constant for x in (left, right))
    if left is not right and is_approximate(emitter, [left, right], not has_threshold):
        _require_apart(emitter, left, right)


def guard_function(emitter: Emitter, name: str, *leaves: Leaf) -> None:
    """Fault if approximate operands are near a step of the C function, or its domain's boundary."""
    builder = emitter.builder
    if name in (*_ROUNDING_FUNCTIONS, "fmod") and is_approximate(emitter, leaves):
        value = builder.fdiv(*leaves) if name == "fmod" else leaves[0]
        value = builder.fadd(value, DOUBLE(0.5)) if name == "rint" else value
        _require_apart(emitter, value, _call_intrinsic(emitter, "rint", value))
    elif name in ("acos", "asin", "acosh", "atanh"):
        guard_comparison(emitter, _call_intrinsic(emitter, "fabs", *leaves), DOUBLE(1))
    elif name == "copysign":
        guard_comparison(emitter, leaves[1], DOUBLE(0))


def _require_apart(emitter: Emitter, left: Leaf, right: Leaf) -> None:
    """The margin has an absolute term, since an operand may be a difference of larger numbers."""
    builder = emitter.builder
    scale = builder.fadd(_call_intrinsic(emitter, "fabs", left), DOUBLE(1))
    difference = _call_intrinsic(emitter, "fabs", builder.fsub(left, right))
    margin = builder.fmul(scale, DOUBLE(emitter.inference.tolerance))
    emitter.require_later(builder.fcmp_unordered(">=", difference, margin))


def _call_intrinsic(emitter: Emitter, name: str, leaf: Leaf) -> Leaf:
    signature = ir.FunctionType(DOUBLE, [DOUBLE])
    function = emitter.builder.module.declare_intrinsic(f"llvm.{name}", [DOUBLE], signature)
    return emitter.builder.call(function, [leaf])


def update_guards(emitter: Emitter) -> bool:
    """Analyze a finished attempt. Returns whether another is needed."""
    if not (emitter.approximate_leaves and emitter.discontinuities):
        return False
    inference = emitter.inference
    is_tainted = _propagate_taint(emitter.builder.function, emitter.approximate_leaves)
    sites: set[Hashable] = set()
    for site, leaves, has_ties in emitter.discontinuities:
        if any(map(is_tainted, leaves)):
            if has_ties and emitter.has_inexact_power:
                inference.needs_exact_powers = True
                return True
            sites.add(site)
    is_stale = not sites <= inference.guarded_sites
    inference.guarded_sites |= sites
    return is_stale


def _propagate_taint(function: Any, sources: Sequence[Leaf]) -> Callable[[Leaf], bool]:
    """A test for the floats that depend on `sources`, and for pointers to memory that may."""
    successors = defaultdict(list)
    for block in function.blocks:
        for instruction in block.instructions:
            for source, target in _find_edges(instruction):
                successors[source].append(target)
    tainted = set(map(id, sources))
    pending = list(tainted)
    while pending:
        reached = set(successors[pending.pop()]) - tainted
        tainted |= reached
        pending += reached
    return lambda leaf: (_HEAP if leaf.type == POINTER else id(leaf)) in tainted


def _find_edges(instruction: Any) -> Iterator[tuple[int, int]]:
    """The data flow between floats, as pairs of node ids. A rounded float is exact."""
    operands = instruction.operands
    if isinstance(instruction, ir.StoreInstr):
        yield id(operands[0]), _get_memory_node(operands[1])
    elif not isinstance(instruction.type, ir.DoubleType | ir.FloatType):
        return
    elif isinstance(instruction, ir.LoadInstr):
        yield _get_memory_node(operands[0]), id(instruction)
    elif isinstance(instruction, ir.PhiInstr):
        yield from ((id(value), id(instruction)) for value, _ in instruction.incomings)
    elif not (
        isinstance(instruction, ir.CallInstr)
        and instruction.callee.name in [f"llvm.{name}.f64" for name in _ROUNDING_FUNCTIONS]
    ):
        yield from ((id(operand), id(instruction)) for operand in operands)


def _get_memory_node(pointer: Any) -> int:
    """A stack slot, the argument that points to an item or a center, or else `_HEAP`."""
    if isinstance(pointer, ir.AllocaInstr):
        return id(pointer)
    while isinstance(pointer, ir.GEPInstr | ir.CastInstr | ir.LoadInstr):
        pointer = pointer.operands[0]
    is_packed = isinstance(pointer, ir.Argument) and pointer is not pointer.parent.args[-1]
    return id(pointer) if is_packed else _HEAP
