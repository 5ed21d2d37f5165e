"""How much memory the host has to spare."""

from __future__ import annotations

import math
import os
import re
from contextlib import suppress
from pathlib import Path


def available_bytes() -> float:
    """What this process could still take without swapping, or infinity where the system does not tell."""
    available = math.inf
    with suppress(AttributeError, ValueError, OSError):
        available = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") * 0.75
    with suppress(OSError, IndexError):
        available = 1024 * int(re.findall(r"MemAvailable: *(\d+)", Path("/proc/meminfo").read_text())[0])
    with suppress(OSError, ValueError):
        available = min(available, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return available
