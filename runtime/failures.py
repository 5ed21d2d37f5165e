"""Carries a kernel's failed run-time check to the host, which raises it at its next wait."""

from __future__ import annotations

import atexit
import builtins
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from loomc.runtime.errors import DeviceError
from loomc.runtime.transfers import TransferDevice
from loomc.runtime.waiting import Fence
from loomc.support import forks

_CLEAR = memoryview(bytes(4))


class Check(NamedTuple):
    """A place where a kernel may fail. `error` names a built-in exception."""

    kernel: str
    error: str
    message: str
    file: str
    line: int

    def exception(self) -> Exception:
        text = f"{self.file}:{self.line}: {self.message}, in kernel '{self.kernel}'"
        made: Exception = getattr(builtins, self.error)(text)
        vars(made)["check"] = self
        return made


def checks_of(kernel: str, launch: Mapping[str, Any]) -> list[Check]:
    """The checks in the "launch" part of a kernel's reflection."""
    return [Check(kernel, *(each[key] for key in Check._fields[1:])) for each in launch["checks"]]


#: Every check of this process, in the order of their numbers, and the index at which each kernel's checks start.
_checks: list[Check] = []
_starts: dict[tuple[Check, ...], int] = {}
_lock = forks.lock()
_devices: weakref.WeakSet[TransferDevice] = weakref.WeakSet()


def register(checks: Sequence[Check]) -> int:
    """Number a kernel's checks. Returns the offset that makes its own numbers, from 1, unique in the process."""
    with _lock:
        if (key := tuple(checks)) not in _starts:
            start = len(_checks)
            _checks.extend(checks)
            _starts[key] = start
        return _starts[key]


def is_failure(error: BaseException) -> bool:
    """Whether an exception comes from a kernel's failed check."""
    return isinstance(getattr(error, "check", None), Check)


class ReadbackWord:
    """A u32 that kernels write and the host reads. It is mapped if possible, so that reading it waits for nothing."""

    def __init__(self, device: TransferDevice) -> None:
        self.buffer = device.allocate_mapped(4) or device.allocate(4)
        self.clear()

    def read(self) -> int:
        word = self.buffer.host
        if word is None:
            self.buffer.device.fetch(self.buffer, word := memoryview(bytearray(4)))
        return int.from_bytes(word, "little")

    def clear(self) -> None:
        if self.buffer.host is None:
            self.buffer.device._write(self.buffer, _CLEAR, 0)
        else:
            self.buffer.host[:] = _CLEAR


class Status(ReadbackWord):
    """The word in which kernels leave the number of the first check that fails."""

    def __init__(self, device: TransferDevice) -> None:
        super().__init__(device)
        #: Follows the last work that may write the word. None means that more such work may always come.
        self._fence: Fence | None = None
        self._taking = forks.lock()

    def watch(self, until: Fence | None = None) -> None:
        """Make every wait on the device check this word, until the work before the fence `until` is done."""
        device, self._fence = self.buffer.device, until
        device._failure_checks[self.check] = None
        if device not in _devices:
            _devices.add(device)
            # It must run before the device is torn down, and so be registered after whatever does that.
            atexit.unregister(_raise_at_exit)
            atexit.register(_raise_at_exit)

    def take(self) -> Exception | None:
        """The failure that has been reported since the last call, if any."""
        device, fence = self.buffer.device, self._fence
        settled, failure = fence is not None and fence.wait(0), None
        if self.read():
            with self._taking:
                # A launch that is still running would report its failure a second time.
                device.drain()
                if number := self.read():
                    failure = _checks[number - 1].exception()
                    self.clear()
        if settled and fence is self._fence:
            device._failure_checks.pop(self.check, None)
        return failure

    def check(self) -> None:
        if failure := self.take():
            raise failure


def _raise_at_exit() -> None:
    """Have Python print a failure that no wait has raised, as happens when all arrays are PyTorch's."""
    for device in list(_devices):
        with suppress(DeviceError):
            device.synchronize()
