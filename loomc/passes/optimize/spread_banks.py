"""Lays workgroup arrays out so that a subgroup's accesses take fewer cycles."""

from __future__ import annotations

import math

from loomc.analysis.affine import AffineAnalysis, AffineExpr, combine
from loomc.analysis.banks import PLAIN, Lanes, Layout, Traffic
from loomc.analysis.ranges import RangeAnalysis
from loomc.dialects import arith, loom
from loomc.dialects.builder import Builder
from loomc.ir import Array, Op, Type, Value, array, round_up
from loomc.passes.support.base import TunedPass, remark
from loomc.passes.support.division import quotient, remainder
from loomc.passes.support.folding import FoldingBuilder
from loomc.passes.support.regions import remove_unused

#: What devices offer a workgroup. Padding never takes a kernel from below one of these to above it.
_CAPACITIES = (16 << 10, 32 << 10, 48 << 10, 64 << 10)
#: A new layout costs some arithmetic, so it must save this share of the cycles.
_LEAST_GAIN = 0.1


class SpreadBanksPass(TunedPass):
    """Works out the addresses of the first subgroup, and pads the rows of a workgroup array if that spreads its
    accesses over the banks. Where padding would need too much memory, it swizzles the indices instead. Where an
    invocation reads several rows of one column, it interleaves the rows, so that one wide access does.

    It needs calls inlined and bounds checked. Results do not change.
    """

    name = "spread-banks"

    def run(self, function: loom.FuncOp) -> None:
        variables = loom.globals_used(function, "workgroup") if function.is_kernel else []
        if not variables:
            return
        accesses: dict[Value, list[Op]] = {each: [] for each in variables}
        for op in function.body.walk():
            for pointer in op.pointers() if op.accesses_memory else ():
                accesses.get(loom.root_of(pointer), []).append(op)
        # Whatever their order, each starts within 16 bytes of the last one's end.
        used = sum(round_up(loom.pointee_of(each).size, 16) for each in variables)
        room = next((each for each in _CAPACITIES if each >= used), used) - used
        lanes = Lanes(function, self.machine)
        chosen: dict[Value, tuple[Value, Layout]] = {}
        for variable, ops in accesses.items():
            counts, element = _dimensions(variable)
            if not counts or not ops or not all(_reaches_element(op, counts) for op in ops):
                continue
            indices = [(op, _flat(op, counts, lanes.affine)) for op in ops]
            traffic = Traffic(indices, counts, array(element).stride, lanes)
            if layout := _best(old := loom.global_of(variable), traffic, room):
                held = loom.pointer_type(variable)
                spread = held.to(array(element, layout.length(math.prod(counts))))
                room -= round_up(spread.pointee.size, 16) - round_up(held.pointee.size, 16)
                made = loom.GlobalOp((), (spread,), old.props, (), old.span)
                old.block.insert(made, old)
                chosen[variable] = made.result, layout
        if chosen:
            _rewrite(function, chosen)


def _dimensions(variable: Value) -> tuple[list[int], Type]:
    counts, held = [], loom.pointee_of(variable)
    while isinstance(held, Array):
        counts.append(held.count)
        held = held.element
    return counts, held


def _reaches_element(op: Op, counts: list[int]) -> bool:
    """Whether its one pointer comes first, and is to an element or a part of one."""
    return op.pointers() == [op.args[0]] and len(loom.path_of(op.args[0])) >= len(counts)


def _flat(op: Op, counts: list[int], affine: AffineAnalysis) -> AffineExpr:
    steps = loom.path_of(op.args[0])
    return combine([(affine.of(steps[axis].args[1]), math.prod(counts[axis + 1 :])) for axis in range(len(counts))])


def _best(variable: Op, traffic: Traffic, room: int) -> Layout | None:
    layout, now = min(traffic.layouts(room), key=traffic.cycles, default=PLAIN), traffic.cycles(PLAIN)
    if (then := traffic.cycles(layout)) <= now * (1 - _LEAST_GAIN):
        cycles = f"from {now:.1f} cycles an access to {then:.1f}"
        remark(variable, f"rows of {layout.row} {layout.kind} by {layout.size}: {cycles}")
        return layout
    if now > traffic.cycles(None):
        remark(variable, f"bank conflicts stay, at {now:.1f} cycles an access: no layout does much better")
    return None


class _Index:
    """Lets a layout work on a value as it does on a number."""

    def __init__(self, b: Builder, value: Value) -> None:
        self.b, self.value = b, value

    def __add__(self, other: _Index) -> _Index:
        return _Index(self.b, self.b.op(arith.Add, self.value, other.value))

    def __xor__(self, other: _Index) -> _Index:
        return _Index(self.b, self.b.op(arith.Xor, self.value, other.value))

    def __mul__(self, factor: int) -> _Index:
        return _Index(self.b, self.b.op(arith.Mul, self.value, factor))


def _rewrite(function: loom.FuncOp, chosen: dict[Value, tuple[Value, Layout]]) -> None:
    b, ranges, affine = FoldingBuilder(function), RangeAnalysis(function), AffineAnalysis()

    def divide(index: _Index, divisor: int) -> tuple[_Index, _Index]:
        total = affine.of(index.value)
        whole = quotient(b, total, divisor, ranges) or b.op(arith.Div, index.value, divisor)
        rest = remainder(b, total, divisor, ranges) or b.op(arith.Rem, index.value, divisor)
        return _Index(b, whole), _Index(b, rest)

    def visit(op: Op) -> None:
        if not op.pointers() or (old := loom.root_of(op.args[0])) not in chosen:
            return
        (variable, layout), (counts, _) = chosen[old], _dimensions(old)
        b.before(op)
        pointer = b.access(variable, layout.place(_Index(b, _flat(op, counts, affine).build(b)), divide).value)
        for step in loom.path_of(op.args[0])[len(counts) :]:
            pointer = b.access(pointer, step.args[1])
        op.set_args([pointer, *op.args[1:]])

    ranges.walk(visit)
    remove_unused(function.body)
