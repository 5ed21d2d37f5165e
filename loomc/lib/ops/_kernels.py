"""Compiles the kernels on first use, and lays out their grids."""

from __future__ import annotations

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

import loomc

DType = np.dtype[Any]

_FOLDER = Path(__file__).parent
COMMON = _FOLDER / "common.flow"
#: Every device allows this many workgroups in each dimension.
_GRID_WIDTH = 65_535


def _type_name(dtype: DType) -> str:
    return f"{dtype.kind}{8 * dtype.itemsize}"


@cache
def kernel(file: str, name: str, dtype: DType, **defines: DType | int) -> loomc.Kernel:
    """A kernel of one of the .flow files here, with `dtype` for T."""
    values = {
        "T": _type_name(dtype),
        "Bits": f"u{8 * dtype.itemsize}",
        "WIDTH": 8 * dtype.itemsize,
        "FLOAT": dtype.kind == "f",
        "SIGNED": dtype.kind != "u",
        **{key: _type_name(value) if isinstance(value, np.dtype) else value for key, value in defines.items()},
    }
    return loomc.load(_FOLDER / f"{file}.flow", include=COMMON, entry=name, defines=values)[name]


def pieces(count: int, size: int) -> int:
    return -(-count // size)


def grid(groups: int) -> tuple[int, int]:
    """At least this many workgroups, which `group()` in common.flow numbers."""
    rows = pieces(groups, _GRID_WIDTH) or 1
    return pieces(groups, rows), rows
