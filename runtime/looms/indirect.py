"""Checks, on the device, the counts of a loom's indirect dispatches.

Counts beyond the device's limits can hang it, and the bits of the float 1.0 are such a count.
"""

from __future__ import annotations

import struct

from loomc.runtime.device import Buffer, Device, Pipeline, Triple
from loomc.runtime.errors import LoomError
from loomc.runtime.failures import ReadbackWord
from loomc.runtime.looms.dispatches import Bound

_IMMEDIATES = struct.Struct("<4I")


class Guard:
    def __init__(self, device: Device, pipeline: Pipeline, control: Buffer) -> None:
        self._device, self.counts = device, device.allocate(control.nbytes)
        #: How many dispatches were skipped.
        self._skipped = ReadbackWord(device)
        self._bound = Bound(pipeline, (control, self.counts, self._skipped.buffer))
        self._reported = 0

    def dispatch(self, word: int, most: Triple) -> tuple[Bound, bytes, Triple]:
        """The dispatch that copies the counts at a word of control to `counts`, or zeros if they exceed `most`."""
        return self._bound, _IMMEDIATES.pack(word, *most), (1, 1, 1)

    def check(self) -> None:
        """Raise if a dispatch has been skipped since the last call."""
        if (skipped := self._skipped.read()) != self._reported:
            self._reported = skipped
            raise LoomError(
                f"an indirect dispatch was skipped: its counts must be u32 within {self._device.limits.max_groups}, "
                "and not floats"
            )
