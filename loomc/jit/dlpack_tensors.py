"""DLPack tensors as arguments: the arrays of PyTorch, CuPy, JAX and other libraries."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

import numpy as np

from loomc.jit import devices, dlpack, graphs, pending, views
from loomc.jit.arrays import ALIGNMENT, DeviceArray
from loomc.jit.layouts import HostArray, Mismatch

_OWN = (DeviceArray, np.ndarray, int, float)


def is_tensor(value: object) -> bool:
    return not isinstance(value, _OWN) and hasattr(value, "__dlpack__")


def _library(value: object) -> str:
    names = {each.__module__.partition(".")[0] for each in type(value).__mro__}
    return next((name.removesuffix("lib") for name in ("torch", "cupy", "jax", "jaxlib") if name in names), "")


def _on_its_gpu(value: Any) -> AbstractContextManager[Any]:
    """PyTorch shares a tensor only while its GPU is the current one, and CuPy orders it on the current one's stream."""
    library = _library(value)
    found: AbstractContextManager[Any] = nullcontext()
    if library == "torch":
        found = sys.modules["torch"].cuda.device(value.device)
    elif library == "cupy":
        found = value.device
    return found


def _view(value: Any) -> DeviceArray | HostArray:
    """The same memory, on the host or on the cuda device that has it."""
    if _library(value) == "torch" and value.is_neg():
        raise Mismatch(ValueError, "is a negated view, which DLPack cannot say: pass tensor.resolve_neg()")
    with dlpack.refusals():
        kind, ordinal = value.__dlpack_device__()
    if kind in (dlpack.CPU, dlpack.CUDA_HOST):
        found = dlpack.take_from_host(value)
        if _library(value) == "jax":
            found.flags.writeable = False
        return found
    if kind not in (dlpack.CUDA, dlpack.CUDA_MANAGED):
        raise Mismatch(TypeError, "is neither on the host nor on a CUDA device")
    device = devices.device(f"cuda:{ordinal}")
    backend: Any = device._backend
    with _on_its_gpu(value):
        shared = dlpack.take(value, backend.stream)
    view = views.View(shared.shape, shared.strides) if shared.strides else views.dense(shared.shape)
    (low, high), size = view.span, shared.dtype.itemsize
    read_only = shared.read_only or _library(value) == "jax"
    buffer = backend.borrow(shared.address + low * size, (high - low) * size, shared.owner, read_only)
    if shared.strides is None:
        return DeviceArray(device, shared.shape, shared.dtype, buffer)
    return DeviceArray._whole(device, buffer, shared.dtype)._viewed(view._replace(offset=-low))


def from_dlpack(array: Any) -> DeviceArray:
    """Wrap another library's tensor on an NVIDIA GPU as an array of the cuda device. The two share their memory."""
    if isinstance(array, DeviceArray):
        return array
    if not hasattr(array, "__dlpack__"):
        raise TypeError(f"from_dlpack needs an array with __dlpack__, not a {type(array).__name__}")
    try:
        found = _view(array)
    except Mismatch as problem:
        raise problem.error(f"the array {problem}") from None
    if not isinstance(found, DeviceArray):
        raise ValueError("the array is on the host, so a device needs a copy of it: use device.array")
    if found._buffer.address % ALIGNMENT:
        raise ValueError(f"the array starts at an address that is no multiple of {ALIGNMENT}: give it a copy")
    pending.expose(found._buffer)
    return found


@contextmanager
def borrowed(kernel: str, names: Sequence[str], args: Sequence[Any]) -> Iterator[tuple[Any, ...]]:
    """Yield a launch's arguments with an array in place of each DLPack tensor, and then hand the tensors back."""
    found = list(args)
    for at, value in enumerate(args):
        try:
            found[at] = _view(value) if is_tensor(value) else value
        except Mismatch as problem:
            raise problem.error(f"argument '{names[at]}' of {kernel} {problem}") from None
    yield tuple(found)
    pairs = zip(args, found, strict=True)
    _hand_back([(value, view) for value, view in pairs if view is not value and isinstance(view, DeviceArray)])


def _hand_back(pairs: Sequence[tuple[Any, DeviceArray]]) -> None:
    """Make what each array's library does next come after the launch."""
    for value, array in pairs:
        backend: Any = array.device._backend
        if (library := _library(value)) == "jax":
            continue
        if backend.is_recording:
            graphs.order_replays(backend, library or id(value), partial(_in_order, value, backend))
            continue
        _precede(value, backend)
        # Whatever reuses its memory comes after the launch now, so nothing need hold it.
        array._buffer.holder = None  # type: ignore[attr-defined]
    # Their libraries' own waits cannot raise a kernel's failure, so each launch raises one that is known by then.
    for _, array in pairs[:1]:
        if not array.device._backend.is_recording:
            array.device._backend.raise_failures()


def _current_stream(value: Any, backend: Any) -> int | None:
    """That of an array's library, if it is one that can be asked."""
    library, stream = _library(value), None
    if library == "torch":
        stream = sys.modules["torch"].cuda.current_stream(value.device).cuda_stream
    elif library == "cupy":
        stream = sys.modules["cupy"].cuda.get_current_stream(backend.ordinal).ptr
    return stream


def _precede(value: Any, backend: Any) -> None:
    if (stream := _current_stream(value, backend)) is None:
        backend.synchronize()
    else:
        backend.precede(stream)


@contextmanager
def _in_order(value: Any, backend: Any) -> Iterator[None]:
    """Order a replay with the work of an array's library, as a launch is ordered."""
    if (stream := _current_stream(value, backend)) is None:
        dlpack.take(value, backend.stream)
    else:
        backend.follow(stream)
    yield
    _precede(value, backend)
