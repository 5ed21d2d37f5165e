"""The device interface on wgpu, which reaches Metal and Direct3D 12.

wgpu translates SPIR-V again with naga, which drops `NoContraction`, so this device refuses `exact` binaries.
"""

from __future__ import annotations

import ctypes
import re
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from loomc.runtime.device import (
    GRID,
    Binding,
    Chip,
    Description,
    Device,
    Limits,
    Pipeline,
    Recording,
    Signature,
    Triple,
)
from loomc.runtime.devices import drivers
from loomc.runtime.devices.lavapipe import check_barriers, mend_barriers
from loomc.runtime.devices.spirv import check_binary
from loomc.runtime.errors import DeviceError, DeviceLost, DeviceUnavailable, OutOfMemory
from loomc.runtime.transfers import Buffer, round_up
from loomc.runtime.waiting import Fence
from loomc.support import forks

try:
    import wgpu
    from wgpu.backends import wgpu_native
    from wgpu.backends.wgpu_native import extras
except (ImportError, OSError) as error:
    raise DeviceUnavailable("the wgpu device needs a package: pip install wgpu") from error

#: Our names for what each feature of wgpu brings.
_FEATURES = {
    "shader-f16": "f16 storage16 uniform16",
    "shader-f64": "f64",
    "shader-int64": "int64",
    "shader-int64-atomic-all-ops": "int64_atomics workgroup_int64_atomics",
    "shader-float32-atomic": "f32_atomics",
    "subgroup": "subgroup_basic subgroup_vote subgroup_arithmetic subgroup_ballot subgroup_shuffle "
    "subgroup_shuffle_relative subgroup_quad",
    "subgroup-barrier": "",
    "immediates": "",
    "timestamp-query": "",
    "timestamp-query-inside-encoders": "",
}
_FAILURES = RuntimeError, wgpu.GPUError, wgpu.GPUPipelineError
_RANKS = {"DiscreteGPU": 0, "IntegratedGPU": 1, "CPU": 3}
_USAGE = "STORAGE|UNIFORM|INDIRECT|COPY_SRC|COPY_DST"
#: WebGPU wants room for one element of an array, whatever its type, even in a buffer that stands for an empty one.
_EMPTY_BYTES = 256
#: Large transfers go in pieces, which bounds the staging memory that wgpu takes for them.
_PIECE_BYTES = 64 << 20
_MISMATCH = re.compile(r"ResourceBinding \{ group: (\d+), binding: (\d+) \} is not available")

#: By group and binding, the bytes that are bound after the end of a buffer.
Padding = Mapping[tuple[int, int], int]


class WgpuBuffer(Buffer):
    def __init__(self, device: WgpuDevice, nbytes: int, handle: Any) -> None:
        super().__init__(device, nbytes)
        device.resources.add(self)
        self.handle = handle
        self.padding: int = handle.size - nbytes


_Buffers = Sequence[WgpuBuffer]


class WgpuPipeline(Pipeline):
    def __init__(
        self, device: WgpuDevice, signature: Signature, handle: Any, groups: list[Any], writable: set[Binding]
    ) -> None:
        super().__init__(device, signature)
        device.resources.add(self)
        self.handle, self.groups, self.writable = handle, groups, writable
        #: The function that regenerates the WGSL for padded buffers, if there is one, and the variants so compiled.
        self.write: Callable[[Padding], str] | None = None
        self.variants: dict[tuple[Any, ...], WgpuPipeline] = {}


class WgpuFence(Fence):
    def __init__(self, device: WgpuDevice, promise: Any) -> None:
        # The package has no public wait with a timeout.
        self.settled: threading.Event = promise._thread_event
        self._device, self._promise = device, promise

    def wait(self, timeout: float | None = None) -> bool:
        self._device._check_open()
        done = self.settled.wait(None if timeout is None else min(timeout, threading.TIMEOUT_MAX))
        with self._device._lock, self._device._calling("wait for work"):
            if done:
                self._promise.sync_wait()
        return done


class WgpuDevice(Device):
    """Runs SPIR-V or WGSL through naga. `index` counts adapters from the best."""

    kind = "wgpu"
    backend = "wgsl"

    def __init__(self, index: int | None = None) -> None:
        super().__init__()
        adapters = _adapters()
        if not adapters:
            raise DeviceUnavailable("wgpu finds no adapter")
        if not 0 <= (index or 0) < len(adapters):
            raise DeviceUnavailable(f"there is no wgpu device {index}: the last is {len(adapters) - 1}")
        adapter = adapters[index or 0]
        self._enabled = [each for each in _FEATURES if each in adapter.features]
        try:
            self._device = adapter.request_device_sync(required_features=self._enabled)
        except (RuntimeError, wgpu.GPUError) as error:
            raise DeviceUnavailable(f"wgpu cannot open {adapter.info['device']}: {error}") from None
        self.name, self.is_gpu = adapter.info["device"], adapter.info["adapter_type"] != "CPU"
        if adapter.info["backend_type"] == "Vulkan":
            # There, wgpu gives the driver's name as the vendor.
            self.chip = Chip(adapter.info["vendor_id"], adapter.info["device_id"], adapter.info["vendor"])
        self.features = frozenset(name for each in self._enabled for name in _FEATURES[each].split())
        self.shares_memory = adapter.info["adapter_type"] in ("CPU", "IntegratedGPU")
        iterations = drivers.loop_iterations(self.name, adapter.info["description"])
        self.limits = _limits(self._device.limits, "immediates" in self._enabled)._replace(loop_iterations=iterations)
        self._lock = forks.rlock()
        #: Its buffers and pipelines, whose handles wgpu frees when they are unreachable.
        self.resources: weakref.WeakSet[Buffer | Pipeline] = weakref.WeakSet()
        self._encoder: Any = None
        self._replaying = False
        self._has_clock = "timestamp-query-inside-encoders" in self._enabled
        #: wgpu calls back into each of these, so they must live until it has.
        self._promises: deque[Any] = deque()
        self._finalizer = weakref.finalize(self, _finish, self._device, self._promises)

    def load_wgsl(self, text: str, signature: Signature, constants: Mapping[str, float] | None = None) -> WgpuPipeline:
        """Compile WGSL with naga. `constants` sets overrides."""
        self.check(signature)
        return self._compile(text, signature, dict(constants or {}))

    def load_compiled(
        self, code: bytes, signature: Signature, program: Callable[[], Callable[[Padding], str]]
    ) -> Pipeline:
        """Compile the WGSL. The program writes it again for each padding that a dispatch's buffers come with."""
        pipeline, writer = self.load_wgsl(code.decode(), signature), cache(program)
        pipeline.write = lambda padding: writer()(padding)
        return pipeline

    def _load(self, code: bytes, signature: Signature) -> Pipeline:
        if signature.exact:
            raise DeviceError(f"kernel '{signature.entry}' needs exact arithmetic, which naga drops from SPIR-V")
        check_binary(code, signature.entry, (1, 6))
        return self._compile(mend_barriers(self, bytes(code)), signature, {})

    def _compile(self, code: str | bytes, signature: Signature, constants: dict[str, float]) -> WgpuPipeline:
        if isinstance(code, str):
            check_barriers(self, code)
        writable = {each for each in signature.bindings if each.written}
        pushed = round_up(signature.immediate_bytes, 4)
        storage = {(each.group, each.binding): each for each in signature.bindings if not each.uniform}
        with self._lock, self._calling(f"compile kernel '{signature.entry}'"):
            module = self._device.create_shader_module(code=code)
            stage = {"module": module, "entry_point": signature.entry, "constants": constants}
            while True:
                groups = self._group_layouts(signature.bindings, writable)
                layout = self._device.create_pipeline_layout(bind_group_layouts=groups, immediate_size=pushed)
                try:
                    handle = self._device.create_compute_pipeline(layout=layout, compute=stage)
                except wgpu.GPUValidationError as error:
                    # The layout must match the access that the kernel declares, which may be more than it uses.
                    found = _MISMATCH.search(str(error))
                    binding = storage.pop((int(found[1]), int(found[2])), None) if found else None
                    if binding is None:
                        raise
                    writable ^= {binding}
                else:
                    return WgpuPipeline(self, signature, handle, groups, writable)

    def _group_layouts(self, bindings: Sequence[Binding], writable: set[Binding]) -> list[Any]:
        groups: list[list[Any]] = [[] for _ in range(max((each.group + 1 for each in bindings), default=0))]
        for each in bindings:
            access = "uniform" if each.uniform else "storage" if each in writable else "read-only-storage"
            groups[each.group].append({"binding": each.binding, "visibility": "COMPUTE", "buffer": {"type": access}})
        return [self._device.create_bind_group_layout(entries=entries) for entries in groups]

    def _allocate(self, nbytes: int) -> WgpuBuffer:
        largest = self._device.limits["max-buffer-size"]
        if round_up(nbytes, 4) > largest:
            raise OutOfMemory(f"cannot allocate {nbytes} bytes: a buffer on {self.name} holds at most {largest}")
        with self._lock, self._calling(f"allocate {nbytes} bytes"):
            handle = self._device.create_buffer(size=round_up(nbytes, 4) or _EMPTY_BYTES, usage=_USAGE)
            return WgpuBuffer(self, nbytes, handle)

    def _write(self, buffer: WgpuBuffer, data: memoryview, offset: int) -> None:
        with self._lock, self._calling("write a buffer"):
            # WebGPU moves whole words, so the bytes beside an unaligned range are read and written back.
            head, tail = bytearray(offset % 4), bytearray(-(offset + len(data)) % 4)
            if head:
                self._read(buffer, memoryview(head), offset - len(head))
            if tail and offset + len(data) < buffer.nbytes:
                self._read(buffer, memoryview(tail), offset + len(data))
            if head or tail:
                data, offset = memoryview(b"".join((head, data, tail))), offset - len(head)
            self._submit()
            for done in range(0, len(data), _PIECE_BYTES):
                self._device.queue.write_buffer(buffer.handle, offset + done, data[done : done + _PIECE_BYTES])
                self._device.queue.submit([])

    def _read(self, buffer: WgpuBuffer, out: memoryview, offset: int) -> None:
        skip = offset % 4
        with self._lock, self._calling("read a buffer"):
            self._submit()
            for done in range(0, len(out), _PIECE_BYTES):
                size = min(_PIECE_BYTES, len(out) - done)
                words = self._device.queue.read_buffer(buffer.handle, offset + done - skip, round_up(skip + size, 4))
                out[done : done + size] = words[skip : skip + size]

    def _copy(
        self, source: WgpuBuffer, source_offset: int, target: WgpuBuffer, target_offset: int, nbytes: int
    ) -> None:
        whole = round_up(nbytes, 4) if target_offset + nbytes == target.nbytes else nbytes
        with self._lock, self._encoding("copy between buffers"):
            if (source_offset | target_offset | whole) % 4:
                passing = memoryview(bytearray(nbytes))
                self._read(source, passing, source_offset)
                self._write(target, passing, target_offset)
            else:
                # WebGPU copies only between different buffers.
                handle = source.handle
                if source is target:
                    handle, source_offset = self._snapshot(handle, source_offset, whole), 0
                self._open().copy_buffer_to_buffer(handle, source_offset, target.handle, target_offset, whole)

    def _clear(self, buffer: WgpuBuffer) -> None:
        with self._lock, self._encoding("clear a buffer"):
            self._open().clear_buffer(buffer.handle)

    def _dispatch(self, pipeline: WgpuPipeline, buffers: _Buffers, immediates: bytes, groups: Triple) -> None:
        self._start(pipeline, buffers, immediates, lambda compute: compute.dispatch_workgroups(*groups))

    def _dispatch_indirect(
        self, pipeline: WgpuPipeline, buffers: _Buffers, immediates: bytes, grid: WgpuBuffer, offset: int
    ) -> None:
        with self._lock, self._calling(f"dispatch kernel '{pipeline.signature.entry}'"):
            # WebGPU forbids reading the counts from a buffer that the kernel may write.
            counts = self._snapshot(grid.handle, offset, GRID.size)
            self._start(pipeline, buffers, immediates, lambda compute: compute.dispatch_workgroups_indirect(counts, 0))

    def _start(
        self, pipeline: WgpuPipeline, buffers: _Buffers, immediates: bytes, start: Callable[[Any], None]
    ) -> None:
        bound = list(zip(pipeline.signature.bindings, buffers, strict=True))
        if pipeline.write and (padded := [((at.group, at.binding), of.padding) for at, of in bound if of.padding]):
            key = tuple(padded)
            if key not in pipeline.variants:
                pipeline.variants[key] = self._compile(pipeline.write(dict(padded)), pipeline.signature, {})
            pipeline = pipeline.variants[key]
        written = {buffer for binding, buffer in bound if binding in pipeline.writable}
        with self._lock, self._encoding(f"dispatch kernel '{pipeline.signature.entry}'"):
            entries: list[list[Any]] = [[] for _ in pipeline.groups]
            for binding, buffer in bound:
                handle = buffer.handle
                if buffer in written and binding not in pipeline.writable:
                    # WebGPU forbids binding one buffer both writable and read-only.
                    handle = self._snapshot(handle, 0, handle.size)
                entries[binding.group].append({"binding": binding.binding, "resource": {"buffer": handle}})
            groups = zip(pipeline.groups, entries, strict=True)
            sets = [self._device.create_bind_group(layout=layout, entries=own) for layout, own in groups]
            compute = self._open().begin_compute_pass()
            compute.set_pipeline(pipeline.handle)
            for number, each in enumerate(sets):
                compute.set_bind_group(number, each)
            if immediates:
                size = round_up(len(immediates), 4)
                compute.set_immediates(0, immediates.ljust(size, b"\0"), 0, size)
            start(compute)
            compute.end()

    def _synchronize(self) -> None:
        with self._lock, self._calling("wait for work"):
            self._submit()
            self._device.queue.on_submitted_work_done_sync()

    def _fence(self) -> Fence:
        with self._lock, self._calling("make a fence"):
            self._submit()
            while self._promises and WgpuFence(self, self._promises[0]).settled.is_set():
                self._promises.popleft()
            self._promises.append(self._device.queue.on_submitted_work_done_async())
            return WgpuFence(self, self._promises[-1])

    def _stamps(self, work: Callable[[], object]) -> tuple[int, int] | None:
        if not self._has_clock:
            return super()._stamps(work)
        with self._lock, self._encoding("time work"):
            queries = self._device.create_query_set(type="timestamp", count=2)
            stamps = self._device.create_buffer(size=16, usage="QUERY_RESOLVE|COPY_SRC")
            extras.write_timestamp(self._open(), queries, 0)
        work()
        with self._lock, self._calling("time work"):
            extras.write_timestamp(self._open(), queries, 1)
            self._open().resolve_query_set(queries, 0, 2, stamps, 0)
            self._submit()
            start, end = self._device.queue.read_buffer(stamps).cast("Q")
            # The package has no wrapper for this.
            period = wgpu_native.lib.wgpuQueueGetTimestampPeriod(self._device.queue._internal)
        began = round(start * period)
        return began, began + round((end - start) * period)

    def _replay(self, recording: Recording) -> None:
        with self._lock, self._encoding("replay a recording"):
            self._replaying = True
            super()._replay(recording)
            self._replaying = False

    def _close(self) -> None:
        with self._lock:
            super()._close()

    def _forked(self) -> None:
        super()._forked()
        # The child never frees these, since that would free the parent's memory on the GPU.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object([self, *self.resources]))

    def _snapshot(self, handle: Any, offset: int, size: int) -> Any:
        twin = self._device.create_buffer(size=size, usage=_USAGE)
        self._open().copy_buffer_to_buffer(handle, offset, twin, 0, size)
        return twin

    def _open(self) -> Any:
        if self._encoder is None:
            self._encoder = self._device.create_command_encoder()
        return self._encoder

    def _submit(self) -> None:
        encoder, self._encoder = self._encoder, None
        if encoder is not None:
            self._device.queue.submit([encoder.finish()])

    @contextmanager
    def _encoding(self, action: str) -> Iterator[None]:
        """Submit what is encoded within, unless it is part of a replay."""
        with self._calling(action):
            yield
            if not self._replaying:
                self._submit()

    @contextmanager
    def _calling(self, action: str) -> Iterator[None]:
        """Turn wgpu's exceptions into ours. The caller takes the lock, which Ctrl-C could leave held in here."""
        self._check_open()
        try:
            yield
        except GeneratorExit:
            raise
        except BaseException as error:
            # What was being encoded may have stopped in the middle of a pass.
            self._encoder, self._replaying = None, False
            if isinstance(error, DeviceError) or not isinstance(error, _FAILURES):
                raise
            message = f"cannot {action}: {str(error).strip()}"
            if "device is lost" in message.lower():
                raise DeviceLost(message) from None
            raise (OutOfMemory if isinstance(error, wgpu.GPUOutOfMemoryError) else DeviceError)(message) from None


def describe() -> list[Description]:
    found = []
    for number, info in enumerate(each.info for each in _adapters()):
        driver = f"{info['backend_type']}, {info['description']}"
        found.append(Description("wgpu", number, info["device"], info["adapter_type"] != "CPU", driver))
    return found


def _adapters() -> list[Any]:
    drivers.claim()
    # Whatever OpenGL reaches is listed under a better API too, or is too old for these kernels.
    found = [each for each in wgpu.gpu.enumerate_adapters_sync() if "GL" not in each.info["backend_type"]]
    return sorted(found, key=lambda each: _RANKS.get(each.info["adapter_type"], 2))


def _limits(own: Mapping[str, int], immediates: bool) -> Limits:
    groups = own["max-compute-workgroups-per-dimension"]
    x, y, z = (own[f"max-compute-workgroup-size-{axis}"] for axis in "xyz")
    return Limits(
        max_groups=(groups, groups, groups),
        max_workgroup_size=(x, y, z),
        max_invocations=own["max-compute-invocations-per-workgroup"],
        workgroup_bytes=own["max-compute-workgroup-storage-size"],
        storage_bytes=own["max-storage-buffer-binding-size"],
        uniform_bytes=own["max-uniform-buffer-binding-size"],
        immediate_bytes=own["max-immediate-size"] if immediates else 0,
        storage_bindings=own["max-storage-buffers-per-shader-stage"],
        uniform_bindings=own["max-uniform-buffers-per-shader-stage"],
        groups_bound=own["max-bind-groups"],
        subgroup_size=0,
        memory_bytes=0,
    )


def _finish(device: Any, promises: deque[Any]) -> None:
    with suppress(RuntimeError, wgpu.GPUError):
        device.queue.on_submitted_work_done_sync()
    device.destroy()
    promises.clear()
