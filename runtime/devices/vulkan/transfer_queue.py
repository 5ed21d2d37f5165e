"""Copies that run concurrently with the main queue, on a dedicated transfer queue if the device has one."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from loomc.runtime.devices.vulkan.api import NULL, Handle, check, create, lib, struct, vk
from loomc.runtime.devices.vulkan.buffers import VulkanBuffer
from loomc.runtime.devices.vulkan.commands import Commands
from loomc.runtime.devices.vulkan.encoder import Encoder
from loomc.runtime.devices.vulkan.queue import Queue


class _Transfer(Encoder):
    """One copy. Semaphores order it and its memory, so it needs no barriers, which a transfer queue could not run."""

    def __init__(self, commands: Commands, main_queue: Handle) -> None:
        super().__init__(commands)
        self._semaphores = may_start, done = create(self.device, "Semaphore"), create(self.device, "Semaphore")
        #: The calls that start the copy after the main queue's work so far.
        self.start = _submission(main_queue, signal=may_start), _submission(commands.queue, may_start, self, done)
        #: The call that makes the main queue wait for it.
        self.join = _submission(main_queue, wait=done)

    def _order(self) -> None:
        pass

    def destroy(self) -> None:
        for each in self._semaphores:
            lib.vkDestroySemaphore(self.device, each, NULL)
        super().destroy()


class TransferQueue:
    def __init__(self, queue: Queue, commands: Commands) -> None:
        """If `commands` are for the family of the main queue, the copies are submitted to the main queue."""
        self._queue, self._commands = queue, commands
        self._spare: list[_Transfer] = []

    def copy(self, source: VulkanBuffer, target: VulkanBuffer, offset: int, work: Callable[[], object]) -> None:
        queue, started = self._queue, list[_Transfer]()
        try:
            with queue.lock:
                queue.check()
                if not self._spare:
                    self._spare.append(queue.own(_Transfer(self._commands, queue.commands.queue), _Transfer.destroy))
                transfer = self._spare.pop()
                transfer.begin()
                transfer.copy(source, 0, target, offset, source.nbytes)
                check(lib.vkEndCommandBuffer(transfer.handle), "end a command buffer")
                queue.submit()
                queue.run_atomically(*transfer.start, (started.append, transfer))
            work()
            self._join(started)
        except BaseException:
            # Unlike a `finally`, this also makes up for a first try that Ctrl-C has cut short.
            self._join(started)
            raise

    def _join(self, started: list[_Transfer]) -> None:
        """Make the main queue's later work wait for the copy in `started`, if any. Calling it twice is harmless."""
        queue = self._queue
        with queue.lock:
            queue.check()
            for transfer in started[:]:
                queue.submit()
                queue.run_atomically(transfer.join, (started.clear,))
                queue.open()
                queue.defer(partial(self._spare.append, transfer))
            # Whoever waits for the queue needs a batch that comes after the copy.
            queue.open()


def _submission(to: Handle, wait: Handle = None, work: Encoder | None = None, signal: Handle = None) -> tuple[Any, ...]:
    info = struct(
        "SubmitInfo",
        pWaitSemaphores=[wait] if wait else [],
        pWaitDstStageMask=[vk.VK_PIPELINE_STAGE_ALL_COMMANDS_BIT],
        pCommandBuffers=[work.handle] if work else [],
        pSignalSemaphores=[signal] if signal else [],
    )
    return lib.vkQueueSubmit, to, 1, info, NULL
