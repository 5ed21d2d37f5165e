"""Runs f64 where it is slow or missing."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path

from xdsl.context import Context
from xdsl.passes import ModulePass

from loomc.dialects import arith, loom
from loomc.ir import F64, ModuleOp, Op, constants, top_level
from loomc.passes.lower import link_f64
from loomc.passes.lower.inline_libraries import InlineLibrariesPass
from loomc.passes.lower.lower_bitwise import LowerBitwisePass
from loomc.passes.lower.lower_df64.computed import is_arithmetic
from loomc.passes.lower.lower_df64.representation import lowered, lowered_constant, pair_of
from loomc.passes.lower.lower_df64.rewrite import Rewriter
from loomc.passes.support.base import PassContext
from loomc.passes.support.library import Library
from loomc.support.diagnostics import CompileError, Report

_FOLDER = Path(__file__).parent
#: What stands in for the files of `link-f64`.
_FUNCTIONS = (link_f64.FOLDER / "coefficients.wgsl", _FOLDER / "functions.wgsl")
_SMALLEST = 2.0**-126


@dataclass(frozen=True)
class LowerDf64Pass(ModulePass):
    """Takes f64 out of a module. A double is held as its two IEEE words, on which moving, comparing and converting it
    are exact. Arithmetic splits its operands into pairs of f32, and its result stays a pair until it is stored, or
    meets a double that is not one. Without `arithmetic`, any arithmetic on f64 is an error.

    It needs calls inlined, and leaves calls of the WGSL functions beside it. `simplify` is for `inline-libraries`,
    which it runs on the transcendental functions. Arithmetic keeps about 14 digits, and the range of f32.
    """

    name = "lower-df64"
    fuses: bool = False
    arithmetic: bool = True
    simplify: bool = True

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        assert isinstance(ctx, PassContext)
        for each in filter(is_arithmetic, top_level(op).walk()):
            if not self.arithmetic:
                raise CompileError("this is arithmetic on f64", each.span)
            _check_constants(each, ctx.report)
        functions = Library("f64", _FUNCTIONS, self.fuses)
        functions.replace(op, lambda each: isinstance(each, arith.TRANSCENDENTAL), (F64,))
        functions.link(ctx, op)
        InlineLibrariesPass(self.simplify).apply(ctx, op)
        _lower(ctx, op, self.fuses)


def _check_constants(op: Op, report: Report) -> None:
    """Warn of each operand that a pair's range turns into zero or an infinity."""
    held = [arg.constant for arg in op.args if arg.constant is not None and arg.type.scalar is F64]
    for number in (each for value in held for each in constants.lanes(value)):
        if 0 < abs(number) < _SMALLEST or math.isinf(pair_of(number)[0]) != math.isinf(number):
            becomes = "zero" if abs(number) < 1 else "an infinity"
            report.warn(f"{number:g} is outside the range of df64, and counts as {becomes}", op.span)


def _lower(ctx: Context, module: ModuleOp, fuses: bool) -> None:
    library = Library("df64", [_FOLDER / "pairs.wgsl", _FOLDER / "words.wgsl"], fuses)
    variables = [op for op in module.ops if isinstance(op, loom.GlobalOp)]
    declared = {op.result: op.result.type for op in variables}
    for op in variables:
        if op.initial is not None:
            op.initial = lowered_constant(loom.pointee_of(op.result), op.initial)
        op.result.retype(lowered(op.result.type))
    for function in loom.functions(module):
        Rewriter(function, library, declared).run()
    if library.link(ctx, module):
        # The kernels' own ops of that dialect are lowered already, but for those that the target has.
        LowerBitwisePass(dot4=True).apply(ctx, module)
