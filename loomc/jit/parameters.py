"""What a kernel's buffers accept, and the copies of host values that a launch makes."""

from __future__ import annotations

import operator
from collections.abc import Mapping, MutableMapping
from dataclasses import dataclass
from itertools import accumulate
from math import inf, prod
from typing import Any

import numpy as np

from loomc.jit import layouts
from loomc.jit.arrays import DeviceArray, bytes_of
from loomc.jit.layouts import HostArray, Layout, Mismatch
from loomc.runtime.device import Binding, Buffer, Device, upload


class BufferParameter:
    def __init__(self, reflection: Mapping[str, Any], binding: Binding) -> None:
        self.name: str = reflection["name"]
        self.layout: Layout = reflection["layout"]
        self.untyped: bool = reflection["untyped"]
        #: The texture or the sampler that the buffer stands for, if any.
        self.handle: Layout | None = reflection.get("handle")
        self.binding = binding
        self.scalars = set(layouts.scalars_in(self.layout))
        self._widest = max(each.itemsize for each in self.scalars)
        self.fixed, self.stride = layouts.extent(self.layout)
        has_narrow = self.stride and any(each.itemsize < 4 and each != np.float16 for each in self.scalars)
        #: A kernel gets the size of a buffer of narrow types as a u32, and Python has its length as an i32.
        self.most_bytes = min(self.stride << 31, 1 << 32) - 1 if has_narrow else inf
        #: What repeats in it: the element of its runtime-sized array, or else the whole.
        tail = self.layout["members"][-1]["layout"] if self.stride and "members" in self.layout else self.layout
        unit = tail["element"] if self.stride else tail
        self._padded = layouts.data_size(unit) != (self.stride or self.fixed)
        #: The axes of one of those, unless it is a struct.
        self._lanes = None if "members" in unit else layouts.shape_of(unit)

    def holds_bytes(self, array: HostArray | DeviceArray) -> bool:
        """Whether an array's memory is to be taken as it is, rather than repacked."""
        dtype = array.dtype
        if self.untyped and dtype.itemsize == 4 and dtype.isnative:
            return True
        element = self.layout
        while element["type"] in ("array", "matrix"):
            padded = element["stride"] != element["element"]["size"]
            element = element["element"]
            # Rows of three stand for vec3s, which take the room of four.
            if padded and len(array.shape) > 1 and array.shape[-1] == 3:
                return False
        if dtype == np.uint8 and "members" in element:
            return True
        if dtype.names and layouts.is_open(element):
            length = max(dtype.itemsize - self.fixed, 0) // self.stride
            return array.size == 1 and _matches(layouts.closed(element, length), dtype)
        if dtype.names:
            return _matches(element, dtype)
        scalar = np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" and dtype.isnative else dtype
        return self.scalars == {scalar} and (not self._padded or self._includes_padding(array))

    def _includes_padding(self, array: HostArray | DeviceArray) -> bool:
        """Whether the shape of an array of plain numbers shows that it has room for the padding too."""
        if not self.stride and array.nbytes == self.fixed:
            return True
        rows = accumulate(reversed(array.shape[1:]), operator.mul, initial=array.dtype.itemsize)
        return not array.nbytes or (self.stride or self.layout.get("stride", self.fixed)) in rows

    def extents(self, array: HostArray | DeviceArray, dimensions: int) -> tuple[int, ...]:
        """The first axes of an array whose other axes are those of one element."""
        shape, dtype = array.shape, array.dtype
        own = shape[dimensions:]
        if dtype.kind != "c" and own == self._lanes:
            fits = True
        elif dtype.names:
            fits = not own
        else:
            fits = prod(own) * dtype.itemsize == self.stride and self.holds_bytes(array)
        if fits and len(shape) >= dimensions:
            return shape[:dimensions]
        after = f" and then the axes {self._lanes}" if self._lanes else ""
        note = "; complex numbers count as pairs" if dtype.kind == "c" else ""
        raise Mismatch(ValueError, f"needs {dimensions} dimensions{after}, and its shape is {shape}{note}")

    def is_packed(self, array: DeviceArray) -> bool:
        """Whether an array has rows of three for vec3s, which take the room of four."""
        lanes = self._lanes
        if not lanes or lanes[-1] != 3 or len(array.shape) < 2 or self.handle:
            return False
        return array.shape[-len(lanes) :] == lanes and self.scalars == {array.dtype} and not self.holds_bytes(array)

    def check_size(self, nbytes: int) -> None:
        shown = layouts.describe(self.layout)
        if nbytes < self.fixed:
            raise Mismatch(ValueError, f"has {nbytes} bytes, and {shown} needs {self.fixed}")
        if self.stride and (nbytes - self.fixed) % self.stride:
            elements = f"the {self.stride}-byte elements of {shown}"
            raise Mismatch(ValueError, f"has {nbytes} bytes, which is no whole number of {elements}")

    def _wrong_type(self, array: HostArray | DeviceArray) -> Mismatch:
        wanted = f"an array of {next(iter(self.scalars))}" if len(self.scalars) == 1 else "a structured array or a dict"
        shown = layouts.describe(self.layout)
        return Mismatch(TypeError, f"is {shown}, so it needs {wanted}, not an array of {array.dtype}")

    def accept(self, array: HostArray | DeviceArray) -> None:
        if not self.holds_bytes(array):
            if array.dtype.names or self.scalars == {array.dtype}:
                wanted = f"the kernel's dtype('{self.name}')"
                if layouts.is_open(self.layout):
                    wanted = f"one element of the kernel's dtype('{self.name}', length)"
                raise Mismatch(TypeError, f"is not laid out as {layouts.describe(self.layout)}: use {wanted}")
            raise self._wrong_type(array)
        self.check_size(array.nbytes)
        # Another library's bytes may start anywhere, and a misaligned access ends CUDA for the whole process.
        if isinstance(array, DeviceArray) and array._buffer.address % self._widest:
            raise Mismatch(ValueError, f"starts at an address that is no multiple of {self._widest}")

    def stage(self, value: Any) -> HostCopy:
        layouts.refuse_masks(value)
        is_bytes = isinstance(value, (bytes, bytearray))
        if is_bytes:
            value = np.frombuffer(value, np.uint8)
        is_array = isinstance(value, np.ndarray)
        if self.binding.written and not (value.flags.writeable if is_array else isinstance(value, MutableMapping)):
            what = "read-only" if is_array else f"a {type(value).__name__}, which cannot be updated in place"
            raise Mismatch(ValueError if is_array else TypeError, f"is written by the kernel, but it is {what}")
        if is_bytes or (is_array and self.holds_bytes(value)):
            self.check_size(value.nbytes)
            return HostCopy(value, bytes_of(np.ascontiguousarray(value)), None)
        if is_array and not value.dtype.names and self.scalars != {value.dtype}:
            raise self._wrong_type(value)
        raw = layouts.pack(self.layout, value)
        if self.binding.written:
            layouts.check_updatable(self.layout, value)
        return HostCopy(value, raw, self.layout)


def _matches(layout: Layout, dtype: np.dtype[Any]) -> bool:
    """Whether a dtype has exactly a layout's members, types and offsets."""
    if dtype.itemsize != layout["size"]:
        return False
    if "members" in layout:
        fields: Mapping[str, Any] = dtype.fields or {}
        return len(fields) == len(layout["members"]) and all(
            each["name"] in fields
            and fields[each["name"]][1] == each["offset"]
            and _matches(each["layout"], fields[each["name"]][0])
            for each in layout["members"]
        )
    while "element" in layout:
        layout = layout["element"]
    return _matches(layout, dtype.base) if "members" in layout else dtype.base == layouts.SCALARS[layout["type"]]


@dataclass(eq=False)
class HostCopy:
    """A host value's bytes on the device, for one launch. `layout` is set if they had to be repacked."""

    value: Any
    raw: HostArray
    layout: Layout | None
    buffer: Buffer | None = None

    def upload(self, device: Device, uniform: bool) -> Buffer:
        """Upload the bytes once, however many parameters share the value."""
        if self.buffer is None:
            self.buffer = upload(device, self.raw, uniform)
        return self.buffer

    def download(self, device: Device) -> None:
        """Copy the bytes back. A failed check is not raised here, so that the other arguments come back too."""
        assert self.buffer is not None
        device.fetch(self.buffer, self.raw)
        self.restore()

    def restore(self) -> None:
        """Bring the value up to date with `raw`."""
        if self.layout is not None:
            layouts.unpack(self.layout, self.raw, self.value)
        elif not self.value.flags.c_contiguous or self.raw.size != self.value.nbytes:
            self.value[...] = self.raw[: self.value.nbytes].view(self.value.dtype).reshape(self.value.shape)

    def is_same_as(self, other: HostCopy) -> bool:
        """Whether both are the same memory, which the kernel should then see as one buffer."""
        if self.raw.size != other.raw.size or (self.layout is not other.layout and self.layout != other.layout):
            return False
        if isinstance(self.value, np.ndarray) and isinstance(other.value, np.ndarray):
            if self.value.flags.c_contiguous and other.value.flags.c_contiguous:
                return (self.value.ctypes.data, self.value.nbytes) == (other.value.ctypes.data, other.value.nbytes)
            return bool(self.value.__array_interface__ == other.value.__array_interface__)
        return self.value is other.value

    def overlaps(self, other: HostCopy) -> bool:
        arrays = isinstance(self.value, np.ndarray) and isinstance(other.value, np.ndarray)
        return arrays and bool(np.shares_memory(self.value, other.value))
