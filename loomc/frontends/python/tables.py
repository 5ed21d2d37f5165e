"""The numbers of outer NumPy arrays that take the type of what they meet: doubles, and 8- and 16-bit integers.

They count as literals, but remember their dtype. The integers wrap at its width. The doubles are rounded to the float
that they meet, but a sum, a difference or a comparison of two takes in what that rounding left out.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from loomc.dialects import arith, loom
from loomc.frontends.kernels import nodes
from loomc.frontends.python.widening import Widening
from loomc.frontends.typed.terms import ABSTRACT_FLOAT, ABSTRACT_INT, Const, Ref, Term
from loomc.ir import F32, I32, Scalar, Value, constants, with_scalar

_LITERALS = ABSTRACT_INT, ABSTRACT_FLOAT


class Tables(Widening):
    def dtype_of(self, term: Term) -> np.dtype[Any] | None:
        dtypes, op = self.program.dtypes, term.op if isinstance(term, Value) else None
        if term in dtypes or op is None:
            return dtypes.get(term)
        if isinstance(op, loom.LoadOp):
            return dtypes.get(loom.root_of(op.args[0]))
        if isinstance(op, (arith.Min, arith.Max)):
            return self.joint_dtype(op.args)
        return self.joint_dtype([each.args[0] for each in loom.yields(op)]) if isinstance(op, loom.IfOp) else None

    def joint_dtype(self, terms: Sequence[Term]) -> np.dtype[Any] | None:
        """The narrow integer type that NumPy gives to an operation. A literal does not decide it."""
        dtypes = [self.dtype_of(each) for each in terms]
        known = [each for each in dtypes if each is not None]
        others = [term for term, dtype in zip(terms, dtypes, strict=True) if dtype is None]
        if not known or not all(each.type.kind in "iu" and self._is_plain(each) for each in others):
            return None
        joint = np.result_type(*known)
        return joint if joint.itemsize < 4 else None

    def _is_plain(self, term: Term) -> bool:
        return term.type.abstract or term in self.weak or (isinstance(term, Value) and term.constant is not None)

    def typed(self, term: Term, dtype: np.dtype[Any] | None) -> Term:
        if dtype is not None:
            self.program.dtypes[term] = dtype
        return term

    def wrapped(self, result: Term, operands: Sequence[Term]) -> Term:
        """The result of an operator, in the dtype of its operands."""
        dtype = self.joint_dtype(operands)
        if dtype is None or result.type.kind not in "iu" or result.type.count:
            return result
        low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
        for each in operands:
            if isinstance(each, Const) and each.type is ABSTRACT_INT and not low <= each.value <= high:
                raise self.error(f"{each.value} does not fit in {dtype}", "convert the table's number with int(...)")
        result = self.op(arith.And, self.op(arith.Add, result, -low) if low else result, high - low)
        return self.typed(self.op(arith.Add, result, low) if low else result, dtype)

    def unary(self, operator: str, operand: Term) -> Term:
        return self.wrapped(super().unary(operator, operand), [operand])

    def cast(self, term: Term, scalar: Scalar) -> Term:
        result = super().cast(term, scalar)
        if result is not term or self.dtype_of(term) is None:
            return result
        return Const(term.type, term.value) if isinstance(term, Const) else self.distinct(term)

    def part(self, whole: Term, index: int) -> Term:
        found = super().part(whole, index)
        return self.typed(found, self.dtype_of(whole)) if isinstance(whole, Const) else found

    def index(self, base: Term | Ref, index: Term) -> Term | Ref:
        found = super().index(base, index)
        if isinstance(base, Const) and isinstance(found, Ref) and base in self.program.dtypes:
            table = loom.root_of(found.pointer)
            self.program.dtypes[table], self.program.tables[table] = self.program.dtypes[base], base
        return found

    # A variable has the dtype of what is stored in it, if that is always the same.

    def variable(self, initial: Term, name: str | None = None) -> Ref:
        made = super().variable(initial, name)
        self._note_store(made.pointer, initial)
        return made

    def store(self, target: Ref, term: Term) -> None:
        self._note_store(target.pointer, term)
        super().store(target, term)

    def _note_store(self, pointer: Value, term: Term) -> None:
        variable, dtype = pointer.op, self.joint_dtype([term])
        if not isinstance(variable, loom.VarOp) or variable.span is None or ("mixed", variable.span) in self.hints:
            return
        if dtype is None and self._is_plain(term):
            return
        held = self.program.dtypes.setdefault(pointer, dtype)
        if str(held) != str(dtype):
            self.hints["mixed", variable.span] = I32

    # Doubles

    def with_residuals(self, operator: str, given: Sequence[Term], result: Term) -> Term:
        """The result of an operator on two doubles, which have been rounded to f32."""
        if operator not in ("+", "-", *nodes.COMPARISONS) or not any(each.type is F32 for each in given):
            return result
        doubles = [self.dtype_of(each) is not None and each.type.kind == "f" for each in given]
        if not any(doubles) or not all(d or each.type in _LITERALS for d, each in zip(doubles, given, strict=True)):
            return result
        left, right = map(self._residual, given)
        if all(isinstance(each, Const) and not each.value for each in (left, right)):
            return result
        rest = self.binary(operator, left, right)
        if operator in nodes.COMPARISONS:
            return self.op(arith.Select, self.binary("==", given[0], given[1]), rest, result)
        return self.weaken(self.value(self.op(arith.Add, result, rest)), self.weak.get(result, ()))

    def _residual(self, term: Term) -> Term:
        if isinstance(term, Const):
            return Const(F32, _left_out(term.value))
        assert term.op is not None
        table = loom.root_of(term.op.args[0])
        doubles = self.program.tables[table]
        if table not in self.program.residuals:
            self.program.residuals[table] = Const(with_scalar(doubles.type, F32), _left_out(doubles.value))
        residuals = self.program.residuals[table]
        return self.same_element(residuals, term) if np.any(residuals.value) else Const(F32, 0.0)

    def same_element(self, table: Const, loaded: Value) -> Term:
        """The element of a table at the indices by which a number was loaded from another."""
        assert loaded.op is not None
        found: Term | Ref = table
        for step in loom.path_of(loaded.op.args[0]):
            found = self.index(found, step.args[1])
        return self.load(found)


def _left_out(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_left_out, value))
    rest = value - constants.fit(F32, value)
    return constants.fit(F32, rest) if math.isfinite(rest) else 0.0
