"""Logic on plain bit vectors, whose arithmetic wraps. An `int` takes the width of the signal beside it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any, TypeAlias

from pycde.circt import ir
from pycde.circt.dialects import seq
from pycde.dialects import comb
from pycde.signals import BitsSignal
from pycde.types import Bits

Signal: TypeAlias = BitsSignal
Operand: TypeAlias = Signal | int


def constant(width: int, value: int) -> Signal:
    """PyCDE's constants have at most 64 bits, and take a set top bit as a sign."""
    if width > 32:
        return join(constant(width - 32, value >> 32), constant(32, value))
    value &= (1 << width) - 1
    return Bits(width)(value - (value >> (width - 1) << width))


def _alike(x: Operand, y: Operand) -> list[Signal]:
    width = max(len(each) for each in (x, y) if not isinstance(each, int))
    return [constant(width, each) if isinstance(each, int) else each.pad_or_truncate(width) for each in (x, y)]


def _binary(kind: Callable[..., Signal]) -> Callable[[Operand, Operand], Signal]:
    """The narrower operand is padded with zeros."""
    return lambda x, y: kind(*_alike(x, y))


add, subtract, multiply = map(_binary, (comb.AddOp, comb.SubOp, comb.MulOp))
divide, divide_signed, remainder = map(_binary, (comb.DivUOp, comb.DivSOp, comb.ModUOp))
shift_left, shift_right, shift_right_signed = map(_binary, (comb.ShlOp, comb.ShrUOp, comb.ShrSOp))
equal, less, less_signed = map(_binary, (comb.EqOp, comb.LtUOp, comb.LtSOp))


def join(*parts: Signal) -> Signal:
    """The first part gets the highest bits."""
    return Signal.concat(parts)


def nonzero(x: Signal) -> Signal:
    return ~equal(x, 0)


def any_of(bits: Iterable[Signal]) -> Signal:
    return reduce(lambda x, y: x | y, bits)


def choose(*cases: tuple[Signal, Operand], otherwise: Operand) -> Signal:
    """The value beside the first condition that holds, as wide as the widest."""
    values = [otherwise, *(value for _, value in cases)]
    widest = max((each for each in values if not isinstance(each, int)), key=len)
    chosen = _alike(otherwise, widest)[0]
    for condition, value in reversed(cases):
        chosen = comb.MuxOp(condition, _alike(value, widest)[0], chosen)
    return chosen


def leading_zeros(x: Signal) -> Signal:
    """By binary search. For 0, it is the width or more."""
    digits = []
    for step in (1 << power for power in reversed(range(len(x).bit_length()))):
        digits.append(equal(x[len(x) - step :], 0))
        x = choose((digits[-1], shift_left(x, step)), otherwise=x)
    return join(*digits)


class Ram:
    """A memory that is read within the cycle, and written at its end. An address is cut to the bits that it needs."""

    def __init__(self, name: str, depth: int, width: int, clk: Any, rst: Signal) -> None:
        self._word, self._address_bits = Bits(width), (depth - 1).bit_length()
        self._memory = seq.HLMemOp(ir.Type.parse(f"!seq.hlmem<{depth}xi{width}>"), clk.value, rst.value, name).result

    def read(self, address: Signal) -> Signal:
        port = seq.ReadPortOp(self._word._type, self._memory, self._address(address), 0)
        return Signal(port.result, self._word)

    def write(self, address: Signal, word: Signal, enable: Signal) -> None:
        seq.WritePortOp(self._memory, self._address(address), word.value, enable.value, 1)

    def _address(self, address: Signal) -> list[Any]:
        return [address.pad_or_truncate(self._address_bits).value]
