"""The interface of every device, with the checks and defaults that they share."""

from __future__ import annotations

import operator
import struct
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from threading import get_ident
from time import perf_counter
from typing import Any, NamedTuple, Self

from loomc.runtime.backlog import Backlog, Mark
from loomc.runtime.errors import FORKED, DeviceError
from loomc.runtime.failures import Status
from loomc.support import forks

Triple = tuple[int, int, int]

#: A C-contiguous object with the buffer protocol, which has no static type before Python 3.12.
HostData = Any

#: The counts of workgroups, as an indirect dispatch reads them.
GRID = struct.Struct("<3I")


class Cover(tuple[int, int, int]):
    """The counts of the workgroups that cover some `threads`, of which a kernel may run no more than those."""

    threads: Triple


class Binding(NamedTuple):
    name: str
    group: int
    binding: int
    uniform: bool
    written: bool


class Signature(NamedTuple):
    """What a device must know of a kernel beside its code."""

    entry: str
    workgroup_size: Triple
    workgroup_bytes: int
    bindings: tuple[Binding, ...]
    #: The size of the push constants.
    immediate_bytes: int
    features: frozenset[str]
    #: Whether results depend on float operations staying unfused and in order.
    exact: bool = False

    @classmethod
    def reflected(cls, entry: Mapping[str, Any], features: Sequence[str]) -> Signature:
        """For one of the entry points in a reflection."""
        x, y, z = map(operator.index, entry["workgroup_size"])
        return cls(
            entry["name"],
            (x, y, z),
            entry["workgroup_bytes"],
            tuple(
                Binding(each["name"], each["group"], each["binding"], each["space"] == "uniform", each["written"])
                for each in entry["bindings"]
            ),
            -(-entry["immediates"]["layout"]["size"] // 4) * 4 if entry["immediates"] else 0,
            frozenset(features),
            entry["exact"],
        )


class Limits(NamedTuple):
    max_groups: Triple
    max_workgroup_size: Triple
    max_invocations: int
    workgroup_bytes: int
    #: The largest buffer that can be bound as storage, and as a uniform.
    storage_bytes: int
    uniform_bytes: int
    immediate_bytes: int
    storage_bindings: int
    uniform_bindings: int
    groups_bound: int
    #: These two are 0 where the device does not tell.
    subgroup_size: int
    memory_bytes: int
    #: The iterations that all of a subgroup's loops have between them before the driver ends them, or 0 for any number.
    loop_iterations: int = 0


class Chip(NamedTuple):
    """What compiles and runs a kernel, where it reaches the driver as it is."""

    #: These two are PCI numbers, but a CUDA device gives its compute capability as `device`: 90 for 9.0.
    vendor: int = 0
    device: int = 0
    driver: str = ""


class Buffer:
    """Device memory. It is freed once it is unreachable and the work that uses it is done."""

    #: On a device that makes shortcuts, it is equal for two buffers only if they are the same bytes of memory.
    key = 0
    #: Its bytes as the host sees them, if `allocate_mapped` made it.
    host: memoryview | None = None
    #: Where it starts, on a device that can share memory with other libraries. Two such buffers may overlap.
    address = 0
    #: Whether it is the memory of a library that allows no change to it.
    read_only = False

    def __init__(self, device: Device, nbytes: int) -> None:
        self.device = device
        self.nbytes = nbytes


class Pipeline:
    """A kernel that is ready to dispatch."""

    def __init__(self, device: Device, signature: Signature) -> None:
        self.device = device
        self.signature = signature

    def statistics(self) -> dict[str, int]:
        """An invocation's "registers", and the "local_bytes" that it has in memory, where the driver tells."""
        return {}

    def command(self, name: str, buffers: tuple[Any, ...], *rest: Any) -> Command:
        """What a "dispatch" or a "dispatch_indirect" with these checked arguments comes to."""
        return name, (self, buffers, *rest)


class Fence:
    """A point in a device's queue. This one is for a device that finishes each operation before it returns."""

    def wait(self, timeout: float | None = None) -> bool:
        """Whether the work before it is done, after at most `timeout` seconds. 0 polls, and None has no limit."""
        return True


class _BacklogFence(Fence):
    def __init__(self, mark: Mark) -> None:
        self._mark = mark

    def wait(self, timeout: float | None = None) -> bool:
        return self._mark.wait(timeout)


#: Dispatches with these immediates and counts of workgroups, or does nothing and returns False.
Shortcut = Callable[[bytes, int, int, int], bool]

#: "dispatch", "dispatch_indirect", "copy" or "clear", and the checked arguments of that method; or "steer", and a
#: function that issues work and reads its results to decide what to issue next.
Command = tuple[str, tuple[Any, ...]]


class Recording:
    """Commands to replay. It keeps their buffers and pipelines alive."""

    def __init__(self, device: Device, commands: Iterable[Command]) -> None:
        self.device = device
        self.commands = commands


class _Steered(Recording):
    """One that needs the host between its commands, so that they are issued afresh each time."""


class Description(NamedTuple):
    """A device that `open_device(kind, number)` would open."""

    kind: str
    number: int
    name: str
    is_gpu: bool
    driver: str


class Device(ABC):
    """One in-order queue of work: every operation sees the effects of all earlier ones.

    Any thread may call any method. A subclass sets the five attributes and implements the abstract methods, which
    get checked arguments, flat byte views, and never an empty transfer or an empty grid.
    """

    kind: str
    name: str
    is_gpu: bool
    features: frozenset[str]
    limits: Limits
    chip = Chip()
    #: Whether `_stamps` gives any.
    _has_clock = False
    #: Whether its memory is the host's, as that of an integrated GPU or a CPU is.
    shares_memory = False
    #: Whether the user lets its kernels compute on pairs of f32, should it lack f64.
    allows_df64 = False
    #: Whether any of its pipelines has a `command` of its own.
    _has_closures = False

    def __init__(self) -> None:
        self.closed = False
        self._recorders: dict[int, list[Command]] = {}
        self._backlog = Backlog()
        self._status: Status | None = None
        self._spare_statuses: list[Status] = []
        #: Where kernels may have reported a failure.
        self._watched: dict[Status, None] = {}
        weakref.finalize(self, self._backlog.stop)
        forks.in_child(self, type(self)._forked)

    def __repr__(self) -> str:
        return f"<{self.kind} device {self.name!r}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def is_recording(self) -> bool:
        """Whether this thread is within `record`."""
        return get_ident() in self._recorders

    def allocate(self, nbytes: int) -> Buffer:
        """A buffer with undefined contents.

        An empty buffer can be bound like any other. The kernel then gets scratch memory of the least size that the
        device can bind, which no other buffer shares. On Vulkan that is one byte, so an array of any wider element
        has length 0.
        """
        return self._allocate(self._check_size(nbytes))

    def allocate_mapped(self, nbytes: int) -> Buffer | None:
        """A buffer in host memory, which kernels use where it is; or None if the device has no such thing.

        The host uses `buffer.host` only while no work that uses the buffer is pending, and keeps no slice of it
        beyond the life of the buffer or the device. Nothing needs flushing.
        """
        return self._allocate_mapped(self._check_size(nbytes))

    def constant(self, data: bytes) -> Buffer:
        """A new buffer with these contents, which kernels only read. Unlike `write`, this works within `record`."""
        buffer = self.allocate(len(data))
        self._write(buffer, memoryview(data), 0)
        buffer.read_only = True
        return buffer

    def status(self) -> Status:
        """Where its kernels report a failed check, unless a launch has a place of its own."""
        if self._status is None:
            status = Status(self)
            status.watch()
            self._status = status
        return self._status

    def raise_failures(self) -> None:
        """Raise, once, the error of a kernel that is known by now to have failed a check. Every wait ends with this."""
        for status in list(self._watched):
            status.check()

    def write(self, buffer: Buffer, data: HostData, offset: int = 0) -> None:
        """Copy host data into a buffer. The caller may change `data` as soon as this returns."""
        if self._recorders:
            self._check_immediate("write host data")
        view = _bytes_of(data)
        offset = self._check_range(_writable(buffer), offset, len(view))
        if len(view):
            if self._backlog.jobs:
                self._backlog.wait()
            self._write(buffer, view, offset)

    def read(self, buffer: Buffer, out: HostData, offset: int = 0) -> None:
        """Fill `out` from a buffer, once earlier work is done."""
        self.fetch(buffer, out, offset)
        if self._watched:
            self.raise_failures()

    def fetch(self, buffer: Buffer, out: HostData, offset: int = 0) -> None:
        """Like `read`, but it leaves a kernel's failure for the next wait."""
        self._check_immediate("read into host data")
        view = _bytes_of(out)
        offset = self._check_range(buffer, offset, len(view))
        if len(view):
            if view.readonly:
                raise ValueError("cannot read into read-only host data")
            self._backlog.wait()
            self._read(buffer, view, offset)

    def copy(self, source: Buffer, source_offset: int, target: Buffer, target_offset: int, nbytes: int) -> None:
        nbytes = operator.index(nbytes)
        source_offset = self._check_range(source, source_offset, nbytes)
        target_offset = self._check_range(_writable(target), target_offset, nbytes)
        _check_apart(source, source_offset, target, target_offset, nbytes)
        if nbytes:
            self._issue("copy", (source, source_offset, target, target_offset, nbytes))

    def copy_during(self, source: Buffer, target: Buffer, offset: int, work: Callable[[], object]) -> None:
        """Copy a whole buffer to an offset in another, beside what `work` issues if the device can.

        The copy comes after earlier work and before later work. `work` must not use the target or write the source.
        """
        self._check_immediate("copy beside other work")
        self._check_owner(source, "buffer")
        offset = self._check_range(_writable(target), offset, source.nbytes)
        _check_apart(source, 0, target, offset, source.nbytes)
        if source.nbytes:
            self._backlog.wait()
            self._copy_during(source, target, offset, source.nbytes, work)
        else:
            work()

    def free_bytes(self) -> int | None:
        """About how much more can be allocated, by the driver's count where there is one, or None if unknown."""
        self._check_open()
        return self._free_bytes()

    def clear(self, buffer: Buffer) -> None:
        """Set every byte to zero."""
        self._check_owner(_writable(buffer), "buffer")
        if buffer.nbytes:
            self._issue("clear", (buffer,))

    def load(self, code: bytes, signature: Signature) -> Pipeline:
        self.check(signature)
        return self._load(code, signature)

    def check(self, signature: Signature) -> None:
        """Raise DeviceError, naming the feature or the limit, if this device cannot run such a kernel."""
        self._check_open()
        kernel, limits, bindings = f"kernel '{signature.entry}'", self.limits, signature.bindings
        if len({(each.group, each.binding) for each in bindings}) < len(bindings):
            raise ValueError(f"{kernel} lists a binding twice")
        if missing := signature.features - self.features:
            raise DeviceError(f"{kernel} needs {', '.join(sorted(missing))}, which {self.name} lacks")
        x, y, z = signature.workgroup_size
        uniforms = sum(each.uniform for each in bindings)
        for name, needed, limit in (
            ("max_workgroup_size[0]", x, limits.max_workgroup_size[0]),
            ("max_workgroup_size[1]", y, limits.max_workgroup_size[1]),
            ("max_workgroup_size[2]", z, limits.max_workgroup_size[2]),
            ("max_invocations", x * y * z, limits.max_invocations),
            ("workgroup_bytes", signature.workgroup_bytes, limits.workgroup_bytes),
            ("immediate_bytes", signature.immediate_bytes, limits.immediate_bytes),
            ("storage_bindings", len(bindings) - uniforms, limits.storage_bindings),
            ("uniform_bindings", uniforms, limits.uniform_bindings),
            ("groups_bound", max((each.group + 1 for each in bindings), default=0), limits.groups_bound),
        ):
            if needed > limit:
                raise DeviceError(f"{kernel} needs {name} of {needed}, but {self.name} allows {limit}")

    def dispatch(self, pipeline: Pipeline, buffers: Sequence[Buffer], immediates: bytes, groups: Triple) -> None:
        """Start a grid of workgroups without waiting for it. `buffers` follow the order of the signature."""
        self.check_buffers(pipeline, buffers)
        check_immediates(pipeline, immediates)
        if grid := self.check_grid(groups):
            self._issue(*pipeline.command("dispatch", tuple(buffers), bytes(immediates), grid))

    def dispatch_indirect(
        self, pipeline: Pipeline, buffers: Sequence[Buffer], immediates: bytes, grid: Buffer, offset: int
    ) -> None:
        """Dispatch the three u32 counts that `grid` holds at `offset` once earlier work is done.

        The host never sees them, so whoever writes them must keep to `limits.max_groups`.
        """
        self.check_buffers(pipeline, buffers)
        check_immediates(pipeline, immediates)
        offset = self._check_range(grid, offset, GRID.size)
        if offset % 4:
            raise ValueError(f"the counts of an indirect dispatch must start at a multiple of 4 bytes, not {offset}")
        self._issue(*pipeline.command("dispatch_indirect", tuple(buffers), bytes(immediates), grid, offset))

    def check_grid(self, groups: Sequence[int]) -> Triple | None:
        """The three counts if they can be dispatched, or None if the grid is empty."""
        x, y, z = map(operator.index, groups)
        most = self.limits.max_groups
        if x < 0 or y < 0 or z < 0:
            raise ValueError(f"cannot dispatch {(x, y, z)} workgroups")
        if not (x and y and z):
            return None
        if x > most[0] or y > most[1] or z > most[2]:
            raise DeviceError(f"the grid needs max_groups of {(x, y, z)}, but {self.name} allows {most}")
        return groups if type(groups) is Cover else (x, y, z)

    def shortcut(self, pipeline: Pipeline, buffers: Sequence[Buffer]) -> Shortcut | None:
        """A quicker `dispatch` for buffers with the keys of these, if the device has one.

        It keeps no buffer alive, so the caller must hold such buffers while it calls it. Where it declines, as it
        does for anything wrong or unusual, call `dispatch` and ask for a new one.
        """
        self.check_buffers(pipeline, buffers)
        name, args = pipeline.command("dispatch", tuple(buffers))
        return self._shortcut(*args) if name == "dispatch" else None

    def synchronize(self) -> None:
        """Wait until all work issued so far is done."""
        self.drain()
        if self._watched:
            self.raise_failures()

    def drain(self) -> None:
        """Like `synchronize`, but it leaves a kernel's failure for the next wait."""
        self._check_immediate("synchronize")
        self._backlog.wait()
        self._synchronize()

    def fence(self) -> Fence:
        """Start all work issued so far, and give what tells when that is done."""
        self._check_immediate("make a fence")
        if self._backlog.jobs:
            self._backlog.add(self._synchronize)
            return _BacklogFence(self._backlog.mark())
        self._backlog.raise_failure()
        return self._fence()

    def stamps(self, work: Callable[[], object]) -> tuple[int, int] | None:
        """Wait for what `work` issues, and give its start and end in nanoseconds, if the device has a clock."""
        self._check_immediate("time work")

        def issue() -> None:
            work()
            self._backlog.wait()

        self._backlog.wait()
        stamps = self._stamps(issue)
        self.raise_failures()
        return stamps

    def time(self, work: Callable[[], object]) -> float:
        """The seconds from the start to the end of what `work` issues, by the device's clock if it has one."""
        self._check_immediate("time work")
        if not self._has_clock:
            self.synchronize()
        start = perf_counter()
        stamps = self.stamps(work)
        return (stamps[1] - stamps[0]) * 1e-9 if stamps else perf_counter() - start

    def record(self, work: Callable[[], object]) -> Recording:
        """Keep, and do not run, the dispatches, copies, clears and replays that `work` issues on this thread."""
        self._check_immediate("start another recording")
        commands: list[Command] = []
        thread = get_ident()
        try:
            self._recorders[thread] = commands
            work()
        finally:
            self._recorders.pop(thread, None)
        return self._keep(commands)

    def assemble(self, commands: Iterable[Command]) -> Recording:
        """A quicker `record`, for a caller that has checked the commands and can give them again unchanged."""
        self._check_open()
        if not self._has_closures:
            return self._record(commands)
        return self._keep(
            [
                args[0].command(name, *args[1:]) if isinstance(args[0], Pipeline) else (name, args)
                for name, args in commands
            ]
        )

    def replay(self, recording: Recording) -> None:
        """Start the recorded commands, on the buffers' present contents, without waiting for them."""
        self._check_owner(recording, "recording")
        outer = self._recorders.get(get_ident())
        if outer is not None:
            outer.extend(recording.commands)
        elif isinstance(recording, _Steered):
            self._backlog.add(partial(Device._replay, self, recording))
        else:
            self._issue("replay", (recording,))

    def close(self) -> None:
        """Finish all work and free everything. Closing twice is harmless; any other use raises DeviceError."""
        if not self.closed:
            with suppress(DeviceError):
                self._backlog.wait()
            self.closed = True
            self._backlog.close()
            self._close()

    @abstractmethod
    def _allocate(self, nbytes: int) -> Buffer: ...

    # Buffers and pipelines are `Any` below so that a subclass can name its own classes, which are all it is given.

    @abstractmethod
    def _write(self, buffer: Any, data: memoryview, offset: int) -> None: ...

    @abstractmethod
    def _read(self, buffer: Any, out: memoryview, offset: int) -> None: ...

    @abstractmethod
    def _copy(self, source: Any, source_offset: int, target: Any, target_offset: int, nbytes: int) -> None: ...

    @abstractmethod
    def _load(self, code: bytes, signature: Signature) -> Pipeline: ...

    @abstractmethod
    def _dispatch(self, pipeline: Any, buffers: Sequence[Any], immediates: bytes, groups: Triple) -> None: ...

    def _allocate_mapped(self, nbytes: int) -> Buffer | None:
        return None

    def _copy_during(self, source: Any, target: Any, offset: int, nbytes: int, work: Callable[[], object]) -> None:
        self._copy(source, 0, target, offset, nbytes)
        work()

    def _free_bytes(self) -> int | None:
        return None

    def _dispatch_indirect(
        self, pipeline: Any, buffers: Sequence[Any], immediates: bytes, grid: Any, offset: int
    ) -> None:
        counts = bytearray(GRID.size)
        self._read(grid, memoryview(counts), offset)
        if groups := self.check_grid(GRID.unpack(counts)):
            self._dispatch(pipeline, buffers, immediates, groups)

    def _shortcut(self, pipeline: Any, buffers: Sequence[Any]) -> Shortcut | None:
        return None

    def _clear(self, buffer: Any) -> None:
        self._write(buffer, memoryview(bytes(buffer.nbytes)), 0)

    def _synchronize(self) -> None:  # noqa: B027
        """Nothing, for a device that finishes each operation before it returns."""

    def _fence(self) -> Fence:
        self._synchronize()
        return Fence()

    def _stamps(self, work: Callable[[], object]) -> tuple[int, int] | None:
        work()
        self._synchronize()
        return None

    def _record(self, commands: Iterable[Command]) -> Recording:
        return Recording(self, commands)

    def _replay(self, recording: Any) -> None:
        for name, args in recording.commands:
            self._issue(name, args)

    def _close(self) -> None:  # noqa: B027
        """Nothing, for a device that holds only Python objects."""

    def _forked(self) -> None:
        """In a forked child, refuse all use, and leave what the driver holds to the parent."""
        self.closed = self._backlog.abandoned = True

    def _steer(self, job: Callable[[], object]) -> None:
        job()

    def _keep(self, commands: list[Command]) -> Recording:
        return _Steered(self, commands) if any(name == "steer" for name, _ in commands) else self._record(commands)

    def _issue(self, name: str, args: tuple[Any, ...]) -> None:
        commands = self._recorders.get(get_ident())
        if commands is not None:
            commands.append((name, args))
        elif self._backlog.is_ahead() if self._backlog.jobs else name == "steer":
            self._backlog.add(partial(getattr(self, "_" + name), *args))
        else:
            getattr(self, "_" + name)(*args)

    def _check_open(self) -> None:
        if self.closed:
            raise DeviceError(FORKED if self._backlog.abandoned else "the device is closed")

    def _check_immediate(self, action: str) -> None:
        self._check_open()
        if self.is_recording:
            raise DeviceError(f"cannot {action} while recording: only dispatches, copies and clears can be recorded")

    def _check_owner(self, thing: Buffer | Pipeline | Recording, noun: str) -> None:
        self._check_open()
        if thing.device is not self:
            raise ValueError(f"the {noun} belongs to another device")

    def check_buffers(self, pipeline: Pipeline, buffers: Sequence[Buffer]) -> None:
        self._check_owner(pipeline, "pipeline")
        signature, limits = pipeline.signature, self.limits
        if len(buffers) != len(signature.bindings):
            raise ValueError(f"kernel '{signature.entry}' takes {len(signature.bindings)} buffers, not {len(buffers)}")
        for binding, buffer in zip(signature.bindings, buffers, strict=True):
            if buffer.device is not self:
                raise ValueError(f"the buffer for '{binding.name}' belongs to another device")
            if binding.written and buffer.read_only:
                raise ValueError(f"'{binding.name}' is written by the kernel, but it is read-only")
            limit = limits.uniform_bytes if binding.uniform else limits.storage_bytes
            if buffer.nbytes > limit:
                name = "uniform_bytes" if binding.uniform else "storage_bytes"
                raise DeviceError(f"'{binding.name}' needs {name} of {buffer.nbytes}, but {self.name} allows {limit}")

    def _check_size(self, nbytes: int) -> int:
        self._check_open()
        nbytes = operator.index(nbytes)
        if nbytes < 0:
            raise ValueError(f"cannot allocate {nbytes} bytes")
        return nbytes

    def _check_range(self, buffer: Buffer, offset: int, nbytes: int) -> int:
        if self.closed or buffer.device is not self:
            self._check_owner(buffer, "buffer")
        offset = operator.index(offset)
        if offset < 0 or nbytes < 0 or offset + nbytes > buffer.nbytes:
            raise ValueError(f"{nbytes} bytes at offset {offset} do not fit in a buffer of {buffer.nbytes} bytes")
        return offset


def upload(device: Device, data: HostData, uniform: bool) -> Buffer:
    """A new buffer with some host data. A uniform may be read in whole 16-byte rows, so it gets room for them."""
    nbytes = _bytes_of(data).nbytes
    buffer = device.allocate(-(-nbytes // 16) * 16 if uniform else nbytes)
    device.write(buffer, data)
    return buffer


def check_immediates(pipeline: Pipeline, immediates: bytes) -> None:
    signature = pipeline.signature
    if len(immediates) != signature.immediate_bytes:
        raise ValueError(
            f"kernel '{signature.entry}' takes {signature.immediate_bytes} immediate bytes, not {len(immediates)}"
        )


def _check_apart(source: Buffer, source_offset: int, target: Buffer, target_offset: int, nbytes: int) -> None:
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
