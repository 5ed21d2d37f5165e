"""How the codecs see an array's bytes."""

from __future__ import annotations

import operator
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from loomc.formats.files import from_bf16

DType = np.dtype[Any]
Bytes = NDArray[np.uint8]
#: What the kernels read and write.
WORD = np.dtype(np.uint32)

MOST_RECORD = 256
MOST_PLANES = 8
MOST_STRIDES = 3
#: The bits of mantissa that floats of each width may have. bfloat16 has 7.
MANTISSAS = {2: (10, 7), 4: (23,), 8: (52,)}


class Layout(NamedTuple):
    #: The bytes of a number, or 0 for records that are not one, and so cannot be predicted.
    width: int
    #: 0 for integers.
    mantissa: int
    #: The numbers from one to the next along some axes, other than that on which they are neighbours.
    strides: tuple[int, ...]
    #: The bytes after which the planes repeat, and where each plane starts within those.
    record: int
    planes: tuple[int, ...]

    @property
    def kernel_strides(self) -> dict[str, int]:
        """As the struct `Strides` of common.flow."""
        return dict(zip(("first", "second", "third"), (*self.strides, 0, 0, 0), strict=False))

    def for_blocks(self, nbytes: int) -> Layout:
        """This layout, with only the longest strides that a block has room for."""
        fitting = tuple(each for each in self.strides if 2 * each * self.width <= nbytes)
        return self._replace(strides=fitting[-MOST_STRIDES:])

    @property
    def kernel_record(self) -> dict[str, int]:
        """As the struct `Record` of common.flow."""
        high, low = divmod(int.from_bytes(bytes(self.planes), "little"), 1 << 32)
        return {"size": self.record, "low": low, "high": high}

    def floats(self, raw: Bytes) -> NDArray[np.float64]:
        narrow = from_bf16(raw.view("<u2")) if self.mantissa == 7 else raw.view(f"<f{self.width}")
        with np.errstate(invalid="ignore"):
            return narrow.astype(np.float64)


def bytes_of(contiguous: NDArray[Any]) -> Bytes:
    return contiguous.reshape(-1).view(np.uint8)


def numbers(width: int, mantissa: int = 0, strides: tuple[int, ...] = ()) -> Layout:
    return Layout(width, mantissa, strides, width, tuple(range(width)))


def records(size: int, planes: tuple[int, ...]) -> Layout:
    return Layout(0, 0, (), size, planes)


#: For bytes of no known type. It finds the structure of elements of 1, 2 and 4 bytes.
UNKNOWN = numbers(4)


def layout_of(dtype: DType, shape: tuple[int, ...], form: str | None) -> Layout:
    size, axes = dtype.itemsize, [each for each in shape if each > 1]
    if dtype.kind == "c":
        size, axes = size // 2, [*axes, 2]
    if dtype.kind not in "biufcmM" or not dtype.isnative or size > 8:
        record = size if 0 < size <= MOST_PLANES else 4 if size % 8 else 8
        return records(record, tuple(range(record)))
    mantissa = 7 if form == "bf16" else MANTISSAS[size][0] if dtype.kind in "fc" else 0
    return numbers(size, mantissa, tuple(accumulate(axes[:0:-1], operator.mul)))
