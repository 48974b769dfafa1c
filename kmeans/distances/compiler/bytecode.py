"""Disassembly, and the instructions that stand for a function call, for nothing or for an error."""

import dis
import operator
from collections.abc import Callable
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple

from kmeans.distances.compiler import routines
from kmeans.distances.compiler.emitter import UnsupportedError

_BINARY_NAMES = {"+": "add", "-": "sub", "*": "mul", "/": "truediv", "//": "floordiv", "%": "mod"}
_BINARY_NAMES |= {"**": "pow", "@": "matmul", "<<": "lshift", ">>": "rshift"}
_BINARY_NAMES |= {"&": "and", "|": "or", "^": "xor"}
_OPERATOR_NAMES = _BINARY_NAMES | {f"{sign}=": f"i{name}" for sign, name in _BINARY_NAMES.items()}
_OPERATOR_NAMES |= {"<": "lt", "<=": "le", "==": "eq", "!=": "ne", ">": "gt", ">=": "ge"}
_OPERATOR_NAMES |= {"[]": "getitem"}
OPERATORS = {sign: getattr(operator, f"__{name}__") for sign, name in _OPERATOR_NAMES.items()}
CALLS: dict[str, tuple[Callable[..., Any], int]] = {
    "UNARY_NEGATIVE": (operator.neg, 1),
    "UNARY_POSITIVE": (operator.pos, 1),
    "INTRINSIC_UNARY_POSITIVE": (operator.pos, 1),
    "UNARY_INVERT": (operator.invert, 1),
    "UNARY_NOT": (operator.not_, 1),
    "TO_BOOL": (bool, 1),
    "LIST_TO_TUPLE": (tuple, 1),
    "INTRINSIC_LIST_TO_TUPLE": (tuple, 1),
    "BINARY_SUBSCR": (operator.getitem, 2),
    "BINARY_SLICE": (routines.get_slice, 3),
}
"""Instructions that replace their operands by the result of a function, with the operand count."""
NO_OPS = {"NOP", "RESUME", "PRECALL", "EXTENDED_ARG", "COPY_FREE_VARS", "NOT_TAKEN"}
_EXCLUDED = {
    "PUSH_EXC_INFO": "`try` or `with`",
    "IMPORT_NAME": "`import`",
    "YIELD_VALUE": "`yield`",
}
_EXCLUDED |= {"STORE_GLOBAL": "`global`", "STORE_ATTR": "an assignment to an attribute"}


class Bytecode(NamedTuple):
    """The instructions of a code object, and the indices of its loop headers."""

    instructions: list[dis.Instruction]
    indices: dict[int, int]  # By offset.
    loop_headers: set[int]


@lru_cache(1024)
def disassemble(code: CodeType, _identity: int) -> Bytecode:
    """The bytecode, cached by `id`: equal code objects may have different constants."""
    instructions = list(dis.get_instructions(code))
    indices = {op.offset: index for index, op in enumerate(instructions)}
    headers = {indices[op.argval] for op in instructions if "BACKWARD" in op.opname}
    return Bytecode(instructions, indices, headers)


def reject_excluded_constructs(code: CodeType, is_generator_expression: bool) -> None:
    """Raise `UnsupportedError` for a construct that does not compile even in a rare branch."""
    line = code.co_firstlineno
    for op in disassemble(code, id(code)).instructions:
        line = (op.positions and op.positions.lineno) or line
        if op.opname in _EXCLUDED and not (op.opname == "YIELD_VALUE" and is_generator_expression):
            error = UnsupportedError(f"it uses {_EXCLUDED[op.opname]}", is_fatal=True)
            error.location = code.co_filename, line
            raise error
