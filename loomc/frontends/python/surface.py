"""The objects that stand for types and builtins in a kernel's Python source."""

from __future__ import annotations

import inspect
from functools import cache
from typing import Any, Literal, NamedTuple, NoReturn, Union, get_args, get_origin


def _union(annotation: Any, other: Any) -> Any:
    """`T | None`."""
    return Union[annotation, other]  # noqa: UP007


class Intrinsic:
    # A type or a builtin function, such as `loomc.f32` or `loomc.barrier`. Each has a docstring of its own.

    def __init__(self, name: str) -> None:
        self.name = name

    # These two import the compiler, which a launch from the cache does without.

    @property
    def __doc__(self) -> str | None:  # type: ignore[override]
        from loomc.frontends.python.signatures import describe_type, signature

        return found.doc if (found := signature(self.name)) else describe_type(self.name)

    @property
    def __signature__(self) -> inspect.Signature | None:
        from loomc.frontends.python.signatures import signature

        found = signature(self.name)
        params = found.call.parameters.values() if found else ()
        return inspect.Signature([each.replace(annotation=each.empty) for each in params]) if found else None

    def __call__(self, *args: Any, **named: Any) -> NoReturn:
        raise TypeError(f"loomc.{self.name} can only be called in a kernel")

    def __repr__(self) -> str:
        return f"loomc.{self.name}"

    def __reduce__(self) -> tuple[Any, ...]:
        return intrinsic, (self.name,)

    __or__ = __ror__ = _union


@cache
def intrinsic(name: str) -> Intrinsic:
    return Intrinsic(name)


#: What only Python has, beside the builtins of .flow kernels.
DECLARATIONS = ("shared", "local")


class ArrayOf(NamedTuple):
    #: None if it is to be the dtype of whatever array is passed.
    element: Any
    dimensions: int

    def __or__(self, other: Any) -> Any:
        return _union(self, other)

    def __ror__(self, other: Any) -> Any:
        return _union(self, other)


class Array:
    """Annotates an array parameter: `Array[f32]`, or with two dimensions `Array[f32, 2]`.

    Plain `Array`, or `Array[None, 2]`, takes any dtype, and the kernel is compiled for each. Type checkers want
    `Literal[2]` in place of 2, and `Any` in place of None.
    """

    def __class_getitem__(cls, item: Any) -> ArrayOf:
        element, dimensions = item if isinstance(item, tuple) and len(item) == 2 else (item, 1)
        dimensions = get_args(dimensions)[0] if get_origin(dimensions) is Literal else dimensions
        if type(dimensions) is not int or not 1 <= dimensions <= 8:
            raise TypeError(f"an array has 1 to 8 dimensions, not {dimensions!r}")
        return ArrayOf(None if element is Any else element, dimensions)


class Const:
    """Annotates a parameter that is fixed at compile time. The kernel is compiled for each value."""
