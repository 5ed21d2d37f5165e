"""Checks a module: each op's own rules, and the scopes and exits that xDSL's `verify` does not know."""

from __future__ import annotations

from collections.abc import Iterable
from graphlib import CycleError, TopologicalSorter

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from loomc.dialects import loom
from loomc.ir.core import Block, Op, Value, types_of
from loomc.ir.types import Pointer, Type
from loomc.support import limits
from loomc.support.diagnostics import CompileError


def verify(module: ModuleOp) -> None:
    _Verifier(module).run()


def _fail(op: Operation, problem: str) -> CompileError:
    return CompileError(f"{op.name} {problem}", op.span if isinstance(op, Op) else None)


class _Verifier:
    def __init__(self, module: ModuleOp) -> None:
        self.module = module
        self.visible: set[Value] = set()
        self.functions: dict[str, loom.FuncOp] = {}
        self.calls: dict[str, list[str]] = {}

    def run(self) -> None:
        for op in self.module.ops:
            if not isinstance(op, (loom.GlobalOp, loom.FuncOp)):
                raise _fail(op, "cannot stand outside a function")
            self._check(op)
            self.visible.update(op.outputs)
            if isinstance(op, loom.FuncOp) and self.functions.setdefault(op.symbol, op) is not op:
                raise _fail(op, f"defines '{op.symbol}' again")
        for function in self.functions.values():
            self.function = function
            self._block(self.function.body, None, 0)
        try:
            TopologicalSorter(self.calls).prepare()
        except CycleError as cycle:
            raise _fail(self.functions[cycle.args[1][0]], "calls itself") from None

    def _check(self, op: Op) -> None:
        if not self.visible.issuperset(op.args):
            raise _fail(op, "uses a value that is not visible here")
        values = [*op.outputs, *(param for block in op.blocks for param in block.params)]
        if not all(isinstance(value.type, Type) and not value.type.abstract for value in values):
            raise _fail(op, "has a type that the IR does not allow")
        has_regions = isinstance(op, (loom.FuncOp, loom.BranchOp, loom.LoopOp))
        if len(op.blocks) != len(op.regions) or (op.blocks and not has_regions):
            raise _fail(op, "has the wrong regions")
        try:
            problem = op.problem()
        except (AttributeError, LookupError, TypeError, ValueError):
            problem = "has the wrong operands, results or data"
        if problem:
            raise _fail(op, problem)

    def _block(self, block: Block, loop: Op | None, depth: int) -> None:
        """`loop` is the loop whose body holds this block, if an exit may target it."""
        ops = block.contents()
        if depth > limits.REGION_DEPTH:
            raise _fail(block.parent_op(), f"is nested more than {limits.REGION_DEPTH} deep")
        if not ops or not isinstance(ops[-1], loom.Terminator):
            raise _fail(block.parent_op(), "has a region that does not end in a terminator")
        defined = list(block.params)
        self.visible.update(defined)
        for op in ops:
            if not isinstance(op, Op) or isinstance(op, (loom.GlobalOp, loom.FuncOp)):
                raise _fail(op, "cannot stand inside a function")
            self._check(op)
            if isinstance(op, loom.Terminator):
                self._terminator(op, loop)
            elif isinstance(op, loom.CallOp):
                self._call(op)
            for index, inner in enumerate(op.blocks):
                target = loop if isinstance(op, loom.BranchOp) else None if index else op
                self._block(inner, target, depth + 1)
            defined += op.outputs
            self.visible.update(op.outputs)
        self.visible.difference_update(defined)

    def _call(self, op: Op) -> None:
        callee = self.functions.get(op.data) if isinstance(op.data, str) else None
        if callee is None or callee.is_kernel:
            raise _fail(op, f"needs a function, and '{op.data}' is none")
        self.calls.setdefault(self.function.symbol, []).append(op.data)
        self._passes(op, types_of(callee.body.params))
        if types_of(op.outputs) != callee.returns:
            raise _fail(op, f"has other results than '{op.data}' returns")

    def _terminator(self, op: Op, loop: Op | None) -> None:
        parent = op.block.parent_op()
        if op.following is not None or op.outputs:
            raise _fail(op, "must end its block, and has no results")
        if any(isinstance(arg.type, Pointer) for arg in op.args):
            raise _fail(op, "cannot pass on a pointer")
        if isinstance(op, loom.YieldOp):
            if not isinstance(parent, loom.BranchOp):
                raise _fail(op, "must end a region of an if or a switch")
            self._passes(op, types_of(parent.outputs))
        elif isinstance(op, loom.NextOp):
            if not isinstance(parent, loom.LoopOp) or op.block is parent.body:
                raise _fail(op, "must end the second region of a loop")
            self._passes(op, types_of(parent.body.params))
        elif isinstance(op, loom.ReturnOp):
            self._passes(op, self.function.returns)
        elif isinstance(op, (loom.BreakOp, loom.ContinueOp)):
            if loop is None:
                raise _fail(op, "must be in the body of a loop")
            self._passes(op, types_of(loop.outputs if isinstance(op, loom.BreakOp) else loop.blocks[-1].params))

    def _passes(self, op: Op, wanted: Iterable[Type]) -> None:
        if types_of(op.args) != list(wanted):
            raise _fail(op, f"needs operands ({', '.join(map(str, wanted))})")
