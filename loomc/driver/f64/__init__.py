"""Links loomc's own exp, log, pow and trigonometry for f64, for which Vulkan has no instructions.

They are the WGSL files beside this one, where the op `exp` is the function `f64_exp`.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp

from loomc.dialects import arith
from loomc.dialects.types import F64
from loomc.driver.library import Library

FOLDER = Path(__file__).parent


def link(module: ModuleOp, fuses: bool, files: Sequence[Path] = ()) -> bool:
    """Turn each such op into calls, add the functions that these need, and say whether there were any.

    `files` hold other functions to use, under the same names.
    """
    library = Library("f64", files or sorted(FOLDER.glob("*.wgsl")), fuses)
    library.replace(module, arith.TRANSCENDENTAL, (F64,))
    return library.link(module)
