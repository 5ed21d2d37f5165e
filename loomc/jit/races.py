"""Times variants of one launch against each other, on copies of whatever they write."""

from __future__ import annotations

import math
from collections.abc import Sequence
from time import perf_counter
from typing import Any, NamedTuple

from loomc.jit import copies
from loomc.jit.devices import Device
from loomc.jit.kernel import Kernel
from loomc.jit.parameters import HostCopy
from loomc.runtime.device import Buffer, Pipeline, Triple

_LEAST_ROUNDS, _MOST_ROUNDS = 3, 30
#: Rounds go on until each runner has had about this long.
_SECONDS = 0.03


class Runner(NamedTuple):
    pipeline: Pipeline
    buffers: list[Buffer]
    immediates: bytes
    grid: Triple
    #: The user's buffers that it writes copies of.
    originals: list[Buffer]


class Track:
    """What the variants of one launch share. Each runs on the data that the real launch will see."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._hosted: list[HostCopy] = []
        self._copies: dict[Buffer, Buffer] = {}

    def enter(self, kernel: Kernel, args: Sequence[Any], grid: Triple) -> Runner:
        """This raises whatever the launch would."""
        backend, count = self._device._backend, kernel._count
        immediates = kernel._pack_slowly(args[count:])
        pipeline, buffers, _ = kernel._prepare(args[:count], self._device, self._hosted)
        bindings = pipeline.signature.bindings
        written = list({buffer: None for buffer, binding in zip(buffers, bindings, strict=True) if binding.written})
        for each in written:
            if each not in self._copies:
                self._copies[each] = backend.allocate(each.nbytes)
        # A buffer that is bound twice stays one buffer, also where one binding only reads it.
        buffers = [self._copies[each] if each in written else each for each in buffers]
        # Recording makes the checks of a dispatch, and runs nothing.
        backend.record(lambda: backend.dispatch(pipeline, buffers, immediates, grid))
        return Runner(pipeline, buffers, immediates, grid, written)

    def race(self, runners: Sequence[Runner]) -> list[float]:
        """The least seconds of each. They take turns, so that a clock that is speeding up favours none."""
        best, until = [math.inf] * len(runners), perf_counter() + _SECONDS * len(runners)
        for done in range(_MOST_ROUNDS):
            if done >= _LEAST_ROUNDS and perf_counter() > until:
                break
            best = [min(known, self._time(runner)) for known, runner in zip(best, runners, strict=True)]
        return best

    def _time(self, runner: Runner) -> float:
        backend = self._device._backend
        for each in runner.originals:
            copies.copy(self._device, each, self._copies[each])
        return backend.time(lambda: backend.dispatch(runner.pipeline, runner.buffers, runner.immediates, runner.grid))
