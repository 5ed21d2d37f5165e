"""Gives a kernel's whole body several versions, under a branch at its top."""

from __future__ import annotations

from loomc.dialects import loom
from loomc.dialects.builder import Builder
from loomc.ir import Block, Op, Value
from loomc.ir.cloning import Cloner
from loomc.passes.canonical.build_ssa import BuildSsaPass
from loomc.passes.canonical.merge_returns import merge_returns
from loomc.passes.canonical.simplify import SimplifyPass


def single_exit(kernel: loom.FuncOp) -> None:
    """Make a kernel's last op its only `return`, so that its body can be wrapped in a branch or a loop."""
    if kernel.body.find(loom.ReturnOp) != [kernel.body.terminator]:
        merge_returns(kernel)
        BuildSsaPass().run(kernel)
        SimplifyPass().run(kernel)
    if not isinstance(last := kernel.body.terminator, loom.ReturnOp):
        kernel.body.insert(loom.ReturnOp(span=last.span))
        last.remove()


def work_in(block: Block) -> list[Op]:
    """Its ops but for the constants and the terminator."""
    return [op for op in block.contents()[:-1] if not isinstance(op, loom.ConstantOp)]


def duplicate(b: Builder, condition: Value, ops: list[Op]) -> loom.IfOp:
    """Put some ops, whose results nothing else uses, in the first block of a new branch, and copies in the second."""
    branch = b.branch(condition)
    with b.inside(branch.blocks[1]):
        Cloner(b).run(ops)
        b.add(loom.YieldOp)
    branch.blocks[0].take(ops)
    branch.blocks[0].insert(loom.YieldOp(span=branch.span))
    return branch


def make_fallback(branch: loom.IfOp) -> None:
    """Mark the second block of a branch as one that must be right, but need not be fast."""
    branch.fallback = True
    for loop in branch.blocks[1].find(loom.LoopOp):
        loop.keep_rolled()
