"""Keeps what each tile has been lowered to, and gives it in whatever layout or memory a user wants."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeVar, cast

from loomc.dialects import loom, matrix, tile
from loomc.dialects.chunk import CHUNK
from loomc.dialects.tile import type_of
from loomc.ir import I32, Block, Op, Parameter, Value
from loomc.passes.lower.lower_tiles import layouts, methods
from loomc.passes.lower.lower_tiles.assignment import Assignment
from loomc.passes.lower.lower_tiles.layouts import Layout, Slot
from loomc.passes.lower.lower_tiles.staging import Form, Staged, Staging, has_words
from loomc.passes.lower.lower_tiles.workgroup import Held
from loomc.passes.support.folding import FoldingCloner
from loomc.support.resources import Resources
from loomc.support.stack import recursive

_T = TypeVar("_T")


class Tiles(Staging):
    """A splat, a range and a change of shape make no code until a user asks for a layout."""

    layouts: Assignment
    #: How many lanes a reduction combines in one pass through workgroup memory, if not as many as is quickest.
    radix = 0
    #: Whether an invocation may hold runs of neighbouring elements, for wide accesses.
    runs = True

    def __init__(self, kernel: loom.FuncOp, resources: Resources, noalias: bool) -> None:
        super().__init__(kernel, resources, noalias)
        self.methods: dict[Op, methods.Method] = {
            op: methods.choose(op, kernel, resources) for op in kernel.body.find(tile.MatmulOp)
        }
        #: The tiles that are made where their ops stand, each with what finishes its slots where they are first needed.
        self.made: dict[Value, tuple[Layout, Held | Callable[[], Held]]] = {}
        #: Those that come from no memory, and are cheaper to compute again than to move.
        self.computed: set[Value] = set()
        #: The operands of products that are only ever in workgroup memory.
        self.operands: dict[Value, Staged] = {}
        self._known: dict[tuple[Value, object, Block], Any] = {}

    def hoisted(self, *values: Value) -> AbstractContextManager[None]:
        """Build before the outermost loop that holds this place, and none of the values' definitions."""
        homes, block, anchor = {*map(home_of, values)}, self.b.block, self.b.anchor
        inner = block
        while inner not in homes and not (op := inner.parent_op()).is_top_level:
            inner = op.block
            block, anchor = (inner, op) if isinstance(op, loom.LoopOp) else (block, anchor)
        return self.b.inside(block, anchor)

    def once(self, value: Value, form: object, make: Callable[[], _T]) -> _T:
        """One form of a tile. It is made outside the loops that do not change it, and serves wherever it is visible."""
        op = cast(Op, self.b.anchor)
        while not op.is_top_level:
            if (value, form, op.block) in self._known:
                return cast(_T, self._known[value, form, op.block])
            op = op.block.parent_op()
        with self.hoisted(value):
            made = self._known[value, form, self.b.block] = make()
        return made

    @recursive
    def get(self, value: Value, layout: Layout) -> Held:
        if value in self.made and self.made[value][0] == layout:
            held = self.made[value][1]
            return held if isinstance(held, dict) else self.once(value, layout, held)
        return self.once(value, layout, lambda: self._derive(value, layout))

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
            return {slot: b.convert(self.total(self.coordinate(layout, 0, *slot)), I32) for slot in layout.slots()}
        if isinstance(op, tile.MapOp):
            return self.mapped(op, layout)
        if isinstance(op, tile.ReshapeOp):
            return self._reshaped(op.args[0], layout)
        source, slot_of = _source(op, layout)
        held = self.get(op.args[0], source)
        return {slot: held[slot_of(slot)] for slot in layout.slots()}

    def _reshaped(self, value: Value, layout: Layout) -> Held:
        given = type_of(value)
        if source := layout.reshaped(given.shape):
            return dict(zip(layout.slots(), map(self.get(value, source).__getitem__, source.slots()), strict=True))
        held = self.get(value, source := self.layouts.registers[value])
        flat = self.reserve(given.element, [given.elements], Form())
        self.write(flat._replace(strides=layouts.dense_strides(given.shape)), source, held)
        return self.read(flat._replace(strides=layouts.dense_strides(layout.shape)), layout, layout.slots())

    def mapped(self, op: tile.MapOp, layout: Layout) -> Held:
        b, span, operands = self.b, self.b.span, [self.get(each, layout) for each in op.args]

        def element(args: Sequence[Value]) -> Value:
            cloner = FoldingCloner(b)
            return cloner.copies(cloner.enter(op.blocks[0], args).args)[0]

        held = {slot: element([each[slot] for each in operands]) for slot in layout.slots()}
        b.span = span
        return held

    def writable(self, value: Value, chunked: bool) -> Layout:
        """The layout from which to write a tile to workgroup memory."""
        held, layout = type_of(value), self.natural(value)
        if chunked and (layout.fragment or not has_words(layout, held.element)):
            return layouts.coalesced(held, self.size, CHUNK.size)
        return layout

    def staged(self, value: Value, form: Form) -> Staged:
        """All of a tile in workgroup memory."""

        def make() -> Staged:
            held, layout = type_of(value), self.writable(value, form.chunked)
            registers = self.get(value, layout)
            made = self.reserve(held.element, held.shape, form._replace(for_matrices=True) if layout.fragment else form)
            self.write(made, layout, registers)
            return made

        return self.operands.get(value) or self.once(value, form, make)


def home_of(value: Value) -> Block:
    return value.block if isinstance(value, Parameter) else cast(Op, value.op).block


def is_lazy(op: Op) -> bool:
    return isinstance(op, (tile.SplatOp, tile.IotaOp, tile.BroadcastOp, tile.TransposeOp, tile.ReshapeOp))


def _source(op: Op, layout: Layout) -> tuple[Layout, Callable[[Slot], Slot]]:
    """The layout of its operand in which an op only renames slots, and the operand's slot for each of the result's."""
    shape = type_of(op.args[0]).shape
    if isinstance(op, tile.TransposeOp):
        order = [op.axes.index(axis) for axis in range(len(shape))]
        return layout.permuted(order), lambda slot: tuple([slot[axis] for axis in order])
    return layout.collapsed(shape), lambda slot: tuple([at * (n > 1) for at, n in zip(slot, shape, strict=True)])
