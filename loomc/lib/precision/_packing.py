"""Arrays of narrow numbers, and the ways to and from f32."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from loomc import Device, DeviceArray
from loomc.lib import _arguments as arguments
from loomc.lib import ops
from loomc.lib._arguments import F32, U32, Operand, Shape
from loomc.lib._kernels import grid
from loomc.lib.precision._formats import CHUNK_WORDS, FORMATS, Format, format_named, kernel
from loomc.support.masks import unmasked
from loomc.support.sizes import ceil_div

HostArray = np.ndarray[Any, np.dtype[Any]]

#: How many numbers of a host array are on the device at a time.
_SLAB = 1 << 24


@dataclass(frozen=True, eq=False, repr=False)
class PackedArray:
    """Numbers of one format on a device, packed along their last axis. `pack` and `quantize` make one."""

    format: str
    shape: Shape
    #: uint32, with each row filled up with clear bits to a multiple of 16 bytes.
    words: DeviceArray
    #: float32, one for each `block` numbers of a row. Both are None if the numbers stand for themselves.
    scales: DeviceArray | None
    block: int | None

    @property
    def device(self) -> Device:
        """The device that holds the array."""
        return self.words.device

    @property
    def nbytes(self) -> int:
        """The size of its words and its scales together, in bytes."""
        return self.words.nbytes + (0 if self.scales is None else self.scales.nbytes)

    def __repr__(self) -> str:
        return f"PackedArray(format={self.format!r}, shape={self.shape}, block={self.block})"


def block_chunks(packed: PackedArray) -> int:
    """The chunks that share a scale. Without scales they are a whole row."""
    columns = packed.shape[-1]
    return FORMATS[packed.format].chunks(min(packed.block or columns, columns))


def scales_of(packed: PackedArray) -> DeviceArray:
    """The array to bind as its scales. A kernel has that parameter even where it reads none."""
    return packed.device.empty(0) if packed.scales is None else packed.scales


def _real(name: str, x: object) -> HostArray:
    if isinstance(x, PackedArray):
        raise TypeError(f"{name} needs an array of floats here, not a packed one")
    given = unmasked(x, f"the array for {name}")
    if given.dtype.kind not in "biuf":
        raise TypeError(f"{name} takes real numbers, not {given.dtype}")
    return given


def floats(name: str, x: Operand, device: Device) -> DeviceArray:
    """An array of float32 on a device. Real numbers on the host are rounded to it."""
    if not isinstance(x, DeviceArray):
        try:
            with np.errstate(over="raise"):
                x = _real(name, x).astype(F32, copy=False)
        except FloatingPointError:
            raise OverflowError(f"{name} takes numbers that fit in float32, and one here does not") from None
    elif x.dtype != F32:
        raise TypeError(f"{name} takes device arrays of float32, not {x.dtype}")
    return arguments.resident(name, x, device)


def pack(x: Operand, format: str, *, check: bool = True, device: Device | str | None = None) -> PackedArray:
    """Pack numbers without scaling them. A float format rounds them, and an integer format must hold them exactly.

    With `check`, the call waits for the device and raises if a number does not fit. Without it, such a number becomes
    the nearest one that does.
    """
    return _encode("pack", x, format_named("pack", format), None, check, device)


def quantize(
    x: Operand, format: str, block: int = 128, *, check: bool = True, device: Device | str | None = None
) -> PackedArray:
    """Divide each `block` numbers of a row by a scale of their own, and round them to an integer format.

    With `check`, the call waits for the device and raises for an infinity or a NaN. Without it, that number's whole
    block becomes NaN.
    """
    chosen = format_named("quantize", format)
    if not chosen.integer:
        raise ValueError(f"{format} has no scales: use pack, or quantize to an integer format")
    if not isinstance(block, (int, np.integer)) or block < 1:
        raise ValueError(f"the block of quantize must be a positive integer, not {block!r}")
    return _encode("quantize", x, chosen, int(block), check, device)


def _encode(
    name: str, x: Operand, format: Format, block: int | None, check: bool, wanted: Device | str | None
) -> PackedArray:
    device = arguments.device_of(name, x, wanted=wanted)
    source = x if isinstance(x, DeviceArray) else _real(name, x)
    if not source.shape:
        raise ValueError(f"{name} needs an array with at least one dimension")
    *leading, columns = source.shape
    if block and block < columns and block % format.per_chunk:
        raise ValueError(f"a block of {format.name} is a multiple of {format.per_chunk} or a whole row, not {block}")
    words = arguments.result(name, None, device, (*leading, CHUNK_WORDS * format.chunks(columns)), U32)
    scales = device.empty((*leading, ceil_div(columns, block))) if block else None
    packed = PackedArray(format.name, source.shape, words, scales, block)
    for first_row, slab in _slabs(source):
        misfit = _fill(name, packed, first_row, floats(name, slab, device))
        if check and (found := misfit.numpy()[0]):
            index = tuple(map(int, np.unravel_index(first_row * columns + int(~found), source.shape)))
            raise ValueError(f"{name} cannot make {format.name} of the number at {index}: {_why(format, block)}")
    return packed


def _slabs(x: DeviceArray | HostArray) -> Sequence[tuple[int, DeviceArray | HostArray]]:
    """Ranges of rows, each with the number of its first. A matrix that fits a device packed need not fit as floats."""
    if isinstance(x, DeviceArray) or not x.size:
        return [(0, x)] if x.size else []
    rows, step = x.reshape(-1, x.shape[-1]), max(_SLAB // x.shape[-1], 1)
    return [(first, rows[first : first + step]) for first in range(0, len(rows), step)]


def _fill(name: str, packed: PackedArray, first_row: int, values: DeviceArray) -> DeviceArray:
    """Pack some rows. The result has the complement of their first index that does not fit, or else 0."""
    format, device, columns = FORMATS[packed.format], packed.device, packed.shape[-1]
    row_words, block_words = packed.words.shape[-1], CHUNK_WORDS * block_chunks(packed)
    by_blocks = values.size // columns * ceil_div(row_words, block_words), block_words
    layout, groups = (columns, row_words, block_words), grid(math.prod(by_blocks), 256)
    peaks, sums, misfit = device.empty(0, U32), device.empty(0), device.zeros(1, U32)
    if packed.block:
        peaks = arguments.result(name, None, device, by_blocks, U32)
        kernel("packing", "find_peaks", format)(values, peaks, *layout, groups=groups)
        peaks = ops.max(peaks, 1)
    if packed.block and format.highest == 1:
        sums = arguments.result(name, None, device, (*by_blocks, 2), F32)
        kernel("packing", "weigh", format)(values, peaks, sums, *layout, groups=groups)
        sums = ops.sum(sums, 1)
    launch = kernel("packing", "pack", format, SCALED=bool(packed.block))
    launch(values, peaks, sums, packed.words, scales_of(packed), misfit, *layout, first_row, groups=groups)
    return misfit


def _why(format: Format, block: int | None) -> str:
    if block:
        return "it is not finite"
    if not format.integer:
        return f"it is beyond {format.highest:g}"
    held = "-1 and 1" if format.bits == 1 else f"the integers from {format.lowest} to {format.highest}"
    return f"that holds {held}; quantize scales other numbers"


def unpack(packed: PackedArray, *, out: DeviceArray | None = None) -> DeviceArray:
    """Return the numbers as float32, multiplied by their scales."""
    if not isinstance(packed, PackedArray):
        raise TypeError(f"unpack needs a PackedArray, not {type(packed).__name__}")
    out = arguments.result("unpack", out, arguments.device_of("unpack", packed.words, out), packed.shape, F32)
    layout = packed.shape[-1], packed.words.shape[-1], CHUNK_WORDS * block_chunks(packed)
    launch = kernel("packing", "unpack", FORMATS[packed.format], SCALED=bool(packed.block))
    launch(packed.words, scales_of(packed), out, *layout, groups=grid(out.size, 256))
    return out
