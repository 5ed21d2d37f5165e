"""Passes values between regions through variables."""

from __future__ import annotations

from loomc.dialects import loom
from loomc.dialects.builder import Builder
from loomc.ir import Block, Op, Value
from loomc.passes.support.base import FunctionPass


class DemoteToMemoryPass(FunctionPass):
    """Replaces the parameters of loops, and the results of loops and branches, by variables. The SPIR-V then has no
    `OpPhi`, and no value is used outside the construct that makes it. naga's reader gets both of those wrong.

    It comes last. Results do not change.
    """

    name = "demote-to-memory"

    def run(self, function: loom.FuncOp) -> None:
        b, ops = Builder(function), function.body.walk()
        places: list[Op | Block] = [*(op for op in ops if op.blocks), *(block for op in ops for block in op.blocks)]
        variables: dict[Value, Value] = {}
        with b.at_top():
            for value in (each for place in places for each in _received(place)):
                variables[value] = b.var(b.zero(value.type), value.label)
        for jump in (op for op in ops if isinstance(op, loom.JumpOp)):
            b.before(jump)
            for target, value in zip(jump.targets(), jump.args, strict=True):
                b.store(variables[target], value)
            jump.set_args(())
        for place in places:
            with b.inside(*((place.block, place.following) if isinstance(place, Op) else (place, place.first))):
                for value in _received(place):
                    value.replace_with(b.load(variables[value]))
            (place.keep_results if isinstance(place, Op) else place.keep_params)([False] * len(_received(place)))


def _received(place: Op | Block) -> tuple[Value, ...]:
    return place.outputs if isinstance(place, Op) else place.params
