"""Keeps in a register an element of a buffer that a loop updates again and again."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from loomc.analysis.aliasing import AliasAnalysis
from loomc.analysis.induction import InductionAnalysis
from loomc.dialects import arith, loom
from loomc.ir import BOOL, F32, I32, U32, Array, Op, Value, types_of
from loomc.ir.cloning import Cloner
from loomc.passes.canonical.build_ssa import BuildSsaPass
from loomc.passes.canonical.dce import DcePass
from loomc.passes.support import versions
from loomc.passes.support.base import FunctionPass, remark
from loomc.passes.support.folding import FoldingBuilder, FoldingCloner
from loomc.passes.support.lengths import Lengths
from loomc.passes.support.regions import backward_slice, can_nest

#: Each takes a register throughout its loop.
_MOST_PROMOTED = 16


@dataclass(frozen=True)
class PromoteAccessesPass(FunctionPass):
    """Scalar promotion. If a loop stores through an invariant pointer into a buffer, and nothing else in the loop may
    touch that element, it is loaded once before the loop and stored once after it.

        for k in range(n):               t = c[i]
            c[i] += a[k] * b[k]    ->    for k in range(n): t += a[k] * b[k]
                                         if any store ran: c[i] = t

    Where only other loads may alias it, the stores stay and only its own loads go. With `probes`, a test before the
    loop tries to tell their buffers from its own, and a version without the stores runs where it succeeds.

    The first load runs even if the loop does not, so bounds must be checked later. It needs calls inlined. Results do
    not change.
    """

    name = "promote-accesses"
    probes: bool = False

    def run(self, function: loom.FuncOp) -> None:
        loops = [loop for loop in function.body.find(loom.LoopOp) if len(loop.blocks) == 1]
        promoter = None
        # From the outside in, so that one register serves a whole nest.
        for loop in loops:
            if stores := [op for op in loop.body.find(loom.StoreOp) if loom.space_of(op.args[0]) == "storage"]:
                promoter = promoter or _Promoter(function, self.probes)
                promoter.loop(InductionAnalysis(loop), stores)
        if promoter and promoter.count:
            BuildSsaPass().run(function)
            DcePass().run(function)


class _Promoter:
    def __init__(self, function: loom.FuncOp, probes: bool) -> None:
        # A probe's branch is not uniform, so Tint would refuse a barrier that depends on what its loop computes.
        self.probes = probes and not any(op.convergent for op in function.body.walk())
        self.b, self.aliases, self.count = FoldingBuilder(function), AliasAnalysis(function), 0
        self.lengths = Lengths(self.b)

    def loop(self, induction: InductionAnalysis, stores: list[loom.StoreOp]) -> None:
        loop, ops = induction.loop, induction.ops
        pointers = list(dict.fromkeys(op.args[0] for op in stores if op.args[0] not in induction.varying))
        if not pointers or not can_nest(loop, 2):
            return
        if any(isinstance(op, loom.ReturnOp) or "storage" in op.ordered_spaces() for op in ops):
            return remark(loop, "its stores stay: it returns, or lets other invocations see them")
        accesses = [(op, each) for op in ops for each in op.pointers() if loom.space_of(each) == "storage"]
        for pointer in pointers[:_MOST_PROMOTED]:
            own: list[Op] = [
                op for op, each in accesses if each is pointer and isinstance(op, (loom.LoadOp, loom.StoreOp))
            ]
            others = [op for op, each in accesses if op not in own and self.aliases.may_alias(pointer, each)]
            if any(op.pointers_written() for op in others):
                remark(own[0], "this stays in the loop, since another write may alias it")
            elif others and self.probes and len(pointers) == 1 and (rivals := _rivals(pointer, others)):
                self.version(loop, ops, pointer, rivals)
                self.promote(loop, ops, pointer, own, writes_through=False)
            elif not others or any(isinstance(op, loom.LoadOp) for op in own):
                self.promote(loop, ops, pointer, own, writes_through=bool(others))

    def version(self, loop: loom.LoopOp, ops: list[Op], pointer: Value, rivals: list[Value]) -> None:
        """Run a loop only where no rival is the pointer's buffer bound twice, and else a copy of it.

        Two buffers are distinct if their lengths differ, or their elements at one index do.
        """
        b, buffer = self.b, loom.root_of(pointer)
        remark(loop, "it has a version for buffers that prove to be distinct")
        b.before(loop)
        b.span, cloner = loop.span, FoldingCloner(b)
        cloner.run(backward_slice([pointer], ops))
        (index,) = cloner.copies(step.args[1] for step in loom.path_of(pointer))

        def marks(array: Value) -> tuple[Value, Value]:
            return self.lengths.of(array), b.op(arith.Bitcast, b.load(b.access(array, index)), to=U32)

        own = marks(buffer)
        tests = [b.reduce(arith.Or, map(partial(b.op, arith.Ne), own, marks(each))) for each in rivals]
        branch = b.branch(b.reduce(arith.And, tests), types_of(loop.outputs))
        for old, new in zip(loop.outputs, branch.outputs, strict=True):
            old.replace_with(new)
        with b.inside(branch.blocks[1]):
            (copier := Cloner(b)).run([loop])
            b.add(loom.YieldOp, copier.copies(loop.outputs))
        versions.make_fallback(branch)
        branch.blocks[0].take([loop])
        branch.blocks[0].insert(loom.YieldOp(loop.outputs, span=loop.span))

    def promote(
        self, loop: loom.LoopOp, ops: list[Op], pointer: Value, accesses: list[Op], writes_through: bool
    ) -> None:
        b = self.b
        remark(accesses[0], "kept in a register" + ", but still stored, since a load may alias it" * writes_through)
        self.count += 1
        b.before(loop)
        b.span, cloner = accesses[0].span, FoldingCloner(b)
        cloner.run(backward_slice([pointer], ops))
        # A branch within the loop may have been what proved an index to be in bounds.
        place = loom.root_of(pointer)
        for index in cloner.copies(step.args[1] for step in loom.path_of(pointer)):
            place = b.access(place, index)
        register, dirty = b.var(b.load(place)), b.var(b.constant(BOOL, False))
        # A load out of bounds gives zero, whatever was stored. That shows only if its value goes anywhere else.
        inbounds = None if _only_updates(accesses) else self.lengths.inbounds(loom.path_of(place))
        for op in accesses:
            b.before(op)
            if isinstance(op, loom.StoreOp):
                b.store(register, b.select(inbounds, op.args[1], b.zero(op.args[1].type)) if inbounds else op.args[1])
                if not writes_through:
                    b.store(dirty, b.constant(BOOL, True))
                    op.remove()
            else:
                op.set_args([register])
        b.after(loop)
        with b.only_if(b.load(dirty)):
            b.store(place, b.load(register))


def _rivals(pointer: Value, loads: list[Op]) -> list[Value]:
    """The buffers of some loads, if these and the pointer's are other arrays of words, which a probe can compare."""
    own, others = loom.root_of(pointer), {loom.root_of(each): None for op in loads for each in op.pointers()}
    held = [loom.pointee_of(each) for each in (own, *others)]
    are_words = all(isinstance(each, Array) and not each.sized and each.part(0) in (F32, I32, U32) for each in held)
    return list(others) if are_words and own not in others else []


def _only_updates(accesses: list[Op]) -> bool:
    """Whether what the loads give reaches nothing but the values of these stores."""
    values = [op.result for op in accesses if op.outputs]
    seen = set(values)
    for value in values:
        for user in value.users():
            if not user.pure and user not in accesses:
                return False
            values += [each for each in user.outputs if each not in seen]
            seen.update(user.outputs)
    return True
