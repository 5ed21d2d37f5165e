"""Compiles the kernels on first use, and launches them on bare buffers, which may hold an array of any dtype."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import loomc
from loomc.runtime.device import Buffer
from loomc.support import forks

_FOLDER = Path(__file__).parent
_FILES = {"unpack": "decode", "restore": "decode", "analyse": "predict", "predict": "predict", "pack": "pack"}
#: Threads that need a kernel at the same time wait for the first to compile it.
_compiling = forks.lock()


@cache
def _kernel(name: str, wide: bool) -> loomc.Kernel:
    defines = {"WIDE": True, "Value": "u64", "Signed": "i64"} if wide else {}
    path = _FOLDER / f"{_FILES[name]}.flow"
    return loomc.load(path, include=_FOLDER / "common.flow", entry=name, defines=defines)[name]


def launch(
    device: loomc.Device, name: str, buffers: Sequence[Buffer], scalars: Sequence[int], blocks: int, wide: bool = False
) -> None:
    """The scalars are 32-bit integers, with those of structs written out. No written buffer may come twice.

    A `wide` kernel is for elements of 8 bytes, or for records of more than 4 planes.
    """
    immediates = struct.pack(f"<{len(scalars)}I", *(each % (1 << 32) for each in scalars))
    with _compiling:
        pipeline = _kernel(name, wide)._pipeline(device._backend, noalias=True)
    device._backend.dispatch(pipeline, buffers, immediates, (blocks, 1, 1))
