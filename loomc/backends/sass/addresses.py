"""Takes pointers apart, and finds the loads of workgroup memory that can be one instruction."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from loomc.dialects import arith, loom
from loomc.ir import I32, Op, Scalar, Sequential, Value, constants

#: A constant this small in an index goes into the instruction, where it costs nothing.
_MOST_FOLDED = 1 << 22


class Term(NamedTuple):
    """An index that is not constant."""

    value: Value
    stride: int
    #: Whether it may be negative, since a constant has been taken out of it.
    is_signed: bool


class Address(NamedTuple):
    root: Value
    terms: tuple[Term, ...]
    offset: int


def address_of(pointer: Value) -> Address:
    terms, offset = [], 0
    for step in loom.path_of(pointer):
        whole, index = loom.pointee_of(step.args[0]), step.args[1]
        if index.constant is not None and (whole.count or whole.offset(index.constant) < _MOST_FOLDED):
            offset += whole.offset(index.constant)
            continue
        assert isinstance(whole, Sequential)
        # An index in bounds is under 2^31 by a margin, so it is the sum of its terms as signed numbers.
        is_signed = 4 <= whole.stride < 1 << 31
        if is_signed and isinstance(index.op, arith.Add) and (term := index.op.args[1].constant) is not None:
            distance = constants.fit(I32, term) * whole.stride
            if abs(distance) < _MOST_FOLDED:
                offset, index = offset + distance, index.op.args[0]
        terms.append(Term(index, whole.stride, is_signed))
    return Address(loom.buffer_of(pointer), tuple(terms), offset)


def _alignment(value: Value, depth: int = 4) -> int:
    """A power of two that an integer is a multiple of."""
    if (number := value.constant) is not None:
        return int(number & -number) or 1 << 32
    op = value.op
    if depth and isinstance(op, (arith.Add, arith.Sub, arith.Or, arith.Xor, arith.And, arith.Mul, arith.Shl)):
        x, y = (_alignment(each, depth - 1) for each in op.args)
        if isinstance(op, arith.Shl):
            return x << (op.args[1].constant or 0)
        return x * y if isinstance(op, arith.Mul) else max(x, y) if isinstance(op, arith.And) else min(x, y)
    return 1


def adjacent_loads(ops: Sequence[Op], starts: Mapping[Value, int]) -> dict[Op, list[Op]]:
    """For each scalar load that is one of an aligned run with no effect between them, that run in order of address.

    `ops` are those of a block, and `starts` has the address of each workgroup variable.
    """
    groups: defaultdict[object, dict[int, Op]] = defaultdict(dict)
    effects = 0
    for op in ops:
        effects += op.has_side_effects or bool(op.blocks)
        if type(op) is loom.LoadOp and loom.space_of(op.args[0]) == "workgroup":
            t, (root, terms, offset) = op.result.type, address_of(op.args[0])
            if isinstance(t, Scalar) and t.bits >= 32 and t.kind != "b":
                groups[effects, root, terms, t][starts[root] + offset] = op
    found: dict[Op, list[Op]] = {}
    for loads in (each for each in groups.values() if len(each) > 1):
        first = next(iter(loads.values()))
        step = first.result.type.size
        known = [_alignment(index) * (stride & -stride) for index, stride, _ in address_of(first.args[0]).terms]
        for size in (each for each in (16, 8) if step < each <= min(known, default=each)):
            for start in [each for each in loads if each % size == 0]:
                if all(at in loads for at in range(start, start + size, step)):
                    run = [loads.pop(at) for at in range(start, start + size, step)]
                    found |= dict.fromkeys(run, run)
    return found
