"""Gathers commands into batches, submits them, and destroys objects once no batch can be using them."""

from __future__ import annotations

import math
import operator
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import starmap
from queue import SimpleQueue
from typing import Any, TypeVar

from loomc.runtime.devices.vulkan.api import NULL, Handle, check, create, ffi, lib, result_name, struct, vk
from loomc.runtime.devices.vulkan.commands import Commands
from loomc.runtime.devices.vulkan.encoder import Encoder
from loomc.runtime.errors import FORKED, DeviceError, DeviceLost
from loomc.runtime.waiting import Fence
from loomc.support import forks

#: A submission costs as much as several commands, so this many share one.
BATCH_COMMANDS = 256
#: How often the background thread looks for a batch that was left open.
_TICK_SECONDS = 0.001
#: The host waits rather than run further ahead, which bounds the memory that commands take.
_MOST_IN_FLIGHT = 64
#: A wait for a GPU polls for this long first, since waking a thread takes longer than a small kernel does. On an
#: H100 that is 0.2 ms. Only the main thread polls for long, since others would compete for the interpreter's lock.
_SPIN_SECONDS, _MAIN_SPIN_SECONDS = 0.0002, 0.002
#: Waits are cut into slices, between which Python can deliver Ctrl-C.
_SLICE_NANOSECONDS = 50_000_000

_T = TypeVar("_T")


class Batch(Encoder):
    def __init__(self, commands: Commands) -> None:
        super().__init__(commands)
        self.fence: Handle = ffi.new("VkFence[]", [create(self.device, "Fence")])
        self.serial = 0
        #: Threads that wait on the fence, which must not be reset under them.
        self.waiters: set[int] = set()
        self.garbage: list[Callable[[], None]] = []

    def destroy(self) -> None:
        lib.vkDestroyFence(self.device, self.fence[0], NULL)
        super().destroy()


class _InUse:
    """Keeps the device from being destroyed while a thread uses it without the lock. It does not nest."""

    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self.threads: set[int] = set()

    def __enter__(self) -> None:
        try:
            with self._queue.lock:
                self._queue.check()
                self.threads.add(threading.get_ident())
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_: object) -> None:
        self.threads.discard(threading.get_ident())


class VulkanFence(Fence):
    def __init__(self, queue: Queue, serial: int) -> None:
        self._queue, self._serial = queue, serial

    def wait(self, timeout: float | None = None) -> bool:
        return self._queue.wait(self._serial, timeout)


class Queue:
    """The main queue of a device. `open`, `submit`, `submit_if_full`, `run_atomically` and `is_idle` need `lock`."""

    def __init__(self, commands: Commands, is_gpu: bool) -> None:
        self.device, self.commands = commands.device, commands
        self._is_gpu = is_gpu
        self.lock = forks.lock()
        #: The batch that takes commands, if one is open.
        self.batch: Batch | None = None
        #: What the background thread calls last, when the device is idle and no other thread is inside it.
        self.teardown: list[Callable[[], None]] = []
        self._buffers = ffi.new("VkCommandBuffer[2]")
        self._submission = struct("SubmitInfo", pCommandBuffers=self._buffers)
        self._serial = 0
        #: The function that destroys each object that `own` was given, unless it has been destroyed since.
        self._owned: dict[object, Callable[[], object]] = {}
        self._batches: list[Batch] = []
        self._in_flight: deque[Batch] = deque()
        self._spare: list[Batch] = []
        self._dropped: deque[Callable[[], None]] = deque()
        self.in_use = _InUse(self)
        self._lost: str | None = None
        #: Empty while the queue takes work, and then the reason why it no longer does.
        self._closing = ""
        self._asleep = True
        # Unlike an Event, this may be signalled by a finaliser that interrupts the thread that waits on it.
        self._wakeup: SimpleQueue[None] = SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="loomc-vulkan", daemon=True)
        self._thread.start()

    def check(self) -> None:
        if self._closing:
            raise DeviceError(self._closing)
        if self._lost is not None:
            raise DeviceLost(self._lost)

    def open(self) -> Batch:
        self.check()
        if self.batch is None:
            self._retire()
            if len(self._in_flight) >= _MOST_IN_FLIGHT:
                self._check_progress(self._await(self._in_flight[0]))
                self._retire()
            if not self._spare:
                self._batches.append(Batch(self.commands))
                self._spare.append(self._batches[-1])
            self._spare[-1].begin()
            self._serial += 1
            self._spare[-1].serial = self._serial
            if self._asleep:
                self._wakeup.put(None)
                self._asleep = False
            self.batch = self._spare.pop()
        return self.batch

    def submit(self, recorded: Encoder | None = None) -> None:
        """Submit the open batch, if there is one, and a recorded command buffer after it."""
        batch = self.batch if recorded is None else self.open()
        if batch is None:
            return
        self._buffers[0], self._buffers[1] = batch.handle, NULL if recorded is None else recorded.handle
        self._submission.commandBufferCount = 1 if recorded is None else 2
        for _ in range(len(self._dropped)):
            batch.garbage.append(self._dropped.popleft())
        batch.to_host()
        self.run_atomically(
            (lib.vkEndCommandBuffer, batch.handle),
            (lib.vkResetFences, self.device, 1, batch.fence),
            (lib.vkQueueSubmit, self.commands.queue, 1, self._submission, batch.fence[0]),
            (self._in_flight.append, batch),
            (setattr, self, "batch", None),
        )

    def run_atomically(self, *steps: tuple[Any, ...]) -> None:
        """Make calls until one returns an error. No bytecode runs between them, so Ctrl-C cannot lose a batch."""
        if result := next(filter(None, starmap(operator.call, steps)), 0):
            # Whatever the cause, work that later commands depend on is gone.
            raise self._lose(result)

    def is_idle(self) -> bool:
        """Whether all work so far is known to be done."""
        self.check()
        if self.batch is None and self._in_flight:
            self._retire()
        return self.batch is None and not self._in_flight

    def submit_if_full(self) -> None:
        if self.batch is not None and self.batch.count >= BATCH_COMMANDS:
            self.submit()

    def fence(self) -> Fence:
        with self.lock:
            self.check()
            self.submit()
            return VulkanFence(self, self._serial)

    def wait(self, serial: int | None = None, timeout: float | None = None) -> bool:
        """Wait for one batch and those before it, or for all so far, and say whether they were done in time.

        Other threads go on meanwhile.
        """
        thread, batch = threading.get_ident(), None
        try:
            with self.lock:
                self.check()
                last = self._serial if serial is None else serial
                if last == self._serial:
                    self.submit()
                batch = next((each for each in reversed(self._in_flight) if each.serial <= last), None)
                if batch is None:
                    self._retire()
                    return True
                batch.waiters.add(thread)
            result = self._await(batch, timeout)
        finally:
            if batch is not None:
                batch.waiters.discard(thread)
        with self.lock:
            self._check_progress(result)
            self.check()
            self._retire()
        return bool(result != vk.VK_TIMEOUT)

    def own(self, thing: _T, destroy: Callable[[_T], object]) -> _T:
        """Have an object destroyed with the device, unless `drop` is called for it first."""
        self._owned[thing] = partial(destroy, thing)
        return thing

    def drop(self, *things: object) -> None:
        """Destroy objects that it owns, once all work so far is done. A finaliser may call this."""
        for each in things:
            self.defer(partial(self._free, each))

    def defer(self, destroy: Callable[[], None]) -> None:
        """Call `destroy` once all work so far is done. This takes no lock, so a finaliser may call it."""
        self._dropped.append(destroy)

    def close(self) -> None:
        """Have the background thread finish the work and tear the device down.

        The collector may call this on that thread, with the lock held.
        """
        self._closing = "the device is closed"
        # Ctrl-C may have left this thread listed as using the device, or as waiting.
        for threads in (self.in_use.threads, *(each.waiters for each in list(self._batches))):
            threads.discard(threading.get_ident())
        self._wakeup.put(None)
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def abandon(self) -> None:
        """In a forked child, keep every later call from reaching the driver."""
        self._closing, self.batch = FORKED, None

    def _free(self, thing: object) -> None:
        self._owned.pop(thing)()

    def _lose(self, result: int) -> DeviceLost:
        self._lost = f"the device is lost: {result_name(result)}"
        self.batch = None
        return DeviceLost(self._lost)

    def _await(self, batch: Batch, timeout: float | None = None) -> int:
        start, limit = time.perf_counter(), math.inf if timeout is None else timeout
        spin = _MAIN_SPIN_SECONDS if threading.current_thread() is threading.main_thread() else _SPIN_SECONDS
        while True:
            spent = time.perf_counter() - start
            polls = self._is_gpu and spent < spin
            pause = 0 if polls else int(max(min((limit - spent) * 1e9, _SLICE_NANOSECONDS), 0))
            result: int = lib.vkWaitForFences(self.device, 1, batch.fence, 1, pause)
            if result != vk.VK_TIMEOUT or spent >= limit:
                return result

    def _check_progress(self, result: int) -> None:
        if result == vk.VK_ERROR_DEVICE_LOST:
            raise self._lose(result)
        check(result, "wait for work")

    def _retire(self) -> None:
        """Recycle the batches that are done, and destroy what waited for them."""
        while self._in_flight:
            batch = self._in_flight[0]
            # This thread is not waiting now, whatever Ctrl-C has left there.
            batch.waiters.discard(threading.get_ident())
            if batch.waiters:
                break
            if status := lib.vkGetFenceStatus(self.device, batch.fence[0]):
                self._check_progress(status)
                return
            while batch.garbage:
                batch.garbage.pop()()
            self._spare.append(self._in_flight.popleft())
        while self._dropped and self.batch is None and not self._in_flight:
            self._dropped.popleft()()

    def _serve(self) -> None:
        self._wakeup.get()
        while not self._closing:
            serial = self._serial
            time.sleep(_TICK_SECONDS)
            # A thread that fills batch after batch submits them itself, and is not held up for the lock.
            if serial != self._serial:
                continue
            with self.lock, suppress(DeviceLost):
                self._asleep = True
                self.submit()
            self._wakeup.get()
        self._destroy()

    def _destroy(self) -> None:
        while True:
            with self.lock, suppress(DeviceLost):
                self.submit()
                if not self.in_use.threads and not any(each.waiters for each in self._in_flight):
                    break
            time.sleep(_TICK_SECONDS)
        with self.lock:
            # This fails only on a lost device, whose objects may be destroyed all the same.
            lib.vkDeviceWaitIdle(self.device)
            for batch in self._batches:
                self._dropped.extend(batch.garbage)
                batch.destroy()
            while self._dropped:
                self._dropped.popleft()()
            while self._owned:
                self._owned.popitem()[1]()
            while self.teardown:
                self.teardown.pop()()
