"""The launches of a pool, as a trace with a track for each loom."""

from __future__ import annotations

from collections.abc import Sequence
from time import perf_counter_ns
from typing import NamedTuple

from loomc.runtime.device import Device
from loomc.runtime.looms.dispatches import Launch
from loomc.runtime.traces import Interval, Trace

_MOST_NAMES = 4


class Label(NamedTuple):
    """What the trace says of one launch."""

    loom: int
    name: str
    dispatches: int

    @classmethod
    def of(cls, launch: Launch) -> Label:
        kernels = [each.pipeline.signature.entry for each in launch.dispatches.items[::3] if not each.is_guard]
        names = list(dict.fromkeys(kernels)) or ["(empty)"]
        return cls(launch.loom, ", ".join(names[:_MOST_NAMES] + ["..."] * (len(names) > _MOST_NAMES)), len(kernels))


class Timeline:
    def __init__(self, devices: Sequence[Device]) -> None:
        self._zero = perf_counter_ns()
        self._processes = {device: pid for pid, device in enumerate(devices, 1)}
        self._spans: list[tuple[int, Label, Interval]] = []

    def add(self, device: Device, labels: Sequence[Label], interval: Interval) -> None:
        self._spans += [(self._processes[device], each, interval) for each in labels]

    def trace(self) -> Trace:
        places = sorted({(pid, label.loom) for pid, label, _ in self._spans})
        # A loom that has moved has a track on each device.
        several = len(self._processes) > 1
        names = {(pid, loom): f"loom {loom}" + f" on device {pid - 1}" * several for pid, loom in places}
        processes = {pid: f"{device.kind} ({device.name})" for device, pid in self._processes.items()}
        trace = Trace(self._zero, processes, {names[each]: (each[0], tid) for tid, each in enumerate(places, 100)})
        for pid, label, interval in self._spans:
            trace.add(names[pid, label.loom], label.name, interval, {"dispatches": label.dispatches})
        return trace
