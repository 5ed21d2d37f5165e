"""The typed builder as SPIR-V needs it: it folds as it goes, and an integer's sign belongs to the instruction."""

from __future__ import annotations

from collections.abc import Sequence

from loomc.dialects import arith, loom
from loomc.frontends.spirv.binary import expect, unsupported
from loomc.frontends.typed.body import Body
from loomc.frontends.typed.program import Program
from loomc.frontends.typed.terms import Term
from loomc.ir import SCALARS, U32, Op, Props, Scalar, Type, Value, scalar_of, with_scalar
from loomc.passes.support.folding import FoldingBuilder
from loomc.support import limits

#: An array with more scalars and vectors than this is not taken apart, but goes through a variable.
MOST_UNROLLED = 64
_ROUNDING = (arith.Add, arith.Sub, arith.Mul, arith.Div, arith.Rem, arith.Sqrt, arith.Fma)


class _Builder(FoldingBuilder):
    exact = False
    size = 0

    def pure(self, kind: type[Op], args: Sequence[Value], result: Type, props: Props = ()) -> Value:
        self.size += 1
        if self.size > limits.KERNEL_OPS:
            raise unsupported(f"a function of more than {limits.KERNEL_OPS:,} operations", self.span)
        if kind is arith.Not and args[0].constant is None:
            # It stays a negation, so that the phi of an `||` is seen to take its branch's condition.
            return self.add(kind, args, (result,)).result
        if self.exact and result.kind == "f" and kind in _ROUNDING:
            props = (arith.EXACT,)
        return super().pure(kind, args, result, props)


class SpirvBody(Body):
    _builder: _Builder

    def __init__(self, program: Program, function: loom.FuncOp) -> None:
        super().__init__(program, function)
        self._builder = _Builder(function)

    def set_exact(self, exact: bool) -> None:
        """Whether the float arithmetic that is built from now on may neither be fused nor reordered."""
        self._builder.exact = exact

    def dot(self, a: Term, b: Term) -> Term:
        return super().dot(a, b) if a.type.count else self.op(arith.Mul, a, b)

    def seen_as(self, value: Value, kind: str) -> Value:
        """Integers with the sign of the kind "i" or "u". A value of any other kind must have it already."""
        if value.type.kind == kind:
            return value
        expect({kind, value.type.kind} == {"i", "u"})
        return self.ir.convert(value, with_scalar(value.type, SCALARS[f"{kind}{scalar_of(value.type).bits}"]))

    def fitted(self, term: Term, type_: Type) -> Value:
        """A value as the type that the binary declares for it, which may differ from its own only in sign."""
        value = self.seen_as(self.value(term), type_.kind)
        expect(value.type is type_)
        return value

    def words(self, value: Value) -> Value:
        """Any integers as u32. One that is too large becomes the largest."""
        value = self.seen_as(value, "u")
        if value.type.scalar is not U32:
            value = self.ir.op(arith.Min, value, U32.highest)
        return self.ir.convert(value, with_scalar(value.type, U32))

    def position(self, value: Value) -> Value:
        assert isinstance(value.type, Scalar)
        return self.words(value)
