"""The SASS back end. It writes NVIDIA's machine code as a cubin, with the launch ABI of the PTX back end."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.passes import ModulePass

from loomc.backends import ptx
from loomc.backends.interface import Backend, Binary, Settings
from loomc.backends.machine.verifier import VerifySchedulePass
from loomc.backends.sass import cubin, encoder
from loomc.backends.sass.architectures import FOR_TARGET, Architecture
from loomc.backends.sass.link import LinkPass
from loomc.backends.sass.pipeline import assemble
from loomc.dialects import loom, machine
from loomc.passes.optimize.expose_offsets import ExposeOffsetsPass
from loomc.support.diagnostics import CompileError
from loomc.support.targets import Target


class SassBackend(Backend):
    name = "sass"
    default_target = "hopper"
    missing_ops = ptx.BACKEND.missing_ops
    _adds_f64 = True
    _always_fuses = True

    def machine(self, target: Target) -> Target:
        architecture_for(target)
        return ptx.BACKEND.machine(target)

    def lowering(self, settings: Settings) -> list[ModulePass]:
        return [LinkPass(), *[ExposeOffsetsPass()] * (settings.opt == 2), *super().lowering(settings)]

    def emit(self, kernels: Sequence[loom.FuncOp], settings: Settings, exact: bool) -> Binary:
        """Every device that takes a cubin has every feature."""
        return Binary(assemble(kernels, architecture_for(settings.machine), "alignment" not in settings.missing))

    def symbol(self, kernel: loom.FuncOp) -> str:
        return ptx.BACKEND.symbol(kernel)

    def validate(self, code: bytes) -> None:
        """Decodes the cubin, and verifies the schedule of what is really in it."""
        architecture, kernels, _ = cubin.read(code)
        for each in kernels:
            decoded = encoder.decode(architecture.number, each.code)
            VerifySchedulePass().run(machine.FuncOp.of(decoded, symbol=each.name, isa=architecture.name))


def architecture_for(target: Target) -> Architecture:
    if target.name not in FOR_TARGET:
        problem = f"the sass back end has no machine code for the target '{target.name}'"
        raise CompileError(problem, None, f"choose one of {', '.join(FOR_TARGET)}")
    return FOR_TARGET[target.name]


def disassemble(code: bytes) -> str:
    """A cubin of loomc's own, in NVIDIA's syntax."""
    architecture, kernels, _ = cubin.read(code)
    lines = [f"// Written by loomc for {architecture.name}."]
    for each in kernels:
        lines += ["", f"{each.name}:  // {each.registers} registers, {each.frame_bytes} bytes of local memory"]
        lines += encoder.listing(architecture.number, each.code)
    return "\n".join([*lines, ""])


BACKEND = SassBackend()
