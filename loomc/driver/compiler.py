"""Runs a compilation, one stage at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, TypeVar

from xdsl.passes import ModulePass

from loomc import backends
from loomc.analysis.convergence import check_uniformity
from loomc.analysis.cost_model import plans_to_time
from loomc.analysis.trip_counts import is_oblivious
from loomc.backends import reflection
from loomc.backends.interface import Settings
from loomc.dialects import loom
from loomc.driver import pipeline, plugins
from loomc.driver.artifacts import Artifact
from loomc.driver.options import Options
from loomc.driver.parameters import resolve
from loomc.frontends.request import Request
from loomc.ir import ModuleOp, top_level, types_of
from loomc.ir.verifier import verify
from loomc.passes.canonical.mark_accurate import MarkAccuratePass
from loomc.passes.lower.differentiate import IsolateKernelPass
from loomc.passes.optimize.guess_windows import GuessWindowsPass, window_of
from loomc.passes.support.base import PassContext
from loomc.support.diagnostics import CompileError, Report, Source
from loomc.support.plans import Launch, Plan

if TYPE_CHECKING:
    from loomc.driver.statistics import Statistics

_T = TypeVar("_T")
#: WGSL asks only for the bounds that Vulkan gives, and IR has its own marks.
_ACCURATE_LANGUAGES = ("flow", "python")


def _read_library(root: Source, files: Sequence[Source]) -> ModuleOp:
    from loomc.frontends import wgsl

    return wgsl.lower(Request(root, Report(strict=True), files, {}, trusted=True))


def pass_context(report: Report) -> PassContext:
    return PassContext(report, _read_library)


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
        plugins.load()
        self.language = language
        self._lower = lower
        self.backend = backends.find(options.backend)
        missing = options.missing if options.hosted else (*options.missing, *self.backend.missing)
        self.options = replace(options, target=options.target or self.backend.default_target, missing=missing)
        self.report = Report(options.strict)
        keeps_overrides = self.backend.keeps_overrides and not options.hosted
        self.request = Request(source, self.report, includes, options.defines, options.entry, keeps_overrides)
        self.request.names_subscripts = self.backend.name == "reference"
        self.request.differentiates = options.gradient is not None
        #: Set this to have each step measured.
        self.statistics: Statistics | None = None
        self._module: ModuleOp | None = None
        self._optimized = False
        self._verified: object = None
        self._interfaces: dict[loom.FuncOp, reflection.Json] | None = None
        #: For a source in SPIR-V, its own reflection.
        self._declared: reflection.Json = {"features": [], "entry_points": []}

    def check(self) -> None:
        """Find every error that compiling would, but for those that only say what else to pass."""
        self.request.checking = True
        self.optimized()

    def lowered(self) -> ModuleOp:
        if self._module is None:
            self._module = self._step("front end", self._front_end)
            self._verify(f"the {self.language} front end")
            self._mark_accurate()
            if self.options.gradient:
                self._declared["entry_points"] = []
                self.run([IsolateKernelPass(self.options.gradient.kernel)])
        return self._module

    def _mark_accurate(self) -> None:
        if self.language in _ACCURATE_LANGUAGES:
            self.run([MarkAccuratePass(everywhere=self.options.fp != "fast")])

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
        if self.language == "spv":
            from loomc.frontends import spirv

            module, self._declared = spirv.lower(self.request)
            return module
        from loomc.frontends import mlir

        return mlir.lower(self.request)

    def _compile_emitted(self, module: ModuleOp) -> bytes:
        """The program sees these bytes, so they must not depend on the device that it is being compiled for."""
        options = replace(self.options.for_any_device(None), f16="native")
        return Compilation(self.request.source, self.language, options, (), lambda _: module).artifact().code

    def optimized(self) -> ModuleOp:
        module = self.lowered()
        if not self._optimized:
            self._extend("start")
            self.run(pipeline.normalize(self.options))
            # SPIR-V asks only that control flow turn out to be uniform, and not that this can be proven.
            if self.language != "spv":
                check_uniformity(module, self.report)
            self._extend("before-optimize")
            self.run(pipeline.optimize(self.options))
            self._extend("after-optimize")
            self.run(pipeline.differentiate(self.options))
            self._optimized = True
        return module

    def legalized(self) -> ModuleOp:
        """The module as the back end takes it. This changes the one that `optimized` returned."""
        module = self.optimized()
        if self._interfaces is None:
            # The libraries' exact arithmetic is no part of the interface, since `hide-operands` keeps it anywhere.
            self._interfaces = {kernel: self._describe(kernel) for kernel in loom.kernels(module)}
            if self.backend.legalizes:
                self._legalize(self._interfaces)
            for op in top_level(module).walk():
                if not self.backend.supports(op):
                    problem = f"the {self.backend.name} back end has no instruction for {op.name}"
                    raise CompileError(problem, op.span, "the plug-in that makes this op must lower it")
        return module

    def _describe(self, kernel: loom.FuncOp) -> reflection.Json:
        interface = reflection.describe_kernel(kernel)
        for declared in self._declared["entry_points"]:
            if declared["name"] == kernel.symbol:
                interface |= {key: declared[key] for key in ("bindings", "immediates")}
                interface["exact"] = declared["exact"] or (interface["exact"] and self.options.fp == "strict")
        return interface

    def _legalize(self, interfaces: dict[loom.FuncOp, reflection.Json]) -> None:
        bounded = {kernel: self.options.hosted and is_oblivious(kernel) for kernel in interfaces}
        self.run(pipeline.link(self.options, self.backend, self.settings.machine))
        if self.options.f64 == "df64":
            for kernel, interface in interfaces.items():
                interface["exact"] = reflection.is_exact(kernel)
        self.run(pipeline.prepare(self.options, self.settings))
        plans = self._specialize(interfaces)
        self.run(pipeline.legalize(self.options, self.backend, self.settings))
        for kernel, interface in interfaces.items():
            interface["workgroup_size"] = list(kernel.workgroup_size)
            interface["workgroup_bytes"] = reflection.workgroup_layout(kernel)[1]
            if self.options.hosted:
                interface["launch"] = reflection.describe_launch(kernel)
                interface["launch"] |= {"is_bounded": bounded[kernel], "plans": plans.get(kernel, [])}

    def _specialize(self, interfaces: dict[loom.FuncOp, reflection.Json]) -> dict[loom.FuncOp, list[Plan]]:
        """Returns the plans that are worth timing, for a launch that has none yet."""
        options, name = self.options, self.request.source.name
        launch = options.launch or Launch()
        known, assumed = (resolve(each, interfaces.values(), name) for each in (launch.scalars, options.assume.items()))
        plans = {}
        if options.opt == 2 and (options.launch or options.plan or assumed):
            self.run(pipeline.specialize(launch, known, assumed))
            if options.launch and not options.plan and "coarsen" not in self.settings.machine.off:
                plans = {each: plans_to_time(each) for each in interfaces}
            self.run(pipeline.restructure(options, self.settings, options.plan or Plan()))
        elif (
            options.guesses
            and GuessWindowsPass.name not in self.settings.machine.off
            and any(map(window_of, interfaces))
        ):
            self.run(pipeline.guess_windows(options, self.settings))
        return plans

    @cached_property
    def settings(self) -> Settings:
        return pipeline.settings_for(self.options, self.backend, all(each.subnormals for each in self.kernels()))

    def artifact(self, only: loom.FuncOp | None = None) -> Artifact:
        """One binary, with one kernel of the module or all of them."""
        kernels = [only] if only else self.kernels()
        self.legalized()
        assert self._interfaces is not None
        entries = [self._interfaces[each] for each in kernels]
        settings, fused = self.settings, "fused_fma" in self._declared["features"]
        if fused:
            # What a source counts on, its output counts on too.
            settings = settings._replace(machine=replace(settings.machine, fuses=True))
        code, features = self.backend.emit(kernels, settings, any(entry["exact"] for entry in entries))
        features = sorted({*features, "fused_fma"}) if fused and not self.backend._always_fuses else features
        for entry, kernel in zip(entries, kernels, strict=True):
            entry |= {"symbol": symbol} if (symbol := self.backend.symbol(kernel)) else {}
        return Artifact(code, {"features": list(features), "entry_points": entries})

    def _extend(self, point: str) -> None:
        """Run the passes that plug-ins have put at a point. What they make is as accurate as the source's language."""
        if passes := pipeline.extensions(point):
            self.run(passes, verified=True)
            self._mark_accurate()

    def run(self, passes: Sequence[ModulePass], verified: bool = False) -> None:
        """Run passes on the module. If `verified`, it is an error when one leaves invalid IR."""
        context, module = pass_context(self.report), self.lowered()
        for each in passes:
            self._step(each.name, partial(each.apply, context, module))
            if not verified:
                self._verify(each.name)
                continue
            try:
                verify(module)
            except CompileError as error:
                error.add(f"the pass {each.name} left this, which is a fault in that pass")
                raise

    def _step(self, name: str, work: Callable[[], _T]) -> _T:
        return self.statistics.measure(name, work, self._module) if self.statistics else work()

    def _verify(self, culprit: str) -> None:
        if self.paranoid:
            # Most passes find nothing to change, which is several times quicker to see than to verify.
            ops = top_level(self.lowered()).walk()
            state = [(op, op.parent, op.args, op.props, types_of(op.outputs)) for op in ops]
            if state == self._verified:
                return
            self._verified = state
            try:
                verify(self.lowered())
            except CompileError as error:
                raise AssertionError(f"{culprit} left invalid IR:\n{error}") from None
