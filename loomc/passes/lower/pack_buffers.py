"""Compiles a kernel's arrays of f32 for buffers that hold narrower numbers."""

from __future__ import annotations

from dataclasses import dataclass

from loomc.dialects import arith, loom, precision
from loomc.dialects.arith import And, Bitcast, Lt, Or, Select, Shl, Shr
from loomc.dialects.builder import Builder
from loomc.ir import F32, I32, U32, Op, Value, array, vector
from loomc.passes.support.base import FunctionPass
from loomc.passes.support.interface import add_global
from loomc.support.diagnostics import CompileError

#: The bits of a number in each format.
BITS = {"f16": 16, "bf16": 16, "int8": 8, "int4": 4, "ternary": 2, "binary": 1}
_SUPPORTED = (loom.AccessOp, loom.LengthOp, loom.LoadOp, loom.StoreOp)


@dataclass(frozen=True)
class PackBuffersPass(FunctionPass):
    """Retypes the `array<f32>` at each of `bindings` of group 0 as words that hold numbers of `format`, the first in
    the lowest bits. The kernel still computes in f32, and a length counts numbers. `kernel` may name the only one to
    change.

        %x = load(access(%a, %i))   becomes   %w = load(access(%words, %i >> 2))
                                              %x = convert(the signed byte %i & 3 of %w)

    A store rounds to nearest even, where integers saturate and NaN becomes 0, and binary keeps only whether a number is
    below 0. It is two atomics, which leave the word's other numbers to other invocations.

    It needs calls inlined, and comes before `lower-precision`. Results change by the rounding of what is stored.
    """

    name = "pack-buffers"
    kernel: str = ""
    format: str = "f16"
    bindings: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        if self.format not in BITS:
            raise ValueError(f"there is no format '{self.format}'")

    def run(self, function: loom.FuncOp) -> None:
        if function.is_kernel and self.kernel in ("", function.symbol):
            for buffer in function.args:
                variable = loom.global_of(buffer)
                if variable.group == 0 and variable.binding in self.bindings:
                    self._pack(Builder(function), buffer)

    def _pack(self, b: Builder, buffer: Value) -> None:
        kernel, variable, held = b.function, loom.global_of(buffer), loom.pointer_type(buffer)
        users = [op for op in kernel.body.walk() if any(loom.root_of(each) is buffer for each in op.args)]
        for op in users:
            if held.pointee is not array(F32, 0) or not isinstance(op, _SUPPORTED):
                problem = f"'{variable.symbol}' holds {self.format}, so its numbers can only be loaded and stored"
                raise CompileError(problem, op.span, "declare it as u32, and unpack the words")
        # Other kernels of the module keep the old global.
        words = add_global(kernel, held.to(array(U32, 0)), variable.props)
        kernel.set_args([words if each is buffer else each for each in kernel.args])
        is_written = any(isinstance(op, loom.StoreOp) for op in users)
        for op in users:
            b.before(op)
            if isinstance(op, loom.LengthOp):
                op.replace_with(self._length(b, words))
            elif not isinstance(op, loom.AccessOp):
                self._access(b, op, words, is_written)
        for op in users:
            if isinstance(op, loom.AccessOp):
                op.remove()
        if buffer.first_use is None:
            variable.remove()

    def _length(self, b: Builder, words: Value) -> Value:
        return b.op(arith.Mul, b.pure(loom.LengthOp, (words,), U32), 32 // BITS[self.format])

    def _access(self, b: Builder, op: Op, words: Value, is_written: bool) -> None:
        (step,), bits = loom.path_of(op.args[0]), BITS[self.format]
        index, per_word = step.args[1], 32 // bits
        place = b.access(words, b.op(Shr, index, per_word.bit_length() - 1), step.inbounds)
        shift = b.op(arith.Mul, b.op(And, index, per_word - 1), bits)
        if isinstance(op, loom.StoreOp):
            code = b.op(Shl, _encode(b, self.format, op.args[1]), shift)
            b.atomic("and", place, b.op(Or, b.op(arith.Not, b.op(Shl, (1 << bits) - 1, shift)), code))
            b.atomic("or", place, code)
            op.remove()
            return
        # Another invocation may be storing a number of the same word.
        word = b.atomic("load", place).result if is_written else b.load(place)
        number = _decode(b, self.format, b.op(Shr, word, shift))
        if self.format == "binary" and not step.inbounds:
            # A load out of bounds gives 0, and a clear bit is 1.
            number = b.op(Select, b.op(Lt, index, self._length(b, words)), number, 0.0)
        op.replace_with(number)


def _decode(b: Builder, format_: str, code: Value) -> Value:
    """The number in the lowest bits of a word."""
    if format_ == "f16":
        return b.extract(b.op(arith.UnpackHalves, code), 0)
    if format_ == "bf16":
        return b.op(Bitcast, b.op(Shl, code, 16), to=F32)
    if format_ == "ternary":
        # The sign of a zero is ignored.
        code = b.op(And, code, b.op(Or, b.op(Shl, code, 1), 1))
    unused = 32 - BITS[format_]
    signed = b.op(Shr, b.convert(b.op(Shl, code, unused), I32), b.number(U32, unused))
    return b.convert(b.op(Or, signed, 1) if format_ == "binary" else signed, F32)


def _encode(b: Builder, format_: str, number: Value) -> Value:
    """The bits of the nearest number of a format, with zeros above them."""
    if format_ == "f16":
        return b.op(arith.PackHalves, b.construct(vector(F32, 2), [b.op(precision.RoundF16, number), b.zero(F32)]))
    if format_ == "bf16":
        return b.op(precision.PackBf16, b.construct(vector(F32, 2), [number, b.zero(F32)]))
    # This is tested on the bits, since drivers may assume that floats are never NaN.
    is_nan = b.op(Lt, 0x7F800000, b.op(And, b.op(Bitcast, number, to=U32), 0x7FFFFFFF))
    bits = BITS[format_]
    if format_ == "binary":
        code = b.convert(b.op(Lt, number, 0.0), U32)
    else:
        highest = (1 << bits - 1) - 1
        lowest = -1 if format_ == "ternary" else -highest - 1
        nearest = b.op(arith.Round, b.op(arith.Min, b.op(arith.Max, number, float(lowest)), float(highest)))
        code = b.op(And, b.convert(b.convert(nearest, I32), U32), (1 << bits) - 1)
    return b.op(Select, is_nan, b.zero(U32), code)
