"""Runs f64 on pairs of f32, for devices where f64 is slow or missing.

Memory that the host shares keeps its IEEE doubles, which a load splits and a store joins. Everywhere
else a number stays a pair.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from loomc.diagnostics import CompileError, Report
from loomc.dialects import loom, precision
from loomc.dialects.types import F64, Type
from loomc.driver import f64
from loomc.driver.df64.rewrite import rewrite
from loomc.driver.df64.shapes import lowered, lowered_constant, pair_of
from loomc.driver.library import Library

_FOLDER = Path(__file__).parent
#: What stands in for the files of `f64`.
FUNCTIONS = (f64.FOLDER / "coefficients.wgsl", _FOLDER / "functions.wgsl")
_SMALLEST = 2.0**-126


def refuse_error_terms(module: ModuleOp) -> None:
    """A pair's sums and products are not correctly rounded, so no pair holds their errors."""
    for op in loom.top_level(module).everything():
        if isinstance(op, (precision.SumError, precision.ProductError)) and op.result.type.scalar is F64:
            problem = "an error-free sum or product of f64 cannot run on pairs of f32"
            raise CompileError(problem, op.span, "it needs a device with f64")


def check_constants(module: ModuleOp, report: Report) -> None:
    """Warn of each constant that a pair's range turns into zero or an infinity."""
    for op in loom.top_level(module).everything():
        held = [(arg.type, arg.constant) for arg in op.args if arg.constant is not None]
        if isinstance(op, loom.GlobalOp) and "initial" in op.data:
            held = [(loom.pointer_type(op.result).pointee, op.data["initial"])]
        for number in (each for shape, value in held for each in _doubles(shape, value)):
            if 0 < abs(number) < _SMALLEST or math.isinf(pair_of(number)[0]) != math.isinf(number):
                becomes = "zero" if abs(number) < 1 else "an infinity"
                report.warn(f"{number:g} is outside the range of df64, and counts as {becomes}", op.span)


def _doubles(shape: Type, value: Any) -> Iterator[float]:
    if shape is F64:
        yield value
    elif lowered(shape) is not shape:
        for index, each in enumerate(value):
            yield from _doubles(shape.part(index), each)


def lower(module: ModuleOp, fuses: bool) -> bool:
    """Take f64 out of kernels whose calls are inlined, and say whether that left new calls."""
    library = Library("df64", [_FOLDER / "pairs.wgsl"], fuses)
    variables = [op for op in module.ops if isinstance(op, loom.GlobalOp)]
    declared = {op.result: op.result.type for op in variables}
    for op in variables:
        if "initial" in op.data:
            op.data["initial"] = lowered_constant(loom.pointer_type(op.result).pointee, op.data["initial"])
        op.result.retype(lowered(op.result.type))
    for function in loom.functions(module):
        rewrite(function, library, declared)
    return library.link(module)
