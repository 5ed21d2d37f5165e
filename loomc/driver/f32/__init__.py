"""Links loomc's own division and functions for f32 and f16: for the ops that are accurate, and for those that the
back end has no instructions for.

They are the WGSL files beside this one, where the op `erf` is the function `f32_erf`.
"""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from loomc.dialects import arith
from loomc.driver.library import Library
from loomc.ir.types import F16, F32
from loomc.support.targets import Target

FOLDER = Path(__file__).parent
_FILES = sorted(FOLDER.glob("*.wgsl"))
_BEYOND_PTX = ("asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh")
#: What the PTX back end computes accurately itself.
_IN_PTX = ("div", "sqrt", "ldexp", "mantissa", "exponent")


@dataclass(frozen=True)
class LinkPass(ModulePass):
    """Turns each such op into calls, and adds the functions that these need."""

    name = "link-f32"
    machine: Target
    ptx: bool

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        machine, controls = self.machine, self.machine.float_controls
        tight = machine.fuses and machine.tight_approximations and (self.ptx or "specials32" in controls)
        # NVIDIA's driver offers no control of f32 subnormals, but under that of f16 its products keep them.
        scales = tight and not self.ptx and "subnormals16" in controls
        subnormals = self.ptx or scales or "subnormals32" in controls
        library = Library("f32", _FILES, machine.fuses, subnormals=subnormals, tight=tight, scales=scales)
        library.replace(op, self._wanted, (F16, F32))
        library.link(op)

    def _wanted(self, op: arith.ArithOp) -> bool:
        if op.fp_mode == arith.ACCURATE:
            return not (self.ptx and op.short in _IN_PTX)
        return isinstance(op, arith.BEYOND_GLSL) or (self.ptx and op.short in _BEYOND_PTX)
