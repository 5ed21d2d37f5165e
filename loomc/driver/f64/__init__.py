"""Links loomc's own exp, log, pow and trigonometry for f64, for which Vulkan has no instructions.

They are the WGSL files beside this one, where the op `exp` is the function `f64_exp`. Where `fma` rounds once,
square roots that are not accurate come from there too, for speed. So do remainders, and divisions and roots wherever
the driver's may be inexact.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp

from loomc.dialects import arith, loom
from loomc.driver.library import Library
from loomc.ir.types import F64
from loomc.passes.support.folding import number_of
from loomc.support.targets import Target

FOLDER = Path(__file__).parent
_FILES = sorted(FOLDER.glob("*.wgsl"))


def link(module: ModuleOp, machine: Target, ptx: bool, fast: bool) -> bool:
    """Turn each such op into calls, add the functions that these need, and say whether there were any."""
    divides = machine.divides_f64 or ptx

    def wanted(op: arith.ArithOp) -> bool:
        careful = not fast or op.fp_mode is not None
        if isinstance(op, (arith.Sqrt, arith.Rsqrt)):
            return (machine.fuses and not op.fp_mode) or (careful and not divides)
        if isinstance(op, (arith.Ldexp, arith.Mantissa, arith.Exponent)):
            return op.fp_mode == arith.ACCURATE and not ptx
        if isinstance(op, (arith.Div, arith.Rem)):
            return careful and not (divides and isinstance(op, arith.Div))
        return isinstance(op, arith.TRANSCENDENTAL)

    if machine.fuses:
        _join_reciprocals(module)
    library = Library("f64", _FILES, machine.fuses, divides=divides)
    library.replace(module, wanted, (F64,))
    return library.link(module)


def link_others(module: ModuleOp, machine: Target, files: Sequence[Path]) -> bool:
    """The same for the functions alone, from other files that have them under the same names."""
    library = Library("f64", files, machine.fuses)
    library.replace(module, lambda op: isinstance(op, arith.TRANSCENDENTAL), (F64,))
    return library.link(module)


def _join_reciprocals(module: ModuleOp) -> None:
    """The way to a root passes its reciprocal, so `1 / sqrt(x)` needs no division."""
    for function in loom.functions(module):
        for op in function.body.walk():
            if isinstance(op, arith.Div) and not op.fp_mode and op.result.type.scalar is F64:
                root = op.args[1].op
                if isinstance(root, arith.Sqrt) and not root.fp_mode and number_of(op.args[0]) == 1:
                    joined = arith.Rsqrt(root.args, [op.result.type], span=op.span)
                    op.block.insert(joined, op)
                    op.replace_with(joined.result)
