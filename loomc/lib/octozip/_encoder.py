"""Encodes a group of blocks, of any arrays. Each codec has a trial on the device, and a block keeps its smallest.

The blocks are then gathered, decoded again and compared, also on the device. The host works on whole tables only.
"""

from __future__ import annotations

import math
import warnings
from collections import Counter

import numpy as np
from numpy.typing import NDArray

from loomc import Device, DeviceArray
from loomc.lib.octozip._decoder import SLACK, Batch, Group, aligned
from loomc.lib.octozip._format import ALIGNMENT, BLOCK, QUANTISED, Blocks, Counts, Stored, head_words, per_block, starts
from loomc.lib.octozip._kernels import launch
from loomc.lib.octozip._layouts import WORD, Layout
from loomc.support.sizes import ceil_div

#: The groups that are encoded at once, so that the device has one while the host looks at another's results.
ENCODERS = 3

#: A `Choice` of pack.flow for each block. A recipe of 0 stands for a holder.
Choices = NDArray[np.uint32]


def _last_places(layout: Layout, size: float, bits: int) -> tuple[int, int]:
    """A size, rounded down to some bits: so many last places of the floats that have this exponent."""
    bias = (1 << 8 * layout.width - layout.mantissa - 2) - 1
    # A larger error could reach an infinity.
    fraction, power = math.frexp(min(size, 2.0 ** (bias - 3)))
    return int(math.ldexp(fraction, bits)), power - bits + bias + layout.mantissa


def _step(layout: Layout, bound: float) -> tuple[int, int]:
    """Twice the bound, in 7 bits."""
    count, exponent = _last_places(layout, bound, 7)
    return count, exponent + 1


def _array_settings(part: Stored, has_int64: bool) -> tuple[int, ...]:
    """Whether its blocks are tried and predicted, and then the members of a `Setting` that they share."""
    array, layout = part.array, part.array.layout
    # The two parts of a complex number share its bound.
    bound = array.bound * 0.7071 if array.dtype.kind == "c" else array.bound
    errors = (*_step(layout, bound), *_last_places(layout, bound, 16)) if bound else (0, 0, 0, 0)
    # No block is smaller than a scalar's holder.
    tried = part.nbytes > ALIGNMENT
    predicted = tried and layout.width > 0 and (layout.width < 8 or array.bound > 0 or has_int64)
    turn = 8 * layout.width - layout.mantissa == 9
    geometry = *layout.kernel_strides.values(), *layout.kernel_record.values()
    return tried, predicted, layout.width, layout.mantissa, *errors, turn, *geometry


class _Trials:
    def __init__(self, data: DeviceArray, group: Group) -> None:
        self._device = device = data.device
        self._data, self._group = data, group
        shared = per_block(group.parts, [_array_settings(each, "int64" in device.features) for each in group.parts])
        (tried, predicted), (width, mantissa, step) = shared[:2].astype(bool), shared[2:5]
        (self._starts, nbytes), index = group.places(), np.arange(len(tried))
        self._words, counts = ceil_div(nbytes, 4), ceil_div(nbytes, np.maximum(width, 1))
        # A lane makes at most a half for each byte, and then two more.
        halves = (4 * self._words + 6 * (self._words // 512 + 8)) * tried
        rooms = head_words(counts) * predicted, 2 * counts * ceil_div(width, 4) * predicted, halves
        table = np.stack([index, self._starts // 4, nbytes, counts, *map(starts, rooms), *shared[2:]], 1).astype(WORD)
        heads, numbers, halves = (max(int(each.sum()), 1) for each in rooms)

        self._settings = device.array(table)
        self._heads, self._halves = device.zeros(heads, WORD), device.empty(halves, WORD)
        self._slots, self._recipes = device.empty(data.size, WORD), device.empty(len(table), WORD)
        self._choices = device.zeros((len(table), 3), WORD)
        for wide in (False, True):
            own = predicted & ((width == 8) == wide)
            for quantised, chosen in ((True, own & (step != 0)), (False, own)):
                if chosen.any():
                    # The last bits of a float follow no map, so floats get a fractal trial only once quantised.
                    fractal = quantised or not mantissa[chosen].all()
                    self._predict(table[chosen], numbers, quantised, fractal, wide)
        if tried.any():
            self._pack(data, self._uploaded(table[tried]), plain=True)

    def _uploaded(self, rows: NDArray[np.uint32]) -> DeviceArray:
        return self._settings if len(rows) == len(self._settings) else self._device.array(rows)

    def _predict(self, rows: NDArray[np.uint32], room: int, quantised: bool, fractal: bool, wide: bool) -> None:
        settings, count = self._uploaded(rows), len(rows)
        analysed, numbers, residuals = (self._device.empty(each, WORD) for each in (count, room, self._data.size))
        launch("analyse", self._data, self._heads, analysed, settings, quantised, blocks=count, wide=wide)
        for with_maps in (False, True) if fractal else (False,):
            buffers = self._data, analysed, self._heads, numbers, residuals, self._recipes, settings
            launch("predict", *buffers, with_maps, blocks=count, wide=wide)
            self._pack(residuals, settings, plain=False)

    def _pack(self, source: DeviceArray, settings: DeviceArray, plain: bool) -> None:
        buffers = source, self._recipes, self._heads, self._halves, self._slots, self._choices, settings
        launch("pack", *buffers, plain, blocks=len(settings))

    def choices(self) -> Choices:
        return self._choices.numpy()

    def gather(self, choices: Choices) -> tuple[Batch, DeviceArray]:
        """The chosen encodings one after another, aligned with zeros, and then the decoder's slack."""
        held = choices[:, 0] == 0
        words = np.where(held, self._words, np.minimum(choices[:, 2], self._words))
        blocks = table_of(4 * words)
        blocks["recipe"], blocks["parameter"] = choices[:, 0], choices[:, 1]
        batch = Batch(self._group.with_blocks(blocks), self._group.start)
        encoded = self._device.zeros((batch.stored_bytes + SLACK) // 4, WORD)
        if self.is_copy(batch):
            encoded.put(self._data)
        else:
            moves = np.stack([self._starts // 4, blocks["offset"].astype(np.int64) // 4, words, held], 1).astype(WORD)
            launch("gather", self._data, self._slots, self._device.array(moves), encoded, blocks=len(moves))
        return batch, encoded

    def is_copy(self, batch: Batch) -> bool:
        """Whether the blocks are holders that lie just as the data does, so that no kernel has a part in them."""
        return not batch.blocks["recipe"].any() and np.array_equal(batch.blocks["offset"], self._starts)

    def wrong(self, batch: Batch, encoded: DeviceArray) -> NDArray[np.bool_]:
        """The blocks that do not decode to what they were, or to within their bound."""
        decoded = batch.staged(encoded, self._device.array(batch.jobs))
        wide = True in batch.kinds and bool((batch.blocks["recipe"] & QUANTISED).any())
        flags = self._device.zeros(len(batch.jobs), WORD)
        launch("compare", self._data, decoded, self._settings, self._choices, flags, blocks=len(flags), wide=wide)
        return flags.numpy().astype(bool)


def most_group_bytes(device: Device) -> int:
    """What a device has room to encode. The trials take up to 20 times as much in scratch memory."""
    return min(device.max_binding_bytes // 8, (device.free_bytes or 0) // 64)


def table_of(nbytes: Counts) -> Blocks:
    """For holders of these sizes, with offsets from 0 and no checksums yet."""
    blocks = np.zeros(len(nbytes), BLOCK)
    blocks["size"], blocks["offset"] = aligned(nbytes), starts(aligned(nbytes))
    return blocks


def encode(data: DeviceArray, group: Group) -> tuple[Batch, DeviceArray]:
    """Encode a group's words. The blocks, which have been decoded and compared, stay on the device."""
    trials = _Trials(data, group)
    batch, encoded = trials.gather(choices := trials.choices())
    if trials.is_copy(batch) or not (wrong := trials.wrong(batch, encoded)).any():
        return batch, encoded
    (owners,) = per_block(group.parts, [(at,) for at in range(len(group.parts))])
    for name, count in Counter(group.parts[at].array.name for at in owners[wrong]).items():
        message = f"{data.device.name} encoded {count} blocks of {name!r} wrongly, so they are stored as they are"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
    choices[wrong] = 0
    return trials.gather(choices)
