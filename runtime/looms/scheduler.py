"""Shares a device's one queue among the stacks of a pool, a frame at a time."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Iterable
from enum import Enum, auto
from typing import Protocol

from loomc.runtime.device import Device
from loomc.runtime.errors import DeviceError
from loomc.runtime.waiting import Fence

#: The queue runs in order, so this bounds what an urgent stack waits behind. A second frame keeps the device busy.
_FRAMES_IN_FLIGHT = 2
_PACE_SECONDS = 0.001


class Outcome(Enum):
    MOVED = auto()
    #: The device or a loom's pace holds the work up.
    BUSY = auto()
    #: There is no work, or all of it waits for mail.
    STALLED = auto()


class Schedulable(Protocol):
    """What the scheduler needs of a stack."""

    priority: int

    def _turn(self) -> Outcome: ...

    def _fail(self, error: BaseException) -> None: ...


class Scheduler:
    """It has no thread: whoever polls or waits for a stack drives all of them."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._frames: deque[Fence] = deque()

    def frame(self, stacks: Iterable[Schedulable]) -> Outcome:
        """Give each stack a turn, by priority and then by age. The caller holds the pool's lock."""
        stacks = sorted(stacks, key=lambda each: -each.priority)
        try:
            while self._frames and self._frames[0].wait(0):
                self._frames.popleft()
            if len(self._frames) >= _FRAMES_IN_FLIGHT:
                return Outcome.BUSY
            outcomes = [each._turn() for each in stacks]
            # This also finds a lost device where every stack is waiting.
            fence = self._device.fence()
            if Outcome.MOVED in outcomes:
                self._frames.append(fence)
                return Outcome.MOVED
        except DeviceError as error:
            self._frames.clear()
            for each in stacks:
                each._fail(error)
            return Outcome.MOVED
        return Outcome.BUSY if Outcome.BUSY in outcomes else Outcome.STALLED

    def rest(self, seconds: float) -> None:
        """Wait until another frame may be worth trying. The caller does not hold the lock."""
        try:
            self._frames[0].wait(seconds)
        except IndexError:
            time.sleep(min(seconds, _PACE_SECONDS))
        except DeviceError:
            pass  # The next frame meets it again, and fails the stacks.
