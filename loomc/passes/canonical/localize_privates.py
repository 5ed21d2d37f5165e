"""Makes private variables local to the kernels that use them."""

from __future__ import annotations

from dataclasses import dataclass

from loomc.dialects import loom
from loomc.dialects.builder import Builder
from loomc.ir import constants
from loomc.ir.core import Value
from loomc.passes.support.base import FunctionPass


@dataclass(frozen=True)
class LocalizePrivatesPass(FunctionPass):
    """In a kernel that makes no calls, replaces each writable private global with a variable, which
    the passes for variables can then remove. Results do not change.
    """

    name = "localize-privates"

    def run(self, function: loom.FuncOp) -> None:
        ops = function.body.walk()
        if not function.is_kernel or any(isinstance(op, loom.CallOp) for op in ops):
            return
        b = Builder(function)
        start = next(op for op in ops if not isinstance(op, loom.ConstantOp))
        moved: dict[Value, Value] = {}
        replaced = []
        for op in ops:
            if not (loom.accesses_memory(op) or isinstance(op, loom.AccessOp)):
                continue
            address = op.args[0]
            held = loom.pointer_type(address)
            if held.space != "private" or not held.writable:
                continue
            if address not in moved:
                assert address.op is not None
                b.before(start)
                initial = address.op.data.get("initial", constants.zero(held.pointee))
                moved[address] = b.var(b.constant(held.pointee, initial), address.op.data["name"])
            if isinstance(op, loom.AccessOp):
                b.before(op)
                moved[op.result] = b.access(moved[address], op.args[1])
                replaced.append(op)
            else:
                op.set_args([moved[address], *op.args[1:]])
        for op in replaced:
            op.remove()
