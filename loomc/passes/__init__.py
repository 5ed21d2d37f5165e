"""The passes, one a file: `fuse-fma` is `FuseFmaPass` in `fuse_fma.py`."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from xdsl.passes import ModulePass

NAMES = (
    "assume-distinct",
    "avoid-faults",
    "bind-immediates",
    "bind-tables",
    "build-ssa",
    "check-bounds",
    "cse",
    "dce",
    "drop-requires",
    "elide-checks",
    "emulate-atomics",
    "emulate-f16",
    "expand-copies",
    "expose-offsets",
    "flatten-halves",
    "flatten-uniforms",
    "fuse-fma",
    "hide-operands",
    "hoist-parameters",
    "inline",
    "legalize-arithmetic",
    "licm",
    "localize-privates",
    "lower-bitwise",
    "lower-checks",
    "lower-heap",
    "lower-lattice",
    "lower-precision",
    "lower-switches",
    "mark-accurate",
    "mark-exact",
    "mark-read-only",
    "merge-checks",
    "merge-returns",
    "narrow",
    "partial-unroll",
    "prefetch",
    "reduce-strength",
    "schedule",
    "simplify",
    "sink",
    "split-aggregates",
    "split-branches",
    "split-copies",
    "spread-banks",
    "suspend-loops",
    "trim-workgroups",
    "unroll",
    "vectorize",
    "version-checks",
    "zero-workgroup",
)


def find(name: str) -> type[ModulePass]:
    module = import_module(f"{__name__}.{name.replace('-', '_')}")
    found: type[ModulePass] = getattr(module, name.title().replace("-", "") + "Pass")
    return found
