"""Builds the ops of the `loom` dialect."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property, partial, reduce
from typing import Any

from loomc.dialects import arith, loom
from loomc.ir import BOOL, U32, Block, Op, Props, Terminator, Type, Value, constants, pointer, types_of, with_scalar
from loomc.ir.builder import OpBuilder

#: A value, or a number that takes the type of the values beside it.
Operand = Value | int | float


class Builder(OpBuilder):
    """Builds within one function, whose constants it keeps unique and at the top."""

    def __init__(self, function: loom.FuncOp) -> None:
        super().__init__(function.body, function.span)
        self.function = function

    @cached_property
    def _constants(self) -> dict[tuple[Type, object], Value]:
        """Most passes find nothing to build, and so never look."""
        found: dict[tuple[Type, object], Value] = {}
        op = self.function.body.first
        while isinstance(op, loom.ConstantOp):
            found.setdefault((op.result.type, constants.key(op.result.constant)), op.result)
            op = op.following
        return found

    def at_top(self) -> AbstractContextManager[None]:
        """Build at the start of the function, where a value is visible everywhere."""
        first = self.function.body.first
        while isinstance(first, loom.ConstantOp):
            first = first.following
        return self.inside(self.function.body, first)

    def constant(self, type_: Type, value: Any) -> Value:
        key = type_, constants.key(value)
        known = self._constants.get(key)
        if known is None:
            op = loom.ConstantOp((), (type_,), (value,))
            self.function.body.insert(op, self.function.body.first)
            known = self._constants[key] = op.result
        return known

    def number(self, type_: Type, value: float) -> Value:
        return self.constant(type_, constants.splat(type_, value))

    def zero(self, type_: Type) -> Value:
        return self.constant(type_, constants.zero(type_))

    def op(
        self, kind: type[arith.ArithOp], *operands: Operand, to: Type | None = None, fp_mode: str | None = None
    ) -> Value:
        """An arithmetic op. `to` is the result type of a conversion."""
        peers = operands[1:] if kind is arith.Select else operands
        like = next((each.type for each in peers if isinstance(each, Value)), None)
        if like is None:
            raise TypeError(f"{kind.name} needs one operand that is a value, to give the numbers their type")
        args = [each if isinstance(each, Value) else self.number(like, each) for each in operands]
        result = kind.typing(types_of(args), to)
        if result is None:
            raise TypeError(f"{kind.name} cannot take {', '.join(map(str, types_of(args)))}")
        return self.pure(kind, args, result, (fp_mode,) if fp_mode else ())

    def reduce(self, kind: type[arith.ArithOp], values: Iterable[Value]) -> Value:
        """Combine one or more values by a binary op, from the left."""
        return reduce(partial(self.op, kind), values)

    def convert(self, value: Value, to: Type) -> Value:
        return value if value.type is to else self.pure(arith.Convert, (value,), to)

    def builtin(self, name: str) -> Value:
        return self.pure(loom.BuiltinOp, (), loom.BUILTINS[name], (name,))

    def construct(self, type_: Type, parts: Sequence[Value]) -> Value:
        return self.pure(loom.ConstructOp, parts, type_)

    def extract(self, whole: Value, index: int) -> Value:
        type_ = whole.type
        if whole.constant is not None:
            return self.constant(type_.part(index), constants.part(type_, whole.constant, index))
        if isinstance(whole.op, loom.ConstructOp):
            return whole.op.args[index]
        return self.pure(loom.ExtractOp, (whole,), type_.part(index), (index,))

    def parts(self, whole: Value) -> list[Value]:
        return [self.extract(whole, index) for index in range(whole.type.count)]

    def select(self, condition: Value, x: Value, y: Value) -> Value:
        """One of two scalars or vectors, by a single bool."""
        lanes = x.type.count
        mask = self.construct(with_scalar(x.type, BOOL), [condition] * lanes) if lanes else condition
        return self.op(arith.Select, mask, x, y)

    def pick(self, vector: Value, index: Value) -> Value:
        """The lane of a vector that an index chooses, or zero if there is none."""
        if index.constant is not None and index.constant < vector.type.count:
            return self.extract(vector, index.constant)
        picked = self.zero(vector.type.part(0))
        for position, lane in enumerate(self.parts(vector)):
            picked = self.op(arith.Select, self.op(arith.Eq, index, position), lane, picked)
        return picked

    def var(self, initial: Value, label: str | None = None) -> Value:
        variable = self.add(loom.VarOp, (initial,), (pointer("function", initial.type),)).result
        variable.suggest_label(label)
        return variable

    def access(self, base: Value, index: Value | int, inbounds: bool = False) -> Value:
        """A pointer to one part of what a pointer points to."""
        if isinstance(index, int):
            index = self.constant(U32, index)
        held = loom.pointer_type(base)
        part = held.to(held.pointee.part(index.constant or 0))
        return self.pure(loom.AccessOp, (base, index), part, (True,) if inbounds else ())

    def load(self, address: Value) -> Value:
        return self.add(loom.LoadOp, (address,), (loom.pointee_of(address),)).result

    def store(self, address: Value, value: Value) -> None:
        self.add(loom.StoreOp, (address, value))

    def atomic(self, operation: str, address: Value, *values: Value, ordering: str = "relaxed") -> Op:
        results = [loom.atomic_type(address)] * (operation != "store")
        return self.add(loom.AtomicOp, (address, *values), results, operation=operation, ordering=ordering)

    def barrier(self, spaces: tuple[str, ...] = ("workgroup",), scope: str = "workgroup") -> None:
        self.add(loom.BarrierOp, spaces=spaces, scope=scope)

    def branch(self, condition: Value, results: Sequence[Type] = ()) -> loom.IfOp:
        """An `if` whose two blocks the caller fills."""
        return self.add(loom.IfOp, (condition,), results, (), (Block(), Block()))

    def loop(self, firsts: Sequence[Value] = (), results: Sequence[Type] = (), props: Props = ()) -> loom.LoopOp:
        """A loop whose body the caller fills. Its parameters start as `firsts`."""
        return self.add(loom.LoopOp, firsts, results, props, (Block(types_of(firsts)),))

    def when(self, condition: Value, otherwise: Sequence[Value] = ()) -> Op:
        """An `if` whose first block the caller fills. Its second block yields `otherwise`."""
        op = self.branch(condition, types_of(otherwise))
        with self.inside(op.blocks[1]):
            self.add(loom.YieldOp, otherwise)
        return op

    @contextmanager
    def only_if(self, condition: Value) -> Iterator[None]:
        """Build under an `if` without results for a while. Its block yields, unless it is given another terminator."""
        with self.inside(self.when(condition).blocks[0]):
            yield
            if not isinstance(self.block.terminator, Terminator):
                self.add(loom.YieldOp)

    def guard(self, condition: Value, *ops: Op) -> None:
        """Put ops under an `if`. Where the condition is false, their results are zeros."""
        results = [result for op in ops for result in op.outputs]
        guard = self.when(condition, [self.zero(result.type) for result in results])
        for old, new in zip(results, guard.outputs, strict=True):
            old.replace_with(new)
        guard.blocks[0].take(ops)
        guard.blocks[0].insert(loom.YieldOp(results, span=guard.span))

    def exit_if(self, condition: Value, kind: type[Terminator], args: Sequence[Value] = ()) -> Op:
        with self.inside(self.when(condition).blocks[0]):
            return self.add(kind, args)

    def count(self, start: Value, end: Operand, step: int, body: Callable[[Value], None]) -> None:
        """A loop that builds `body` for each u32 from `start` up to `end`."""
        loop = self.loop([start])
        index = loop.body.params[0]
        with self.inside(loop.body):
            self.exit_if(self.op(arith.Le, end, index), loom.BreakOp)
            body(index)
            self.add(loom.ContinueOp, (self.op(arith.Add, index, step),))
