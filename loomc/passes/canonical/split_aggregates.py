"""Splits local arrays, matrices and structs into their parts."""

from __future__ import annotations

from collections import deque

from loomc.dialects import loom
from loomc.dialects.builder import Builder
from loomc.ir import Op, Struct, Type, Value
from loomc.passes.support.base import FunctionPass

#: No GPU has more registers for one invocation, so splitting a longer array would only add code.
MOST_LEAVES = 256


class SplitAggregatesPass(FunctionPass):
    """Replaces an aggregate variable that is only indexed by constants with one variable for each part.

    `build-ssa` can then keep the parts in registers. Results do not change.
    """

    name = "split-aggregates"

    def run(self, function: loom.FuncOp) -> None:
        b = Builder(function)
        pending = deque(function.body.find(loom.VarOp))
        while pending:
            variable = pending.popleft()
            if _splittable(variable):
                pending.extendleft(part.op for part in _split(b, variable) if isinstance(part.op, loom.VarOp))


def _splittable(variable: Op) -> bool:
    held = variable.args[0].type
    if not held.is_aggregate or not held.count:
        return False
    small = held.leaves <= MOST_LEAVES or isinstance(held, Struct)
    for user in variable.result.users():
        if isinstance(user, loom.AccessOp):
            index = user.args[1].constant
            if index is None or index >= held.count:
                return False
        elif not small or not isinstance(user, (loom.LoadOp, loom.StoreOp)):
            return False
    return True


def _label(variable: Value, held: Type, index: int) -> str | None:
    part = held.members[index].name if isinstance(held, Struct) else index
    return variable.label and f"{variable.label}.{part}"


def _split(b: Builder, variable: Op) -> list[Value]:
    initial = variable.args[0]
    held, users = initial.type, variable.result.users()
    indices = {user.args[1].constant if isinstance(user, loom.AccessOp) else None for user in users}
    b.before(variable)
    parts = {
        index: b.var(b.extract(initial, index), _label(variable.result, held, index))
        for index in (range(held.count) if None in indices else sorted(i for i in indices if i is not None))
    }
    for user in users:
        b.before(user)
        if isinstance(user, loom.AccessOp):
            user.replace_with(parts[user.args[1].constant])
        elif isinstance(user, loom.LoadOp):
            user.replace_with(b.construct(held, [b.load(part) for part in parts.values()]))
        else:
            for index, part in parts.items():
                b.store(part, b.extract(user.args[1], index))
            user.remove()
    variable.remove()
    return list(parts.values())
