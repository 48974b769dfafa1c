"""What a function's bytecode reads and writes, as paths such as ``self.options["model"]``.

A read is left out if it cannot change a returned value: if it only decides whether to raise, or
only feeds a call such as ``sleep`` or ``print``. Any pattern that is not recognized counts.
"""

import dis
import sys
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from types import CodeType
from typing import Any, NamedTuple, TypeAlias

Step: TypeAlias = tuple[str, Any]
"""``"global"``, ``"local"`` or ``"import"`` with a name; then ``"."`` or ``"[]"`` with a key."""
AccessPath: TypeAlias = tuple[Step, ...]
CALL: Step = ".", "__call__"
"""The last step of a path whose value is only called."""

_NO_OPS = {"NOP", "EXTENDED_ARG", "NOT_TAKEN", "CLEANUP_THROW", "RESUME"}
_CONSTANTS = {"LOAD_CONST", "LOAD_SMALL_INT"}
_BLOCK_ENDS = ("POP_TOP", "STORE_", "RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE")
_STORES = {"STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR", "STORE_SUBSCR"}
# Calls that affect no result, other than through the value that they return.
_IGNORED_CALLS = {
    *("sleep", "print", "flush", "debug", "info", "warning", "random", "uniform"),
    *("kill", "getpid", "raise_signal", "exit", "_exit"),
    *("len", "int", "next", "get", "getenv", "is_set", "exists"),
}


class Write(NamedTuple):
    """A store to the last step of ``path``; or, if not ``is_exact``, somewhere within its value."""

    path: AccessPath
    is_exact: bool
    is_increment: bool


class Accesses(NamedTuple):
    """The accesses of a code object, and of those nested in it."""

    text: str
    """The instructions, without line numbers or the docstring."""
    names: frozenset[str]
    reads: list[AccessPath]
    writes: list[Write]
    catches_errors: bool
    """Whether it may return a value after an exception."""


class _Op(NamedTuple):
    name: str
    value: Any
    stack_effect: int
    offset: int
    target: int | None = None


@lru_cache(1024)
def find_accesses(code: CodeType, shared_names: tuple[str, ...], counts_guards: bool) -> Accesses:
    """Analyze ``code``, whose ``shared_names`` are closure variables that outlive a call."""
    ops = list(_read_ops(code))
    targets = {op.target for op in ops}
    blocks = [[ops[0]]]
    for previous, op in pairwise(ops):
        is_target = any(previous.offset < (target or 0) <= op.offset for target in targets)
        if is_target or previous.target is not None or previous.name.startswith(_BLOCK_ENDS):
            blocks.append([])
        blocks[-1].append(op)
    entries = _find_next_effects(blocks, counts_guards)
    reads: list[AccessPath] = []
    writes = []
    catches_errors = "suppress" in code.co_names
    for index, block in enumerate(blocks):
        paths = _find_paths(block)
        if write := _find_write(block, shared_names):
            writes.append(write)
            paths = [path for path in paths if path[: len(write.path)] != write.path]
        if entries[index] == index:
            reads += paths
        opnames = {op.name for op in block}
        if "PUSH_EXC_INFO" in opnames and "WITH_EXCEPT_START" not in opnames:
            catches_errors |= entries[index] is not None
    if "super" in code.co_names and code.co_argcount:
        reads.append((("local", code.co_varnames[0]),))

    names = {*code.co_names, *(op.value for op in ops if isinstance(op.value, str))}
    texts = [repr((code.co_varnames, code.co_argcount, code.co_exceptiontable))]
    for op in ops:
        if isinstance(op.value, CodeType):
            nested = find_accesses(op.value, shared_names, counts_guards)
            texts.append(nested.text)
            names |= nested.names
            reads += nested.reads
            writes += nested.writes
            catches_errors |= nested.catches_errors
        else:
            value = sorted(map(repr, op.value)) if isinstance(op.value, frozenset) else op.value
            texts.append(f"{op.name} {value!r}")
    return Accesses("\n".join(texts), frozenset(names), reads, writes, catches_errors)


def _read_ops(code: CodeType) -> Iterator[_Op]:
    """The instructions, in a form that is the same in every Python version."""
    previous = ""
    for op in dis.get_instructions(code):
        name = op.opname.replace("_BORROW", "").replace("_CHECK", "")
        value = code.co_consts[op.arg or 0] if op.opcode in dis.hasconst else op.argval
        is_await_loop = "JUMP_BACKWARD" in name and previous in ("RESUME", "CLEANUP_THROW")
        previous = previous if name == "EXTENDED_ARG" else name
        if name in _NO_OPS or is_await_loop:
            continue
        if name.count("_FAST") == 2:  # Two instructions in one.
            for verb, variable in zip(name.split("_")[::2], value, strict=True):
                yield _convert_local(code, f"{verb}_FAST", variable, op.offset)
        elif name == "LOAD_FAST":
            yield _convert_local(code, name, value, op.offset)
        else:
            value = op.argrepr if name == "BINARY_OP" else value
            name = "BINARY_SUBSCR" if (name, value) == ("BINARY_OP", "[]") else name
            target = op.argval if op.opcode in dis.hasjrel and name != "SEND" else None
            yield _Op(
                name, value, dis.stack_effect(op.opcode, op.arg, jump=True), op.offset, target
            )


def _convert_local(code: CodeType, name: str, variable: str, offset: int) -> _Op:
    if name == "STORE_FAST":
        return _Op(name, variable, -1, offset)
    is_cell = variable in code.co_cellvars + code.co_freevars
    return _Op("LOAD_CLOSURE" if is_cell else name, variable, 1, offset)


def _find_next_effects(blocks: list[list[_Op]], counts_guards: bool) -> list[int | None]:
    """For each block, the first from there on that may affect the result; `None` if it raises."""
    entries: list[int | None] = list(range(len(blocks) + 1))
    for index, block in reversed(list(enumerate(blocks))):
        last = block[-1]
        is_jump = last.name.startswith(("JUMP_FORWARD", "JUMP_BACKWARD"))
        if last.name.startswith("RETURN"):
            continue
        if last.name in ("RAISE_VARARGS", "RERAISE"):
            entries[index] = index if counts_guards else None
            continue
        successors = set() if is_jump else {entries[index + 1]}
        if last.target is not None:
            ends = (other[-1].offset >= last.target for other in blocks)
            successors.add(entries[list(ends).index(True)])
        successors.discard(None)
        call_count = sum(op.name.startswith("CALL") for op in block)
        ignored_count = sum(
            path[-1] == CALL and path[-2][1] in _IGNORED_CALLS for path in _find_paths(block)
        )
        # A block that leaves a value on the stack is part of a larger expression.
        is_statement = last.name.startswith("POP_") and not sum(op.stack_effect for op in block)
        is_ignored = is_statement and call_count <= ignored_count
        opnames = [op.name for op in block]
        is_ignored &= "SWAP" not in opnames
        is_ignored &= opnames.count("YIELD_VALUE") == opnames.count("GET_AWAITABLE")
        if not successors:
            entries[index] = None
        elif len(successors) == 1 and (is_ignored or (is_jump and len(block) == 1)):
            entries[index] = successors.pop()
    return entries


def _find_paths(block: list[_Op]) -> list[AccessPath]:
    return [path for start in range(len(block)) if (path := _parse_path(block, start)[0])]


def _parse_path(block: list[_Op], start: int) -> tuple[AccessPath, int]:
    """The path that begins at an instruction, which may be empty, and the index after it."""
    root = block[start]
    if root.name == "IMPORT_NAME":
        return (("import", "." * block[start - 2].value + root.value),), start + 1
    if root.name not in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FAST", "LOAD_DEREF"):
        return (), start
    steps = [("local" if root.name in ("LOAD_FAST", "LOAD_DEREF") else "global", root.value)]
    end = start + 1
    constants: list[object] = []
    for index, op in enumerate(block[end:], end):
        if op.name in ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR") and not constants:
            steps.append((".", op.value))
        elif op.name in ("BINARY_SUBSCR", "STORE_SUBSCR") and len(constants) == 1:
            steps.append(("[]", constants.pop()))
        elif op.name in _CONSTANTS:
            constants.append(op.value)
            continue
        elif op.name != "COPY":
            break
        end = index + 1
    # A callee takes two stack entries. The second may come from a separate instruction.
    neighbor = block[end : end + 1] if sys.version_info >= (3, 13) else block[start - 1 : start]
    entry_count = sum(op.stack_effect for op in block[start:end] if op.name != "COPY")
    if entry_count + sum(op.name == "PUSH_NULL" for op in neighbor) == 2:
        steps.append(CALL)
    return tuple(steps), end


def _find_write(block: list[_Op], shared_names: tuple[str, ...]) -> Write | None:
    store = block[-1]
    if store.name not in _STORES:
        return None
    last = next((op for op in reversed(block[:-1]) if op.name != "SWAP"), store)
    is_increment = last.name == "BINARY_OP" and last.value in ("+=", "-=")
    if store.name == "STORE_GLOBAL":
        return Write((("global", store.value),), True, is_increment)
    if store.name == "STORE_DEREF":
        is_shared = store.value in shared_names
        return Write((("local", store.value),), True, is_increment) if is_shared else None
    # The operands of the store precede it, or the copy of them that an increment reads through.
    opnames = [op.name for op in block]
    is_copied = "COPY" in opnames and "SWAP" in opnames
    operands_end = opnames.index("COPY") if is_copied else len(block) - 1
    depth = 1 if store.name == "STORE_ATTR" else 2
    for start in reversed(range(operands_end)):
        depth -= block[start].stack_effect
        if depth <= 0:
            path, end = _parse_path(block, start)
            is_exact = end > operands_end + is_copied * (2 if store.name == "STORE_SUBSCR" else 1)
            return Write(path, is_exact, is_increment) if path else None
    return None
