"""The gradient that each op without memory or blocks passes on to its operands."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from loomc.dialects import arith, loom
from loomc.dialects.arith import Add, Eq, Lt, Select, Sub
from loomc.dialects.builder import Builder
from loomc.ir import BOOL, F32, I32, U32, Op, Type, Value, promoted, with_scalar
from loomc.passes.lower.lower_tiles.deferred import ProductOp, Slots, multiply
from loomc.support.diagnostics import CompileError

#: Gives a value of the kernel where the adjoint is being built.
Primal = Callable[[Value], Value]


@dataclass(frozen=True)
class _Term:
    """A value with operators, for writing formulas. Its functions are as accurate as the op that it is for."""

    b: Builder
    value: Value
    is_accurate: bool

    def apply(self, name: str, *operands: _Term | float) -> _Term:
        kind, args = arith.OPS[name], [each.value if isinstance(each, _Term) else each for each in operands]
        mode = arith.ACCURATE if self.is_accurate and kind in arith.INEXACT else None
        return _Term(self.b, self.b.op(kind, *args, fp_mode=mode), self.is_accurate)

    def __call__(self, name: str, *others: _Term | float) -> _Term:
        return self.apply(name, self, *others)

    def __add__(self, other: _Term | float) -> _Term:
        return self("add", other)

    def __sub__(self, other: _Term | float) -> _Term:
        return self("sub", other)

    def __rsub__(self, other: float) -> _Term:
        return self.apply("sub", other, self)

    def __mul__(self, other: _Term | float) -> _Term:
        return self("mul", other)

    def __truediv__(self, other: _Term) -> _Term:
        return self("div", other)

    def __rtruediv__(self, other: float) -> _Term:
        return self.apply("div", other, self)

    def __neg__(self) -> _Term:
        return self("neg")


def _pow(a: _Term, b: _Term, y: _Term) -> tuple[_Term, _Term]:
    by_base = b("eq", 0)("select", 0, b("eq", 1)("select", 1, b * a("pow", b - 1)))
    return by_base, a("eq", 0)("select", 0, y * a("log"))


#: From an op's operands and its result, its partial derivative by each operand.
_PARTIALS: dict[str, Callable[..., Any]] = {
    "mul": lambda a, b, y: (b, a),
    "div": lambda a, b, y: (inverse := 1 / b, -(y * inverse)),
    "rem": lambda a, b, y: (None, ((y - a) / b)("round")),
    "fma": lambda a, b, c, y: (b, a, None),
    "sqrt": lambda x, y: 0.5 / y,
    "rsqrt": lambda x, y: y * -0.5 * y * y,
    "exp": lambda x, y: y,
    "exp2": lambda x, y: y * math.log(2),
    "expm1": lambda x, y: x("exp"),
    "log": lambda x, y: 1 / x,
    "log2": lambda x, y: math.log2(math.e) / x,
    "log1p": lambda x, y: 1 / (x + 1),
    "pow": _pow,
    "sin": lambda x, y: x("cos"),
    "cos": lambda x, y: -x("sin"),
    "tan": lambda x, y: y * y + 1,
    "asin": lambda x, y: ((1 - x) * (x + 1))("rsqrt"),
    "acos": lambda x, y: -((1 - x) * (x + 1))("rsqrt"),
    "atan": lambda x, y: 1 / (x * x + 1),
    "atan2": lambda a, b, y: (b / (a * a + b * b), -a / (a * a + b * b)),
    "sinh": lambda x, y: x("cosh"),
    "cosh": lambda x, y: x("sinh"),
    "tanh": lambda x, y: 1 - y * y,
    "asinh": lambda x, y: (x * x + 1)("rsqrt"),
    "acosh": lambda x, y: ((x - 1) * (x + 1))("rsqrt"),
    "atanh": lambda x, y: 1 / ((1 - x) * (x + 1)),
    "erf": lambda x, y: (-(x * x))("exp") * (2 / math.sqrt(math.pi)),
    "erfc": lambda x, y: (-(x * x))("exp") * (-2 / math.sqrt(math.pi)),
}


def nothing(b: Builder, held: Type) -> Value:
    """The gradient of a value that nothing has used. Gradients have at least 32 bits, and adding -0 folds away."""
    return b.number(promoted(held), -0.0)


def plus(b: Builder, x: Value, y: Value) -> Value:
    """Vectors are added lane by lane, since most lanes of the gradient by one of them are nothing."""
    if isinstance(x.op, loom.ConstructOp) or isinstance(y.op, loom.ConstructOp):
        return b.construct(x.type, [b.op(Add, *pair) for pair in zip(b.parts(x), b.parts(y), strict=True)])
    return b.op(Add, x, y)


def pull_back(b: Builder, op: Op, d: Value, primal: Primal) -> Sequence[Value | None]:
    """The share of each operand, given the gradient `d` of the result."""
    zero, x = nothing(b, d.type), op.args[0]

    if isinstance(op, (Add, arith.Convert, loom.FenceOp, loom.UniformOp)):
        return [d] * len(op.args)
    if isinstance(op, (Sub, arith.Neg)):
        return [d, b.op(arith.Neg, d)][-len(op.args) :]
    if isinstance(op, Select):
        return [None, *_either(b, primal(x), d)]
    if isinstance(op, arith.Abs):
        # It goes by the sign of a zero, so that code which takes a sign off and puts it back has the slope 1.
        bits = b.op(arith.Bitcast, b.convert(primal(x), with_scalar(x.type, F32)), to=with_scalar(x.type, I32))
        return [b.op(Select, b.op(Lt, bits, 0), b.op(arith.Neg, d), d)]
    if isinstance(op, arith.Ldexp):
        return [b.op(arith.Ldexp, d, primal(op.args[1]), fp_mode=op.fp_mode), None]
    if isinstance(op, arith.Mantissa):
        exponent = b.op(arith.Exponent, primal(x), fp_mode=op.fp_mode)
        return [b.op(arith.Ldexp, d, b.op(arith.Neg, exponent), fp_mode=op.fp_mode)]
    if isinstance(op, loom.ConstructOp):
        return [*b.parts(d)]
    if isinstance(op, loom.ExtractOp):
        return [b.construct(promoted(x.type), [d if at == op.index else zero for at in range(x.type.count)])]
    if isinstance(op, loom.SubgroupOp):
        return [_across_subgroup(b, op, d, primal), None][: len(op.args)]
    if not isinstance(op, arith.ArithOp) or op.short not in _PARTIALS:
        raise CompileError(f"cannot differentiate {op.name}", op.span, "call it in a helper with a gradient of its own")
    terms = [_Term(b, b.convert(primal(each), d.type), op.fp_mode == arith.ACCURATE) for each in (*op.args, op.result)]
    found = _PARTIALS[op.short](*terms)
    return [_scaled(b, d, each.value) if each else d for each in (found if isinstance(found, tuple) else [found])]


def _either(b: Builder, condition: Value, d: Value) -> list[Value]:
    zero = nothing(b, d.type)
    return [b.op(Select, condition, d, zero), b.op(Select, condition, zero, d)]


def of_extreme(b: Builder, op: Op, d: Value, primal: Primal) -> Iterator[tuple[Value, Value]]:
    """The first operand that equals a minimum or a maximum gets its gradient. A chain of them counts as one op, so that
    the extremes on the way need not be kept.
    """
    operands = [*op.args]
    while (
        (inner := operands[0].op) and type(inner) is type(op) and inner.block is op.block and operands[0].has_one_use()
    ):
        operands[:1] = inner.args
    for each in operands[:-1]:
        share, d = _either(b, b.op(Eq, primal(each), primal(op.result)), d)
        yield each, share
    yield operands[-1], d


def of_factors(
    b: Builder, op: ProductOp, d: Slots, primal: Primal, has_gradient: Callable[[Value], bool]
) -> Iterator[tuple[Value, Value]]:
    """The gradient by one factor of a product is the product of the result's gradient and the other, transposed."""
    factors, wide = op.matrices()[:2], d.values[0].type
    for at, (layout, values, _) in enumerate(factors):
        if any(map(has_gradient, values)):
            given = factors[1 - at]
            other = Slots(given.layout, tuple([b.convert(primal(each), wide) for each in given.values]), True)
            zeros = Slots(layout, (nothing(b, wide),) * len(values))
            yield from zip(values, multiply(b, [other, d, zeros] if at else [d, other, zeros]), strict=True)


def _scaled(b: Builder, d: Value, partial: Value) -> Value:
    """A value that has no effect may be infinite or NaN, as under a `select`, and must then still add nothing."""
    product = b.op(arith.Mul, d, partial)
    return product if partial.constant is not None else b.op(Select, b.op(Eq, d, 0), d, product)


def _across_subgroup(b: Builder, op: loom.SubgroupOp, d: Value, primal: Primal) -> Value:
    operation, zero = op.operation, nothing(b, d.type)

    def across(name: str, *args: Value) -> Value:
        return b.add(loom.SubgroupOp, args, (args[0].type if args else BOOL,), operation=name, severity="off").result

    if operation == "add":
        return across("add", d)
    if operation in ("inclusive_add", "exclusive_add"):
        before = "exclusive_add" if operation == "inclusive_add" else "inclusive_add"
        return b.op(Sub, across("add", d), across(before, d))
    if operation == "shuffle_xor" or operation.startswith("quad_swap"):
        return across(operation, d, *map(primal, op.args[1:]))
    if operation == "broadcast_first":
        return b.select(across("elect"), across("add", d), zero)
    lane = b.builtin("subgroup_invocation_id")
    if operation == "broadcast":
        return b.select(b.op(Eq, lane, primal(op.args[1])), across("add", d), zero)
    if operation in ("shuffle_up", "shuffle_down"):
        distance, count = primal(op.args[1]), b.op(Add, across("max", lane), 1)
        if operation == "shuffle_up":
            return b.select(b.op(Lt, b.op(Add, lane, distance), count), across("shuffle_down", d, distance), zero)
        return b.select(b.op(arith.Le, distance, lane), across("shuffle_up", d, distance), zero)
    if operation in ("min", "max") and not d.type.count:
        holds = b.op(Eq, primal(op.args[0]), primal(op.result))
        first = across("min", b.op(Select, holds, lane, U32.highest))
        return b.select(b.op(Eq, lane, first), across("add", d), zero)
    raise CompileError(f"cannot differentiate the subgroup operation {operation}", op.span, "use workgroup memory")
