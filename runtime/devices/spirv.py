"""The checks on a SPIR-V binary that catch the usual accidents, on which a driver would crash."""

from __future__ import annotations

from loomc.runtime.errors import DeviceError

_MAGIC = 0x07230203
_HEADER_WORDS = 5
_OP_ENTRY_POINT = 15
_GL_COMPUTE = 5
#: A module ends with OpFunctionEnd, or with debug information after it: OpLine, OpExtInst or OpNoLine.
_LAST_OPS = (56, 8, 12, 317)


def check_binary(code: bytes, entry: str, newest: tuple[int, int]) -> None:
    """Refuse what is not SPIR-V, is cut short, is too new, or lacks the entry point. This is no full validation."""
    if len(code) % 4 or len(code) < 4 * _HEADER_WORDS or (words := memoryview(code).cast("I"))[0] != _MAGIC:
        raise DeviceError("the code is not a SPIR-V binary")
    version = words[1] >> 16 & 0xFF, words[1] >> 8 & 0xFF
    if version > newest:
        raise DeviceError("the code is SPIR-V {}.{}, but the device takes at most {}.{}".format(*version, *newest))
    entries = []
    at, opcode = _HEADER_WORDS, 0
    while at < len(words):
        length, opcode = divmod(words[at], 1 << 16)
        if not length:
            break
        if opcode == _OP_ENTRY_POINT and 3 < length <= len(words) - at and words[at + 1] == _GL_COMPUTE:
            entries.append(words[at + 3 : at + length].tobytes().partition(b"\0")[0].decode(errors="replace"))
        at += length
    if at != len(words) or opcode not in _LAST_OPS:
        raise DeviceError("the SPIR-V binary is cut short or damaged")
    if entry not in entries:
        raise DeviceError(f"the code has no compute entry point '{entry}'; it has: {', '.join(entries) or 'none'}")
