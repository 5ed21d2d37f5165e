"""Reads just enough of a SPIR-V binary to catch the usual accidents, on which a driver would crash."""

from __future__ import annotations

from loomc.runtime.errors import DeviceError
from loomc.support.spirv_words import instructions, string, words_of

_OP_ENTRY_POINT = 15
_GL_COMPUTE = 5
#: A module ends with OpFunctionEnd, or with debug information after it: OpLine, OpExtInst or OpNoLine.
_LAST_OPS = (56, 8, 12, 317)


def check_binary(code: bytes, entry: str, newest: tuple[int, int]) -> None:
    """Refuse what is not SPIR-V, is cut short, is too new, or lacks the entry point. This is no full validation."""
    if not (words := words_of(code)):
        raise DeviceError("the code is not a SPIR-V binary")
    version = words[1] >> 16 & 0xFF, words[1] >> 8 & 0xFF
    if version > newest:
        raise DeviceError("the code is SPIR-V {}.{}, but the device takes at most {}.{}".format(*version, *newest))
    entries, opcode = [], 0
    for opcode, start, end in instructions(words):
        if opcode == _OP_ENTRY_POINT and end - start > 2 and words[start] == _GL_COMPUTE:
            entries.append(string(words[start + 2 : end]))
    if opcode not in _LAST_OPS:
        raise DeviceError("the SPIR-V binary is cut short or damaged")
    if entry not in entries:
        raise DeviceError(f"the code has no compute entry point '{entry}'; it has: {', '.join(entries) or 'none'}")
