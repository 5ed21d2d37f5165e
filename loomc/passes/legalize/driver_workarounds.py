"""Rewrites the patterns of valid code that drivers get wrong."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import cast

from loomc.dialects import arith, loom
from loomc.dialects.builder import Builder
from loomc.ir import Op, Parameter, Value, constants
from loomc.ir.types import F32, I32, I64, U32, U64, Array, Type, Vector, scalar_of, with_scalar
from loomc.passes.legalize.hide_operands import hidden_zero
from loomc.passes.support.base import FunctionPass
from loomc.passes.support.folding import FoldingBuilder

_SIGN = 1 << 31
#: The ops that can come to `~x`, as the two of `-x - 1` do, and the longest chain of them that is followed.
_SPELLINGS = arith.Not, arith.Neg, arith.Xor, arith.Add, arith.Sub, arith.Mul
_STEPS = 4
#: A chain that inverts only these is taken for `~x` too, which does no harm.
_SAMPLES = 0, 1, 0x1234
_AFFECTED: tuple[type[Op], ...] = (arith.Lt, arith.Le, arith.Div, arith.Rem, arith.Convert, *_SPELLINGS)
_AFFECTED += (arith.PackHalves, loom.LoopOp, loom.AccessOp, loom.StoreOp)
#: The least f32 that rounds to an infinite f16.
_PAST_HALVES = 65520


@dataclass(frozen=True)
class DriverWorkaroundsPass(FunctionPass):
    """Each rewrite's docstring names a fault of NVIDIA's driver 580. They cost little, so every target has them.

    `keep_rolled` asks the driver to unroll no loop. Mesa 22's lavapipe miscounts the iterations of a loop that tests
    its induction variable after stepping it, and ends one at the length of an array that it indexes past.
    `infinities` is for SwiftShader, which packs them wrongly as f16.

    It needs bounds checked and arithmetic legalised. Results do not change.
    """

    name = "driver-workarounds"

    #: Avoid only the fault that CUDA's compiler shares.
    ptx: bool = False
    keep_rolled: bool = False
    infinities: bool = False

    def run(self, function: loom.FuncOp) -> None:
        b = FoldingBuilder(function)
        zero = cache(lambda type_: hidden_zero(b, type_))
        for op in function.body.find(*_AFFECTED):
            b.before(op)
            if isinstance(op, (arith.Lt, arith.Le)):
                _compare_as_signed(b, op)
            elif self.ptx:
                continue
            elif isinstance(op, loom.LoopOp):
                _carry_flags_as_words(b, op)
                if self.keep_rolled:
                    op.keep_rolled()
            elif isinstance(op, loom.AccessOp):
                _index_only_element(b, op)
            elif isinstance(op, loom.StoreOp):
                _store_whole_vector(b, op)
            elif isinstance(op, (arith.Div, arith.Rem)):
                _divide_by_lanes(b, op)
            elif isinstance(op, arith.Convert):
                _convert_by_words(b, op)
            elif isinstance(op, arith.PackHalves) and self.infinities:
                _pack_specials_by_bits(b, op)
            elif isinstance(op, _SPELLINGS):
                _hide_quotient(b, op, zero)
                _invert_a_copy(b, op, zero)


def _is_local(pointer: Value) -> bool:
    return loom.space_of(pointer) in ("function", "private")


def _repeats(loop: loom.LoopOp) -> list[Op]:
    """The ops that start its body again."""
    edges = [loop.blocks[1].terminator] if len(loop.blocks) == 2 else loom.back_edges(loop)
    return [edge for edge in edges if not isinstance(edge, loom.UnreachableOp)]


def _origins(values: Sequence[Value], loop: Op) -> Iterator[Value]:
    """What some values in a loop are, but for being handed on or stepped by a constant."""
    pending, seen = list(values), set[Value]()
    while pending:
        value = pending.pop()
        if value in seen:
            continue
        seen.add(value)
        source = _source(value)
        if value in loop.blocks[0].params or not _is_within(source, loop):
            yield value
        elif isinstance(source, (arith.Add, arith.Sub)) and source.args[1].constant is not None:
            pending.append(source.args[0])
        elif isinstance(source, loom.BranchOp):
            pending += [each.args[value.index] for each in loom.yields(source)]
        elif isinstance(source, loom.LoopOp):
            givers = [source, *_repeats(source)] if value in source.body.params else loom.back_edges(source)
            if value.op is not None:
                givers = [each for each in loom.loop_exits(source.body) if isinstance(each, loom.BreakOp)]
            pending += [each.args[value.index] for each in givers]


def _source(value: Value) -> Op:
    return value.block.parent_op() if isinstance(value, Parameter) else cast(Op, value.op)


def _is_within(op: Op, loop: Op) -> bool:
    return not isinstance(op, loom.FuncOp) and loop in (op, *loom.loops_around(op))


def _compare_as_signed(b: Builder, op: arith.ArithOp) -> None:
    """It counts a loop's iterations as if an unsigned induction variable were signed, which matters where that starts
    on the other side of 2^31 from its bound.
    """
    known = [each for each in op.args if each.constant is not None]
    if op.args[0].type is not U32 or len(known) != 1:
        return
    bound, variable = known[0].constant, op.args[op.args[0] is known[0]]
    for loop in loom.loops_around(op):
        firsts = zip(loop.blocks[0].params, loop.args, strict=True)
        starts = {param: first.constant for param, first in firsts if param.type is U32 and first.constant is not None}
        far = {param for param, start in starts.items() if (start ^ bound) & _SIGN}
        if far and not far.isdisjoint(_origins([variable], loop)):
            op.set_args([b.convert(b.op(arith.Xor, each, _SIGN), I32) for each in op.args])
            return


def _carry_flags_as_words(b: Builder, loop: loom.LoopOp) -> None:
    """Its compiler crashes on some bools that a loop carries, if the next value comes from before the loop."""
    edges = _repeats(loop)
    for index, param in enumerate(loop.body.params):
        origins = _origins([edge.args[index] for edge in edges], loop) if param.type.kind == "b" else ()
        if all(each.constant is not None or _is_within(_source(each), loop) for each in origins):
            continue
        type_ = with_scalar(param.type, U32)
        for edge in (loop, *edges):
            b.before(edge)
            word = b.op(arith.Select, edge.args[index], b.number(type_, 1), b.zero(type_))
            edge.set_args([*edge.args[:index], word, *edge.args[index + 1 :]])
        users = param.users()
        param.retype(type_)
        with b.inside(loop.body, loop.body.first):
            flag = b.op(arith.Ne, param, 0)
        for user in users:
            user.replace_arg(param, flag)


def _index_only_element(b: Builder, op: Op) -> None:
    """A local array of one element, which came from a uniform, reads as zero at an index that is not constant."""
    whole = loom.pointee_of(op.args[0])
    if isinstance(whole, Array) and whole.count == 1 and op.args[1].constant is None and _is_local(op.args[0]):
        op.set_args([op.args[0], b.zero(U32)])


def _store_whole_vector(b: Builder, op: Op) -> None:
    """A constant that is stored in one lane of a local table of constant vectors is seen by earlier loads too.

    The driver's own unrolling can make any index or value constant.
    """
    step, value = op.args[0].op, op.args[1]
    if not isinstance(step, loom.AccessOp) or not _is_local(step.result):
        return
    pointer, lane = step.args
    if isinstance(type_ := loom.pointee_of(pointer), Vector):
        lanes = enumerate(b.parts(b.load(pointer)))
        new = [b.op(arith.Select, b.op(arith.Eq, lane, at), value, old) for at, old in lanes]
        op.set_args([pointer, b.construct(type_, new)])


def _divide_by_lanes(b: Builder, op: arith.ArithOp) -> None:
    """A product with a vector of equal integers over a constant can be zero in its later lanes."""
    if op.result.type.count and op.result.type.kind != "f":
        pairs = zip(*map(b.parts, op.args), strict=True)
        op.replace_with(b.construct(op.result.type, [b.op(type(op), x, y) for x, y in pairs]))


def _convert_by_words(b: Builder, op: Op) -> None:
    """It takes the low word of `u64(x)` for `u32(x)`, which saturates. Each step here is exact."""
    x, wide = op.args[0], op.result.type
    if x.type.scalar is F32 and wide.scalar is U64:
        narrow = with_scalar(wide, U32)
        high = b.op(arith.Floor, b.op(arith.Mul, x, 2.0**-32))
        low = b.op(arith.Sub, x, b.op(arith.Mul, high, 2.0**32))
        high, low = (b.convert(b.convert(each, narrow), wide) for each in (high, low))
        op.replace_with(b.op(arith.Or, b.op(arith.Shl, high, b.number(narrow, 32)), low))


def _pack_specials_by_bits(b: Builder, op: Op) -> None:
    """SwiftShader makes a NaN of an infinity, and lets the bits of either spill into the other half of the word."""
    lanes, specials = [], []
    for at, x in enumerate(b.parts(op.args[0])):
        bits, fits = b.op(arith.Bitcast, x, to=U32), b.op(arith.Lt, b.op(arith.Abs, x), _PAST_HALVES)
        size = b.op(arith.Select, b.op(arith.Eq, x, x), b.number(U32, 0x7C00), 0x7E00)
        special = b.op(arith.Or, b.op(arith.Shr, b.op(arith.And, bits, _SIGN), 16), size)
        specials.append(b.op(arith.Shl, b.op(arith.Select, fits, 0, special), 16 * at))
        lanes.append(b.op(arith.Select, fits, x, 0))
    packed = b.op(arith.PackHalves, b.construct(op.args[0].type, lanes))
    op.replace_with(b.reduce(arith.Or, [packed, *specials]))


def _hide_quotient(b: Builder, op: Op, zero: Callable[[Type], Value]) -> None:
    """It makes a remainder of `x - x / k * k` on i64, and in a difference of two of those may confuse them."""
    quotient, k = op.args[0], op.args[-1]
    is_product = isinstance(op, arith.Mul) and k.type.scalar is I64 and k.constant is not None
    if is_product and isinstance(quotient.op, arith.Div):
        op.set_args([b.op(arith.Xor, quotient, zero(k.type)), k])


def _invert_a_copy(b: Builder, op: Op, zero: Callable[[Type], Value]) -> None:
    """Where a branch has shown that `x` is a constant, it takes that constant for `~x`.

    It makes `~x` of the other spellings too, so the operand is hidden from it behind a zero that it cannot know.
    """
    type_ = op.result.type
    if type_.kind in "iu" and any(_inverts(op.result, lane) for lane in range(type_.count or 1)):
        op.set_args([each if each.constant is not None else b.op(arith.Xor, each, zero(type_)) for each in op.args])


def _inverts(value: Value, lane: int) -> bool:
    """Whether a lane of an integer is `~x` for some `x`, to judge by a few samples of `x`."""
    steps: list[tuple[arith.ArithOp, Value]] = []
    while len(steps) < _STEPS and isinstance(op := value.op, (*_SPELLINGS, arith.Convert)):
        unknown = [each for each in op.args if each.constant is None]
        if len(unknown) != 1 or unknown[0].type.kind not in "iu":
            break
        value = unknown[0]
        steps.insert(0, (op, value))
        if all(_follow(steps, x, lane) == constants.fit(scalar_of(steps[-1][0].result.type), ~x) for x in _SAMPLES):
            return True
    return False


def _follow(steps: Sequence[tuple[arith.ArithOp, Value]], number: int, lane: int) -> object:
    """What a chain of ops, each with its one operand that is not constant, makes of a number in a lane."""
    found: object = constants.fit(scalar_of(steps[0][1].type), number)
    for op, x in steps:
        args = [found if each is x else each.constant[lane] if each.type.count else each.constant for each in op.args]
        found = arith.evaluate(type(op), scalar_of(op.result.type), [scalar_of(each.type) for each in op.args], args)
    return found
