"""Checks, on the device, the counts of a loom's indirect dispatches.

Counts beyond the device's limits can hang it, and the bits of the float 1.0 are such a count.
"""

from __future__ import annotations

import struct

from loomc.runtime.device import Buffer, Command, Device, Pipeline
from loomc.runtime.errors import LoomError

_IMMEDIATES = struct.Struct("<4I")


class Guard:
    def __init__(self, device: Device, pipeline: Pipeline, control: Buffer) -> None:
        self._device, self._pipeline, self._control = device, pipeline, control
        self._counts = device.allocate(control.nbytes)
        #: How many dispatches were skipped. If it is mapped, looking at it waits for nothing.
        self._skipped = device.allocate_mapped(4) or device.allocate(4)
        if self._skipped.host is None:
            device.clear(self._skipped)
        else:
            self._skipped.host[:] = bytes(4)
        self._reported = 0

    def commands(self, pipeline: Pipeline, buffers: tuple[Buffer, ...], immediates: bytes, word: int) -> list[Command]:
        limits = _IMMEDIATES.pack(word, *self._device.limits.max_groups)
        return [
            ("dispatch", (self._pipeline, (self._control, self._counts, self._skipped), limits, (1, 1, 1))),
            ("dispatch_indirect", (pipeline, buffers, immediates, self._counts, 4 * word)),
        ]

    def check(self) -> None:
        """Raise if a dispatch has been skipped since the last call."""
        word = self._skipped.host
        if word is None:
            self._device.read(self._skipped, word := memoryview(bytearray(4)))
        if (skipped := int.from_bytes(word, "little")) != self._reported:
            self._reported = skipped
            raise LoomError(
                f"an indirect dispatch was skipped: its counts must be u32 within {self._device.limits.max_groups}, "
                "and not floats"
            )
