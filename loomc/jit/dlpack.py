"""The capsules of DLPack, by which libraries share arrays without a copy."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from loomc.jit.layouts import SCALARS, HostArray, Mismatch, is_bf16
from loomc.jit.views import View

CPU, CUDA, CUDA_HOST, OTHER, CUDA_MANAGED = 1, 2, 3, 12, 13
_VERSION = (1, 0)
_READ_ONLY = 1
_KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}
#: The codes of unsigned integers and of bfloats. NumPy shares no bf16, so it is given u16 in their place.
_UNSIGNED, _BFLOAT = 1, 4


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Shared(NamedTuple):
    """An array in a GPU's memory."""

    #: That of its first element, which with negative strides is not the lowest.
    address: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read_only: bool
    #: What keeps the memory.
    owner: object
    #: In elements, or None for C order.
    strides: tuple[int, ...] | None = None


def _unwrap(capsule: object) -> tuple[_Tensor, int]:
    name = _name_of(capsule)
    if name == b"dltensor":
        return _Tensor.from_address(_pointer_of(capsule, name)), 0
    whole = _Versioned.from_address(_pointer_of(capsule, b"dltensor_versioned"))
    if whole.version[0] != _VERSION[0]:
        raise Mismatch(TypeError, f"uses DLPack {whole.version[0]}, and loomc reads {_VERSION[0]}")
    return whole.tensor, whole.flags


def _as_unsigned(tensor: _Tensor) -> bool:
    """Relabel a tensor of bf16 as one of u16, and say whether it was one."""
    is_bfloat = (tensor.code, tensor.bits) == (_BFLOAT, 16)
    if is_bfloat:
        tensor.code = _UNSIGNED
    return bool(is_bfloat)


@contextmanager
def refusals() -> Iterator[None]:
    """Report a library's refusal to share a tensor as a mismatch of that argument."""
    try:
        yield
    except (BufferError, RuntimeError) as error:
        raise Mismatch(ValueError, f"cannot be shared: {error}") from None


def take(value: Any, stream: int) -> Shared:
    """Import a tensor. Its library makes `stream` wait for the work on it so far.

    The capsule is never marked as used, so its own destructor releases the tensor.
    """
    with refusals():
        try:
            capsule = value.__dlpack__(stream=stream, max_version=_VERSION)
        except TypeError:
            capsule = value.__dlpack__(stream=stream)
    tensor, flags = _unwrap(capsule)
    is_bfloat = _as_unsigned(tensor)
    if tensor.code not in _KINDS or tensor.lanes != 1 or tensor.bits % 8 or (tensor.code, tensor.bits) == (5, 32):
        raise Mismatch(TypeError, f"has the type {value.dtype}, which NumPy lacks: view it as integers of that size")
    shape = tuple(tensor.shape[: tensor.ndim])
    strides = tuple(tensor.strides[: tensor.ndim]) if tensor.strides else None
    strides = None if strides is None or View(shape, strides).is_contiguous else strides
    dtype = SCALARS["bf16"] if is_bfloat else np.dtype(f"{_KINDS[tensor.code]}{tensor.bits // 8}")
    return Shared(tensor.data + tensor.byte_offset, shape, dtype, bool(flags & _READ_ONLY), capsule, strides)


def take_from_host(value: Any) -> HostArray:
    """A view of a tensor in the host's memory."""
    is_bfloat = False

    def relabelled(**options: Any) -> object:
        nonlocal is_bfloat
        capsule = value.__dlpack__(**options)
        is_bfloat = _as_unsigned(_unwrap(capsule)[0])
        return capsule

    with refusals():
        found = np.from_dlpack(SimpleNamespace(__dlpack__=relabelled))
    return found.view(SCALARS["bf16"]) if is_bfloat else found


def give_from_host(array: Any, max_version: tuple[int, int] | None) -> object:
    if not is_bf16(array.dtype):
        return array.__dlpack__(max_version=max_version)
    capsule = array.view(np.uint16).__dlpack__(max_version=max_version)
    _unwrap(capsule)[0].code = _BFLOAT
    return capsule


def give(shared: Shared, ordinal: int, max_version: tuple[int, int] | None) -> object:
    """Export an array. NumPy makes the capsule, since its deleter is in C, and never touches the memory."""
    strides = shared.strides and tuple([each * shared.dtype.itemsize for each in shared.strides])
    data = shared.address, shared.read_only
    layout = {"shape": shared.shape, "strides": strides or None, "typestr": shared.dtype.str, "data": data}
    view: Any = np.asarray(SimpleNamespace(__array_interface__=layout | {"version": 3}, owner=shared.owner))
    capsule = give_from_host(view.view(shared.dtype), max_version)
    tensor, _ = _unwrap(capsule)
    tensor.device_type, tensor.device_id = CUDA, ordinal
    return capsule
