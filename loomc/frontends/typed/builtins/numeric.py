"""Builtins on numbers, vectors and matrices."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache, partial, reduce

from loomc.dialects import arith
from loomc.dialects.arith import Add, Div, Lt, Max, Min, Mul, Select, Sub
from loomc.frontends.typed.body import Body
from loomc.frontends.typed.builtins.table import builtin
from loomc.frontends.typed.terms import ABSTRACT_INT, Const, Term
from loomc.ir import constants
from loomc.ir.types import BOOL, F16, I32, Field, Matrix, scalar_of, struct, with_scalar


def direct(name: str, kind: type[arith.ArithOp], kinds: str = "", params: str = "") -> None:
    """A builtin that is one op. Without `params`, its operands all have one type."""
    builtin(name, params or "T " * kind.arity, kinds)(lambda b, *args: b.op(kind, *args))


for _kind in (*arith.TRANSCENDENTAL, arith.Floor, arith.Ceil, arith.Trunc, arith.Round, arith.Sqrt, arith.Fma):
    direct(_kind.short, _kind, "fa")
direct("inverseSqrt", arith.Rsqrt, "fa")
direct("min", Min, "iufa")
direct("max", Max, "iufa")
builtin("dot", "V V", "iufa")(Body.dot)
builtin("degrees", "T", "fa")(lambda b, x: b.op(Mul, x, 180 / math.pi))
builtin("radians", "T", "fa")(lambda b, x: b.op(Mul, x, math.pi / 180))
builtin("fract", "T", "fa")(lambda b, x: b.op(Sub, x, b.op(arith.Floor, x)))
builtin("step", "T T", "fa")(lambda b, edge, x: b.cast(b.op(arith.Le, edge, x), x.type.scalar))


def limit(b: Body, x: Term, low: Term | float, high: Term | float) -> Term:
    return b.op(Min, b.op(Max, x, low), high)


builtin("saturate", "T", "fa")(lambda b, x: limit(b, x, 0, 1))


def _ever(b: Body, kind: type[arith.ArithOp], x: Term, y: Term) -> bool:
    """Whether both are constants, and the comparison holds in some lane."""
    outcome = b.op(kind, x, y) if isinstance(x, Const) and isinstance(y, Const) else None
    return isinstance(outcome, Const) and any(constants.lanes(outcome.value))


@builtin("clamp", "T T T", "iufa")
def _clamp(b: Body, x: Term, low: Term, high: Term) -> Term:
    if _ever(b, Lt, high, low):
        b.forbid("clamp's lower limit is above its upper one", x)
    return limit(b, x, low, high)


@builtin("abs", "T", "iufa")
def _abs(b: Body, x: Term) -> Term:
    return x if x.type.kind == "u" else b.op(arith.Abs, x)


@builtin("sign", "T", "ifa")
def _sign(b: Body, x: Term) -> Term:
    scalar = scalar_of(x.type)
    return b.op(Sub, b.cast(b.op(Lt, 0, x), scalar), b.cast(b.op(Lt, x, 0), scalar))


@builtin("mix", "T T E", "fa")
def _mix(b: Body, x: Term, y: Term, share: Term) -> Term:
    return b.op(Add, b.op(Mul, x, b.op(Sub, 1, share)), b.op(Mul, y, share))


@builtin("smoothstep", "T T T", "fa")
def _smoothstep(b: Body, low: Term, high: Term, x: Term) -> Term:
    if _ever(b, arith.Eq, low, high):
        b.forbid("smoothstep's two edges are equal", x)
    t = limit(b, b.op(Div, b.op(Sub, x, low), b.op(Sub, high, low)), 0, 1)
    return b.op(Mul, b.op(Mul, t, t), b.op(Sub, 3, b.op(Mul, 2, t)))


@builtin("select", "T T ?", "iufba")
def _select(b: Body, otherwise: Term, chosen: Term, condition: Term) -> Term:
    if condition.type is not BOOL:
        condition = b.coerce(condition, with_scalar(chosen.type, BOOL), "select's condition")
    return b.op(Select, condition, chosen, otherwise)


for _name, _kind in (("all", arith.And), ("any", arith.Or)):
    builtin(_name, "T", "b")(lambda b, x, kind=_kind: reduce(partial(b.op, kind), b.parts(x) or [x]))


def pair(b: Body, title: str, **members: Term) -> Term:
    return b.compose(struct(title, [Field(name, each.type) for name, each in members.items()]), [*members.values()])


@builtin("modf", "T", "fa")
def _modf(b: Body, x: Term) -> Term:
    whole = b.op(arith.Trunc, x)
    return pair(b, "__modf_result", fract=b.op(Sub, x, whole), whole=whole)


@builtin("frexp", "T", "fa")
def _frexp(b: Body, x: Term) -> Term:
    exponent = b.op(arith.Exponent, x)
    exponent = b.cast(exponent, ABSTRACT_INT) if x.type.abstract else exponent
    return pair(b, "__frexp_result", fract=b.op(arith.Mantissa, x), exp=exponent)


@builtin("ldexp", "T ?", "fa")
def _ldexp(b: Body, x: Term, exponent: Term) -> Term:
    x = x if exponent.type.abstract else b.concretize(x)
    exponent = b.coerce(exponent, with_scalar(x.type, I32), "ldexp's exponent")
    most = 16 if x.type.scalar is F16 else 1024 if scalar_of(x.type).bits == 64 else 128
    if isinstance(exponent, Const) and max(constants.lanes(exponent.value)) > most:
        b.forbid(f"ldexp's exponent must be at most {most}", x)
    return b.op(arith.Ldexp, x, exponent)


@builtin("length", "T", "fa")
def _length(b: Body, x: Term) -> Term:
    return b.op(arith.Sqrt, b.dot(x, x)) if x.type.count else b.op(arith.Abs, x)


builtin("distance", "T T", "fa")(lambda b, x, y: _length(b, b.op(Sub, x, y)))
builtin("normalize", "V", "fa")(lambda b, x: b.op(Div, x, _length(b, x)))


@builtin("cross", "V V", "fa")
def _cross(b: Body, x: Term, y: Term) -> Term:
    if x.type.count != 3:
        raise b.error(f"cross takes vectors of three, not {x.type}")
    p, q = b.parts(x), b.parts(y)
    return b.vector([b.op(Sub, b.op(Mul, p[i], q[j]), b.op(Mul, p[j], q[i])) for i, j in ((1, 2), (2, 0), (0, 1))])


@builtin("faceForward", "V V V", "fa")
def _face_forward(b: Body, normal: Term, incident: Term, reference: Term) -> Term:
    return b.op(Select, b.op(Lt, b.dot(incident, reference), 0), normal, b.op(arith.Neg, normal))


@builtin("reflect", "V V", "fa")
def _reflect(b: Body, incident: Term, normal: Term) -> Term:
    return b.op(Sub, incident, b.op(Mul, b.op(Mul, 2, b.dot(normal, incident)), normal))


@builtin("refract", "V V S", "fa")
def _refract(b: Body, incident: Term, normal: Term, ratio: Term) -> Term:
    cosine = b.dot(normal, incident)
    k = b.op(Sub, 1, b.op(Mul, b.op(Mul, ratio, ratio), b.op(Sub, 1, b.op(Mul, cosine, cosine))))
    depth = b.op(Add, b.op(Mul, ratio, cosine), b.op(arith.Sqrt, b.op(Max, k, 0)))
    return b.op(Select, b.op(Lt, k, 0), 0, b.op(Sub, b.op(Mul, ratio, incident), b.op(Mul, depth, normal)))


@builtin("transpose", "M", "fa")
def transpose(b: Body, m: Term) -> Term:
    return b.columns([b.vector(row) for row in zip(*map(b.parts, b.parts(m)), strict=True)])


def square_parts(b: Body, m: Term, name: str) -> list[list[Term]]:
    """The elements of each column of a square matrix."""
    if not isinstance(m.type, Matrix) or m.type.count != m.type.element.count:
        raise b.error(f"{name} takes a square matrix, not {m.type}")
    return [b.parts(column) for column in b.parts(m)]


def minors(b: Body, elements: list[list[Term]], signed: bool = True) -> Callable[..., Term]:
    """What gives the determinant of some columns and rows, or if it is not `signed`, their permanent."""

    @cache
    def minor(columns: tuple[int, ...], rows: tuple[int, ...]) -> Term:
        column = elements[columns[0]]
        if len(rows) == 1:
            return column[rows[0]]
        result, *others = (
            b.op(Mul, column[row], minor(columns[1:], rows[:i] + rows[i + 1 :])) for i, row in enumerate(rows)
        )
        for index, product in enumerate(others):
            result = b.op(Add if index % 2 or not signed else Sub, result, product)
        return result

    return minor


@builtin("determinant", "M", "fa")
def _determinant(b: Body, m: Term) -> Term:
    every = tuple(range(m.type.count))
    return minors(b, square_parts(b, m, "determinant"))(every, every)
