"""A plug-in for loomc, with one of each thing that a plug-in can add."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from loomc import plugin
from loomc.plugin import Builder, Op, Value, arith, loom

# An arithmetic op is one row: its name, its number of operands, their kinds, and how it folds.
Gray = arith.define("example.gray", 1, "u", lambda scalar, x: x ^ x >> 1, doc="The reflected binary code.")


def lower_gray(b: Builder, op: Op) -> Value:
    return b.op(arith.Xor, op.args[0], b.op(arith.Shr, op.args[0], 1))


class SwapOp(Op):
    """Stores its second operand where its first points, and gives what was there."""

    name = "example.swap"
    traits = plugin.traits_def(plugin.Reads(0), plugin.Writes(0))

    def check(self) -> None:
        held = loom.pointer_type(self.args[0])
        self.expect_types([held, held.pointee], [held.pointee])


def build_swap(b: Builder, place: Value, value: Value) -> Value:
    return b.add(SwapOp, (place, value), (value.type,)).result


def lower_swap(b: Builder, op: Op) -> Value:
    old = b.load(op.args[0])
    b.store(*op.args)
    return old


@dataclass(frozen=True)
class DoubleByAddingPass(plugin.FunctionPass):
    """Turns `x * 2` into `x + x`. Results do not change."""

    name = "double-by-adding"

    def run(self, function: loom.FuncOp) -> None:
        b = Builder(function)
        for op in function.body.find(arith.Mul):
            if op.args[1].constant == 2:
                plugin.remark(op, "added instead of doubling")
                b.before(op)
                op.replace_with(b.op(arith.Add, op.args[0], op.args[0], fp_mode=op.fp_mode))


class CensusBackend(plugin.Backend):
    """Writes how many of each op the finished kernels have, as JSON."""

    name = "census"

    def emit(self, kernels: Sequence[loom.FuncOp], settings: plugin.Settings, exact: bool) -> plugin.Binary:
        counts = {kernel.symbol: Counter(op.name for op in kernel.body.walk()) for kernel in kernels}
        return plugin.Binary(json.dumps(counts, indent=2).encode())


def register() -> None:
    plugin.register_op(Gray, lower_gray)
    plugin.register_builtin("grayCode", "T", Gray, kinds="u")
    plugin.register_op(SwapOp, lower_swap, at="after-optimize")
    plugin.register_builtin("swapIn", "P T", build_swap)
    plugin.register_pass(DoubleByAddingPass(), at="after-optimize")
    plugin.register_backend(CensusBackend())
