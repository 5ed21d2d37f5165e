"""Runs atomics on f32 as atomics on its bits."""

from __future__ import annotations

from dataclasses import dataclass

from loomc.dialects import arith, loom
from loomc.dialects.builder import Builder
from loomc.ir import F32, U32, Value
from loomc.passes.support.base import FunctionPass
from loomc.passes.support.interface import add_global
from loomc.passes.support.relocation import recast, relocate, with_words

_ARITHMETIC = {"add": arith.Add, "sub": arith.Sub}


@dataclass(frozen=True)
class EmulateAtomicsPass(FunctionPass):
    """For a device that lacks f32 atomics in `storage` or in `workgroup` memory. A variable that has them there is
    declared with u32 in place of f32, and an addition becomes a loop around a compare-exchange:

        seen = atomic_load(p);
        loop {
            old = atomic_compare_exchange(p, seen, bits(float(seen) + x));
            if old == seen { break; }
            seen = old;
        }

    It needs calls inlined and bounds checked. Results do not change.
    """

    name = "emulate-atomics"
    storage: bool = True
    workgroup: bool = True

    def run(self, function: loom.FuncOp) -> None:
        spaces = ("storage",) * self.storage + ("workgroup",) * self.workgroup
        floats = [op for op in function.body.find(loom.AtomicOp) if loom.atomic_type(op.args[0]) is F32]
        atomics = [op for op in floats if loom.space_of(op.args[0]) in spaces]
        if not atomics:
            return
        places = {}
        for variable in dict.fromkeys(loom.root_of(op.args[0]) for op in atomics):
            held, props = loom.pointer_type(variable), loom.global_of(variable).props
            places[variable] = add_global(function, held.to(with_words(held.pointee, F32)), props)
        function.set_args([places.get(each, each) for each in function.args])
        b = Builder(function)
        relocate(b, places)
        for op in atomics:
            b.before(op)
            op.replace_with(*[recast(b, each, F32) for each in _on_bits(b, op)])


def _on_bits(b: Builder, op: loom.AtomicOp) -> tuple[Value, ...]:
    operation, ordering, (place, *values) = op.operation, op.ordering, op.args
    if operation not in _ARITHMETIC:
        words = [recast(b, each, U32) for each in values]
        return b.atomic(operation, place, *words, ordering=ordering).outputs
    first = b.atomic("load", place).result
    loop = b.loop([first], [U32])
    with b.inside(loop.body):
        seen = loop.body.params[0]
        new = recast(b, b.op(_ARITHMETIC[operation], recast(b, seen, F32), values[0]), U32)
        old = b.atomic("compare_exchange", place, seen, new, ordering=ordering).result
        b.exit_if(b.op(arith.Eq, old, seen), loom.BreakOp, (old,))
        b.add(loom.ContinueOp, (old,))
    return loop.outputs
