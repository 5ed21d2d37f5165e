"""Kernel variants: a module's source, compiled again as each device and each kind of launch needs it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from loomc import backends
from loomc.driver.artifacts import Artifact, Build
from loomc.driver.job import Job
from loomc.driver.options import Options
from loomc.jit.assemblers import backend_for
from loomc.runtime.device import Device, Pipeline, Signature
from loomc.runtime.errors import DeviceError
from loomc.runtime.wrappers import load_wrapped
from loomc.support import resources, targets
from loomc.support.diagnostics import CompileError, Diagnostic, UnsuitedError, warn
from loomc.support.differentiation import Differentiation

if TYPE_CHECKING:
    from loomc.dialects.loom import FuncOp

_HALF_FEATURES = {"f16", "storage16", "uniform16", "immediate16"}
_NARROW_FEATURES = {"storage8", "storage16", "int8", "int16"}
#: The features that loomc makes up for with the same results.
_EMULATED = {"f32_atomics", "workgroup_f32_atomics"}


def signature_of(artifact: Artifact) -> Signature:
    return Signature.reflected(artifact.reflection["entry_points"][0], artifact.reflection["features"])


def load_artifact(device: Device, artifact: Artifact, program: Callable[[], object] = lambda: None) -> Pipeline:
    """`program` is for a device that takes its back end's program rather than code."""
    signature, entry = signature_of(artifact), artifact.reflection["entry_points"][0]
    device.check(signature)

    def load(whole: Signature) -> Pipeline:
        return device.load_compiled(artifact.code, whole._replace(entry=entry.get("symbol", whole.entry)), program)

    return load_wrapped(load, signature, entry["launch"]) if "launch" in entry else load(signature)


class Builds:
    """One source, and what it has compiled to under the options that devices have called for."""

    def __init__(self, job: Job, cached: bool, likely: Device | None) -> None:
        """The first build finds the errors and the interface. It is for the `likely` device, to save a second."""
        self.job, self.asked, self.cached = job, job.options, cached
        options = replace(self.suited(likely), noalias=True) if likely else self.asked
        found: list[Diagnostic] = []
        try:
            self.first = job._replace(options=options).build(found.append, cached)
        except UnsuitedError:
            options, found = self.asked, []
            self.first = job.build(found.append, cached)
        for warning in found:
            warn(warning)
        self._given = {each.message for each in found}
        snapshot = self.first.snapshot
        self._job = job if snapshot is None else job._replace(lower=lambda _: snapshot.clone())
        self._known = [(options, self.first)]

    def suited(self, device: Device, assembler: str | None = None) -> Options:
        """The options for a device. A target that was asked for is kept, less the features that the device lacks."""
        own, backend = targets.for_device(device), backend_for(device, assembler)
        name = own if own == "wgpu" or backend == "sass" else self.asked.target or own
        wanted, actual = targets.TARGETS[name], targets.TARGETS[own]
        missing = ("dot4",) * (wanted.dot4 and "integer_dot" not in device.features)
        missing += tuple(flag for flag in targets.PROMISES if getattr(wanted, flag) and not getattr(actual, flag))
        missing += (*sorted(_EMULATED - device.features), *["long_loops"] * bool(device.limits.loop_iterations))
        missing += ("large_variables",) * (own == "wgpu" and device.chip.driver == "NVIDIA")
        target = self.asked.target if wanted is targets.GENERIC else name
        controls = tuple(sorted(targets.FLOAT_CONTROLS & device.features))
        options = replace(self.asked, target=target, missing=missing, float_controls=controls, backend=backend)
        offered = resources.for_device(backend, own, device.limits, device.chip)
        faults = tuple(flag for flag in targets.faults_of(device) if not getattr(wanted, flag))
        return replace(options, resources=offered, faults=faults, hosted=True)

    def job_for(self, options: Options) -> Job:
        return self._job._replace(options=options)

    def get(self, options: Options) -> Build:
        found = next((build for known, build in self._known if known == options), None)
        if found is None:
            # The source's own warnings have been given, but another back end may have more.
            fresh, said = options.for_any_device(self.asked.target) != self.asked, list[Diagnostic]()
            found = self.job_for(options).build(said.append, self.cached and self.first.reusable)
            for warning in said:
                if fresh or warning.message not in self._given:
                    warn(warning)
            self._given.update(each.message for each in said)
            self._known.append((options, found))
        return found

    def ir(self, name: str, options: Options, legal: bool) -> FuncOp:
        """A kernel's IR, as the back end takes it if `legal`. Few callers need it, so it is made again on request."""
        with self.job_for(options).compiling(lambda warning: None) as compilation:
            (compilation.legalized if legal else compilation.optimized)()
            return next(kernel for kernel in compilation.kernels() if kernel.symbol == name)


class KernelVariant(NamedTuple):
    """One way to compile a kernel of a module."""

    builds: Builds
    name: str
    #: The optional passes that tuning has left out.
    disable: tuple[str, ...] = ()
    #: Whether it is for launches that bind no written buffer twice.
    noalias: bool = False
    #: Whether it is for launches whose buffers all start at multiples of 16 bytes, as a device's own do.
    aligned: bool = True
    #: Whether it is for a grid of one row that is too long for the device, and so comes as several.
    folded: bool = False
    #: As `Options.packed`.
    packed: tuple[str, str, tuple[int, ...]] | None = None
    #: What to make of the kernel, for a tape.
    gradient: Differentiation | None = None
    #: The one that tuning has chosen, in place of the device's.
    assembler: str | None = None

    def options(self, device: Device) -> Options:
        suited = replace(self.builds.suited(device, self.assembler), packed=self.packed)
        if self.gradient:
            suited = replace(suited, gradient=self.gradient, assume={})
        missing = suited.missing + ("alignment",) * (not self.aligned) + ("long_rows",) * self.folded
        return replace(suited, noalias=self.noalias, disable=suited.disable + self.disable, missing=missing)

    def artifact(self, device: Device) -> Artifact:
        return self.builds.get(self.options(device)).kernels[self.name]

    def load(self, device: Device) -> Pipeline:
        options = self.fitted(device)

        def program() -> object:
            return backends.find(device.backend).program(self.builds.ir(self.name, options, True))

        return load_artifact(device, self.builds.get(options).kernels[self.name], program)

    def fitted(self, device: Device) -> Options:
        """The options that make up for whatever the kernel needs and the device lacks."""
        options = self.options(device)
        signature = signature_of(self.artifact(device))
        if "f64" in signature.features - device.features:
            options = self._without_f64(device, options)
            signature = signature_of(self.builds.get(options).kernels[self.name])
        if "f16" in signature.features and (lacks := (signature.features - device.features) & _HALF_FEATURES):
            message = f"{device.name} has no {min(lacks)}, so kernel '{self.name}' emulates f16"
            warn(Diagnostic("warning", message, None))
            options = replace(options, f16="emulated")
        if (signature.features - device.features) & _NARROW_FEATURES:
            options = replace(options, missing=(*options.missing, *sorted(_NARROW_FEATURES - device.features)))
        is_exposed = "cooperative_matrix" in signature.features and options.resources and options.resources.exposed
        if is_exposed and not device._holds_fragments_as_mma():
            options = replace(options, missing=(*options.missing, "mma_fragments"))
        launch = self.builds.get(options).kernels[self.name].reflection["entry_points"][0].get("launch")
        if launch and signature.immediate_bytes <= device.limits.immediate_bytes < launch["immediate_bytes"]:
            options = replace(options, missing=(*options.missing, "immediates"))
        return options

    def _without_f64(self, device: Device, options: Options) -> Options:
        """Moving, comparing and converting doubles is exact anywhere. Pairs are not, so the user must ask for them."""
        if device.allows_df64:
            return replace(options, f64="df64")
        options = replace(options, missing=(*options.missing, "f64"))
        try:
            self.builds.get(options)
        except CompileError as error:
            raise DeviceError(
                f"kernel '{self.name}' needs f64, which {device.name} lacks. To compute on pairs of f32 instead, with "
                "about 14 digits and the range of f32, compile it with f64='df64', or call the device's allow_df64().\n"
                f"{error}"
            ) from None
        return options
