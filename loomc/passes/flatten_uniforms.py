"""Reads uniform buffers whose layout Vulkan would refuse as plain words."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from loomc.dialects import arith, loom
from loomc.dialects.arith import Add, And, Shr
from loomc.dialects.builder import Builder
from loomc.dialects.core import Op, Value
from loomc.dialects.types import (
    F16,
    U32,
    Scalar,
    Sequential,
    Struct,
    Type,
    array,
    component_types,
    round_up,
    scalar_of,
    vector,
)
from loomc.passes.support.folding import Folder


@dataclass(frozen=True)
class FlattenUniformsPass(ModulePass):
    """Retypes a uniform buffer that breaks std140's 16-byte rules, as one with a `mat3x2` does, as an
    array of `vec4<u32>`, and computes each load's address.

    It needs copies split, calls inlined and bounds checked. Results do not change.
    """

    name = "flatten-uniforms"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        flat: dict[Value, Value] = {}
        for variable in loom.top_level(op).contents():
            held = loom.pointer_type(variable.result) if isinstance(variable, loom.GlobalOp) else None
            if held and held.space == "uniform" and not all(map(_is_std140, component_types(held.pointee))):
                words = held.to(array(vector(U32, 4), round_up(held.pointee.size, 16) // 16))
                replacement = loom.GlobalOp((), (words,), variable.data, (), variable.span)
                variable.block.insert(replacement, variable)
                flat[variable.result] = replacement.result
        for function in loom.functions(op) if flat else ():
            b = Folder(function)
            steps = []
            for each in function.body.everything():
                if isinstance(each, (loom.LoadOp, loom.AccessOp)) and (root := loom.root_of(each.args[0])) in flat:
                    if isinstance(each, loom.LoadOp):
                        _rewrite(b, each, flat[root])
                    else:
                        steps.append(each)
            for step in steps:
                step.remove()
        for old, new in flat.items():
            assert old.op is not None
            old.op.replace_with(new)


def _is_std140(held: Type) -> bool:
    if not isinstance(held, Struct):
        return not (isinstance(held, Sequential) and held.is_aggregate and held.stride % 16)
    free = 0
    for _, member, offset in held.members:
        if offset < free or (member.is_aggregate and offset % 16):
            return False
        free = round_up(offset + member.size, 16 if member.is_aggregate else 1)
    return True


def _rewrite(b: Builder, load: Op, words: Value) -> None:
    b.before(load)
    offset = b.zero(U32)
    for step in loom.path_of(load.args[0]):
        whole, index = loom.pointer_type(step.args[0]).pointee, step.args[1]
        if isinstance(whole, Sequential):
            offset = b.op(Add, offset, b.op(arith.Mul, index, whole.stride))
        else:
            offset = b.op(Add, offset, whole.offset(index.constant))
    shape = load.result.type
    scalar = scalar_of(shape)
    lanes = [_scalar(b, words, b.op(Add, offset, i * scalar.size), scalar) for i in range(shape.count or 1)]
    load.replace_with(b.construct(shape, lanes) if shape.count else lanes[0])


def _scalar(b: Builder, words: Value, offset: Value, scalar: Scalar) -> Value:
    def word(at: Value) -> Value:
        return b.load(b.access(b.access(words, b.op(Shr, at, 4)), b.op(And, b.op(Shr, at, 2), 3)))

    bits = word(offset)
    if scalar is F16:
        return b.pick(b.op(arith.Bitcast, bits, to=vector(F16, 2)), b.op(And, b.op(Shr, offset, 1), 1))
    if scalar.size == 8:
        bits = b.construct(vector(U32, 2), [bits, word(b.op(Add, offset, 4))])
    return b.op(arith.Bitcast, bits, to=scalar)
