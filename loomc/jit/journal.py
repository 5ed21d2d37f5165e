"""What a tape has seen: its launches and copies in order, and the contents that those launches read."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from threading import get_ident
from typing import Any, NamedTuple, cast

from loomc.jit import pending, scalars
from loomc.jit.adjoints import Adjoints, Floats, adjoints_of, floats_among, snapshot
from loomc.jit.arrays import Device, DeviceArray
from loomc.jit.kernel import Kernel
from loomc.jit.layouts import Mismatch
from loomc.jit.scalars import TapeScalar
from loomc.runtime.device import Buffer, Triple
from loomc.runtime.device import Device as Backend

_PAUSE = "or do it under `with tape.paused():` if no gradient is to pass through it"


@dataclass
class Version:
    """A buffer's contents between two writes. They are in the buffer itself until the second one."""

    contents: Buffer


class Launch(NamedTuple):
    adjoints: Adjoints
    buffers: list[Buffer]
    versions: dict[int, Version]
    immediates: bytes
    grid: Triple
    #: For each `TapeScalar`: the position of its buffer, its offset and its type there, and itself.
    scalars: list[tuple[int, int, str, TapeScalar]]
    #: The file and the line that made the launch.
    caller: str

    @property
    def read(self) -> list[Buffer]:
        return [self.buffers[at] for at in self.adjoints.reads]

    @property
    def written(self) -> list[Buffer]:
        return [self.buffers[at] for at in self.adjoints.writes]


class Copy(NamedTuple):
    """Without a source, it stands for constants, such as those that the host writes."""

    source: Buffer | None
    source_offset: int
    target: Buffer
    target_offset: int
    nbytes: int

    @property
    def read(self) -> list[Buffer]:
        return [self.source] if self.source else []

    @property
    def written(self) -> list[Buffer]:
        return [self.target]


class Journal:
    """The watcher of `runtime.watchers`. Once it is closed, it only keeps what its launches have read."""

    def __init__(self) -> None:
        self.entries: list[Launch | Copy] = []
        #: For each buffer, whether the tape read it before it wrote it.
        self.is_input: dict[Buffer, bool] = {}
        #: The floats that each buffer has been taken to hold, by one launch or another.
        self.formats: dict[Buffer, set[Floats]] = {}
        #: The thread whose work it records, until it is closed.
        self.thread: int | None = get_ident()
        self.is_paused = False
        #: For each device, the graph that was being recorded when the tape first used that device, if any.
        self.graphs: dict[Backend, object] = {}
        #: The buffers that have been written since it was closed.
        self.changed: set[Buffer] = set()
        #: What it left in the buffers that a graph, a loom or another library may have written since.
        self.left: dict[Buffer, Version] = {}
        self._versions: dict[Buffer, Version] = {}
        self._bypassed: set[Buffer] = set()

    @property
    def is_recording(self) -> bool:
        return self.thread == pending.author() and not self.is_paused

    def is_in_step(self, device: Backend) -> bool:
        """Whether this thread's work goes where the tape's has gone: to the device, or to the same graph."""
        graph = graph_of(device)
        return self.graphs.get(device, graph) is graph

    def obstacle(self, buffer: Buffer) -> str:
        """Why a buffer that the tape has computed cannot have a gradient, or ""."""
        if buffer in self._bypassed:
            return "it was fused into a later operation: make it with .copy(), which stores it"
        was_read = False
        for each in self.entries:
            was_read = was_read or buffer in each.read
            if was_read and buffer in each.written:
                return "the tape computed it, used it and then changed it: keep each value in an array of its own"
        return ""

    # Events

    def launch(
        self, kernel: Kernel, args: Sequence[Any], immediates: bytes, grid: Triple, device: Device
    ) -> Callable[[], object]:
        """What this returns is to be called once the launch has been made."""
        backend, pairs = device._backend, list(zip(kernel._buffers, args, strict=False))
        if not self.is_recording:
            self.dispatch(kernel.name, [x._buffer for own, x in pairs if own.binding.written and _is_array(x)])
            return lambda: None
        adjoints, buffers = adjoints_of(kernel, backend), list[Buffer]()
        self._join(backend)
        for parameter, arg in pairs:
            try:
                if isinstance(arg, DeviceArray):
                    buffers.append(arg._buffer)
                    continue
                if parameter.binding.written:
                    raise Mismatch(TypeError, "is written under a tape, so it must be a device array")
                if not backend.is_recording:
                    buffers.append(parameter.stage(scalars.plain(arg)).upload(backend, parameter.binding.uniform))
            except Mismatch as problem:
                raise kernel._error(parameter.name, problem) from None
        if len(buffers) < len(pairs) or any(each.device is not backend for each in buffers):
            # The launch itself will refuse these.
            return lambda: None
        found = [*_scalars_of(kernel, args)]
        versions = {at: self._read(buffers[at]) for at in adjoints.reads}
        for at in adjoints.writes:
            self._overwrite(buffers[at], f"argument '{pairs[at][0].name}' of {kernel.name}")

        def commit() -> None:
            for each in filter(_is_array, args[: len(pairs)]):
                self.formats.setdefault(each._buffer, set())
            for at in (*adjoints.reads, *adjoints.writes):
                if _is_array(arg := args[at]):
                    self.is_input.setdefault(buffers[at], at in adjoints.reads)
                    formats = self.formats[buffers[at]]
                    formats.update([adjoints.floats[at], floats_among([arg.dtype]) or adjoints.floats[at]])
            if all(grid):
                self.entries.append(Launch(adjoints, buffers, versions, immediates, grid, found, _caller()))

        return commit

    def copy(self, source: Buffer, source_offset: int, target: Buffer, target_offset: int, nbytes: int) -> None:
        if not self.is_recording:
            self.write(target, target_offset, nbytes)
            return
        self._join(cast(Backend, target.device))
        self._overwrite(target, "the target of a copy")
        self.is_input.setdefault(source, True)
        self.is_input.setdefault(target, False)
        self.entries.append(Copy(source, source_offset, target, target_offset, nbytes))

    def write(self, buffer: Buffer, offset: int, nbytes: int) -> None:
        if buffer in self.is_input and self.is_in_step(cast(Backend, buffer.device)):
            self._preserve(buffer)
            if self.thread is None:
                self.changed.add(buffer)
            else:
                self.entries.append(Copy(None, 0, buffer, offset, nbytes))

    def dispatch(self, name: str, written: Sequence[Buffer]) -> None:
        """A kernel is about to run that the tape does not record."""
        if self.is_recording:
            raise RuntimeError(f"a tape cannot follow {name} on a loom or in a session: launch it plainly, {_PAUSE}")
        for buffer in written:
            if buffer in self.is_input and self.is_in_step(cast(Backend, buffer.device)):
                if self.thread is not None:
                    raise RuntimeError(f"{name} is not being recorded, so it cannot write an array that is on the tape")
                self._preserve(buffer)
                self.changed.add(buffer)

    def replay(self, device: Backend) -> None:
        if self.thread == get_ident():
            raise RuntimeError("a graph cannot be replayed under a tape: call the function that it was recorded from")
        for buffer in {*self._versions, *self.is_input} if self.is_in_step(device) else ():
            if buffer.device is device:
                self._lose_sight_of(buffer)

    def capture(self) -> None:
        if self.thread == get_ident():
            raise RuntimeError("a graph cannot be recorded under a tape, nor a kernel tuned: do that before the tape")

    def share(self, buffer: Buffer) -> None:
        """Others may write the buffer unseen from now on."""
        if self.thread is not None and buffer in self.is_input:
            raise RuntimeError("an array that is on an open tape cannot be shared with a loom or another library")
        self._lose_sight_of(buffer)

    def bypass(self, buffer: Buffer) -> None:
        """Some kernel computes the buffer's elements for itself, and so passes no gradient through it."""
        if self.is_recording:
            self._bypassed.add(buffer)

    def read(self, array: DeviceArray) -> None:
        if self.is_recording and array.dtype.kind not in "iub":
            problem = "floats that are read to the host under a tape would lose their gradient"
            raise RuntimeError(f"{problem}: keep them in a device array, {_PAUSE}")

    # Versions

    def _join(self, device: Backend) -> None:
        self.graphs.setdefault(device, graph_of(device))

    def _read(self, buffer: Buffer) -> Version:
        found = self._versions.get(buffer) or self._versions.setdefault(buffer, Version(buffer))
        if _is_shared(buffer):
            self._preserve(buffer)
        return found

    def _overwrite(self, buffer: Buffer, what: str) -> None:
        if _is_shared(buffer):
            raise TypeError(f"{what} is written under a tape, so it cannot be shared with a loom or another library")
        self._preserve(buffer)

    def _lose_sight_of(self, buffer: Buffer) -> None:
        if self.thread is None and buffer in self.is_input and buffer not in self.left:
            self.left[buffer] = self._versions.setdefault(buffer, Version(buffer))
        self._preserve(buffer)

    def _preserve(self, buffer: Buffer) -> None:
        if version := self._versions.pop(buffer, None):
            version.contents = snapshot(cast(Backend, buffer.device), buffer)


def graph_of(device: Backend) -> object:
    return device._recorders[get_ident()] if device.is_recording else None


def _scalars_of(kernel: Kernel, args: Sequence[Any]) -> Iterator[tuple[int, int, str, TapeScalar]]:
    for at, parameter in enumerate(kernel._buffers):
        yield from ((at, *each) for each in scalars.find(parameter.layout, args[at]))
    for member, value in zip(kernel._scalars, args[kernel._count :], strict=True):
        if len(kernel._scalars) == 1 and kernel._is_whole(value) and list(value) == [member["name"]]:
            value = value[member["name"]]
        yield from ((kernel._count, *each) for each in scalars.find(member["layout"], value, member["offset"]))


def _is_shared(buffer: Buffer) -> bool:
    return buffer.is_borrowed or pending.any_exposed([buffer])


def _is_array(value: object) -> bool:
    return isinstance(value, DeviceArray)


def _caller() -> str:
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("loomc.", "contextlib")):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"
