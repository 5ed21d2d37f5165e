"""Lowers the ops that plug-ins have added."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from loomc.dialects import loom
from loomc.dialects.builder import Builder
from loomc.ir import Op, Value
from loomc.passes.support.base import FunctionPass
from loomc.support.diagnostics import CompileError

#: The point of the pipeline at which each kind of op is lowered, and what builds the values that replace its results.
LOWERINGS: dict[type[Op], tuple[str, Callable[[Builder, Op], Sequence[Value]]]] = {}


@dataclass(frozen=True)
class ExpandOpsPass(FunctionPass):
    """Replaces each op that a plug-in has given a lowering `at` this point of the pipeline. A lowering may use other
    such ops. Results do not change.
    """

    name = "expand-ops"
    at: str = "start"

    def run(self, function: loom.FuncOp) -> None:
        b, lowerings = Builder(function), {kind: how for kind, (at, how) in LOWERINGS.items() if at == self.at}
        for depth in range(len(lowerings) + 1):
            for op in [op for op in function.body.walk() if type(op) in lowerings]:
                if depth == len(lowerings):
                    raise CompileError(f"the lowering of {op.name} leads back to that op", op.span)
                b.before(op)
                op.replace_with(*lowerings[type(op)](b, op))
