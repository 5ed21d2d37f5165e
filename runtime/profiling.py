"""`loomc.profile`: times each command that a thread issues.

A profile stands where a device keeps the thread's recording. So it sees every command, also those of graphs and looms,
and costs a launch nothing while there is no profile.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from threading import get_ident
from time import perf_counter_ns
from typing import Any, NamedTuple

from loomc.runtime.device import Device
from loomc.runtime.traces import Interval, Trace, clock_shift
from loomc.runtime.transfers import DEVICES, OBSERVERS, Command


class KernelTime(NamedTuple):
    """The total of one kernel on one device. Copies and clears are named `(copy)` and `(clear)`."""

    #: The kernel's name.
    kernel: str
    #: The device's kind and name.
    device: str
    #: How many times it ran.
    launches: int
    #: By the device's clock, if it has one.
    seconds: float


class _Span(NamedTuple):
    kernel: str
    device: str
    groups: tuple[int, ...]
    host: Interval
    stamps: Interval | None


class Profile:
    """The times that `loomc.profile` has measured. Its `str` is a table of them."""

    def __init__(self) -> None:
        self._zero, self._spans = perf_counter_ns(), list[_Span]()

    def timings(self) -> list[KernelTime]:
        """The total of each kernel, from the longest."""
        times: dict[tuple[str, str], list[int]] = {}
        for span in self._spans:
            start, end = span.stamps or span.host
            times.setdefault((span.kernel, span.device), []).append(end - start)
        found = [KernelTime(*key, len(each), sum(each) * 1e-9) for key, each in times.items()]
        return sorted(found, key=lambda each: -each.seconds)

    def __str__(self) -> str:
        timings = self.timings()
        width, total = max([6, *(len(each.kernel) for each in timings)]), sum(each.seconds for each in timings) or 1
        lines = [f"{'kernel':{width}} {'launches':>9} {'total ms':>10} {'mean us':>10} {'share':>6}  device"]
        for kernel, device, launches, seconds in timings:
            times = f"{seconds * 1e3:10.3f} {seconds / launches * 1e6:10.1f} {seconds / total:6.1%}"
            lines.append(f"{kernel:{width}} {launches:9} {times}  {device}")
        return "\n".join(lines)

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Write a JSON trace for Perfetto, with a track for each device and a slice for each launch."""
        devices = dict(enumerate(dict.fromkeys(each.device for each in self._spans), 1))
        trace = Trace(self._zero, devices, {name: (pid, 100 + pid) for pid, name in devices.items()})
        for name in devices.values():
            spans = [each for each in self._spans if each.device == name]
            shift = clock_shift((each.host, each.stamps) for each in spans)
            for span in spans:
                args = {"groups": span.groups} if span.groups else {}
                trace.add(name, span.kernel, span.stamps or span.host, args, shift if span.stamps else 0)
        trace.save(path)


class _Timer:
    """Takes the commands that one thread issues to one device, and runs each by itself between two timestamps."""

    def __init__(self, spans: list[_Span], device: Any) -> None:
        self._spans = spans
        self._device: Device = device

    def append(self, command: Command, /) -> None:
        device, thread, (name, args) = self._device, get_ident(), command
        try:
            del device._recorders[thread]
            device.drain()
            start = perf_counter_ns()
            stamps = device._stamps_in_order(partial(device._issue, name, args))
            host = start, perf_counter_ns()
        finally:
            device._recorders[thread] = self
        if name.startswith("dispatch"):
            kernel = args[0].signature.entry
        else:
            kernel = args[1] if name in ("host_task", "call") else f"({name})"
        groups = tuple(args[3]) if name == "dispatch" else ()
        self._spans.append(_Span(kernel, f"{device.kind} ({device.name})", groups, host, stamps))

    def extend(self, commands: Iterable[Command], /) -> None:
        for each in commands:
            self.append(each)


def _observe(make: partial[_Timer] | None) -> None:
    """Give this thread a timer on every device, or take them away. A recording that is under way stays."""
    thread = get_ident()
    if make:
        OBSERVERS[thread] = make
    else:
        OBSERVERS.pop(thread, None)
    for device in list(DEVICES):
        if make:
            device._recorders.setdefault(thread, make(device))
        elif not device.is_recording:
            device._recorders.pop(thread, None)


@contextmanager
def profile(trace: str | os.PathLike[str] | None = None, *, show: bool = True) -> Iterator[Profile]:
    """Time each kernel that this thread launches within a `with` block, which gets the `Profile`.

    Each launch is waited for. When the block ends, the table is printed if `show` is set, and the trace for Perfetto is
    written if `trace` names a file.
    """
    if get_ident() in OBSERVERS:
        raise RuntimeError("this thread is within loomc.profile already")
    made = Profile()
    try:
        _observe(partial(_Timer, made._spans))
        yield made
    finally:
        _observe(None)
    if show:
        print(made)
    if trace is not None:
        made.save_trace(trace)


@contextmanager
def unprofiled() -> Iterator[None]:
    """Keep loomc's own trials out of this thread's profile, if it has one."""
    make: Any = OBSERVERS.get(get_ident())
    try:
        if make:
            _observe(None)
        yield
    finally:
        if make:
            _observe(make)
