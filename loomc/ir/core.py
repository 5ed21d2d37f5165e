"""What every op shares, and the edits that passes make to the IR.

These are xDSL ops, values and blocks, so its parser, printer, verifier and pass manager work on
them. This file alone reaches into xDSL's private fields: building and moving ops through its
checked methods takes several times as long.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from operator import attrgetter
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar, cast

from xdsl.dialects.builtin import FileLineColLoc, IntAttr, ModuleOp, StringAttr, UnknownLoc
from xdsl.ir import Attribute, BlockArgument, Operation, OpResult, OpTraits, Region, SSAValue, Use
from xdsl.ir import Block as XdslBlock
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import IsTerminator, MemoryEffect
from xdsl.utils.exceptions import VerifyException

from loomc.ir import syntax
from loomc.ir.effects import SHARED_SPACES, UNDERSTOOD, Barrier, Convergent, Observable, Pure, Reads, Writes, traits_def
from loomc.ir.properties import HasProperties, Props
from loomc.ir.types import Concrete, Pointer, Type
from loomc.support.diagnostics import Place, Span
from loomc.support.stack import recursive

_UNKNOWN = UnknownLoc()
_O = TypeVar("_O", bound="Op")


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
        # xDSL's name for the field. Ours is a plain attribute, since passes read it far more often.
        _type = property(attrgetter("type"), lambda self, value: setattr(self, "type", value))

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

    def find(self, kind: type[_O], *others: type[_O]) -> list[_O]:
        """The ops of some classes in a `walk`. It is several times faster than asking `isinstance` about each."""
        is_wanted = _subclass_table((kind, *others))
        return cast("list[_O]", [op for op in self.walk() if is_wanted[type(op)]])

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


class Op(HasProperties, Operation, metaclass=Concrete):
    """An op of any of loomc's dialects: `name<properties>(args) : result types {blocks}`.

    A subclass sets `name`, lists its effects in `traits`, declares each `Property`, and overrides `check`.
    """

    traits: ClassVar[OpTraits] = OpTraits(tuple)
    #: Whether it stands in a module rather than in a function.
    is_top_level: ClassVar[bool] = False
    has_regions: ClassVar[bool] = False
    #: Whether its result may be a pointer. The alias analysis knows each op that makes one.
    makes_pointer: ClassVar[bool] = False

    # These sum up the traits once for each class, since passes ask about every op.
    #: Whether it has one result, which depends on its operands alone, and no effect.
    pure: ClassVar[bool] = False
    #: Whether it declares nothing, and so may have every effect.
    opaque: ClassVar[bool] = True
    #: Whether it must run even if nothing uses its results. The ops that it holds speak for themselves.
    has_side_effects: ClassVar[bool] = True
    #: Whether it may read or write memory.
    accesses_memory: ClassVar[bool] = True
    #: Whether it may need other invocations to reach it at the same time.
    convergent: ClassVar[bool] = True
    _reads: ClassVar[list[Reads]] = []
    _writes: ClassVar[list[Writes]] = []
    _barrier: ClassVar[Barrier | None] = None
    _convergent: ClassVar[Convergent | None] = None

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        declared = [each for each in cls.traits if isinstance(each, MemoryEffect)]
        cls._reads = sorted(cls.get_traits_of_type(Reads), key=attrgetter("operand"))
        cls._writes = sorted(cls.get_traits_of_type(Writes), key=attrgetter("operand"))
        cls._barrier, cls._convergent = cls.get_trait(Barrier), cls.get_trait(Convergent)
        # xDSL's other effects do not say which memory they are on.
        cls.opaque = not declared or not all(isinstance(each, UNDERSTOOD) for each in declared)
        cls.pure = cls.has_trait(Pure) and len(declared) == 1
        cls.has_side_effects = cls.opaque or bool(cls._writes or cls._barrier) or cls.has_trait(Observable)
        cls.accesses_memory = cls.opaque or bool(cls._reads or cls._writes)
        cls.convergent = cls.opaque or cls._convergent is not None

    span: Span | None = None
    blocks: tuple[Block, ...] = ()
    parent: Block | None

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    args: tuple[Value, ...] = ()
    outputs: tuple[Value, ...]
    #: The first of its outputs. An op without any lacks this.
    result: Value
    if TYPE_CHECKING:
        following: Op | None
        block: Block
    else:
        _operands = property(attrgetter("args"), lambda self, values: setattr(self, "args", tuple(values)))
        results = property(attrgetter("outputs"), lambda self, values: self._set_outputs(tuple(values)))
        following = property(attrgetter("_next_op"))
        block = property(attrgetter("parent"))

    def __init__(
        self,
        args: Sequence[Value] = (),
        types: Sequence[Type] = (),
        props: Props = (),
        blocks: Sequence[Block] = (),
        span: Span | None = None,
    ) -> None:
        if args:
            self._link(args)
        if len(types) == 1:
            self.result = result = Result(types[0], self, 0)
            self.outputs = (result,)
        elif types:
            self._set_outputs(tuple([Result(each, self, index) for index, each in enumerate(types)]))
        else:
            self.outputs = ()
        self.props = props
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
        self._drop_uses()
        self._link(args)

    def replace_arg(self, old: Value, new: Value) -> None:
        if old in self.args:
            self.set_args([new if each is old else each for each in self.args])

    def _drop_uses(self) -> None:
        for use in self._operand_uses:
            previous, following = use._prev_use, use._next_use
            if previous is None:
                self.args[use._index].first_use = following
            else:
                previous._next_use = following
            if following is not None:
                following._prev_use = previous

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
        self._drop_uses()
        self.args = self._operand_uses = ()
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

    def defined_values(self) -> list[Value]:
        """Its results, and the parameters of its blocks."""
        return [*self.outputs, *(param for block in self.blocks for param in block.params)]

    def rest(self) -> list[Op]:
        """The ops after it in its block."""
        found = []
        op = self.following
        while op is not None:
            found.append(op)
            op = op.following
        return found

    # Its effects.

    def pointers_read(self) -> list[Value]:
        """The operands that it may read through. An opaque op may read other memory too."""
        return self._pointers(self._reads)

    def pointers_written(self) -> list[Value]:
        """The operands that it may write through. An opaque op may write other memory too."""
        return self._pointers(self._writes)

    def pointers(self) -> list[Value]:
        """The operands that it may read or write through."""
        if not self.accesses_memory:
            return []
        if not (self._reads and self._writes):
            return self._pointers(self._reads or self._writes)
        return list(dict.fromkeys(self.pointers_read() + self.pointers_written()))

    def _pointers(self, accesses: Sequence[Reads | Writes]) -> list[Value]:
        if self.opaque:
            return [each for each in self.args if isinstance(each.type, Pointer)]
        found = []
        for each in accesses:
            if not each.when or each.when(self):
                found.append(self.args[each.operand])
        return found

    def ordered_spaces(self) -> Collection[str]:
        """The address spaces that it may be a barrier for."""
        return SHARED_SPACES if self.opaque else self._barrier.spaces(self) if self._barrier else ()

    def convergence_scope(self) -> str | None:
        """Which invocations it says must reach it together: the "workgroup" or the "subgroup"."""
        return self._convergent.scope(self) if self._convergent else None

    # Its rules.

    def check(self) -> None:
        """Raise a `VerifyException` if its operands, results or blocks are wrong. Its properties have their types."""

    def expect(self, holds: object, problem: str) -> None:
        if not holds:
            raise VerifyException(problem)

    def expect_types(self, args: Sequence[Type], results: Sequence[Type]) -> None:
        """Check the types of its operands and of its results."""
        for what, wanted, given in ("operands", args, self.args), ("results", results, self.outputs):
            if types_of(given) != list(wanted):
                listed = (", ".join(map(str, each)) for each in (wanted, types_of(given)))
                raise VerifyException("needs {} ({}), not ({})".format(what, *listed))

    def defines(self) -> str | None:
        """The symbol by which other ops refer to it."""
        return None

    def refers_to(self) -> str | None:
        return None

    def verify_reference(self, target: Op | None) -> None:
        """Check it against the op that defines the symbol which it refers to."""

    # xDSL's view of the op.

    def verify_(self) -> None:
        for each, value in zip(self.declared, self.props or self._defaults, strict=True):
            if problem := each.complaint(value):
                raise VerifyException(problem)
        try:
            may_write = self.opaque or all(cast(Pointer, each.type).writable for each in self.pointers_written())
            self.expect(may_write, "stores through a read-only pointer")
            self.check()
            self.expect(not self.pure or len(self.outputs) == 1, "is pure, so it needs exactly one result")
            self.expect(all(isinstance(each.type, Pointer) for each in self.pointers()), "needs a pointer")
        except (AttributeError, LookupError, TypeError, ValueError):
            # An op's rules may take for granted that it has the operands which they speak of.
            raise VerifyException("has the wrong operands, results or properties") from None

    @property
    def properties(self) -> dict[str, Attribute]:
        return {each.key: syntax.PropertyAttr(value) for each, value in self.given()}

    @properties.setter
    def properties(self, new: Mapping[str, Attribute]) -> None:
        self.props = self.props_by_key(syntax.property_values(new))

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
        props = parts.get("props") or cls.props_by_key(syntax.property_values(parts.get("properties", {})))
        op = cls(parts.get("operands", ()), parts.get("result_types", ()), props)
        op.location = parts.get("location")
        for region in parts.get("regions", ()):
            op.add_region(region)
        return op._with_blocks_adopted()

    def clone(self, *args: Any, **options: Any) -> Self:
        copy = super().clone(*args, **options)
        copy.span = self.span
        return copy._with_blocks_adopted()

    def _with_blocks_adopted(self) -> Self:
        self.blocks = tuple([Block.adopt(block) for region in self.regions for block in region.blocks])
        return self

    @classmethod
    @recursive
    def parse(cls, parser: Parser) -> Self:
        span, args, types, props, regions = syntax.parse_op(parser, cls)
        op = cls.create(operands=args, result_types=types, regions=regions, props=props)
        op.span = span
        return op

    @recursive
    def print(self, printer: Printer) -> None:
        syntax.print_op(printer, self, self.given())


class Terminator(Op):
    """An op that ends a block, and passes its operands on to where control goes."""

    traits = traits_def(IsTerminator(), Observable())

    def destination(self) -> Sequence[Type]:
        """The types that it must pass on. It raises a `VerifyException` if control has nowhere to go."""
        return types_of(self.args)

    def check(self) -> None:
        self.expect(self.following is None and not self.outputs, "must end its block, and has no results")
        self.expect(not any(isinstance(arg.type, Pointer) for arg in self.args), "cannot pass on a pointer")
        self.expect_types(self.destination(), ())


def top_level(module: ModuleOp) -> Block:
    """The block that holds a module's globals and functions."""
    return Block.adopt(module.body.block)


@cache
def _subclass_table(kinds: tuple[type[Op], ...]) -> dict[type[Op], bool]:
    class Table(dict[type[Op], bool]):
        def __missing__(self, kind: type[Op]) -> bool:
            return self.setdefault(kind, issubclass(kind, kinds))

    return Table()


def _renumbered(values: Sequence[Any], keep: Sequence[bool]) -> Any:
    kept = tuple([value for value, wanted in zip(values, keep, strict=True) if wanted])
    for index, value in enumerate(kept):
        value.index = index
    return kept


def types_of(values: Iterable[Value]) -> list[Type]:
    return [value.type for value in values]
