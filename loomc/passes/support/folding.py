"""Builders, and a cloner, that fold constants and apply algebra as they go.

Integer sums are kept as `(x + y) + constant`, so that neighbouring addresses share their base.
Unless `fast` is set, no rule changes a float result.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from loomc.dialects import arith, loom
from loomc.dialects.arith import Add, And, Eq, Le, Lt, Mul, Ne, Not, Or, Select, Sub
from loomc.dialects.builder import Builder
from loomc.ir import BOOL, F16, U32, Op, Props, Type, Value, constants, scalar_of, types_of, with_scalar
from loomc.ir.cloning import Cloner

Rule = Callable[..., "Value | None"]
_RULES: dict[type[Op], Rule] = {}


class FoldingBuilder(Builder):
    def __init__(self, function: loom.FuncOp, fast: bool = False) -> None:
        super().__init__(function)
        self.fast = fast

    def pure(self, kind: type[Op], args: Sequence[Value], result: Type, props: Props = ()) -> Value:
        return self.simpler(kind, args, result, props) or super().pure(kind, args, result, props)

    def simpler(self, kind: type[Op], args: Sequence[Value], result: Type, props: Props) -> Value | None:
        """Another way to this op's value, or None if it is as simple as it gets."""
        if not issubclass(kind, arith.ArithOp):
            if kind is loom.ConstructOp:
                return _construct(self, args, result)
            if kind is loom.ExtractOp and isinstance(args[0].op, (loom.ConstantOp, loom.ConstructOp)):
                return self.extract(args[0], *props)
            if kind is loom.WrapIndexOp and (index := args[0].constant) is not None:
                return self.op(Add, args[1], index) if index < 0 else self.constant(U32, index)
            return None
        if args[0].constant is not None:
            values = [arg.constant for arg in args]
            if None not in values:
                folded = arith.evaluate(kind, result, types_of(args), values)
                return None if folded is None else self.constant(result, folded)
            if kind.commutative:
                return self.pure(kind, args[::-1], result, props)
        if props == (arith.ACCURATE,) and kind is arith.Div:
            return _by_power_of_two(self, *args)
        rule = _RULES.get(kind)
        return rule(self, result, *args) if rule and not props else None


class CseBuilder(FoldingBuilder):
    """Makes each pure op once in a block. Clear `made` before building at an earlier place."""

    def __init__(self, function: loom.FuncOp) -> None:
        super().__init__(function)
        self.made: dict[tuple[object, ...], Value] = {}

    def pure(self, kind: type[Op], args: Sequence[Value], result: Type, props: Props = ()) -> Value:
        key = self.block, kind, result, props, *args
        known = self.made.get(key)
        if known is None:
            known = self.made[key] = super().pure(kind, args, result, props)
        return known


class FoldingCloner(Cloner):
    """Copies pure ops through a builder that may fold them. A branch on a constant leaves only the block that runs."""

    builder: Builder

    def clone(self, op: Op, args: list[Value]) -> Op | None:
        if op.pure:
            old = op.result
            if old.constant is not None:
                self.values[old] = self.builder.constant(old.type, old.constant)
            else:
                new = self.values[old] = self.builder.pure(type(op), args, old.type, op.props)
                new.suggest_label(old.label)
        elif isinstance(op, loom.BranchOp) and args[0].constant is not None:
            last = self.run(op.chosen(args[0].constant).contents())
            if not isinstance(last, loom.YieldOp):
                return last
            self.bind(op.outputs, self.copies(last.args))
        else:
            super().clone(op, args)
        return None


def number_of(value: Value) -> Any:
    """The number in every lane of a constant, or None."""
    held = value.constant
    if isinstance(held, tuple):
        return held[0] if len(set(constants.key(lane) for lane in held)) == 1 else None
    return held


def _rule(*kinds: type[Op]) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(kinds, rule))
        return rule

    return register


def _with_constant(value: Value, kind: type[Op]) -> tuple[Value, ...] | None:
    """The operands of `x op constant`, if the value is that."""
    op = value.op
    return op.args if type(op) is kind and op.args[1].constant is not None and not op.props else None


def _is_zero(value: Value, sign: float) -> bool:
    number = number_of(value)
    return number == 0 and math.copysign(1, number) == sign


@_rule(Add)
def _add(b: FoldingBuilder, type_: Type, x: Value, y: Value) -> Value | None:
    if type_.kind == "f" and not b.fast:
        return x if _is_zero(y, -1) else None
    if number_of(y) == 0:
        return x
    if left := _with_constant(x, Add):
        if y.constant is not None:
            return b.op(Add, left[0], b.op(Add, left[1], y))
        if type_.kind != "f":
            return b.op(Add, b.op(Add, left[0], y), left[1])
    if type_.kind != "f" and (right := _with_constant(y, Add)):
        return b.op(Add, b.op(Add, x, right[0]), right[1])
    return None


@_rule(Sub)
def _sub(b: FoldingBuilder, type_: Type, x: Value, y: Value) -> Value | None:
    if type_.kind == "f":
        return x if _is_zero(y, 1) else None
    if x is y:
        return b.zero(type_)
    if y.constant is not None:
        return b.op(Add, x, b.op(Sub, 0, y))
    if left := _with_constant(x, Add):
        return b.op(Add, b.op(Sub, left[0], y), left[1])
    if right := _with_constant(y, Add):
        return b.op(Sub, b.op(Sub, x, right[0]), right[1])
    return None


@_rule(Mul)
def _mul(b: FoldingBuilder, type_: Type, x: Value, y: Value) -> Value | None:
    if y.constant is None:
        return None
    number = number_of(y)
    if number == 1:
        return x
    if type_.kind == "f" and not b.fast:
        return None
    if number == 0:
        return y
    if product := _with_constant(x, Mul):
        return b.op(Mul, product[0], b.op(Mul, product[1], y))
    if type_.kind != "f" and (total := _with_constant(x, Add)):
        return b.op(Add, b.op(Mul, total[0], y), b.op(Mul, total[1], y))
    return None


def _by_power_of_two(b: FoldingBuilder, x: Value, y: Value) -> Value | None:
    """A float quotient as a product that rounds alike. The range keeps the factor a normal number."""
    number = number_of(y)
    most = 2.0 ** (14 if y.type.scalar is F16 else 126)
    exact = number is not None and abs(math.frexp(number)[0]) == 0.5 and 1 / most <= abs(number) <= most
    return b.op(Mul, x, 1 / number) if exact else None


@_rule(arith.Div)
def _div(b: FoldingBuilder, type_: Type, x: Value, y: Value) -> Value | None:
    number = number_of(y)
    if number is None:
        return None
    if type_.kind == "f":
        usable = b.fast and number and 0 < abs(constants.fit(scalar_of(type_), 1 / number)) < math.inf
        return b.op(Mul, x, 1 / number) if usable else _by_power_of_two(b, x, y)
    if number in (0, 1):
        return x
    if type_.kind == "u" and number.bit_count() == 1:
        return b.op(arith.Shr, x, b.number(with_scalar(type_, U32), number.bit_length() - 1))
    return None


@_rule(arith.Rem)
def _rem(b: FoldingBuilder, type_: Type, x: Value, y: Value) -> Value | None:
    number = number_of(y)
    if number is None or type_.kind == "f":
        return None
    if number in (-1, 0, 1):
        return b.zero(type_)
    return b.op(And, x, number - 1) if type_.kind == "u" and number.bit_count() == 1 else None


def _all_ones(type_: Type) -> Any:
    return constants.fit(scalar_of(type_), -1)


@_rule(And)
def _and(b: FoldingBuilder, type_: Type, x: Value, y: Value) -> Value | None:
    number = number_of(y)
    return x if x is y or number == _all_ones(type_) else y if number == 0 else None


@_rule(Or)
def _or(b: FoldingBuilder, type_: Type, x: Value, y: Value) -> Value | None:
    number = number_of(y)
    return x if x is y or number == 0 else y if number == _all_ones(type_) else None


@_rule(arith.Xor)
def _xor(b: FoldingBuilder, type_: Type, x: Value, y: Value) -> Value | None:
    return b.zero(type_) if x is y else x if number_of(y) == 0 else None


@_rule(arith.Shl, arith.Shr)
def _shift(b: FoldingBuilder, type_: Type, x: Value, count: Value) -> Value | None:
    number = number_of(count)
    return x if number is not None and number % scalar_of(type_).bits == 0 else None


@_rule(arith.Min, arith.Max)
def _extreme(b: FoldingBuilder, type_: Type, x: Value, y: Value) -> Value | None:
    return x if x is y else None


@_rule(arith.Neg)
def _neg(b: FoldingBuilder, type_: Type, x: Value) -> Value | None:
    return x.op.args[0] if isinstance(x.op, arith.Neg) else None


@_rule(Not)
def _not(b: FoldingBuilder, type_: Type, x: Value) -> Value | None:
    op = x.op
    if isinstance(op, Not):
        return op.args[0]
    if isinstance(op, (Eq, Ne)):
        return b.op(Ne if isinstance(op, Eq) else Eq, *op.args)
    if isinstance(op, (Lt, Le)) and op.args[0].type.kind != "f":
        return b.op(Le if isinstance(op, Lt) else Lt, *op.args[::-1])
    return None


@_rule(Eq)
def _eq(b: FoldingBuilder, type_: Type, x: Value, y: Value) -> Value | None:
    return b.number(type_, True) if x is y and x.type.kind != "f" else None


@_rule(Ne)
def _ne(b: FoldingBuilder, type_: Type, x: Value, y: Value) -> Value | None:
    return b.number(type_, False) if x is y and x.type.kind != "f" else None


@_rule(Lt)
def _lt(b: FoldingBuilder, type_: Type, x: Value, y: Value) -> Value | None:
    return b.number(type_, False) if x is y or (x.type.kind == "u" and number_of(y) == 0) else None


@_rule(Le)
def _le(b: FoldingBuilder, type_: Type, x: Value, y: Value) -> Value | None:
    always = x.type.kind != "f" and (x is y or (x.type.kind == "u" and number_of(x) == 0))
    return b.number(type_, True) if always else None


@_rule(Select)
def _select(b: FoldingBuilder, type_: Type, condition: Value, x: Value, y: Value) -> Value | None:
    known = number_of(condition)
    if known is not None or x is y:
        return x if known else y
    if isinstance(condition.op, Not):
        return b.op(Select, condition.op.args[0], y, x)
    if type_.scalar is BOOL:
        if number_of(y) is False:
            return b.op(And, condition, x)
        if number_of(x) is True:
            return b.op(Or, condition, y)
    return None


@_rule(arith.Convert)
def _convert(b: FoldingBuilder, type_: Type, x: Value) -> Value | None:
    if x.type is type_:
        return x
    if isinstance(x.op, arith.Convert):
        first = x.op.args[0]
        # An integer that is cut to its own width or less keeps only bits that it had at first.
        if {first.type.kind, x.type.kind, type_.kind} <= {"i", "u"} and type_.size <= min(x.type.size, first.type.size):
            return b.convert(first, type_)
    return None


@_rule(arith.Bitcast)
def _bitcast(b: FoldingBuilder, type_: Type, x: Value) -> Value | None:
    if x.type is type_ or (type_.count == x.type.count and {type_.kind, x.type.kind} == {"i", "u"}):
        return b.convert(x, type_)
    return b.op(arith.Bitcast, x.op.args[0], to=type_) if isinstance(x.op, arith.Bitcast) else None


def _construct(b: FoldingBuilder, parts: Sequence[Value], type_: Type) -> Value | None:
    first = parts[0].op
    if isinstance(first, loom.ExtractOp) and first.args[0].type is type_:
        ops = [part.op for part in parts]
        if all(isinstance(op, loom.ExtractOp) and (op.args, op.index) == (first.args, i) for i, op in enumerate(ops)):
            return first.args[0]
    elif all(part.constant is not None for part in parts):
        return b.constant(type_, tuple([part.constant for part in parts]))
    return None
