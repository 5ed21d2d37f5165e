"""Common subexpression elimination."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from loomc.dialects import arith, loom
from loomc.ir import constants
from loomc.ir.core import Block, Op, Value
from loomc.passes.support.base import FunctionPass

_EVERYTHING = "everything"


@dataclass(frozen=True)
class CsePass(FunctionPass):
    """Replaces a pure op, or a load of memory that cannot have changed, by an equal one that is visible.

    Any two storage buffers may be the same memory. Results do not change.
    """

    name = "cse"

    def run(self, function: loom.FuncOp) -> None:
        _Eliminator(bool(function.body.params)).block(function.body)


class _Eliminator:
    def __init__(self, has_params: bool) -> None:
        self.has_params = has_params
        self.known: dict[tuple[object, ...], Value] = {}
        #: How often each alias_class of memory may have been written so far.
        self.writes: Counter[object] = Counter()

    def alias_class(self, pointer: Value) -> object:
        """Pointers into different alias_classes never meet."""
        space = loom.pointer_type(pointer).space
        return space if space != "function" or self.has_params else loom.root_of(pointer)

    def note_writes(self, op: Op) -> None:
        if isinstance(op, loom.StoreOp):
            self.writes[self.alias_class(op.args[0])] += 1
        elif isinstance(op, loom.CallOp):
            self.writes[_EVERYTHING] += 1
        elif isinstance(op, (loom.AtomicOp, loom.BarrierOp)):
            self.writes.update(("storage", "workgroup"))

    def block(self, block: Block) -> None:
        added = []
        for op in block.contents():
            key: tuple[object, ...]
            if op.pure:
                args = frozenset(op.args) if isinstance(op, arith.ArithOp) and op.commutative else op.args
                data = constants.key(op.data) if isinstance(op, loom.ConstantOp) else op.data
                key = type(op), args, op.result.type, data
            elif isinstance(op, loom.LoadOp):
                key = op.args[0], self.writes[self.alias_class(op.args[0])], self.writes[_EVERYTHING]
            else:
                if isinstance(op, loom.LoopOp):
                    for each in op.nested_ops():
                        self.note_writes(each)
                self.note_writes(op)
                for inner in op.blocks:
                    self.block(inner)
                continue
            earlier = self.known.setdefault(key, op.result)
            if earlier is op.result:
                added.append(key)
            else:
                op.replace_with(earlier)
        for key in added:
            del self.known[key]
