"""Gives the loads at the start of a branch a branch of their own."""

from __future__ import annotations

from loomc.analysis.aliasing import reads_buffer
from loomc.dialects import loom
from loomc.dialects.builder import Builder
from loomc.ir import Block, Op, Terminator, Value
from loomc.passes.support.base import FunctionPass, remark
from loomc.passes.support.regions import all_blocks, backward_slice

#: The ops that lead to the loads now run whether or not the branch is taken, so they must be few.
_MOST_SPECULATED = 12


class SplitBranchesPass(FunctionPass):
    """Where several `if`s in a row each load from a buffer and then use the value, as the copies of an edge test do,
    each waits for its load before the next starts. This splits them in two, so that `schedule` can put the loads first.

    It needs bounds not yet checked, and arithmetic not yet legalised. Results do not change.
    """

    name = "split-branches"

    def run(self, function: loom.FuncOp) -> None:
        b = Builder(function)
        for block in all_blocks(function):
            row: list[tuple[Op, list[Op]]] = []
            for op in block.contents():
                if isinstance(op, loom.IfOp) and len(loom.yields(op)) == 2:
                    row += [(op, early)] if (early := _early(op.blocks[0])) else []
                elif op.blocks or op.convergence_scope() == "workgroup" or isinstance(op, Terminator):
                    for branch, early in row if len(row) > 1 else ():
                        _split(b, branch, early)
                    row = []


def _early(block: Block) -> list[Op]:
    """The first loads of a block, after the ops that they need, if something other than its `yield` follows."""
    ops, loads = block.contents(), list[Op]()
    loaded: set[Value] = set()
    for op in ops:
        if reads_buffer(op):
            if op.args[0] not in loaded and not op.result.type.is_aggregate:
                loads.append(op)
        elif not op.pure and not isinstance(op, loom.LoadOp):
            break
        if not op.pure or not loaded.isdisjoint(op.args):
            loaded.update(op.outputs)
    needed = backward_slice([op.args[0] for op in loads], ops)
    rest = len(ops) - 1 - len(needed) - len(loads)
    return [*needed, *loads] if loads and rest and len(needed) <= _MOST_SPECULATED else []


def _split(b: Builder, branch: Op, early: list[Op]) -> None:
    loads = [op for op in early if not op.pure]
    remark(branch, f"gave {len(loads)} loads a branch of their own")
    branch.block.take([op for op in early if op.pure], branch)
    b.before(branch)
    b.guard(branch.args[0], *loads)
