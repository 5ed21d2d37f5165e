"""What holds for every driver: none survives `fork`, and Mesa's for CPUs limits loops."""

from __future__ import annotations

import os
import re

from loomc.runtime.errors import FORKED, DeviceError

#: `LP_MAX_TGSI_LOOP_ITERATIONS` in Mesa's source, and the first release that is known to be without it.
_LLVMPIPE_ITERATIONS, _UNLIMITED_MESA = 65_535, 26

_process: int | None = None


def claim() -> None:
    """Call it before loading a driver. In a forked child, drivers wait for threads and locks of the parent's."""
    global _process
    if _process not in (None, os.getpid()):
        raise DeviceError(FORKED)
    _process = os.getpid()


def loop_iterations(name: str, driver: str) -> int:
    """The limit of that name, from a device's name and its driver's description."""
    release = re.search(r"Mesa (\d+)", driver)
    limited = name.startswith("llvmpipe") and not (release and int(release[1]) >= _UNLIMITED_MESA)
    return _LLVMPIPE_ITERATIONS if limited else 0
