"""The core instructions that compute a value from other values. Functions and specialisation constants share them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from loomc.dialects import arith, bitwise, precision
from loomc.dialects.arith import Add, And, Eq, Le, Lt, Mul, Ne, Not, Or, Select, Shl, Shr, Sub
from loomc.frontends.spirv.binary import expect
from loomc.frontends.spirv.body import MOST_UNROLLED, SpirvBody
from loomc.frontends.typed.builtins import call
from loomc.frontends.typed.terms import Const, Term
from loomc.ir import BOOL, F32, U32, Array, Type, Value, Vector, scalar_of, with_scalar
from loomc.passes.support.relocation import copy

#: It takes the builder, the type of the result, and the operands.
Build = Callable[..., "Term | None"]


class _Row(NamedTuple):
    build: Build
    #: The kind that each value is seen as: one of the IR's, "n" for the first's own sign, or "?" for whatever it is.
    #: Literals follow the values. "*" stands for any number of values.
    kinds: str


ROWS: dict[str, _Row] = {}


def compute(b: SpirvBody, name: str, result: Type, operands: Sequence[int], find: Callable[[int], Value]) -> Value:
    """Build one of `ROWS`. `find` gives the value that has an id."""
    build, kinds = ROWS[name]
    kinds = "?" * len(operands) if kinds == "*" else kinds
    values = list(map(find, operands[: len(kinds)]))
    if "n" in kinds:
        kinds = kinds.replace("n", "i" if values[0].type.kind == "i" else "u")
    values = [each if kind == "?" else b.seen_as(each, kind) for each, kind in zip(values, kinds, strict=True)]
    made = build(b, result, *values, *operands[len(kinds) :])
    assert made is not None
    return b.fitted(made, result)


def define(names: str, kinds: str, build: Build) -> None:
    ROWS.update(dict.fromkeys(names.split(), _Row(build, kinds)))


def direct(names: str, kinds: str, op: type[arith.ArithOp], swapped: bool = False, negated: bool = False) -> None:
    def build(b: SpirvBody, result: Type, *args: Value) -> Value:
        expect(len(args) == op.arity)
        made = b.ir.op(op, *(args[::-1] if swapped else args))
        return b.ir.op(Not, made) if negated else made

    define(names, kinds, build)


def builtin(names: str, kinds: str, name: str) -> None:
    define(names, kinds, lambda b, result, *args: call(b, name, args))


for _name, _op in (("Add", Add), ("Sub", Sub), ("Mul", Mul)):
    direct(f"I{_name}", "nn", _op)
    direct(f"F{_name}", "ff", _op)
for _prefix, _kind in zip("SUF", "iuf", strict=True):
    direct(f"{_prefix}Div", _kind * 2, arith.Div)
    direct("UMod" if _kind == "u" else f"{_prefix}Rem", _kind * 2, arith.Rem)
    for _name, _op, _opposite in (("Than", Lt, Le), ("ThanEqual", Le, Lt)):
        for _side, _swapped in (("Less", False), ("Greater", True)):
            direct(f"{_prefix}{'Ord' * (_kind == 'f')}{_side}{_name}", _kind * 2, _op, _swapped)
            direct(f"FUnord{_side}{_name}", "ff", _opposite, not _swapped, negated=True)
for _name, _op in (("And", And), ("Or", Or), ("Xor", arith.Xor)):
    direct(f"Bitwise{_name}", "nn", _op)
for _name, _op in (("Equal", Eq), ("NotEqual", Ne)):
    direct(f"I{_name}", "nn", _op)
    direct(f"Logical{_name}", "bb", _op)
direct("FOrdEqual", "ff", Eq)
direct("FUnordNotEqual", "ff", Ne)
define("FOrdNotEqual", "ff", lambda b, result, x, y: b.op(Or, b.ir.op(Lt, x, y), b.op(Lt, y, x)))
define("FUnordEqual", "ff", lambda b, result, x, y: b.op(Not, ROWS["FOrdNotEqual"].build(b, result, x, y)))
direct("LogicalAnd", "bb", And)
direct("LogicalOr", "bb", Or)
direct("LogicalNot", "b", Not)
direct("Not", "n", Not)
direct("SNegate", "i", arith.Neg)
direct("FNegate", "f", arith.Neg)
direct("BitReverse", "n", arith.Reverse)
direct("QuantizeToF16", "f", precision.RoundF16)
builtin("Any", "b", "any")
builtin("All", "b", "all")
builtin("Dot", "ff", "dot")
builtin("Transpose", "?", "transpose")
define("Undef", "", lambda b, result: b.ir.zero(result))
define("Bitcast", "?", lambda b, result, x: b.ir.op(arith.Bitcast, x, to=result))
define("BitCount", "n", lambda b, result, x: b.cast(b.op(arith.Popcount, x), result.scalar))
define("IsInf", "f", lambda b, result, x: b.op(Eq, b.op(arith.Abs, x), math.inf))
define("FMod", "ff", lambda b, result, x, y: b.op(Sub, x, b.op(Mul, y, b.op(arith.Floor, b.ir.op(arith.Div, x, y)))))
define("VectorTimesScalar", "ff", lambda b, result, x, y: b.op(Mul, x, y))
define("OuterProduct", "ff", lambda b, result, x, y: b.columns([b.op(Mul, x, each) for each in b.parts(y)]))
define(
    "MatrixTimesScalar VectorTimesMatrix MatrixTimesVector MatrixTimesMatrix",
    "??",
    lambda b, result, x, y: b.binary("*", x, y),
)


def _shift(op: type[arith.ArithOp], b: SpirvBody, result: Type, x: Value, count: Value) -> Value:
    return b.ir.op(op, x, b.words(count))


def _field(op: type[arith.ArithOp], b: SpirvBody, result: Type, *args: Value) -> Term:
    expect(len(args) == op.arity)
    return b.op(op, *args[:-2], *map(b.position, args[-2:]))


def _convert(kind: str, b: SpirvBody, result: Type, x: Value) -> Value:
    return b.ir.op(arith.Convert, x, to=b.seen_as(b.ir.zero(result), kind).type)


define("ShiftLeftLogical", "n?", partial(_shift, Shl))
define("ShiftRightLogical", "u?", partial(_shift, Shr))
define("ShiftRightArithmetic", "i?", partial(_shift, Shr))
define("BitFieldInsert", "nn??", partial(_field, bitwise.InsertBits))
define("BitFieldSExtract", "i??", partial(_field, bitwise.ExtractBits))
define("BitFieldUExtract", "u??", partial(_field, bitwise.ExtractBits))
for _letter, _kind in zip("SUF", "iuf", strict=True):
    define(f"{_letter}Convert", _kind, partial(_convert, _kind))
for _letter, _kind in zip("SU", "iu", strict=True):
    define(f"ConvertFTo{_letter}", "f", partial(_convert, _kind))
    define(f"Convert{_letter}ToF", _kind, partial(_convert, "f"))


def _is_nan(b: SpirvBody, result: Type, x: Value) -> Term:
    """By its bits, since drivers fold the comparison of a value with itself."""
    bits = b.op(arith.Bitcast, b.cast(x, F32), to=with_scalar(x.type, U32))
    return b.op(Lt, 0x7F800000, b.op(And, bits, 0x7FFFFFFF))


def _modulo(b: SpirvBody, result: Type, x: Value, y: Value) -> Term:
    """The remainder that has the divisor's sign."""
    rest = b.ir.op(arith.Rem, x, y)
    differs = b.op(And, b.op(Ne, rest, 0), b.op(Lt, b.op(arith.Xor, rest, y), 0))
    return b.op(Select, differs, b.op(Add, rest, y), rest)


def pair(b: SpirvBody, result: Type, *parts: Term) -> Value:
    return b.ir.construct(result, [b.fitted(each, result.part(index)) for index, each in enumerate(parts)])


def _add_carry(b: SpirvBody, result: Type, x: Value, y: Value) -> Value:
    total = b.ir.op(Add, x, y)
    return pair(b, result, total, b.cast(b.op(Lt, total, x), scalar_of(x.type)))


def _multiply_extended(b: SpirvBody, result: Type, x: Value, y: Value) -> Value:
    """By halves, which need no wider integers of the device."""
    ir, half = b.ir, Const(U32, scalar_of(x.type).bits // 2)
    mask, words = (1 << half.value) - 1, [b.seen_as(each, "u") for each in (x, y)]
    (x0, x1), (y0, y1) = ((b.op(And, each, mask), b.op(Shr, each, half)) for each in words)
    first = b.op(Add, b.op(Mul, x1, y0), b.op(Shr, b.op(Mul, x0, y0), half))
    second = b.op(Add, b.op(Mul, x0, y1), b.op(And, first, mask))
    high = b.total([b.op(Mul, x1, y1), b.op(Shr, first, half), b.op(Shr, second, half)])
    for signed, other in zip((x, y), words[::-1], strict=True) if x.type.kind == "i" else ():
        high = b.op(Sub, high, ir.op(Select, ir.op(Lt, signed, 0), other, 0))
    return pair(b, result, ir.op(Mul, x, y), high)


def _integer_dot(op: type[arith.ArithOp], b: SpirvBody, result: Type, x: Value, y: Value, *packing: int) -> Term:
    scalar = scalar_of(result)
    if packing:
        return b.cast(b.ir.op(op, b.seen_as(x, "u"), b.seen_as(y, "u")), scalar)
    return b.dot(b.cast(x, scalar), b.cast(y, scalar))


define("IsNan", "f", _is_nan)
define("SMod", "ii", _modulo)
define("IAddCarry", "uu", _add_carry)
define("ISubBorrow", "uu", lambda b, to, x, y: pair(b, to, b.op(Sub, x, y), b.cast(b.op(Lt, x, y), x.type.scalar)))
define("UMulExtended", "uu", _multiply_extended)
define("SMulExtended", "ii", _multiply_extended)
define("SDot", "ii", partial(_integer_dot, bitwise.Dot4I8))
define("UDot", "uu", partial(_integer_dot, bitwise.Dot4U8))


def _select(b: SpirvBody, result: Type, condition: Value, x: Value, y: Value) -> Term:
    expect(x.type is y.type)
    if condition.type is BOOL and condition.constant is not None:
        return x if condition.constant else y
    return b.choose(condition, lambda: x, lambda: y) if result.is_aggregate else b.op(Select, condition, x, y)


def _construct(b: SpirvBody, result: Type, *parts: Value) -> Value:
    if isinstance(result, Vector):
        parts = tuple(
            [lane for each in parts for lane in (b.ir.parts(each) if each.type.kind != "-" else ()) or [each]]
        )
    expect(len(parts) == result.count and all(each.type is result.part(at) for at, each in enumerate(parts)))
    return b.ir.construct(result, parts)


def _extract(b: SpirvBody, result: Type, whole: Value, *path: int) -> Value:
    for index in path:
        expect(index < whole.type.count)
        whole = b.ir.extract(whole, index)
    return whole


def _insert(b: SpirvBody, result: Type, part: Value, whole: Value, *path: int) -> Value:
    ir = b.ir
    if not path:
        expect(part.type is whole.type)
        return part
    part = _insert(b, result, part, _extract(b, result, whole, path[0]), *path[1:])
    if isinstance(whole.type, Array) and whole.type.count > MOST_UNROLLED:
        ir.store(ir.access(variable := ir.var(whole), path[0]), part)
        return ir.load(variable)
    return ir.construct(whole.type, [part if at == path[0] else each for at, each in enumerate(ir.parts(whole))])


def _insert_lane(b: SpirvBody, result: Type, whole: Value, lane: Value, index: Value) -> Term:
    assert isinstance(whole.type, Vector)
    lanes = Const(with_scalar(whole.type, U32), tuple(range(whole.type.count)))
    return b.op(Select, b.op(Eq, lanes, b.position(index)), lane, whole)


def _shuffle(b: SpirvBody, result: Type, x: Value, y: Value, *chosen: int) -> Value:
    assert isinstance(x.type, Vector) and isinstance(y.type, Vector)
    places = [(each, at) for each in (x, y) for at in range(each.type.count)]
    # All ones stand for a lane that may be anything.
    return _construct(b, result, *[b.ir.extract(*places[0 if at == U32.highest else at]) for at in chosen])


def _copy_logical(b: SpirvBody, result: Type, x: Value) -> Value:
    if x.type is result:
        return x
    expect((x.type.leaves, x.type.mentions) == (result.leaves, result.mentions))
    copy(b.ir, target := b.ir.var(b.ir.zero(result)), b.ir.var(x))
    return b.ir.load(target)


define("Select", "b??", _select)
define("CompositeConstruct ConstantComposite SpecConstantComposite", "*", _construct)
define("CompositeExtract", "?", _extract)
define("CompositeInsert", "??", _insert)
define("VectorExtractDynamic", "??", lambda b, to, x, at: b.ir.pick(x, b.position(at)) if x.type.kind != "-" else None)
define("VectorInsertDynamic", "???", _insert_lane)
define("VectorShuffle", "??", _shuffle)
define("CopyObject", "?", lambda b, result, x: x)
define("CopyLogical", "?", _copy_logical)
