"""The operators and everyday methods of a device array. Each is a function of the array's namespace."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from typing import Any, Self, TypeVar

import numpy as np

from loomc.jit.scalars import TapeScalar

Axes = int | Sequence[int] | None
_A = TypeVar("_A", bound="Operators")
_VERSIONS = (None, "2021.12", "2022.12", "2023.12", "2024.12")
_OPERANDS = (int, float, complex, np.generic, np.ndarray, list, tuple, range, TapeScalar)
#: NumPy's functions that need no elements of their first argument, and those that write it and so must refuse it.
_UNCOPIED = {"can_cast", "iscomplexobj", "isrealobj", "ndim", "result_type", "shape", "size"}
_UNCOPIED |= {"copyto", "fill_diagonal", "nan_to_num", "place", "put", "put_along_axis", "putmask"}


@cache
def _namespace() -> Any:
    """The namespace is built on arrays, kernels and libraries, so an array can know it only by name."""
    return import_module("loomc.array_api")


def _unary(name: str) -> Callable[[_A], _A]:
    return lambda self: getattr(_namespace(), name)(self)


def _binary(name: str, reflected: bool = False) -> Callable[[_A, Any], _A]:
    def method(self: Any, other: Any) -> Any:
        if not isinstance(other, (Operators, *_OPERANDS)):
            return NotImplemented
        return getattr(_namespace(), name)(*((other, self) if reflected else (self, other)))

    return method


def _in_place(name: str) -> Callable[[_A, Any], _A]:
    def method(self: Any, other: Any) -> Any:
        self._force()
        result = getattr(_namespace(), name)(self, other)
        if result.shape != self.shape:
            raise ValueError(f"{name} in place gives the shape {result.shape}, and the array has {self.shape}")
        if not np.can_cast(result.dtype, self.dtype, "same_kind"):
            raise TypeError(f"{name} in place gives {result.dtype}, which an array of {self.dtype} cannot take")
        result = result.astype(self.dtype, copy=False)
        self[...] = result
        return self

    return method


def _all_forms(name: str) -> tuple[Callable[[_A, Any], _A], Callable[[_A, Any], _A], Callable[[_A, Any], _A]]:
    return _binary(name), _binary(name, True), _in_place(name)


class Operators:
    #: Below that of NumPy's arrays and above that of its scalars, so `np.float32(2) * x` stays on the device.
    __array_priority__ = -1.0

    __add__, __radd__, __iadd__ = _all_forms("add")
    __sub__, __rsub__, __isub__ = _all_forms("subtract")
    __mul__, __rmul__, __imul__ = _all_forms("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _all_forms("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _all_forms("floor_divide")
    __mod__, __rmod__, __imod__ = _all_forms("remainder")
    __pow__, __rpow__, __ipow__ = _all_forms("pow")
    __matmul__, __rmatmul__, __imatmul__ = _all_forms("matmul")
    __and__, __rand__, __iand__ = _all_forms("bitwise_and")
    __or__, __ror__, __ior__ = _all_forms("bitwise_or")
    __xor__, __rxor__, __ixor__ = _all_forms("bitwise_xor")
    __lshift__, __rlshift__, __ilshift__ = _all_forms("bitwise_left_shift")
    __rshift__, __rrshift__, __irshift__ = _all_forms("bitwise_right_shift")
    __lt__, __le__ = _binary("less"), _binary("less_equal")
    __gt__, __ge__ = _binary("greater"), _binary("greater_equal")
    __eq__, __ne__ = _binary("equal"), _binary("not_equal")  # type: ignore[assignment]
    __neg__, __pos__ = _unary("negative"), _unary("positive")
    __abs__, __invert__ = _unary("abs"), _unary("bitwise_invert")
    __hash__ = object.__hash__

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        """Return `loomc.array_api`, which has the functions of the array API standard."""
        if api_version not in _VERSIONS:
            raise ValueError(f"loomc knows the array API up to version {_VERSIONS[-1]}, not {api_version!r}")
        return _namespace()

    def __array_function__(self, function: Any, types: Any, args: Sequence[Any], named: dict[str, Any]) -> Any:
        """NumPy's functions work on a copy on the host, even those that would call a method of their first argument."""
        if function.__name__ not in _UNCOPIED:
            if args and isinstance(args[0], Operators):
                args = np.asarray(args[0]), *args[1:]
            elif isinstance(named.get("a"), Operators):
                named = named | {"a": np.asarray(named["a"])}
        return np.empty(0).__array_function__(function, (np.ndarray,), tuple(args), named)

    def __getitem__(self, key: Any) -> Self:
        """Index as NumPy does. Slices give a view, and one element, a mask or arrays of indices give a copy."""
        return self._call("_get_item", key)

    def __setitem__(self, key: Any, values: Any) -> None:
        """Assign as NumPy does. The values are broadcast, and may overlap the elements that are written."""
        self._call("_set_item", key, values)

    def __contains__(self, value: Any) -> bool:
        return bool(self._call("equal", value).any())

    @property
    def T(self) -> Self:
        """A view with the axes in reverse order."""
        return self.transpose()

    @property
    def mT(self) -> Self:
        """A view with the last two axes swapped."""
        return self._call("matrix_transpose")

    def transpose(self, *axes: Any) -> Self:
        """Return a view with the axes in this order, or else in reverse order."""
        return self._call("permute_dims", axes[0] if len(axes) == 1 and np.iterable(axes[0]) else axes or None)

    def squeeze(self, axis: Axes = None) -> Self:
        """Return a view without these axes of length 1, or without all such axes."""
        return self._call("squeeze", axis)

    def ravel(self) -> Self:
        """Return the elements along one axis, as a view if there can be one."""
        return self._call("reshape", -1)

    def flatten(self) -> Self:
        """Return a copy of the elements along one axis."""
        return self._call("reshape", -1, copy=True)

    def astype(self, dtype: Any, *, copy: bool = True) -> Self:
        """Return the elements in another dtype."""
        return self._call("astype", dtype, copy=copy)

    def fill(self, value: Any) -> None:
        """Set every element to one value."""
        self[...] = value

    def clip(self, min: Any = None, max: Any = None) -> Self:
        """Return the elements, limited to a range."""
        return self._call("clip", min, max)

    def round(self, decimals: int = 0) -> Self:
        """Return the elements rounded, with ties to even."""
        return self._call("round", decimals)

    def take(self, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Self:
        """Return the elements at some indices along an axis, or in the flattened array."""
        return self._call("take", indices, axis=axis, mode=mode)

    def nonzero(self) -> tuple[Self, ...]:
        """Return the indices of the elements that are not zero, as an array for each axis."""
        return tuple(_namespace().nonzero(self))

    def sum(self, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Self:
        """Return the sum along some axes, or along all."""
        return self._call("sum", axis=axis, dtype=dtype, keepdims=keepdims)

    def prod(self, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Self:
        """Return the product along some axes, or along all."""
        return self._call("prod", axis=axis, dtype=dtype, keepdims=keepdims)

    def mean(self, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Self:
        """Return the mean along some axes, or along all."""
        return self._call("mean", axis=axis, dtype=dtype, keepdims=keepdims)

    def var(self, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Self:
        """Return the variance along some axes, or along all. The divisor is the count less `ddof`."""
        return self._call("var", axis=axis, correction=ddof, keepdims=keepdims)

    def std(self, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Self:
        """Return the square root of the variance."""
        return self._call("std", axis=axis, correction=ddof, keepdims=keepdims)

    def min(self, axis: Axes = None, *, keepdims: bool = False) -> Self:
        """Return the least element along some axes, or along all, or NaN if there is one."""
        return self._call("min", axis=axis, keepdims=keepdims)

    def max(self, axis: Axes = None, *, keepdims: bool = False) -> Self:
        """Return the greatest element along some axes, or along all, or NaN if there is one."""
        return self._call("max", axis=axis, keepdims=keepdims)

    def argmin(self, axis: int | None = None, *, keepdims: bool = False) -> Self:
        """Return the first index of the least element along an axis, or in the flattened array."""
        return self._call("argmin", axis=axis, keepdims=keepdims)

    def argmax(self, axis: int | None = None, *, keepdims: bool = False) -> Self:
        """Return the first index of the greatest element along an axis, or in the flattened array."""
        return self._call("argmax", axis=axis, keepdims=keepdims)

    def any(self, axis: Axes = None, *, keepdims: bool = False) -> Self:
        """Return whether any element is true, along some axes or along all."""
        return self._call("any", axis=axis, keepdims=keepdims)

    def all(self, axis: Axes = None, *, keepdims: bool = False) -> Self:
        """Return whether every element is true, along some axes or along all."""
        return self._call("all", axis=axis, keepdims=keepdims)

    def _call(self, name: str, *args: Any, **options: Any) -> Self:
        result: Self = getattr(_namespace(), name)(self, *args, **options)
        return result
