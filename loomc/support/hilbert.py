"""The Hilbert curve in any number of dimensions, by the method of Skilling's "Programming the Hilbert curve".

A point's place on the curve is the Morton code of another point, its *transpose*, with the first axis highest. The two
functions here change only the lowest `bits` of each coordinate, so the curve fills each cube of that size in turn.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

_Number = TypeVar("_Number")


class Operators(NamedTuple):
    """Python's own suit integers and NumPy's arrays. A builder's make the same arithmetic in the IR."""

    and_: Callable[[Any, Any], Any] = operator.and_
    xor: Callable[[Any, Any], Any] = operator.xor
    shr: Callable[[Any, Any], Any] = operator.rshift
    mul: Callable[[Any, Any], Any] = operator.mul


_PYTHON = Operators()


def _turn(point: list[Any], axis: int, bit: int, do: Operators) -> None:
    """Below a bit, reflect the first axis if this axis has that bit, and otherwise exchange the two axes."""
    below = (1 << bit) - 1
    reflected = do.mul(do.and_(do.shr(point[axis], bit), 1), below)
    if axis:
        exchanged = do.and_(do.xor(point[0], point[axis]), do.xor(reflected, below))
        point[0], point[axis] = do.xor(point[0], exchanged), do.xor(point[axis], exchanged)
    point[0] = do.xor(point[0], reflected)


def to_transpose(point: Sequence[_Number], bits: int, do: Operators = _PYTHON) -> list[_Number]:
    result, low = list(point), (1 << bits) - 1
    for bit in range(bits - 1, 0, -1):
        for axis in range(len(result)):
            _turn(result, axis, bit, do)
    # The interleaved bits are now a Gray code, so each takes the parity of those above it.
    for axis in range(1, len(result)):
        result[axis] = do.xor(result[axis], do.and_(result[axis - 1], low))
    above = do.shr(do.and_(result[-1], low), 1)
    for level in range((bits - 1).bit_length()):
        above = do.xor(above, do.shr(above, 1 << level))
    return [do.xor(each, above) for each in result]


def from_transpose(transpose: Sequence[_Number], bits: int, do: Operators = _PYTHON) -> list[_Number]:
    low = [do.and_(each, (1 << bits) - 1) for each in transpose]
    result = list(map(do.xor, transpose, [do.shr(low[-1], 1), *low[:-1]]))
    for bit in range(1, bits):
        for axis in reversed(range(len(result))):
            _turn(result, axis, bit, do)
    return result
