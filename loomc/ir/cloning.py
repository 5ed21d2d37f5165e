"""Copies ops through a builder."""

from __future__ import annotations

from collections.abc import Iterable

from xdsl.dialects.builtin import ModuleOp

from loomc.ir.builder import OpBuilder
from loomc.ir.core import Block, Op, Terminator, Value, top_level, types_of
from loomc.support.stack import recursive


class Cloner:
    """Keeps the copy of each value in `values`. A value without one stands for itself."""

    def __init__(self, builder: OpBuilder) -> None:
        self.builder = builder
        self.values: dict[Value, Value] = {}
        #: Terminators to copy as another kind.
        self.exits: dict[Op, type[Op]] = {}

    def copies(self, originals: Iterable[Value]) -> list[Value]:
        known = self.values
        return [known.get(each, each) for each in originals]

    def bind(self, originals: Iterable[Value], copies: Iterable[Value]) -> None:
        self.values.update(zip(originals, copies, strict=True))

    @recursive
    def run(self, ops: Iterable[Op]) -> Op | None:
        """Copy ops up to the first terminator that is reached, and return that one uncopied."""
        builder, known = self.builder, self.values
        for op in ops:
            if isinstance(op, Terminator):
                return op
            builder.span = op.span
            if last := self.clone(op, [known.get(each, each) for each in op.args]):
                return last
        return None

    def enter(self, block: Block, values: Iterable[Value]) -> Op:
        """`run` a whole block, with these values for its parameters."""
        self.bind(block.params, values)
        last = self.run(block.contents())
        assert last is not None
        return last

    def clone(self, op: Op, args: list[Value]) -> Op | None:
        """Copy one op, with these operands. A subclass that copies only part of it returns any terminator reached."""
        blocks = [Block(types_of(block.params)) for block in op.blocks]
        copy = self.builder.add(type(op), args, types_of(op.outputs), op.props, blocks)
        for old, new in zip(op.blocks, blocks, strict=True):
            self._adopt(old.params, new.params)
            with self.builder.inside(new):
                self.finish(self.run(old.contents()))
        self._adopt(op.outputs, copy.outputs)
        return None

    def _adopt(self, originals: Iterable[Value], copies: Iterable[Value]) -> None:
        for old, new in zip(originals, copies, strict=True):
            self.values[old] = new
            new.suggest_label(old.label)

    def finish(self, terminator: Op | None) -> None:
        assert terminator is not None
        self.builder.span = terminator.span
        self.builder.add(self.exits.get(terminator, type(terminator)), self.copies(terminator.args))


def clone_module(module: ModuleOp) -> ModuleOp:
    """What xDSL's `module.clone()` gives, several times faster."""
    copy = ModuleOp([])
    Cloner(OpBuilder(top_level(copy))).run(top_level(module).contents())
    return copy
