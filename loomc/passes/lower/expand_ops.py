"""Lowers the ops that plug-ins have added."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from loomc.dialects import loom
from loomc.dialects.builder import Builder
from loomc.ir import Op, Value, types_of
from loomc.passes.support.base import FunctionPass
from loomc.support.diagnostics import CompileError

#: Builds simpler ops before an op, and returns what replaces its results.
Lowering = Callable[[Builder, Any], Value | Sequence[Value] | None]
#: The point of the pipeline at which each kind of op is lowered, and how.
LOWERINGS: dict[type[Op], tuple[str, Lowering]] = {}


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
                made = lowerings[type(op)](b, op)
                values = [made] if isinstance(made, Value) else made or []
                if types_of(values) != types_of(op.outputs):
                    raise CompileError(f"the lowering of {op.name} gives other types than its results have", op.span)
                op.replace_with(*values)
