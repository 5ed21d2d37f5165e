"""The types of the values that several invocations hold between them.

Both are aggregates without parts: no index reaches into one, and its only constant is `ZERO`.
"""

from __future__ import annotations

import math

from loomc.ir.types import Scalar, Type

ROLES = ("left", "right", "accumulator")


class Tile(Type):
    """A block of scalars that a whole workgroup holds."""

    # Where its elements lie is not decided, so this only gives a tuple that holds one a layout.
    size = align = 4

    def __init__(self, element: Scalar, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.element, self.shape = element, shape
        self.rank, self.elements = len(shape), math.prod(shape)

    @property
    def is_aggregate(self) -> bool:
        return True

    def __str__(self) -> str:
        return f"tile<{self.element}, {', '.join(map(str, self.shape))}>"


class Fragment(Type):
    """An invocation's share of a matrix that its subgroup holds, for one role in an m x k by k x n product."""

    align = 4

    def __init__(self, element: Scalar, role: str, product: tuple[int, int, int], column_major: bool) -> None:
        super().__init__()
        self.element, self.role, self.product = element, role, product
        #: How it lies in the memory that it is loaded from, which PTX's multiplication must be told again.
        self.column_major = column_major
        m, n, k = product
        self.shape = (m, k) if role == "left" else (k, n) if role == "right" else (m, n)
        #: In a subgroup of 32.
        self.size = math.prod(self.shape) * element.size // 32

    @property
    def is_aggregate(self) -> bool:
        return True

    def __str__(self) -> str:
        words = self.element, *self.product, self.role, *["column_major"] * self.column_major
        return f"fragment<{', '.join(map(str, words))}>"


def tile(element: Scalar, shape: tuple[int, ...]) -> Tile:
    return element.derive(Tile, shape)


def fragment(element: Scalar, role: str, product: tuple[int, int, int], column_major: bool = False) -> Fragment:
    return element.derive(Fragment, role, product, column_major)
