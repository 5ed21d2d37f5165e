"""The device interface on Vulkan 1.1 and later."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from functools import partial
from itertools import chain, zip_longest
from threading import get_ident

from loomc.runtime.device import Buffer, Device, Pipeline, Recording, Shortcut, Signature, Triple
from loomc.runtime.devices.hazards import Footprint, are_independent, union
from loomc.runtime.devices.lavapipe import mend_barriers
from loomc.runtime.devices.spirv import check_binary
from loomc.runtime.devices.vulkan import fragment_probe, matrices
from loomc.runtime.devices.vulkan.api import NULL, lib, version
from loomc.runtime.devices.vulkan.buffers import VulkanBuffer, footprint_of
from loomc.runtime.devices.vulkan.commands import Commands
from loomc.runtime.devices.vulkan.descriptors import DescriptorSets
from loomc.runtime.devices.vulkan.encoder import Encoder, Timer
from loomc.runtime.devices.vulkan.instance import Instance
from loomc.runtime.devices.vulkan.memory import Memory
from loomc.runtime.devices.vulkan.pipelines import Pipelines, VulkanPipeline
from loomc.runtime.devices.vulkan.queue import BATCH_COMMANDS, Queue
from loomc.runtime.devices.vulkan.staging import Staging
from loomc.runtime.devices.vulkan.transfer_queue import TransferQueue
from loomc.runtime.errors import DeviceUnavailable
from loomc.runtime.transfers import Command
from loomc.runtime.waiting import Fence
from loomc.support import cache as disk
from loomc.support import host_memory

#: With this many combinations of buffers cached, all are dropped, and those still in use are made again.
_MOST_CACHED_SETS = 4096

_Buffers = Sequence[VulkanBuffer]


class VulkanRecording(Recording):
    encoder: Encoder
    #: The descriptor sets and the footprint of each pipeline and its buffers.
    bound: dict[tuple[VulkanPipeline, _Buffers], tuple[object, Footprint]]
    #: That of all its commands, if they are all direct dispatches.
    footprint: Footprint | None


class VulkanDevice(Device):
    """Runs SPIR-V as it is.

    `index` counts adapters from the best. With `robust`, the driver confines each access to its buffer. With
    `validate`, the Khronos layer checks every call and the synchronisation between them, and reports to `messages`.
    """

    kind = "vulkan"
    overlaps = True

    def __init__(self, index: int | None = None, *, robust: bool = False, validate: bool = False) -> None:
        super().__init__()
        instance = Instance(validate)
        try:
            adapters = instance.adapters()
            if not adapters:
                raise DeviceUnavailable("no device supports Vulkan 1.1 compute")
            if not 0 <= (index or 0) < len(adapters):
                raise DeviceUnavailable(f"there is no Vulkan device {index}: the last is {len(adapters) - 1}")
            adapter = self._adapter = adapters[index or 0]
            handle, self.features = adapter.open(robust)
            shapes = matrices.shapes(instance.handle, adapter.handle, self.features)
        except BaseException:
            instance.close()
            raise
        self.name, self.is_gpu, self.limits = adapter.name, adapter.is_gpu, adapter.limits()._replace(matrices=shapes)
        self.chip, self.messages = adapter.chip(), instance.messages
        self._has_clock, self.shares_memory = bool(adapter.timestamp_bits), adapter.shares_memory
        commands = [Commands(handle, each, adapter.version >= version(1, 3), validate) for each in adapter.families]
        queue = self._queue = Queue(commands[0], adapter.is_gpu)
        self._transfers = TransferQueue(queue, commands[-1])
        self._memory = Memory(queue, adapter)
        self._pipelines = Pipelines(queue, adapter.identity() + bytes([robust]), "statistics" in self.features)
        self._staging = Staging(queue, adapter.memory_types)
        self._sets = self._new_sets()
        #: Goes up whenever the cached sets are dropped, which invalidates the existing shortcuts.
        self._generation = 0
        self._index, self._probed = index, b""
        queue.teardown += [instance.close, partial(lib.vkDestroyDevice, handle, NULL)]
        queue.teardown += [self._memory.destroy, self._staging.destroy]
        self._finalizer = weakref.finalize(self, queue.close)

    @property
    def reserved_bytes(self) -> int:
        """The device memory held from the driver, whether or not buffers occupy it."""
        return self._memory.reserved

    def _holds_fragments_as_mma(self) -> bool:
        """Each driver is probed once, on a device of its own, since this one may be recording."""
        if not self._probed:
            path = disk.locate("pipelines", disk.digest(self._adapter.identity(), b"fragments").hex())
            self._probed = (disk.read(path) if path else None) or b""
            if not self._probed:
                with closing(VulkanDevice(self._index)) as other:
                    self._probed = b"mma" if fragment_probe.holds_as_mma(other) else b"other"
                if path:
                    disk.write(path, self._probed)
        return self._probed == b"mma"

    def _dispatch(self, pipeline: VulkanPipeline, buffers: _Buffers, immediates: bytes, groups: Triple) -> None:
        queue, footprint = self._queue, footprint_of(buffers, pipeline.written)
        with queue.lock:
            queue.open().dispatch(pipeline, self._sets_for(pipeline, buffers), footprint, immediates, *groups)
            queue.submit_if_full()

    def _dispatch_indirect(
        self, pipeline: VulkanPipeline, buffers: _Buffers, immediates: bytes, grid: VulkanBuffer, offset: int
    ) -> None:
        queue, footprint = self._queue, footprint_of(buffers, pipeline.written)
        with queue.lock:
            batch = queue.open()
            batch.dispatch_indirect(pipeline, self._sets_for(pipeline, buffers), footprint, immediates, grid, offset)
            queue.submit_if_full()

    def _shortcut(self, pipeline: VulkanPipeline, buffers: _Buffers) -> Shortcut:
        queue, lock, recorders, tasks = self._queue, self._queue.lock, self._recorders, self._host_queue.tasks
        most_x, most_y, most_z = self.limits.max_groups
        immediate_bytes, footprint = pipeline.signature.immediate_bytes, footprint_of(buffers, pipeline.written)
        with lock:
            queue.check()
            sets, generation = self._sets_for(pipeline, buffers), self._generation

        def dispatch(immediates: bytes, x: int, y: int, z: int) -> bool:
            if 0 < x <= most_x and 0 < y <= most_y and 0 < z <= most_z and len(immediates) == immediate_bytes:
                with lock:
                    if generation == self._generation and not (tasks or (recorders and get_ident() in recorders)):
                        batch = queue.batch or queue.open()
                        batch.dispatch(pipeline, sets, footprint, immediates, x, y, z)
                        if batch.count >= BATCH_COMMANDS:
                            queue.submit()
                        return True
            return False

        return dispatch

    def _sets_for(self, pipeline: VulkanPipeline, buffers: _Buffers) -> object:
        if len(self._sets.arrays) >= _MOST_CACHED_SETS:
            self._generation += 1
            full, self._sets = self._sets, self._new_sets()
            self._queue.drop(full)
        return self._sets.get(pipeline.layout, buffers)

    def _new_sets(self) -> DescriptorSets:
        return self._queue.own(DescriptorSets(self._queue.device), DescriptorSets.destroy)

    def _allocate(self, nbytes: int) -> Buffer:
        return self._memory.allocate(self, nbytes)

    def _allocate_mapped(self, nbytes: int) -> Buffer:
        return self._memory.allocate_mapped(self, nbytes)

    def _write(self, buffer: VulkanBuffer, data: memoryview, offset: int) -> None:
        self._staging.write(buffer, data, offset)

    def _read(self, buffer: VulkanBuffer, out: memoryview, offset: int) -> None:
        self._staging.read(buffer, out, offset)

    def _copy(
        self, source: VulkanBuffer, source_offset: int, target: VulkanBuffer, target_offset: int, nbytes: int
    ) -> None:
        with self._queue.lock:
            self._queue.open().copy(source, source_offset, target, target_offset, nbytes)
            self._queue.submit_if_full()

    def _copy_during(
        self, source: VulkanBuffer, target: VulkanBuffer, offset: int, nbytes: int, work: Callable[[], object]
    ) -> None:
        self._transfers.copy(source, target, offset, work)

    def _free_bytes(self) -> int:
        with self._queue.in_use:
            told = self._adapter.free_bytes()
        unreserved = self.limits.memory_bytes - self._memory.reserved
        free = unreserved if told is None else min(told, unreserved)
        if self.shares_memory:
            # The driver's heap is the host's memory, however much of that is taken.
            free = int(min(free, host_memory.available_bytes()))
        return self._memory.spare_bytes() + free

    def _clear(self, buffer: VulkanBuffer) -> None:
        with self._queue.lock:
            self._queue.open().clear(buffer)
            self._queue.submit_if_full()

    def _load(self, code: bytes, signature: Signature) -> Pipeline:
        check_binary(code, signature.entry, self._adapter.newest_spirv())
        return self._pipelines.load(self, mend_barriers(self, code), signature)

    def _synchronize(self) -> None:
        self._memory.collect()
        self._queue.wait()

    def _fence(self) -> Fence:
        return self._queue.fence()

    def _stamps(self, work: Callable[[], object]) -> tuple[int, int] | None:
        queue, bits = self._queue, self._adapter.timestamp_bits
        if not bits:
            return super()._stamps(work)
        with queue.in_use:
            timer = queue.own(Timer(queue.device), Timer.destroy)
        try:
            with queue.lock:
                queue.open().timestamp(timer.pool, 0)
            work()
            with queue.lock:
                queue.open().timestamp(timer.pool, 1)
            queue.wait()
            with queue.in_use:
                start, end = timer.ticks()
        finally:
            queue.drop(timer)
        period = self._adapter.properties.limits.timestampPeriod
        began = round(start * period)
        return began, began + round((end - start) % (1 << bits) * period)

    def _record(self, commands: Iterable[Command]) -> Recording:
        queue = self._queue
        with queue.in_use:
            recording, sets = VulkanRecording(self, commands), self._new_sets()
            encoder = recording.encoder = queue.own(Encoder(queue.commands), Encoder.destroy)
            weakref.finalize(recording, queue.drop, encoder, sets).atexit = False
            encoder.begin(reusable=True)
            # A long chain has few combinations, and this finds one in half the time that the sets take.
            bound = recording.bound = {}
            is_direct = True

            def bind(pipeline: VulkanPipeline, buffers: _Buffers) -> tuple[object, Footprint]:
                bound[pipeline, buffers] = sets.get(pipeline.layout, buffers), footprint_of(buffers, pipeline.written)
                return bound[pipeline, buffers]

            for name, args in commands:
                if name == "dispatch":
                    pipeline, buffers, immediates, (x, y, z) = args
                    own, footprint = bound.get((pipeline, buffers)) or bind(pipeline, buffers)
                    encoder.dispatch(pipeline, own, footprint, immediates, x, y, z)
                    continue
                is_direct = False
                if name == "dispatch_indirect":
                    encoder.dispatch_indirect(args[0], *bind(*args[:2]), *args[2:])
                else:
                    getattr(encoder, name)(*args)
            encoder.end()
        recording.footprint = union(each for _, each in bound.values()) if is_direct else None
        return recording

    def _replay(self, recording: VulkanRecording) -> None:
        with self._queue.lock:
            self._queue.submit(recording.encoder)

    def _replay_together(self, recordings: Sequence[Recording], priority: int) -> None:
        group: list[VulkanRecording] = []
        footprint: Footprint | None = None
        for each in recordings:
            if not isinstance(each, VulkanRecording):
                self._interleave(group)
                Device._replay(self, each)
                group, footprint = [], None
            elif footprint and each.footprint and are_independent(footprint, each.footprint):
                group.append(each)
                footprint = union([footprint, each.footprint])
            else:
                self._interleave(group)
                group, footprint = [each], each.footprint
        self._interleave(group)

    def _interleave(self, recordings: Sequence[VulkanRecording]) -> None:
        """A barrier holds up the whole queue, so independent chains overlap only if they take each step together."""
        if len(recordings) == 1:
            self._replay(recordings[0])
            return
        queue = self._queue
        chains = [[(args, each.bound[args[:2]]) for _, args in each.commands] for each in recordings]
        with queue.lock:
            for args, (sets, footprint) in filter(None, chain.from_iterable(zip_longest(*chains))):
                pipeline, _, immediates, (x, y, z) = args
                queue.open().dispatch(pipeline, sets, footprint, immediates, x, y, z)
                queue.submit_if_full()

    def _forked(self) -> None:
        super()._forked()
        self._queue.abandon()
