"""Names for WGSL that are as close to the source's as they can be."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Set

from loomc.dialects import arith
from loomc.ir import SCALARS, handles
from loomc.support.textures import FORMATS
from loomc.support.wgsl_words import KEYWORDS, RESERVED

_FUNCTIONS = """
abs min max fma floor ceil trunc round sqrt inverseSqrt ldexp frexp select bitcast countOneBits reverseBits
firstLeadingBit pack2x16float unpack2x16float arrayLength array atomic ptr
read write read_write storage uniform workgroup private immediate
"""
#: A declaration with one of these names would hide something that the writer needs.
_NEEDED = {*KEYWORDS, *RESERVED, *SCALARS, *_FUNCTIONS.split(), *(each.short for each in arith.TRANSCENDENTAL)}
_NEEDED |= {*(f"vec{n}" for n in "234"), *(f"mat{c}x{r}" for c in "234" for r in "234"), "workgroupUniformLoad"}
_NEEDED |= {*handles.TEMPLATES, *FORMATS}
_FAMILIES = re.compile(
    r"(atomic|subgroup|quad)[A-Z][a-zA-Z]+|(storage|workgroup|texture)Barrier"
    r"|texture(Dimensions|Load|Store|Num(Levels|Layers|Samples)|Sample(Level|Grad|CompareLevel)|Gather(Compare)?)"
)


def legal(name: str, barred: Set[str] = _NEEDED) -> str:
    """The name itself, if WGSL can have it."""
    name = re.sub(r"^_*(?=_)|^_$", "", "".join(each if f"_{each}".isidentifier() else "_" for each in name))
    name = name if name.isidentifier() and name != "_" else f"v{name}"
    return f"{name}_" if name in barred or _FAMILIES.fullmatch(name) else name


class Names:
    """No name hides another."""

    def __init__(self, barred: Set[str] = _NEEDED) -> None:
        self._barred = barred
        self.shared: set[str] = set()
        self._own: set[str] = set()
        self._counts = Counter[str]()

    def start_function(self) -> None:
        self._own, self._counts = set(), Counter()

    def fresh(self, hint: str | None, is_shared: bool = False) -> str:
        """Without a hint, it is a numbered temporary."""
        stem = legal(hint, self._barred) if hint else "t"
        name = stem if hint else ""
        while not name or name in self.shared or name in self._own or name in self._barred:
            self._counts[stem] += 1
            name = f"{stem}{'_' * stem[-1].isdigit()}{self._counts[stem] + bool(hint)}"
        (self.shared if is_shared else self._own).add(name)
        return name
