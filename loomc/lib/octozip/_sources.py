"""The arrays that are to be encoded, and how their bytes reach the device."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

import loomc
from loomc import Device, DeviceArray
from loomc.lib.octozip._decoder import BATCH_BYTES, Group, aligned
from loomc.lib.octozip._format import Description
from loomc.lib.octozip._kernels import THREADS, launch
from loomc.lib.octozip._layouts import WORD, Bytes, Layout, bytes_of
from loomc.lib.octozip._targets import Target
from loomc.support.sizes import ceil_div

#: As in check.flow.
_SCANNED = 256 * THREADS


class Source(NamedTuple):
    array: Description
    #: Fills a buffer with its bytes from an offset on. Any thread may call it.
    read_into: Callable[[Bytes, int], object]
    #: The array's words or bytes, if it is on a device.
    resident: Target | None = None

    def is_on(self, device: Device) -> bool:
        # A pool on a bare runtime device has none.
        with suppress(TypeError):
            return self.resident is not None and loomc.device_of(self.resident) is device
        return False

    def copy_into(self, words: DeviceArray, place: int, offset: int, length: int) -> None:
        """Copy some bytes of a resident array to a byte of another on its device."""
        assert self.resident is not None
        if isinstance(self.resident, DeviceArray):
            piece = self.resident[offset : offset + length]
        else:
            piece = words.device.array(self.resident.bits[offset // 4 : (offset + length) // 4])
        words.reinterpret(np.uint8).put(piece.reinterpret(np.uint8), place)

    def spread(self, device: Device | str | None) -> float:
        """The range of its finite floats."""
        low, high = math.inf, -math.inf
        for raw in self._candidates(device):
            values = _extremes(self.array.layout, raw)
            low, high = float(values.min(initial=low)), float(values.max(initial=high))
        return min(high - low, sys.float_info.max) if low < high else 0.0

    def _candidates(self, chosen: Device | str | None) -> Iterator[Bytes]:
        """Floats that have its extremes among them. Of a resident array only a few cross to the host."""
        layout, device = self.array.layout, loomc.device(chosen)
        wide = layout.width == 8
        is_resident = self.is_on(device) and (not wide or "int64" in device.features)
        size = 8 * BATCH_BYTES if is_resident else BATCH_BYTES // 16
        for offset in range(0, self.array.nbytes, size):
            length = min(size, self.array.nbytes - offset)
            if not is_resident:
                self.read_into(raw := np.empty(length, np.uint8), offset)
                yield raw
                continue
            self.copy_into(words := device.empty(ceil_div(length, 4), WORD), 0, offset, length)
            floats = {"count": length // layout.width, "width": layout.width, "mantissa": layout.mantissa}
            groups = ceil_div(floats["count"], _SCANNED)
            found = device.empty(groups * THREADS * (4 if wide else 2), WORD)
            launch("find_extremes", words, found, floats, blocks=groups, wide=wide)
            yield bytes_of(found.numpy() if wide else found.numpy().astype(f"u{layout.width}"))


def _extremes(layout: Layout, raw: Bytes) -> np.ndarray[tuple[int, ...], np.dtype[np.float64]]:
    """The least and the greatest finite float are among the extremes of the bits, as signed and unsigned integers."""
    bits = raw.view(f"u{layout.width}")
    if not len(bits):
        return np.empty(0)
    signed = bits.view(f"i{layout.width}")
    ends = layout.floats(bytes_of(bits[[bits.argmin(), bits.argmax(), signed.argmin(), signed.argmax()]]))
    return ends if np.isfinite(ends).all() else _extremes(layout, bytes_of(bits[np.isfinite(layout.floats(raw))]))


def read_group(group: Group, sources: Mapping[str, Source], skipped: Sequence[bool] = ()) -> Bytes:
    """A group's bytes, with zeros after each part. What is hashed, encoded and compared is this one copy."""
    raw = np.empty(aligned(group.nbytes), np.uint8)
    for at, (part, start, stop) in enumerate(zip(group.parts, group.offsets, [*group.offsets[1:], None], strict=True)):
        end = start + part.nbytes
        if not (skipped and skipped[at]):
            sources[part.array.name].read_into(raw[start:end], part.first * part.array.block_bytes)
        raw[end:stop] = 0
    return raw


def stage_group(device: Device, group: Group, sources: Mapping[str, Source]) -> tuple[DeviceArray, Bytes | None]:
    """The same as words on a device, and on the host too unless some of it was on the device already."""
    resident = [sources[part.array.name].is_on(device) for part in group.parts]
    raw = None if all(resident) else read_group(group, sources, resident)
    words = device.zeros(aligned(group.nbytes) // 4, WORD) if raw is None else device.array(raw.view(WORD))
    for part, place, is_resident in zip(group.parts, group.offsets, resident, strict=True):
        if is_resident:
            sources[part.array.name].copy_into(words, place, part.first * part.array.block_bytes, part.nbytes)
    return words, None if any(resident) else raw
