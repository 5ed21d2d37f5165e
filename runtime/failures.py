"""Carries a kernel's failed run-time check to the host, which raises it at its next wait."""

from __future__ import annotations

import atexit
import builtins
import weakref
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from loomc.runtime.errors import DeviceError
from loomc.support import forks

if TYPE_CHECKING:
    from loomc.runtime.device import Device, Fence

_CLEAR = memoryview(bytes(4))


class Check(NamedTuple):
    """A place where a kernel may fail. `error` names a built-in exception."""

    kernel: str
    error: str
    message: str
    file: str
    line: int

    def exception(self) -> Exception:
        made: Exception = getattr(builtins, self.error)(
            f"{self.file}:{self.line}: {self.message}, in kernel '{self.kernel}'"
        )
        vars(made)["check"] = self
        return made


#: Every check of this process, by its number less 1; and for a kernel's checks, how many come before them.
_checks: list[Check] = []
_starts: dict[tuple[Check, ...], int] = {}
_lock = forks.lock()
_devices: weakref.WeakSet[Device] = weakref.WeakSet()


def register(checks: Sequence[Check]) -> int:
    """What a kernel must add to the number of one of its checks, counted from 1, to tell it from all others."""
    with _lock:
        if (key := tuple(checks)) not in _starts:
            start = len(_checks)
            _checks.extend(checks)
            _starts[key] = start
        return _starts[key]


def is_failure(error: BaseException) -> bool:
    """Whether a kernel raised it."""
    return isinstance(getattr(error, "check", None), Check)


class Status:
    """A word in which kernels leave the number of the first check that fails.

    It is in host memory where the device has that, so that a look at it costs a launch that succeeds nothing.
    """

    def __init__(self, device: Device) -> None:
        self.buffer = device.allocate_mapped(4) or device.allocate(4)
        self._clear()
        #: What tells that the last work that may write it is done. Without one, there may always be more.
        self._fence: Fence | None = None
        self._taking = forks.lock()

    def watch(self, until: Fence | None = None) -> None:
        """Have every wait for the device look at it, until the work before a fence is done."""
        device, self._fence = self.buffer.device, until
        device._watched[self] = None
        if device not in _devices:
            _devices.add(device)
            # It must run before the device is torn down, and so be registered after whatever does that.
            atexit.unregister(_raise_at_exit)
            atexit.register(_raise_at_exit)

    def take(self) -> Exception | None:
        """The failure that has been reported since the last call, if any."""
        device, fence = self.buffer.device, self._fence
        settled, failure = fence is not None and fence.wait(0), None
        if self._read():
            with self._taking:
                # A launch that is still running would report its failure a second time.
                device.drain()
                if number := self._read():
                    failure = _checks[number - 1].exception()
                    self._clear()
        if settled and fence is self._fence:
            device._watched.pop(self, None)
        return failure

    def check(self) -> None:
        if failure := self.take():
            raise failure

    def _read(self) -> int:
        word = self.buffer.host
        if word is None:
            self.buffer.device.fetch(self.buffer, word := memoryview(bytearray(4)))
        return int.from_bytes(word, "little")

    def _clear(self) -> None:
        if self.buffer.host is None:
            self.buffer.device._write(self.buffer, _CLEAR, 0)
        else:
            self.buffer.host[:] = _CLEAR


def _raise_at_exit() -> None:
    """A program may never wait through loomc, if its arrays are PyTorch's. Python then prints the failure."""
    for device in list(_devices):
        with suppress(DeviceError):
            device.synchronize()
