"""Carries what a kernel reports to the host, which raises a failure at its next wait.

Each check, `assert` and `print` of the process has a number. A failure leaves its number in a status word. What has
values to show also leaves a record in a log: the status word's own for an `assert`, and the device's for a `print`.
"""

from __future__ import annotations

import atexit
import builtins
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

from loomc.runtime.errors import DeviceError
from loomc.runtime.logs import Log
from loomc.runtime.transfers import TransferDevice
from loomc.runtime.waiting import Fence
from loomc.support import forks, logs

_CLEAR = memoryview(bytes(4))


class Check(NamedTuple):
    """A place where a kernel may fail or print. `error` names a built-in exception, and is empty for a `print`."""

    kernel: str
    error: str
    message: str
    file: str
    line: int
    #: If it leaves a record in a log, the types of the values that fill in its message.
    types: tuple[str, ...] | None = None
    #: What the reference device has found out about one failure.
    detail: str = ""

    def text(self, record: logs.Record) -> str:
        return logs.formatter(self.message, self.types or ())(record.values)

    def exception(self, record: logs.Record | None = None) -> Exception:
        text = f"{self.text(record)}, in invocation {record.invocation} of" if record else f"{self.message}, in"
        text = f"{self.file}:{self.line}: {text} kernel '{self.kernel}'{self.detail}"
        made: Exception = getattr(builtins, self.error)(text)
        vars(made)["check"] = self
        return made


def checks_of(kernel: str, launch: Mapping[str, Any]) -> list[Check]:
    """The checks in the "launch" part of a kernel's reflection."""
    return [
        Check(kernel, x["error"], x["message"], x["file"], x["line"], tuple(x["types"]) if "types" in x else None)
        for x in launch["checks"]
    ]


def logs_of(checks: Sequence[Check]) -> list[int]:
    """The capacities of the logs that a kernel binds after its status word, in order."""
    return sorted({logs.FAILURE if each.error else logs.OUTPUT for each in checks if each.types is not None})


def failure_of(checks: Sequence[Check], number: int, log: bytes) -> Exception:
    """The error for a status word and its log. Invocations of one launch may have left different assertions in them."""
    record = next(logs.records_in(log, logs.FAILURE), None)
    if record and checks[number - 1].types is not None:
        return checks[record.check - 1].exception(record)
    return checks[number - 1].exception()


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


def registered(number: int) -> Check:
    return _checks[number - 1]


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

    @cached_property
    def log(self) -> Log:
        """Where the first invocation that fails an assertion leaves its id and its values."""
        return Log(self.buffer.device, logs.FAILURE)

    def watch(self, until: Fence | None = None) -> None:
        """Make every wait on the device check this word, until the work before the fence `until` is done."""
        device, self._fence = self.buffer.device, until
        device._failure_checks[self.check] = None
        if device not in _devices:
            _devices.add(device)
            # It must run before the device is torn down, and so be registered after whatever does that.
            atexit.unregister(raise_at_exit)
            atexit.register(raise_at_exit)

    def take(self) -> Exception | None:
        """The failure that has been reported since the last call, if any. What kernels have printed comes out first."""
        device, fence = self.buffer.device, self._fence
        settled, failure = fence is not None and fence.wait(0), None
        device.print_output()
        if self.read():
            with self._taking:
                # A launch that is still running would report its failure a second time.
                device.drain()
                if number := self.read():
                    device.print_output()
                    failure = failure_of(_checks, number, self.log.take() if "log" in vars(self) else b"")
                    self.clear()
        if settled and fence is self._fence:
            device._failure_checks.pop(self.check, None)
        return failure

    def check(self) -> None:
        if failure := self.take():
            raise failure


def raise_at_exit() -> None:
    """Print the output and the failure that no wait has, as happens when all arrays are PyTorch's."""
    for device in list(_devices):
        with suppress(DeviceError):
            device.synchronize()
