"""Reads just enough of a SPIR-V binary to catch the usual accidents, on which a driver would crash."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence

from loomc.runtime.errors import DeviceError

_MAGIC = 0x07230203
_HEADER_WORDS = 5
_OP_ENTRY_POINT = 15
_GL_COMPUTE = 5
#: A module ends with OpFunctionEnd, or with debug information after it: OpLine, OpExtInst or OpNoLine.
_LAST_OPS = (56, 8, 12, 317)
_DAMAGED = "the SPIR-V binary is cut short or damaged"


def check_binary(code: bytes, entry: str, newest: tuple[int, int]) -> None:
    """Refuse what is not SPIR-V, is cut short, is too new, or lacks the entry point. This is no full validation."""
    if len(code) % 4 or len(code) < 4 * _HEADER_WORDS or (words := memoryview(code).cast("I"))[0] != _MAGIC:
        raise DeviceError("the code is not a SPIR-V binary")
    version = words[1] >> 16 & 0xFF, words[1] >> 8 & 0xFF
    if version > newest:
        raise DeviceError("the code is SPIR-V {}.{}, but the device takes at most {}.{}".format(*version, *newest))
    entries, opcode = [], 0
    for opcode, start, end in instructions(words):
        if opcode == _OP_ENTRY_POINT and end - start > 2 and words[start] == _GL_COMPUTE:
            entries.append(string(words[start + 2 : end]))
    if opcode not in _LAST_OPS:
        raise DeviceError(_DAMAGED)
    if entry not in entries:
        raise DeviceError(f"the code has no compute entry point '{entry}'; it has: {', '.join(entries) or 'none'}")


def instructions(words: Sequence[int]) -> Iterator[tuple[int, int, int]]:
    """The opcode of each instruction of a binary, and the indices at which its operands start and end."""
    at = _HEADER_WORDS
    while at < len(words):
        length, opcode = divmod(words[at], 1 << 16)
        if not 0 < length <= len(words) - at:
            raise DeviceError(_DAMAGED)
        yield opcode, at + 1, at + length
        at += length


def string(words: Sequence[int]) -> str:
    """The literal string at the start of some operands."""
    return struct.pack(f"<{len(words)}I", *words).partition(b"\0")[0].decode(errors="replace")
