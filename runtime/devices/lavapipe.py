"""Rewrites the barriers of a SPIR-V binary that lavapipe would run wrongly.

lavapipe runs a workgroup's subgroups in turns, as coroutines that yield at each barrier, and ends the workgroup when
one of them returns. That is right only if all of them yield equally often. But Mesa 22 also yields at a memory barrier,
and at an atomic that orders memory, and Mesa 26 at the barrier of a single subgroup.

None of those needs to yield. A subgroup runs in step, and the driver's atomics are all sequentially consistent.
"""

from __future__ import annotations

from loomc.runtime.device import Device
from loomc.runtime.errors import DeviceError
from loomc.support.spirv_words import join, split

_CONSTANT, _CONTROL_BARRIER, _MEMORY_BARRIER, _TYPE_INT = 43, 224, 225, 21
_SUBGROUP = 3
#: For each atomic's opcode, which of its operands are memory semantics.
_SEMANTICS = dict.fromkeys([227, 229, *range(232, 243), 5614, 5615, 6035], (4,)) | {228: (2,), 230: (4, 5), 231: (4, 5)}


def check_barriers(device: Device, wgsl: str) -> None:
    """WGSL has no memory barrier to put in a subgroup barrier's place."""
    if device.chip.driver == "llvmpipe" and not device.limits.loop_iterations and "subgroupBarrier()" in wgsl:
        raise DeviceError(f"{device.name} runs a subgroupBarrier wrongly through wgpu: use the vulkan device")


def mend_barriers(device: Device, code: bytes) -> bytes:
    if device.chip.driver != "llvmpipe":
        return code
    header, body = split(code)
    subgroup = {each[2] for each in body if each[0] == _CONSTANT and each[3:] == [_SUBGROUP]}
    for each in body:
        if each[0] == _CONTROL_BARRIER and each[1] in subgroup:
            each[:2] = [_MEMORY_BARRIER]
    # The releases before Mesa 26 are those that limit loops.
    if device.limits.loop_iterations:
        body = [each for each in body if each[0] != _MEMORY_BARRIER]
        _relax_atomics(header, body)
    return join(header, body)


def _relax_atomics(header: list[int], body: list[list[int]]) -> None:
    atomics = [each for each in body if each[0] in _SEMANTICS]
    words = (at for at, each in enumerate(body) if each[0] == _TYPE_INT and each[2] == 32)
    if atomics and (at := next(words, None)) is not None:
        relaxed, header[3] = header[3], header[3] + 1
        body.insert(at + 1, [_CONSTANT, body[at][1], relaxed, 0])
        for each in atomics:
            for operand in _SEMANTICS[each[0]]:
                each[1 + operand] = relaxed
