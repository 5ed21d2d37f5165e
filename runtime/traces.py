"""Traces in the JSON trace event format, which Perfetto opens."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from loomc.support.paths import write_whole

#: A start and an end, in nanoseconds.
Interval = tuple[int, int]


class Trace:
    def __init__(self, zero: int, processes: Mapping[int, str], tracks: Mapping[str, tuple[int, int]]) -> None:
        """`zero` is when it starts on the host's clock. `tracks` has each track's process and thread number."""
        self._zero, self._tracks = zero, tracks
        self._events: list[dict[str, Any]] = []
        for pid, name in processes.items():
            self._events.append({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}})
        for name, (pid, tid) in tracks.items():
            self._events.append({"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": {"name": name}})

    def add(self, track: str, name: str, interval: Interval, args: Mapping[str, Any], shift: int = 0) -> None:
        """`shift` takes the interval's clock to the host's."""
        (pid, tid), (start, end) = self._tracks[track], interval
        times = {"ts": (start + shift - self._zero) / 1000, "dur": (end - start) / 1000}
        self._events.append({"ph": "X", "cat": track, "name": name, "pid": pid, "tid": tid, **times, "args": args})

    def save(self, path: str | os.PathLike[str]) -> None:
        write_whole(Path(path), json.dumps({"displayTimeUnit": "ns", "traceEvents": self._events}).encode())


def clock_shift(intervals: Iterable[tuple[Interval, Interval | None]]) -> int:
    """The least shift of a device's clock with which nothing starts there before the host has asked for it."""
    return max((host[0] - device[0] for host, device in intervals if device), default=0)
