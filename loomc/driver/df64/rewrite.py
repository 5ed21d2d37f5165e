"""Rewrites a function's ops on f64 to work on pairs, mostly as calls of `pairs.wgsl`."""

from __future__ import annotations

from collections.abc import Sequence

from loomc.diagnostics import CompileError
from loomc.dialects import arith, constants, loom, types
from loomc.dialects.builder import Builder
from loomc.dialects.core import Op, Value, types_of
from loomc.dialects.types import F32, F64, U32, Pointer, Scalar, Type, scalar_of
from loomc.driver.df64.shapes import PAIR, WORDS, is_f64_vector, lowered, lowered_constant, pair_of
from loomc.driver.library import Library

_MOVES = ("broadcast", "shuffle", "quad")


def rewrite(function: loom.FuncOp, library: Library, declared: dict[Value, Type]) -> None:
    """`declared` has the types that the globals had."""
    ops = function.body.everything()
    before = [(op, [declared.get(each, each.type) for each in op.args], types_of(op.outputs)) for op in ops]
    for op in ops:
        if isinstance(op, loom.ConstantOp):
            op.data = op.result.constant = lowered_constant(op.result.type, op.data)
        for value in (*op.outputs, *(param for block in op.blocks for param in block.params)):
            value.retype(lowered(value.type))
    rewriter = _Rewriter(function, library)
    for op, given, results in before:
        if any(lowered(each) is not each for each in (*given, *results)):
            rewriter.before(op)
            rewriter.rewrite(op, given, results)


def _eight_bytes_of(scalar: Scalar) -> Type:
    return scalar if scalar.size == WORDS.size else types.vector(scalar, WORDS.size // scalar.size)


class _Rewriter(Builder):
    """Every value has its new type already. The types that are passed around are the old ones."""

    def __init__(self, function: loom.FuncOp, library: Library) -> None:
        super().__init__(function)
        self._library = library

    def call(self, name: str, args: Sequence[Value], result: Type = PAIR) -> Value:
        return self._library.call(self, f"df64_{name}", args, result)

    def split(self, value: Value, shape: Type) -> list[Value]:
        return self.parts(self.extract(value, 0) if is_f64_vector(shape) else value) if shape.count else [value]

    def join(self, parts: Sequence[Value], shape: Type) -> Value:
        made = lowered(shape)
        if is_f64_vector(shape):
            parts = [self.construct(made.part(0), parts)]
        return self.construct(made, parts) if shape.count else parts[0]

    def rewrite(self, op: Op, given: Sequence[Type], results: Sequence[Type]) -> None:
        base = given[0] if given and isinstance(given[0], Pointer) else None
        shared = base is not None and base.space in types.HOST_SPACES
        if isinstance(op, loom.ConstructOp) and is_f64_vector(results[0]):
            op.replace_with(self.join(op.args, results[0]))
        elif isinstance(op, loom.ExtractOp) and is_f64_vector(given[0]):
            op.set_args([self.extract(op.args[0], 0)])
        elif isinstance(op, loom.AccessOp) and base and is_f64_vector(base.pointee):
            op.set_args([self.access(op.args[0], 0), op.args[1]])
        elif isinstance(op, loom.LoadOp) and shared:
            lanes = [self.call("decode", [self.load(place)]) for place in self.places(op.args[0], results[0])]
            op.replace_with(self.join(lanes, results[0]))
        elif isinstance(op, loom.StoreOp) and shared:
            for place, words in zip(
                self.places(op.args[0], given[1]), self.to_words(op.args[1], given[1]), strict=True
            ):
                self.store(place, words)
            op.remove()
        elif isinstance(op, arith.Bitcast):
            op.replace_with(self.from_words(self.to_words(op.args[0], given[0]), results[0]))
        elif isinstance(op, arith.ArithOp):
            rows = zip(*map(self.split, op.args, given), strict=True)
            source, target = scalar_of(given[0]), scalar_of(results[0])
            if isinstance(op, arith.Convert):
                lanes = [self.converted(row[0], source, target) for row in rows]
            else:
                lanes = [self.call(op.short, row, lowered(target)) for row in rows]
            op.replace_with(self.join(lanes, results[0]))
        elif isinstance(op, loom.SubgroupOp) and op.data[0].startswith(_MOVES):
            lanes = self.split(op.args[0], given[0])
            moved = [self.add(loom.SubgroupOp, (lane, *op.args[1:]), (PAIR,), op.data).result for lane in lanes]
            op.replace_with(self.join(moved, results[0]))
        elif isinstance(op, (loom.SubgroupOp, loom.AtomicOp)):
            what = "an atomic operation" if isinstance(op, loom.AtomicOp) else "subgroup arithmetic"
            raise CompileError(f"{what} on f64 cannot run on pairs of f32", op.span, "it needs a device with f64")

    def places(self, pointer: Value, shape: Type) -> list[Value]:
        """Where each double is. Copies have been split, so the host's memory moves only numbers and vectors."""
        return [self.access(self.access(pointer, 0), lane) for lane in range(shape.count)] or [pointer]

    def reinterpret(self, value: Value, shape: Type) -> Value:
        return value if value.type is shape else self.op(arith.Bitcast, value, to=shape)

    def to_words(self, value: Value, shape: Type) -> list[Value]:
        """Each 8 bytes of a number or a vector."""
        lanes, scalar = self.split(value, shape), scalar_of(shape)
        if scalar is F64:
            return [self.call("encode", [lane], WORDS) for lane in lanes]
        piece = _eight_bytes_of(scalar)
        count = piece.count or 1
        pieces = [self.join(lanes[at : at + count], piece) for at in range(0, len(lanes), count)]
        return [self.reinterpret(each, WORDS) for each in pieces]

    def from_words(self, words: Sequence[Value], shape: Type) -> Value:
        scalar = scalar_of(shape)
        if scalar is F64:
            return self.join([self.call("decode", [each]) for each in words], shape)
        piece = _eight_bytes_of(scalar)
        return self.join([lane for each in words for lane in self.split(self.reinterpret(each, piece), piece)], shape)

    def converted(self, lane: Value, source: Scalar, target: Scalar) -> Value:
        if source is target:
            return lane
        if source.kind in "iu":
            return self.call(f"from_{source}", [self.reinterpret(lane, WORDS) if source.bits == 64 else lane])
        if target is F64:
            return self.construct(PAIR, [self.convert(lane, F32), self.zero(F32)])
        if target.kind in "fb":
            return self.convert(self.extract(lane, 0), target)
        ends = [float(constants.convert(F64, target, end)) for end in (-1e30, 1e30)]
        words = self.call("to_words", [lane, *(self.constant(PAIR, pair_of(end)) for end in ends)], WORDS)
        return self.reinterpret(words if target.bits == 64 else self.pure(loom.ExtractOp, (words,), U32, 0), target)
