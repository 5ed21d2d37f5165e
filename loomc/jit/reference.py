"""The reference device: the NumPy back end behind the interface of the other devices."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from loomc.backends import reference
from loomc.backends.reference.values import Array
from loomc.backends.reflection import buffers_of, describe_launch
from loomc.backends.spirv.numbers import CAPABILITIES
from loomc.dialects import loom
from loomc.runtime.device import Buffer, Device, Limits, Pipeline, Signature, Triple
from loomc.runtime.errors import DeviceError, OutOfMemory
from loomc.runtime.failures import checks_of, logs_of, register, registered
from loomc.runtime.wrappers import load_wrapped
from loomc.support import forks, limits, logs
from loomc.support.diagnostics import Report, warn

_WORD = (1 << 32) - 1


class _Bytes(Buffer):
    def __init__(self, device: Device, nbytes: int) -> None:
        super().__init__(device, nbytes)
        try:
            self.raw = np.zeros(nbytes, np.uint8)
        except (MemoryError, ValueError):
            raise OutOfMemory(f"cannot allocate {nbytes} bytes on the reference device") from None


class _Program(Pipeline):
    def __init__(self, device: Device, signature: Signature, kernel: loom.FuncOp) -> None:
        super().__init__(device, signature)
        self.kernel = kernel
        self.numbers = {check: number for number, check in enumerate(loom.checks_of(kernel), 1)}
        self.logs = logs_of(checks_of(signature.entry, describe_launch(kernel)))


class ReferenceDevice(Device):
    kind = backend = "reference"
    name = "NumPy reference"
    is_gpu = False
    features = frozenset([*CAPABILITIES, "subgroup_extended_types"])
    limits = Limits(
        max_groups=(_WORD >> 1, 0xFFFF, 0xFFFF),
        max_workgroup_size=(limits.WORKGROUP_INVOCATIONS,) * 3,
        max_invocations=limits.WORKGROUP_INVOCATIONS,
        workgroup_bytes=limits.VARIABLE_BYTES,
        storage_bytes=_WORD,
        uniform_bytes=_WORD,
        immediate_bytes=_WORD,
        storage_bindings=_WORD,
        uniform_bindings=_WORD,
        groups_bound=_WORD,
        subgroup_size=reference.SUBGROUP_SIZE,
        memory_bytes=0,
    )

    def __init__(self) -> None:
        super().__init__()
        self._running = forks.lock()

    def _forked(self) -> None:
        """It has no driver, so a forked child goes on with copies of its arrays."""

    def load_compiled(self, code: bytes, signature: Signature, program: Callable[[], loom.FuncOp]) -> Pipeline:
        """It makes a kernel's checks itself, but reports them as other devices do."""
        kernel = program()
        launch = describe_launch(kernel)
        if launch["checks"]:
            last = max([(each.group, each.binding + 1) for each in signature.bindings], default=(0, 0))
            launch["status"], launch["words"][loom.FIRST_CHECK] = last, launch["immediate_bytes"]
            launch["immediate_bytes"] += 4
        return load_wrapped(lambda whole: _Program(self, whole, kernel), signature, launch)

    def _load(self, code: bytes, signature: Signature) -> Pipeline:
        raise DeviceError("the reference device runs kernels that loomc compiles from source, not SPIR-V")

    def _allocate(self, nbytes: int) -> Buffer:
        return _Bytes(self, nbytes)

    def _write(self, buffer: _Bytes, data: memoryview, offset: int) -> None:
        buffer.raw[offset : offset + len(data)] = data

    def _read(self, buffer: _Bytes, out: memoryview, offset: int) -> None:
        out[:] = buffer.raw[offset : offset + len(out)].data

    def _copy(self, source: _Bytes, source_offset: int, target: _Bytes, target_offset: int, nbytes: int) -> None:
        target.raw[target_offset:][:nbytes] = source.raw[source_offset:][:nbytes]

    def _dispatch(self, pipeline: _Program, buffers: Sequence[_Bytes], immediates: bytes, groups: Triple) -> None:
        kernel, report = pipeline.kernel, Report()
        memory = dict.fromkeys(kernel.args, np.frombuffer(immediates, np.uint8))
        memory.update(zip(buffers_of(kernel), (buffer.raw for buffer in buffers), strict=False))
        first, last = int.from_bytes(immediates[-4:], "little"), len(buffers) - len(pipeline.logs)
        own = dict(zip(pipeline.logs, buffers[last:], strict=True))

        def listen(op: loom.ReportOp, columns: Array) -> None:
            capacity = logs.FAILURE if op.fails else logs.OUTPUT
            _append(own[capacity].raw.view("<u4"), capacity, first + pipeline.numbers[op.failure], columns)

        with self._running:
            try:
                failed = reference.execute(kernel, memory, groups, report, listener=listen, watches_buffers=True)
            except reference.EndlessLoop as endless:
                rule = "the reference device cannot finish a wait for the same workgroup, or for a later one"
                raise DeviceError(f"{endless}, in kernel '{kernel.symbol}': {rule}") from None
            if failed and not (status := buffers[last - 1].raw.view("<u4"))[0]:
                status[0] = number = first + pipeline.numbers[failed.op.failure]
                if failed.detail:
                    status[0] = register([registered(number)._replace(detail=f": {failed.detail}")]) + 1
        for warning in report.warnings:
            warn(warning)


def _append(log: Array, capacity: int, check: int, columns: Array) -> None:
    """Add a record for each column, as the code of `lower-checks` does."""
    start, launch, size = int(log[logs.COUNT]), log[logs.LAUNCH], len(columns) + 3
    if launch:
        fitting = columns[:, : max(-(-(capacity - start) // size), 0)].T
        records = np.hstack([np.broadcast_to(np.array([size, check, launch]), (len(fitting), 3)), fitting])
        log[logs.HEADER_WORDS + start :][: records.size] = records.reshape(-1)
        log[logs.COUNT] = min(start + size * columns.shape[1], _WORD)
