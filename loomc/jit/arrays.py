"""A device as its users see it, and the arrays in its memory. They refer to each other, so they share a file."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, cached_property, lru_cache
from importlib import import_module
from typing import Any, NoReturn, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from loomc.frontends.python.surface import Intrinsic
from loomc.jit import builtin_kernels, dlpack, graphs, pending, views
from loomc.jit.binder import KernelBinder
from loomc.jit.conversions import converted, host_array
from loomc.jit.graphs import Graph
from loomc.jit.layouts import HostArray, Mismatch, as_dtype, refuse_masks
from loomc.jit.operators import Operators
from loomc.jit.views import View
from loomc.runtime.device import Buffer
from loomc.runtime.device import Device as Backend
from loomc.runtime.looms.words import Words, over
from loomc.runtime.watchers import notify, unwatched, watchers
from loomc.support.masks import unmasked

#: A device's own buffers start at a multiple of this many bytes, and kernels count on that unless they are told.
ALIGNMENT = 16

#: What an array can be made from. A mapping is a struct.
Values: TypeAlias = "ArrayLike | DeviceArray | Words | Mapping[str, Any] | Sequence[Mapping[str, Any]]"


class Device:
    """A GPU or another processor that kernels run on. `loomc.device` returns one.

    Launches and copies on a device run in the order in which they are issued.
    """

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    @property
    def kind(self) -> str:
        """How the device is reached: "vulkan", "cuda", "wgpu" or "reference"."""
        return self._backend.kind

    @property
    def name(self) -> str:
        """The name that the driver gives the device."""
        return self._backend.name

    @property
    def features(self) -> frozenset[str]:
        """The optional features that the device has, such as "f64" and "int64"."""
        return self._backend.features

    @property
    def is_gpu(self) -> bool:
        """Whether it is a GPU, rather than a driver that runs on the CPU."""
        return self._backend.is_gpu

    @property
    def free_bytes(self) -> int | None:
        """About how many more bytes its arrays can take now, or None if the device does not tell."""
        return self._backend.free_bytes()

    @property
    def memory_bytes(self) -> int | None:
        """The size of the device's memory, or None if the device does not tell."""
        return self._backend.limits.memory_bytes or None

    @property
    def max_binding_bytes(self) -> int:
        """The size of the largest array that a kernel can take as a storage buffer."""
        return self._backend.limits.storage_bytes

    @property
    def workgroup_bytes(self) -> int:
        """The most workgroup memory that a kernel can have."""
        return self._backend.limits.workgroup_bytes

    @property
    def unified_memory(self) -> bool:
        """Whether the device's memory is the host's, as it is for an integrated GPU or a CPU."""
        return self._backend.shares_memory

    @cached_property
    def _binder(self) -> DeviceBinder:
        """What `loomc.runtime.Pool` uses to take this device's kernels and arrays."""
        return DeviceBinder(self)

    def __repr__(self) -> str:
        return repr(self._backend)

    def empty(
        self, shape: int | Sequence[int], dtype: DTypeLike | Intrinsic = np.float32, *, on_host: bool = False
    ) -> DeviceArray:
        """Return a new array whose contents are undefined.

        With `on_host`, the array lies in pinned host memory that the device reads directly, if the device supports
        that.
        """
        counts: Any = shape
        if type(shape) is int or not (type(shape) is tuple or isinstance(shape, Sequence) or np.ndim(shape)):
            counts = (shape,)
        extents, element = tuple(map(operator.index, counts)), as_dtype(dtype)
        return DeviceArray(self, extents + element.shape, element.base, on_host=on_host)

    def zeros(self, shape: int | Sequence[int], dtype: DTypeLike | Intrinsic = np.float32) -> DeviceArray:
        """Return a new array that is filled with zeros."""
        result = self.empty(shape, dtype)
        self._backend.clear(result._buffer)
        return result

    def array(self, values: Values, dtype: DTypeLike | Intrinsic | None = None) -> DeviceArray:
        """Copy values to a new array on this device. Floats may be rounded to `dtype`, and any other loss raises."""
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
                source = host_array(values) if dtype is None else converted(values, as_dtype(dtype))
            except Mismatch as problem:
                raise problem.error(f"the array {problem}") from None
        result = self.empty(source.shape, source.dtype if source.dtype.isnative else source.dtype.newbyteorder("="))
        result.assign(source)
        return result

    def allow_df64(self) -> None:
        """From now on, let kernels emulate f64 with pairs of f32 if the device lacks it, as `f64="df64"` does."""
        self._backend.allows_df64 = True

    def synchronize(self) -> None:
        """Wait until every launch and every array operation so far is done."""
        pending.force_all(self._backend)
        self._backend.synchronize()

    def time(self, work: Callable[[], object]) -> float:
        """Call `work`, and return the seconds that the device takes to run the launches that it makes.

        Each launch waits for its best variant, and that wait is not counted.
        """
        return graphs.time(self._backend, work)

    def record(self, work: Callable[[], object]) -> Graph:
        """Call `work`, and return the launches that it makes on this device as a `Graph`, without running them.

        It waits for the best variant of each launch.
        """
        return Graph(self._backend, work)


class DeviceBinder(KernelBinder):
    """Lets looms take a device's arrays, as well as kernels."""

    def __init__(self, owner: Device) -> None:
        super().__init__(owner._backend)
        self.owner = owner

    def buffer_of(self, values: object) -> Buffer | None:
        if not isinstance(values, DeviceArray):
            return None
        if values._view:
            raise ValueError("a loom takes a whole array, and this is a view of part of one: give it a copy()")
        pending.expose(values._buffer)
        return values._buffer


class _ArrayType:
    """An array's shape and dtype, which are all that a parameter checks. Arrays that are alike share one."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        if dtype.hasobject or not dtype.isnative or not dtype.itemsize:
            raise TypeError(f"a device cannot hold an array of {dtype}")
        if min(shape, default=0) < 0:
            raise ValueError(f"an array cannot have the shape {shape}")
        self.shape, self.dtype = shape, dtype
        self.size = math.prod(shape)
        self.nbytes = self.size * dtype.itemsize


_array_type = lru_cache(1024)(_ArrayType)


@cache
def _evaluation() -> Any:
    """It launches kernels, which take arrays, so an array can know it only by name."""
    return import_module("loomc.jit.fusion.evaluation")


class DeviceArray(Operators):
    """An array that stays on its device. `Device.array`, `zeros` and `empty` make one."""

    #: Where its elements are, unless they are the whole of its buffer in C order.
    _view: View | None = None
    #: While it is pending, and so has no buffer, the root of its expression.
    _expression: Any = None
    _recorder: int | None = None
    #: The thread that built that expression, and whether another kernel has it as a part of its own.
    _author = 0
    _is_fused = False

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
        self._type = array_type = _array_type(shape, dtype)
        self._shape = shape
        self._dtype = dtype
        if on_host:
            buffer = device._backend.allocate_mapped(array_type.nbytes)
        self._memory = buffer or device._backend.allocate(array_type.nbytes)
        #: Equal for two arrays only if a launch cannot tell them apart. A view and a pending array have None.
        self._key: object = array_type, self._memory.key

    @staticmethod
    def _whole(device: Device, buffer: Buffer, dtype: np.dtype[Any]) -> DeviceArray:
        """All of a buffer, along one axis."""
        return DeviceArray(device, (buffer.nbytes // dtype.itemsize,), dtype, buffer)

    @staticmethod
    def _unevaluated(device: Device, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray:
        """An array without memory, which is to be given an expression."""
        array = object.__new__(DeviceArray)
        array._device, array._type, array._shape, array._dtype = device, _array_type(shape, dtype), shape, dtype
        array._key = None
        return array

    def _adopt(self, result: DeviceArray) -> None:
        self._memory, self._key, self._expression = result._memory, result._key, None

    def _force(self) -> None:
        if self._expression is not None:
            _evaluation().force(self)

    @property
    def _buffer(self) -> Buffer:
        """Its memory, or for a view that of its base."""
        if self._expression is not None:
            self._force()
        return self._memory

    @property
    def _placement(self) -> View:
        return self._view or views.dense(self._shape)

    def _viewed(self, view: View, dtype: np.dtype[Any] | None = None) -> DeviceArray:
        """Other elements of its buffer."""
        array = DeviceArray(self._device, view.shape, self._dtype if dtype is None else dtype, self._buffer)
        if array.nbytes != self._memory.nbytes or view.offset or not view.is_contiguous:
            array._view, array._key = view if array.size else views.dense(view.shape), None
        return array

    @property
    def _is_contiguous(self) -> bool:
        return self._view is None or self._view.is_contiguous

    def _check_writable(self) -> None:
        if self._view and self._view.is_broadcast:
            raise ValueError("a broadcast view is read-only, since its elements share their memory")

    @property
    def device(self) -> Device:
        """The device that holds the array."""
        return self._device

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        return self._shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy type of the elements."""
        return self._dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return self._type.size

    @property
    def nbytes(self) -> int:
        """The size of the elements in bytes."""
        return self._type.nbytes

    @property
    def strides(self) -> tuple[int, ...]:
        """The bytes from one element to the next along each axis."""
        return tuple([stride * self._dtype.itemsize for stride in self._placement.strides])

    @property
    def on_host(self) -> bool:
        """Whether it lies in pinned host memory."""
        return self._expression is None and self._memory.host is not None

    def __len__(self) -> int:
        """Return the length of the first axis."""
        if not self._shape:
            raise TypeError("an array without dimensions has no length")
        return self._shape[0]

    def __iter__(self) -> Iterator[DeviceArray]:
        """Iterate over the first axis."""
        return (self[index] for index in range(len(self)))

    def __str__(self) -> str:
        return str(self._shown())

    def __format__(self, spec: str) -> str:
        return format(self._only("a format", self._shown), spec) if spec else str(self)

    def __repr__(self) -> str:
        return f"DeviceArray(shape={self._shape}, dtype={self._dtype}, device={self._device.name!r})"

    def __bool__(self) -> bool:
        """Read an array of one element, and return whether that element is true."""
        return bool(self._only("a truth value"))

    def __int__(self) -> int:
        return int(self._only("an int"))

    def __float__(self) -> float:
        return float(self._only("a float"))

    def __complex__(self) -> complex:
        return complex(self._only("a complex value"))

    def __index__(self) -> int:
        if self._shape or self._dtype.kind not in "iu":
            raise TypeError(f"only an integer without dimensions is an index, not {self!r}")
        return int(self)

    def item(self) -> Any:
        """Wait for earlier launches, and return the only element as a Python number."""
        return self._only("an item")

    def tolist(self) -> Any:
        """Wait for earlier launches, and return the elements as nested lists."""
        return self.numpy().tolist()

    def to_device(self, device: Device, /, *, stream: None = None) -> DeviceArray:
        """Return the array itself if it is on that device, and otherwise a copy there."""
        return self if device is self._device else device.array(self)

    def _only(self, wanted: str, read: Callable[[], HostArray] | None = None) -> Any:
        if self.size != 1:
            raise ValueError(f"only an array of one element has {wanted}, and this has the shape {self._shape}")
        return (read or self.numpy)().item()

    def _shown(self) -> HostArray:
        """Its elements, for text. That loses no gradient, so no tape is told."""
        self._force()
        with unwatched():
            return self.numpy()

    def reshape(self, shape: int | Sequence[int], *more: int) -> DeviceArray:
        """Return the elements in another shape, as a view if there can be one. One extent may be -1."""
        given: Any = (shape, *more) if more else shape
        extents = np.broadcast_to(0, self._shape).reshape(given).shape
        if self._view is None:
            return DeviceArray(self._device, extents, self._dtype, self._buffer)
        view = self._view.reshaped(extents)
        return self._viewed(view) if view else self.copy().reshape(extents)

    def reinterpret(self, dtype: DTypeLike | Intrinsic) -> DeviceArray:
        """Return the same memory as a flat array of another dtype. No bit changes, and nothing is copied."""
        element = as_dtype(dtype)
        if not element.itemsize or self.nbytes % element.itemsize:
            raise ValueError(f"an array of {self.nbytes} bytes is not a whole number of {element}")
        shape, start = (self.nbytes // element.itemsize, *element.shape), self._offset(0, 0)
        if not self._is_contiguous or start % element.base.itemsize or self._buffer.nbytes % element.base.itemsize:
            raise ValueError(f"this view is no contiguous run of the {element} in its array: give its copy() instead")
        return self._viewed(views.dense(shape)._replace(offset=start // element.base.itemsize), element.base)

    def shares_memory(self, other: DeviceArray) -> bool:
        """Whether writing to one of the two arrays can change the other."""
        if self._expression is not None or other._expression is not None:
            return self is other
        mine, theirs = self._memory, other._memory
        distance = theirs.address - mine.address
        overlap = mine.address and -theirs.nbytes < distance < mine.nbytes and mine.device is theirs.device
        if (mine is theirs or overlap) and (self._view or other._view):
            sizes = self._dtype.itemsize, other._dtype.itemsize
            return views.overlap(self._placement, sizes[0], other._placement, sizes[1], distance)
        return mine is theirs or bool(overlap)

    def copy(self) -> DeviceArray:
        """Return a copy on the same device."""
        return self._device.array(self)

    __copy__ = copy

    def __deepcopy__(self, memo: object) -> DeviceArray:
        return self.copy()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a device array cannot be pickled: pickle its numpy()")

    def numpy(self) -> HostArray:
        """Wait for earlier launches, and return a copy on the host."""
        result = np.empty(self._shape, self._dtype)
        self._read(result)
        return result

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> HostArray:
        """Copy the array to the host, for `numpy.asarray`."""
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
        """Share the array with PyTorch, CuPy or JAX. Their `stream` is made to wait for the launches so far."""
        backend: Any = self._device._backend
        if dl_device == (dlpack.CPU, 0) and copy is not False:
            return dlpack.give_from_host(self.numpy(), max_version)
        if backend.kind != "cuda" or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError(f"an array on {self._device!r} cannot be shared there: only the cuda device shares")
        if self.on_host and not copy:
            raise BufferError("an array that is on_host can only be shared as a copy")
        # PyTorch ends the process if it is given a negative stride.
        is_reversed = min(self._placement.strides, default=0) < 0
        if is_reversed and not copy:
            raise BufferError("a view with a negative step can only be shared as a copy")
        array = self._device.array(self) if copy else self
        pending.expose(array._buffer)
        backend.lend(array._buffer)
        array._buffer.shadow = None
        if stream not in (None, -1):
            backend.precede(stream)
        address, strides = array._buffer.address + array._offset(0, 0), array._view and array._view.strides
        shared = dlpack.Shared(address, self._shape, self._dtype, array._buffer.read_only, array, strides)
        return dlpack.give(shared, backend.ordinal, max_version)

    def assign(self, values: Values) -> None:
        """Overwrite it with an array of the same shape, from the host or from this device."""
        if type(values) is np.ndarray and values.dtype is self._dtype and values.shape == self._shape:
            self._write(values)
            return
        if isinstance(values, Words) and values._binder.device is self._buffer.device:
            alike = values._on_host() == (self._shape, self._dtype)
            if alike and not self._view:
                pending.before_write(self._buffer)
                own = over(self._device._binder, self._buffer, "f32" if self._dtype.kind == "f" else "u32")
                own.assign(values, convert=True)
                return
        try:
            is_here = isinstance(values, DeviceArray) and values.device is self._device
            source: Any = values if is_here else converted(values, self._dtype)
        except Mismatch as problem:
            raise problem.error(f"the array to assign {problem}") from None
        if isinstance(values, (bytes, bytearray)):
            if len(values) != self.nbytes:
                raise ValueError(f"cannot assign {len(values)} bytes to an array of {self.nbytes}")
        elif source.shape != self._shape:
            hint = "" if source.shape or self._dtype.names else ": to fill it, use its fill"
            raise ValueError(f"cannot assign the shape {source.shape} to the shape {self._shape}{hint}")
        if not is_here:
            self._write(source)
        elif source.dtype != self._dtype:
            raise TypeError(f"cannot assign a device array of {source.dtype} to one of {self._dtype}")
        elif self._view or source._key is None:
            _evaluation().assign(self, source)
        elif source._buffer is not self._buffer:
            pending.before_write(self._buffer)
            builtin_kernels.copy(self._device._backend, source._buffer, self._buffer)

    def put(
        self, values: HostArray | DeviceArray, start: int = 0, *, during: Callable[[], object] | None = None
    ) -> None:
        """Overwrite the elements from `start` on, counted flat, with those of an array of the same dtype.

        The launches that `during` makes may run beside the copy, so they must not use this array or write `values`.
        """
        backend = self._device._backend
        is_here = isinstance(values, DeviceArray) and values.device is self._device
        source = values if is_here else unmasked(values, "the array to put")
        if source.dtype != self._dtype:
            raise TypeError(f"cannot put an array of {source.dtype} into one of {self._dtype}")
        offset = self._offset(start, source.size)
        if not self._is_contiguous:
            whole = self.copy()
            whole.put(source, start, during=during)
            self.assign(whole)
        elif not isinstance(source, DeviceArray):
            # The host does this copy, so it is beside the launches if they are already under way.
            if during:
                during()
            self._write(source, start)
        else:
            is_direct = source._view is None or (source._is_contiguous and not during)
            source = source if is_direct else source.copy()
            origin = source._buffer
            pending.before_write(self._buffer)
            if during:
                backend.copy_during(origin, self._buffer, offset, during)
            else:
                backend.copy(origin, source._offset(0, 0), self._buffer, offset, source.nbytes)

    def get(self, out: HostArray | DeviceArray, start: int = 0) -> None:
        """Fill `out` with the elements from `start` on, counted flat. This is the reverse of `put`.

        `out` has the same dtype. It is an array on the same device, or a C-contiguous NumPy array, in which case the
        call waits for earlier launches.
        """
        if not isinstance(out, DeviceArray) and not (isinstance(out, np.ndarray) and out.flags.c_contiguous):
            raise TypeError("out must be a device array or a C-contiguous NumPy array")
        if out.dtype != self._dtype:
            raise TypeError(f"cannot get an array of {self._dtype} into one of {out.dtype}")
        offset = self._offset(start, out.size)
        if not isinstance(out, DeviceArray):
            self._read(out, start)
        elif not self._is_contiguous:
            self.copy().get(out, start)
        elif out._is_contiguous:
            origin = self._buffer
            pending.before_write(out._buffer)
            self._device._backend.copy(origin, offset, out._buffer, out._offset(0, 0), out.nbytes)
        else:
            out.assign(self.reshape(-1)[start : start + out.size].reshape(out.shape))

    def _offset(self, start: int, count: int) -> int:
        """The byte of the buffer at which a range of elements starts, if they are contiguous."""
        if not 0 <= (start := operator.index(start)) <= self.size - count:
            raise ValueError(f"{count} elements from {start} on do not fit in an array of {self.size}")
        return (start + (self._view.offset if self._view else 0)) * self._dtype.itemsize

    def _read(self, out: HostArray, start: int = 0) -> None:
        if watchers:
            notify("read", self)
        if self._view and not self._view.is_contiguous:
            return self.copy()._read(out, start)
        buffer, offset = self._buffer, self._offset(start, 0) if start or self._view else 0
        if (host := buffer.host) is not None:
            self._device._backend.synchronize()
            bytes_of(out)[:] = np.frombuffer(host, np.uint8, out.nbytes, offset)
        else:
            self._device._backend.read(buffer, bytes_of(out), offset)

    def _write(self, values: HostArray, start: int = 0) -> None:
        """Only a contiguous array can be written in part."""
        backend, contiguous = self._device._backend, np.ascontiguousarray(values)
        if self._view and not self._view.is_contiguous:
            return self.assign(self._device.array(contiguous.reshape(self._shape)))
        buffer, offset = self._buffer, self._offset(start, 0) if start or self._view else 0
        pending.before_write(buffer)
        if (host := buffer.host) is not None:
            notify("write", buffer, offset, contiguous.nbytes)
            backend.synchronize()
            np.frombuffer(host, np.uint8, contiguous.nbytes, offset)[:] = bytes_of(contiguous)
        else:
            # Not every dtype can be seen through the buffer protocol.
            backend.write(buffer, contiguous if self._dtype.kind in "fiu" else bytes_of(contiguous), offset)


def bytes_of(contiguous: HostArray) -> HostArray:
    return contiguous.reshape(-1).view(np.uint8)
