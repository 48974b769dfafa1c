"""Typed values, variables and control flow on top of an LLVM IR builder.

Types are inferred by iteration. The function is emitted repeatedly, and `Inference` keeps the types
stored in each loop variable, cell and list. An attempt that finds no new type is final.
"""

import sys
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from types import CodeType
from typing import Any, NoReturn

from llvmlite import ir

from kmeans.distances.compiler import datatypes as dt
from kmeans.distances.compiler.datatypes import WORD_BYTES, Type
from kmeans.distances.compiler.dependencies import Dependencies
from kmeans.distances.compiler.values import (
    DOUBLE,
    LEAF_TYPES,
    WORD,
    Leaf,
    Value,
    get_parts,
    make_constant,
)

QUIET_NAN = 0x7FF8 << 48


class UnreachableError(Exception):
    """Control does not reach the end of the code being emitted. Its block has a terminator."""


class UnsupportedError(Exception):
    """No rule compiles an operation.

    With `is_excluded`, the manual lists the construct as one that does not compile. With
    `is_fatal`, the whole function is rejected, and not only the branch that contains it.
    """

    def __init__(self, reason: str, is_excluded: bool = False, is_fatal: bool = False) -> None:
        super().__init__(reason)
        self.is_excluded = is_excluded or is_fatal
        self.is_fatal = is_fatal
        self.location: tuple[str, int] | None = None


@dataclass
class Inference:
    """What earlier attempts found.

    Attributes:
        needs_exact_powers: Whether ``x ** 2`` and ``x ** 0.5`` must call ``pow``.
        guarded_sites: The discontinuous operations with an approximate operand. See `rounding`.
        tolerance: The relative distance from a discontinuity within which those fault.
    """

    types: dict[Hashable, list[Type]] = field(default_factory=dict)
    needs_exact_powers: bool = False
    guarded_sites: set[Hashable] = field(default_factory=set)
    tolerance: float = 0.0
    constants: dict[int, tuple[object, Any]] = field(default_factory=dict)
    references: list[object] = field(default_factory=list)


class Emitter(ABC):
    """One attempt at emitting a function.

    Attributes:
        path: The bytecode offsets of the calls being inlined, outermost first.
        code: The code of the innermost call being inlined.
        location: The file and line of the user's code being emitted.
        is_stale: Whether code was emitted for types that have since been widened.
        errors: The unsupported operations. A fault's NaN has 1 + its index here as the payload.
        loop_exits: For each `next` being emitted, where control goes on exhaustion.
    """

    def __init__(self, function: Leaf, inference: Inference, dependencies: Dependencies) -> None:
        self.inference = inference
        self.dependencies = dependencies
        self.path: tuple[Hashable, ...] = ()
        self.location: tuple[str, int] | None = None
        self.code: CodeType | None = None
        self.in_user_code = True
        self.is_stale = False
        self.has_inexact_power = False
        self.approximate_leaves: list[Leaf] = []
        self.discontinuities: list[tuple[Hashable, Sequence[Leaf], bool]] = []
        self.errors: list[UnsupportedError] = []
        self.loop_exits: list[Join] = []
        self._site_counts: Counter[Hashable] = Counter()
        self._cells: dict[Hashable, tuple[Variable, Leaf]] = {}
        self._entry = ir.IRBuilder(function.append_basic_block())
        self.builder = ir.IRBuilder(function.append_basic_block())
        self._entry.position_before(self._entry.branch(self.builder.block))
        self._heap = function.args[-1]
        self._heap_offset = self.allocate_stack(WORD, WORD(2 * WORD_BYTES))
        self._is_valid = self.allocate_stack(ir.IntType(1), ir.IntType(1)(1))
        self._fault_block = function.append_basic_block()
        ir.IRBuilder(self._fault_block).ret(_make_nan(0))

    @abstractmethod
    def call(self, callee: Value, args: Sequence[Value], keywords: Mapping[str, Value]) -> Value:
        """Emit ``callee(*args, **keywords)``."""

    @abstractmethod
    def convert_constant(self, value: object) -> Value:
        """The compiled form of a Python object."""

    def apply(self, function: object, *args: Value) -> Value:
        """Emit a call of a function that is known at compile time."""
        return self.call(make_constant(function), args, {})

    def intern_text(self, text: str) -> str:
        """The interned copy of a string, which must outlive code that contains its address."""
        interned = sys.intern(str.__str__(text))
        self.inference.references.append(interned)
        return interned

    def create_site(self) -> Hashable:
        """An identifier for the current operation, which is the same in the next attempt."""
        self._site_counts[self.path] += 1
        return self.path, self._site_counts[self.path]

    def allocate_stack(self, leaf_type: Leaf, initial: Leaf = None) -> Leaf:
        """A stack slot, which LLVM promotes to a register."""
        slot = self._entry.alloca(leaf_type)
        self._entry.store(initial or leaf_type(None), slot)
        return slot

    def allocate_heap(self, size: Leaf) -> Leaf:
        """The address of `size` bytes, valid for one pair.

        The heap's first word is its size. The second is set when it is too small.
        """
        builder = self.builder
        start = builder.load(self._heap_offset)
        stop = builder.add(start, builder.and_(builder.add(size, WORD(7)), WORD(-8)))
        with builder.if_then(builder.icmp_unsigned(">", stop, self.load_leaf(self._heap, "i"))):
            self.store_leaves(self.offset(self._heap, WORD_BYTES), [stop])
            builder.branch(self._fault_block)
        builder.store(stop, self._heap_offset)
        return self.offset(self._heap, start)

    def offset(self, address: Leaf, size: Leaf) -> Leaf:
        """The address `size` bytes after `address`."""
        return self.builder.gep(address, [WORD(size) if isinstance(size, int) else size])

    def load_leaf(self, address: Leaf, code: str) -> Leaf:
        """Load a leaf of the kind that `code` names."""
        return self.builder.load(self.builder.bitcast(address, LEAF_TYPES[code].as_pointer()))

    def store_leaves(self, address: Leaf, leaves: Sequence[Leaf]) -> None:
        """Store leaves in consecutive words."""
        for index, leaf in enumerate(leaves):
            target = self.offset(address, index * WORD_BYTES)
            self.builder.store(leaf, self.builder.bitcast(target, leaf.type.as_pointer()))

    def load_packed(self, datatype: Type, address: Leaf, stride: int = WORD_BYTES) -> Value:
        """Load a packed value whose words are `stride` bytes apart."""
        addresses = (self.offset(address, size) for size in count(0, stride))

        def load(datatype: Type) -> list[Leaf]:
            match datatype:
                case dt.Struct():
                    return [leaf for part in datatype.parts for leaf in load(part)]
                case dt.Union():
                    return load(dt.Struct(tuple, (dt.Number(int), *datatype.alternatives)))
                case dt.Vector(inline_length=int(length)) | dt.Array(inline_length=int(length)):
                    elements = [next(addresses) for _ in range(length)]
                    return [elements[0], WORD(length), WORD(stride)]
            return [self.load_leaf(next(addresses), code) for code in datatype.leaf_codes]

        return Value(datatype, tuple(load(datatype)))

    def require(self, condition: Leaf) -> None:
        """Fault unless `condition` holds."""
        block = self.builder.append_basic_block()
        self.builder.cbranch(condition, block, self._fault_block)
        self.builder.position_at_end(block)

    def require_later(self, condition: Leaf) -> None:
        """Fault at the next `check_deferred` unless `condition` holds.

        With no branch, LLVM can vectorize the loop. The code in between must be memory-safe for any
        value: it is, if the value is the user's and not the size or the index of an inlined rule.
        """
        self.builder.store(
            self.builder.and_(self.builder.load(self._is_valid), condition), self._is_valid
        )

    def check_deferred(self) -> None:
        """Fault unless every condition given to `require_later` held."""
        self.require(self.builder.load(self._is_valid))

    def fault(self) -> NoReturn:
        """Leave the pair to Python."""
        self.builder.branch(self._fault_block)
        raise UnreachableError

    @contextmanager
    def enter_block(self, block: Leaf) -> Iterator[None]:
        """Emit code into `block`. An unsupported operation ends that path with a fault."""
        self.builder.position_at_end(block)
        try:
            yield
        except UnreachableError:
            pass
        except UnsupportedError as error:
            error.location = error.location or self.location
            if error.is_fatal:
                raise
            self.errors.append(error.with_traceback(None))
            self.builder.ret(_make_nan(len(self.errors)))

    def switch(self, index: Leaf, cases: Sequence[Any], emit: Callable[[Any], Value]) -> Value:
        """The result of ``emit(cases[index])``. An index that is out of range faults."""
        join = Join(self)
        switch = self.builder.switch(index, self._fault_block)
        for number, case in enumerate(cases):
            block = self.builder.append_basic_block()
            switch.add_case(WORD(number), block)
            with self.enter_block(block):
                join.add_edge([emit(case)])
        return join.merge()[0]

    def dispatch(self, values: Sequence[Value], emit: Callable[..., Value]) -> Value:
        """The result of ``emit(*values)``, specialized to each alternative of each union."""
        for index, value in enumerate(values):
            if isinstance(value.type, dt.Union):
                parts = get_parts(value)
                cases = [[*values[:index], part, *values[index + 1 :]] for part in parts]
                return self.switch(value.leaves[0], cases, lambda case: self.dispatch(case, emit))
        return emit(*values)

    def exclude(self, value: Value, excluded: Value) -> Value:
        """The value, after a fault if it is the constant `excluded`."""
        if excluded.type not in dt.get_alternatives(value.type):
            return value
        return self.dispatch([value], lambda part: self.fault() if part == excluded else part)

    def widen(self, site: Hashable, datatype: Type) -> bool:
        """Add to the types that `site` holds. Returns whether any is new."""
        types = self.inference.types.setdefault(site, [])
        added = [t for t in dt.get_alternatives(datatype) if t not in types]
        types += added
        return bool(added)

    def convert_to_union(self, value: Value, types: Sequence[Type]) -> Value:
        """The value as a member of the union of `types`, which include its own."""
        if tuple(types) == dt.get_alternatives(value.type):
            return value
        parts = get_parts(value) if isinstance(value.type, dt.Union) else [value]
        tag = WORD(types.index(parts[0].type))
        for index, part in enumerate(parts[1:], 1):
            is_actual = self.builder.icmp_signed("==", value.leaves[0], WORD(index))
            tag = self.builder.select(is_actual, WORD(types.index(part.type)), tag)
        given = dict(parts)
        leaves = [tag]
        for datatype in types:
            leaves += given.get(datatype) or [LEAF_TYPES[c](None) for c in datatype.leaf_codes]
        return Value(dt.make_union(tuple(types)), tuple(leaves))

    def create_cell(self, value: Value) -> Value:
        """A new closure cell that holds `value`."""
        site = self.create_site()
        variable, counter = self._get_cell_storage(site)
        serial = self.builder.add(self.builder.load(counter), WORD(1))
        self.builder.store(serial, counter)
        variable.store(value)
        return Value(dt.Cell(object, site), (serial,))

    def open_cell(self, cell: Value) -> "Variable":
        """The storage of a cell, after a fault if its site has since created another cell."""
        variable, counter = self._get_cell_storage(cell.type.site)
        self.require(self.builder.icmp_signed("==", self.builder.load(counter), cell.leaves[0]))
        return variable

    def _get_cell_storage(self, site: Hashable) -> tuple["Variable", Leaf]:
        if site not in self._cells:
            self._cells[site] = Variable(self, site), self.allocate_stack(WORD)
        return self._cells[site]


class Variable:
    """Stack storage for a value of any of the types that `site` holds."""

    def __init__(self, emitter: Emitter, site: Hashable) -> None:
        self._emitter = emitter
        self._site = site
        self._types = emitter.inference.types.setdefault(site, [])
        self._slots: list[Leaf] = []
        self._was_loaded = False

    def store(self, value: Value) -> None:
        """Assign `value`, and widen the variable's type if necessary."""
        emitter = self._emitter
        if emitter.widen(self._site, value.type) and self._was_loaded:
            emitter.is_stale = True
        leaves = emitter.convert_to_union(value, self._types).leaves
        slots = self._get_slots()[len(self._types) == 1 :]
        for leaf, slot in zip(leaves, slots, strict=True):
            emitter.builder.store(leaf, slot)
        if len(self._types) == 1:
            emitter.builder.store(WORD(0), self._slots[0])

    def load(self) -> Value:
        """The current value."""
        self._was_loaded = True
        if not self._types:
            self._emitter.fault()
        slots = self._get_slots()[len(self._types) == 1 :]
        leaves = tuple(map(self._emitter.builder.load, slots))
        return Value(dt.make_union(tuple(self._types)), leaves)

    def _get_slots(self) -> list[Leaf]:
        codes = dt.Union(object, tuple(self._types)).leaf_codes[len(self._slots) :]
        self._slots += [self._emitter.allocate_stack(LEAF_TYPES[code]) for code in codes]
        return self._slots


class Join:
    """A point where forward edges meet, each with a list of values."""

    def __init__(self, emitter: Emitter) -> None:
        self._emitter = emitter
        self._edges: list[tuple[Leaf, Sequence[Value]]] = []

    def add_edge(self, values: Sequence[Value]) -> None:
        """End the current block with a jump to this point."""
        self._edges.append((self._emitter.builder.block, list(values)))

    def merge(self) -> list[Value]:
        """Continue emitting at this point, and return the merged values."""
        emitter = self._emitter
        builder = emitter.builder
        if not self._edges:
            raise UnreachableError
        if len(self._edges) == 1:
            builder.position_at_end(self._edges[0][0])
            return list(self._edges[0][1])
        target = builder.append_basic_block()
        merged = []
        for column in zip(*(values for _, values in self._edges), strict=True):
            if all(value == column[0] for value in column):
                merged.append(column[0])
                continue
            types = [*dict.fromkeys(t for v in column for t in dt.get_alternatives(v.type))]
            union = dt.make_union(tuple(types))
            builder.position_at_end(target)
            phis = tuple(builder.phi(LEAF_TYPES[code]) for code in union.leaf_codes)
            for (block, _), value in zip(self._edges, column, strict=True):
                builder.position_at_end(block)
                leaves = emitter.convert_to_union(value, types).leaves
                for phi, leaf in zip(phis, leaves, strict=True):
                    phi.add_incoming(leaf, block)
            merged.append(Value(union, phis))
        for block, _ in self._edges:
            builder.position_at_end(block)
            builder.branch(target)
        builder.position_at_end(target)
        return merged


def _make_nan(payload: int) -> Leaf:
    return WORD(QUIET_NAN | payload).bitcast(DOUBLE)
