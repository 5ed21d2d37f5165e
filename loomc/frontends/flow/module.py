"""Finds a .flow file's kernels: its `kernel fn`s, its pipelines, and what its emitters build."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from xdsl.dialects.builtin import ModuleOp

from loomc.frontends.flow.defines import apply_defines
from loomc.frontends.flow.emitters import Emitters
from loomc.frontends.flow.kernels import FlowKernels
from loomc.frontends.flow.loader import Unit
from loomc.frontends.kernels import nodes
from loomc.frontends.request import Request
from loomc.frontends.typed.pragmas import refuse
from loomc.frontends.typed.program import Program
from loomc.support.diagnostics import CompileError


def load(request: Request) -> tuple[Unit, Program]:
    unit = Unit(request.source, request.includes, request.report)
    request.repeatable = not unit.read_files
    for pragma in unit.pragmas:
        refuse(pragma, request.report)
    program = Program(request.report)
    program.differentiates = request.differentiates
    return unit, program


def sources_of_kernels(kernels: FlowKernels) -> Iterator[tuple[nodes.Definition | nodes.Let, Callable[[], None]]]:
    """The file's own `kernel fn`s, pipelines and streams, each with what builds it."""
    unit = kernels.unit
    for definition in filter(unit.is_own, unit.definitions.values()):
        if isinstance(definition, nodes.Pipeline):
            yield definition, partial(kernels.pipeline, definition)
        elif isinstance(definition, nodes.Function) and nodes.is_kernel(definition):
            yield definition, partial(kernels.kernel, definition)
    for node in filter(unit.is_own, unit.statements):
        if isinstance(node, nodes.Let) and node.kind == "stream" and isinstance(node.value, nodes.Pipe):
            yield node, partial(kernels.stream, node)


def lower(request: Request, assemble: Callable[[ModuleOp], bytes]) -> ModuleOp:
    """`assemble` compiles a module to SPIR-V, for programs that ask for a kernel's bytes."""
    unit, program = load(request)
    settable = apply_defines(unit, request)
    builds: dict[str, Callable[[], None]] = {}
    for node, build in sources_of_kernels(FlowKernels(unit, program, request)):
        if builds.setdefault(node.name, build) is not build:
            raise CompileError(f"there is already a kernel '{node.name}'", node.span)

    emitters = Emitters(unit, program, request, assemble)
    emitted = {} if request.entry in builds else emitters.run()
    request.check_defines([*settable, *emitters.parameters], "constant")
    if request.entry == "main" and "main" not in builds and len(emitted) == 1:
        request.entry = next(iter(emitted))
    wanted = request.wanted([*builds, *emitted])
    if not wanted and not request.checking:
        note = "a kernel is a 'kernel fn', a pipeline, or what a program passes to ir_emit_spirv"
        raise CompileError("there is no kernel to compile", request.source.name, note)
    for name, kernel in emitted.items():
        if name in builds:
            raise CompileError(f"there is already a kernel '{name}'", kernel.span)
        if name not in wanted:
            kernel.remove()
    for name in wanted:
        if name in builds:
            builds[name]()
    return program.module


def lower_one(unit: Unit, definition: nodes.Function | nodes.Pipeline, request: Request) -> ModuleOp:
    """A kernel of a program that is running. What its constants print has been printed already."""
    program = Program(request.report)
    kernels = FlowKernels(unit, program, request)
    kernels.constants.quiet = True
    if isinstance(definition, nodes.Pipeline):
        kernels.pipeline(definition)
    else:
        kernels.kernel(definition)
    return program.module
