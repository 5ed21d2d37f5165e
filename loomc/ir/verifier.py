"""Checks a module: each op's own rules, and the scopes and symbols that xDSL's `verify` does not know."""

from __future__ import annotations

from graphlib import CycleError, TopologicalSorter

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.utils.exceptions import VerifyException

from loomc.ir.core import Block, Op, Terminator, Value
from loomc.ir.types import Pointer, Type
from loomc.support import limits
from loomc.support.diagnostics import CompileError
from loomc.support.stack import recursive


def verify(module: ModuleOp) -> None:
    """Raise a `CompileError` at the first op that breaks a rule of the IR."""
    _Verifier().run(module)


def _fail(op: Operation, problem: str) -> CompileError:
    return CompileError(f"{op.name} {problem}", op.span if isinstance(op, Op) else None)


class _Verifier:
    def __init__(self) -> None:
        self.visible: set[Value] = set()
        self.symbols: dict[str, Op] = {}
        #: Each op that refers to a symbol, with that symbol and the one that holds the op.
        self.references: list[tuple[Op, str, str]] = []

    def run(self, module: ModuleOp) -> None:
        for op in module.ops:
            if not isinstance(op, Op) or not op.is_top_level:
                raise _fail(op, "cannot stand outside a function")
            self._op(op, op, 0)
            if (name := op.defines()) and self.symbols.setdefault(name, op) is not op:
                raise _fail(op, f"defines '{name}' again")
        order: TopologicalSorter[str] = TopologicalSorter()
        for op, name, user in self.references:
            order.add(user, name)
            try:
                op.verify_reference(self.symbols.get(name))
            except VerifyException as problem:
                raise _fail(op, str(problem)) from None
        try:
            order.prepare()
        except CycleError as cycle:
            raise _fail(self.symbols[cycle.args[1][0]], "calls itself") from None

    def _op(self, op: Op, top: Op, depth: int) -> None:
        if not self.visible.issuperset(op.args):
            raise _fail(op, "uses a value that is not visible here")
        if not all(isinstance(value.type, Type) and not value.type.abstract for value in op.defined_values()):
            raise _fail(op, "has a type that the IR does not allow")
        if len(op.blocks) != len(op.regions) or (op.blocks and not op.has_regions):
            raise _fail(op, "has the wrong regions")
        try:
            op.verify_()
        except VerifyException as problem:
            raise _fail(op, str(problem)) from None
        if not op.makes_pointer and any(isinstance(each.type, Pointer) for each in op.outputs):
            raise _fail(op, "cannot give a pointer")
        if name := op.refers_to():
            self.references.append((op, name, top.defines() or ""))
        for block in op.blocks:
            self._block(block, top, depth)
        self.visible.update(op.outputs)

    @recursive
    def _block(self, block: Block, top: Op, depth: int) -> None:
        ops = block.contents()
        if depth > limits.REGION_DEPTH:
            raise _fail(block.parent_op(), f"is nested more than {limits.REGION_DEPTH} deep")
        if not ops or not isinstance(ops[-1], Terminator):
            raise _fail(block.parent_op(), "has a region that does not end in a terminator")
        self.visible.update(block.params)
        for op in ops:
            if not isinstance(op, Op) or op.is_top_level:
                raise _fail(op, "cannot stand inside a function")
            self._op(op, top, depth + 1)
        self.visible.difference_update(block.params, *(op.outputs for op in ops))
