"""Runs f64 where it is slow or missing.

A double is held as its two IEEE words, on which moving, comparing and converting it are exact. Arithmetic splits its
operands into pairs of f32, and its result stays a pair until it is stored, or meets a double that is not one.
"""

from __future__ import annotations

import math
from pathlib import Path

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp

from loomc.dialects import loom, precision
from loomc.driver import f64
from loomc.driver.df64.computed import is_arithmetic
from loomc.driver.df64.representation import lowered, lowered_constant, pair_of
from loomc.driver.df64.rewrite import rewrite
from loomc.driver.library import Library
from loomc.ir import constants
from loomc.ir.core import top_level
from loomc.ir.types import F64
from loomc.passes.lower.lower_bitwise import LowerBitwisePass
from loomc.support.diagnostics import CompileError, Report

_FOLDER = Path(__file__).parent
#: What stands in for the files of `f64`.
FUNCTIONS = (f64.FOLDER / "coefficients.wgsl", _FOLDER / "functions.wgsl")
_SMALLEST = 2.0**-126


def refuse_error_terms(module: ModuleOp) -> None:
    """A pair's sums and products are not correctly rounded, so no pair holds their errors."""
    for op in top_level(module).walk():
        if isinstance(op, (precision.SumError, precision.ProductError)) and op.result.type.scalar is F64:
            problem = "an error-free sum or product of f64 cannot run on pairs of f32"
            raise CompileError(problem, op.span, "it needs a device with f64")


def refuse_arithmetic(module: ModuleOp) -> None:
    """For a device without f64, where pairs have not been asked for."""
    for op in top_level(module).walk():
        if is_arithmetic(op):
            raise CompileError("this is arithmetic on f64", op.span)


def check_constants(module: ModuleOp, report: Report) -> None:
    """Warn of each operand of arithmetic that a pair's range turns into zero or an infinity."""
    for op in filter(is_arithmetic, top_level(module).walk()):
        held = [arg.constant for arg in op.args if arg.constant is not None and arg.type.scalar is F64]
        for number in (each for value in held for each in constants.lanes(value)):
            if 0 < abs(number) < _SMALLEST or math.isinf(pair_of(number)[0]) != math.isinf(number):
                becomes = "zero" if abs(number) < 1 else "an infinity"
                report.warn(f"{number:g} is outside the range of df64, and counts as {becomes}", op.span)


def lower(module: ModuleOp, fuses: bool) -> bool:
    """Take f64 out of kernels whose calls are inlined, and say whether that left new calls."""
    library = Library("df64", [_FOLDER / "pairs.wgsl", _FOLDER / "words.wgsl"], fuses)
    variables = [op for op in module.ops if isinstance(op, loom.GlobalOp)]
    declared = {op.result: op.result.type for op in variables}
    for op in variables:
        if op.initial is not None:
            op.initial = lowered_constant(loom.pointer_type(op.result).pointee, op.initial)
        op.result.retype(lowered(op.result.type))
    for function in loom.functions(module):
        rewrite(function, library, declared)
    if linked := library.link(module):
        # The kernels' own ops of that dialect are lowered already, but for those that the target has.
        LowerBitwisePass(dot4=True).apply(Context(), module)
    return linked
