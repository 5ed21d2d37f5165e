"""Links loomc's own exp, log, pow and trigonometry for f64, for which Vulkan has no instructions.

They are the WGSL files beside this one, where the op `exp` is the function `f64_exp`.
"""

from __future__ import annotations

from functools import cache
from pathlib import Path

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp

from loomc.diagnostics import Report, Source
from loomc.dialects import arith, loom
from loomc.dialects.builder import Builder
from loomc.dialects.types import F64
from loomc.driver import pipeline
from loomc.frontends.request import Request
from loomc.frontends.sources import read_source

#: No kernel's name has a dot.
_PREFIX = "library."


@cache
def _sources() -> list[Source]:
    return [read_source(path) for path in sorted(Path(__file__).parent.glob("*.wgsl"))]


def link(module: ModuleOp) -> bool:
    """Turn each such op into calls, add the functions that these need, and say whether there were any."""
    needed: dict[str, int] = {}
    for function in loom.functions(module):
        b = Builder(function)
        for op in function.body.everything():
            if isinstance(op, arith.TRANSCENDENTAL) and op.result.type.scalar is F64:
                name, shape = f"f64_{op.short}", op.result.type
                needed[name] = op.arity
                b.before(op)
                rows = list(zip(*map(b.parts, op.args), strict=True)) if shape.count else [op.args]
                lanes = [b.add(loom.CallOp, row, (F64,), _PREFIX + name).result for row in rows]
                op.replace_with(b.construct(shape, lanes) if shape.count else lanes[0])
    if needed:
        top = loom.top_level(module)
        top.take(loom.top_level(_library(needed)).contents(), top.first)
    return bool(needed)


def _library(needed: dict[str, int]) -> ModuleOp:
    from loomc.frontends import wgsl

    # The front end keeps only the functions that a kernel reaches.
    calls = "".join(f"{name}({'0, ' * arity});" for name, arity in needed.items())
    root = Source("f64", f"@compute @workgroup_size(1) fn root() {{ {calls} }}")
    library = wgsl.lower(Request(root, Report(strict=True), _sources(), {}))
    loom.kernels(library)[0].remove()
    for op in loom.top_level(library).everything():
        if isinstance(op, loom.FuncOp):
            op.data["name"] = _PREFIX + op.symbol
        elif isinstance(op, loom.CallOp):
            op.data = _PREFIX + op.data
    for each in pipeline.prepare_library():
        each.apply(Context(), library)
    return library
