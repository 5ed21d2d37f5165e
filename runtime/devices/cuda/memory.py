"""Buffers: from a pool in the order of the stream, in host memory, or borrowed from another library."""

from __future__ import annotations

import ctypes
import gc
import weakref
from collections import deque
from contextlib import suppress
from functools import partial
from typing import Any

from loomc.runtime.device import Buffer, Device
from loomc.runtime.devices.cuda.api import check, cu
from loomc.runtime.devices.cuda.queue import Queue
from loomc.runtime.errors import OutOfMemory

#: An empty buffer has an address of its own too.
_LEAST_BYTES = 16


class CudaBuffer(Buffer):
    holder: object = None

    def __init__(self, device: Device, nbytes: int, address: int, holder: object, release: Any) -> None:
        """`release(holder)` is called once it is unreachable."""
        super().__init__(device, nbytes)
        self.address = self.key = address
        self.release = release
        self.holder = holder

    def __del__(self) -> None:
        if self.holder is not None:
            self.release(self.holder)


class Memory:
    def __init__(self, queue: Queue, ordinal: int, total: int) -> None:
        self._queue, self._total = queue, total
        self._freed: deque[object] = deque()
        wanted = cu.CUmemPoolProps()
        wanted.allocType = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        wanted.location.type, wanted.location.id = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE, ordinal
        self._pool = queue.own(check(cu.cuMemPoolCreate(wanted)), cu.cuMemPoolDestroy)
        kept = cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        check(cu.cuMemPoolSetAttribute(self._pool, kept, cu.cuuint64_t(total // 8)))

    @property
    def reserved(self) -> int:
        asked = cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT
        with self._queue:
            return int(check(cu.cuMemPoolGetAttribute(self._pool, asked)))

    def free_bytes(self) -> int:
        """The driver's free memory, plus what the pool holds unused."""
        with self._queue:
            self.collect()
            status, free, _ = cu.cuMemGetInfo()
            check((status,))
            used = check(cu.cuMemPoolGetAttribute(self._pool, cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_USED_MEM_CURRENT))
        return int(free) + self.reserved - int(used)

    def collect(self) -> None:
        """Return dropped buffers to the pool, which reuses a range only for work that comes after its last use."""
        while self._freed:
            try:
                self._queue.free(self._freed.popleft())
            except IndexError:
                break
        self._queue.collect()

    def allocate(self, device: Device, nbytes: int) -> CudaBuffer:
        if nbytes <= self._total:
            for last in (False, True):
                try:
                    return self._from_pool(device, nbytes)
                except OutOfMemory:
                    if not last:
                        self._make_room()
        raise OutOfMemory(f"cannot allocate {nbytes} bytes on {device.name}")

    def _from_pool(self, device: Device, nbytes: int) -> CudaBuffer:
        queue = self._queue
        with queue:
            self.collect()
            pointer = check(cu.cuMemAllocFromPoolAsync(max(nbytes, _LEAST_BYTES), self._pool, queue.trunk))
            queue.own(pointer, lambda each: cu.cuMemFreeAsync(each, queue.stream()))
        return CudaBuffer(device, nbytes, int(pointer), pointer, self._freed.append)

    def _make_room(self) -> None:
        gc.collect()
        with self._queue:
            self.collect()
            check(cu.cuStreamSynchronize(self._queue.stream()))
            check(cu.cuMemPoolTrimTo(self._pool, 0))

    def allocate_mapped(self, device: Device, nbytes: int) -> CudaBuffer:
        queue = self._queue
        with queue:
            self.collect()
            flags, size = cu.CU_MEMHOSTALLOC_PORTABLE | cu.CU_MEMHOSTALLOC_DEVICEMAP, max(nbytes, _LEAST_BYTES)
            pointer = check(cu.cuMemHostAlloc(size, flags))
            host = memoryview((ctypes.c_char * size).from_address(pointer)).cast("B")[:nbytes]
            queue.own(host, partial(_free_mapped, pointer))
            buffer = CudaBuffer(device, nbytes, int(check(cu.cuMemHostGetDevicePointer(pointer, 0))), host, queue.drop)
        buffer.host = host
        return buffer

    def allocate_unpooled(self, device: Device, nbytes: int) -> CudaBuffer:
        with self._queue:
            self.collect()
            pointer = self._queue.own(check(cu.cuMemAlloc(max(nbytes, _LEAST_BYTES))), cu.cuMemFree)
        return CudaBuffer(device, nbytes, int(pointer), pointer, self._queue.drop)

    def lend(self, buffer: CudaBuffer) -> None:
        """Keep a buffer's memory until the buffer is gone and all streams are done, even if the device closes."""
        if buffer.release == self._freed.append:
            pointer, buffer.holder, buffer.release = buffer.holder, None, None
            self._queue.disown(pointer)
            weakref.finalize(buffer, _free_lent, self._queue.context, pointer).atexit = False


def _free_mapped(pointer: int, host: memoryview) -> None:
    with suppress(BufferError):
        host.release()
    cu.cuMemFreeHost(pointer)


def _free_lent(context: Any, pointer: Any) -> None:
    cu.cuCtxPushCurrent(context)
    cu.cuCtxSynchronize()
    cu.cuMemFree(pointer)
    cu.cuCtxPopCurrent()
