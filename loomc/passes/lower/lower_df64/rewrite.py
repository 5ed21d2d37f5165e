"""Rewrites a function's ops on f64 to work on words and on pairs, mostly as calls of `words.wgsl` and `pairs.wgsl`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

from loomc.dialects import arith, loom
from loomc.dialects.builder import Builder
from loomc.ir import BOOL, F16, F32, F64, U32, Op, Parameter, Pointer, Scalar, Type, Value, constants, scalar_of, types
from loomc.passes.lower.lower_df64.computed import computed, is_arithmetic
from loomc.passes.lower.lower_df64.representation import PAIR, WORDS, is_f64_vector, lowered, lowered_constant
from loomc.passes.support import relocation
from loomc.passes.support.library import Library
from loomc.support.diagnostics import CompileError

_MOVES = ("broadcast", "shuffle", "quad")


def _eight_bytes_of(scalar: Scalar) -> Type:
    return scalar if scalar.size == WORDS.size else types.vector(scalar, WORDS.size // scalar.size)


class Rewriter(Builder):
    """A double is in one of two forms, `WORDS` and `PAIR`. The values and types that are passed around are old ones."""

    def __init__(self, function: loom.FuncOp, library: Library, declared: dict[Value, Type]) -> None:
        """`declared` has the types that the globals had."""
        self._ops, self._library, self._pairs = function.body.walk(), library, computed(function)
        self._arithmetic = set(filter(is_arithmetic, self._ops))
        #: The old type of each value that holds doubles, and the old value of each such constant.
        self._declared = {value: type_ for value, type_ in declared.items() if value.type is not type_}
        self._numbers: dict[Value, Any] = {}
        #: What stands for the result of each op that has been replaced.
        self._new: dict[Value, Value] = {}
        self._converted: dict[Value, list[Value]] = {}
        for op in self._ops:
            for value in op.defined_values():
                if lowered(type_ := value.type) is not type_:
                    self._declared[value] = type_
                    value.retype(lowered(type_, self.form(value)))
                    if isinstance(op, loom.ConstantOp):
                        self._numbers[value] = op.value
                        op.value = value.constant = lowered_constant(type_, op.value, self.form(value))
        super().__init__(function)

    def run(self) -> None:
        for op in self._ops:
            self.before(op)
            if any(each in self._declared for each in (*op.args, *op.outputs)):
                self.rewrite(op)
            elif any(each in self._new for each in op.args):
                op.set_args([self._new.get(each, each) for each in op.args])
        for value in reversed(self._new):
            if value.op:
                value.op.remove()

    def form(self, value: Value) -> Type:
        return PAIR if value in self._pairs else WORDS

    def old(self, value: Value) -> Type:
        return self._declared.get(value, value.type)

    def call(self, form: Type, name: str, args: Sequence[Value], result: Type | None = None) -> Value:
        return self._library.call(self, f"{'df64' if form is PAIR else 'words'}_{name}", args, result or form)

    def split(self, value: Value, type_: Type) -> list[Value]:
        return self.parts(self.extract(value, 0) if is_f64_vector(type_) else value) if type_.count else [value]

    def join(self, parts: Sequence[Value], type_: Type) -> Value:
        if not is_f64_vector(type_):
            return self.construct(type_, parts) if type_.count else parts[0]
        made = lowered(type_, parts[0].type)
        return self.construct(made, [self.construct(made.part(0), parts)])

    def lanes(self, value: Value, form: Type) -> list[Value]:
        """The new lanes of a scalar or a vector. A double changes its form once, where it is made."""
        type_, new = self.old(value), self._new.get(value, value)
        if type_.scalar is not F64 or self.form(value) is form:
            return self.split(new, type_)
        if value in self._numbers:
            numbers = constants.lanes(self._numbers[value])
            return [self.constant(form, lowered_constant(F64, each, form)) for each in numbers]
        if value not in self._converted:
            block = value.block if isinstance(value, Parameter) else cast(Op, value.op).block
            with self.inside(block, value.op.following if value.op else block.first):
                name = "decode" if form is PAIR else "encode"
                self._converted[value] = [self.call(PAIR, name, [each], form) for each in self.split(new, type_)]
        return self._converted[value]

    def given(self, value: Value, form: Type) -> Value:
        """The new value, with any doubles in one form."""
        if value not in self._declared or self.form(value) is form:
            return self._new.get(value, value)
        return self.join(self.lanes(value, form), self.old(value))

    def rewrite(self, op: Op) -> None:
        given = self.old(op.args[0]) if op.args else None
        result, form = (self.old(op.result), self.form(op.result)) if op.outputs else (BOOL, WORDS)
        if isinstance(op, loom.ConstructOp) and is_f64_vector(result):
            self._new[op.result] = self.join([self.given(each, form) for each in op.args], result)
        elif isinstance(op, loom.ExtractOp) and given and is_f64_vector(given):
            self._new[op.result] = self.lanes(op.args[0], form)[op.index]
        elif isinstance(op, loom.LoadOp):
            self._new[op.result] = relocation.load(self, op.args[0], op.result.type)
        elif isinstance(op, loom.StoreOp):
            relocation.store(self, op.args[0], self.given(op.args[1], WORDS))
            op.remove()
        elif isinstance(op, arith.Bitcast):
            self._new[op.result] = self.from_words(self.to_words(op.args[0]), result)
        elif isinstance(op, arith.ArithOp):
            self._new[op.result] = self.join(self.lanewise(op), result)
        elif isinstance(op, loom.AtomicOp) and self.old((op.outputs or op.args[1:])[0]) is F64:
            raise CompileError("an atomic on f64 cannot run on pairs of f32", op.span, "it needs a device with f64")
        elif isinstance(op, loom.SubgroupOp):
            if not op.operation.startswith(_MOVES):
                problem = "subgroup arithmetic on f64 cannot run on pairs of f32"
                raise CompileError(problem, op.span, "it needs a device with f64")
            rest = [self.given(each, WORDS) for each in op.args[1:]]
            lanes = self.lanes(op.args[0], WORDS)
            moved = [self.add(loom.SubgroupOp, (lane, *rest), (WORDS,), op.props).result for lane in lanes]
            self._new[op.result] = self.join(moved, result)
        else:
            forms = [*map(self.form, op.targets())] if isinstance(op, loom.JumpOp) else [WORDS] * len(op.args)
            args = [*map(self.given, op.args, forms)]
            if isinstance(op, loom.AccessOp) and isinstance(given, Pointer) and is_f64_vector(given.pointee):
                args[0] = self.access(args[0], 0)
            op.set_args(args)

    def lanewise(self, op: arith.ArithOp) -> list[Value]:
        source, target = scalar_of(self.old(op.args[0])), scalar_of(self.old(op.result))
        if target is F64 or op in self._arithmetic:
            form = PAIR if op in self._arithmetic else self.form(op.result)
        else:
            form = PAIR if self._pairs.issuperset(op.args) else WORDS
        rows = zip(*(self.lanes(each, form) for each in op.args), strict=True)
        if isinstance(op, arith.Convert):
            return [self.converted(row[0], source, target, form) for row in rows]
        return [self.call(form, op.short, row, lowered(target, form)) for row in rows]

    def reinterpret(self, value: Value, type_: Type) -> Value:
        return value if value.type is type_ else self.op(arith.Bitcast, value, to=type_)

    def to_words(self, value: Value) -> list[Value]:
        """Each 8 bytes of a number or a vector."""
        lanes, scalar = self.lanes(value, WORDS), scalar_of(self.old(value))
        if scalar is F64:
            return lanes
        piece = _eight_bytes_of(scalar)
        count = piece.count or 1
        pieces = [self.join(lanes[at : at + count], piece) for at in range(0, len(lanes), count)]
        return [self.reinterpret(each, WORDS) for each in pieces]

    def from_words(self, words: Sequence[Value], type_: Type) -> Value:
        scalar = scalar_of(type_)
        if scalar is F64:
            return self.join(words, type_)
        piece = _eight_bytes_of(scalar)
        return self.join([lane for each in words for lane in self.split(self.reinterpret(each, piece), piece)], type_)

    def converted(self, lane: Value, source: Scalar, target: Scalar, form: Type) -> Value:
        if source is target:
            return lane
        if source.kind in "iu":
            return self.call(form, f"from_{source}", [self.reinterpret(lane, WORDS) if source.bits == 64 else lane])
        if target is F64:
            single = self.convert(lane, F32)
            if form is PAIR:
                return self.construct(PAIR, [single, self.zero(F32)])
            return self.call(form, "from_f32", [single])
        if target.kind in "fb":
            if form is PAIR:
                return self.convert(self.extract(lane, 0), target)
            if target is BOOL:
                return self.call(form, "ne", [lane, self.zero(WORDS)], BOOL)
            return self.convert(self.call(form, "to_f32", [lane, self.constant(BOOL, target is F16)], F32), target)
        ends = [lowered_constant(F64, float(end), form) for end in constants.convertible_range(F64, target)]
        words = self.call(form, "to_integer", [lane, *(self.constant(form, end) for end in ends)], WORDS)
        return self.reinterpret(words if target.bits == 64 else self.pure(loom.ExtractOp, (words,), U32, (0,)), target)
