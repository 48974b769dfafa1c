"""Symbolic execution of one call's bytecode, for Python 3.11 and later."""

import builtins
import dis
import operator
import platform
import sys
from collections.abc import Mapping, Sequence
from types import CodeType
from typing import Any

from kmeans.distances.compiler import containers
from kmeans.distances.compiler import datatypes as dt
from kmeans.distances.compiler.bytecode import (
    CALLS,
    NO_OPS,
    OPERATORS,
    disassemble,
    reject_excluded_constructs,
)
from kmeans.distances.compiler.emitter import (
    Emitter,
    Join,
    UnreachableError,
    UnsupportedError,
    Variable,
)
from kmeans.distances.compiler.values import (
    NONE,
    NULL,
    WORD,
    Leaf,
    Value,
    get_parts,
    get_static_value,
    make_constant,
    make_integer,
    make_struct,
)

_FUNCTION_PARTS = {8: 4, 4: None, 2: 3, 1: 2, 16: None}  # MAKE_FUNCTION flag: index in `Closure`.


class Frame:
    """One inlined call of a `Closure`.

    For a generator expression it is one call of `next`, and `resume_cell` holds the generator's
    state: 0 to run from the start, -1 when exhausted, or else the `id` of the suspended frame.
    """

    def __init__(
        self,
        emitter: Emitter,
        closure: Value,
        arguments: Mapping[str, Value],
        resume_cell: Value | None = None,
    ) -> None:
        code, scope, _, _, cells = get_parts(closure)
        self.emitter = emitter
        self.code: CodeType = code.type.value
        self.scope: dict[str, Any] = scope.type.value
        self.is_user_code = not str(self.scope.get("__name__")).startswith("kmeans.")
        self.bytecode = disassemble(self.code, id(self.code))
        names = self.code.co_varnames + self.code.co_cellvars
        self.locals = dict.fromkeys(names, NULL) | dict(arguments)
        self.locals |= zip(self.code.co_freevars, get_parts(cells), strict=True)
        self.stack: list[Value] = []
        self.resume_cell = resume_cell
        self._keyword_names: Sequence[str] = ()
        self._site = emitter.create_site()
        self._result = Join(emitter)
        self._pending: dict[int, Join] = {}
        self._loops: dict[int, tuple[Leaf, list[Value], dict[int, Variable]]] = {}

    def emit(self) -> Value:
        """Emit the call, and return its result."""
        emitter = self.emitter
        caller = emitter.path, emitter.location, emitter.code, emitter.in_user_code
        try:
            emitter.code = self.code
            emitter.in_user_code = self.is_user_code
            reject_excluded_constructs(self.code, self.resume_cell is not None)
            if self.resume_cell is not None:
                self._emit_resume_switch(self.resume_cell)
            self._jump(0)
            while self._pending:
                self._emit_block(min(self._pending), caller[0])
            return self._result.merge()[0]
        finally:
            emitter.path, emitter.location, emitter.code, emitter.in_user_code = caller

    def _emit_block(self, start: int, path: tuple[Any, ...]) -> None:
        emitter = self.emitter
        state = self._pending.pop(start).merge()
        with emitter.enter_block(emitter.builder.block):
            if start in self.bytecode.loop_headers:
                state = self._enter_loop(start, state)
            self._set_state(state)
            for index, op in enumerate(self.bytecode.instructions[start:], start):
                is_target = index in self._pending or index in self.bytecode.loop_headers
                if is_target and index != start:
                    self._jump(index)
                    return
                emitter.path = (*path, (self.code.co_name, index))
                if emitter.in_user_code and op.positions and op.positions.lineno:
                    emitter.location = self.code.co_filename, op.positions.lineno
                self._execute(op)

    def _get_state(self) -> list[Value]:
        return [*self.locals.values(), *self.stack]

    def _set_state(self, state: list[Value]) -> None:
        self.locals = dict(zip(self.locals, state, strict=False))
        self.stack = state[len(self.locals) :]

    def _enter_loop(self, header: int, state: list[Value]) -> list[Value]:
        """Move to variables the values that an earlier attempt saw change in this loop."""
        emitter = self.emitter
        sites = [(self._site, header, index) for index in range(len(state))]
        variables = {
            index: Variable(emitter, site)
            for index, site in enumerate(sites)
            if site in emitter.inference.types
        }
        block = emitter.builder.append_basic_block()
        self._loops[header] = block, state, variables
        self._jump(header, state)
        emitter.builder.position_at_end(block)
        if self.bytecode.instructions[header].opname != "FOR_ITER":
            emitter.check_deferred()  # A `while` loop might not end with an invalid value.
        return [variables[i].load() if i in variables else v for i, v in enumerate(state)]

    def _jump(self, target: int, state: list[Value] | None = None) -> None:
        emitter = self.emitter
        state = state or self._get_state()
        if target not in self._loops:
            self._pending.setdefault(target, Join(emitter)).add_edge(state)
            return
        block, initial, variables = self._loops[target]
        for index, value in enumerate(state):
            if index in variables:
                variables[index].store(value)
            elif value != initial[index]:
                emitter.widen((self._site, target, index), value.type)
                emitter.is_stale = True
        emitter.builder.branch(block)

    def _pop(self, count: int) -> list[Value]:
        values = self.stack[len(self.stack) - count :]
        del self.stack[len(self.stack) - count :]
        return values

    def _execute(self, op: dis.Instruction) -> None:
        """Emit one instruction. Raises `UnreachableError` if control does not reach the next."""
        name = op.argrepr if op.opname == "CALL_INTRINSIC_1" else op.opname
        if name in CALLS:
            function, operand_count = CALLS[name]
            self.stack.append(self.emitter.apply(function, *self._pop(operand_count)))
        elif "JUMP" in name:
            self._execute_jump(name, self.bytecode.indices[op.argval])
        elif name.endswith(("_FAST", "_DEREF", "_CELL", "_CLOSURE")) or "_FAST_" in name:
            self._execute_variable_access(name, op.argval)
        elif name not in NO_OPS:
            self._execute_other(name, op)

    def _execute_jump(self, name: str, target: int) -> None:
        emitter = self.emitter
        builder = emitter.builder
        if "_IF_" not in name:
            self._jump(target)
            raise UnreachableError
        value = self.stack[-1]
        if name.endswith("NONE"):
            condition = emitter.apply(operator.is_, value, NONE)
        else:
            condition = emitter.apply(bool, value)
        jumps_if = "FALSE" not in name and "NOT_NONE" not in name
        state = self._get_state() if name.endswith("OR_POP") else self._get_state()[:-1]
        self.stack.pop()
        if (known := get_static_value(condition)) is dt.MISSING:
            taken = builder.append_basic_block()
            following = builder.append_basic_block()
            test = builder.icmp_signed("==", condition.leaves[0], WORD(int(jumps_if)))
            builder.cbranch(test, taken, following)
            builder.position_at_end(taken)
            self._jump(target, state)
            builder.position_at_end(following)
        elif known == jumps_if:
            self._jump(target, state)
            raise UnreachableError

    def _execute_variable_access(self, name: str, variable: Any) -> None:
        emitter = self.emitter
        if isinstance(variable, tuple):  # Two instructions in one, as STORE_FAST_LOAD_FAST.
            verbs = [word for word in name.split("_") if word in ("LOAD", "STORE")]
            for verb, single in zip(verbs, variable, strict=True):
                self._execute_variable_access(f"{verb}_FAST", single)
            return
        value = self.locals[variable]
        match name:
            case "LOAD_FAST" | "LOAD_FAST_CHECK" | "LOAD_FAST_BORROW" | "LOAD_CLOSURE":
                self.locals[variable] = emitter.exclude(value, NULL)
                self.stack.append(self.locals[variable])
            case "LOAD_FAST_AND_CLEAR":
                self.stack.append(value)
                self.locals[variable] = NULL
            case "STORE_FAST":
                self.locals[variable] = self.stack.pop()
            case "MAKE_CELL":
                self.locals[variable] = emitter.create_cell(value)
            case "LOAD_DEREF":
                self.stack.append(emitter.dispatch([value], self._load_cell))
            case "STORE_DEREF" if isinstance(value.type, dt.Cell):
                emitter.open_cell(value).store(self.stack.pop())
            case _:
                raise UnsupportedError(f"it deletes or rebinds the variable {variable!r}")

    def _load_cell(self, cell: Value) -> Value:
        """The content of a cell. That of a function defined outside is stored directly."""
        value = self.emitter.open_cell(cell).load() if isinstance(cell.type, dt.Cell) else cell
        return self.emitter.exclude(value, NULL)

    def _execute_other(self, name: str, op: dis.Instruction) -> None:
        emitter = self.emitter
        stack = self.stack
        arg = op.arg or 0
        match name:
            case "LOAD_CONST" | "LOAD_SMALL_INT":
                stack.append(emitter.convert_constant(op.argval))
            case "LOAD_COMMON_CONSTANT":
                stack.append(emitter.convert_constant(vars(dis)["_common_constants"][arg]))
            case "LOAD_GLOBAL":
                found = self.scope.get(op.argval, vars(builtins).get(op.argval, dt.MISSING))
                self._push_nulls(op, 1)
                stack.append(emitter.exclude(emitter.convert_constant(found), NULL))
            case "LOAD_ATTR" | "LOAD_METHOD":
                stack.append(emitter.apply(getattr, stack.pop(), make_constant(op.argval)))
                self._push_nulls(op, 0)
            case "GET_ITER":
                stack.append(emitter.apply(iter, stack.pop()))
                self._push_nulls(op, 0)
            case "PUSH_NULL" | "RETURN_GENERATOR":
                stack.append(NULL)
            case "POP_TOP" | "END_FOR" | "POP_ITER":
                self._pop(-dis.stack_effect(op.opcode))
            case "COPY":
                stack.append(stack[-arg])
            case "SWAP":
                stack[-1], stack[-arg] = stack[-arg], stack[-1]
            case "BINARY_OP" | "COMPARE_OP":
                function = OPERATORS[op.argrepr if name == "BINARY_OP" else op.argval]
                result = emitter.apply(function, *self._pop(2))
                stack.append(emitter.apply(bool, result) if "bool" in op.argrepr else result)
            case "IS_OP" | "CONTAINS_OP":
                function = operator.is_ if name == "IS_OP" else operator.contains
                result = emitter.apply(function, stack.pop(), stack.pop())
                stack.append(emitter.apply(operator.not_, result) if arg else result)
            case "STORE_SUBSCR":
                value, owner, index = self._pop(3)
                emitter.apply(operator.setitem, owner, index, value)
            case "STORE_SLICE":
                value, owner, *bounds = self._pop(4)
                emitter.apply(operator.setitem, owner, emitter.apply(slice, *bounds), value)
            case "BUILD_TUPLE":
                stack.append(make_struct(tuple, self._pop(arg)))
            case "BUILD_SLICE":
                stack.append(emitter.apply(slice, *self._pop(arg)))
            case "BUILD_LIST":
                stack.append(containers.build_list(emitter, self._pop(arg)))
            case "BUILD_SET":
                stack.append(make_struct(set, self._pop(arg)))
            case "BUILD_MAP":
                entries = self._pop(2 * arg)
                stack.append(containers.build_dict(entries[::2], entries[1::2]))
            case "BUILD_CONST_KEY_MAP":
                keys = get_parts(stack.pop())
                stack.append(containers.build_dict(keys, self._pop(arg)))
            case "LIST_APPEND" | "LIST_EXTEND":
                value = stack.pop()
                emitter.apply(list.append if "APPEND" in name else list.extend, stack[-arg], value)
            case "UNPACK_SEQUENCE":
                stack += containers.unpack(emitter, stack.pop(), arg)[::-1]
            case "FOR_ITER":
                self._execute_for_iter(self.bytecode.indices[op.argval])
            case "MAKE_FUNCTION":
                empty = make_struct(tuple, [])
                parts = [stack.pop(), make_constant(self.scope), empty, NONE, empty]
                self._set_function_parts(parts, arg)
            case "SET_FUNCTION_ATTRIBUTE":
                self._set_function_parts(get_parts(stack.pop()), arg)
            case "KW_NAMES":
                self._keyword_names = self.code.co_consts[arg]
            case "CALL" | "CALL_KW":
                self._execute_call(name, arg)
            case "CALL_FUNCTION_EX":
                operands = _drop_nulls(self._pop(1 - dis.stack_effect(op.opcode, op.arg)))
                operands.append(containers.build_dict([], []))  # Unless there are keywords.
                stack.append(emitter.apply(containers.call_unpacked, *operands[:3]))
            case "YIELD_VALUE" if self.resume_cell is not None:
                self._execute_yield(self.resume_cell)
            case "RETURN_VALUE" | "RETURN_CONST":
                value = emitter.convert_constant(op.argval) if "CONST" in name else stack.pop()
                self._execute_return(value)
            case "RAISE_VARARGS" | "LOAD_ASSERTION_ERROR":
                emitter.fault()
            case _:
                version = platform.python_version()
                raise UnsupportedError(f"the instruction {name} of Python {version} has no rule")

    def _push_nulls(self, op: dis.Instruction, emitted_effect: int) -> None:
        """Complete the stack effect of `op`. Calls and loops skip NULLs in any position."""
        self.stack += [NULL] * (dis.stack_effect(op.opcode, op.arg) - emitted_effect)

    def _set_function_parts(self, parts: list[Value], flags: int) -> None:
        for flag, index in _FUNCTION_PARTS.items():
            if flags & flag:
                value = self.stack.pop()
                if index is not None:
                    parts[index] = value
        self.stack.append(make_struct(dt.Closure, parts))

    def _execute_call(self, name: str, argument_count: int) -> None:
        names = self._keyword_names
        self._keyword_names = ()
        if name == "CALL_KW":
            names = [part.type.value for part in get_parts(self.stack.pop())]
        callee, *args = _drop_nulls(self._pop(argument_count + 2))
        positional_count = len(args) - len(names)
        keywords = dict(zip(names, args[positional_count:], strict=True))
        self.stack.append(self.emitter.call(callee, args[:positional_count], keywords))

    def _execute_for_iter(self, target: int) -> None:
        emitter = self.emitter
        state = self._get_state()
        exhausted = Join(emitter)
        advanced = Join(emitter)
        with emitter.enter_block(emitter.builder.block):
            iterator = _drop_nulls(self.stack)[-1]
            advanced.add_edge([containers.emit_next(emitter, iterator, exhausted)])
        try:
            exhausted.merge()
        except UnreachableError:
            pass
        else:  # Since Python 3.12 the target pops the iterator and one more value.
            self._jump(target, [*state, NULL] if sys.version_info >= (3, 12) else state[:-1])
        self.stack += advanced.merge()

    def _execute_return(self, value: Value) -> None:
        if self.resume_cell is None:
            self._result.add_edge([value])
        else:
            self.emitter.open_cell(self.resume_cell).store(make_integer(-1))
            self.emitter.loop_exits[-1].add_edge([])
        raise UnreachableError

    def _emit_resume_switch(self, cell: Value) -> None:
        builder = self.emitter.builder
        state = self.emitter.open_cell(cell).load().leaves[0]
        start = builder.append_basic_block()
        invalid = builder.append_basic_block()
        self._resume_switch = builder.switch(state, invalid)
        self._resume_switch.add_case(WORD(0), start)
        with self.emitter.enter_block(invalid):
            self.emitter.fault()
        builder.position_at_end(start)

    def _execute_yield(self, cell: Value) -> None:
        emitter = self.emitter
        value = self.stack.pop()
        self.stack.append(NONE)
        # With one loop, the iterator is the only state, so resuming equals starting again.
        if sum(op.opname == "FOR_ITER" for op in self.bytecode.instructions) == 1:
            self._result.add_edge([value])
            raise UnreachableError
        resume = emitter.builder.append_basic_block()
        variables = [Variable(emitter, emitter.create_site()) for _ in self._get_state()]
        for variable, saved in zip(variables, self._get_state(), strict=True):
            variable.store(saved)
        emitter.open_cell(cell).store(make_integer(id(resume)))
        self._result.add_edge([value])
        self._resume_switch.add_case(WORD(id(resume)), resume)
        emitter.builder.position_at_end(resume)
        self._set_state([variable.load() for variable in variables])


def _drop_nulls(values: Sequence[Value]) -> list[Value]:
    return [value for value in values if value != NULL]
