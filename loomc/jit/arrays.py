"""Arrays in a device's memory."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from loomc.jit import copies, dlpack
from loomc.jit.layouts import HostArray, Mismatch, numbers
from loomc.runtime.device import Buffer
from loomc.runtime.words import Words, of_array

if TYPE_CHECKING:
    from loomc.jit.devices import Device

#: A device's own buffers start at a multiple of this many bytes, and kernels count on that unless they are told.
ALIGNMENT = 16


class _Form:
    """All that a parameter checks of an array. Arrays that are alike share one."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        if dtype.hasobject or not dtype.isnative or not dtype.itemsize:
            raise TypeError(f"a device cannot hold an array of {dtype}")
        if min(shape, default=0) < 0:
            raise ValueError(f"an array cannot have the shape {shape}")
        self.shape, self.dtype = shape, dtype
        self.size = math.prod(shape)
        self.nbytes = self.size * dtype.itemsize


_form_of = lru_cache(1024)(_Form)


class DeviceArray:
    """A C-contiguous array that stays on its device. `Device.array`, `zeros` and `empty` make one."""

    def __init__(
        self,
        device: Device,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        buffer: Buffer | None = None,
        *,
        on_host: bool = False,
    ) -> None:
        self._device = device
        self._form = form = _form_of(shape, dtype)
        self._shape = shape
        self._dtype = dtype
        if on_host:
            buffer = device._backend.allocate_mapped(form.nbytes)
        self._buffer = buffer or device._backend.allocate(form.nbytes)
        #: Equal for two arrays only if a launch cannot tell them apart.
        self._key = form, self._buffer.key

    @property
    def device(self) -> Device:
        return self._device

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._dtype

    @property
    def size(self) -> int:
        return self._form.size

    @property
    def nbytes(self) -> int:
        return self._buffer.nbytes

    @property
    def on_host(self) -> bool:
        """Whether it lies in pinned host memory."""
        return self._buffer.host is not None

    def __len__(self) -> int:
        if not self._shape:
            raise TypeError("an array without dimensions has no length")
        return self._shape[0]

    def __repr__(self) -> str:
        return f"DeviceArray(shape={self._shape}, dtype={self._dtype}, device={self._device.name!r})"

    def numpy(self) -> HostArray:
        """A copy on the host, once earlier launches are done."""
        result = np.empty(self._shape, self._dtype)
        if (host := self._buffer.host) is not None:
            self._device.synchronize()
            bytes_of(result)[:] = np.frombuffer(host, np.uint8)
        else:
            self._device._backend.read(self._buffer, bytes_of(result))
        return result

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> HostArray:
        if copy is False:
            raise ValueError("a device array can only be copied to the host")
        return np.asarray(self.numpy(), dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        backend: Any = self._device._backend
        return (dlpack.CUDA, backend.ordinal) if backend.kind == "cuda" else (dlpack.OTHER, 0)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """Share it with PyTorch, CuPy or JAX, whose `stream` then waits for the launches so far."""
        backend: Any = self._device._backend
        if dl_device == (dlpack.CPU, 0) and copy is not False:
            return self.numpy().__dlpack__(max_version=max_version)
        if backend.kind != "cuda" or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError(f"an array on {self._device!r} cannot be shared there: only the cuda device shares")
        if self.on_host and not copy:
            raise BufferError("an array that is on_host can only be shared as a copy")
        array = self._device.array(self) if copy else self
        backend.lend(array._buffer)
        if stream not in (None, -1):
            backend.precede(stream)
        shared = dlpack.Shared(array._buffer.address, self._shape, self._dtype, array._buffer.read_only, array)
        return dlpack.give(shared, backend.ordinal, max_version)

    def assign(self, values: ArrayLike | DeviceArray | Words) -> None:
        """Overwrite it with an array of the same shape, from the host or from this device."""
        if type(values) is np.ndarray and values.dtype is self._dtype and values.shape == self._shape:
            self._write(values)
            return
        if isinstance(values, Words) and values._binder.device is self._buffer.device:
            alike = values._on_host() == (self._shape, self._dtype)
            if alike and (own := of_array(self._device._binder, self)) is not None:
                own.assign(values, convert=True)
                return
        source = values if isinstance(values, DeviceArray) and values.device is self._device else np.asarray(values)
        if source.shape != self._shape:
            raise ValueError(f"cannot assign the shape {source.shape} to the shape {self._shape}")
        if not isinstance(source, DeviceArray):
            try:
                converted = source if source.dtype == self._dtype else _converted(values, self._dtype)
            except Mismatch as problem:
                raise problem.error(f"the array to assign {problem}") from None
            self._write(converted)
        elif source.dtype != self._dtype:
            raise TypeError(f"cannot assign a device array of {source.dtype} to one of {self._dtype}")
        elif source is not self:
            copies.copy(self._device, source._buffer, self._buffer)

    def put(
        self, values: HostArray | DeviceArray, start: int = 0, *, during: Callable[[], object] | None = None
    ) -> None:
        """Overwrite the elements from `start` on, counted flat, with those of an array of the same dtype.

        The launches that `during` makes may run beside the copy, so they must not use this array or write `values`.
        """
        backend, start = self._device._backend, operator.index(start)
        source = values if isinstance(values, DeviceArray) and values.device is self._device else np.asarray(values)
        if source.dtype != self._dtype:
            raise TypeError(f"cannot put an array of {source.dtype} into one of {self._dtype}")
        if not 0 <= start <= self.size - source.size:
            raise ValueError(f"{source.size} elements from {start} on do not fit in an array of {self.size}")
        offset = start * self._dtype.itemsize
        if not isinstance(source, DeviceArray):
            # The host does this copy, so it is beside the launches if they are already under way.
            if during:
                during()
            self._write(source, offset)
        elif during:
            backend.copy_during(source._buffer, self._buffer, offset, during)
        else:
            backend.copy(source._buffer, 0, self._buffer, offset, source.nbytes)

    def _write(self, values: HostArray, offset: int = 0) -> None:
        backend, contiguous = self._device._backend, np.ascontiguousarray(values)
        if (host := self._buffer.host) is not None:
            backend.synchronize()
            np.frombuffer(host, np.uint8, contiguous.nbytes, offset)[:] = bytes_of(contiguous)
        else:
            # Not every dtype can be seen through the buffer protocol.
            backend.write(self._buffer, contiguous if self._dtype.kind in "fiu" else bytes_of(contiguous), offset)


def _converted(values: Any, dtype: np.dtype[Any]) -> HostArray:
    """Values as an array of a type, unless that would change them by more than rounding a float."""
    if dtype.kind in "iuf":
        return numbers(values, dtype)
    given = np.asarray(values)
    if not dtype.names:
        return given.astype(dtype, casting="same_kind")
    if set(given.dtype.names or ()) != set(dtype.names):
        raise Mismatch(TypeError, f"needs the members {', '.join(dtype.names)}")
    result = np.zeros(given.shape, dtype)
    for name in dtype.names:
        if given.dtype[name].shape != dtype[name].shape:
            raise Mismatch(ValueError, f"needs the shape {dtype[name].shape} in member '{name}'")
        result[name] = _converted(given[name], dtype[name].base)
    return result


def bytes_of(contiguous: HostArray) -> HostArray:
    return contiguous.reshape(-1).view(np.uint8)
