"""Chooses a device, and makes arrays on it."""

from __future__ import annotations

import operator
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from loomc import runtime
from loomc.frontends.python.surface import Intrinsic
from loomc.jit.arrays import DeviceArray, Values
from loomc.jit.conversions import converted
from loomc.jit.layouts import HostArray, Mismatch, as_dtype, refuse_masks
from loomc.runtime.device import Device as Backend
from loomc.runtime.device import Recording
from loomc.runtime.devices import KINDS, open_device
from loomc.runtime.looms.binder import Binder
from loomc.runtime.looms.words import Words
from loomc.support import forks

_opened: dict[str, Device] = {}
_lock = forks.rlock()


class Device:
    """Where kernels run. Work on it is done in the order in which it is issued. `loomc.device` gives one."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    @property
    def kind(self) -> str:
        return self._backend.kind

    @property
    def name(self) -> str:
        return self._backend.name

    @property
    def features(self) -> frozenset[str]:
        return self._backend.features

    @property
    def is_gpu(self) -> bool:
        return self._backend.is_gpu

    @property
    def free_bytes(self) -> int | None:
        """About how much more its arrays can take now, or None if the device does not tell."""
        return self._backend.free_bytes()

    @cached_property
    def _binder(self) -> Binder:
        """`loomc.runtime.Pool` looks for this."""
        from loomc.jit.binder import JitBinder

        return JitBinder(self)

    def __repr__(self) -> str:
        return repr(self._backend)

    def empty(
        self, shape: int | Sequence[int], dtype: DTypeLike | Intrinsic = np.float32, *, on_host: bool = False
    ) -> DeviceArray:
        """With `on_host`, it lies in host memory that the device reads directly, if the device has such a thing."""
        counts: Any = shape
        if type(shape) is int or not (type(shape) is tuple or isinstance(shape, Sequence) or np.ndim(shape)):
            counts = (shape,)
        extents, element = tuple(map(operator.index, counts)), as_dtype(dtype)
        return DeviceArray(self, extents + element.shape, element.base, on_host=on_host)

    def zeros(self, shape: int | Sequence[int], dtype: DTypeLike | Intrinsic = np.float32) -> DeviceArray:
        result = self.empty(shape, dtype)
        self._backend.clear(result._buffer)
        return result

    def array(self, values: Values, dtype: DTypeLike | Intrinsic | None = None) -> DeviceArray:
        """A copy of an array on this device. A float may round to the dtype, and any other change is refused."""
        if dtype is None and type(values) is np.ndarray and values.dtype.kind in "fiu" and values.dtype.isnative:
            result = DeviceArray(self, values.shape, values.dtype)
            result._write(values)
            return result
        if dtype is None and isinstance(values, Words):
            result = self.empty(*values._on_host())
            result.assign(values)
            return result
        if dtype is None and isinstance(values, Mapping):
            raise TypeError("an array of a struct needs a dtype, such as a kernel's dtype(name)")
        if dtype is None and isinstance(values, (bytes, bytearray)):
            dtype = np.uint8
        source: HostArray | DeviceArray
        if isinstance(values, DeviceArray) and (dtype is None or as_dtype(dtype) == values.dtype):
            source = values
        else:
            try:
                refuse_masks(values)
                source = np.asarray(values) if dtype is None else converted(values, as_dtype(dtype))
            except Mismatch as problem:
                raise problem.error(f"the array {problem}") from None
        result = self.empty(source.shape, source.dtype.newbyteorder("="))
        result.assign(source)
        return result

    def allow_df64(self) -> None:
        """If it lacks f64, run arithmetic on doubles as `f64="df64"` does from now on, in the libraries too."""
        self._backend.allows_df64 = True

    def synchronize(self) -> None:
        """Wait until every launch so far is done."""
        self._backend.synchronize()

    def time(self, work: Callable[[], object]) -> float:
        """The seconds that the device takes over the launches that `work` makes."""
        return self._backend.time(work)

    def record(self, work: Callable[[], object]) -> Graph:
        """Keep the launches that `work` makes on this device's arrays, instead of running them."""
        return Graph(self._backend.record(work))


class Graph:
    """Recorded launches. They keep their scalars, and use whatever their arrays hold when they are replayed."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording

    def replay(self) -> None:
        """Start them all in one submission, without waiting for them."""
        self._recording.device.replay(self._recording)


def device(name: str | Device | None = None) -> Device:
    """The device of a kind, such as "vulkan", or "vulkan:1" for its second adapter.

    By default it is the one that LOOMC_DEVICE names, or else the best there is.
    """
    if isinstance(name, Device):
        return name
    name = name or os.environ.get("LOOMC_DEVICE", "")
    with _lock:
        if name not in _opened:
            _opened[name] = _open(name) if name else _best()
        return _opened[name]


def chosen_by(args: Sequence[object], wanted: Device | str | None) -> Device:
    """Where a launch runs: on the device that was asked for, or that of its first device array, or the default."""
    if wanted is None:
        for arg in args:
            if isinstance(arg, DeviceArray):
                return arg._device
    return device(wanted)


def latest() -> Backend | None:
    """The device that was opened last, where new kernels are likeliest to run."""
    with _lock:
        return next((each._backend for each in reversed(_opened.values())), None)


def _open(name: str) -> Device:
    kind, colon, number = name.partition(":")
    if kind == "reference" and not colon:
        from loomc.jit.reference import ReferenceDevice

        return Device(ReferenceDevice())
    if kind not in KINDS or (colon and not number.isdecimal()):
        raise runtime.DeviceUnavailable(f"there is no device '{name}': choose from {', '.join(KINDS)} and reference")
    if number == "0":
        return device(kind)
    return Device(open_device(kind, int(number) if colon else None))


def _best() -> Device:
    reasons = []
    for kind in KINDS:
        try:
            found = device(kind)
        except runtime.DeviceUnavailable as error:
            reasons.append(str(error))
            continue
        # A machine with an NVIDIA GPU may have no Vulkan driver but one for its CPU.
        with suppress(runtime.DeviceUnavailable):
            return found if found._backend.is_gpu else device("cuda")
        return found
    warnings.warn(
        f"loomc is using its NumPy reference device, which is slow: {reasons[0]}", RuntimeWarning, stacklevel=3
    )
    return device("reference")
