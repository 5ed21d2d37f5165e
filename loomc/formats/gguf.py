"""Reads the header of a GGUF file. The `gguf` package trusts every length, and takes seconds over a vocabulary."""

from __future__ import annotations

import os
import struct
from typing import Any, BinaryIO, NamedTuple

from loomc.formats.files import TensorInfo

MAGIC = b"GGUF"


class BlockType(NamedTuple):
    """A quantised type, which packs every `weights` numbers into a block of `nbytes`."""

    code: int
    weights: int
    nbytes: int
    #: Where a block's fields start. Each byte of an f16 scale counts as a field.
    fields: tuple[int, ...]


BLOCK_TYPES = {
    "Q4_0": BlockType(2, 32, 18, (0, 1, 2)),
    "Q4_1": BlockType(3, 32, 20, (0, 1, 2, 3, 4)),
    "Q5_0": BlockType(6, 32, 22, (0, 1, 2, 6)),
    "Q5_1": BlockType(7, 32, 24, (0, 1, 2, 3, 4, 8)),
    "Q8_0": BlockType(8, 32, 34, (0, 1, 2)),
    "Q2_K": BlockType(10, 256, 84, (0, 16, 80, 81, 82, 83)),
    "Q3_K": BlockType(11, 256, 110, (0, 32, 96, 104, 108, 109)),
    "Q4_K": BlockType(12, 256, 144, (0, 1, 2, 3, 4, 8, 12, 16)),
    "Q5_K": BlockType(13, 256, 176, (0, 1, 2, 3, 4, 12, 16, 48)),
    "Q6_K": BlockType(14, 256, 210, (0, 128, 192, 208, 209)),
    "IQ2_XXS": BlockType(16, 256, 66, (0, 1, 2)),
    "IQ2_XS": BlockType(17, 256, 74, (0, 1, 2, 66)),
    "IQ3_XXS": BlockType(18, 256, 98, (0, 1, 2, 66)),
    "IQ1_S": BlockType(19, 256, 50, (0, 1, 2, 34)),
    "IQ4_NL": BlockType(20, 32, 18, (0, 1, 2)),
    "IQ3_S": BlockType(21, 256, 110, (0, 1, 2, 66, 74, 106)),
    "IQ2_S": BlockType(22, 256, 82, (0, 1, 2, 34, 66, 74)),
    "IQ4_XS": BlockType(23, 256, 136, (0, 1, 2, 4, 8)),
    "IQ1_M": BlockType(29, 256, 56, (0, 32, 48)),
    "TQ1_0": BlockType(34, 256, 54, (0, 48, 52, 53)),
    "TQ2_0": BlockType(35, 256, 66, (0, 64, 65)),
    "MXFP4": BlockType(39, 32, 17, (0, 1)),
}
_TYPE_NAMES = {0: "F32", 1: "F16", 24: "I8", 25: "I16", 26: "I32", 27: "I64", 28: "F64", 30: "BF16"}
_TYPE_NAMES |= {9: "Q8_1", 15: "Q8_K", 40: "NVFP4", 41: "Q1_0"}
_TYPE_NAMES |= {each.code: name for name, each in BLOCK_TYPES.items()}

#: The types of the metadata's values: strings, arrays, and numbers by their codes in `struct`.
_STRING, _ARRAY = 8, 9
_NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_MOST_ENTRIES, _MOST_ITEMS, _MOST_AXES = 1 << 16, 1 << 24, 64


class _Parser:
    def __init__(self, file: BinaryIO) -> None:
        self._file, self._left = file, file.seek(0, os.SEEK_END)
        file.seek(0)

    def read(self, nbytes: int) -> bytes:
        self._left -= nbytes
        if self._left < 0 or len(raw := self._file.read(nbytes)) < nbytes:
            raise ValueError("it is cut short")
        return raw

    def numbers(self, code: str, count: int) -> tuple[Any, ...]:
        return struct.unpack(f"<{count}{code}", self.read(count * struct.calcsize(code)))

    def unsigned(self, nbytes: int, most: int = 1 << 64) -> int:
        if (value := int.from_bytes(self.read(nbytes), "little")) > most:
            raise ValueError(f"it has an impossible length of {value:,}")
        return value

    def text(self, errors: str = "strict") -> str:
        return self.read(self.unsigned(8)).decode(errors=errors)

    def values(self, kind: int, count: int, errors: str = "strict") -> list[Any]:
        if kind == _STRING:
            return [self.text(errors) for _ in range(count)]
        if kind == _ARRAY:
            # A vocabulary may have tokens that are only part of a character.
            return [self.values(self.unsigned(4), self.unsigned(8, _MOST_ITEMS), "replace") for _ in range(count)]
        if kind not in _NUMBERS:
            raise ValueError(f"it has a value of the unknown type {kind}")
        return list(self.numbers(_NUMBERS[kind], count))


def read_header(file: BinaryIO) -> tuple[dict[str, Any], list[TensorInfo]]:
    """Return the metadata and the tensors, whose bytes need not be in the file. A damaged header raises ValueError."""
    parser, metadata, tensors = _Parser(file), {}, {}
    if parser.read(4) != MAGIC or parser.unsigned(4) not in (2, 3):
        raise ValueError("only its little-endian versions 2 and 3 are known")
    tensor_count, value_count = parser.unsigned(8, _MOST_ENTRIES), parser.unsigned(8, _MOST_ENTRIES)
    for _ in range(value_count):
        if (key := parser.text()) in metadata:
            raise ValueError(f"it has the setting {key!r:.80} twice")
        try:
            (metadata[key],) = parser.values(parser.unsigned(4), 1)
        except RecursionError:
            raise ValueError("its arrays nest too deep") from None
    alignment = metadata.get("general.alignment", 32)
    if type(alignment) is not int or alignment < 1 or alignment.bit_count() != 1:
        raise ValueError("its alignment is not a power of two")
    for _ in range(tensor_count):
        name, axes = parser.text(), parser.numbers("Q", parser.unsigned(4, _MOST_AXES))
        kind, offset = parser.unsigned(4), parser.unsigned(8)
        if name in tensors:
            raise ValueError("it lists a tensor twice")
        if offset % alignment:
            raise ValueError(f"the entry of the tensor {name!r:.80} is impossible")
        tensors[name] = TensorInfo(name, _TYPE_NAMES.get(kind, f"of the type {kind}"), axes[::-1], offset)
    start = file.tell() + -file.tell() % alignment
    return metadata, [each._replace(offset=start + each.offset) for each in tensors.values()]
