"""The passes, one a file: `fuse-fma` is `FuseFmaPass` in `fuse_fma.py`."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from xdsl.passes import ModulePass

NAMES = (
    "build-ssa",
    "check-bounds",
    "cse",
    "dce",
    "emulate-f16",
    "flatten-halves",
    "flatten-uniforms",
    "fuse-fma",
    "inline",
    "legalize-arithmetic",
    "localize-privates",
    "lower-bitwise",
    "lower-precision",
    "lower-switches",
    "mark-exact",
    "merge-returns",
    "simplify",
    "split-aggregates",
    "split-copies",
    "unroll",
    "zero-workgroup",
)


def find(name: str) -> type[ModulePass]:
    module = import_module(f"{__name__}.{name.replace('-', '_')}")
    found: type[ModulePass] = getattr(module, name.title().replace("-", "") + "Pass")
    return found
