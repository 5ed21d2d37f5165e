"""The device interface on CUDA."""

from __future__ import annotations

import time
import weakref
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from functools import cache, cached_property, partial
from itertools import groupby
from threading import get_ident
from typing import Any

import numpy as np

from loomc.runtime.device import Buffer, Device, Pipeline, Recording, Shortcut, Signature, Triple
from loomc.runtime.devices.cuda.adapter import FEATURES, Adapter
from loomc.runtime.devices.cuda.api import check, cu, elapsed_milliseconds, start
from loomc.runtime.devices.cuda.kernels import CudaPipeline, packed
from loomc.runtime.devices.cuda.memory import CudaBuffer, Memory
from loomc.runtime.devices.cuda.queue import Event, Queue
from loomc.runtime.devices.hazards import Footprint
from loomc.runtime.errors import FORKED, DeviceUnavailable
from loomc.runtime.transfers import Command
from loomc.runtime.waiting import Fence
from loomc.support import forks

#: The handles of the legacy default stream, with which the device's stream synchronizes implicitly.
_DEFAULT_STREAMS = (0, 1)


class CudaRecording(Recording):
    def __init__(self, device: Device, commands: Iterable[Command], queue: Queue) -> None:
        super().__init__(device, commands)
        #: Graphs, and between them the arguments of indirect dispatches, whose counts the host must read.
        self.steps: list[Any] = []
        weakref.finalize(self, _drop_all, queue, self.steps).atexit = False

    @cached_property
    def footprint(self) -> Footprint | None:
        return _footprint(self.commands)


class CudaDevice(Device):
    """Runs PTX or a cubin, whose parameters are each buffer's address and size, and then the scalars.

    `index` is CUDA's own number for a GPU.
    """

    kind = "cuda"
    backend = "ptx"
    is_gpu = True
    features = FEATURES
    overlaps = True
    _has_clock = True

    def __init__(self, index: int | None = None) -> None:
        super().__init__()
        self.ordinal, count = index or 0, start()
        if not 0 <= self.ordinal < count:
            raise DeviceUnavailable(f"there is no CUDA device {self.ordinal}: there are {count}")
        adapter = Adapter(self.ordinal)
        if problem := adapter.problem():
            raise DeviceUnavailable(problem)
        self.name, self.chip, self.limits = adapter.name, adapter.chip, adapter.limits()
        self.shares_memory = adapter.shares_memory
        queue = self._queue = Queue(adapter.handle)
        self._finalizer = weakref.finalize(self, queue.close)
        self._replaying, self._timing = forks.lock(), forks.lock()
        with queue:
            self._memory = Memory(queue, self.ordinal, self.limits.memory_bytes)
            #: The latest start event and its time. The elapsed time between two events is exact only if it is short.
            self._epoch = self._stamp(), time.monotonic_ns()

    @property
    def reserved_bytes(self) -> int:
        """The device memory held from the driver, whether or not buffers occupy it."""
        return self._memory.reserved

    @property
    def stream(self) -> int:
        """The number of its main stream, which all of its later work follows."""
        return int(self._queue.trunk)

    def borrow(self, address: int, nbytes: int, owner: object, read_only: bool) -> CudaBuffer:
        """A buffer over memory of this GPU. It keeps `owner` until the work that uses it is done."""
        with self._queue:
            self._queue.collect()
        buffer = CudaBuffer(self, nbytes, address, owner, self._queue.drop)
        buffer.is_borrowed = True
        buffer.read_only, buffer.key = read_only, -address if read_only else address
        return buffer

    def lend(self, buffer: CudaBuffer) -> None:
        """Let other streams use a buffer's memory for as long as the buffer lives."""
        self._check_owner(buffer.device, "buffer")
        self._memory.lend(buffer)

    def allocate_unpooled(self, nbytes: int) -> CudaBuffer:
        """A buffer as `cudaMalloc` makes one. Most MPI libraries cannot take the memory of a pool."""
        return self._memory.allocate_unpooled(self, self._check_size(nbytes))

    def current(self) -> AbstractContextManager[None]:
        """Within this, the GPU's context is current for another library, and the device must not be used."""
        return self._queue

    def precede(self, stream: int) -> None:
        """Make the later work of another stream wait for this device's work so far."""
        if stream not in _DEFAULT_STREAMS:
            with self._queue:
                self._queue.order(self._queue.stream(), cu.CUstream(stream))

    def follow(self, stream: int) -> None:
        """Make this device's later work wait for another stream's work so far."""
        if stream not in _DEFAULT_STREAMS:
            with self._queue:
                self._queue.order(cu.CUstream(stream), self._queue.stream())

    def fence_at(self, priority: int) -> Fence:
        return self.fence() if self._host_queue.tasks else self._queue.fence(priority)

    def _allocate(self, nbytes: int) -> Buffer:
        return self._memory.allocate(self, nbytes)

    def _allocate_mapped(self, nbytes: int) -> Buffer:
        return self._memory.allocate_mapped(self, nbytes)

    def _write(self, buffer: CudaBuffer, data: memoryview, offset: int) -> None:
        source = np.frombuffer(data, np.uint8).ctypes.data
        with self._queue:
            check(cu.cuMemcpyHtoDAsync(buffer.address + offset, source, len(data), self._stream_for(buffer, buffer)))
            # The driver has copied pageable memory by now, but it reads pinned memory asynchronously.
            pinned = not cu.cuPointerGetAttribute(cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE, source)[0]
        if pinned:
            self._queue.wait()

    def _read(self, buffer: CudaBuffer, out: memoryview, offset: int) -> None:
        target, stream = np.frombuffer(out, np.uint8).ctypes.data, self._queue.trunk
        self._queue.wait()
        with self._queue:
            check(cu.cuMemcpyDtoHAsync(target, buffer.address + offset, len(out), stream))
            check(cu.cuStreamSynchronize(stream))

    def _copy(self, source: Buffer, source_offset: int, target: Buffer, target_offset: int, nbytes: int) -> None:
        with self._queue:
            _copy(self._stream_for(source, target), source, source_offset, target, target_offset, nbytes)

    def _stream_for(self, source: Buffer, target: Buffer) -> Any:
        """The main stream, for a copy. One stack's mail thus waits for no other stack's kernels."""
        if not self._queue.branches.open or source.is_borrowed or target.is_borrowed:
            return self._queue.stream()
        return self._queue.stream((frozenset((source.address, target.address)), frozenset((target.address,))))

    def _copy_during(
        self, source: CudaBuffer, target: CudaBuffer, offset: int, nbytes: int, work: Callable[[], object]
    ) -> None:
        queue, copy_stream = self._queue, self._queue.copy_stream
        try:
            with queue:
                queue.order(queue.stream(), copy_stream)
                _copy(copy_stream, source, 0, target, offset, nbytes)
            work()
            with queue:
                queue.order(copy_stream, queue.trunk)
        except BaseException:
            # Unlike a `finally`, this also makes up for a first try that Ctrl-C has cut short.
            with queue:
                queue.order(copy_stream, queue.trunk)
            raise

    def _free_bytes(self) -> int:
        return self._memory.free_bytes()

    def _clear(self, buffer: CudaBuffer) -> None:
        with self._queue:
            _clear(self._queue.stream(), buffer)

    def _load(self, code: bytes, signature: Signature) -> Pipeline:
        return CudaPipeline(self, signature, self._queue, bytes(code))

    def _dispatch(self, pipeline: CudaPipeline, buffers: Sequence[Buffer], immediates: bytes, groups: Triple) -> None:
        with self._queue:
            pipeline.launch(self._queue.stream(), packed(buffers) + immediates, *groups)

    def _shortcut(self, pipeline: CudaPipeline, buffers: Sequence[Buffer]) -> Shortcut:
        queue, recorders, head, launch = self._queue, self._recorders, packed(buffers), pipeline.launch
        (most_x, most_y, most_z), immediate_bytes = self.limits.max_groups, pipeline.signature.immediate_bytes
        trunk, branches = queue.trunk, queue.branches.open

        def dispatch(immediates: bytes, x: int, y: int, z: int) -> bool:
            fits = 0 < x <= most_x and 0 < y <= most_y and 0 < z <= most_z and len(immediates) == immediate_bytes
            if not fits or queue.closed or (recorders and get_ident() in recorders):
                return False
            with queue:
                launch(queue.stream() if branches else trunk, head + immediates, x, y, z)
            return True

        return dispatch

    def _synchronize(self) -> None:
        with self._queue:
            self._memory.collect()
        self._queue.wait()

    def _fence(self) -> Fence:
        return self._queue.fence()

    def _stamp(self) -> Any:
        event = self._queue.own(check(cu.cuEventCreate(0)), cu.cuEventDestroy)
        check(cu.cuEventRecord(event, self._queue.stream()))
        return event

    def _stamps(self, work: Callable[[], object]) -> tuple[int, int]:
        queue, events = self._queue, []
        try:
            with queue:
                events.append(self._stamp())
            work()
            with queue:
                events.append(self._stamp())
            Event(queue, events[1], []).wait()
            with self._timing, queue:
                earlier, then = self._epoch
                began = then + _nanoseconds(earlier, events[0])
                found = began, began + _nanoseconds(*events)
                self._epoch, events[0] = (events[0], began), earlier
            return found
        finally:
            for each in events:
                queue.drop(each)

    def _record(self, commands: Iterable[Command]) -> Recording:
        recording = CudaRecording(self, commands, self._queue)
        for indirect, run in groupby(commands, lambda command: command[0] == "dispatch_indirect"):
            if indirect:
                recording.steps += [args for _, args in run]
            else:
                recording.steps.append(self._capture(run))
        return recording

    def _capture(self, commands: Iterable[Command]) -> Any:
        queue, pack = self._queue, cache(packed)
        with queue:
            queue.collect()
            stream, graph = check(cu.cuStreamCreate(cu.CUstream_flags.CU_STREAM_NON_BLOCKING)), None
            try:
                check(cu.cuStreamBeginCapture(stream, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
                try:
                    for name, args in commands:
                        if name == "dispatch":
                            pipeline, buffers, immediates, groups = args
                            pipeline.launch(stream, pack(buffers) + immediates, *groups)
                        else:
                            (_copy if name == "copy" else _clear)(stream, *args)
                finally:
                    graph = check(cu.cuStreamEndCapture(stream))
                return queue.own(check(cu.cuGraphInstantiate(graph, 0)), cu.cuGraphExecDestroy)
            finally:
                if graph is not None:
                    cu.cuGraphDestroy(graph)
                cu.cuStreamDestroy(stream)

    def _replay(self, recording: CudaRecording) -> None:
        with self._replaying:
            for step in recording.steps:
                if isinstance(step, tuple):
                    self._dispatch_indirect(*step)
                else:
                    with self._queue:
                        check(cu.cuGraphLaunch(step, self._queue.stream()))

    def _replay_together(self, recordings: Sequence[Recording], priority: int) -> None:
        for each in recordings:
            if footprint := each.footprint if isinstance(each, CudaRecording) else _footprint(each.commands):
                with self._replaying, self._queue:
                    self._queue.branches.fork(footprint, priority, partial(_launch, each))
            elif isinstance(each, CudaRecording):
                self._replay(each)
            else:
                Device._replay(self, each)

    def _forked(self) -> None:
        super()._forked()
        self._queue.closed = FORKED


class CubinDevice(CudaDevice):
    """One that asks for every kernel as a cubin, so that the driver compiles none of them."""

    backend = "sass"

    def __init__(self, index: int | None = None) -> None:
        super().__init__(index)
        self.name += " with loomc's assembler"


def _footprint(commands: Iterable[Command]) -> Footprint | None:
    """That of direct dispatches on the device's own buffers. Borrowed ones may overlap any other."""
    bound = {args[:2] if name == "dispatch" else None for name, args in commands}
    used, written = set[int](), set[int]()
    for each in bound:
        if each is None or any(buffer.is_borrowed for buffer in each[1]):
            return None
        pipeline, buffers = each
        used.update(buffer.address for buffer in buffers)
        written.update(
            buffer.address for buffer, at in zip(buffers, pipeline.signature.bindings, strict=True) if at.written
        )
    return frozenset(used), frozenset(written)


def _launch(recording: Recording, stream: Any) -> None:
    """For a recording that has a footprint."""
    if isinstance(recording, CudaRecording):
        for graph in recording.steps:
            check(cu.cuGraphLaunch(graph, stream))
    else:
        for _, (pipeline, buffers, immediates, groups) in recording.commands:
            pipeline.launch(stream, packed(buffers) + immediates, *groups)


def _drop_all(queue: Queue, handles: Iterable[object]) -> None:
    for each in handles:
        queue.drop(each)


def _copy(stream: Any, source: Buffer, source_offset: int, target: Buffer, target_offset: int, nbytes: int) -> None:
    check(cu.cuMemcpyAsync(target.address + target_offset, source.address + source_offset, nbytes, stream))


def _clear(stream: Any, buffer: Buffer) -> None:
    check(cu.cuMemsetD8Async(buffer.address, 0, buffer.nbytes, stream))


def _nanoseconds(start: Any, end: Any) -> int:
    return round(elapsed_milliseconds(start, end) * 1e6)
