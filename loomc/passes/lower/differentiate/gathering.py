"""Finds the loads whose gradients can be summed in a register, and added to memory once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass, field

from loomc.dialects import loom
from loomc.ir import Block, Op, Value
from loomc.passes.lower.differentiate.activity import Activity, Memory
from loomc.passes.lower.differentiate.ownership import launch_constants
from loomc.passes.lower.differentiate.structure import block_of, exit_of, is_outside
from loomc.support.reachability import reachable
from loomc.support.stack import recursive

#: Each place that all invocations share keeps a register to the end of the kernel, and takes two barriers there.
_MOST_SHARED = 64


@dataclass(eq=False)
class Gathered:
    """Loads of one element of memory that the kernel does not write."""

    #: The first op that is one of them or holds one, in the block that holds them all.
    first: Op
    #: Whether every invocation has the same element.
    is_shared: bool
    loads: list[Op] = field(default_factory=list)


def indices_of(op: Op) -> list[Value]:
    return [step.args[1] for step in loom.path_of(op.args[0])]


def gather(activity: Activity, broadcasts: Container[Op]) -> list[Gathered]:
    """It moves their indices, and the bounds of loops, out of the loops that they do not depend on.

    In a loop, the gradient of one of the `broadcasts` is added where the subgroup has come together again.
    """
    memory, body = activity.memory, activity.memory.kernel.body
    constants, found = launch_constants(memory), dict[object, Gathered]()
    for op in body.walk():
        if isinstance(op, loom.LoopOp) and (leaving := exit_of(op)):
            test = leaving.block.parent_op().args[0].op
            for operand in test.args if test and test.pure else ():
                _hoist([operand], op)
        if not memory.is_fixed(op) or not activity.has_gradient(op.result):
            continue
        indices, outermost = indices_of(op), _ancestor(op, body)
        key = loom.root_of(op.args[0]), *indices
        has_room = (body, *key) in found or sum(each.is_shared for each in found.values()) < _MOST_SHARED
        is_shared = has_room and constants.issuperset(indices) and _hoist(indices, outermost)
        loops = [] if is_shared else loom.loops_around(op)[::-1]
        first = outermost if is_shared else next((each for each in loops if _hoist(indices, each)), op)
        if (
            first is op
            and loops
            and op in broadcasts
            and _hoist(indices, ancestor := _ancestor(op, loops[-1].blocks[0]))
        ):
            first = ancestor
        found.setdefault((first.block, *key), Gathered(first, is_shared)).loads.append(op)
    return [each for each in found.values() if each.is_shared or each.loads != [each.first]]


def from_ids(memory: Memory) -> set[Value]:
    """The values that are computed from an invocation's place in its workgroup, or from memory that changes."""
    users: defaultdict[Value, list[Value]] = defaultdict(list)
    roots: list[Value] = []
    for op in memory.kernel.body.walk():
        if isinstance(op, loom.JumpOp):
            for value, target in zip(op.args, op.targets(), strict=True):
                users[value].append(target)
        elif isinstance(op, loom.BuiltinOp):
            roots += [op.result] * ("invocation" in op.builtin)
        elif op.pure or op.blocks or memory.is_fixed(op):
            for value in op.args:
                users[value] += op.outputs
        else:
            roots += op.outputs
    return set(reachable(roots, users.__getitem__))


def _ancestor(op: Op, block: Block) -> Op:
    while op.block is not block:
        op = op.block.parent_op()
    return op


def _hoist(values: list[Value], op: Op) -> bool:
    """Compute some values before an op, if pure ops are all that they need of it."""
    moved: dict[Op, None] = {}

    @recursive
    def can_move(value: Value) -> bool:
        source = value.op
        if source in moved or block_of(value) is op.block or is_outside(value, op):
            return True
        if not source or not source.pure or not all(map(can_move, source.args)):
            return False
        moved[source] = None
        return True

    if is_movable := all(map(can_move, values)):
        op.block.take(moved, op)
    return is_movable
