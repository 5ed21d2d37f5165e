"""What the passes ask of an instruction set, and the base of those passes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.context import Context
from xdsl.passes import ModulePass

from loomc.dialects.machine import FuncOp, Instruction, Reg
from loomc.ir import ModuleOp, top_level
from loomc.support.diagnostics import CompileError

#: As a reader in a table of latencies: an instruction's guard, and any reader that has no entry.
GUARD, OTHER = "guard", "other"


class Unit(NamedTuple):
    """The timing of a functional unit, in cycles."""

    #: By the unit that reads it, how long a result takes. Where scoreboards alone guard its results, these are empty.
    results: Mapping[str, int] = {}
    predicates: Mapping[str, int] = {}
    #: If its latency varies, so that it needs scoreboards, the usual one.
    estimate: int = 0
    #: The least time from one of its instructions to the next of any unit, and to the next of its own.
    stall: int = 1
    interval: int = 1
    #: Whether a cycle must pass between its instruction and one that reads what it overwrites, or the reverse.
    is_late: bool = False


class Isa(ABC):
    name: str
    units: Mapping[str, Unit]
    #: The virtual files of data and of predicates. Each is allocated to the file of the same letter in upper case.
    data: str
    predicates: str
    predicate_count: int
    #: Data registers lie in this many banks in turn, each of which delivers one in a cycle.
    banks: int = 1
    scoreboards: int
    #: The cycles before a scoreboard shows that it has been set.
    scoreboard_delay: int = 1
    longest_stall: int

    def latency(self, writer: Unit, register: int, reader: str) -> int:
        """The fixed part of the time from an instruction until a unit can use one of the registers that it writes."""
        table = writer.predicates if chr(register >> 24).lower() == self.predicates else writer.results
        return table.get(reader) or table.get(OTHER, 1)

    @abstractmethod
    def budgets(self, function: FuncOp) -> Sequence[int]:
        """The numbers of data registers past which fewer invocations fit on the chip. The last is all there are."""

    def headroom(self, function: FuncOp, used: int) -> int:
        """The most data registers with which as many invocations fit as with those that are used."""
        return min(each for each in self.budgets(function) if each >= used)

    def reserved(self, function: FuncOp) -> Sequence[int]:
        """The data registers that are not for allocation."""
        return ()

    @abstractmethod
    def conjunction(self, target: Reg, one: Reg, other: Reg) -> Instruction: ...

    @abstractmethod
    def new_slot(self, function: FuncOp, spilled: Reg) -> int:
        """A place for some registers. The next number is the place of the next register."""

    @abstractmethod
    def spill(self, source: Reg, slot: int) -> Instruction: ...

    @abstractmethod
    def reload(self, target: Reg, slot: int) -> Instruction: ...


#: By the names that functions give.
KNOWN: dict[str, Isa] = {}


def isa_of(function: FuncOp) -> Isa:
    if function.isa not in KNOWN:
        raise CompileError(f"there is no instruction set '{function.isa}'", function.span)
    return KNOWN[function.isa]


@dataclass(frozen=True)
class MachinePass(ModulePass):
    """A pass that takes one `machine.func` at a time."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in top_level(op).contents():
            if isinstance(function, FuncOp):
                self.run(function)

    @abstractmethod
    def run(self, function: FuncOp) -> None: ...


@dataclass(frozen=True)
class BudgetedPass(MachinePass):
    """One that goes by the number of data registers, which `registers` caps unless it is 0."""

    registers: int = 0

    def budgets(self, function: FuncOp) -> list[int]:
        found = isa_of(function).budgets(function)
        most = min(self.registers or found[-1], found[-1])
        return [*(each for each in found if each < most), most]
