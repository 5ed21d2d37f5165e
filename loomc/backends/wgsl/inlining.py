"""Chooses the values that are written where they are used, and so need no name."""

from __future__ import annotations

from loomc.dialects import arith, loom
from loomc.ir import Block, Op, Terminator, Value

#: An expression has about this many operations at most.
_MOST_NESTED = 6


def inlined_in(block: Block) -> set[Value]:
    """Each has one use, in this block. A load is among them only if it passes nothing that may change memory."""
    ops, epochs, sizes, count = block.contents(), dict[Op, int](), dict[Value, int](), 0
    for op in ops:
        epochs[op] = count
        count += bool(op.has_side_effects or op.blocks)
        if (op.pure or isinstance(op, loom.LoadOp)) and _has_one_place(op):
            size = isinstance(op, (arith.ArithOp, loom.ConstructOp)) + sum(sizes.get(each, 0) for each in op.args)
            sizes.update({op.result: size} if size <= _MOST_NESTED else {})
    found: set[Value] = set()
    statements: dict[Op, Op] = {}
    for op in reversed(ops):
        if op.outputs and op.result in sizes:
            (user,) = op.result.users()
            # A pointer is written out at each of its uses, so its index must have a name unless there is only one.
            is_repeated = isinstance(user, loom.AccessOp) and user.result not in found
            statement = statements.get(user, user)
            if not is_repeated and (op.pure or epochs[op] == epochs[statement]):
                found.add(op.result)
                statements[op] = statement
    return found


def _has_one_place(op: Op) -> bool:
    users = op.result.users()
    if len(users) != 1 or users[0].block is not op.block or isinstance(op, loom.UniformOp):
        return False
    # What has a name in the source keeps it, unless it goes straight into a variable.
    is_anonymous = not op.result.label or isinstance(users[0], (Terminator, loom.LoopOp))
    return is_anonymous and not (isinstance(users[0], loom.AtomicOp) and users[0].operation == "compare_exchange")
