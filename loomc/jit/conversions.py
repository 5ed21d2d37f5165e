"""Converts host values to the dtype of a device array. Nothing changes by more than the rounding of a float."""

from __future__ import annotations

from typing import Any

import numpy as np

from loomc.jit import dlpack
from loomc.jit.layouts import HostArray, Mismatch, field, kind_of, numbers, refuse_masks


def converted(values: Any, dtype: np.dtype[Any]) -> HostArray:
    """If the dtype has axes of its own, as a vector's has, they must be the last axes of the values.

    Bytes are the elements' memory, as they are in a launch.
    """
    if isinstance(values, (bytes, bytearray)):
        if not dtype.itemsize or len(values) % dtype.itemsize:
            raise Mismatch(ValueError, f"has {len(values)} bytes, and each element takes {dtype.itemsize}")
        return np.frombuffer(values, dtype)
    refuse_masks(values)
    element = dtype.base
    result = _records(values, element) if element.names else _scalars(values, element)
    if dtype.shape and result.shape[-len(dtype.shape) :] != dtype.shape:
        raise Mismatch(ValueError, f"needs a shape that ends in {dtype.shape}, not {result.shape}")
    return result


def host_array(values: Any) -> HostArray:
    """`numpy.asarray`, which PyTorch refuses for a tensor of bf16."""
    is_foreign = hasattr(values, "__dlpack__") and not isinstance(getattr(values, "dtype", None), np.dtype)
    if is_foreign and str(getattr(values, "dtype", "")).endswith("bfloat16"):
        return dlpack.take_from_host(values)
    return np.asarray(values)


def _scalars(values: Any, dtype: np.dtype[Any]) -> HostArray:
    if not isinstance(values, (list, tuple, int, float)):
        values = host_array(values)
        if values.dtype == dtype:
            return np.asarray(values)
    if kind_of(dtype) in "iuf":
        return numbers(_whole(values) if dtype.kind in "iu" else values, dtype)
    given = np.asarray(values)
    try:
        with np.errstate(over="raise"):
            result = given.astype(dtype, casting="unsafe" if dtype.kind == "b" else "same_kind")
        if dtype.kind == "c" or np.array_equal(result, given, equal_nan=dtype.kind in "mM"):
            return result
    except TypeError:
        raise Mismatch(TypeError, f"needs values of {dtype}, not of {given.dtype}") from None
    except FloatingPointError:
        pass
    raise Mismatch(ValueError, f"has a value that does not fit in {dtype}")


def _whole(values: Any) -> Any:
    """An array of floats such as 2.0 as one of integers. Anything else stays as it is."""
    if isinstance(values, np.ndarray) and kind_of(values.dtype) == "f" and (np.floor(values) == values).all():
        low, high = float(values.min(initial=0)), float(values.max(initial=0))
        if low >= -(2**63) and high < 2 ** (63 if low < 0 else 64):
            return values.astype(np.int64 if low < 0 else np.uint64)
    return values


def _records(values: Any, dtype: np.dtype[Any]) -> HostArray:
    if hasattr(values, "__array__"):
        values = np.asarray(values)
        if values.dtype == dtype:
            return np.asarray(values)
    if isinstance(values, list) and not values:
        return np.empty(0, dtype)
    names, result = list(dtype.names or ()), None
    for name in names:
        given = _member(values, name, names)
        try:
            member = converted(given, dtype[name])
            shape = member.shape[: member.ndim - dtype[name].ndim]
            result = np.zeros(shape, dtype) if result is None else result
            if shape != result.shape:
                raise Mismatch(ValueError, f"needs the shape {result[name].shape}, not {member.shape}")
        except Mismatch as problem:
            raise Mismatch(problem.error, f"{problem}, in member '{name}'") from None
        result[name] = member
    assert result is not None
    return result


def _member(values: Any, name: str, names: list[str]) -> Any:
    """As in NumPy, a plain tuple is one record, with its members in order."""
    if isinstance(values, list):
        return [_member(each, name, names) for each in values]
    if type(values) is not tuple:
        return field(values, name, names)
    if len(values) != len(names):
        raise Mismatch(ValueError, f"needs the members {', '.join(names)}, not a tuple of {len(values)}")
    return values[names.index(name)]
