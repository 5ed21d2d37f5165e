"""Checks that no instruction can run before what it depends on, on any path.

It shares only the table of latencies with the pass that sets the waits.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from loomc.backends.machine.flow import VIRTUAL, basic_blocks, propagate
from loomc.backends.machine.isa import GUARD, Isa, MachinePass, isa_of
from loomc.dialects.machine import FuncOp, Instruction, LabelOp, reg_of, units_of
from loomc.support.diagnostics import CompileError


class _InFlight:
    """The registers that instructions of variable latency may have yet to write, or else those to read."""

    def __init__(self) -> None:
        #: By the scoreboards of which any one guards it, each register with one such instruction.
        self._guarded: dict[int, dict[int, Instruction]] = {}

    def add(self, op: Instruction, units: Iterable[int], boards: int) -> None:
        self._guarded.setdefault(boards, {}).update(dict.fromkeys(units, op))

    def wait(self, boards: int) -> None:
        self._guarded = {guards: found for guards, found in self._guarded.items() if not guards & boards}

    def user(self, units: Collection[int]) -> Instruction | None:
        return next((found[unit] for found in self._guarded.values() for unit in units if unit in found), None)

    def absorb(self, other: _InFlight) -> bool:
        """Whether that added anything."""
        grew = False
        for boards, found in other._guarded.items():
            known = self._guarded.setdefault(boards, {})
            grew |= not found.keys() <= known.keys()
            known.update(found)
        return grew


@dataclass
class _State:
    #: Each instruction whose fixed latencies may not be over, with the cycles since it issued.
    recent: set[tuple[Instruction, int]] = field(default_factory=set)
    writing: _InFlight = field(default_factory=_InFlight)
    reading: _InFlight = field(default_factory=_InFlight)

    def absorb(self, other: _State) -> bool:
        grew = not other.recent <= self.recent
        self.recent |= other.recent
        return grew | self.writing.absorb(other.writing) | self.reading.absorb(other.reading)


class VerifySchedulePass(MachinePass):
    """Raises an error unless every use and every overwrite of a register waits for it. It changes nothing."""

    name = "machine-verify"

    def run(self, function: FuncOp) -> None:
        code, isa = function.code, isa_of(function)
        blocks, checker = basic_blocks(code), _Checker(function, isa)
        entries = [_State() for _ in blocks]

        def visit(number: int) -> list[int]:
            start, end, successors = blocks[number]
            state = checker.block(code[start:end], entries[number])
            return [each for each in successors if entries[each].absorb(state)]

        propagate(blocks, visit)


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
        isa, cycle, state = self.isa, 0, _State()
        state.absorb(entry)
        recent, writing, reading = [(each, -age) for each, age in entry.recent], state.writing, state.reading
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
                writing.wait(op.waits)
                reading.wait(op.waits)
            if slow := writing.user(touched):
                raise self.fail(op, f"does not wait for the result of {slow.name} {slow.assembly()}")
            if slow := reading.user(op.writes):
                raise self.fail(op, f"overwrites a source of {slow.name} {slow.assembly()}")
            if timing.estimate:
                writing.add(op, op.writes, _mask(op.write_board))
                reading.add(op, units_of(op.sources), _mask(op.write_board) | _mask(op.read_board))
            recent.append((op, cycle))
            cycle += op.stall
        state.recent = {(each, cycle - issued) for each, issued in recent if cycle - issued < self.horizons[each.unit]}
        return state

    def _check_distance(self, op: Instruction, earlier: Instruction, age: int) -> None:
        isa, writer = self.isa, self.isa.units[earlier.unit]
        for unit in earlier.writes:
            if unit in op.reads or unit in op.writes:
                needed = isa.latency(writer, unit, GUARD if op.guard and op.guard.unit == unit else op.unit)
                if age < needed:
                    raise self.fail(op, f"comes {age} cycles after {reg_of(unit)} is written, and needs {needed}")
        if age < isa.scoreboard_delay and op.waits & (_mask(earlier.write_board) | _mask(earlier.read_board)):
            raise self.fail(op, "waits for a scoreboard before that is set")
        if age < 2 and (writer.is_late or isa.units[op.unit].is_late) and not {*op.writes}.isdisjoint(earlier.reads):
            raise self.fail(op, f"overwrites a source of {earlier.name} {earlier.assembly()}")


def _mask(board: int | None) -> int:
    return 0 if board is None else 1 << board
