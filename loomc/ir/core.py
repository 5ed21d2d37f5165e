"""What every op shares, and the edits that passes make to the IR.

These are xDSL ops, values and blocks, so its parser, printer, verifier and pass manager work on
them. This file alone reaches into xDSL's private fields: building and moving ops through its
checked methods takes several times as long.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any, ClassVar, Self, cast

from xdsl.dialects.builtin import FileLineColLoc, IntAttr, StringAttr, UnknownLoc
from xdsl.ir import Attribute, BlockArgument, Operation, OpResult, OpTraits, Region, SSAValue, Use
from xdsl.ir import Block as XdslBlock
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from loomc.ir import syntax
from loomc.ir.types import Concrete, Type
from loomc.support.diagnostics import Place, Span

_UNKNOWN = UnknownLoc()


def _alias(name: str) -> Any:
    """xDSL's name for a field. Ours is the plain attribute, since passes read it far more often."""
    return property(attrgetter(name), lambda self, value: setattr(self, name, value))


class Value(SSAValue[Type], metaclass=Concrete):
    #: The op that makes it. None for a block argument.
    op: Op | None = None
    #: Its value if it is a constant, else None.
    constant: Any = None
    index: int

    __eq__ = object.__eq__
    __hash__ = object.__hash__
    if not TYPE_CHECKING:
        type = None
        _type = _alias("type")

    @property
    def label(self) -> str | None:
        """Its name in the source, for debugging."""
        return self._name

    def suggest_label(self, name: str | None) -> None:
        if name and self._name is None and self.constant is None and name.isascii():
            self._name = name.rstrip("_0123456789") or None if "_" in name else name

    def retype(self, new: Type) -> None:
        cast(Any, self).type = new

    def users(self) -> list[Op]:
        found: list[Any] = []
        use = self.first_use
        while use is not None:
            found.append(use._operation)
            use = use._next_use
        return found

    def replace_with(self, new: Value) -> None:
        """Make every user read `new` instead."""
        if new is self:
            return
        use = self.first_use
        while use is not None:
            following = use._next_use
            user: Any = use._operation
            operands = list(user.args)
            operands[use._index] = new
            user.args = tuple(operands)
            new.add_use(use)
            use = following
        self.first_use = None
        if self._name is not None:
            new.suggest_label(self._name)


class Result(Value, OpResult[Type]):
    op: Op

    def __init__(self, type: Type, op: Op, index: int) -> None:
        self.type = type  # type: ignore[misc]
        self.op = op
        self.index = index
        self.first_use = None


class Parameter(Value, BlockArgument[Type]):
    block: Block

    def __init__(self, type: Type, block: Block, index: int) -> None:
        self.type = type  # type: ignore[misc]
        self.block = block
        self.index = index
        self.first_use = None
        self.location = _UNKNOWN


class Block(XdslBlock):
    """The single block of a region."""

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __init__(self, types: Iterable[Type] = ()) -> None:
        self._args = tuple([Parameter(each, self, index) for index, each in enumerate(types)])
        self._first_op = self._last_op = None

    @staticmethod
    def adopt(parsed: XdslBlock) -> Block:
        """Turn a block that xDSL made into one of ours, in place."""
        parsed.__class__ = Block
        for argument in parsed.args:
            given = argument.type
            argument.__class__ = Parameter
            argument._type = given
        return cast(Block, parsed)

    @property
    def params(self) -> tuple[Value, ...]:
        return cast("tuple[Value, ...]", self._args)

    def parent_op(self) -> Op:
        region: Any = self.parent
        return cast(Op, region.parent)

    @property
    def first(self) -> Op | None:
        return cast("Op | None", self._first_op)

    @property
    def terminator(self) -> Op:
        return cast(Op, self._last_op)

    def add_param(self, type: Type) -> Value:
        param = Parameter(type, self, len(self._args))
        self._args += (param,)
        return param

    def keep_params(self, keep: Sequence[bool]) -> None:
        self._args = _renumbered(self._args, keep)

    def contents(self) -> list[Op]:
        """Its ops, as a list that later edits leave alone."""
        found: list[Any] = []
        op = self._first_op
        while op is not None:
            found.append(op)
            op = op._next_op
        return found

    def walk(self, *, reverse: bool = False, region_first: bool = False) -> list[Op]:
        """Its ops and all that they hold, by default in program order, as a list that later edits leave alone."""
        if reverse or region_first:
            return cast("list[Op]", list(super().walk(reverse=reverse, region_first=region_first)))
        found: list[Op] = []
        self._gather(found)
        return found

    def _gather(self, found: list[Op]) -> None:
        op: Any = self._first_op
        while op is not None:
            found.append(op)
            if op.blocks:
                for block in op.blocks:
                    block._gather(found)
            op = op._next_op

    def insert(self, op: Op, before: Op | None = None) -> None:
        """Put a detached op before another one, or at the end."""
        previous = self._last_op if before is None else before._prev_op
        op.parent = self
        op._prev_op = previous
        op._next_op = before
        if previous is None:
            self._first_op = op
        else:
            previous._next_op = op
        if before is None:
            self._last_op = op
        else:
            before._prev_op = op

    def take(self, ops: Iterable[Op], before: Op | None = None) -> None:
        """Move ops here from wherever they are."""
        for op in ops:
            op.unlink()
            self.insert(op, before)


class Op(Operation, metaclass=Concrete):
    """An op of any of loomc's dialects: `name<data>(args) : result types {blocks}`."""

    traits: ClassVar[OpTraits] = OpTraits(tuple)
    #: Whether its results depend on its operands alone, and it has no other effect.
    pure: ClassVar[bool] = False
    #: Whether it must run even if nothing uses its results.
    effectful: ClassVar[bool] = False

    #: Whatever is fixed at compile time. Each op's docstring says what it holds.
    data: Any = None
    span: Span | None = None
    blocks: tuple[Block, ...] = ()
    parent: Block | None

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    args: tuple[Value, ...]
    outputs: tuple[Value, ...]
    #: The first of its outputs. An op without any lacks this.
    result: Value
    if TYPE_CHECKING:
        following: Op | None
        block: Block
    else:
        _operands = _alias("args")
        results = property(attrgetter("outputs"), lambda self, values: self._set_outputs(tuple(values)))
        following = property(attrgetter("_next_op"))
        block = property(attrgetter("parent"))

    def __init__(
        self,
        args: Sequence[Value] = (),
        types: Sequence[Type] = (),
        data: Any = None,
        blocks: Sequence[Block] = (),
        span: Span | None = None,
    ) -> None:
        self._link(args)
        if len(types) == 1:
            self.result = result = Result(types[0], self, 0)
            self.outputs = (result,)
        elif types:
            self._set_outputs(tuple([Result(each, self, index) for index, each in enumerate(types)]))
        else:
            self.outputs = ()
        self.data = data
        self.span = span
        self.attributes = {}
        self.parent = self._prev_op = self._next_op = None
        if blocks:
            self.set_blocks(blocks)

    def _link(self, args: Sequence[Value]) -> None:
        this: Any = self
        uses = []
        for index, value in enumerate(args):
            first = value.first_use
            use = value.first_use = Use(self, index, None, first)
            if first is not None:
                first._prev_use = use
            uses.append(use)
        self.args = tuple(args)
        this._operand_uses = uses

    def _set_outputs(self, outputs: tuple[Value, ...]) -> None:
        self.outputs = outputs
        if outputs:
            self.result = outputs[0]
        elif hasattr(self, "result"):
            del self.result

    def set_args(self, args: Sequence[Value]) -> None:
        for value, use in zip(self.args, self._operand_uses, strict=True):
            value.remove_use(use)
        self._link(args)

    def set_blocks(self, blocks: Sequence[Block]) -> None:
        self.blocks = tuple(blocks)
        self.regions = ()
        for block in blocks:
            block.parent = None
            self.add_region(Region(block))

    def add_result(self, type: Type) -> Value:
        self._set_outputs((*self.outputs, Result(type, self, len(self.outputs))))
        return self.outputs[-1]

    def keep_results(self, keep: Sequence[bool]) -> None:
        self._set_outputs(_renumbered(self.outputs, keep))

    def keep_args(self, keep: Sequence[bool]) -> None:
        self.set_args([arg for arg, kept in zip(self.args, keep, strict=True) if kept])

    def unlink(self) -> None:
        """Take it out of its block. It keeps its operands."""
        block, previous, following = self.parent, self._prev_op, self._next_op
        if block is None:
            return
        if previous is None:
            block._first_op = following
        else:
            previous._next_op = following
        if following is None:
            block._last_op = previous
        else:
            following._prev_op = previous
        self.parent = self._prev_op = self._next_op = None

    def remove(self) -> None:
        """Delete it with all that it holds. Afterwards its `parent` is None, and so is theirs."""
        self.unlink()
        self.set_args(())
        for block in self.blocks:
            for op in block.contents():
                op.remove()

    def replace_with(self, *values: Value) -> None:
        for old, new in zip(self.outputs, values, strict=True):
            old.replace_with(new)
        self.remove()

    def nested_ops(self) -> list[Op]:
        """All the ops that it holds, in program order."""
        found: list[Op] = []
        for block in self.blocks:
            block._gather(found)
        return found

    def rest(self) -> list[Op]:
        """The ops after it in its block."""
        found = []
        op = self.following
        while op is not None:
            found.append(op)
            op = op.following
        return found

    def problem(self) -> str | None:
        """What is wrong with its operands, results, data or blocks, if anything."""
        return None

    # xDSL's view of the op.

    @property
    def properties(self) -> dict[str, Attribute]:
        return {} if self.data is None else {"data": syntax.DataAttr(self.data)}

    @properties.setter
    def properties(self, new: Mapping[str, Attribute]) -> None:
        attribute = new.get("data")
        self.data = attribute.data if isinstance(attribute, syntax.DataAttr) else None

    @property
    def location(self) -> Any:
        if self.span is None:
            return _UNKNOWN
        line, column = self.span.source.position(self.span.start)
        return FileLineColLoc(StringAttr(self.span.source.name), IntAttr(line), IntAttr(column))

    @location.setter
    def location(self, new: Any) -> None:
        if isinstance(new, FileLineColLoc):
            self.span = Span(Place(new.filename.data, new.line.data, new.column.data), 0, 0)

    @classmethod
    def create(cls, **parts: Any) -> Self:
        data = parts.get("properties", {}).get("data")
        op = cls(parts.get("operands", ()), parts.get("result_types", ()), data and data.data)
        op.location = parts.get("location")
        for region in parts.get("regions", ()):
            op.add_region(region)
        op.blocks = tuple([Block.adopt(block) for region in op.regions for block in region.blocks])
        return op

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        span, args, types, data, regions = syntax.parse_op(parser)
        op = cls.create(operands=args, result_types=types, regions=regions, properties=data)
        op.span = span
        return op

    def print(self, printer: Printer) -> None:
        syntax.print_op(printer, self, self.data)

    def verify_(self) -> None:
        problem = self.problem()
        if problem:
            raise VerifyException(problem)


def _renumbered(values: Sequence[Any], keep: Sequence[bool]) -> Any:
    kept = tuple([value for value, wanted in zip(values, keep, strict=True) if wanted])
    for index, value in enumerate(kept):
        value.index = index
    return kept


def types_of(values: Iterable[Value]) -> list[Type]:
    return [value.type for value in values]
