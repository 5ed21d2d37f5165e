"""How the codecs see an array's bytes."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

DType = np.dtype[Any]
Bytes = NDArray[np.uint8]

MOST_RECORD = 256
MOST_PLANES = 8
#: The bits of mantissa that floats of each width may have. bfloat16 has 7.
MANTISSAS = {2: (10, 7), 4: (23,), 8: (52,)}


class Layout(NamedTuple):
    #: The bytes of a number, or 0 for records that are not one, and so cannot be predicted.
    width: int
    #: 0 for integers.
    mantissa: int
    #: The numbers from one row to the next, or 0.
    row: int
    #: The bytes after which the planes repeat, and where each plane starts within those.
    record: int
    planes: tuple[int, ...]

    @property
    def starts(self) -> tuple[int, int, int]:
        """As a kernel's `Record`."""
        high, low = divmod(int.from_bytes(bytes(self.planes), "little"), 1 << 32)
        return self.record, low, high

    def floats(self, raw: Bytes) -> NDArray[np.float64]:
        narrow = (
            (raw.view("<u2").astype("<u4") << 16).view("<f4") if self.mantissa == 7 else raw.view(f"<f{self.width}")
        )
        with np.errstate(invalid="ignore"):
            return narrow.astype(np.float64)


def numbers(width: int, mantissa: int = 0, row: int = 0) -> Layout:
    return Layout(width, mantissa, row, width, tuple(range(width)))


def records(size: int, planes: tuple[int, ...]) -> Layout:
    return Layout(0, 0, 0, size, planes)


#: For bytes of no known type. It finds the structure of elements of 1, 2 and 4 bytes.
UNKNOWN = numbers(4)


def layout_of(dtype: DType, shape: tuple[int, ...], form: str | None) -> Layout:
    size, axes = dtype.itemsize, [each for each in shape if each > 1]
    row = axes[-1] if len(axes) > 1 else 0
    if dtype.kind == "c":
        size, row = size // 2, 2
    if dtype.kind not in "biufcmM" or not dtype.isnative or size > 8:
        record = size if 0 < size <= MOST_PLANES else 4 if size % 8 else 8
        return records(record, tuple(range(record)))
    return numbers(size, 7 if form == "bf16" else MANTISSAS[size][0] if dtype.kind in "fc" else 0, row)
