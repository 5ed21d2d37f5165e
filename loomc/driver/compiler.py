"""Runs a compilation, one stage at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from loomc.analysis import convergence
from loomc.backends import reflection, spirv
from loomc.dialects import loom
from loomc.driver import df64, f32, f64, pipeline
from loomc.driver.artifacts import Artifact
from loomc.driver.options import Options
from loomc.driver.workspace import deep_stack, paused_collector
from loomc.frontends.request import Request
from loomc.ir.core import top_level
from loomc.passes.canonical.mark_accurate import MarkAccuratePass
from loomc.support.diagnostics import CompileError, Report, Source
from loomc.support.targets import Target

if TYPE_CHECKING:
    from loomc.driver.statistics import Statistics

_T = TypeVar("_T")
#: WGSL asks only for the bounds that Vulkan gives, and IR has its own marks.
_ACCURATE_LANGUAGES = ("flow", "python")


class Compilation:
    """Each stage runs the earlier ones first if they have not run. `report` holds the warnings so far."""

    #: Verify the IR after every pass. The tests set this.
    paranoid = False

    def __init__(
        self,
        source: Source,
        language: str,
        options: Options,
        includes: Sequence[Source] = (),
        lower: Callable[[Request], ModuleOp] | None = None,
    ) -> None:
        """`lower` stands in for the language's front end."""
        self.language = language
        self._lower = lower
        self.options = options
        self.report = Report(options.strict)
        self.request = Request(source, self.report, includes, options.defines, options.entry)
        #: Set this to have each step measured.
        self.statistics: Statistics | None = None
        self._module: ModuleOp | None = None
        self._optimized = False
        self._verified: object = None
        self._interfaces: dict[loom.FuncOp, dict[str, Any]] | None = None

    def check(self) -> None:
        """Find every error that compiling would, but for those that only say what else to pass."""
        self.request.checking = True
        self.optimized()

    @deep_stack
    @paused_collector
    def lowered(self) -> ModuleOp:
        if self._module is None:
            self._module = self._step("front end", self._front_end)
            self._verify(f"the {self.language} front end")
            if self.language in _ACCURATE_LANGUAGES:
                self._run([MarkAccuratePass(everywhere=self.options.fp != "fast")])
        return self._module

    def kernels(self) -> list[loom.FuncOp]:
        return loom.kernels(self.lowered())

    def _front_end(self) -> ModuleOp:
        if self._lower:
            return self._lower(self.request)
        if self.language == "wgsl":
            from loomc.frontends import wgsl

            return wgsl.lower(self.request)
        if self.language == "flow":
            from loomc.frontends import flow

            return flow.lower(self.request, self._compile_emitted)
        from loomc.frontends import mlir

        return mlir.lower(self.request)

    def _compile_emitted(self, module: ModuleOp) -> bytes:
        """The program sees these bytes, so they must not depend on the device that it is being compiled for."""
        options = replace(self.options.for_any_device(None), f16="native")
        return Compilation(self.request.source, self.language, options, (), lambda _: module).artifact().code

    @deep_stack
    @paused_collector
    def optimized(self) -> ModuleOp:
        module = self.lowered()
        if not self._optimized:
            self._run(pipeline.normalize(self.options))
            convergence.check_uniformity(module, self.report)
            if self.options.f64 == "df64":
                df64.refuse_error_terms(module)
            self._run(pipeline.optimize(self.options))
            self._optimized = True
        return module

    @deep_stack
    @paused_collector
    def legalized(self) -> ModuleOp:
        """This changes the module that `optimized` returned."""
        module = self.optimized()
        if self._interfaces is None:
            paired, ptx, machine = self.options.f64 == "df64", self.options.backend == "ptx", self._machine()
            # The libraries' exact arithmetic is no part of the interface, since `hide-operands` keeps it anywhere.
            self._interfaces = {kernel: reflection.describe_kernel(kernel) for kernel in loom.kernels(module)}
            if "f64" in self.options.missing and not paired:
                df64.refuse_arithmetic(module)
                linked = df64.lower(module, machine.fuses)
            elif paired:
                df64.check_constants(module, self.report)
                linked = f64.link_others(module, machine, df64.FUNCTIONS)
            else:
                linked = f64.link(module, machine, ptx, self.options.fp == "fast")
            if linked:
                self._run(pipeline.absorb_library(self.options))
            if paired and df64.lower(module, machine.fuses):
                self._run(pipeline.absorb_library(self.options))
                for kernel, interface in self._interfaces.items():
                    interface["exact"] = reflection.is_exact(kernel)
            self._run(pipeline.legalize(self.options, f32.LinkPass(machine, ptx)))
            for kernel, interface in self._interfaces.items():
                interface["workgroup_bytes"] = reflection.workgroup_layout(kernel)[1]
                if self.options.hosted:
                    interface["launch"] = reflection.describe_launch(kernel)
        return module

    def _machine(self) -> Target:
        """The target, with only the float controls that these kernels ask for."""
        machine, kinds = self.options.machine, ["specials"] * (self.options.fp != "fast")
        kinds += ["subnormals"] * all(kernel.subnormals for kernel in self.kernels())
        controls = frozenset(each for each in machine.float_controls if each.startswith(tuple(kinds)))
        return replace(machine, float_controls=controls)

    @deep_stack
    @paused_collector
    def artifact(self, only: loom.FuncOp | None = None) -> Artifact:
        """One binary, with one kernel of the module or all of them."""
        kernels = [only] if only else self.kernels()
        self.legalized()
        assert self._interfaces is not None
        options, entries = self.options, [self._interfaces[each] for each in kernels]
        if options.backend == "ptx":
            from loomc.backends import ptx

            # Every device that takes PTX has every feature.
            entries = [entry | {"symbol": ptx.symbol(each)} for entry, each in zip(entries, kernels, strict=True)]
            code, features = ptx.emit(kernels, options.fp == "fast", "alignment" not in options.missing), list[str]()
        else:
            controls, exact = self._machine().float_controls, any(entry["exact"] for entry in entries)
            # A hosted build is for one device, which is known to fuse if its machine does.
            native, fuses = options.f16 == "native", options.machine.fuses and not options.hosted
            code, features = spirv.emit(kernels, native, options.fp == "fast", controls, exact, fuses)
        return Artifact(code, {"features": features, "entry_points": entries})

    def _run(self, passes: Sequence[ModulePass]) -> None:
        context, module = Context(), self.lowered()
        for each in passes:
            self._step(each.name, partial(each.apply, context, module))
            self._verify(each.name)

    def _step(self, name: str, work: Callable[[], _T]) -> _T:
        return self.statistics.measure(name, work, self._module) if self.statistics else work()

    def _verify(self, culprit: str) -> None:
        if self.paranoid:
            from loomc.ir.verifier import verify

            # Most passes find nothing to change, which is several times quicker to see than to verify.
            state = [
                (op, op.parent, op.args, op.props, [each.type for each in op.outputs])
                for op in top_level(self.lowered()).walk()
            ]
            if state == self._verified:
                return
            self._verified = state
            try:
                verify(self.lowered())
            except CompileError as error:
                raise AssertionError(f"{culprit} left invalid IR:\n{error}") from None
