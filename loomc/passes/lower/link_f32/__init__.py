"""Links loomc's own division and functions for f32 and f16."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from xdsl.context import Context
from xdsl.passes import ModulePass

from loomc.dialects import arith
from loomc.ir import F16, F32, ModuleOp
from loomc.passes.support.library import Library

FOLDER = Path(__file__).parent
_FILES = sorted(FOLDER.glob("*.wgsl"))


@dataclass(frozen=True)
class LinkF32Pass(ModulePass):
    """Turns ops into calls, and adds the functions that these need from the WGSL files beside it, where the op `erf` is
    the function `f32_erf`. It takes each op that is `accurate` unless the back end has that among its `accurate`
    instructions, and each op that the back end is `missing`.

    `fuses`, `tight` and `float_controls` say what the target promises: that `fma` rounds once, that its reciprocal and
    `exp2` are as good as PTX's, and which special values it keeps. Results get the accuracy that their ops ask for.
    """

    name = "link-f32"
    fuses: bool = False
    tight: bool = False
    float_controls: tuple[str, ...] = ()
    accurate: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        controls = self.float_controls
        tight, keeps = self.fuses and self.tight and "specials32" in controls, "subnormals32" in controls
        # NVIDIA's driver offers no control of f32 subnormals, but under that of f16 its products keep them.
        scales = tight and not keeps and "subnormals16" in controls
        library = Library("f32", _FILES, self.fuses, subnormals=keeps or scales, tight=tight, scales=scales)
        library.replace(op, self._wanted, (F16, F32))
        library.link(ctx, op)

    def _wanted(self, op: arith.ArithOp) -> bool:
        if op.fp_mode == arith.ACCURATE:
            return op.short not in self.accurate
        return isinstance(op, arith.BEYOND_GLSL) or op.short in self.missing
