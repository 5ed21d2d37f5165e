"""What `--stats` reports: each pass's time and effect, and what the passes say by source line."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from time import perf_counter
from typing import NamedTuple, TypeVar, cast

from loomc.analysis import pressure
from loomc.dialects import loom
from loomc.ir import ModuleOp
from loomc.passes.support.base import listener
from loomc.support.diagnostics import Span
from loomc.support.targets import Target

_T = TypeVar("_T")


class _Row(NamedTuple):
    step: str
    seconds: float
    ops: int
    registers: int


class Statistics:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._rows: list[_Row] = []
        self._remarks: Counter[tuple[str, int, str, str]] = Counter()

    def measure(self, step: str, work: Callable[[], _T], module: ModuleOp | None) -> _T:
        """`work` changes a module, or if there is none yet, makes it."""
        token, start = listener.set(lambda span, text: self._note(span, step, text)), perf_counter()
        try:
            made = work()
        finally:
            listener.reset(token)
        seconds, functions = perf_counter() - start, loom.functions(module or cast(ModuleOp, made))
        ops = sum(len(function.body.walk()) for function in functions)
        live = max((pressure.RegisterPressure(each).peak for each in functions), default=0)
        self._rows.append(_Row(step, seconds, ops, live))
        return made

    def _note(self, span: Span | None, step: str, text: str) -> None:
        name, line = (span.source.name, span.source.position(span.start)[0]) if span else ("", 0)
        self._remarks[name, line, step, text] += 1

    def remarks(self, module: ModuleOp) -> list[str]:
        """By source line, given the module at the end."""
        for kernel in loom.kernels(module):
            live, budget = pressure.RegisterPressure(kernel), pressure.budget(kernel, self._target)
            self._note(kernel.span, "result", f"{live.peak} live registers, of {budget} on {self._target.name}")
            for op in kernel.body.walk():
                if isinstance(op, loom.LoopOp):
                    self._note(op.span, "result", f"a loop with {live.within(op)} live registers")
                elif isinstance(op, loom.VarOp):
                    size = op.args[0].type.size
                    self._note(op.span, "result", f"{size} bytes stay in local memory: an index is not constant")
        return [
            f"{name}:{line}: {step}: {text}" + (f" ({count} times)" if count > 1 else "")
            for (name, line, step, text), count in sorted(self._remarks.items(), key=lambda each: each[0][:2])
        ]

    def render(self, module: ModuleOp) -> str:
        lines = [*self.remarks(module), "", f"{'step':20} {'ms':>8} {'ops':>8} {'registers':>10}"]
        lines += [f"{step:20} {seconds * 1e3:8.1f} {ops:8} {live:10}" for step, seconds, ops, live in self._rows]
        return "\n".join([*lines, f"{'total':20} {sum(row.seconds for row in self._rows) * 1e3:8.1f}"])
