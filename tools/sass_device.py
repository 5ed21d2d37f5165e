"""A device that interprets cubins, so that the SASS back end can be tested with no GPU."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from loomc.backends.sass import architecture_for
from loomc.backends.sass.architectures import LARGEST_WORKGROUP, MOST_INVOCATIONS
from loomc.backends.sass.interpreter import Program
from loomc.jit.reference import ReferenceDevice
from loomc.runtime.device import Buffer, Chip, Device, Pipeline, Signature, Triple
from loomc.support.targets import TARGETS, for_device


class _Words(Buffer):
    def __init__(self, device: Any, nbytes: int, raw: Any) -> None:
        super().__init__(device, nbytes)
        self.raw = raw

    def padded(self) -> Buffer:
        return _Words(self.device, self.raw.size, self.raw)


class InterpreterDevice(ReferenceDevice):
    """It stands in for a CUDA device of some compute capability."""

    kind, backend, name = "cuda", "sass", "SASS interpreter"

    def __init__(self, capability: int = 90) -> None:
        super().__init__()
        self.chip = Chip(0x10DE, capability, "CUDA")
        self.limits = self.limits._replace(
            max_workgroup_size=LARGEST_WORKGROUP,
            max_invocations=MOST_INVOCATIONS,
            workgroup_bytes=architecture_for(TARGETS[for_device(self)]).most_workgroup_bytes,
        )

    def load_compiled(self, code: bytes, signature: Signature, program: Callable[[], Any]) -> Pipeline:
        return Device.load_compiled(self, code, signature, program)

    def _allocate(self, nbytes: int) -> Buffer:
        return _Words(self, nbytes, np.zeros(nbytes + -nbytes % 4, np.uint8))

    def _load(self, code: bytes, signature: Signature) -> Pipeline:
        pipeline: Any = Pipeline(self, signature)
        pipeline.program = Program(code, signature.entry, signature.workgroup_bytes)
        return pipeline

    def _dispatch(self, pipeline: Any, buffers: Sequence[Any], immediates: bytes, groups: Triple) -> None:
        pipeline.program.run([each.raw[: each.nbytes] for each in buffers], immediates, groups)
