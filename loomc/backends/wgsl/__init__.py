"""The WGSL back end. Its text is for browsers, for hosts on wgpu or Dawn, and for loomc's own wgpu device."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from xdsl.passes import ModulePass

from loomc.backends.interface import Binary, Settings
from loomc.backends.spirv import SpirvBackend
from loomc.backends.wgsl.module import entry_name, write
from loomc.backends.wgsl.variables import check_variables
from loomc.dialects import loom
from loomc.passes.legalize.bind_immediates import BindImmediatesPass
from loomc.passes.legalize.drop_memory_barriers import DropMemoryBarriersPass
from loomc.passes.legalize.flatten_uniforms import FlattenUniformsPass
from loomc.support.diagnostics import CompileError
from loomc.support.targets import PROMISES, TARGETS, Target


class WgslBackend(SpirvBackend):
    """The drivers are the same as for SPIR-V, and so is most of the legalisation."""

    name = "wgsl"
    default_target = "wgpu"
    keeps_overrides = True
    missing = ("dot4", "f32_atomics", "workgroup_f32_atomics", *PROMISES)

    def machine(self, target: Target) -> Target:
        wgpu = TARGETS["wgpu"]
        return replace(target, loses_exactness=True, folds_zeros=True, off=target.off | wgpu.off)

    def lowering(self, settings: Settings) -> list[ModulePass]:
        # A host of its own has taken the source's uniforms as they are.
        return [each for each in super().lowering(settings) if settings.hosted or each.name != FlattenUniformsPass.name]

    def finishing(self, settings: Settings) -> list[ModulePass]:
        passes = super().finishing(settings) if settings.hosted else [BindImmediatesPass(exported=True)]
        return [DropMemoryBarriersPass(), *passes]

    def emit(self, kernels: Sequence[loom.FuncOp], settings: Settings, exact: bool) -> Binary:
        for kernel in kernels if "large_variables" in settings.missing else ():
            check_variables(kernel)
        text, features = write(kernels, settings.hosted, {})
        return Binary(text.encode(), sorted(features))

    def symbol(self, kernel: loom.FuncOp) -> str | None:
        return name if (name := entry_name(kernel)) != kernel.exported else None

    def program(self, kernel: loom.FuncOp) -> object:
        """A function that writes the WGSL again, given the bytes by which the device has padded each buffer."""
        return lambda padding: write([kernel], True, padding)[0]

    def validate(self, code: bytes) -> None:
        raise CompileError("there is no tool to check WGSL with, so leave out --validate", None)


BACKEND = WgslBackend()
