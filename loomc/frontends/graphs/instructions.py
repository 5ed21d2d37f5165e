"""The instructions that a graph can hold: their operands, their result and the IR that they become."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from loomc.dialects import arith, loom
from loomc.frontends.typed.body import Body
from loomc.ir import Value
from loomc.ir.types import BOOL, F32, U32, U64, Field, Scalar, array, pointer, struct
from loomc.support.diagnostics import CompileError, Span

#: In a signature: f is f32, u is u32, U is u64, b is bool, and k a number that is fixed at compile time.
TYPES = {"f": F32, "u": U32, "U": U64, "b": BOOL}


class Resources:
    """What an instruction reaches outside the graph. Each is declared when it is first asked for."""

    #: Binding 0's element at the global id, as it was when the kernel started.
    first_input: Value

    def __init__(self, body: Body, span: Span | None, output: int, words: set[int], scalars: int, shared: int) -> None:
        """`words` has the bindings that anything sees as u32. They are declared so, and their floats are bitcast."""
        self.ir, self.output, self._words, self._shared_size = body.ir, output, words, shared
        self._declare = partial(body.program.variable, span=span)
        self._buffers: dict[int, Value] = {}
        self._shared: Value | None = None
        self._constants: list[Value] = []
        if fields := [Field(f"p{index}", F32) for index in range(scalars)]:
            self._constants.append(self._declare("constants", pointer("immediate", struct("Constants", fields), False)))

    def interface(self) -> list[Value]:
        return [self._buffers[binding] for binding in sorted(self._buffers)] + self._constants

    def buffer(self, binding: int) -> Value:
        if binding not in self._buffers:
            held = pointer("storage", array(U32 if binding in self._words else F32))
            name = "output" if binding == self.output else f"input{binding}"
            self._buffers[binding] = self._declare(name, held, group=0, binding=binding, untyped=True)
        return self._buffers[binding]

    def push_constant(self, index: int) -> Value:
        return self.ir.load(self.ir.access(self._constants[0], index))

    def shared(self) -> Value:
        if not self._shared_size:
            note = "set ir_shared_size to its number of floats"
            raise CompileError("this kernel has no shared memory", self.ir.span, note)
        self._shared = self._shared or self._declare("shared", pointer("workgroup", array(F32, self._shared_size)))
        return self._shared

    def global_id(self) -> Value:
        return self.ir.extract(self.ir.builtin("global_invocation_id"), 0)

    def load(self, binding: int, index: Value, as_type: Scalar) -> Value:
        return self._view(self.ir.load(self.ir.access(self.buffer(binding), index)), as_type)

    def store(self, binding: int, index: Value, value: Value) -> None:
        address = self.ir.access(self.buffer(binding), index)
        self.ir.store(address, self._view(value, loom.pointee_of(address)))

    def atomic(self, operation: str, binding: int, index: Value, *values: Value) -> Value | None:
        address = self.ir.access(self.buffer(binding), index)
        op = self.ir.atomic(operation, address, *values, ordering="ordered")
        return op.result if op.outputs else None

    def _view(self, value: Value, as_type: Any) -> Value:
        return value if value.type is as_type else self.ir.op(arith.Bitcast, value, to=as_type)


class Kind(NamedTuple):
    params: str
    result: Scalar | None
    build: Callable[..., Any]
    #: Whether it sees the binding that its first operand names as u32.
    words: bool = False


INSTRUCTIONS: dict[str, Kind] = {}


def _define(names: str, signature: str, build: Callable[..., Any], words: bool = False) -> None:
    params, _, result = signature.partition(">")
    INSTRUCTIONS.update(dict.fromkeys(names.split(), Kind(params, TYPES.get(result), build, words)))


def _direct(signature: str, ops: dict[str, type[arith.ArithOp]], swapped: bool = False) -> None:
    """Define instructions that are one op each."""

    def build(kind: type[arith.ArithOp], r: Resources, *args: Value) -> Value:
        return r.ir.op(kind, *(args[::-1] if swapped else args), to=TYPES[signature[-1]])

    for names, kind in ops.items():
        _define(names, signature, partial(build, kind))


_direct("f>f", {"fneg": arith.Neg, "fabs": arith.Abs, "invsqrt": arith.Rsqrt})
_direct("f>f", {name: arith.OPS[name] for name in ("sqrt", "floor", "exp", "sin", "cos")})
_direct("ff>f", {f"f{name}": arith.OPS[name] for name in ("add", "sub", "mul", "div", "min", "max")})
_direct("ff>f", {name: arith.OPS[name] for name in ("pow", "atan2")})
_direct("ff>b", {"folt": arith.Lt, "fole": arith.Le, "foeq": arith.Eq})
_direct("ff>b", {"fogt": arith.Lt, "foge": arith.Le}, swapped=True)
_define("fone", "ff>b", lambda r, x, y: r.ir.op(arith.Or, r.ir.op(arith.Lt, x, y), r.ir.op(arith.Lt, y, x)))
_INTEGER = {"iadd": arith.Add, "isub": arith.Sub, "imul": arith.Mul, "udiv": arith.Div, "umod": arith.Rem}
_direct("uu>u", _INTEGER)
_direct("UU>U", {f"{name}64": kind for name, kind in _INTEGER.items()})
_direct("uu>b", {"ulte": arith.Le, "uequ": arith.Eq})
_direct("UU>b", {"ulte64": arith.Le, "uequ64": arith.Eq})
_direct("uu>b", {"ugte": arith.Le}, swapped=True)
_direct("UU>b", {"ugte64": arith.Le}, swapped=True)
_direct("bb>b", {"land": arith.And, "lor": arith.Or})
_direct("uu>u", {"bit_and iand": arith.And, "bit_or ior": arith.Or, "bit_xor ixor": arith.Xor})
_direct("uu>u", {"shl ishl": arith.Shl, "shr ishr": arith.Shr})
_direct("u>u", {"bitcount popcount": arith.Popcount, "not": arith.Not})
_direct("f>u", {"ftou": arith.Convert})
_direct("u>f", {"utof": arith.Convert})
_direct("u>U", {"u32_to_u64": arith.Convert})
_direct("U>u", {"u64_to_u32": arith.Convert})

_define("load_gid", ">u", Resources.global_id)
_define("load_local_id", ">u", lambda r: r.ir.extract(r.ir.builtin("local_invocation_id"), 0))
_define("load_workgroup_id", ">u", lambda r: r.ir.extract(r.ir.builtin("workgroup_id"), 0))
_define("push_const", "k>f", Resources.push_constant)
_define("load_input", ">f", lambda r: r.first_input)
_define("store_output", "f", lambda r, value: r.store(r.output, r.global_id(), value))
_define("load_input_at buf_load", "ku>f", lambda r, binding, index: r.load(binding, index, F32))
_define("load_output_at", "u>f", lambda r, index: r.load(r.output, index, F32))
_define("store_output_at", "uf", lambda r, index, value: r.store(r.output, index, value))
_define("buf_store_f", "kuf", Resources.store)
_define("buf_load_u", "ku>u", lambda r, binding, index: r.load(binding, index, U32), words=True)
_define("buf_store_u", "kuu", Resources.store, words=True)
_define("buf_atomic_load", "ku>u", lambda r, *args: r.atomic("load", *args), words=True)
_define("buf_atomic_store", "kuu", lambda r, *args: r.atomic("store", *args), words=True)
_define("buf_atomic_iadd", "kuu>u", lambda r, *args: r.atomic("add", *args), words=True)
_define("buf_atomic_and", "kuu>u", lambda r, *args: r.atomic("and", *args), words=True)
_define("shared_load", "u>f", lambda r, index: r.ir.load(r.ir.access(r.shared(), index)))
_define("shared_store", "uf", lambda r, index, value: r.ir.store(r.ir.access(r.shared(), index), value))
_define("barrier", "", lambda r: r.ir.barrier())
