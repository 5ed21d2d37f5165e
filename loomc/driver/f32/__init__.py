"""Links loomc's own expm1, log1p, erf and erfc for f32 and f16, for which Vulkan has no instructions, and for
PTX the inverse and hyperbolic functions too.

They are the WGSL files beside this one, where the op `erf` is the function `f32_erf`.
"""

from __future__ import annotations

from pathlib import Path

from xdsl.dialects.builtin import ModuleOp

from loomc.dialects import arith
from loomc.dialects.types import F16, F32
from loomc.driver.library import Library

FOLDER = Path(__file__).parent
_BEYOND_PTX = ("asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh")


def link(module: ModuleOp, backend: str) -> bool:
    """Turn each such op into calls, add the functions that these need, and say whether there were any."""
    library, lacked = Library("f32", sorted(FOLDER.glob("*.wgsl")), exact=False), _BEYOND_PTX * (backend == "ptx")
    library.replace(module, lambda op: isinstance(op, arith.BEYOND_GLSL) or op.short in lacked, (F16, F32))
    return library.link(module)
