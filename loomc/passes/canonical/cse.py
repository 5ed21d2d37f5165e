"""Common subexpression elimination."""

from __future__ import annotations

from collections import Counter

from loomc.analysis.aliasing import AliasAnalysis, AliasClass
from loomc.dialects import arith, loom
from loomc.ir import Block, Value, constants
from loomc.passes.support.base import FunctionPass
from loomc.support.stack import recursive


class CsePass(FunctionPass):
    """Replaces a pure op, or a load of memory that cannot have changed, by an equal one that is visible.

    Results do not change.
    """

    name = "cse"

    def run(self, function: loom.FuncOp) -> None:
        _Eliminator(AliasAnalysis(function)).block(function.body)


class _Eliminator:
    def __init__(self, aliases: AliasAnalysis) -> None:
        self.aliases = aliases
        self.known: dict[tuple[object, ...], Value] = {}
        #: How often each class of memory may have changed so far.
        self.versions: Counter[AliasClass] = Counter()

    @recursive
    def block(self, block: Block) -> None:
        added = []
        for op in block.contents():
            key: tuple[object, ...]
            if op.pure:
                args = frozenset(op.args) if isinstance(op, arith.ArithOp) and op.commutative else op.args
                key = type(op), args, op.result.type, op.props and constants.key(op.props)
            elif isinstance(op, loom.LoadOp):
                key = op.args[0], self.versions[self.aliases.alias_class(op.args[0])]
            else:
                # An iteration follows all that the one before it did.
                for each in op.nested_ops() if isinstance(op, loom.LoopOp) else (op,):
                    for changed in self.aliases.clobbers(each) if each.has_side_effects else ():
                        self.versions[changed] += 1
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
