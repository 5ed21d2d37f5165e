"""Views as a launch's arguments. A Python kernel takes a base, an offset and strides. Any other gets a copy.

An array with rows of three for vec3s counts as a view, since its rows lie closer than the kernel expects.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from loomc.jit.arrays import Device, DeviceArray
from loomc.jit.layouts import Mismatch
from loomc.jit.parameters import BufferParameter
from loomc.jit.variants import Builds, KernelVariant
from loomc.jit.views import Strided as Strided
from loomc.jit.views import coalesced
from loomc.runtime.device import Device as Backend

#: Each view that a kernel writes, and the copy that it writes in its place.
Copies = list[tuple[DeviceArray, DeviceArray]]

#: Every device has room for this many bytes of scalars.
_LEAST_IMMEDIATE_BYTES = 128
#: What the runtime may add to a kernel's scalars.
_IMPLICIT_BYTES = 16


class Refusal(Exception):
    """Its arguments are the name of a parameter and a `Mismatch`."""


class InPlace(NamedTuple):
    strided: tuple[Strided, ...]
    #: With each view's base in its place, and the scalars that `lower_strided` adds at the end.
    args: list[Any]


def is_view(parameter: BufferParameter, arg: object) -> bool:
    return isinstance(arg, DeviceArray) and bool(arg._view or (parameter._padded and parameter.is_packed(arg)))


def check(parameters: Sequence[BufferParameter], args: Sequence[Any], device: Device) -> None:
    for parameter, arg in zip(parameters, args, strict=False):
        if not is_view(parameter, arg):
            continue
        try:
            if arg.device is not device:
                raise Mismatch(ValueError, f"is on {arg.device!r}, but the launch is on {device!r}")
            if parameter.binding.written and arg._placement.is_broadcast:
                raise Mismatch(ValueError, "is written by the kernel, but it is a broadcast view, which is read-only")
            if not parameter.is_packed(arg):
                parameter.accept(arg)
        except Mismatch as problem:
            raise Refusal(parameter.name, problem) from None


def in_place(
    parameters: Sequence[BufferParameter], names: Sequence[str], args: Sequence[Any], room: int
) -> InPlace | None:
    """None unless each view's last axes are whole elements, and there are `room` bytes for the new scalars."""
    # A program that loads its kernels from the cache, and has no views, should not pay for importing the compiler.
    from loomc.frontends.python.indexing import extent_name

    found, adapted = list[Strided](), list(args)
    for at, (parameter, arg) in enumerate(zip(parameters, args, strict=False)):
        if not is_view(parameter, arg):
            continue
        view, lanes = arg._placement, () if arg.dtype.itemsize == parameter.stride else parameter._lanes
        rank = len(view.shape) - len(lanes or ())
        padded = (*lanes[:-1], 4) if lanes and lanes[-1] == 3 else lanes
        if lanes is None or rank < 0 or view.shape[rank:] not in (lanes, padded) or (lanes and arg.dtype.kind == "c"):
            return None
        if arg._buffer.nbytes > min(arg.device.max_binding_bytes, parameter.most_bytes):
            return None
        extents, strides = view.shape[:rank], view.strides[:rank]
        if not (is_shaped := extent_name(parameter.name, 0) in names):
            extents, (strides,) = coalesced(extents, [strides])
        elif extent_name(parameter.name, rank - 1) not in names or extent_name(parameter.name, rank) in names:
            return None
        strides += view.strides[rank:]
        found.append(Strided(parameter.name, len(extents), len(lanes), tuple([each == 1 for each in strides])))
        adapted[at] = DeviceArray._whole(arg.device, arg._buffer, arg.dtype)
        adapted += [view.offset, *[each % (1 << 32) for each in strides if each != 1], *extents * (not is_shaped)]
    return InPlace(tuple(found), adapted) if 4 * (len(adapted) - len(args)) <= room else None


def room_for_scalars(device: Backend, used: int) -> int:
    return max(device.limits.immediate_bytes, _LEAST_IMMEDIATE_BYTES) - _IMPLICIT_BYTES - used


def with_strides(variant: KernelVariant, strided: tuple[Strided, ...], device: Backend) -> KernelVariant | None:
    """The same kernel with strided parameters, or None if it is no Python function or does more than index them."""
    from loomc.jit.strided_access import CannotStride, lower_strided

    job = variant.builds.job
    if job.language != "python" or not job.lower or not job.identity:
        return None
    job = job._replace(lower=partial(lower_strided, job.lower, strided), identity=f"{job.identity}{strided}")
    try:
        return variant._replace(builds=Builds(job, variant.builds.cached, device))
    except CannotStride:
        return None


def copied(parameters: Sequence[BufferParameter], args: Sequence[Any]) -> tuple[list[Any], Copies]:
    """The arguments with a copy for each view. As with host arrays, the same view twice is one buffer."""
    adapted, written = list(args), dict[object, tuple[DeviceArray, DeviceArray]]()
    made, outputs = dict[object, tuple[DeviceArray, DeviceArray]](), list[tuple[str, DeviceArray, DeviceArray]]()
    for at, (parameter, arg) in enumerate(zip(parameters, args, strict=False)):
        if is_view(parameter, arg):
            is_packed = parameter.is_packed(arg)
            key = arg._buffer.address or arg._buffer, arg._placement, arg.dtype, is_packed
            if key not in made:
                whole = arg.device.empty((*arg.shape[:-1], 4) if is_packed else arg.shape, arg.dtype)
                made[key] = whole, whole[..., :3] if is_packed else whole
                made[key][1].assign(arg)
            adapted[at] = made[key][0]
            if parameter.binding.written:
                written[key] = arg, made[key][1]
        if parameter.binding.written and isinstance(arg, DeviceArray):
            for name, other, bound in outputs:
                if bound._buffer is not adapted[at]._buffer and other.shares_memory(arg):
                    raise Refusal(
                        parameter.name, Mismatch(ValueError, f"overlaps '{name}', and the kernel writes both")
                    )
            outputs.append((parameter.name, arg, adapted[at]))
    return adapted, list(written.values())
