"""Counts of bytes: dividing them up, reading them, and showing them."""

from __future__ import annotations

import math
import re
from typing import Any, TypeVar

from loomc.support.diagnostics import plural

#: An integer, or a NumPy array of them.
_Count = TypeVar("_Count", bound=Any)


def ceil_div(count: _Count, size: int) -> _Count:
    quotient: _Count = -(-count // size)
    return quotient


def parse_size(size: int | str) -> int:
    """Read a count of bytes. K, M, G and T are powers of 1024, but KB, MB, GB and TB are powers of 1000."""
    found = re.fullmatch(r"(\d{1,20}\.?\d{0,20}|\.\d{1,20}) ?(?:([kmgt])(i?b)?|b?)", str(size).strip().lower())
    if not found:
        raise ValueError(f"expected a size such as 6GiB or 500MB, not {size!r}")
    return int(float(found[1]) * (1000 if found[3] == "b" else 1024) ** " kmgt".index(found[2] or " "))


def memory_size(nbytes: float) -> str:
    """Show a size in powers of 1024. It is rounded up, so that it can be given back as a budget."""
    power = min(max(int(nbytes).bit_length() - 1, 10) // 10, 3)
    return f"{math.ceil(100 * nbytes / 1024**power) / 100:.2f} {' KMG'[power]}iB"


def file_size(nbytes: float) -> str:
    """Show a size in powers of 1000."""
    power = min(int(math.log10(max(nbytes, 1))) // 3, 4)
    return f"{nbytes / 1000**power:.1f} {' kMGT'[power]}B" if power else plural(int(nbytes), "byte")
