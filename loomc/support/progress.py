"""How long jobs report their progress, and the line that shows it on a terminal."""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

#: Called with the units of work that are done, and with their total.
Progress = Callable[[int, int], object]

_REDRAW_SECONDS = 0.1


@contextmanager
def progress_line(describe: Callable[[int, int, float], str], quiet: bool) -> Iterator[Progress]:
    """Show progress on standard error if that is a terminal, and clear the line at the end.

    `describe` makes the line from the units that are done, their total, and the units done in a second.
    """
    started, drawn = time.monotonic(), -math.inf

    def draw(line: str) -> None:
        if sys.stderr.isatty() and not quiet:
            print(f"\r{line:<60}\r", end="", file=sys.stderr, flush=True)

    def progress(done: int, total: int) -> None:
        nonlocal drawn
        if (now := time.monotonic()) > drawn + _REDRAW_SECONDS:
            drawn = now
            draw(describe(done, total, done / max(now - started, 1e-3)))

    try:
        yield progress
    finally:
        draw("")
