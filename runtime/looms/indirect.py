"""Checks, on the device, the counts of a loom's indirect dispatches.

Counts beyond the device's limits can hang it, and the bits of the float 1.0 are such a count.
"""

from __future__ import annotations

import struct

from loomc.runtime.device import Buffer, Device, Pipeline, Triple
from loomc.runtime.errors import LoomError
from loomc.runtime.looms.chain import Bound

_IMMEDIATES = struct.Struct("<4I")


class Guard:
    def __init__(self, device: Device, pipeline: Pipeline, control: Buffer) -> None:
        self._device, self.counts = device, device.allocate(control.nbytes)
        #: How many dispatches were skipped. If it is mapped, looking at it waits for nothing.
        self._skipped = device.allocate_mapped(4) or device.allocate(4)
        if self._skipped.host is None:
            device.clear(self._skipped)
        else:
            self._skipped.host[:] = bytes(4)
        self._bound = Bound(pipeline, (control, self.counts, self._skipped))
        self._reported = 0

    def dispatch(self, word: int, most: Triple) -> tuple[Bound, bytes, Triple]:
        """It copies the counts that start at a word of control to the same place in `counts`, or else zeros."""
        return self._bound, _IMMEDIATES.pack(word, *most), (1, 1, 1)

    def check(self) -> None:
        """Raise if a dispatch has been skipped since the last call."""
        word = self._skipped.host
        if word is None:
            self._device.fetch(self._skipped, word := memoryview(bytearray(4)))
        if (skipped := int.from_bytes(word, "little")) != self._reported:
            self._reported = skipped
            raise LoomError(
                f"an indirect dispatch was skipped: its counts must be u32 within {self._device.limits.max_groups}, "
                "and not floats"
            )
