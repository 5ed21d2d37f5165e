"""The base of the passes that take one function at a time."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from loomc.dialects import loom
from loomc.support.targets import TARGETS, Target


@dataclass(frozen=True)
class FunctionPass(ModulePass):
    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in loom.functions(op):
            self.run(function)

    @abstractmethod
    def run(self, function: loom.FuncOp) -> None: ...


@dataclass(frozen=True)
class TunedPass(FunctionPass):
    """One that goes by the registers, latencies or banks of a target."""

    target: str = "generic"

    def __post_init__(self) -> None:
        if self.target not in TARGETS:
            raise ValueError(f"there is no target '{self.target}'")

    @property
    def machine(self) -> Target:
        return TARGETS[self.target]
