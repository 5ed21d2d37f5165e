"""Moves a program's arrays between lists, NumPy and the device."""

from __future__ import annotations

import array
from typing import Any

import numpy as np

import loomc
from loomc.frontends.flow import values
from loomc.frontends.flow.values import Exact, Fault, Remote
from loomc.jit.layouts import is_bf16, kind_of
from loomc.lib import ops
from loomc.script import algorithms
from loomc.support import limits

HostArray = np.ndarray[Any, np.dtype[Any]]
F32 = np.dtype(np.float32)
#: Shared, so that a file's bytes do not take an object each.
_BYTES = [float(each) for each in range(256)]


class GpuArray(Remote):
    """An array that stays on the device until the program looks at an element, and goes back if it changes one."""

    def __init__(self, data: loomc.DeviceArray) -> None:
        self.replace(data)

    def replace(self, data: loomc.DeviceArray) -> None:
        """Take what a kernel has written."""
        #: None after a change on the host, when `_items` alone is right.
        self.data: loomc.DeviceArray | None = data
        self._copy: HostArray | None = None
        self._items: list[Any] | None = None

    def __len__(self) -> int:
        return len(self.items()) if self.data is None else self.data.size

    def numpy(self) -> HostArray:
        assert self.data is not None
        if self._copy is None:
            self._copy = self.data.numpy().reshape(-1)
        return self._copy

    def item(self, index: int) -> Any:
        if self._items is not None:
            return self._items[index]
        value = self.numpy().item(index)
        plain = type(value) is float and value == value and self.numpy().dtype == F32
        return value if plain else from_numpy(self.numpy()[index : index + 1])[0]

    def part(self, which: slice) -> list[Any] | Remote:
        if self.data is None:
            return self.items()[which]
        places = range(len(self))[which]
        if self.data.dtype.itemsize < 4:
            return from_numpy(self.numpy()[which])
        return GpuArray(algorithms.joined((self.data, places.start, len(places))))

    def items(self) -> list[Any]:
        if self._items is None:
            if len(self) > limits.FLOW_VALUE_LENGTH:
                most = f"{limits.FLOW_VALUE_LENGTH:,}"
                raise Fault(f"this needs the array on the host, where one can have at most {most} elements")
            self._items = from_numpy(self.numpy())
        return self._items

    def mutable(self) -> list[Any]:
        items = self.items()
        self.data = self._copy = None
        return items


def from_numpy(data: HostArray) -> list[Any]:
    """Integers stay exact. Other floats are rounded to f32."""
    data = data.reshape(-1)
    if data.dtype.kind in "iu":
        whole: list[int] = data.tolist()
        return whole if data.dtype != np.uint64 else [values.from_u64(each) for each in whole]
    with np.errstate(over="ignore", invalid="ignore"):
        data = data.astype(F32, copy=False)
        items: list[float] = data.tolist()
    # Converting a NaN may change its bits.
    for index in np.flatnonzero(np.isnan(data)).tolist():
        items[index] = values.from_bits(data.view(np.uint32).item(index))
    return items


def from_bytes(raw: bytes) -> list[float]:
    return [_BYTES[each] for each in raw]


def to_bytes(value: Any) -> bytes:
    return to_numpy(value, np.dtype(np.uint8)).tobytes()


def to_numpy(value: Any, dtype: np.dtype[Any] = F32) -> HostArray:
    """The result may be shared, so do not change it.

    A number that an integer type cannot hold is refused, and so is an `Exact` that would lose digits.
    """
    data = rounded(value, dtype)
    if kind_of(dtype) == "f" and not is_resident(value):
        _refuse_rounding(values.array(value), data, Exact)
    return data


def to_words(value: Any) -> HostArray:
    """As f32s that are only to be kept or moved, so no integer may be rounded."""
    data = rounded(value)
    if not is_resident(value) or value.data.dtype.kind != "f":
        _refuse_rounding(value.numpy() if is_resident(value) else values.array(value), data, (int, np.integer))
    return data


def is_resident(value: Any) -> bool:
    return isinstance(value, GpuArray) and value.data is not None


def _refuse_rounding(items: Any, data: HostArray, kinds: type | tuple[type, ...]) -> None:
    fraction, name = (7, "bf16") if is_bf16(data.dtype) else (np.finfo(data.dtype).nmant, f"f{8 * data.itemsize}")
    for index in np.flatnonzero(np.abs(data) >= 2 << fraction).tolist():
        if isinstance(item := items[index], kinds) and data.item(index) != int(item):  # type: ignore[call-overload]
            problem = f"element {index} is {item}, which {name} would round to {data.item(index):.0f}"
            raise Fault(problem, "if that does no harm, round the array first with |> float")


def rounded(value: Any, dtype: np.dtype[Any] = F32) -> HostArray:
    """As `to_numpy`, but a float type takes any number."""
    with np.errstate(over="ignore", invalid="ignore"):
        if isinstance(value, GpuArray) and value.data is not None and (dtype.kind == "f" or value.data.dtype == dtype):
            return value.numpy().astype(dtype, copy=False)
        items = values.array(value)
        try:
            wide = np.frombuffer(array.array("d", items))
        except TypeError:
            index = next(index for index, each in enumerate(items) if not isinstance(each, (int, float)))
            raise Fault(f"expected numbers, but element {index} is {values.article(items[index])}") from None
        if dtype.kind in "iu":
            return _integers(items, wide, dtype)
        data = wide.astype(dtype)
    if dtype == F32:
        for index in np.flatnonzero(np.isnan(data)).tolist():
            data.view(np.uint32)[index] = values.to_bits(items[index])
    return data


def _integers(items: list[Any], wide: HostArray, dtype: np.dtype[Any]) -> HostArray:
    bounds = np.iinfo(dtype)
    # Past 2^53, `wide` is too coarse to tell.
    lowest, highest = max(bounds.min, -(2**53) + 1), min(bounds.max, 2**53 - 1)
    unproven = ~((wide == np.trunc(wide)) & (wide >= lowest) & (wide <= highest))
    data = np.where(unproven, 0, wide).astype(dtype)
    for index in np.flatnonzero(unproven).tolist():
        item = items[index]
        if not bounds.min <= item <= bounds.max or item != int(item):
            raise Fault(f"element {index} is {values.show(item)}, which {dtype.kind}{bounds.bits} cannot hold")
        data[index] = int(item)
    return data


def to_device(device: loomc.Device, value: Any, dtype: np.dtype[Any] = F32) -> loomc.DeviceArray:
    """The result may be the array's own memory."""
    if isinstance(value, GpuArray) and (data := value.data) is not None:
        if data.dtype == dtype:
            return data
        is_wide = min(dtype.itemsize, data.dtype.itemsize) >= 4
        if is_wide and (dtype.kind == "f" or (data.dtype.kind == "f" and _are_integers(data, dtype))):
            return ops.astype(data, dtype)
    return device.array(to_numpy(value, dtype))


def _are_integers(data: loomc.DeviceArray, dtype: np.dtype[Any]) -> bool:
    """Whether an integer type holds all of some floats."""
    bounds = np.iinfo(dtype)
    if not data.size:
        return True
    in_range = bounds.min <= float(ops.min(data)) and float(ops.max(data)) <= bounds.max
    return in_range and not ops.max(ops.not_equal(ops.floor(data), data))
