"""Checks that no instruction can run before what it depends on, on any path.

It shares only the table of latencies with the pass that sets the waits.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from loomc.backends.machine.flow import VIRTUAL, basic_blocks
from loomc.backends.machine.isa import GUARD, Isa, MachinePass, isa_of
from loomc.dialects.machine import FuncOp, Instruction, LabelOp, reg_of, units_of
from loomc.support.diagnostics import CompileError


class _State(NamedTuple):
    #: Each instruction whose fixed latencies may not be over, with the cycles since it issued.
    recent: set[tuple[Instruction, int]]
    #: The instructions of variable latency that may not have written their results, or read their sources.
    writing: set[Instruction]
    reading: set[Instruction]


class VerifySchedulePass(MachinePass):
    """Raises an error unless every use and every overwrite of a register waits for it. It changes nothing."""

    name = "machine-verify"

    def run(self, function: FuncOp) -> None:
        code, isa = function.code, isa_of(function)
        blocks, checker = basic_blocks(code), _Checker(function, isa)
        entries = [_State(set(), set(), set()) for _ in blocks]
        pending = set(range(len(blocks)))
        while pending:
            pending.remove(number := min(pending))
            block = blocks[number]
            state = checker.block(code[block.start : block.end], entries[number])
            for following in block.successors:
                for known, new in zip(entries[following], state, strict=True):
                    if not new <= known:  # type: ignore[operator]
                        known |= new  # type: ignore[operator]
                        pending.add(following)


class _Checker:
    def __init__(self, function: FuncOp, isa: Isa) -> None:
        self.function, self.isa = function, isa
        #: The age past which an instruction of each unit constrains no other.
        self.horizons = {
            name: max(2, isa.scoreboard_delay, *each.results.values(), *each.predicates.values())
            for name, each in isa.units.items()
        }

    def fail(self, op: Instruction, problem: str) -> CompileError:
        message = f"the schedule of kernel '{self.function.symbol}' is wrong: {op.name} {op.assembly()} {problem}"
        return CompileError(message, op.span or self.function.span, "this is a fault in loomc")

    def block(self, code: Sequence[Instruction], entry: _State) -> _State:
        isa, cycle = self.isa, 0
        recent, writing, reading = [(each, -age) for each, age in entry.recent], set(entry.writing), set(entry.reading)
        for op in code:
            if type(op) is LabelOp:
                continue
            timing, touched = isa.units[op.unit], {*op.reads, *op.writes}
            if not timing.stall <= op.stall <= isa.longest_stall or max(touched, default=0) >= VIRTUAL:
                raise self.fail(op, "is not allocated and scheduled")
            recent = [(each, issued) for each, issued in recent if cycle - issued < self.horizons[each.unit]]
            for each, issued in recent:
                if cycle - issued < max(2, isa.scoreboard_delay) or not touched.isdisjoint(each.writes):
                    self._check_distance(op, each, cycle - issued)
            if op.waits:
                writing = {each for each in writing if not _awaits(op, [each.write_board])}
                reading = {each for each in reading if not _awaits(op, [each.write_board, each.read_board])}
            for each in writing:
                if not touched.isdisjoint(each.writes):
                    raise self.fail(op, f"does not wait for the result of {each.name} {each.assembly()}")
            written = set(op.writes)
            for each in reading if written else ():
                if not written.isdisjoint(each.reads) and not written.isdisjoint(units_of(each.sources)):
                    raise self.fail(op, f"overwrites a source of {each.name} {each.assembly()}")
            if timing.estimate:
                writing.update([op] * bool(op.defs))
                reading.add(op)
            recent.append((op, cycle))
            cycle += op.stall
        ages = {(each, cycle - issued) for each, issued in recent if cycle - issued < self.horizons[each.unit]}
        return _State(ages, writing, reading)

    def _check_distance(self, op: Instruction, earlier: Instruction, age: int) -> None:
        isa, writer = self.isa, self.isa.units[earlier.unit]
        for unit in earlier.writes:
            if unit in op.reads or unit in op.writes:
                needed = isa.latency(writer, unit, GUARD if op.guard and op.guard.unit == unit else op.unit)
                if age < needed:
                    raise self.fail(op, f"comes {age} cycles after {reg_of(unit)} is written, and needs {needed}")
        if age < isa.scoreboard_delay and _awaits(op, [earlier.write_board, earlier.read_board]):
            raise self.fail(op, "waits for a scoreboard before that is set")
        if age < 2 and (writer.is_late or isa.units[op.unit].is_late) and not {*op.writes}.isdisjoint(earlier.reads):
            raise self.fail(op, f"overwrites a source of {earlier.name} {earlier.assembly()}")


def _awaits(op: Instruction, boards: Iterable[int | None]) -> bool:
    return any(each is not None and op.waits >> each & 1 for each in boards)
