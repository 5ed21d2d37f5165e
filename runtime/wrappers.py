"""Pipelines that wrap another to bind its internal buffers: tables, spilled immediates and the state of loops."""

from __future__ import annotations

import struct
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any

from loomc.runtime.device import GRID, Binding, Buffer, Device, Pipeline, Signature, Triple
from loomc.runtime.errors import DeviceError
from loomc.runtime.transfers import Command

#: What a resumable kernel's state starts with: whether an invocation has been suspended, whether the dispatch
#: resumes, the first workgroup of the dispatch, and the size of the whole grid.
_HEADER = struct.Struct("<2I3I3I")
#: A grid is dispatched in parts whose state fits in this many bytes. A part has at least one workgroup.
_STATE_BYTES = 8 << 20


class Wrapper(Pipeline):
    """Has the signature that callers see, and supplies the remaining arguments of the `inner` pipeline itself."""

    def __init__(self, inner: Pipeline, signature: Signature) -> None:
        super().__init__(inner.device, signature)
        self.inner, self.device._has_wrappers = inner, True

    def statistics(self) -> dict[str, int]:
        return self.inner.statistics()


class InternalBuffer(Wrapper):
    """Supplies the last buffer of a pipeline, which is the same for every dispatch."""

    def __init__(self, inner: Pipeline, buffer: Buffer | None) -> None:
        super().__init__(inner, inner.signature._replace(bindings=inner.signature.bindings[:-1]))
        self._buffer = buffer

    def command(self, name: str, buffers: tuple[Any, ...], *rest: Any) -> Command:
        return self.inner.command(name, (*buffers, self._buffer), *rest)


class SpilledImmediates(InternalBuffer):
    """A kernel that takes its immediates in its last buffer, since the device has no room for them."""

    def __init__(self, inner: Pipeline, nbytes: int) -> None:
        super().__init__(inner, None)
        self.signature = self.signature._replace(immediate_bytes=nbytes)

    def command(self, name: str, buffers: tuple[Any, ...], *rest: Any) -> Command:
        if not rest:
            # A shortcut binds fixed buffers, and this one changes with every dispatch.
            return "", ()
        return self.inner.command(name, (*buffers, self.device.constant(rest[0])), b"", *rest[1:])


class Resumable(InternalBuffer):
    """A kernel that suspends itself before its driver would cut its loops short, and is dispatched until it is done.

    Its last buffer holds a header, and from `offset` on `stride` bytes for each workgroup of a dispatch.
    """

    def __init__(self, inner: Pipeline, offset: int, stride: int) -> None:
        super().__init__(inner, None)
        self._offset, self._stride = offset, stride
        device, needed = self.device, offset + stride
        if needed > device.limits.storage_bytes:
            problem = f"kernel '{self.signature.entry}' needs {needed} bytes for the variables of one workgroup"
            raise DeviceError(f"{problem}, but {device.name} allows {device.limits.storage_bytes}")

    def command(self, name: str, buffers: tuple[Any, ...], *rest: Any) -> Command:
        return "host_task", (partial(self._run if name == "dispatch" else self._run_indirect, buffers, *rest),)

    def _run_indirect(self, buffers: Sequence[Buffer], immediates: bytes, grid: Buffer, offset: int) -> None:
        counts = bytearray(GRID.size)
        self.device.fetch(grid, counts, offset)
        if groups := self.device.check_grid(GRID.unpack(counts)):
            self._run(buffers, immediates, groups)

    def _run(self, buffers: Sequence[Buffer], immediates: bytes, groups: Triple) -> None:
        device = self.device
        room = max(min(_STATE_BYTES, device.limits.storage_bytes - self._offset) // self._stride, 1)
        x = min(groups[0], room)
        y = min(groups[1], room // x)
        z = min(groups[2], room // x // y)
        state, suspended = device._allocate(self._offset + x * y * z * self._stride), bytearray(4)
        for k, j, i in product(range(0, groups[2], z), range(0, groups[1], y), range(0, groups[0], x)):
            part, resumes = (min(x, groups[0] - i), min(y, groups[1] - j), min(z, groups[2] - k)), False
            while not resumes or any(suspended):
                device.write(state, _HEADER.pack(False, resumes, i, j, k, *groups))
                device.dispatch(self.inner, [*buffers, state], immediates, part)
                device.fetch(state, suspended)
                resumes = True


def load_with_internal_buffers(
    device: Device, load: Callable[[Signature], Pipeline], own: Sequence[Mapping[str, Any]], signature: Signature
) -> Pipeline:
    """Load a kernel with the buffers that its reflection lists as its own: scalars, tables and its loops' state."""
    slots = [Binding(each["name"], each["group"], each["binding"], False, "stride" in each) for each in own]
    pipeline = load(signature._replace(bindings=(*signature.bindings, *slots)))
    for each in reversed(own):
        if "stride" in each:
            pipeline = Resumable(pipeline, each["offset"], each["stride"])
        elif "immediates" in each:
            pipeline = SpilledImmediates(pipeline, each["immediates"])
        else:
            pipeline = InternalBuffer(pipeline, device.constant(bytes.fromhex(each["contents"])))
    return pipeline
