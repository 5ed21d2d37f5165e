"""What `loomc check` does with a .flow file. It finds many errors, and accepts a program that only a run can finish."""

from __future__ import annotations

import random
from collections.abc import Callable
from functools import partial
from typing import Any

from loomc.dialects import loom
from loomc.frontends.flow import library
from loomc.frontends.flow.calls import Calls
from loomc.frontends.flow.defines import apply_defines
from loomc.frontends.flow.emitters import Emitters
from loomc.frontends.flow.execution.failures import Stopped, Unavailable
from loomc.frontends.flow.module import load, sources_of_kernels
from loomc.frontends.flow.recovery import RecoveringKernels
from loomc.frontends.kernels import nodes
from loomc.frontends.request import Request
from loomc.ir import ModuleOp
from loomc.support.diagnostics import CompileError, Span


def check(request: Request, assemble: Callable[[ModuleOp], bytes]) -> ModuleOp:
    """The module has the kernels that are free of errors. The report must be one that recovers."""
    report = request.report
    unit, program = load(request)
    settable = apply_defines(unit, request)
    builds = [*sources_of_kernels(RecoveringKernels(unit, program, request))]
    names = [node.name for node, _ in builds]

    emitters = _Emitters(unit, program, request, assemble)
    emitted = emitters.run() if unit.is_whole and request.entry not in names else {}
    if request.entry == "main" and "main" not in names and len(emitted) == 1:
        request.entry = next(iter(emitted))
    if unit.is_whole:
        with report.recovering():
            parameters = [param.name for each in emitters.roots for param in each.params[1:]]
            request.check_defines(
                [*settable, *(parameters if emitters.is_cut_short else emitters.parameters)], "constant"
            )
        if not emitters.is_cut_short:
            request.wanted([*names, *emitted])
    kept = {kernel for name, kernel in emitted.items() if request.entry in (None, name)}
    for kernel in set(loom.kernels(program.module)) - kept:
        kernel.remove()

    failed: set[Span | None] = set()
    for node, build in builds:
        if request.entry in (None, node.name):
            try:
                build()
            except CompileError as error:
                report.error(error)
                failed.add(node.span)
    for kernel in loom.kernels(program.module):
        if kernel.span in failed:
            kernel.remove()
    if request.runner:
        Calls(unit, library.BUILTINS | Emitters.builtins(emitters), request.runner).check(
            bool(builds or emitters.roots)
        )
    return program.module


class _Emitters(Emitters):
    """They run in silence, and as far as they can without files, devices or an end to their steps."""

    #: Whether there may be kernels that were not reached.
    is_cut_short = False
    _top_level_ended = False

    def builtins(self) -> dict[str, library.Builtin]:
        numbers, table = random.Random(0), super().builtins()
        if self.request.runner:
            table |= {name: partial(self._as_in_a_run, name) for name in ("vec2", "vec3", "vec4")}
        return table | {"random": lambda: numbers.getrandbits(24) / (1 << 24)}

    def _as_in_a_run(self, name: str, *args: Any) -> Any:
        assert self.request.runner
        return self.request.runner().builtins[name](*args)

    def _finishes(self, work: Callable[[], None]) -> bool:
        try:
            work()
            return True
        except (Unavailable, Stopped) as error:
            _, message, where, _ = error.diagnostic
            note = "the kernels that the program emits after this are not checked"
            self.request.report.warn(message, where if isinstance(where, Span) else None, note)
        except CompileError as error:
            self.request.report.error(error)
        self.is_cut_short = True
        return False

    def _run_top_level(self) -> None:
        self.machine.output = lambda text: None
        self._top_level_ended = self._finishes(super()._run_top_level)

    def _call(self, function: nodes.Function) -> None:
        if self._top_level_ended:
            self._finishes(partial(super()._call, function))
