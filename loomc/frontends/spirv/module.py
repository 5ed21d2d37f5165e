"""Reads a SPIR-V module: the interface of its entry points, and their code."""

from __future__ import annotations

from collections.abc import Mapping

from loomc.backends.spirv import numbers
from loomc.dialects import loom
from loomc.frontends.request import Define, Request
from loomc.frontends.spirv import names
from loomc.frontends.spirv.binary import Binary, damaged, unsupported
from loomc.frontends.spirv.declarations import Declarations
from loomc.frontends.spirv.functions import KernelReader
from loomc.frontends.spirv.interface import Interface, Json
from loomc.frontends.spirv.usage import Usage
from loomc.frontends.spirv.variables import Variables
from loomc.frontends.typed.program import Program
from loomc.ir import ModuleOp
from loomc.ir.verifier import verify
from loomc.support.diagnostics import CompileError, Source


def reflect(source: Source) -> Json:
    """The reflection of a binary as it is. It need not be one that loomc can compile."""
    declared, usage = _read(source, {})
    return _reflection(declared, usage, [Interface(declared, usage, name) for name in declared.binary.entries])


def reads_lengths(source: Source) -> bool:
    """Whether a binary asks for the length of a buffer's array."""
    return any(each.name == "ArrayLength" for each in Binary(source).definitions.values())


def lower(request: Request) -> tuple[ModuleOp, Json]:
    """The IR, and the reflection of the binary as it is. The IR's types do not always show how a buffer is laid out."""
    if request.includes:
        raise CompileError("SPIR-V cannot include other files", request.source.name)
    declared, usage = _read(request.source, request.defines)
    interfaces = [Interface(declared, usage, name) for name in request.wanted(declared.binary.entries)]
    if declared.unknown:
        raise unsupported(declared.unknown.title, declared.unknown.span)
    request.check_defines(declared.settable, "specialisation constant")
    program = Program(request.report)
    # The kernels come first, so that they keep their names.
    kernels = [_kernel(program, declared.binary, each) for each in interfaces]
    variables = Variables(program, declared, usage)
    for interface, kernel in zip(interfaces, kernels, strict=True):
        KernelReader(program, declared, variables, interface).read(kernel)
    try:
        verify(program.module)
    except CompileError as error:
        raise damaged(error.diagnostic.message, error.diagnostic.where or request.source.name) from None
    return program.module, _reflection(declared, usage, interfaces)


def _read(source: Source, defines: Mapping[str, Define]) -> tuple[Declarations, Usage]:
    declared = Declarations(Binary(source), defines)
    return declared, Usage(declared)


def _reflection(declared: Declarations, usage: Usage, interfaces: list[Interface]) -> Json:
    binary = declared.binary
    features = usage.features | {names.FEATURES[each] for each in binary.capabilities if each in names.FEATURES}
    features.update(["fused_fma"] * (numbers.FUSED_FMA in binary.source_extensions))
    return {"features": sorted(features), "entry_points": [each.reflection() for each in interfaces]}


def _kernel(program: Program, binary: Binary, interface: Interface) -> loom.FuncOp:
    span = binary.functions[interface.function][0].span
    if not interface.name.isidentifier():
        raise unsupported(f"an entry point whose name is {interface.name!r}", span)
    kernel = program.kernel(interface.name, interface.workgroup_size, span)
    for mode in binary.modes[interface.function]:
        if mode.name.isdigit() or mode.name in ("DenormFlushToZero", "RoundingModeRTZ"):
            raise unsupported(f"the execution mode {mode.name}", mode.span)
        if mode.name == "DenormPreserve":
            kernel.subnormals = True
    return kernel
