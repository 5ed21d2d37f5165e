"""Checkpoints on a timer, which a thread writes while the program goes on."""

from __future__ import annotations

import os
import threading
import time
import warnings
import weakref
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from functools import partial
from typing import Any

from loomc import Device
from loomc.formats.files import PathLike
from loomc.lib.lattice import HMC
from loomc.lib.octozip._checkpoints import Snapshot, residents_of
from loomc.runtime import DeviceError
from loomc.support import forks
from loomc.support.closing import Closing


class Autosave(Closing):
    """Checkpoints a state every so many `seconds`. The program waits only while the state is copied to the host.

    A thread writes the file, as safely as `checkpoint` does. If that fails, the next call of any method raises the
    error. With `compress` the thread encodes on the device, and so competes with the program's kernels.
    """

    def __init__(
        self, path: PathLike, seconds: float = 60.0, *, compress: bool = False, device: Device | str | None = None
    ) -> None:
        if not seconds >= 0:
            raise ValueError(f"seconds must be 0 or more, not {seconds}")
        # The thread must not follow the program into another working directory.
        self._path = os.path.join(os.getcwd(), path)
        self._seconds, self._compress, self._device = seconds, compress, device
        self._last, self._closed, self._ticked = time.monotonic(), False, False
        #: The next snapshot takes over its memory, since fresh pages would stall the program several times as long.
        self._snapshot: Snapshot | None = None
        #: The thread's work, until its result has been seen.
        self._pending: list[Future[object]] = []
        weakref.finalize(self, _warn_if_failed, self._path, self._pending)

    def tick(self, state: Mapping[str, Any]) -> bool:
        """Start a checkpoint if one is due and the last is written, and return whether it did. Call it between steps.

        The first call also checks that the state can be saved.
        """
        self._check_open()
        if self._pending and not self._pending[0].done():
            return False
        self.wait()
        is_due = time.monotonic() - self._last >= self._seconds
        if is_due or not self._ticked:
            _refuse_shared_chains(state)
        if is_due:
            self.save(state)
        elif self._snapshot is None:
            self._snapshot = Snapshot(state, self._device, rehearsal=True)
            self._start(self._snapshot.touch)
        self._ticked = True
        return is_due

    def save(self, state: Mapping[str, Any]) -> None:
        """Start a checkpoint now, after waiting for the last to be written, and restart the timer."""
        self._check_open()
        self.wait()
        self._snapshot = Snapshot(state, self._device, reusing=self._snapshot)
        self._last = time.monotonic()
        self._start(partial(self._snapshot.save, self._path, self._compress))

    def wait(self) -> None:
        """Wait until the last checkpoint that was started is on the disk."""
        if self._pending:
            # After Ctrl-C it is still pending.
            self._pending[0].exception()
            self._pending.pop().result()

    def close(self) -> None:
        """Wait as `wait` does, and free the copy of the state. This starts no checkpoint."""
        self._closed, self._snapshot = True, None
        self.wait()

    def _check_open(self) -> None:
        if self._closed:
            raise ValueError("the autosave is closed")

    def _start(self, work: Callable[[], object]) -> None:
        future: Future[object] = forks.future(Future(), DeviceError)

        # It keeps `self` alive, so that the finaliser runs only once there is a result.
        def run(owner: Autosave) -> None:
            if not future.set_running_or_notify_cancel():
                return
            try:
                future.set_result(work())
            except BaseException as error:
                future.set_exception(error)

        # Python waits for this thread before it exits, even if a daemon has started it.
        thread = threading.Thread(target=run, args=[self], name="octozip-autosave", daemon=False)
        try:
            self._pending.append(future)
            thread.start()
        except RuntimeError:
            # Python starts no threads once it is exiting.
            run(self)
        except BaseException:
            # After Ctrl-C the thread may never start, and nobody must wait for it then.
            if future.cancel():
                self._pending.clear()
            raise


def _refuse_shared_chains(state: Mapping[str, Any]) -> None:
    if any(isinstance(each, HMC) and each.ranks > 1 for each in residents_of(state).values()):
        raise ValueError("MPI's ranks must save an HMC together, and their timers differ: call save at the same step")


def _warn_if_failed(path: str, pending: list[Future[object]]) -> None:
    if pending and pending[0].done() and (error := pending[0].exception()):
        warnings.warn(f"the checkpoint {path} was not written: {error}", RuntimeWarning, stacklevel=1)
