"""Conversion of a `Fold`, written with NumPy operations, to a compile-time kernel argument.

The fold's expression is part of a numba *type*, so each kernel is compiled, and cached on disk,
once for each distinct formula.
"""

from functools import lru_cache
from typing import Any, Literal, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import NativeValue, models, register_model, unbox
from numpy.typing import ArrayLike

from kmeans.folds.expression import (
    Expression,
    Sign,
    compute_column_factors,
    contains_symbol,
    infer_sign,
    is_difference_power,
    trace_expression,
)
from kmeans.folds.norm import NormFold
from kmeans.folds.partial import PartialFold
from kmeans.protocols import Fold

Combine: TypeAlias = Literal["sum", "max"] | float
"""How terms are combined into a reduced distance. A number is the order of a `NormFold`."""


class FormulaType(types.Dummy):
    """The numba type of one formula. `Formula` describes the attributes."""

    def __init__(
        self, term: Expression, combine: Combine, root: float, present: "Expression | None" = None
    ) -> None:
        self.term = term
        self.combine = combine
        self.root = root
        self.count_formula = None if present is None else FormulaType(present, "sum", 1.0)
        self.is_quantized = term in ("quantized", "quantized partial")
        self.has_parameters = present is not None or contains_symbol(term, "w")
        self.may_fail = not self.is_quantized and infer_sign(term) < Sign.NOT_NEGATIVE
        self.may_cancel = self.may_fail and combine == "sum"
        super().__init__(f"Formula({term}, {combine}, {root}, {present})")


register_model(FormulaType)(models.OpaqueModel)


def _unbox(formula_type: FormulaType, formula: ir.Value, context: Any) -> NativeValue:
    """Unbox a formula as a pointer to its parameters. Its numba type holds the rest."""
    if not formula_type.has_parameters:
        return NativeValue(formula)
    address = context.pyapi.object_getattr_string(formula, "address")
    pointer = context.pyapi.long_as_voidptr(address)
    context.pyapi.decref(address)
    return NativeValue(pointer)


unbox(FormulaType)(_unbox)
_get_formula_type = lru_cache(maxsize=256)(FormulaType)


class Formula:
    """The argument that tells a kernel which fold to compute.

    Args:
        term: An expression in ``x``, ``c`` and the column's parameter ``w``.
        combine: How the terms are combined.
        root: The degree of the root of the combined terms.
        present: Where values may be missing, the condition under which a column counts. The sum
            is then rescaled to all columns; if no column counts, it is the last parameter.
        parameters: One per column. They are read at run time, so changes need no recompilation.

    Attributes:
        may_fail: Whether a term could be NaN or negative. A pair whose reduced distance is NaN,
            negative or infinite gets minus infinity for it and its root, so a minimum reveals it.
        may_cancel: Whether such terms are summed, so that a single negative term is valid.
        unscaled: For a formula with ``present``, the unscaled sum over those columns.
    """

    def __init__(
        self,
        term: Expression,
        combine: Combine,
        root: float,
        present: "Expression | None" = None,
        parameters: ArrayLike = (),
    ) -> None:
        self._numba_type_ = formula_type = _get_formula_type(term, combine, root, present)
        self._parameters = np.array(parameters, np.float64)
        self.root = root
        self.may_fail = formula_type.may_fail
        self.may_cancel = formula_type.may_cancel
        is_square = present is not None or is_difference_power(term, 2)
        self.is_euclidean = combine == "sum" and root == 2 and is_square
        self.unscaled = (
            None if present is None else Formula(_make_nan_safe_term(root), combine, root)
        )

    @property
    def type_name(self) -> str:
        """Formulas with the same name share their kernels."""
        return str(self._numba_type_.name)

    @property
    def address(self) -> int:
        """The memory address of the parameters."""
        return int(self._parameters.__array_interface__["data"][0])


QUANTIZED = Formula("quantized", "sum", 2.0)
"""The dot product of two rows that are laid out as `kmeans.kernels.quantized` describes."""
QUANTIZED_PARTIAL = Formula("quantized partial", "sum", 2.0)
"""The sum of squared differences of 16-bit rows, wherever the item's value is not `MISSING`."""
MISSING = -(1 << 15)

_DIFFERENCE = ("subtract", "x", "c")
_BOTH_PRESENT = ("equal", _DIFFERENCE, _DIFFERENCE)
_ITEM_PRESENT = ("equal", "x", "x")


def build_formula(fold: Fold, feature_count: int = 0) -> Formula:
    """Build the formula for a fold's reduced distance and root. NumPy applies its ``finish``.

    If the fold has column factors, the formula is for rows that were multiplied by them.
    A `PartialFold` requires ``feature_count``.
    """
    root = float(fold.root)
    if isinstance(fold, PartialFold):
        parameters = *(fold.expected_terms or [0.0] * feature_count), fold.disjoint_distance
        if not fold.penalizes_missing:
            return Formula(_make_nan_safe_term(root), "sum", root, _BOTH_PRESENT, parameters)
        penalized = (
            "where",
            _BOTH_PRESENT,
            _make_nan_safe_term(root),
            ("where", _ITEM_PRESENT, "w", 0.0),
        )
        return Formula(penalized, "sum", root, _ITEM_PRESENT, parameters)
    term = trace_expression(fold)
    combine = fold.order if isinstance(fold, NormFold) else fold.combine
    if fold.weights is None or compute_column_factors(fold) is not None:
        return Formula(term, combine, root)
    return Formula(("multiply", "w", term), combine, root, parameters=fold.weights)


def _make_nan_safe_term(power: float) -> Expression:
    """Build the absolute or squared difference, which is 0 where either value is NaN."""
    return "square" if power == 2 else "absolute", ("where", _BOTH_PRESENT, _DIFFERENCE, 0.0)
