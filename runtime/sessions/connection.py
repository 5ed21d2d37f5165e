"""The state that belongs to the dispatcher thread: the backend, its configuration and its mapped memory."""

from __future__ import annotations

from collections.abc import Collection
from functools import cached_property

import numpy as np

from loomc.runtime.devices import KINDS, open_device
from loomc.runtime.errors import DeviceError, DeviceUnavailable
from loomc.runtime.sessions.backends import REGISTERED, Backend, DeviceBackend
from loomc.runtime.sessions.configuration import Configuration
from loomc.runtime.sessions.errors import Refusal, Status
from loomc.runtime.sessions.memory import Region
from loomc.runtime.sessions.telemetry import Telemetry


def _open(address: str) -> Backend:
    name, _, connection = address.partition(":")
    if name in REGISTERED:
        return REGISTERED[name](connection)
    if name == "cosim":
        from loomc.runtime.sessions.cosim.backend import CosimBackend

        return CosimBackend(connection)
    if name in KINDS and (connection.isdecimal() or not connection):
        return DeviceBackend(open_device(name, int(connection) if connection else None))
    if address == "reference":
        return DeviceBackend(None)
    names = ", ".join((*KINDS, "reference", "cosim", *REGISTERED))
    raise DeviceUnavailable(f"there is no backend '{address}': choose from {names}")


class Epoch:
    def __init__(self, number: int, configuration: Configuration) -> None:
        self.number, self.configuration = number, configuration

    @cached_property
    def reference(self) -> Backend:
        """The reference device with this configuration. It has a lock of its own, so any thread may use it."""
        backend = DeviceBackend(None)
        backend.configure(self.configuration)
        return backend


class Connection:
    backend: Backend

    def __init__(self, status: Status, telemetry: Telemetry) -> None:
        self._status, self._telemetry = status, telemetry
        self._regions: set[Region] = set()
        self.epoch: Epoch | None = None

    def connect(self, required: Collection[str]) -> frozenset[str]:
        self.backend = _open(self._status.backend)
        if missing := set(required) - self.backend.services:
            raise DeviceUnavailable(f"the backend lacks the service {', '.join(sorted(missing))}")
        self._status.phase = "ready"
        return frozenset(self.backend.services)

    def load(self, configuration: Configuration) -> int:
        backend = self.backend
        configuration = configuration.compiled_by(backend._back_end)
        if backend.capacity is not None and (count := len(configuration.words)) > backend.capacity:
            raise DeviceError(f"the configuration has {count} words, and the backend holds {backend.capacity}")
        # From here on the old configuration may be partly overwritten.
        self._enter(None)
        backend.configure(configuration)
        if (held := backend.read_back()) is not None:
            words = configuration.words
            if len(held) != len(words):
                raise DeviceError(f"{len(held)} words of the configuration read back, not {len(words)}")
            if (wrong := np.flatnonzero(held != words)).size:
                at = wrong[0]
                raise DeviceError(f"word {at} of the configuration reads back as {held[at]:#x}, not {words[at]:#x}")
        self._status.epoch += 1
        self._enter(Epoch(self._status.epoch, configuration))
        return self._status.epoch

    def reset(self) -> None:
        self._enter(None)
        self.backend.reset()

    def check(self, epoch: Epoch) -> None:
        if epoch is not self.epoch:
            raise Refusal("session", f"the invocation is for epoch {epoch.number}, which has ended")

    def map(self, region: Region) -> None:
        self._regions.add(region)
        try:
            region.map(self.backend)
        except (DeviceError, MemoryError):
            self.unmap(region)
            raise

    def unmap(self, region: Region) -> None:
        self._regions.discard(region)
        region.unmap(self.backend)

    def release(self) -> None:
        self._enter(None)
        while self._regions:
            self._regions.pop().unmap(None)
        if backend := vars(self).pop("backend", None):
            backend.close()

    def _enter(self, epoch: Epoch | None) -> None:
        self.epoch = epoch
        self._status.phase = "configured" if epoch else "ready"
        self._telemetry.enter(epoch.number if epoch else 0)
