"""Store-to-load forwarding, and the removal of dead stores."""

from __future__ import annotations

from dataclasses import dataclass

from loomc.analysis.aliasing import AliasAnalysis
from loomc.analysis.ranges import RangeAnalysis
from loomc.dialects import loom
from loomc.ir import Block, Op, Value
from loomc.passes.support.base import FunctionPass, remark
from loomc.passes.support.folding import FoldingBuilder
from loomc.passes.support.lengths import Lengths
from loomc.support.stack import recursive

#: How many stores are remembered at a time. Each may keep its value in a register.
_MOST_REMEMBERED = 16


@dataclass(frozen=True)
class ForwardStoresPass(FunctionPass):
    """Replaces a load by the value that was last stored through the same pointer, and removes a store that another
    overwrites before anything can read it. If `checked`, a load that may be out of bounds still gives zero there.

        y[i] = a * x[i]            t = a * x[i]
        y[i] += b            ->    y[i] = select(0, t, i < len(y)) + b

    It needs calls inlined, and bounds not yet checked. Results do not change.
    """

    name = "forward-stores"
    checked: bool = True

    def run(self, function: loom.FuncOp) -> None:
        if any(len(op.args[0].users()) > 1 for op in function.body.find(loom.StoreOp) if _is_followed(op)):
            forwarder = _Forwarder(function, self.checked)
            forwarder.block(function.body, {})
            # Later ones first, since the value of one may be the result of an earlier one.
            for load, value in reversed(forwarder.forwarded):
                load.replace_with(value)


def _is_followed(store: Op) -> bool:
    held = loom.pointer_type(store.args[0])
    return held.space in ("storage", "workgroup") and not held.pointee.is_aggregate


class _Forwarder:
    def __init__(self, function: loom.FuncOp, checked: bool) -> None:
        self.b, self.aliases = FoldingBuilder(function), AliasAnalysis(function)
        self.lengths, self.unproven = Lengths(self.b), RangeAnalysis(function).survey() if checked else {}
        #: Each load that is to go, with its value. The alias analysis may still speak of its result.
        self.forwarded: list[tuple[Op, Value]] = []

    @recursive
    def block(self, block: Block, stored: dict[Value, Value]) -> None:
        """`stored` has the value that each pointer is known to have been given."""
        unread: dict[Value, Op] = {}
        for op in block.contents():
            if op.pure:
                continue
            if isinstance(op, loom.LoadOp) and op.args[0] in stored and self.forward(op, stored[op.args[0]]):
                continue
            if op.blocks:
                unread = {}
                after = self.surviving(stored, op.nested_ops()) if stored else stored
                for inner in op.blocks:
                    self.block(inner, dict(after if isinstance(op, loom.LoopOp) else stored))
                stored = after
                continue
            stored, read = self.surviving(stored, [op]), op.pointers_read()
            unread = {} if op.ordered_spaces() else {p: store for p, store in unread.items() if not self.meets(p, read)}
            if isinstance(op, loom.StoreOp) and _is_followed(op):
                pointer, value = op.args
                if dead := unread.pop(pointer, None):
                    remark(dead, "removed a store that is overwritten")
                    dead.remove()
                stored[pointer], unread[pointer] = value, op
                for known in (stored, unread):
                    if len(known) > _MOST_REMEMBERED:
                        del known[next(iter(known))]

    def meets(self, pointer: Value, others: list[Value]) -> bool:
        return any(self.aliases.may_alias(pointer, each) for each in others)

    def surviving(self, stored: dict[Value, Value], ops: list[Op]) -> dict[Value, Value]:
        effects = [op for op in ops if op.has_side_effects]
        changed = self.aliases.clobbered_by(op for op in effects if op.ordered_spaces())
        written = [each for op in effects for each in op.pointers_written()]
        alive = (each for each in stored if self.aliases.alias_class(each) not in changed)
        return {each: stored[each] for each in alive if not self.meets(each, written)}

    def forward(self, load: Op, value: Value) -> bool:
        # A driver folds a function of a constant exactly. Whether it does must not depend on which buffers may alias.
        if value.constant is not None and not all(isinstance(each, loom.LoopOp) for each in load.result.users()):
            return False
        remark(load, "took the value that was just stored")
        b = self.b
        b.before(load)
        inbounds = self.lengths.inbounds(self.unproven.get(load, ()))
        self.forwarded.append((load, b.select(inbounds, value, b.zero(value.type))))
        return True
