"""Kernel variants: a module's source, compiled again as each device and each kind of launch needs it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from loomc.driver.artifacts import Artifact, Build
from loomc.driver.job import Job
from loomc.driver.options import Options
from loomc.runtime.device import Device, Pipeline, Signature
from loomc.runtime.errors import DeviceError
from loomc.runtime.wrappers import load_wrapped
from loomc.support import targets
from loomc.support.diagnostics import CompileError, Diagnostic, UnsuitedError, warn

if TYPE_CHECKING:
    from loomc.dialects.loom import FuncOp

_HALF_FEATURES = {"f16", "storage16", "uniform16", "immediate16"}
#: The features that loomc makes up for with the same results.
_EMULATED = {"f32_atomics", "workgroup_f32_atomics"}


def signature_of(artifact: Artifact) -> Signature:
    return Signature.reflected(artifact.reflection["entry_points"][0], artifact.reflection["features"])


def _load(artifact: Artifact, load: Callable[[Signature], Pipeline]) -> Pipeline:
    launch = artifact.reflection["entry_points"][0]["launch"]
    return load_wrapped(load, signature_of(artifact), launch)


class Builds:
    """One source, and what it has compiled to under the options that devices have called for."""

    def __init__(self, job: Job, cached: bool, likely: Device | None) -> None:
        """The first build finds the errors and the interface. It suits the likely device, to save another."""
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
        self._job = job._replace(lower=self.first.snapshot) if self.first.snapshot else job
        self._known = [(options, self.first)]

    def suited(self, device: Device) -> Options:
        """A target that was asked for stays, but for what would be wrong on the device."""
        own = targets.for_device(device)
        name = own if own == "wgpu" else self.asked.target or own
        wanted = targets.TARGETS[name]
        missing = ("dot4",) * (wanted.dot4 and "integer_dot" not in device.features)
        missing += tuple(
            flag for flag in targets.PROMISES if getattr(wanted, flag) and not getattr(targets.TARGETS[own], flag)
        )
        if device.kind in ("vulkan", "wgpu"):
            missing += (*sorted(_EMULATED - device.features), *["long_loops"] * bool(device.limits.loop_iterations))
        target = self.asked.target if wanted is targets.GENERIC else name
        backend = "ptx" if device.kind == "cuda" else "spirv"
        controls = tuple(sorted(targets.FLOAT_CONTROLS & device.features))
        return replace(
            self.asked, target=target, missing=missing, float_controls=controls, backend=backend, hosted=True
        )

    def get(self, options: Options) -> Build:
        found = next((build for known, build in self._known if known == options), None)
        if found is None:
            # The source's own warnings have been given.
            fresh = options.for_any_device(self.asked.target) != self.asked
            job = self._job._replace(options=options)
            found = job.build(warn if fresh else lambda warning: None, self.cached and self.first.reusable)
            self._known.append((options, found))
        return found

    def ir(self, name: str, options: Options, legal: bool) -> FuncOp:
        """Only the reference and wgpu devices need a kernel's IR, so it is made again on request."""
        with self._job._replace(options=options).compiling(lambda warning: None) as compilation:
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

    def options(self, device: Device) -> Options:
        suited = self.builds.suited(device)
        missing = suited.missing + ("alignment",) * (not self.aligned)
        return replace(suited, noalias=self.noalias, disable=suited.disable + self.disable, missing=missing)

    def artifact(self, device: Device) -> Artifact:
        return self.builds.get(self.options(device)).kernels[self.name]

    def load(self, device: Any) -> Pipeline:
        builds, name, options = self.builds, self.name, self.options(device)
        if device.kind == "reference":
            signature = signature_of(builds.first.kernels[name])
            return cast(Pipeline, device.load_ir(builds.ir(name, options, False), signature))
        artifact = self.artifact(device)
        signature = signature_of(artifact)
        needed = artifact.reflection["entry_points"][0]["launch"]["immediate_bytes"]
        if signature.immediate_bytes <= device.limits.immediate_bytes < needed:
            options = replace(options, missing=(*options.missing, "immediates"))
            artifact = builds.get(options).kernels[name]
        if device.kind == "cuda":
            symbol = artifact.reflection["entry_points"][0]["symbol"]
            device.check(signature)
            return _load(artifact, lambda whole: device.load(artifact.code, whole._replace(entry=symbol)))
        if "f64" in signature.features - device.features:
            options = self._without_f64(device, options)
            artifact = builds.get(options).kernels[name]
            signature = signature_of(artifact)
        if "f16" in signature.features and (signature.features - device.features) & _HALF_FEATURES:
            lacks = min((signature.features - device.features) & _HALF_FEATURES)
            warn(Diagnostic("warning", f"{device.name} has no {lacks}, so kernel '{name}' emulates f16", None))
            missing = options.missing + ("storage16",) * ("storage16" not in device.features)
            options = replace(options, f16="emulated", missing=missing)
            artifact = builds.get(options).kernels[name]
            signature = signature_of(artifact)
        if device.kind == "wgpu":
            from loomc.backends.wgsl import kernel as wgsl

            device.check(signature)
            write = partial(wgsl.emit, builds.ir(name, options, True))
            return _load(artifact, lambda whole: device.load_padded(write, whole._replace(entry=wgsl.ENTRY)))
        return _load(artifact, partial(device.load, artifact.code))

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
