"""Links loomc's own exp, log, pow and trigonometry for f64, for which Vulkan has no instructions.

They are the WGSL files beside this one, where the op `exp` is the function `f64_exp`. Where `fma` rounds once,
square roots that are not `exact` come from there too, for speed.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp

from loomc.dialects import arith, loom
from loomc.dialects.types import F64
from loomc.driver.library import Library
from loomc.passes.support.folding import number_of

FOLDER = Path(__file__).parent


def link(module: ModuleOp, fuses: bool, files: Sequence[Path] = ()) -> bool:
    """Turn each such op into calls, add the functions that these need, and say whether there were any.

    `files` hold other functions to use, under the same names.
    """
    library = Library("f64", files or sorted(FOLDER.glob("*.wgsl")), fuses)
    roots = (arith.Sqrt, arith.Rsqrt) if fuses and not files else ()
    if roots:
        _join_reciprocals(module)
    library.replace(
        module, lambda op: isinstance(op, arith.TRANSCENDENTAL) or (isinstance(op, roots) and not op.data), (F64,)
    )
    return library.link(module)


def _join_reciprocals(module: ModuleOp) -> None:
    """The way to a root passes its reciprocal, so `1 / sqrt(x)` needs no division."""
    for function in loom.functions(module):
        for op in function.body.everything():
            if isinstance(op, arith.Div) and not op.data and op.result.type.scalar is F64:
                root = op.args[1].op
                if isinstance(root, arith.Sqrt) and not root.data and number_of(op.args[0]) == 1:
                    joined = arith.Rsqrt(root.args, [op.result.type], span=op.span)
                    op.block.insert(joined, op)
                    op.replace_with(joined.result)
