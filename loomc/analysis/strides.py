"""How far apart in memory the accesses of neighbouring invocations are."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from loomc.dialects import arith, loom
from loomc.ir import Op, Scalar, Sequential, Value

_IDS = "global_invocation_id", "local_invocation_id"
#: Each of these has the strides of one of its operands, but at the edges of a grid.
_CHOOSING = arith.Min, arith.Max, arith.Select, arith.Convert, arith.Neg, loom.WrapIndexOp


class Strides(NamedTuple):
    """About how much a value changes from one invocation to the next on each axis. What is not known is infinite."""

    x: float = 0
    y: float = 0

    def times(self, factor: float) -> Strides:
        return Strides(*(each and factor and each * factor for each in self))


def _total(parts: Iterable[Strides]) -> Strides:
    return Strides(*map(sum, zip(*parts, strict=True)))


def _greatest(parts: Iterable[Strides]) -> Strides:
    return Strides(*map(max, zip(*parts, strict=True)))


class StrideAnalysis:
    """An estimate, which is fit only to choose between ways that are all right. It needs integers scalarised."""

    def __init__(self, ops: list[Op]) -> None:
        """`ops` is a walk of a kernel's body."""
        self._ops, self._known = ops, dict[Value, Strides]()
        for op in ops:
            if isinstance(op, loom.JumpOp):
                for value, target in zip(op.args, op.targets(), strict=True):
                    self._known[target] = _greatest([self.of(value), self.of(target)])
            elif not op.blocks:
                self._known.update(dict.fromkeys(op.outputs, self._result(op)))

    def of(self, value: Value) -> Strides:
        return self._known.get(value, Strides())

    def accesses(self) -> Iterator[tuple[Op, Strides]]:
        """Each access to a storage buffer, with the strides of its address in bytes."""
        for op in self._ops:
            for pointer in op.pointers() if op.accesses_memory else ():
                if loom.space_of(pointer) == "storage":
                    yield op, self.of(pointer)

    def _result(self, op: Op) -> Strides:
        operands = [self.of(each) for each in op.args]
        if isinstance(op, loom.BuiltinOp) and op.builtin in (*_IDS, "local_invocation_index"):
            return Strides(1, math.inf)
        if isinstance(op, loom.ExtractOp) and isinstance(source := op.args[0].op, loom.BuiltinOp):
            return Strides(op.index == 0, op.index == 1) if source.builtin in _IDS else Strides()
        if isinstance(op, loom.AccessOp):
            whole = loom.pointee_of(op.args[0])
            return _total([operands[0], operands[1].times(whole.stride if isinstance(whole, Sequential) else 0)])
        if op.pure and isinstance(op.result.type, Scalar) and op.result.type.kind in "iu":
            if isinstance(op, (arith.Add, arith.Sub)):
                return _total(operands)
            if isinstance(op, _CHOOSING):
                return _greatest(operands[isinstance(op, arith.Select) :])
            if isinstance(op, (arith.Mul, arith.Shl)) and (number := op.args[1].constant) is not None:
                return operands[0].times(abs(number) if isinstance(op, arith.Mul) else 1 << number % 32)
            if isinstance(op, (arith.Div, arith.Rem, arith.Shr, arith.And)) and not any(operands[1]):
                return operands[0]
        return _total(operands).times(math.inf)
