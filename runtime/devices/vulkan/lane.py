"""Copies that run beside the queue's work, on a queue of the device's copy engine if it has one."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from loomc.runtime.devices.vulkan.api import NULL, Handle, array, check, create, ffi, lib, struct, vk
from loomc.runtime.devices.vulkan.commands import Commands
from loomc.runtime.devices.vulkan.encoder import Encoder
from loomc.runtime.devices.vulkan.memory import VulkanBuffer
from loomc.runtime.devices.vulkan.queue import Queue


class _Errand(Encoder):
    """One copy. Semaphores order it and its memory, so it has no barriers, which a copy engine could not run."""

    def __init__(self, commands: Commands) -> None:
        super().__init__(commands)
        self.may_start, self.done = (array("VkSemaphore", [create(self.device, "Semaphore")]) for _ in range(2))

    def _order(self) -> None:
        pass

    def destroy(self) -> None:
        for each in (self.may_start, self.done):
            lib.vkDestroySemaphore(self.device, each[0], NULL)
        super().destroy()


class Lane:
    def __init__(self, queue: Queue, commands: Commands) -> None:
        """If `commands` are for the queue's own family, this is that queue again."""
        self._queue, self._commands = queue, commands
        made = ffi.new("VkQueue*")
        lib.vkGetDeviceQueue(queue.device, commands.family, 0, made)
        self._handle = made[0]
        self._errands: list[_Errand] = []
        self._spare: list[_Errand] = []

    def copy(
        self, source: VulkanBuffer, target: VulkanBuffer, offset: int, nbytes: int, work: Callable[[], object]
    ) -> None:
        queue, started = self._queue, list[_Errand]()
        try:
            with queue.lock:
                queue.check()
                if not self._spare:
                    self._errands.append(_Errand(self._commands))
                    self._spare.append(self._errands[-1])
                errand = self._spare.pop()
                errand.begin()
                errand.copy(source, 0, target, offset, nbytes)
                check(lib.vkEndCommandBuffer(errand.handle), "end a command buffer")
                queue.submit()
                queue.run_together(
                    _submission(queue.handle, signal=errand.may_start),
                    _submission(self._handle, errand.may_start, errand, errand.done),
                    (started.append, errand),
                )
            work()
            self._rejoin(started)
        except BaseException:
            # Unlike a `finally`, this also makes up for a first try that Ctrl-C has cut short.
            self._rejoin(started)
            raise

    def _rejoin(self, started: list[_Errand]) -> None:
        """Make the queue's later work wait for the copy, if one has started and that has not been done."""
        queue = self._queue
        with queue.lock:
            queue.check()
            for errand in started[:]:
                queue.submit()
                queue.run_together(_submission(queue.handle, wait=errand.done), (started.clear,))
                queue.open()
                queue.defer(partial(self._spare.append, errand))
            # Whoever waits for the queue needs a batch that comes after the copy.
            queue.open()

    def destroy(self) -> None:
        for each in self._errands:
            each.destroy()


def _submission(to: Handle, wait: Handle = NULL, work: Encoder | None = None, signal: Handle = NULL) -> tuple[Any, ...]:
    info = struct(
        "SubmitInfo",
        waitSemaphoreCount=wait != NULL,
        pWaitSemaphores=wait,
        pWaitDstStageMask=array("VkPipelineStageFlags", [vk.VK_PIPELINE_STAGE_ALL_COMMANDS_BIT]),
        commandBufferCount=work is not None,
        pCommandBuffers=array("VkCommandBuffer", [work.handle]) if work else NULL,
        signalSemaphoreCount=signal != NULL,
        pSignalSemaphores=signal,
    )
    return lib.vkQueueSubmit, to, 1, info, NULL
