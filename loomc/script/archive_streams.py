"""The `octozip_*` builtins that take an archive's blocks one at a time."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from loomc.frontends.flow.values import Fault, whole
from loomc.lib import octozip
from loomc.script.archives import check_real, opened, to_value
from loomc.script.arrays import GpuArray
from loomc.script.context import Host


class Blocks:
    """An archive's blocks in order, and the last that was taken."""

    def __init__(self, archive: octozip.Archive, priority: int = 0) -> None:
        for entry in archive.values():
            check_real(entry)
        self._archive, self.stream = archive, archive.stream(blocks=1, priority=priority)
        self.last: GpuArray | None = None

    def take(self) -> GpuArray:
        name, block = next(self.stream)
        self.last = to_value(self._archive[name], block)
        return self.last


def table(host: Host) -> dict[str, Callable[..., Any]]:
    handles = host.handles

    def blocks(handle: Any) -> Blocks:
        return handles.get(handle, Blocks, "stream")

    def start(handle: Any, priority: Any = 0) -> float:
        return handles.add(Blocks(opened(host, handle).archive, whole(priority)))

    def advance(handle: Any) -> float:
        if not blocks(handle).stream.ready:
            # A program that asks again at once would keep the reading threads from running.
            time.sleep(0)
            return 0.0
        blocks(handle).take()
        return 1.0

    def last(handle: Any) -> Any:
        if blocks(handle).last is None:
            raise Fault("the stream has no block until octozip_next has given 1")
        return blocks(handle).last

    return {
        "stream": start,
        "next": advance,
        "stream_block": last,
        "stream_done": lambda handle: float(blocks(handle).stream.done),
        "stream_close": lambda handle: handles.remove(handle, Blocks, "stream").stream.close(),
    }
