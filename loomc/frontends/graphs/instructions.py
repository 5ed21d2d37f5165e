"""The instructions that a graph can hold: their operands, their result and the IR that they become."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from loomc.dialects import arith, loom
from loomc.dialects.builder import Builder
from loomc.ir.core import Value
from loomc.ir.types import BOOL, F32, U32, U64, Scalar

#: In a signature: f is f32, u is u32, U is u64, b is bool, and k a number that is fixed at compile time.
TYPES = {"f": F32, "u": U32, "U": U64, "b": BOOL}


class Resources:
    """What an instruction reaches outside the graph. Each is declared when it is first asked for."""

    ir: Builder
    output: int
    buffer: Callable[[int], Value]
    push_constant: Callable[[int], Value]
    shared: Callable[[], Value]
    #: Binding 0's element at the global id, as it was when the kernel started.
    first_input: Callable[[], Value]

    def global_id(self) -> Value:
        return self.ir.extract(self.ir.builtin("global_invocation_id"), 0)

    def load(self, binding: int, index: Value, as_type: Scalar) -> Value:
        return self._view(self.ir.load(self.ir.access(self.buffer(binding), index)), as_type)

    def store(self, binding: int, index: Value, value: Value) -> None:
        address = self.ir.access(self.buffer(binding), index)
        self.ir.store(address, self._view(value, loom.pointer_type(address).pointee))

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


def _direct(names: str, signature: str, kind: type[arith.ArithOp], swapped: bool = False) -> None:
    result = TYPES[signature[-1]]
    _define(names, signature, lambda r, *args: r.ir.op(kind, *(args[::-1] if swapped else args), to=result))


for _name in ("add", "sub", "mul", "div"):
    _direct(f"f{_name}", "ff>f", arith.OPS[_name])
for _suffix, _t in (("", "u"), ("64", "U")):
    for _name, _kind in (
        ("iadd", arith.Add),
        ("isub", arith.Sub),
        ("imul", arith.Mul),
        ("udiv", arith.Div),
        ("umod", arith.Rem),
    ):
        _direct(_name + _suffix, f"{_t}{_t}>{_t}", _kind)
    _direct(f"ulte{_suffix}", f"{_t}{_t}>b", arith.Le)
    _direct(f"ugte{_suffix}", f"{_t}{_t}>b", arith.Le, swapped=True)
    _direct(f"uequ{_suffix}", f"{_t}{_t}>b", arith.Eq)
for _name in ("sqrt", "floor", "exp", "sin", "cos"):
    _direct(_name, "f>f", arith.OPS[_name])
_direct("fneg", "f>f", arith.Neg)
_direct("fabs", "f>f", arith.Abs)
_direct("invsqrt", "f>f", arith.Rsqrt)
_direct("pow", "ff>f", arith.OPS["pow"])
_direct("atan2", "ff>f", arith.OPS["atan2"])
_direct("fmin", "ff>f", arith.Min)
_direct("fmax", "ff>f", arith.Max)
_direct("folt", "ff>b", arith.Lt)
_direct("fogt", "ff>b", arith.Lt, swapped=True)
_direct("fole", "ff>b", arith.Le)
_direct("foge", "ff>b", arith.Le, swapped=True)
_direct("foeq", "ff>b", arith.Eq)
_define("fone", "ff>b", lambda r, x, y: r.ir.op(arith.Or, r.ir.op(arith.Lt, x, y), r.ir.op(arith.Lt, y, x)))
_direct("land", "bb>b", arith.And)
_direct("lor", "bb>b", arith.Or)
_direct("bit_and iand", "uu>u", arith.And)
_direct("bit_or ior", "uu>u", arith.Or)
_direct("bit_xor ixor", "uu>u", arith.Xor)
_direct("shl ishl", "uu>u", arith.Shl)
_direct("shr ishr", "uu>u", arith.Shr)
_direct("bitcount popcount", "u>u", arith.Popcount)
_direct("not", "u>u", arith.Not)
_direct("ftou", "f>u", arith.Convert)
_direct("utof", "u>f", arith.Convert)
_direct("u32_to_u64", "u>U", arith.Convert)
_direct("u64_to_u32", "U>u", arith.Convert)

_define("load_gid", ">u", Resources.global_id)
_define("load_local_id", ">u", lambda r: r.ir.extract(r.ir.builtin("local_invocation_id"), 0))
_define("load_workgroup_id", ">u", lambda r: r.ir.extract(r.ir.builtin("workgroup_id"), 0))
_define("push_const", "k>f", lambda r, index: r.ir.load(r.push_constant(index)))
_define("load_input", ">f", lambda r: r.first_input())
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
