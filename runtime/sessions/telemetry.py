"""The times of invocations: as totals, and as a trace."""

from __future__ import annotations

from itertools import pairwise
from time import perf_counter_ns
from typing import Any, NamedTuple

from loomc.runtime.traces import Trace, clock_shift
from loomc.support import forks

_HOST, _DEVICE = 1, 2
#: Each track's process and thread number in the trace.
_TRACKS = {"epochs": (_HOST, 11), "dispatcher": (_HOST, 12), "kernels": (_DEVICE, 21)}


class Span(NamedTuple):
    """One invocation's turn on the dispatcher. Times are in nanoseconds, and the device has a clock of its own."""

    epoch: int
    kernel: str
    invocation: int | None
    thread: str
    submitted: int
    host: tuple[int, int]
    device: tuple[int, int] | None
    error: str | None


class Timing(NamedTuple):
    """The totals of one kernel in one epoch."""

    epoch: int
    kernel: str
    invocations: int
    #: With the transfers.
    host_ns: int
    #: None where the backend has no clock.
    device_ns: int | None


class Telemetry:
    def __init__(self, backend: str) -> None:
        self._backend = backend
        self._zero = perf_counter_ns()
        self._lock = forks.lock()
        self._spans: list[Span] = []
        self._timings: dict[tuple[int, str], Timing] = {}
        #: When each epoch began, and when the one before it ended. Epoch 0 stands for no configuration.
        self._changes: list[tuple[int, int]] = []

    def enter(self, epoch: int) -> None:
        self._changes.append((epoch, perf_counter_ns()))

    def add(self, span: Span, trace: bool, perf: bool) -> None:
        with self._lock:
            if trace:
                self._spans.append(span)
            if perf and span.error is None:
                key = span.epoch, span.kernel
                *_, count, host, device = self._timings.get(key, Timing(*key, 0, 0, 0))
                device = None if span.device is None or device is None else device + span.device[1] - span.device[0]
                self._timings[key] = Timing(*key, count + 1, host + span.host[1] - span.host[0], device)

    def timings(self) -> list[Timing]:
        with self._lock:
            return [self._timings[key] for key in sorted(self._timings)]

    def trace(self) -> Trace:
        with self._lock:
            spans, changes = list(self._spans), [*self._changes, (0, perf_counter_ns())]
        trace = Trace(self._zero, {_HOST: "host", _DEVICE: self._backend}, _TRACKS)
        for (epoch, start), (_, end) in pairwise(changes):
            if epoch:
                trace.add("epochs", f"epoch {epoch}", (start, end), {"epoch": epoch})
        shift = clock_shift((each.host, each.device) for each in spans)
        for span in spans:
            shared: dict[str, Any] = {"epoch": span.epoch, "invocation": span.invocation}
            own = {"thread": span.thread, "queued_ns": span.host[0] - span.submitted}
            own |= {"error": span.error} if span.error else {}
            trace.add("dispatcher", span.kernel, span.host, shared | own)
            if span.device:
                stamps = {"device_start_ns": span.device[0], "device_end_ns": span.device[1]}
                trace.add("kernels", span.kernel, span.device, shared | stamps, shift)
        return trace
