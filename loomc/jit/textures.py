"""Binds arrays to textures, and samplers, as the buffers that the pass `lower-textures` makes of them."""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np

from loomc.jit import dlpack_tensors
from loomc.jit.arrays import Device, DeviceArray, bytes_of
from loomc.jit.layouts import HostArray, Layout, Mismatch, refuse_masks
from loomc.jit.lru import LruCache
from loomc.jit.parameters import BufferParameter, HostCopy
from loomc.jit.samplers import Sampler
from loomc.runtime.device import Binding
from loomc.support.textures import DESCRIPTORS, FIELDS, FORMATS, Format, member_name

_WORD = {"type": "u32", "size": 4, "align": 4}
_WORDS = {"type": "array", "size": None, "align": 4, "count": None, "stride": 4, "element": _WORD}
#: The axes of a texture's array, before those of any samples and channels.
_AXES = {
    "1d": ("width",),
    "2d": ("height", "width"),
    "2d-array": ("layers", "height", "width"),
    "3d": ("depth", "height", "width"),
    "cube": ("6", "height", "width"),
    "cube-array": ("layers", "6", "height", "width"),
}
_ARRAYS = np.ndarray, DeviceArray
_KINDS = {"unorm": "u", "snorm": "i", "uint": "u", "sint": "i", "float": "f"}
#: How many samplers and sets of descriptors a kernel keeps on its devices.
_MOST_KEPT = 256


def _dtype(format_: Format) -> np.dtype[Any]:
    return np.dtype(f"{_KINDS[format_.encoding]}{format_.bits // 8}")


#: For each type of sampled texture, the format that a dtype stands for, with one channel.
_SAMPLED = {
    texel: {_dtype(each): each for each in FORMATS.values() if each.channels == 1 and each.texel == texel}
    for texel in ("f32", "i32", "u32")
}
_SAMPLED["depth"] = {_dtype(each): each for each in (FORMATS["r16unorm"], FORMATS["r32float"])}


def as_hosted(entry: Mapping[str, Any]) -> Mapping[str, Any]:
    """An entry point's reflection as a hosted build has it, even if it comes from a build for export."""
    if all(each["space"] != "handle" for each in entry["bindings"]):
        return entry
    bindings, names = [], list[str]()
    for each in entry["bindings"]:
        if each["space"] == "handle" and each["layout"]["type"] == "sampler":
            each = {**each, "space": "uniform", "layout": _WORD, "handle": each["layout"]}
        elif each["space"] == "handle":
            access = "read" if each["access"] == "read" else "read_write"
            each = {**each, "space": "storage", "access": access, "layout": _WORDS, "handle": each["layout"]}
            names += [member_name(each["name"], field) for field in FIELDS]
        bindings.append(each)
    if names:
        members = [{"name": name, "offset": 4 * at, "layout": _WORD} for at, name in enumerate(names)]
        layout = {"type": "struct", "size": 4 * len(names), "align": 4, "name": "Textures", "members": members}
        slot = {"group": bindings[-1]["group"], "binding": bindings[-1]["binding"] + 1}
        use = {"space": "uniform", "access": "read", "written": False, "untyped": False}
        bindings.append({**slot, **use, "name": DESCRIPTORS, "layout": layout})
    return {**entry, "bindings": bindings}


class TexelParameter(BufferParameter):
    """The buffer of a texture. `TextureBinder` has checked its argument, so any dtype will do here."""

    def holds_bytes(self, array: HostArray | DeviceArray) -> bool:
        return True

    def stage(self, value: Any) -> HostCopy:
        if self.binding.written and not value.flags.writeable:
            raise Mismatch(ValueError, "is written by the kernel, but it is read-only")
        raw = bytes_of(np.ascontiguousarray(value))
        return HostCopy(value, np.pad(raw, (0, -raw.size % 4)) if raw.size % 4 else raw, None)


def parameter_for(reflection: Mapping[str, Any], binding: Binding) -> BufferParameter:
    return (TexelParameter if "handle" in reflection and not binding.uniform else BufferParameter)(reflection, binding)


def texel_dtype(handle: Layout) -> np.dtype[Any] | None:
    """That of a storage texture's texel."""
    format_ = FORMATS.get(handle.get("format") or "")
    if format_ is None or not format_.bits:
        return None
    return np.dtype((_dtype(format_), (format_.channels,))) if format_.channels > 1 else _dtype(format_)


class TextureBinder:
    """Turns the arguments of a kernel's source into those of its hosted builds."""

    def __init__(self, kernel: str, bindings: Sequence[Mapping[str, Any]]) -> None:
        self._kernel = kernel
        self._bindings = [each for each in bindings if each["name"] != DESCRIPTORS]
        self._names = [each["name"] for each in self._bindings]
        self._constants: LruCache[DeviceArray] = LruCache(_MOST_KEPT)

    def bind(self, args: Sequence[Any]) -> tuple[Any, ...]:
        """The descriptors go between the other buffers and the scalars."""
        given, words = list(args[: len(self._names)]), list[int]()
        with dlpack_tensors.borrowed(self._kernel, self._names, given) as views:
            arrays = (array for each in views for array in _levels_of(each) if isinstance(array, DeviceArray))
            device = next((each.device for each in arrays), None)
            for at, (binding, view) in enumerate(zip(self._bindings, views, strict=True)):
                try:
                    if (handle := binding.get("handle")) and handle["type"] == "sampler":
                        given[at] = self._constant(device, [_sampler_word(handle, view)])
                    elif handle:
                        levels = _levels_of(view)
                        words += _describe(handle, levels)
                        whole = _joined(levels, binding["written"])
                        given[at] = given[at] if whole is view else whole
                except Mismatch as problem:
                    raise problem.error(f"argument '{binding['name']}' of {self._kernel} {problem}") from None
        return (*given, *([self._constant(device, words)] if words else []), *args[len(given) :])

    def _constant(self, device: Device | None, words: Sequence[int]) -> bytes | DeviceArray:
        """Beside device arrays it is one too, so that the launch copies nothing and can be recorded."""
        data = struct.pack(f"<{len(words)}I{-len(words) % 4 * 4}x", *words)
        if device is None:
            return data
        if (known := self._constants.get((device, data))) is None:
            buffer = device._backend.constant(data)
            buffer.shadow = data
            known = self._constants.put((device, data), DeviceArray(device, (len(data) // 4,), np.dtype("u4"), buffer))
        return known


def _levels_of(value: Any) -> Sequence[Any]:
    return value if isinstance(value, (list, tuple)) and value and isinstance(value[0], _ARRAYS) else [value]


def _sampler_word(handle: Layout, value: object) -> int:
    if not isinstance(value, Sampler):
        raise Mismatch(TypeError, f"is a sampler, so it needs a loomc.Sampler, not {type(value).__name__}")
    if value._compares != handle["comparison"]:
        problem = "a sampler_comparison, so it needs" if handle["comparison"] else "a plain sampler, so it cannot take"
        raise Mismatch(ValueError, f"is {problem} a Sampler with compare=")
    return value._word


def _describe(handle: Layout, levels: Sequence[Any]) -> tuple[int, ...]:
    """Check the arrays of a texture's mip levels, and give its `FIELDS`."""
    shown, first = handle["name"], levels[0]
    for each in levels:
        if not isinstance(each, _ARRAYS):
            raise Mismatch(TypeError, f"is {shown}, so it needs an array, not {type(each).__name__}")
        refuse_masks(each)
    if len(levels) > 1 and (handle["format"] or handle["multisampled"]):
        raise Mismatch(ValueError, f"is {shown}, which has no mip levels")
    axes = (*_AXES[handle["dimension"]], *["samples"] * handle["multisampled"])
    stored = FORMATS.get(handle["format"])
    allowed = (stored.channels,) if stored else (1,) if handle["sample_type"] == "depth" else (1, 2, 4)
    extents, channels = dict(zip(axes, first.shape, strict=False)), prod(first.shape[len(axes) :])
    if stored and not stored.bits:
        raise Mismatch(TypeError, f"is {shown}, and loomc can export that format, but cannot bind an array to it")
    if first.ndim - len(axes) not in (0, 1) or channels not in allowed or extents.get("6", 6) != 6:
        wanted = f"({', '.join(axes)}, {' or '.join(map(str, allowed))})"
        raise Mismatch(ValueError, f"is {shown}, so it needs the shape {wanted}, not {first.shape}")
    if not first.size or ("6" in axes and extents["height"] != extents["width"]):
        problem = "its faces must be square" if first.size else "a texture cannot be empty"
        raise Mismatch(ValueError, f"has the shape {first.shape}, and {problem}")
    formats = {_dtype(stored): stored} if stored else _SAMPLED[handle["sample_type"]]
    if first.dtype not in formats:
        wanted = " or ".join(map(str, formats))
        raise Mismatch(TypeError, f"is {shown}, so it needs an array of {wanted}, not of {first.dtype}")
    _check_levels(levels, [at for at, axis in enumerate(axes) if axis in FIELDS[:3]])
    depth = prod(extents.get(axis, 1) for axis in ("depth", "layers", "6"))
    format_ = formats[first.dtype]._replace(channels=channels)
    return extents["width"], extents.get("height", 1), depth, extents.get("samples", len(levels)), format_.word


def _check_levels(levels: Sequence[Any], shrinking: Sequence[int]) -> None:
    first = levels[0]
    if len(levels) > (most := max(first.shape[at] for at in shrinking).bit_length()):
        raise Mismatch(ValueError, f"has {len(levels)} mip levels, and the shape {first.shape} allows {most}")
    for number, level in enumerate(levels[1:], 1):
        shape = tuple([max(each >> number, 1) if at in shrinking else each for at, each in enumerate(first.shape)])
        if (level.shape, level.dtype) != (shape, first.dtype):
            found = f"{level.shape} and {level.dtype}"
            raise Mismatch(ValueError, f"needs the shape {shape} and {first.dtype} at mip level {number}, not {found}")


def _joined(levels: Sequence[Any], written: bool) -> HostArray | DeviceArray:
    """The levels end to end. On a device they must fill whole words, and `TexelParameter` pads those on the host."""
    first: HostArray | DeviceArray = levels[0]
    device = next((each.device for each in levels if isinstance(each, DeviceArray)), None)
    if len(levels) == 1 and not (device and first.nbytes % 4):
        return first
    if device is None:
        return np.concatenate([np.asarray(each).reshape(-1) for each in levels])
    if written:
        problem = "a device array that is written as a texture needs a multiple of 4"
        raise Mismatch(ValueError, f"has {first.nbytes} bytes, and {problem}")
    count, start = sum(each.size for each in levels), 0
    whole = device.empty(count + -count % (4 // first.dtype.itemsize), first.dtype)
    for each in levels:
        whole.put(each, start)
        start += each.size
    return whole
