"""The passes from legalised IR to a cubin, in order."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.passes import ModulePass

from loomc.backends.machine.allocate import AllocatePass
from loomc.backends.machine.coalesce import CoalescePass
from loomc.backends.machine.dce import DcePass
from loomc.backends.machine.isa import MachinePass
from loomc.backends.machine.predicate import PredicatePass
from loomc.backends.machine.rotate import RotatePass
from loomc.backends.machine.schedule import SchedulePass
from loomc.backends.machine.verifier import VerifySchedulePass
from loomc.backends.machine.waits import InsertWaitsPass
from loomc.backends.sass import cubin, encoder
from loomc.backends.sass.architectures import HIDDEN_REGISTERS, Architecture
from loomc.backends.sass.finish import FinishPass
from loomc.backends.sass.link import LinkPass
from loomc.backends.sass.memory import Tables
from loomc.backends.sass.reconverge import ReconvergePass
from loomc.backends.sass.selection import SelectPass, select
from loomc.dialects import loom, machine, registry, sass


def machine_passes(registers: int = 0) -> list[MachinePass]:
    """`registers` caps those of an invocation, unless it is 0."""
    most = registers and registers - HIDDEN_REGISTERS
    # Without their copies, branches are shorter. The ones that are left then say which scopes need barriers.
    control = [DcePass(), CoalescePass(), PredicatePass(), ReconvergePass(), RotatePass()]
    return [*control, SchedulePass(most), AllocatePass(most), FinishPass(), InsertWaitsPass(), VerifySchedulePass()]


def assemble(
    kernels: Sequence[loom.FuncOp], architecture: Architecture, aligned: bool = True, registers: int = 0
) -> bytes:
    """`aligned` says that buffers start at multiples of 16 bytes."""
    tables, made = Tables(), []
    for kernel in kernels:
        function = select(kernel, architecture, tables, aligned)
        for each in machine_passes(registers):
            each.run(function)
        code, count = encoder.encode(architecture.number, function.code), function.registers + HIDDEN_REGISTERS
        sizes = function.workgroup_size, function.workgroup_bytes, function.frame_bytes, function.parameters
        made.append(cubin.Kernel(function.symbol, code, count, *sizes))
    return cubin.write(cubin.Cubin(architecture, made, bytes(tables.raw)))


def register() -> dict[str, type[ModulePass]]:
    """Lets the IR's text name the machine dialects, and returns the passes by name. Only `loomc-opt` needs this."""
    for kind in (*machine.OPS, *sass.OPS):
        if kind.name not in registry.OPS:
            registry.add(kind)
    return {each.name: type(each) for each in (LinkPass(), SelectPass(), *machine_passes())}
