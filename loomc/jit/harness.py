"""Times and compares the variants of a launch, on copies of what they write."""

from __future__ import annotations

import math
from collections.abc import Sequence
from time import perf_counter
from typing import NamedTuple

import numpy as np

from loomc.jit import builtin_kernels
from loomc.runtime.device import Buffer, Device, Pipeline, Triple
from loomc.runtime.transfers import Command
from loomc.runtime.wrappers import ImplicitArgs

_LEAST_ROUNDS, _MOST_ROUNDS = 3, 30
#: Rounds go on until each candidate has had about this long.
_SECONDS = 0.03


class Dispatch(NamedTuple):
    """The arguments of a runtime device's `dispatch`."""

    pipeline: Pipeline
    buffers: Sequence[Buffer]
    immediates: bytes
    grid: Triple

    def command(self) -> Command:
        """For a recording. The device must have accepted such a dispatch before."""
        return self.pipeline.command("dispatch", tuple(self.buffers), self.immediates, self.grid)

    @property
    def written(self) -> list[Buffer]:
        pairs = zip(self.buffers, self.pipeline.signature.bindings, strict=True)
        return list({buffer: None for buffer, binding in pairs if binding.written})


class Harness:
    """What the variants of one launch share. Each runs on the data that the real launch will see."""

    def __init__(self, device: Device) -> None:
        self._device = device
        #: The user's buffer that each copy stands for, and the reverse.
        self._originals: dict[Buffer, Buffer] = {}
        self._copies: dict[Buffer, Buffer] = {}

    def on_copies(self, dispatch: Dispatch) -> Dispatch:
        """The same dispatch, with copies for the buffers that it writes. This raises whatever the dispatch would."""
        device, written = self._device, dispatch.written
        if isinstance(dispatch.pipeline, ImplicitArgs):
            dispatch = dispatch._replace(pipeline=dispatch.pipeline.reporting_to(dispatch.pipeline.status, muted=True))
        for each in written:
            if each not in self._copies:
                self._copies[each] = device.allocate(each.nbytes)
                self._originals[self._copies[each]] = each
        # A buffer that is bound twice stays one buffer, also where one binding only reads it.
        candidate = dispatch._replace(buffers=[self._copies[x] if x in written else x for x in dispatch.buffers])
        # Recording makes the checks of a dispatch, and runs nothing.
        device.capture(lambda: device.dispatch(*candidate), [])
        return candidate

    def measure(self, candidates: Sequence[Dispatch]) -> list[float]:
        """Return the best time of each. They take turns, so that a rising clock rate favours none."""
        best, until = [math.inf] * len(candidates), perf_counter() + _SECONDS * len(candidates)
        for done in range(_MOST_ROUNDS):
            if done >= _LEAST_ROUNDS and perf_counter() > until:
                break
            best = [min(known, self.time(candidate)) for known, candidate in zip(best, candidates, strict=True)]
        return best

    def reset(self, candidate: Dispatch) -> None:
        """Give its copies what the user's buffers hold."""
        for each in candidate.written:
            builtin_kernels.copy(self._device, self._originals[each], each)

    def time(self, candidate: Dispatch, repeats: int = 1) -> float:
        """The seconds of one run, from the user's data. Any repeats go on from what the first has left."""
        device = self._device
        self.reset(candidate)
        if repeats == 1:
            return device.duration(lambda: device.dispatch(*candidate))
        recording = device.assemble([candidate.command()] * repeats)
        return device.duration(lambda: device.replay(recording)) / repeats

    def read(self, buffer: Buffer) -> np.ndarray[tuple[int], np.dtype[np.uint8]]:
        self._device.read(buffer, raw := np.empty(buffer.nbytes, np.uint8))
        return raw
