"""The passes over machine code serve an instruction set that has nothing to do with NVIDIA's."""

from random import Random

import pytest

from loomc.backends.machine import isa
from loomc.backends.machine.allocate import AllocatePass
from loomc.backends.machine.coalesce import CoalescePass
from loomc.backends.machine.schedule import SchedulePass
from loomc.backends.machine.verifier import VerifySchedulePass
from loomc.backends.machine.waits import InsertWaitsPass
from loomc.dialects.machine import CopyOp, ExitOp, FuncOp, Imm, Instruction, Reg


class Subtract(Instruction):
    name, is_speculatable = "toy.subtract", True


class Load(Instruction):
    name, unit, loads = "toy.load", "memory", ("memory",)


class Store(Instruction):
    name, unit, stores = "toy.store", "memory", ("memory",)


class Toy(isa.Isa):
    name, data, predicates, predicate_count, scoreboards, longest_stall = "toy", "v", "s", 2, 2, 3
    units = {"alu": isa.Unit({isa.OTHER: 3}), "memory": isa.Unit(estimate=50), "branch": isa.Unit()}

    def budgets(self, function):
        return [4, 6]

    def conjunction(self, target, one, other):
        raise AssertionError("these programs have no predicates")

    def new_slot(self, function, spilled):
        function.frame_bytes += spilled.width
        return 1000 + function.frame_bytes - spilled.width

    def spill(self, source, slot):
        return Store.of([], [Imm(slot), source])

    def reload(self, target, slot):
        return Load.of([target], [Imm(slot)])


def run(function):
    """The first words of memory afterwards."""
    memory, registers = {address: address**2 for address in range(1000)}, {}
    for op in function.code[:-1]:
        first = op.sources[0]
        if type(op) is Store:
            memory |= {first.value + k: registers[unit] for k, unit in enumerate(op.reads)}
        elif type(op) is Load:
            registers |= {unit: memory[first.value + k] for k, unit in enumerate(op.writes)}
        else:
            registers[op.writes[0]] = registers[op.reads[0]] - sum(registers[unit] for unit in op.reads[1:])
    return [memory[address] for address in range(20)]


@pytest.mark.parametrize("seed", range(5))
def test_results_survive_scheduling_and_spilling(seed, monkeypatch):
    monkeypatch.setitem(isa.KNOWN, "toy", Toy())
    random, code, known = Random(seed), [], []
    for number in range(0, 120, 2):
        made = Reg("v", number, 2 if number < 8 else 1)
        kind = Load if number < 16 else random.choice([Load, Subtract, Subtract, CopyOp])
        sources = [Imm(random.randrange(20))] if kind is Load else random.sample(known, 1 + (kind is Subtract))
        known += [made.part(k) for k in range(made.width)]
        code += [kind.of([made], sources), Store.of([], [Imm(random.randrange(20)), random.choice(known)])]
    function = FuncOp.of([*code, ExitOp.of()], symbol="k", isa="toy")
    expected = run(function)
    for each in CoalescePass(), SchedulePass(), AllocatePass(), InsertWaitsPass(), VerifySchedulePass():
        each.run(function)
        assert run(function) == expected
    assert function.frame_bytes and {reg.part(0) for op in function.code for reg in op.defs} <= {
        Reg("V", k) for k in range(6)
    }
