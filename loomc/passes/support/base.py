"""What passes are built on: their context, their remarks, and the base of those that take one function at a time."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.passes import ModulePass

from loomc.dialects import loom
from loomc.ir import ModuleOp, Op
from loomc.support.diagnostics import Report, Source, Span
from loomc.support.targets import TARGETS, Target

#: Lowers a WGSL source, with the libraries that it may call.
ReadWgsl = Callable[[Source, Sequence[Source]], ModuleOp]
listener: ContextVar[Callable[[Span | None, str], None] | None] = ContextVar("listener", default=None)


class PassContext(Context):
    """What the driver lends to passes. They lie below the front ends, and so cannot import one."""

    def __init__(self, report: Report, read_wgsl: ReadWgsl) -> None:
        super().__init__()
        self.report = report
        self.read_wgsl = read_wgsl


@dataclass(frozen=True)
class FunctionPass(ModulePass):
    """A pass that takes one function at a time. A subclass with options is a frozen dataclass of them."""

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


def remark(op: Op, text: str) -> None:
    """Say what a pass did to an op, or why it declined, to whoever is listening."""
    if hear := listener.get():
        hear(op.span, text)
