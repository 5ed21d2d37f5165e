"""The lower half of the device interface: buffers, transfers, and the order in which commands are issued."""

from __future__ import annotations

import operator
import weakref
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from threading import get_ident
from typing import Any, Protocol

from loomc.runtime.errors import FORKED, DeviceError
from loomc.runtime.host_queue import HostQueue
from loomc.runtime.waiting import Fence
from loomc.runtime.watchers import notify, watchers
from loomc.support import forks
from loomc.support.closing import Closing

#: A C-contiguous object with the buffer protocol, which has no static type before Python 3.12.
HostData = Any

#: The name of a device method, such as "dispatch" or "copy", and its checked arguments. Those of a "host_task" are a
#: function, which issues work and reads the results to decide what to issue next, and the name of its kernel. A "call"
#: is the same, but waits for nothing, and so needs no thread.
Command = tuple[str, tuple[Any, ...]]
_SHADOW_BYTES = 4096


class Recorder(Protocol):
    """Takes the commands of a thread in the device's place. A list records them, and a profile runs and times them."""

    def append(self, command: Command, /) -> None: ...
    def extend(self, commands: Iterable[Command], /) -> None: ...


DEVICES: weakref.WeakSet[TransferDevice] = weakref.WeakSet()
#: For each thread that is being profiled, what makes its recorder on a device.
OBSERVERS: dict[int, Callable[[TransferDevice], Recorder]] = {}


class Buffer:
    """Device memory. It is freed once it is unreachable and the work that uses it is done."""

    #: On a device with shortcuts, two buffers have the same key only if they are the same bytes of memory.
    key = 0
    #: Its bytes as the host sees them, if `allocate_mapped` made it.
    host: memoryview | None = None
    #: Where it starts, on a device that can share memory with other libraries. Two such buffers may overlap.
    address = 0
    #: Whether writing is refused, as it is for a constant or for a read-only array of another library.
    read_only = False
    #: Whether it lies in another library's memory.
    is_borrowed = False
    #: What the host last wrote at its start, if that was little. It is None once the device may have written it. A
    #: write that nothing here sees can leave it stale, so it is only a hint.
    shadow: bytes | None = b""

    def __init__(self, device: TransferDevice, nbytes: int) -> None:
        self.device = device
        self.nbytes = nbytes

    def padded(self) -> Buffer:
        """What to bind for a kernel that accesses it as whole words, including the last one if that is partly used."""
        return self


class TransferDevice(Closing):
    """An in-order queue that can allocate and copy, like a Vulkan transfer queue. `Device` adds kernels to it."""

    kind: str
    name: str
    #: Frees what the driver holds. It also runs at exit, before Python frees memory that work in flight may use.
    _finalizer: weakref.finalize[..., Any] | None = None

    def __init__(self) -> None:
        self.closed = False
        #: Those of the threads that are recording or being profiled.
        self._recorders = {thread: make(self) for thread, make in OBSERVERS.copy().items()}
        DEVICES.add(self)
        self._host_queue = HostQueue()
        #: The functions that raise what kernels have reported. Every wait ends by calling them.
        self._failure_checks: dict[Callable[[], None], None] = {}
        weakref.finalize(self, self._host_queue.stop)
        forks.in_child(self, type(self)._forked)

    def __repr__(self) -> str:
        return f"<{self.kind} device {self.name!r}>"

    @property
    def is_recording(self) -> bool:
        """Whether this thread is within `record`."""
        return isinstance(self._recorders.get(get_ident()), list)

    def allocate(self, nbytes: int) -> Buffer:
        """A buffer with undefined contents.

        An empty buffer can be bound like any other. The kernel then gets scratch memory of the least size that the
        device can bind, which no other buffer shares. On Vulkan that is one byte, so an array of any wider element
        has length 0.
        """
        return self._allocate(self._check_size(nbytes))

    def allocate_mapped(self, nbytes: int) -> Buffer | None:
        """A buffer in host memory that kernels use in place, or None if the device has no such memory.

        The host may use `buffer.host` only while no pending work uses the buffer. It must keep no slice of that view
        after the buffer or the device is gone. Nothing needs flushing.
        """
        return self._allocate_mapped(self._check_size(nbytes))

    def constant(self, data: bytes) -> Buffer:
        """A new buffer with these contents, which kernels only read. Unlike `write`, this works within `record`."""
        buffer = self.allocate(len(data))
        self._write(buffer, memoryview(data), 0)
        buffer.read_only = True
        return buffer

    def write(self, buffer: Buffer, data: HostData, offset: int = 0) -> None:
        """Copy host data into a buffer. The caller may change `data` as soon as this returns."""
        if self._recorders:
            self._check_immediate("write host data")
        view = _bytes_of(data)
        offset = self._check_range(_writable(buffer), offset, len(view))
        if len(view):
            if watchers:
                notify("write", buffer, offset, len(view))
            if self._host_queue.tasks:
                self._host_queue.wait()
            self._write(buffer, view, offset)
            if buffer.shadow is not None:
                buffer.shadow = bytes(view) if not offset and len(view) <= _SHADOW_BYTES else b""

    def read(self, buffer: Buffer, out: HostData, offset: int = 0) -> None:
        """Fill `out` from a buffer, once earlier work is done."""
        self.fetch(buffer, out, offset)
        if self._failure_checks:
            self.raise_failures()

    def fetch(self, buffer: Buffer, out: HostData, offset: int = 0) -> None:
        """Fill `out` from a buffer, once earlier work is done. Unlike `read`, it raises no failed check."""
        self._check_immediate("read into host data")
        view = _bytes_of(out)
        offset = self._check_range(buffer, offset, len(view))
        if len(view):
            if view.readonly:
                raise ValueError("cannot read into read-only host data")
            self._host_queue.wait()
            self._read(buffer, view, offset)

    def copy(self, source: Buffer, source_offset: int, target: Buffer, target_offset: int, nbytes: int) -> None:
        """Copy between two ranges on the device, which must not overlap."""
        nbytes = operator.index(nbytes)
        source_offset = self._check_range(source, source_offset, nbytes)
        target_offset = self._check_range(_writable(target), target_offset, nbytes)
        _check_disjoint(source, source_offset, target, target_offset, nbytes)
        if nbytes:
            if watchers:
                notify("copy", source, source_offset, target, target_offset, nbytes)
            target.shadow = None
            self._issue("copy", (source, source_offset, target, target_offset, nbytes))

    def copy_during(self, source: Buffer, target: Buffer, offset: int, work: Callable[[], object]) -> None:
        """Copy a whole buffer to an offset in another, concurrently with what `work` issues if the device can.

        The copy comes after earlier work and before later work. `work` must not use the target or write the source.
        """
        self._check_immediate("copy beside other work")
        self._check_owner(source.device, "buffer")
        offset = self._check_range(_writable(target), offset, source.nbytes)
        _check_disjoint(source, 0, target, offset, source.nbytes)
        if source.nbytes:
            notify("copy", source, 0, target, offset, source.nbytes)
            target.shadow = None
            self._host_queue.wait()
            self._copy_during(source, target, offset, source.nbytes, work)
        else:
            work()

    def free_bytes(self) -> int | None:
        """About how much more can be allocated, by the driver's count where there is one, or None if unknown."""
        self._check_open()
        return self._free_bytes()

    def clear(self, buffer: Buffer) -> None:
        """Set every byte to zero."""
        self._check_owner(_writable(buffer).device, "buffer")
        if buffer.nbytes:
            if watchers:
                notify("write", buffer, 0, buffer.nbytes)
            buffer.shadow = buffer.shadow and b""
            self._issue("clear", (buffer,))

    def synchronize(self) -> None:
        """Wait until all work issued so far is done, and raise the error of any kernel that failed a check."""
        self.drain()
        if self._failure_checks:
            self.raise_failures()

    def drain(self) -> None:
        """Wait until all work issued so far is done. Unlike `synchronize`, it raises no failed check."""
        self._check_immediate("synchronize")
        self._host_queue.wait()
        self._synchronize()

    def raise_failures(self) -> None:
        """Raise the error of a kernel that has failed a check, once only. Every wait ends with this call."""
        for check in list(self._failure_checks):
            check()

    def print_output(self) -> None:
        """Print what kernels have printed since the last call."""

    def fence(self) -> Fence:
        """Start all work issued so far, and return a fence that tells when it is done."""
        self._check_immediate("make a fence")
        if self._host_queue.tasks:
            self._host_queue.add(self._synchronize)
            return self._host_queue.fence()
        self._host_queue.raise_failure()
        return self._fence()

    def close(self) -> None:
        """Finish all work and free everything. Closing twice is harmless; any other use raises DeviceError."""
        if not self.closed:
            with suppress(DeviceError):
                self._host_queue.wait()
                self.print_output()
            self.closed = True
            self._host_queue.close()
            self._close()

    # Buffers and pipelines are `Any` in the methods that subclasses implement, so that they can name their own classes.

    @abstractmethod
    def _allocate(self, nbytes: int) -> Buffer: ...

    @abstractmethod
    def _write(self, buffer: Any, data: memoryview, offset: int) -> None: ...

    @abstractmethod
    def _read(self, buffer: Any, out: memoryview, offset: int) -> None: ...

    @abstractmethod
    def _copy(self, source: Any, source_offset: int, target: Any, target_offset: int, nbytes: int) -> None: ...

    def _allocate_mapped(self, nbytes: int) -> Buffer | None:
        return None

    def _copy_during(self, source: Any, target: Any, offset: int, nbytes: int, work: Callable[[], object]) -> None:
        self._copy(source, 0, target, offset, nbytes)
        work()

    def _free_bytes(self) -> int | None:
        return None

    def _clear(self, buffer: Any) -> None:
        self._write(buffer, memoryview(bytes(buffer.nbytes)), 0)

    def _synchronize(self) -> None:
        """Nothing, for a device that finishes each operation before it returns."""

    def _fence(self) -> Fence:
        self._synchronize()
        return Fence()

    def _close(self) -> None:
        if self._finalizer:
            self._finalizer()

    def _forked(self) -> None:
        """In a forked child, refuse all use, and leave what the driver holds to the parent."""
        self.closed = self._host_queue.abandoned = True
        if self._finalizer:
            self._finalizer.detach()

    def _issue(self, name: str, args: tuple[Any, ...]) -> None:
        """Record a command, queue it behind pending host tasks, or run it now."""
        commands = self._recorders.get(get_ident())
        if commands is not None:
            commands.append((name, args))
        elif self._host_queue.must_wait() if self._host_queue.tasks else name == "host_task":
            self._host_queue.add(partial(getattr(self, "_" + name), *args))
        else:
            getattr(self, "_" + name)(*args)

    def _check_open(self) -> None:
        if self.closed:
            raise DeviceError(FORKED if self._host_queue.abandoned else "the device is closed")

    def _check_immediate(self, action: str) -> None:
        self._check_open()
        if self.is_recording:
            raise DeviceError(f"cannot {action} while recording: only dispatches, copies and clears can be recorded")

    def _check_owner(self, owner: TransferDevice, noun: str) -> None:
        self._check_open()
        if owner is not self:
            raise ValueError(f"the {noun} belongs to another device")

    def _check_size(self, nbytes: int) -> int:
        self._check_open()
        nbytes = operator.index(nbytes)
        if nbytes < 0:
            raise ValueError(f"cannot allocate {nbytes} bytes")
        return nbytes

    def _check_range(self, buffer: Buffer, offset: int, nbytes: int) -> int:
        if self.closed or buffer.device is not self:
            self._check_owner(buffer.device, "buffer")
        offset = operator.index(offset)
        if offset < 0 or nbytes < 0 or offset + nbytes > buffer.nbytes:
            raise ValueError(f"{nbytes} bytes at offset {offset} do not fit in a buffer of {buffer.nbytes} bytes")
        return offset


@contextmanager
def on_behalf_of(thread: int, devices: Iterable[TransferDevice]) -> Iterator[None]:
    """If another thread is being profiled, let its profile have what this thread issues to these devices."""
    make = OBSERVERS.get(thread)
    recorders = {device: make(device) for device in devices} if make else {}
    try:
        for device, recorder in recorders.items():
            device._recorders[get_ident()] = recorder
        yield
    finally:
        for device in recorders:
            device._recorders.pop(get_ident(), None)


@contextmanager
def unrecorded(devices: Iterable[TransferDevice]) -> Iterator[None]:
    """Let these devices run what this thread issues, even if it is recording."""
    recorders = {device: device._recorders[get_ident()] for device in devices if device.is_recording}
    try:
        for device in recorders:
            del device._recorders[get_ident()]
        yield
    finally:
        for device, recorder in recorders.items():
            device._recorders[get_ident()] = recorder


def round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def _check_disjoint(source: Buffer, source_offset: int, target: Buffer, target_offset: int, nbytes: int) -> None:
    distance = source.address + source_offset - target.address - target_offset
    if (source is target or source.address) and abs(distance) < nbytes:
        raise ValueError("the source and the target of a copy overlap")


def _writable(buffer: Buffer) -> Buffer:
    if buffer.read_only:
        raise ValueError("the array is read-only")
    return buffer


def _bytes_of(data: HostData) -> memoryview:
    view = memoryview(data)
    if not view.nbytes:
        # A view with a zero in its shape cannot be cast.
        return memoryview(b"")
    if not view.c_contiguous:
        raise ValueError("host data must be C-contiguous")
    return view.cast("B")
