"""Reads the header of a safetensors file. The format's own package cannot give BF16 or offsets without PyTorch."""

from __future__ import annotations

import json
import math
from typing import Any, BinaryIO

import numpy as np

from loomc.formats.files import DTYPES, TensorInfo

#: The limit of the format itself.
_MOST_HEADER = 100_000_000


def matches(start: bytes) -> bool:
    """Whether a file with these first nine bytes looks like one. The format has no magic number."""
    return start[8:] == b"{" and int.from_bytes(start[:8], "little") <= _MOST_HEADER


def read_header(file: BinaryIO) -> list[TensorInfo]:
    """List the tensors of a file that is at its start. A damaged header raises ValueError."""
    if not matches(start := file.read(9)):
        raise ValueError("it does not start with a length and a JSON object")
    length = int.from_bytes(start[:8], "little")
    try:
        entries = json.loads(b"{" + file.read(max(length - 1, 0)))
    except RecursionError as error:
        raise ValueError(str(error)) from None
    return [_tensor(name, entry, 8 + length) for name, entry in entries.items() if name != "__metadata__"]


def _tensor(name: str, entry: Any, base: int) -> TensorInfo:
    match entry:
        case {"dtype": str(kind), "shape": [*shape], "data_offsets": [start, stop]} if all(
            type(each) is int and each >= 0 for each in (*shape, start, stop)
        ):
            if kind in DTYPES and stop - start != math.prod(shape) * np.dtype(DTYPES[kind]).itemsize:
                raise ValueError(f"the offsets of {name!r} do not match its shape")
            return TensorInfo(name, kind, tuple(shape), base + start)
    raise ValueError(f"the entry of the tensor {name!r} is impossible")
