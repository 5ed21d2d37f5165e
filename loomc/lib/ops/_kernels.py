"""Compiles the kernels on first use, for each dtype."""

from __future__ import annotations

from functools import cache

import numpy as np

import loomc
from loomc.lib._arguments import DType
from loomc.lib._kernels import load


def _type_name(dtype: DType) -> str:
    return {"bool": "bool", "bfloat16": "bf16"}.get(dtype.name, f"{dtype.kind}{8 * dtype.itemsize}")


@cache
def kernel(file: str, name: str, dtype: DType, **defines: DType | int) -> loomc.Kernel:
    """A kernel of one of the .flow files here, with `dtype` for T."""
    bits = 8 * dtype.itemsize
    common = {"T": dtype, "Bits": f"u{bits}", "WIDTH": bits, "FLOAT": dtype.kind == "f", "SIGNED": dtype.kind != "u"}
    values = {key: _type_name(each) if isinstance(each, np.dtype) else each for key, each in (common | defines).items()}
    return load(f"ops/{file}", name, ["common"], defines=values)[name]
