"""A loom's dispatches, recorded once and run in one submission."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Self

from loomc.runtime.device import Recording
from loomc.runtime.errors import LoomError
from loomc.runtime.looms.chain import Chain
from loomc.runtime.waiting import SLICE_SECONDS, Deadline, Fence

if TYPE_CHECKING:
    from loomc.runtime.looms.loom import Loom


class Program:
    """`Loom.build` makes one. Each dispatch keeps its scalars, and sees the effects of those before it."""

    def __init__(self, loom: Loom, chain: Chain) -> None:
        self._loom, self._chain, self._count = loom, chain, loom._count(chain)
        self._recording: Recording | None = loom._device.assemble(chain)
        self._fence: Fence | None = None
        self._closed = False
        loom._programs.add(self)

    def __len__(self) -> int:
        return self._count

    def __repr__(self) -> str:
        return "<closed program>" if self._closed else f"<program of {len(self)} dispatches>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def launch(self) -> None:
        """Start it, as soon as the loom's pace allows, without waiting for it."""
        self._launch(Deadline(None))

    def poll(self) -> bool:
        """Whether the last launch is done."""
        if done := self._last().wait(0):
            self._loom._check_results()
        return done

    def wait(self, timeout: float | None = None) -> None:
        """Wait for the last launch. After a TimeoutError it goes on, and can be waited for again."""
        self._wait(Deadline(timeout))

    def run(self, timeout: float | None = None) -> None:
        """Launch it and wait."""
        deadline = Deadline(timeout)
        self._launch(deadline)
        self._wait(deadline)

    def close(self) -> None:
        """Free it, once its launches are done. Closing its loom does the same."""
        with self._loom._lock:
            self._closed, self._chain, self._recording, self._fence = True, Chain(), None, None

    def _launch(self, deadline: Deadline) -> None:
        while not self._try_launch():
            time.sleep(min(self._loom._delay(), deadline.slice("the loom's pace allowed no launch in time")))

    def _try_launch(self) -> bool:
        loom, device = self._loom, self._loom._device
        with loom._lock:
            loom._check_active()
            self._check()
            loom._pool._check_immediate()
            if loom._delay():
                return False
            if self._recording is None:
                self._recording = device.assemble(self._chain)
            # If Ctrl-C comes next, the fence of an earlier launch must not pass for this one's.
            self._fence = None
            device.replay(self._recording)
            self._fence = device.fence()
            if loom._status:
                loom._status.watch(self._fence)
            loom._launched_at = time.monotonic()
            loom._dispatches += self._count
            return True

    def _wait(self, deadline: Deadline) -> None:
        fence = self._last()
        while not fence.wait(min(deadline.left(), SLICE_SECONDS)):
            deadline.slice("the program is still running")
        self._loom._check_results()

    def _replace(self, chain: Chain) -> None:
        self._chain, self._recording = chain, None

    def _last(self) -> Fence:
        with self._loom._lock:
            self._check()
            if self._fence is None:
                raise LoomError("the program has not been launched")
            return self._fence

    def _check(self) -> None:
        self._loom._check()
        if self._closed:
            raise LoomError("the program is closed")
