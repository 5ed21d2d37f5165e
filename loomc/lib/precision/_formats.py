"""The formats, and the kernels that are compiled for them."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import loomc
from loomc.lib._kernels import load
from loomc.support.sizes import ceil_div

#: Rows and blocks are whole chunks, which are loaded in one instruction.
CHUNK_WORDS = 4


class Format(NamedTuple):
    """`name` is also that of its .flow file."""

    name: str
    bits: int
    integer: bool
    #: The least and the greatest finite number that it holds.
    lowest: float
    highest: float

    @property
    def per_word(self) -> int:
        return 32 // self.bits

    @property
    def per_chunk(self) -> int:
        return CHUNK_WORDS * self.per_word

    def chunks(self, count: int) -> int:
        return ceil_div(count, self.per_chunk)


def _floats(name: str, bits: int, digits: int, exponent: int) -> Format:
    highest = (1 - 2.0**-digits) * 2.0**exponent
    return Format(name, bits, False, -highest, highest)


#: From the coarsest to the finest.
_FORMATS = (
    Format("binary", 1, True, -1, 1),
    Format("ternary", 2, True, -1, 1),
    Format("int4", 4, True, -8, 7),
    Format("int8", 8, True, -128, 127),
    _floats("bf16", 16, 8, 128),
    _floats("f16", 16, 11, 16),
    _floats("f32", 32, 24, 128),
)
FORMATS = {each.name: each for each in _FORMATS}


def format_named(name: str, wanted: object) -> Format:
    if not isinstance(wanted, str) or wanted not in FORMATS:
        raise ValueError(f"the format of {name} must be one of {', '.join(map(repr, FORMATS))}, not {wanted!r}")
    return FORMATS[wanted]


@cache
def kernel(file: str, name: str, format: Format | None = None, **defines: int) -> loomc.Kernel:
    """A kernel of one of the .flow files here. Only the shapes of tiles are compiled in, so there are few variants."""
    include = ["common", "precision/words"]
    if format:
        include.append(f"precision/{format.name}")
        defines |= {"BITS": format.bits, "INTEGER": format.integer}
    # A product's indices follow from shapes that have been checked.
    return load(f"precision/{file}", name, include, defines=defines, unchecked=file == "products")[name]
