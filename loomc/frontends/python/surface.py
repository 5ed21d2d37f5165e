"""The objects that stand for types and builtins in a kernel's Python source."""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple, NoReturn


class Intrinsic:
    """A type or a builtin function, such as `loomc.f32` or `loomc.barrier`."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __call__(self, *args: Any, **named: Any) -> NoReturn:
        raise TypeError(f"loomc.{self.name} can only be called in a kernel")

    def __repr__(self) -> str:
        return f"loomc.{self.name}"

    def __deepcopy__(self, memo: object) -> Intrinsic:
        return self


@cache
def intrinsic(name: str) -> Intrinsic:
    return Intrinsic(name)


#: What only Python has, beside the builtins of .flow kernels.
DECLARATIONS = ("shared", "local")


class ArrayOf(NamedTuple):
    #: None if it is to be the dtype of whatever array is passed.
    element: Any
    dimensions: int


class Array:
    """Annotates an array parameter: `Array[f32]`, or with two dimensions `Array[f32, 2]`.

    Plain `Array`, or `Array[None, 2]`, takes any dtype, and the kernel is compiled for each.
    """

    def __class_getitem__(cls, item: Any) -> ArrayOf:
        element, dimensions = item if isinstance(item, tuple) and len(item) == 2 else (item, 1)
        if type(dimensions) is not int or not 1 <= dimensions <= 8:
            raise TypeError(f"an array has 1 to 8 dimensions, not {dimensions!r}")
        return ArrayOf(element, dimensions)


class Const:
    """Annotates a parameter that is fixed at compile time. The kernel is compiled for each value."""
