"""Makes ops of any dialect at an insertion point, and stamps each with a source location."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from loomc.ir.core import Block, Op, Value
from loomc.ir.properties import Props
from loomc.ir.types import Type
from loomc.support.diagnostics import Span

_O = TypeVar("_O", bound=Op)


class OpBuilder:
    """It inserts into `block`, before the op `anchor`, or at the end if that is None."""

    def __init__(self, block: Block, span: Span | None = None) -> None:
        self.block = block
        self.anchor: Op | None = None
        self.span = span

    def before(self, op: Op) -> None:
        """Build before an op from now on, at its source location."""
        self.block, self.anchor, self.span = op.block, op, op.span

    def after(self, op: Op) -> None:
        """Build after an op from now on, at its source location."""
        self.block, self.anchor, self.span = op.block, op.following, op.span

    @contextmanager
    def inside(self, block: Block, anchor: Op | None = None) -> Iterator[None]:
        """Build in another block for a while."""
        saved = self.block, self.anchor
        self.block, self.anchor = block, anchor
        try:
            yield
        finally:
            self.block, self.anchor = saved

    def add(
        self,
        kind: type[_O],
        args: Sequence[Value] = (),
        types: Sequence[Type] = (),
        props: Props = (),
        blocks: Sequence[Block] = (),
        **named: Any,
    ) -> _O:
        """Make an op with these operands and result types. Its properties are another op's `props`, or are named."""
        op = kind(args, types, kind.props_of(**named) if named else props, blocks, self.span)
        self.block.insert(op, self.anchor)
        return op

    def pure(self, kind: type[Op], args: Sequence[Value], result: Type, props: Props = ()) -> Value:
        """The value of a pure op. A subclass may find it without making that op."""
        op = kind(args, (result,), props, (), self.span)
        self.block.insert(op, self.anchor)
        return op.result
