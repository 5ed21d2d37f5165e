"""Keeps what each tile has been lowered to, and gives it in whatever layout or memory a user wants."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeVar, cast

from loomc.dialects import loom, matrix, tile
from loomc.dialects.tile import type_of
from loomc.ir import I32, Block, Op, Parameter, Value
from loomc.passes.lower.lower_tiles.assignment import Assignment, is_view
from loomc.passes.lower.lower_tiles.layouts import Layout, Slot
from loomc.passes.lower.lower_tiles.workgroup import Held, Staged, Workgroup
from loomc.passes.support.folding import FoldingCloner
from loomc.support.resources import Resources
from loomc.support.stack import recursive

_T = TypeVar("_T")


class Tiles(Workgroup):
    """A splat, a range, a broadcast, a transposition and a view make no code until a user asks for a layout."""

    def __init__(self, kernel: loom.FuncOp, resources: Resources, noalias: bool) -> None:
        super().__init__(kernel, resources, noalias)
        self.layouts = Assignment(kernel, resources)
        #: The tiles that are made where their ops stand.
        self.made: dict[Value, tuple[Layout, Held]] = {}
        #: Those that come from no memory, and are cheaper to compute again than to move.
        self.computed: set[Value] = set()
        self._known: dict[tuple[Value, object, Block], Any] = {}

    def _hoisted(self, value: Value) -> AbstractContextManager[None]:
        """Build before the outermost loop that holds this place, and not the value's definition."""
        home = home_of(value)
        anchor = op = cast(Op, self.b.anchor)
        while op.block is not home:
            op = op.block.parent_op()
            anchor = op if isinstance(op, loom.LoopOp) else anchor
        return self.b.inside(anchor.block, anchor)

    def _once(self, value: Value, form: object, make: Callable[[], _T]) -> _T:
        """One form of a tile. It is made outside the loops that do not change it, and serves wherever it is visible."""
        op = cast(Op, self.b.anchor)
        while not op.is_top_level:
            if (value, form, op.block) in self._known:
                return cast(_T, self._known[value, form, op.block])
            op = op.block.parent_op()
        with self._hoisted(value):
            made = self._known[value, form, self.b.block] = make()
        return made

    @recursive
    def get(self, value: Value, layout: Layout) -> Held:
        if value in self.made and self.made[value][0] == layout:
            return self.made[value][1]
        return self._once(value, layout, lambda: self._derive(value, layout))

    def natural(self, value: Value) -> Layout:
        """A layout in which a tile can be had without moving it, if it has one."""
        if value in self.made:
            return self.made[value][0]
        if isinstance(op := value.op, tile.TransposeOp) and not (source := self.natural(op.args[0])).fragment:
            return source.permuted(op.axes)
        return self.layouts.registers[value]

    def _derive(self, value: Value, layout: Layout) -> Held:
        b, op, element = self.b, value.op, type_of(value).element
        if value.constant is not None or isinstance(op, tile.SplatOp):
            filler = op.args[0] if op and op.args else b.zero(element)
            filler = b.add(matrix.SplatOp, (filler,), (layout.fragment,)).result if layout.fragment else filler
            return dict.fromkeys(layout.slots(), filler)
        if op is None or layout.fragment or (value in self.made and value not in self.computed):
            source = self.natural(value)
            return self.exchange(element, self.get(value, source), source, layout)
        if isinstance(op, tile.IotaOp):
            return {slot: b.convert(self.coordinate(layout, 0, *slot), I32) for slot in layout.slots()}
        if isinstance(op, tile.MapOp):
            return self.mapped(op, layout)
        source, slot_of = _source(op, layout)
        held = self.get(op.args[0], source)
        return {slot: held[slot_of(slot)] for slot in layout.slots()}

    def mapped(self, op: tile.MapOp, layout: Layout) -> Held:
        b, span, operands = self.b, self.b.span, [self.get(each, layout) for each in op.args]

        def element(args: Sequence[Value]) -> Value:
            cloner = FoldingCloner(b)
            return cloner.copies(cloner.enter(op.blocks[0], args).args)[0]

        held = {slot: element([each[slot] for each in operands]) for slot in layout.slots()}
        b.span = span
        return held

    def staged(self, value: Value, for_matrices: bool = False) -> Staged:
        """All of a tile in workgroup memory, in C order."""

        def make() -> Staged:
            held, layout = type_of(value), self.natural(value)
            registers = self.get(value, layout)
            made = self.reserve(held.element, held.shape, for_matrices or bool(layout.fragment))
            self.write(made, layout, registers)
            return made

        return self._once(value, for_matrices, make)


def home_of(value: Value) -> Block:
    return value.block if isinstance(value, Parameter) else cast(Op, value.op).block


def is_lazy(op: Op) -> bool:
    return isinstance(op, (tile.SplatOp, tile.IotaOp, tile.BroadcastOp, tile.TransposeOp)) or is_view(op)


def _source(op: Op, layout: Layout) -> tuple[Layout, Callable[[Slot], Slot]]:
    """The layout of its operand in which an op only renames slots, and the operand's slot for each of the result's."""
    shape = type_of(op.args[0]).shape
    if isinstance(op, tile.TransposeOp):
        order = [op.axes.index(axis) for axis in range(len(shape))]
        return layout.permuted(order), lambda slot: tuple([slot[axis] for axis in order])
    if isinstance(op, tile.BroadcastOp):
        return layout.collapsed(shape), lambda slot: tuple([at * (n > 1) for at, n in zip(slot, shape, strict=True)])
    source = layout.reshaped(shape)
    return source, dict(zip(layout.slots(), source.slots(), strict=True)).__getitem__
