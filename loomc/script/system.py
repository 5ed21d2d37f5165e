"""The builtins for the process: its arguments, clocks, standard streams and random numbers."""

from __future__ import annotations

import os
import platform
import random
import sys
import time
from typing import Any

from loomc.frontends.flow.library import Builtin
from loomc.frontends.flow.values import Fault, KernelOnly, Record, element, expect, f32, number, show, whole
from loomc.script import arrays
from loomc.script.context import Host

_YEAR_MS = 365 * 86_400_000


def _exit(status: Any = 0) -> None:
    if not 0 <= whole(status) <= 255:
        raise Fault(f"an exit status must be from 0 to 255, not {show(status)}")
    raise SystemExit(whole(status))


def _sleep(milliseconds: Any) -> float:
    if not number(milliseconds) <= _YEAR_MS:
        raise Fault(f"cannot sleep for {show(milliseconds)} ms")
    sys.stdout.flush()
    time.sleep(max(0, milliseconds) / 1000)
    return 0.0


def _print_raw(value: Any) -> float:
    print(show(value), end="", flush=True)
    return 0.0


def _print_bytes(data: Any) -> float:
    sys.stdout.flush()
    sys.stdout.buffer.write(arrays.to_bytes(data))
    return 0.0


def _read_line() -> str | None:
    sys.stdout.flush()
    line = sys.stdin.readline() if sys.stdin else ""
    return line.rstrip("\r\n") if line else None


def _vector(count: int) -> Builtin:
    def make(*parts: Any) -> Record:
        if len(parts) != count or not all(isinstance(each, (int, float)) for each in parts):
            raise KernelOnly(f"outside kernels, vec{count} takes {count} numbers")
        return Record(f"vec{count}", dict(zip("xyzw", parts, strict=False)))

    return make


def builtins(host: Host) -> dict[str, Builtin]:
    start, arguments = time.perf_counter(), list(host.arguments)
    return {
        "args": lambda index=None: list(arguments) if index is None else element(arguments, index),
        "argc": lambda: float(len(arguments)),
        "env": lambda name: os.environ.get(expect(name, str), ""),
        "os_name": lambda: platform.system().lower().replace("darwin", "macos"),
        "exit": _exit,
        # An f32 would hold the time of day only to two minutes.
        "now": lambda: int(time.time()),
        "time": lambda: f32(time.perf_counter() - start),
        "now_ms": lambda: f32((time.perf_counter() - start) * 1000),
        "sleep": _sleep,
        "random": lambda: random.getrandbits(24) / (1 << 24),
        "print_raw": _print_raw,
        "print_bytes": _print_bytes,
        "read_line": _read_line,
        **{f"vec{count}": _vector(count) for count in (2, 3, 4)},
    }
