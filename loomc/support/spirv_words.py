"""Splits a SPIR-V binary into instructions and joins them again, for the front end and for the runtime."""

from __future__ import annotations

import struct
from collections.abc import Sequence

_MAGIC = 0x07230203
_HEADER_WORDS = 5


def words_of(code: bytes) -> Sequence[int]:
    """There are none if it does not start as SPIR-V does."""
    words = () if len(code) % 4 or len(code) < 4 * _HEADER_WORDS else memoryview(code).cast("I")
    return words if words and words[0] == _MAGIC else ()


def instructions(words: Sequence[int]) -> list[tuple[int, int, int]]:
    """The opcode of each instruction, and the indices at which its operands start and end.

    There are none if their lengths do not add up to the binary's.
    """
    found, at = [], _HEADER_WORDS
    while at < len(words):
        length, opcode = divmod(words[at], 1 << 16)
        if not 0 < length <= len(words) - at:
            return []
        found.append((opcode, at + 1, at + length))
        at += length
    return found


def split(code: bytes) -> tuple[list[int], list[list[int]]]:
    """The header, and each instruction as its opcode and its operands, to be edited."""
    words = words_of(code)
    return list(words[:_HEADER_WORDS]), [[opcode, *words[start:end]] for opcode, start, end in instructions(words)]


def join(header: list[int], body: list[list[int]]) -> bytes:
    words = header + [word for opcode, *rest in body for word in (len(rest) + 1 << 16 | opcode, *rest)]
    return struct.pack(f"<{len(words)}I", *words)


def string(words: Sequence[int]) -> str:
    """The literal string at the start of some operands."""
    return struct.pack(f"<{len(words)}I", *words).partition(b"\0")[0].decode(errors="replace")
