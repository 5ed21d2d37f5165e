"""One call of a kernel: its own copy of the arguments, and its result."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from loomc.runtime.sessions.backends import Backend, Launch
from loomc.runtime.sessions.configuration import Payload, Routine
from loomc.runtime.sessions.memory import MappedArray


@dataclass(frozen=True, eq=False)
class Result:
    """What an invocation wrote. `result["y"]` is `result.outputs["y"]`."""

    #: The kernel's name.
    kernel: str
    #: The `id` that the caller gave, or else a number from the session.
    id: int
    #: The epoch in which it ran.
    epoch: int
    #: The output for each parameter that the kernel writes: a new value like the argument, or the mapped array.
    outputs: Mapping[str, Any]
    #: When the kernel started, in nanoseconds. It is None unless the device has a clock and `trace` or `perf` is on.
    #: A backend with the service "cycles" counts those instead, and always tells.
    start: int | None
    #: When the kernel ended, on the same clock.
    end: int | None

    def __getitem__(self, name: str) -> Any:
        """The output for the parameter of this name."""
        return self.outputs[name]


class Invocation:
    """A call whose arguments are checked and copied. Making one does not touch the backend."""

    def __init__(self, routine: Routine, given: Sequence[Any], groups: Any, threads: Any, core: int | None) -> None:
        """`given` are the arguments in the routine's order."""
        bindings = routine.signature.bindings
        self.routine, self.core = routine, core
        self.written = [each.written for each in bindings]
        self.groups = routine.grid(groups, threads)
        self.immediates = routine.pack(given[len(bindings) :])
        self.buffers: list[Payload | MappedArray] = []
        payloads: list[Payload] = []
        for index, value in enumerate(self._copies(given[: len(bindings)])):
            if isinstance(value, MappedArray):
                routine.accept(index, value._region.form)
                self.buffers.append(value)
            else:
                payload = routine.stage(index, value)
                payloads.append(next((each for each in payloads if each.is_same_as(payload)), payload))
                self.buffers.append(payloads[-1])
        for (i, first), (j, second) in combinations(enumerate(given[: len(bindings)]), 2):
            apart = (self.written[i] or self.written[j]) and self.buffers[i] is not self.buffers[j]
            if apart and _overlap(first, second):
                problem = f"argument '{bindings[j].name}' of {routine.name} overlaps '{bindings[i].name}'"
                advice = "pass one object for one buffer, or a copy for two"
                raise ValueError(f"{problem}, and the kernel writes one of them: {advice}")

    def _copies(self, values: Sequence[Any]) -> list[Any]:
        """Copy the arguments. An object that appears twice is copied once, except bytes, which Python may intern."""
        pairs = zip(copy.deepcopy(list(values)), self.written, strict=True)
        return [bytearray(value) if writes and isinstance(value, bytes) else value for value, writes in pairs]

    def mapped(self) -> list[tuple[MappedArray, bool]]:
        """Its mapped arrays, and whether it writes each."""
        pairs = zip(self.buffers, self.written, strict=True)
        return [(each, writes) for each, writes in pairs if isinstance(each, MappedArray)]

    def run(self, backend: Backend, timed: bool) -> tuple[dict[str, Any], tuple[int, int] | None]:
        """The outputs, and the device's timestamps."""
        routine = self.routine
        raw = [each._region.raw if isinstance(each, MappedArray) else each.raw for each in self.buffers]
        names = routine.name, routine.signature.entry
        stamps = backend.run(Launch(*names, raw, self.written, self.immediates, self.groups, self.core, timed))
        outputs = {}
        for binding, each in zip(routine.signature.bindings, self.buffers, strict=True):
            if binding.written and isinstance(each, MappedArray):
                outputs[binding.name] = each
            elif binding.written and not isinstance(each, MappedArray):
                each.restore()
                outputs[binding.name] = each.value
        is_wanted = timed or "cycles" in backend.services
        return outputs, (int(stamps[0]), int(stamps[1])) if is_wanted and stamps else None


def _overlap(first: Any, second: Any) -> bool:
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return np.shares_memory(first, second)
    return first is second and not isinstance(first, bytes)
