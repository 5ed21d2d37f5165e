"""Turns variables into SSA values."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from loomc.dialects import arith, loom
from loomc.dialects.builder import Builder
from loomc.ir import Block, Op, Value
from loomc.passes.canonical.split_aggregates import SplitAggregatesPass
from loomc.passes.support.base import FunctionPass
from loomc.support.stack import recursive

#: Every exit passes every variable. Where that would come to more than this, they stay in memory.
_FEW_EXITS, _MOST_OPERANDS = 32, 50_000


@dataclass(frozen=True)
class BuildSsaPass(FunctionPass):
    """Replaces each scalar or vector variable whose address goes nowhere by the values stored in it.

    A branch gets a result, and a loop a parameter and a result, for each outer variable that it
    stores to; `dce` removes the unused ones. Results do not change.

    A vector with a lane that is chosen at run time is taken only with `lanes`, since the selects
    that it becomes would hide an index out of bounds from the reference device.
    """

    name = "build-ssa"
    lanes: bool = False

    def run(self, function: loom.FuncOp) -> None:
        variables = {op.result for op in function.body.find(loom.VarOp) if _promotable(op, self.lanes)}
        if variables:
            _Promoter(function, variables).run()


#: The passes that move all they can of a function's variables into registers.
TO_REGISTERS = (SplitAggregatesPass(), BuildSsaPass())


def _promotable(variable: Op, any_lane: bool) -> bool:
    def plain(user: Op) -> bool:
        return isinstance(user, (loom.LoadOp, loom.StoreOp))

    def lane(user: Op) -> bool:
        known = isinstance(user, loom.AccessOp) and (any_lane or user.args[1].constant in range(held.count))
        return known and all(map(plain, user.result.users()))

    held = variable.args[0].type
    has_parts = held.is_aggregate and held.count
    return not has_parts and all(plain(user) or lane(user) for user in variable.result.users())


class _Promoter:
    def __init__(self, function: loom.FuncOp, variables: set[Value]) -> None:
        self.function = function
        self.variables = variables
        self.b = Builder(function)
        #: For each op with blocks, the variables from outside it that it stores to, in program order.
        self.stored: dict[Op, list[Value]] = {}
        self.current: dict[Value, Value] = {}
        self.spent: list[Op] = []

    def run(self) -> None:
        self._survey(self.function.body)
        for op, stored in self.stored.items():
            exits = len(loom.loop_exits(op.blocks[0])) if isinstance(op, loom.LoopOp) else len(op.blocks)
            if exits > _FEW_EXITS and exits * len(stored) > _MOST_OPERANDS:
                self.variables.difference_update(stored)
        self.stored = {op: [each for each in stored if each in self.variables] for op, stored in self.stored.items()}
        self._block(self.function.body, [])
        for op in self.spent:
            op.remove()

    @recursive
    def _survey(self, block: Block) -> dict[Value, None]:
        stored: dict[Value, None] = {}
        declared = []
        for op in block.contents():
            if op.pure:
                continue
            if isinstance(op, loom.StoreOp) and (root := loom.root_of(op.args[0])) in self.variables:
                stored[root] = None
            elif op.blocks:
                within = {variable: None for inner in op.blocks for variable in self._survey(inner)}
                self.stored[op] = list(within)
                stored |= within
            elif isinstance(op, loom.VarOp):
                declared.append(op.result)
        for variable in declared:
            stored.pop(variable, None)
        return stored

    def _values(self, variables: Iterable[Value]) -> list[Value]:
        return [self.current[variable] for variable in variables]

    def _set(self, variable: Value, value: Value) -> None:
        value.suggest_label(variable.label)
        self.current[variable] = value

    @recursive
    def _block(self, block: Block, carried: list[Value]) -> None:
        """`carried` are the variables that the innermost loop passes on."""
        for op in block.contents():
            if isinstance(op, (loom.LoadOp, loom.StoreOp)):
                self._access(op)
            elif op.blocks:
                self._structure(op, carried)
            elif isinstance(op, loom.VarOp) and op.result in self.variables:
                self.spent.append(op)
                self._set(op.result, op.args[0])
            elif isinstance(op, loom.AccessOp) and op.args[0] in self.variables:
                self.spent.append(op)
            elif isinstance(op, loom.JumpOp):
                passed = self.stored[block.parent_op()] if isinstance(op, loom.YieldOp) else carried
                if passed:
                    op.set_args([*op.args, *self._values(passed)])

    def _structure(self, op: Op, carried: list[Value]) -> None:
        stored = self.stored[op]
        before = self._values(stored)
        is_loop = isinstance(op, loom.LoopOp)
        if is_loop:
            op.set_args([*op.args, *before])
        for block in op.blocks:
            for variable, value in zip(stored, before, strict=True):
                self._set(variable, block.add_param(value.type) if is_loop else value)
            self._block(block, stored if is_loop else carried)
        for variable, value in zip(stored, before, strict=True):
            self._set(variable, op.add_result(value.type))

    def _access(self, op: Op) -> None:
        b, address = self.b, op.args[0]
        variable, index = address.op.args if isinstance(address.op, loom.AccessOp) else (address, None)
        if variable not in self.variables:
            return
        b.before(op)
        held = self.current[variable]
        if isinstance(op, loom.LoadOp):
            op.replace_with(held if index is None else b.pick(held, index))
            return
        value = op.args[1]
        if index is not None:
            lanes = b.parts(held)
            for position, lane in enumerate(lanes):
                if index.constant is None:
                    lanes[position] = b.op(arith.Select, b.op(arith.Eq, index, position), value, lane)
                elif index.constant == position:
                    lanes[position] = value
            value = b.construct(held.type, lanes)
        self._set(variable, value)
        op.remove()
