"""Copies of a loom's words in memory that a message-passing library can use while the device computes."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from loomc.runtime.looms.words import BITS, Words, over
from loomc.runtime.waiting import Fence


class Parcel:
    """Room for some words: on a cuda device if `on_device` is set, and otherwise on the host."""

    def __init__(self, words: Words, on_device: bool) -> None:
        self._words, self._on_device, nbytes = words.bits, on_device, 4 * len(words)
        device: Any = words._binder.device
        buffer: Any = device.allocate_unpooled(nbytes) if on_device else device.allocate_mapped(nbytes)
        self._device, self._room = device, over(words._binder, buffer, BITS) if buffer else None
        #: What to give the library, within `accessible`. It is valid while the parcel is alive.
        self.memory: Any
        if on_device:
            self.memory = _CudaArray(buffer.address, len(words))
        else:
            self.memory = np.frombuffer(buffer.host, np.uint32) if buffer else np.empty(len(words), np.uint32)

    def load(self) -> None:
        """Start copying the words into it."""
        if self._room:
            self._room.assign(self._words)
        else:
            self.memory[:] = self._words.numpy()

    def store(self) -> None:
        """Start copying its contents to the words."""
        self._words.assign(self._room or self.memory)

    def fence(self) -> Fence:
        """Once this is done, so are the copies so far, and the library may use the memory."""
        fence: Fence = self._device.fence()
        return fence

    def accessible(self) -> AbstractContextManager[None]:
        """The library's calls go within this, and loomc's do not. It makes the GPU's context current."""
        return self._device.current() if self._on_device else nullcontext()


class _CudaArray:
    def __init__(self, address: int, count: int) -> None:
        self.__cuda_array_interface__ = {"shape": (count,), "typestr": "<u4", "data": (address, False), "version": 3}
