"""Retypes the host's memory as 32-bit words, and computes the address of each access."""

from __future__ import annotations

from collections.abc import Callable

from loomc.dialects import arith, loom
from loomc.dialects.arith import Add, And, Bitcast, Or, Shl, Shr
from loomc.dialects.builder import Builder
from loomc.ir import ModuleOp, Op, Value, top_level
from loomc.ir.types import F16, U8, U16, U32, Pointer, Scalar, Sequential, Type, array, round_up, scalar_of, vector
from loomc.passes.support.folding import FoldingBuilder
from loomc.passes.support.interface import add_immediate
from loomc.support.diagnostics import CompileError

_HALVES, _WORDS, _ROW = vector(F16, 2), vector(U32, 2), vector(U32, 4)
#: The type for the bits of a scalar of each size.
_BITS = {1: U8, 2: U16}


def flatten(module: ModuleOp, chosen: Callable[[Value], bool]) -> None:
    """Each chosen global becomes an array of u32, or if it is a uniform, of rows of four."""
    flat: dict[Value, Value] = {}
    for variable in top_level(module).contents():
        if isinstance(variable, loom.GlobalOp) and chosen(variable.result):
            held = loom.pointer_type(variable.result)
            unit = _ROW if held.space == "uniform" else U32
            count = round_up(held.pointee.size, unit.size) // unit.size if held.pointee.sized else 0
            replacement = loom.GlobalOp((), (held.to(array(unit, count)),), variable.props, (), variable.span)
            variable.block.insert(replacement, variable)
            flat[variable.result] = replacement.result
    for function in loom.functions(module) if flat else ():
        b, steps = FoldingBuilder(function), []
        for op in function.body.walk():
            if op.args and isinstance(op.args[0].type, Pointer) and (root := loom.root_of(op.args[0])) in flat:
                if isinstance(op, loom.AccessOp):
                    steps.append(op)
                else:
                    b.before(op)
                    _rewrite(b, op, flat[root], byte_offset(b, op.args[0]))
        for step in steps:
            step.remove()
    for old, new in flat.items():
        loom.global_of(old).replace_with(new)


def byte_offset(b: Builder, pointer: Value) -> Value:
    """How far into its variable a pointer points."""
    offset = b.zero(U32)
    for step in loom.path_of(pointer):
        whole, index = loom.pointee_of(step.args[0]), step.args[1]
        part = b.op(arith.Mul, index, whole.stride) if isinstance(whole, Sequential) else whole.offset(index.constant)
        offset = b.op(Add, offset, part)
    return offset


def pass_size(b: Builder, buffer: Value) -> None:
    """Have the host pad a buffer to whole words and pass its true size, which then gives its length."""
    variable = loom.global_of(buffer)
    size = add_immediate(b, f"bytes_{variable.group}_{variable.binding}")
    for op in b.function.body.find(loom.LengthOp):
        if loom.root_of(op.args[0]) is buffer:
            b.before(op)
            op.replace_with(length_within(b, op.args[0], size))


def length_within(b: Builder, pointer: Value, size: Value) -> Value:
    """That of the runtime-sized array that a pointer points to, in a buffer of `size` bytes."""
    held, start = loom.pointee_of(pointer), byte_offset(b, pointer)
    assert isinstance(held, Sequential)
    return b.op(arith.Div, b.op(arith.Sub, b.op(arith.Max, size, start), start), held.stride)


def _word(b: Builder, words: Value, offset: Value) -> Value:
    """A pointer to the word that holds a byte."""
    if loom.space_of(words) == "uniform":
        return b.access(b.access(words, b.op(Shr, offset, 4)), b.op(And, b.op(Shr, offset, 2), 3))
    return b.access(words, b.op(Shr, offset, 2))


def _rewrite(b: Builder, op: Op, words: Value, offset: Value) -> None:
    held = loom.pointee_of(op.args[0])
    if isinstance(op, loom.LoadOp):
        scalar = scalar_of(held)
        lanes = [_load(b, words, b.op(Add, offset, i * scalar.size), scalar) for i in range(held.count or 1)]
        op.replace_with(b.construct(held, lanes) if held.count else lanes[0])
    elif isinstance(op, loom.StoreOp):
        _store(b, words, offset, held, b.parts(op.args[1]) or [op.args[1]])
        op.remove()
    elif isinstance(op, loom.LengthOp):
        op.replace_with(length_within(b, op.args[0], b.op(Shl, b.pure(loom.LengthOp, (words,), U32), 2)))
    elif (op.outputs or op.args[1:])[0].type is U32:
        op.set_args([_word(b, words, offset), *op.args[1:]])
    else:
        problem = "without 8- and 16-bit storage, a buffer that holds such numbers can have atomics on u32 only"
        raise CompileError(problem, op.span, "move the others to a buffer of their own")


def _load(b: Builder, words: Value, offset: Value, scalar: Scalar) -> Value:
    bits = b.load(_word(b, words, offset))
    if scalar is F16:
        return b.pick(b.op(Bitcast, bits, to=_HALVES), b.op(And, b.op(Shr, offset, 1), 1))
    if scalar.size < 4:
        bits = b.convert(b.op(Shr, bits, _shift(b, offset)), _BITS[scalar.size])
    elif scalar.size == 8:
        bits = b.construct(_WORDS, [bits, b.load(_word(b, words, b.op(Add, offset, 4)))])
    return b.op(Bitcast, bits, to=scalar)


def _store(b: Builder, words: Value, offset: Value, type_: Type, lanes: list[Value]) -> None:
    scalar = scalar_of(type_)
    if scalar.size < 4:
        fields = [b.convert(b.op(Bitcast, lane, to=_BITS[scalar.size]), U32) for lane in lanes]
        fields, count = [b.op(Shl, each, at * scalar.bits % 32) for at, each in enumerate(fields)], 4 // scalar.size
        whole = [b.reduce(Or, fields[at : at + count]) for at in range(0, len(fields), count)]
        if rest := type_.size % 4:
            _store_bytes(b, words, b.op(Add, offset, type_.size - rest), whole.pop(), rest)
    elif scalar.size == 8:
        whole = [word for lane in lanes for word in b.parts(b.op(Bitcast, lane, to=_WORDS))]
    else:
        whole = [b.op(Bitcast, lane, to=U32) for lane in lanes]
    for index, word in enumerate(whole):
        b.store(_word(b, words, b.op(Add, offset, 4 * index)), word)


def _shift(b: Builder, offset: Value) -> Value:
    """Where a byte starts in its word."""
    return b.op(Shl, b.op(And, offset, 3), 3)


def _store_bytes(b: Builder, words: Value, offset: Value, bits: Value, count: int) -> None:
    """Another invocation may be storing the word's other bytes. No bit takes a value between its old and its new."""
    place, shift = _word(b, words, offset), _shift(b, offset)
    others, shifted = b.op(arith.Not, b.op(Shl, (1 << 8 * count) - 1, shift)), b.op(Shl, bits, shift)
    b.atomic("and", place, b.op(Or, others, shifted))
    b.atomic("or", place, shifted)
