"""The autotuner's benchmark harness. It times and compares variants of a launch, on copies of what they write."""

from __future__ import annotations

import math
from collections.abc import Sequence
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from loomc.jit import builtin_kernels
from loomc.jit.agreement import Contents
from loomc.jit.arrays import Device
from loomc.jit.kernel import Kernel
from loomc.jit.parameters import BufferParameter, HostCopy
from loomc.runtime.device import Buffer, Pipeline, Triple

_LEAST_ROUNDS, _MOST_ROUNDS = 3, 30
#: Rounds go on until each candidate has had about this long.
_SECONDS = 0.03


class Candidate(NamedTuple):
    pipeline: Pipeline
    buffers: list[Buffer]
    immediates: bytes
    grid: Triple
    #: The user's buffers that it writes copies of.
    originals: list[Buffer]
    parameters: Sequence[BufferParameter]


class Harness:
    """What the variants of one launch share. Each runs on the data that the real launch will see."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._uploaded: list[HostCopy] = []
        self._copies: dict[Buffer, Buffer] = {}

    def prepare(self, kernel: Kernel, args: Sequence[Any], grid: Triple) -> Candidate:
        """Check and upload a launch's arguments. This raises whatever the launch would."""
        backend, count = self._device._backend, kernel._count
        immediates = kernel._pack_slowly(args[count:])
        pipeline, buffers, _ = kernel._prepare(args[:count], self._device, self._uploaded)
        bindings = pipeline.signature.bindings
        written = list({buffer: None for buffer, binding in zip(buffers, bindings, strict=True) if binding.written})
        for each in written:
            if each not in self._copies:
                self._copies[each] = backend.allocate(each.nbytes)
        # A buffer that is bound twice stays one buffer, also where one binding only reads it.
        buffers = [self._copies[each] if each in written else each for each in buffers]
        # Recording makes the checks of a dispatch, and runs nothing.
        backend.record(lambda: backend.dispatch(pipeline, buffers, immediates, grid))
        return Candidate(pipeline, buffers, immediates, grid, written, kernel._buffers)

    def measure(self, candidates: Sequence[Candidate]) -> list[float]:
        """Return the best time of each. They take turns, so that a rising clock rate favours none."""
        best, until = [math.inf] * len(candidates), perf_counter() + _SECONDS * len(candidates)
        for done in range(_MOST_ROUNDS):
            if done >= _LEAST_ROUNDS and perf_counter() > until:
                break
            best = [min(known, self._time(candidate)) for known, candidate in zip(best, candidates, strict=True)]
        return best

    def inputs(self, candidate: Candidate) -> list[Contents]:
        """What each of its parameters holds before the launch."""
        self._reset(candidate)
        return list(map(self._read, candidate.parameters, candidate.buffers))

    def results(self, candidate: Candidate) -> dict[str, Contents]:
        """What the parameters that it writes hold after the launch."""
        self._reset(candidate)
        self._dispatch(candidate)
        pairs = zip(candidate.parameters, candidate.buffers, strict=True)
        return {each.name: self._read(each, buffer) for each, buffer in pairs if each.binding.written}

    def _read(self, parameter: BufferParameter, buffer: Buffer) -> Contents:
        self._device._backend.read(buffer, raw := np.empty(buffer.nbytes, np.uint8))
        return Contents(parameter.name, parameter.layout, raw)

    def _reset(self, candidate: Candidate) -> None:
        for each in candidate.originals:
            builtin_kernels.copy(self._device._backend, each, self._copies[each])

    def _dispatch(self, candidate: Candidate) -> None:
        self._device._backend.dispatch(candidate.pipeline, candidate.buffers, candidate.immediates, candidate.grid)

    def _time(self, candidate: Candidate) -> float:
        self._reset(candidate)
        return self._device._backend.time(lambda: self._dispatch(candidate))
