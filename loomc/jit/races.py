"""Runs variants of one launch, to time and to compare them, on copies of whatever they write."""

from __future__ import annotations

import math
from collections.abc import Sequence
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from loomc.jit import copies
from loomc.jit.agreement import Contents
from loomc.jit.devices import Device
from loomc.jit.kernel import Kernel
from loomc.jit.parameters import BufferParameter, HostCopy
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
    parameters: Sequence[BufferParameter]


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
        return Runner(pipeline, buffers, immediates, grid, written, kernel._buffers)

    def race(self, runners: Sequence[Runner]) -> list[float]:
        """The least seconds of each. They take turns, so that a clock that is speeding up favours none."""
        best, until = [math.inf] * len(runners), perf_counter() + _SECONDS * len(runners)
        for done in range(_MOST_ROUNDS):
            if done >= _LEAST_ROUNDS and perf_counter() > until:
                break
            best = [min(known, self._time(runner)) for known, runner in zip(best, runners, strict=True)]
        return best

    def inputs(self, runner: Runner) -> list[Contents]:
        """What each of its parameters holds before the launch."""
        self._reset(runner)
        return list(map(self._read, runner.parameters, runner.buffers))

    def results(self, runner: Runner) -> dict[str, Contents]:
        """What the parameters that it writes hold after the launch."""
        self._reset(runner)
        self._dispatch(runner)
        pairs = zip(runner.parameters, runner.buffers, strict=True)
        return {each.name: self._read(each, buffer) for each, buffer in pairs if each.binding.written}

    def _read(self, parameter: BufferParameter, buffer: Buffer) -> Contents:
        self._device._backend.read(buffer, raw := np.empty(buffer.nbytes, np.uint8))
        return Contents(parameter.name, parameter.layout, raw)

    def _reset(self, runner: Runner) -> None:
        for each in runner.originals:
            copies.copy(self._device, each, self._copies[each])

    def _dispatch(self, runner: Runner) -> None:
        self._device._backend.dispatch(runner.pipeline, runner.buffers, runner.immediates, runner.grid)

    def _time(self, runner: Runner) -> float:
        self._reset(runner)
        return self._device._backend.time(lambda: self._dispatch(runner))
