"""Links the arithmetic that NVIDIA's assembler would have supplied."""

from __future__ import annotations

from pathlib import Path

from xdsl.context import Context
from xdsl.passes import ModulePass

from loomc.dialects import arith, loom
from loomc.dialects.builder import Builder
from loomc.ir import F16, F32, F64, I64, U64, ModuleOp, Type, Value
from loomc.passes.canonical.inline import InlinePass
from loomc.passes.lower import link_f32, link_f64
from loomc.passes.lower.lower_bitwise import LowerBitwisePass
from loomc.passes.support.library import Library

_WIDE = [*sorted(link_f64.FOLDER.glob("*.wgsl")), Path(__file__).with_name("division.wgsl")]
_NARROW = sorted(link_f32.FOLDER.glob("*.wgsl"))
_ON_EXPONENTS = (arith.Rem, arith.Ldexp, arith.Mantissa, arith.Exponent)


class _WideLibrary(Library):
    def call(self, b: Builder, name: str, args: list[Value], result: Type) -> Value:  # type: ignore[override]
        """The f64 library's own division is only for the operands that the quick one cannot take."""
        return super().call(b, "f64_quotient" if name == "f64_div" else name, args, result)


class LinkPass(ModulePass):
    """Replaces by library code the division of 64-bit numbers, the square roots of f64, the divisions and roots of f32
    that are exact, and the float ops that work on exponents. Each is correctly rounded or exact.
    """

    name = "sass-link"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        found = {
            each.args[0].type.scalar
            for kernel in loom.kernels(op)
            for each in kernel.body.find(arith.ArithOp)
            if _is_missing(each)
        }
        wide = _WideLibrary("sass64", _WIDE, True, divides=False)
        for scalar in (F64, I64, U64):
            if scalar in found:
                wide.replace(op, _is_missing, [scalar])
        narrow = Library("sass32", _NARROW, True, subnormals=True, tight=True, scales=False)
        if found & {F16, F32}:
            narrow.replace(op, _is_missing, (F16, F32))
        if wide.link(ctx, op) | narrow.link(ctx, op):
            InlinePass(folds=True).apply(ctx, op)
            LowerBitwisePass(dot4=True).apply(ctx, op)


def _is_missing(op: arith.ArithOp) -> bool:
    t = op.args[0].type.scalar
    if t in (I64, U64):
        return isinstance(op, (arith.Div, arith.Rem))
    if t is F64:
        return isinstance(op, (arith.Div, arith.Sqrt, arith.Rsqrt, *_ON_EXPONENTS)) and op.fp_mode != arith.APPROXIMATE
    is_exact = isinstance(op, (arith.Div, arith.Sqrt)) and op.fp_mode == arith.EXACT
    return t in (F16, F32) and (is_exact or isinstance(op, _ON_EXPONENTS))
