"""The base of the passes that take one function at a time."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from loomc.dialects import loom


@dataclass(frozen=True)
class FunctionPass(ModulePass):
    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in loom.functions(op):
            self.run(function)

    @abstractmethod
    def run(self, function: loom.FuncOp) -> None: ...
