"""Encodes a batch of one array's blocks. Each codec has a trial on the device, and a block keeps its smallest."""

from __future__ import annotations

import math
import warnings
import zlib

import numpy as np
from numpy.typing import NDArray

from loomc import Device, DeviceArray
from loomc.lib.octozip._decoder import SLACK, Batch, aligned
from loomc.lib.octozip._format import ALIGNMENT, BLOCK, QUANTISED, Blocks, Description, Stored, head_words
from loomc.lib.octozip._kernels import launch
from loomc.lib.octozip._layouts import Bytes, Layout
from loomc.support.sizes import ceil_div

#: A `Choice` of pack.flow for each block.
Choices = NDArray[np.uint32]

_LANES = 128


def _step(layout: Layout, bound: float) -> tuple[int, int]:
    """Twice the bound, rounded down to 7 bits: so many last places of the floats that have this exponent."""
    bias = (1 << 8 * layout.width - layout.mantissa - 2) - 1
    # A larger error could reach an infinity.
    fraction, power = math.frexp(min(bound, 2.0 ** (bias - 3)))
    return int(fraction * 128), power - 6 + bias + layout.mantissa


def _part_bound(array: Description) -> float:
    """The two parts of a complex number share its bound."""
    return array.bound * 0.7071 if array.dtype.kind == "c" else array.bound


class _Trials:
    def __init__(self, device: Device, array: Description, raw: Bytes) -> None:
        self._device, self._array, self._raw = device, array, raw
        self._count, self._words = ceil_div(len(raw), array.block_bytes), array.block_bytes // 4
        layout = array.layout
        self._data, self._out = self._each(self._words), self._each(self._words)
        self._choices = device.zeros((self._count, 3), np.uint32)
        self._halves = self._each(4 * self._words + 4 * _LANES)
        self._head = head_words(array.block_bytes // (layout.width or 1))
        self._heads, self._recipes = device.zeros(self._count * self._head, np.uint32), self._each(1)
        data = self._data.reinterpret(np.uint8)
        data.put(raw)
        data.put(np.zeros(-len(raw) % 4, np.uint8), len(raw))
        if layout.width and (layout.width < 8 or array.bound or "int64" in device.features):
            if bound := _part_bound(array):
                self._predict(*_step(layout, bound))
            self._predict(0, 0)
        self._pack(self._data, plain=True)

    def _each(self, words: int) -> DeviceArray:
        """An array with this many words for each block."""
        return self._device.empty(words * self._count, np.uint32)

    def _sizes(self) -> dict[str, int]:
        """The members that the structs `Setting` and `Packing` share."""
        return {"bytes": len(self._raw), "block": self._words, "width": self._array.layout.width, "head": self._head}

    def _predict(self, step: int, exponent: int) -> None:
        layout = self._array.layout
        count, mantissa, wide = self._count, layout.mantissa, layout.width == 8
        setting = dict(self._sizes(), mantissa=mantissa, strides=layout.kernel_strides, step=step, exponent=exponent)
        values = self._words * max(4 // layout.width, 1)
        analysed, numbers, residuals = map(self._each, (1, 2 * values, self._words))
        launch("analyse", self._data, self._heads, analysed, setting, blocks=count, wide=wide)
        # The last bits of a float follow no map, so floats get a fractal trial only once they are quantised.
        for fractal in (False, True) if step or not mantissa else (False,):
            buffers = self._data, analysed, self._heads, numbers, residuals, self._recipes
            launch("predict", *buffers, setting, fractal, blocks=count, wide=wide)
            self._pack(residuals, plain=False)

    def _pack(self, source: DeviceArray, plain: bool) -> None:
        layout = self._array.layout
        turn = plain and 8 * layout.width - layout.mantissa == 9
        packing = dict(self._sizes(), plain=plain, turn=turn, record=layout.kernel_record)
        buffers = source, self._recipes, self._heads, self._halves, self._out, self._choices
        launch("pack", *buffers, packing, blocks=self._count)

    def results(self) -> tuple[Choices, Bytes]:
        return self._choices.numpy(), self._out.numpy().view(np.uint8).reshape(self._count, -1)


def encode(device: Device, array: Description, first: int, raw: Bytes) -> tuple[Blocks, Bytes]:
    """The blocks from `first` on, with offsets from 0, and their bytes. They have been decoded and compared."""
    if len(raw) <= ALIGNMENT:
        # No block is smaller than this one's holder, so a scalar costs no launches.
        slot = np.frombuffer(raw.tobytes().ljust(ALIGNMENT, b"\0"), np.uint8)
        blocks, encoded = _joined(np.array([[0, 0, ALIGNMENT // 4]], np.uint32), slot[None])
        return blocks, encoded[:-SLACK]
    choices, slots = _Trials(device, array, raw).results()
    blocks, encoded = _joined(choices, slots)
    decoded, size, wrong = np.empty_like(raw), array.block_bytes, 0
    Batch([Stored(array, blocks, first)]).decode_to_host(device, encoded, decoded)
    for index, recipe in enumerate(blocks["recipe"].tolist()):
        given, back = raw[index * size :][:size], decoded[index * size :][:size]
        if not (_within(array, given, back) if recipe & QUANTISED else np.array_equal(given, back)):
            slots[index, : len(given)], slots[index, len(given) :] = given, 0
            choices[index] = 0, 0, ceil_div(len(given), 4)
            wrong += 1
    if wrong:
        message = f"{device.name} encoded {wrong} blocks of {array.name!r} wrongly, so they are stored as they are"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
        blocks, encoded = _joined(choices, slots)
    return blocks, encoded[:-SLACK]


def _within(array: Description, given: Bytes, decoded: Bytes) -> bool:
    """What is not finite must keep its bits."""
    layout, bound = array.layout, _part_bound(array)
    with np.errstate(invalid="ignore", over="ignore"):
        near = np.abs(layout.floats(given) - layout.floats(decoded)) <= bound
    return bool(np.all(near | (given.view(f"u{layout.width}") == decoded.view(f"u{layout.width}"))))


def _joined(choices: Choices, slots: Bytes) -> tuple[Blocks, Bytes]:
    """The used part of each slot, aligned with zeros, and then the decoder's slack."""
    lengths = np.minimum(4 * choices[:, 2], slots.shape[1]).tolist()
    encoded, blocks, offset = np.zeros(sum(map(aligned, lengths)) + SLACK, np.uint8), np.empty(len(slots), BLOCK), 0
    for index, length in enumerate(lengths):
        own = encoded[offset : offset + aligned(length)]
        own[:length] = slots[index, :length]
        blocks[index] = offset, len(own), zlib.crc32(own.data), choices[index, 0], choices[index, 1]
        offset += len(own)
    return blocks, encoded
