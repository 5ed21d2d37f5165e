"""The stack on which each invocation saves values in loops. It is a buffer, with the invocations' words interleaved."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

from loomc.analysis.aliasing import AliasAnalysis
from loomc.dialects import arith, loom
from loomc.dialects.arith import Add, Mul, Sub
from loomc.dialects.builder import Builder
from loomc.ir import BOOL, U32, Op, Type, Value, array, pointer, promoted, vector
from loomc.passes.lower.differentiate.primals import Slot
from loomc.passes.support.folding import FoldingBuilder
from loomc.passes.support.interface import add_binding
from loomc.passes.support.relocation import recast
from loomc.support.differentiation import FIXED_DEPTH, STACK, STACK_DEPTH, STACK_GROUPS


def lower(kernel: loom.FuncOp, slots: Sequence[Slot], forward: Collection[Op]) -> None:
    """Push and pop the slots. A launch runs only the workgroups that the stack has room for."""
    b, size = FoldingBuilder(kernel), math.prod(kernel.workgroup_size)
    stack = add_binding(kernel, STACK, pointer("storage", array(U32)))
    window = add_binding(kernel, STACK_GROUPS, pointer("storage", array(U32, 2), False))
    with b.at_top():
        first, count = (b.load(b.access(window, at)) for at in range(2))
        (x, y, z), (width, height, _) = (b.parts(b.builtin(each)) for each in ("workgroup_id", "num_workgroups"))
        group = b.op(Sub, b.op(Add, b.op(Mul, b.op(Add, b.op(Mul, z, height), y), width), x), first)
        b.exit_if(b.op(arith.Le, count, group), loom.ReturnOp)
        stride = b.op(Mul, count, size)
        top = b.var(b.op(Add, b.op(Mul, group, size), b.builtin("local_invocation_index")), "top")
    if any(isinstance(op, loom.AtomicOp) and op.parent and op.args[-1].type.kind == "f" for op in forward):
        # A sum of floats in another order may send a loop another way than it went when the stack was measured.
        b.after(_last_of(kernel, forward))
        room = b.op(Add, b.pure(loom.LengthOp, (stack,), U32), stride)
        fits = b.op(arith.Lt, b.load(top), room)
        b.before(kernel.body.terminator)
        b.add(loom.RequireOp, (fits,), error="ValueError", message="a loop ran for longer when it was repeated")
    for save, restore in slots:
        b.before(save)
        for word in _words(b, save.args[1]):
            b.store(b.access(stack, b.load(top)), word)
            b.store(top, b.op(Add, b.load(top), stride))
        b.before(restore)
        words: list[Value] = []
        for _ in range(_count(restore.result.type)):
            b.store(top, b.op(Sub, b.load(top), stride))
            words.insert(0, b.load(b.access(stack, b.load(top))))
        restore.replace_with(_from_words(b, words, restore.result.type))
        save.remove()


def measure(kernel: loom.FuncOp, slots: Sequence[Slot], forward: Collection[Op]) -> None:
    """Only count the words that the forward sweep would push."""
    b = FoldingBuilder(kernel)
    with b.at_top():
        depth = b.var(b.zero(U32), "depth")
    for save, _ in slots:
        b.before(save)
        b.store(depth, b.op(Add, b.load(depth), _count(save.args[1].type)))
    for op in reversed(_last_of(kernel, forward).rest()[:-1] if slots else kernel.body.contents()[:-1]):
        if not isinstance(op, loom.ConstantOp) and op is not depth.op:
            op.remove()
    b.before(kernel.body.terminator)
    most = add_binding(kernel, STACK_DEPTH, pointer("storage", U32))
    with b.only_if(b.op(arith.Lt, b.atomic("load", most).result, b.load(depth))):
        b.atomic("max", most, b.load(depth))


def name_depth(kernel: loom.FuncOp) -> None:
    """Tell the host what a kernel that measures depends on, if that is only the grid, sizes and push constants."""
    depth, aliases, offsets = kernel.args[-1], AliasAnalysis(kernel), set[int]()
    for place in (each for op in kernel.body.walk() for each in op.pointers_read()):
        root, offset, terms, size = aliases.address(place)
        if loom.space_of(place) == "immediate" and not terms:
            offsets.update(range(offset.constant // 4 * 4, offset.constant + size, 4))
        elif root in kernel.args and root is not depth:
            return
    loom.global_of(depth).symbol = " ".join([FIXED_DEPTH, *map(str, sorted(offsets))])


def _last_of(kernel: loom.FuncOp, forward: Collection[Op]) -> Op:
    return next(op for op in reversed(kernel.body.contents()) if op in forward)


def _count(held: Type) -> int:
    return promoted(held).size // 4


def _words(b: Builder, value: Value) -> list[Value]:
    if value.type.count:
        return [word for lane in b.parts(value) for word in _words(b, lane)]
    if value.type.size == 8:
        return b.parts(b.op(arith.Bitcast, value, to=vector(U32, 2)))
    return [recast(b, b.convert(value, promoted(value.type)), U32)]


def _from_words(b: Builder, words: list[Value], held: Type) -> Value:
    if held.count:
        each = len(words) // held.count
        lanes = [_from_words(b, words[at : at + each], held.part(0)) for at in range(0, len(words), each)]
        return b.construct(held, lanes)
    if held.size == 8:
        return b.op(arith.Bitcast, b.construct(vector(U32, 2), words), to=held)
    return b.convert(recast(b, words[0], BOOL if held is BOOL else promoted(held)), held)
