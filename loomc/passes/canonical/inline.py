"""Inlines every call."""

from __future__ import annotations

from dataclasses import dataclass
from graphlib import TopologicalSorter

from xdsl.context import Context
from xdsl.passes import ModulePass

from loomc.dialects import loom
from loomc.dialects.builder import Builder
from loomc.ir import ModuleOp, Op, Value
from loomc.passes.canonical.merge_returns import MergeReturnsPass
from loomc.passes.support import regions
from loomc.passes.support.folding import FoldingBuilder, FoldingCloner
from loomc.support import limits
from loomc.support.diagnostics import CompileError


@dataclass(frozen=True)
class InlinePass(ModulePass):
    """Copies each function into the kernels that call it, and removes it. Results do not change.

    Drivers inline everything too, and with no calls left a pointer never crosses a function's
    boundary, which SPIR-V mostly forbids. A module without kernels keeps its functions.

    With `folds`, constants are folded as the ops are copied, for where no `simplify` follows.
    """

    name = "inline"
    folds: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        kernels = loom.kernels(op)
        functions = {function.symbol: function for function in loom.functions(op)}
        calls = _reachable_calls(kernels, functions)
        for symbol in calls:
            MergeReturnsPass().run(functions[symbol])
        _check_growth(functions, calls)
        for kernel in kernels:
            builder = (FoldingBuilder if self.folds else Builder)(kernel)
            for call in calls[kernel.symbol]:
                builder.before(call)
                call.replace_with(*_Inliner(builder, functions).expand(call.callee, list(call.args)))
        for function in functions.values():
            if kernels and not function.is_kernel:
                function.remove()


def _reachable_calls(kernels: list[loom.FuncOp], functions: dict[str, loom.FuncOp]) -> dict[str, list[loom.CallOp]]:
    calls: dict[str, list[loom.CallOp]] = {}
    pending = [kernel.symbol for kernel in kernels]
    while pending:
        symbol = pending.pop()
        if symbol not in calls:
            calls[symbol] = functions[symbol].body.find(loom.CallOp)
            pending += [call.callee for call in calls[symbol]]
    return calls


def _check_growth(functions: dict[str, loom.FuncOp], calls: dict[str, list[loom.CallOp]]) -> None:
    """Refuse a kernel that would be too large or too deep, before any of it is copied."""
    sizes: dict[str, int] = {}
    heights: dict[str, int] = {}
    chains: dict[str, int] = {}
    callees = {symbol: [call.callee for call in made] for symbol, made in calls.items()}
    for symbol in TopologicalSorter(callees).static_order():
        function = functions[symbol]
        sizes[symbol] = len(function.body.walk()) + sum(sizes[each] for each in callees[symbol])
        nested = [regions.depth(call) + heights[call.callee] for call in calls[symbol]]
        heights[symbol] = max([regions.height(function.body), *nested])
        chains[symbol] = 1 + max((chains[each] for each in callees[symbol]), default=0)
        for size, limit, what in (
            (sizes[symbol], limits.KERNEL_OPS, "operations"),
            (heights[symbol], limits.REGION_DEPTH, "levels of nesting"),
            (chains[symbol], limits.CALL_DEPTH, "levels of calls"),
        ):
            if size > limit:
                raise CompileError(f"with its calls inlined, '{symbol}' has more than {limit:,} {what}", function.span)


class _Inliner(FoldingCloner):
    def __init__(self, builder: Builder, functions: dict[str, loom.FuncOp]) -> None:
        super().__init__(builder)
        self.functions = functions

    def expand(self, symbol: str, args: list[Value]) -> list[Value]:
        return self.copies(self.enter(self.functions[symbol].body, args).args)

    def clone(self, op: Op, args: list[Value]) -> Op | None:
        if not isinstance(op, loom.CallOp):
            return super().clone(op, args)
        self.bind(op.outputs, self.expand(op.callee, args))
        return None
