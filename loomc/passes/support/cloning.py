"""Copies ops through a builder, which may fold them on the way."""

from __future__ import annotations

from collections.abc import Iterable

from loomc.dialects import loom
from loomc.dialects.builder import Builder
from loomc.ir.core import Block, Op, Value, types_of


class Cloner:
    """Keeps the copy of each value in `values`. A branch on a constant leaves only the block that runs."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.values: dict[Value, Value] = {}
        #: Terminators to copy as another kind.
        self.exits: dict[Op, type[Op]] = {}

    def copies(self, originals: Iterable[Value]) -> list[Value]:
        known = self.values
        return [known.get(each, each) for each in originals]

    def bind(self, originals: Iterable[Value], copies: Iterable[Value]) -> None:
        self.values.update(zip(originals, copies, strict=True))

    def run(self, ops: Iterable[Op]) -> Op | None:
        """Copy ops up to the first terminator that is reached, and return that one uncopied."""
        builder, known = self.builder, self.values
        for op in ops:
            if isinstance(op, loom.Terminator):
                return op
            args = [known.get(each, each) for each in op.args]
            builder.span = op.span
            if op.pure:
                old = op.outputs[0]
                if old.constant is not None:
                    known[old] = builder.constant(old.type, old.constant)
                else:
                    new = known[old] = builder.pure(type(op), args, old.type, op.data)
                    new.suggest_label(old.label)
            elif isinstance(op, loom.BranchOp) and args[0].constant is not None:
                last = self.run(op.chosen(args[0].constant).contents())
                if not isinstance(last, loom.YieldOp):
                    return last
                self.bind(op.outputs, self.copies(last.args))
            else:
                self.copy(op, args)
        return None

    def enter(self, block: Block, values: Iterable[Value]) -> Op:
        """`run` a whole block, with these values for its parameters."""
        self.bind(block.params, values)
        last = self.run(block.contents())
        assert last is not None
        return last

    def copy(self, op: Op, args: list[Value]) -> None:
        blocks = [Block(types_of(block.params)) for block in op.blocks]
        copy = self.builder.add(type(op), args, types_of(op.outputs), op.data, blocks)
        for old, new in zip(op.blocks, blocks, strict=True):
            self._adopt(old.params, new.params)
            with self.builder.inside(new):
                self.finish(self.run(old.contents()))
        self._adopt(op.outputs, copy.outputs)

    def _adopt(self, originals: Iterable[Value], copies: Iterable[Value]) -> None:
        for old, new in zip(originals, copies, strict=True):
            self.values[old] = new
            new.suggest_label(old.label)

    def finish(self, terminator: Op | None) -> None:
        assert terminator is not None
        self.builder.span = terminator.span
        self.builder.add(self.exits.get(terminator, type(terminator)), self.copies(terminator.args))
