"""The SPIR-V back end. It writes SPIR-V 1.3, for Vulkan 1.1, from legalised IR."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from loomc.backends.spirv.kernel import KernelWriter
from loomc.backends.spirv.module import ModuleWriter
from loomc.dialects import arith, loom
from loomc.ir.core import Value


class Binary(NamedTuple):
    code: bytes
    #: What a device must have to load it.
    features: list[str]


def emit(
    kernels: Sequence[loom.FuncOp],
    computes_f16: bool = True,
    fast: bool = False,
    controls: Collection[str] = (),
    exact: bool = False,
    fuses: bool = False,
) -> Binary:
    """Kernels that only convert f16 on its way to and from buffers need no f16 of the device.

    `fast` lets the driver rewrite float arithmetic that is not exact. `controls` are the float controls to set.
    `exact` says that the source asked for exact arithmetic. With `fuses`, an exact `fma` counts on rounding once,
    and the binary says so.
    """
    module = ModuleWriter(_sharing(kernels), fast)
    functions = [KernelWriter(module, kernel).write() for kernel in kernels]
    if not computes_f16:
        module.features.discard("f16")
    ops = (op for kernel in kernels for op in kernel.body.walk())
    if fuses and any(isinstance(op, arith.Fma) and op.fp_mode == arith.EXACT for op in ops):
        module.features.add("fused_fma")
    module.control_floats(functions, controls)
    return Binary(module.assemble(exact), sorted(module.features))


def _sharing(kernels: Sequence[loom.FuncOp]) -> dict[Value, list[str]]:
    """The decorations of each storage buffer. Without any, a driver may assume that no other variable is its memory."""
    coherent = any(map(_shares_storage, kernels))
    users: dict[Value, list[loom.FuncOp]] = {}
    for kernel in kernels:
        for buffer in kernel.args:
            if loom.pointer_type(buffer).space == "storage":
                users.setdefault(buffer, []).append(kernel)
    found = {}
    for buffer, own in users.items():
        slot, declared = loom.global_of(buffer).slot, not loom.pointer_type(buffer).writable
        if all(declared if kernel.read_only is None else slot in kernel.read_only for kernel in own):
            found[buffer] = ["NonWritable"]
        else:
            viewed = any(isinstance(user, loom.GlobalOp) for user in buffer.users())
            aliased = viewed or not all(kernel.noalias for kernel in own)
            found[buffer] = ["Aliased"] * aliased + ["Coherent"] * coherent
    return found


def _shares_storage(kernel: loom.FuncOp) -> bool:
    """Whether invocations may read what others have stored in a buffer."""
    return any(
        (isinstance(op, loom.BarrierOp) and "storage" in op.spaces)
        or (isinstance(op, loom.AtomicOp) and op.ordering == "ordered")
        for op in kernel.body.walk()
    )
