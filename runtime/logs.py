"""The buffers in which kernels leave records for the host. `support/logs.py` has their layout."""

from __future__ import annotations

from loomc.runtime.transfers import TransferDevice
from loomc.support import logs


class Log:
    """It is in the device's own memory, since invocations claim their places in it with an atomic addition."""

    def __init__(self, device: TransferDevice, capacity: int) -> None:
        self.buffer, self.capacity = device.allocate(logs.size_of(capacity)), capacity
        device._write(self.buffer, memoryview(logs.header()), 0)

    def take(self) -> bytes:
        """What it holds once the device's queue is done, after which it is empty. It waits for no host task."""
        device, raw = self.buffer.device, bytearray(4 * logs.HEADER_WORDS)
        device._read(self.buffer, memoryview(raw), 0)
        if count := logs.count_in(bytes(raw)):
            raw = bytearray(logs.size_of(min(count, self.capacity)))
            device._read(self.buffer, memoryview(raw), 0)
            device._write(self.buffer, memoryview(logs.header()), 0)
        return bytes(raw)
