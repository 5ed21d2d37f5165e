"""The WGSL back end. Its text is for browsers, for hosts on wgpu or Dawn, and for loomc's own wgpu device."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from xdsl.passes import ModulePass

from loomc.backends.interface import Binary, Settings
from loomc.backends.spirv import SpirvBackend
from loomc.backends.wgsl.declarations import INFINITY_BITS, Declarations
from loomc.backends.wgsl.instructions import Padding
from loomc.backends.wgsl.kernel import KernelWriter
from loomc.backends.wgsl.names import Names, legal
from loomc.dialects import loom
from loomc.passes.legalize.bind_immediates import BindImmediatesPass
from loomc.passes.legalize.flatten_uniforms import FlattenUniformsPass
from loomc.support.diagnostics import CompileError
from loomc.support.targets import PROMISES, TARGETS, Target
from loomc.support.wgsl_words import HEADER

#: What wgpu calls the features that a host must ask for.
_REQUESTS = {"f16": "shader-f16", "f64": "shader-f64", "int64": "shader-int64", "subgroup_basic": "subgroups"}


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
        return super().finishing(settings) if settings.hosted else [BindImmediatesPass(exported=True)]

    def emit(self, kernels: Sequence[loom.FuncOp], settings: Settings, exact: bool) -> Binary:
        text, features = _module(kernels, settings.hosted, {})
        return Binary(text.encode(), sorted(features))

    def symbol(self, kernel: loom.FuncOp) -> str | None:
        return name if (name := legal(kernel.exported)) != kernel.exported else None

    def program(self, kernel: loom.FuncOp) -> object:
        """A function that writes the WGSL again, given the bytes by which the device has padded each buffer."""
        return partial(_padded, kernel)

    def validate(self, code: bytes) -> None:
        raise CompileError("there is no tool to check WGSL with, so leave out --validate", None)


BACKEND = WgslBackend()


def _padded(kernel: loom.FuncOp, padding: Padding) -> str:
    return _module([kernel], True, padding)[0]


def _module(kernels: Sequence[loom.FuncOp], hosted: bool, padding: Padding) -> tuple[str, set[str]]:
    """The text, and the features that it needs."""
    names, copied = Names(), dict(kernels[0].preamble or ())
    names.shared |= {INFINITY_BITS, *copied}
    entries = [names.fresh(each.exported, is_shared=True) for each in kernels]
    module = Declarations(kernels, names)
    for variable in (each for kernel in kernels for each in kernel.args):
        module.variable(variable)
    functions = [
        KernelWriter(module, kernel, padding).write(name) for kernel, name in zip(kernels, entries, strict=True)
    ]
    needs = [_REQUESTS[each] for each in sorted(module.features) if each in _REQUESTS]
    head = [HEADER, *[f"// The device must have {', '.join(needs)}."] * bool(needs)]
    directives = {text for text in copied.values() if text.startswith("enable ")}
    directives |= {"enable f16;"} if "f16" in module.features else set()
    # Tint demands this directive and naga refuses it, so a source in WGSL decides for itself.
    if "subgroup_basic" in module.features and kernels[0].preamble is None and not hosted:
        directives.add("enable subgroups;")
    if "enable subgroups;" in directives and any(each.body.find(loom.SubgroupOp) for each in kernels):
        # loomc has made that check on the source, where the source wanted it.
        directives.add("diagnostic(off, subgroup_uniformity);")
    overrides = [text for text in copied.values() if text not in directives]
    parts = ["\n".join(each) for each in (head + sorted(directives, reverse=True), overrides)]
    return "\n\n".join(
        filter(None, [*parts, *module.structs, "\n".join(module.variables), *functions])
    ) + "\n", module.features
