"""The layout of a log, in which kernels leave the values of a `print` or of a failed `assert`, and their text.

A log is a buffer of u32. Its header has the number of words that invocations have asked for, and the number of the
running launch, which is 0 if that is to leave nothing. A record that starts within the log's capacity is written whole,
so a log of capacity 1 keeps exactly the first record.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from string import Formatter
from typing import Any, NamedTuple

COUNT, LAUNCH, HEADER_WORDS = range(3)
#: A record starts with its own size, the number of its check, that of its launch, and its invocation's global id.
_RECORD = struct.Struct("<6I")
RECORD_WORDS = _RECORD.size // 4
MOST_VALUES = 256
#: The capacities in words: of the log of a failed assertion, and of a device's log of what is printed.
FAILURE, OUTPUT = 1, 1 << 20
#: How each type of value is kept. A "float" is an f32 that stands for one of Python's own floats.
CODES = {"bool": "I", "i32": "i", "u32": "I", "i64": "q", "u64": "Q", "f64": "d"}
CODES |= dict.fromkeys(("float", "f32", "f16", "bf16"), "f") | {"complex64": "8s", "complex128": "16s"}
#: Beside Python's conversions, a field may have this one, which shows a number as a .flow program does.
AS_FLOW = "f"


class Record(NamedTuple):
    launch: int
    invocation: tuple[int, int, int]
    check: int
    values: bytes


def size_of(capacity: int) -> int:
    """The bytes of a log."""
    return 4 * (HEADER_WORDS + capacity + RECORD_WORDS + 2 * MOST_VALUES)


def words_of(types: Sequence[str]) -> int:
    return sum(struct.calcsize(CODES[each]) // 4 for each in types)


def header(launch: int = 1) -> bytes:
    """That of an empty log."""
    return struct.pack("<2I", 0, launch)


def count_in(log: bytes) -> int:
    return int.from_bytes(log[4 * COUNT : 4 * COUNT + 4], "little")


def records_in(log: bytes, capacity: int) -> Iterator[Record]:
    at, end = 4 * HEADER_WORDS, 4 * (HEADER_WORDS + min(count_in(log), capacity))
    while at < end:
        size, check, launch, x, y, z = _RECORD.unpack_from(log, at)
        # Only a kernel that runs unchecked, and has written out of bounds, can leave a smaller size.
        start, at = at + _RECORD.size, at + 4 * max(size, RECORD_WORDS)
        yield Record(launch, (x, y, z), check, log[start:at])


def escaped(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")


@lru_cache(1024)
def formatter(message: str, types: tuple[str, ...]) -> Callable[[bytes], str]:
    """What fills in a message from a record's values. The message is as for `str.format`, with a field for each."""
    unpack, pieces = struct.Struct("<" + "".join(CODES[each] for each in types)).unpack, [*Formatter().parse(message)]

    def text(raw: bytes) -> str:
        fields = zip(unpack(raw), types, strict=True)
        return "".join(
            literal if field is None else literal + shown(*next(fields), conversion or "", spec or "")
            for literal, field, spec, conversion in pieces
        )

    return text


def shown(value: Any, type_: str, conversion: str, spec: str) -> str:
    """A number as an f-string's field shows it. One of fewer than 64 bits counts as NumPy's scalar, without a repr."""
    import ml_dtypes
    import numpy as np

    narrow = {"f32": np.float32, "float": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}.get(type_)
    if type_.startswith("complex"):
        value = np.frombuffer(value, type_)[0] if isinstance(value, bytes) else np.dtype(type_).type(value)
        conversion = "s" * (not spec) if conversion == AS_FLOW else conversion
    elif conversion == AS_FLOW:
        if CODES[type_] not in "fd":
            return f"{value:d}.{'0' * int(spec[1:-1] or 0)}".removesuffix(".")
        if spec and math.isfinite(value):
            return format(value, spec)
        return np.format_float_positional(np.float32(value) if narrow else value, trim="-").replace("nan", "NaN")
    if narrow:
        value = float(str(narrow(value))) if type_ == "float" else narrow(value)
    elif type_ == "bool":
        value = bool(value)
    if spec.endswith("c") and not conversion and type(value) is int and not 0 <= value <= 0x10FFFF:
        value = 0xFFFD
    return format(str(value) if conversion else value, spec)
