"""Finds the arrays within .npy, .safetensors and GGUF files. What it does not find is still stored, as bytes."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import numpy as np

from loomc.formats import gguf, npy, safetensors
from loomc.formats.files import DTYPES, TensorInfo
from loomc.lib.octozip._format import Description, is_storable
from loomc.lib.octozip._layouts import UNKNOWN, layout_of, records

#: An array and its offset in the file.
Found = tuple[int, Description]

_MOST_AXES = 64


def _array(name: str, dtype: Any, shape: Any, form: str | None = None) -> Description:
    dtype, shape = np.dtype(dtype), tuple(shape)
    if len(shape) > _MOST_AXES or not all(type(each) is int and each >= 0 for each in shape):
        raise ValueError(f"{name!r} has an impossible shape")
    # NumPy refuses a shape that is too large, even with a zero in it.
    np.broadcast_to(np.empty((), dtype), shape)
    return Description(name, dtype, shape, form, {}, layout_of(dtype, shape, form))


def _npy(file: BinaryIO) -> Iterator[Found]:
    shape, transposed, dtype = npy.read_header(file)
    if dtype.hasobject:
        return
    if not is_storable(dtype):
        dtype = np.dtype(f"V{dtype.itemsize}")
    # Under the usual name, a square array's transpose would be taken for it.
    yield file.tell(), _array("array.T", dtype, shape[::-1]) if transposed else _array("array", dtype, shape)


def _tensors(listed: Iterable[TensorInfo]) -> Iterator[Found]:
    for name, kind, shape, offset in listed:
        if kind in DTYPES:
            yield offset, _array(name, DTYPES[kind], shape, kind.lower() if kind.startswith(("BF", "F8")) else None)
        elif (block := gguf.BLOCK_TYPES.get(kind)) and shape:
            array = _array(name, np.uint8, (*shape[:-1], shape[-1] // block.weights * block.nbytes), kind)
            yield offset, array._replace(layout=records(block.nbytes, block.fields))


def _found(file: BinaryIO, path: str, size: int) -> list[Found]:
    start = file.read(9)
    file.seek(0)
    try:
        if start.startswith(npy.MAGIC):
            kind, arrays = ".npy", _npy(file)
        elif start.startswith(gguf.MAGIC):
            kind = "GGUF"
            arrays = _tensors(gguf.read_header(file)[1])
        elif safetensors.matches(start):
            kind = ".safetensors"
            arrays = _tensors(safetensors.read_header(file))
        else:
            return []
        found = sorted(arrays, key=lambda each: (each[0], each[1].nbytes))
        if cut := [array.name for offset, array in found if offset + array.nbytes > size]:
            raise ValueError(f"it ends before {cut[0]!r} does")
    except (ValueError, OverflowError) as problem:
        message = f"{path} is not valid {kind}, so it is stored as plain bytes: {problem}"
        warnings.warn(message, RuntimeWarning, stacklevel=4)
        return []
    return found


def segments(file: BinaryIO, path: str, size: int) -> list[Found]:
    """Arrays that cover a file from its first byte to its last. Those between the known ones are `<bytes at N>`."""
    result: dict[str, Found] = {}
    end = 0

    def cover(stop: int) -> None:
        if end < stop:
            gap = _array(f"<bytes at {end}>", np.uint8, (stop - end,))
            result[gap.name] = end, gap._replace(layout=UNKNOWN)

    for offset, array in _found(file, path, size):
        if offset >= end and array.name not in result and not array.name.startswith("<bytes at "):
            cover(offset)
            result[array.name], end = (offset, array), offset + array.nbytes
    cover(size)
    return list(result.values())
