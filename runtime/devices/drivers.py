"""What holds for every driver: none survives `fork`, and Mesa's for CPUs limits loops."""

from __future__ import annotations

import ctypes
import os
import re

from loomc.runtime.errors import FORKED, DeviceError

#: `LP_MAX_TGSI_LOOP_ITERATIONS` in Mesa's source, and the first release that is known to be without it.
_LLVMPIPE_ITERATIONS, _UNLIMITED_MESA = 65_535, 26

_process: int | None = None


def claim() -> None:
    """Call this before loading a driver. It raises in a forked child, where the driver would deadlock."""
    global _process
    if _process not in (None, os.getpid()):
        raise DeviceError(FORKED)
    _process = os.getpid()


def _skip_exit_handlers() -> None:
    """Have a forked child end once Python has finished, since a driver's exit handler would hang or crash there."""
    if _process is not None and hasattr(libc := ctypes.CDLL(None), "on_exit"):
        libc.on_exit(libc._exit, None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_skip_exit_handlers)


def loop_iterations(name: str, driver: str) -> int:
    """The value of `Limits.loop_iterations` for a device, from its name and its driver's description."""
    release = re.search(r"Mesa (\d+)", driver)
    limited = name.startswith("llvmpipe") and not (release and int(release[1]) >= _UNLIMITED_MESA)
    return _LLVMPIPE_ITERATIONS if limited else 0
