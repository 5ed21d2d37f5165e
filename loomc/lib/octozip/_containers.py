"""Finds the arrays within .npy, .safetensors and GGUF files. What it does not find is still stored, as bytes."""

from __future__ import annotations

import io
import json
import os
import struct
import tokenize
import warnings
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from loomc.lib.octozip._format import Description, is_storable
from loomc.lib.octozip._layouts import UNKNOWN, layout_of, records

#: An array and its offset in the file.
Found = tuple[int, Description]

#: The limit of the safetensors format itself.
_MOST_HEADER = 100_000_000
_MOST_NPY_HEADER = 65535
_MOST_AXES = 64

_SAFETENSORS = {
    **{"BOOL": "?", "BF16": "<u2", "C64": "<c8", "F8_E4M3": "u1", "F8_E5M2": "u1", "F8_E8M0": "u1"},
    **{f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "IU" for size in (1, 2, 4, 8)},
    **{f"F{8 * size}": f"<f{size}" for size in (2, 4, 8)},
}

_GGUF_STRING, _GGUF_ARRAY = 8, 9
_GGUF_SIZES = {0: 1, 1: 1, 2: 2, 3: 2, 4: 4, 5: 4, 6: 4, 7: 1, 10: 8, 11: 8, 12: 8}
_GGUF_NUMBERS = {0: "<f4", 1: "<f2", 24: "i1", 25: "<i2", 26: "<i4", 27: "<i8", 28: "<f8", 30: "<u2"}
_GGUF_BF16 = 30
#: A quantised type's name, the weights and the bytes of its record, and where the record's fields start. Each byte of
#: an f16 scale is a field of its own.
_GGUF_RECORDS = {
    2: ("Q4_0", 32, 18, (0, 1, 2)),
    3: ("Q4_1", 32, 20, (0, 1, 2, 3, 4)),
    6: ("Q5_0", 32, 22, (0, 1, 2, 6)),
    7: ("Q5_1", 32, 24, (0, 1, 2, 3, 4, 8)),
    8: ("Q8_0", 32, 34, (0, 1, 2)),
    10: ("Q2_K", 256, 84, (0, 16, 80, 81, 82, 83)),
    11: ("Q3_K", 256, 110, (0, 32, 96, 104, 108, 109)),
    12: ("Q4_K", 256, 144, (0, 1, 2, 3, 4, 8, 12, 16)),
    13: ("Q5_K", 256, 176, (0, 1, 2, 3, 4, 12, 16, 48)),
    14: ("Q6_K", 256, 210, (0, 128, 192, 208, 209)),
    16: ("IQ2_XXS", 256, 66, (0, 1, 2)),
    17: ("IQ2_XS", 256, 74, (0, 1, 2, 66)),
    18: ("IQ3_XXS", 256, 98, (0, 1, 2, 66)),
    19: ("IQ1_S", 256, 50, (0, 1, 2, 34)),
    20: ("IQ4_NL", 32, 18, (0, 1, 2)),
    21: ("IQ3_S", 256, 110, (0, 1, 2, 66, 74, 106)),
    22: ("IQ2_S", 256, 82, (0, 1, 2, 34, 66, 74)),
    23: ("IQ4_XS", 256, 136, (0, 1, 2, 4, 8)),
    29: ("IQ1_M", 256, 56, (0, 32, 48)),
    34: ("TQ1_0", 256, 54, (0, 48, 52, 53)),
    35: ("TQ2_0", 256, 66, (0, 64, 65)),
    39: ("MXFP4", 32, 17, (0, 1)),
}


def _array(name: str, dtype: Any, shape: Any, form: str | None = None) -> Description:
    dtype, shape = np.dtype(dtype), tuple(shape)
    if len(shape) > _MOST_AXES or not all(type(each) is int and each >= 0 for each in shape):
        raise ValueError(f"{name!r} has an impossible shape")
    # NumPy refuses a shape that is too large, even with a zero in it.
    np.broadcast_to(np.empty((), dtype), shape)
    return Description(name, dtype, shape, form, {}, layout_of(dtype, shape, form))


def _npy(file: BinaryIO) -> Iterator[Found]:
    version = np.lib.format.read_magic(file)
    if version not in ((1, 0), (2, 0), (3, 0)):
        raise ValueError(f"its version {version[0]}.{version[1]} is not known")
    length = int.from_bytes(file.read(2 if version == (1, 0) else 4), "little")
    if length > _MOST_NPY_HEADER:
        raise ValueError("its header is too long")
    # NumPy's public readers take Latin-1 only, and the header's strings may hold escapes.
    text = file.read(length).decode("utf-8" if version == (3, 0) else "latin-1").encode("latin-1", "backslashreplace")
    header = io.BytesIO(struct.pack("<I", len(text)) + text)
    shape, transposed, dtype = np.lib.format.read_array_header_2_0(header, max_header_size=len(text))
    if dtype.hasobject:
        return
    if not is_storable(dtype):
        dtype = np.dtype(f"V{dtype.itemsize}")
    # Under the usual name, a square array's transpose would be taken for it.
    yield file.tell(), _array("array.T", dtype, shape[::-1]) if transposed else _array("array", dtype, shape)


def _safetensors(file: BinaryIO) -> Iterator[Found]:
    (length,) = struct.unpack("<Q", file.read(8))
    for name, tensor in json.loads(file.read(length)).items():
        if name != "__metadata__" and (kind := tensor["dtype"]) in _SAFETENSORS:
            form = kind.lower() if kind.startswith(("BF", "F8")) else None
            array = _array(name, _SAFETENSORS[kind], tensor["shape"], form)
            start, stop = tensor["data_offsets"]
            if type(start) is not int or start < 0 or stop - start != array.nbytes:
                raise ValueError(f"the offsets of {name!r} do not match its shape")
            yield 8 + length + start, array


def _gguf(file: BinaryIO) -> Iterator[Found]:
    size = file.seek(0, os.SEEK_END)
    file.seek(0)

    def take(codes: str) -> Any:
        values = struct.unpack("<" + codes, file.read(struct.calcsize("<" + codes)))
        return values[0] if len(codes) == 1 else values

    def within(length: int, most: int) -> int:
        if length > most:
            raise ValueError(f"it has an impossible length of {length:,}")
        return length

    def text() -> str:
        return file.read(within(take("Q"), 65535)).decode()

    def skip(kind: int, count: int) -> None:
        if kind in _GGUF_SIZES:
            file.seek(within(count * _GGUF_SIZES[kind], size), os.SEEK_CUR)
        elif kind in (_GGUF_STRING, _GGUF_ARRAY):
            for _ in range(within(count, size // 8)):
                skip(*((0, take("Q")) if kind == _GGUF_STRING else take("IQ")))
        else:
            raise ValueError(f"it has a value of the unknown type {kind}")

    _, version, tensors, values = take("IIQQ")
    if version not in (2, 3):
        raise ValueError("only its little-endian versions 2 and 3 are known")
    alignment = 32
    for _ in range(within(values, size // 13)):
        key, kind = text(), take("I")
        if key == "general.alignment" and kind == 4:
            alignment = take("I") or 1
        else:
            skip(kind, 1)
    listed: list[Any] = [
        (text(), take(f"{within(take('I'), _MOST_AXES)}Q"), *take("IQ")) for _ in range(within(tensors, size // 24))
    ]
    start = file.tell() + -file.tell() % alignment
    for name, axes, kind, offset in listed:
        if kind in _GGUF_NUMBERS:
            yield start + offset, _array(name, _GGUF_NUMBERS[kind], axes[::-1], "bf16" if kind == _GGUF_BF16 else None)
        elif kind in _GGUF_RECORDS and axes:
            form, weights, record, planes = _GGUF_RECORDS[kind]
            array = _array(name, np.uint8, (*axes[:0:-1], axes[0] // weights * record), form)
            yield start + offset, array._replace(layout=records(record, planes))


def _found(file: BinaryIO, path: str, size: int) -> list[Found]:
    start = file.read(9)
    file.seek(0)
    if start.startswith(b"\x93NUMPY"):
        kind, scan = ".npy", _npy
    elif start.startswith(b"GGUF"):
        kind, scan = "GGUF", _gguf
    elif start[8:] == b"{" and int.from_bytes(start[:8], "little") <= _MOST_HEADER:
        kind, scan = ".safetensors", _safetensors
    else:
        return []
    try:
        found = sorted(scan(file), key=lambda each: (each[0], each[1].nbytes))
        if cut := [array.name for offset, array in found if offset + array.nbytes > size]:
            raise ValueError(f"it ends before {cut[0]!r} does")
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError, SyntaxError) as error:
        problem = str(error)
    except (struct.error, tokenize.TokenError):
        problem = "its header is cut short"
    else:
        return found
    warnings.warn(
        f"{path} is not valid {kind}, so it is stored as plain bytes: {problem}", RuntimeWarning, stacklevel=4
    )
    return []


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
