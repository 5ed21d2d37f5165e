"""Links loomc's own exp, log, pow and trigonometry for f64, for which no back end has instructions."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from xdsl.context import Context
from xdsl.passes import ModulePass

from loomc.dialects import arith, loom
from loomc.ir import F64, ModuleOp
from loomc.passes.support.folding import number_of
from loomc.passes.support.library import Library

FOLDER = Path(__file__).parent
_FILES = sorted(FOLDER.glob("*.wgsl"))


@dataclass(frozen=True)
class LinkF64Pass(ModulePass):
    """Turns ops into calls, and adds the functions that these need from the WGSL files beside it, where the op `exp` is
    the function `f64_exp`. Remainders come from there too, and so do divisions and roots unless the driver `divides`
    with correct rounding. With `fuses`, square roots that are not accurate do as well, for speed.

    With `fast`, an unmarked division stays. `accurate` lists the back end's own accurate instructions.
    Results get the accuracy that their ops ask for.
    """

    name = "link-f64"
    fuses: bool = False
    divides: bool = False
    fast: bool = False
    accurate: tuple[str, ...] = ()

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if self.fuses:
            _join_reciprocals(op)
        library = Library("f64", _FILES, self.fuses, divides=self.divides)
        library.replace(op, self._wanted, (F64,))
        library.link(ctx, op)

    def _wanted(self, op: arith.ArithOp) -> bool:
        careful = not self.fast or op.fp_mode is not None
        if isinstance(op, (arith.Sqrt, arith.Rsqrt)):
            return (self.fuses and not op.fp_mode) or (careful and not self.divides)
        if isinstance(op, (arith.Ldexp, arith.Mantissa, arith.Exponent)):
            return op.fp_mode == arith.ACCURATE and op.short not in self.accurate
        if isinstance(op, (arith.Div, arith.Rem)):
            return careful and not (self.divides and isinstance(op, arith.Div))
        return isinstance(op, arith.TRANSCENDENTAL)


def _join_reciprocals(module: ModuleOp) -> None:
    """The way to a root passes its reciprocal, so `1 / sqrt(x)` needs no division."""
    for function in loom.functions(module):
        for op in function.body.find(arith.Div):
            root, is_reciprocal = op.args[1].op, op.result.type.scalar is F64 and number_of(op.args[0]) == 1
            if is_reciprocal and not op.fp_mode and isinstance(root, arith.Sqrt) and not root.fp_mode:
                joined = arith.Rsqrt(root.args, [op.result.type], span=op.span)
                op.block.insert(joined, op)
                op.replace_with(joined.result)
