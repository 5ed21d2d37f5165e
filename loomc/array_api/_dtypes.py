"""Questions about dtypes, which NumPy answers."""

from __future__ import annotations

from importlib import import_module
from typing import Any

import numpy as np

from loomc.jit.arrays import DeviceArray
from loomc.jit.fusion.nodes import DType
from loomc.jit.layouts import as_dtype, is_bf16


def _dtype_of(given: Any) -> DType:
    return given.dtype if isinstance(given, (DeviceArray, np.ndarray, np.generic)) else as_dtype(given)


def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype that NumPy promotes these arrays, dtypes and numbers to."""
    return np.result_type(*[x if type(x) in (bool, int, float) else _dtype_of(x) for x in arrays_and_dtypes])


def can_cast(from_: Any, to: Any, /) -> bool:
    """Whether promotion takes a dtype, or that of an array, to another."""
    return bool(np.can_cast(_dtype_of(from_), as_dtype(to)))


def finfo(type: Any, /) -> Any:
    """The limits of a float dtype, or of that of an array."""
    dtype = _dtype_of(type)
    return (import_module("ml_dtypes") if is_bf16(dtype) else np).finfo(dtype)


def iinfo(type: Any, /) -> Any:
    """The limits of an integer dtype, or of that of an array."""
    return np.iinfo(_dtype_of(type))


def isdtype(dtype: Any, kind: Any) -> bool:
    """Whether a dtype is of a kind, such as "integral" or "real floating"."""
    found = as_dtype(dtype)
    kinds = kind if isinstance(kind, tuple) else (kind,)
    like = np.dtype(np.float32) if is_bf16(found) else found
    return any(np.isdtype(like, each) if isinstance(each, str) else found == as_dtype(each) for each in kinds)
