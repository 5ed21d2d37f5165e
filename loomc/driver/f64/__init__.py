"""Links loomc's own exp, log, pow and trigonometry for f64, for which Vulkan has no instructions.

They are the WGSL files beside this one, where the op `exp` is the function `f64_exp`.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp

from loomc.dialects import arith, loom
from loomc.dialects.builder import Builder
from loomc.dialects.types import F64
from loomc.driver.library import Library

FOLDER = Path(__file__).parent


def link(module: ModuleOp, fuses: bool, files: Sequence[Path] = ()) -> bool:
    """Turn each such op into calls, add the functions that these need, and say whether there were any.

    `files` hold other functions to use, under the same names.
    """
    library = Library("f64", files or sorted(FOLDER.glob("*.wgsl")), fuses)
    for function in loom.functions(module):
        b = Builder(function)
        for op in function.body.everything():
            if isinstance(op, arith.TRANSCENDENTAL) and op.result.type.scalar is F64:
                shape = op.result.type
                b.before(op)
                rows = list(zip(*map(b.parts, op.args), strict=True)) if shape.count else [op.args]
                lanes = [library.call(b, f"f64_{op.short}", row, F64) for row in rows]
                op.replace_with(b.construct(shape, lanes) if shape.count else lanes[0])
    return library.link(module)
