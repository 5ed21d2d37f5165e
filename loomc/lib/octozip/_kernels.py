"""Compiles the kernels on first use, and launches them."""

from __future__ import annotations

from functools import cache
from typing import Any

import loomc
from loomc.lib._kernels import load
from loomc.support import forks

#: The invocations of a workgroup, as in common.flow.
THREADS = 128

_FILES = {"unpack": "decode", "restore": "decode", "analyse": "predict", "predict": "predict", "pack": "pack"}
_FILES |= dict.fromkeys(("find_extremes", "gather", "compare"), "check")
#: Threads that need a kernel at the same time wait for the first to compile it.
_compiling = forks.lock()


@cache
def _kernel(name: str, wide: bool) -> loomc.Kernel:
    defines = {"WIDE": True, "Value": "u64", "Signed": "i64"} if wide else {}
    return load(f"octozip/{_FILES[name]}", name, ["octozip/common"], defines=defines)[name]


def launch(name: str, *args: Any, blocks: int, wide: bool = False) -> None:
    """Run a workgroup for each block. A `wide` kernel is for 8-byte elements, or records of more than 4 planes."""
    with _compiling:
        _kernel(name, wide)(*args, groups=blocks)
