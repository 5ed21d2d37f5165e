"""Makes each instruction wait for what it depends on, since the hardware does not."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from loomc.backends.machine.flow import basic_blocks, label_positions, propagate
from loomc.backends.machine.isa import GUARD, Isa, MachinePass, Unit, isa_of
from loomc.dialects.machine import FuncOp, Instruction, JumpOp, LabelOp, units_of

#: About how long a slow instruction takes to read its sources, and how many cycles pass for each instruction.
_READING, _PACE = 16, 2
#: A loss of this many cycles is worth keeping a scoreboard free for.
_SLIGHT = 3


class InsertWaitsPass(MachinePass):
    """Gives each instruction of variable latency a scoreboard, and makes whatever depends on it wait for that, in any
    block. Where there are too few, those share one that lose the least by it. Then it sets stall counts to cover the
    fixed latencies. A jump stalls until all of those are over. It needs physical registers.
    """

    name = "machine-insert-waits"

    def run(self, function: FuncOp) -> None:
        code, isa = function.code, isa_of(function)
        _choose_scoreboards(isa, code)
        _wait_for_scoreboards(isa, code)
        _set_stalls(isa, code)


def _first_needs(isa: Isa, code: Sequence[Instruction]) -> dict[int, tuple[int, int | None]]:
    """For each slow instruction, about where its results are first touched, and where a source is first overwritten.

    The second is None where the first surely comes before it, since what has written its results has read its sources.
    """
    touched: dict[int, int] = {}
    overwritten: dict[int, int] = {}
    found: dict[int, tuple[int, int | None]] = {}
    labels, horizon, branch = label_positions(code), len(code), len(code)
    for at in reversed(range(len(code))):
        each = code[at]
        if type(each) is JumpOp:
            horizon, branch = at + 1 if labels[each.label] < at else horizon, at
        if isa.units[each.unit].estimate:
            result = min([horizon, *(touched.get(unit, horizon) for unit in each.writes)])
            sources = (overwritten.get(unit, horizon) for unit in units_of(each.sources) if unit not in each.writes)
            source = min([horizon, *sources])
            found[at] = result, None if each.defs and result <= min(source, branch) else source
        for unit in each.reads:
            touched[unit] = at
        for unit in each.writes:
            touched[unit] = overwritten[unit] = at
    return found


def _choose_scoreboards(isa: Isa, code: Sequence[Instruction]) -> None:
    #: For each scoreboard, when all that has set it should be done, and when it is first waited for.
    boards = [(0, 0)] * isa.scoreboards

    def choose(now: int, latency: int, needed: int) -> int:
        def loss(board: int) -> tuple[int, int]:
            done, awaited = boards[board]
            if awaited <= now:
                return _SLIGHT, done
            delays = now + latency - max(awaited, done), done - max(needed, now + latency)
            return max(*delays, 0), abs(awaited - needed)

        board = min(range(isa.scoreboards), key=loss)
        done, awaited = boards[board]
        boards[board] = (now + latency, needed) if awaited <= now else (max(done, now + latency), min(awaited, needed))
        return board

    for at, (result, source) in sorted(_first_needs(isa, code).items()):
        each = code[at]
        if each.defs:
            each.write_board = choose(at * _PACE, isa.units[each.unit].estimate, result * _PACE)
        if source is not None:
            each.read_board = choose(at * _PACE, _READING, source * _PACE)


def _wait_for_scoreboards(isa: Isa, code: Sequence[Instruction]) -> None:
    """The state maps each register to the scoreboards that guard a write to it, and shifted up, a read of it."""
    blocks, count = basic_blocks(code), isa.scoreboards
    entries: list[dict[int, int]] = [{} for _ in blocks]
    every = (1 << count) - 1

    def visit(number: int) -> Iterator[int]:
        block, state = blocks[number], dict(entries[number])
        for each in code[block.start : block.end]:
            if state:
                for unit in each.reads:
                    each.waits |= state.get(unit, 0) & every
                for unit in each.writes:
                    each.waits |= (state.get(unit, 0) | state.get(unit, 0) >> count) & every
                if each.waits:
                    kept = ~(each.waits | each.waits << count)
                    state = {unit: boards & kept for unit, boards in state.items() if boards & kept}
            reading = each.write_board if each.read_board is None else each.read_board
            if reading is not None:
                for unit in units_of(each.sources):
                    state[unit] = state.get(unit, 0) | 1 << reading + count
            if each.write_board is not None:
                state.update(dict.fromkeys(each.writes, 1 << each.write_board))
        for following in block.successors:
            entry = entries[following]
            for unit, boards in state.items():
                if boards & ~entry.get(unit, 0):
                    entry[unit] = entry.get(unit, 0) | boards
                    yield following

    propagate(blocks, visit)


def _set_stalls(isa: Isa, code: Sequence[Instruction]) -> None:
    written: dict[int, tuple[int, Unit]] = {}
    unit_free: dict[str, int] = {}
    board_set = [-isa.scoreboard_delay] * isa.scoreboards
    previous: Instruction | None = None
    cycle = drained = 0
    for each in code:
        if type(each) is LabelOp:
            continue
        timing, guard = isa.units[each.unit], each.guard and each.guard.unit
        if previous:
            start = max(cycle + previous.stall, unit_free.get(each.unit, 0))
            for unit in (*each.reads, *each.writes) if drained > start else ():
                if unit in written:
                    when, writer = written[unit]
                    start = max(start, when + isa.latency(writer, unit, GUARD if unit == guard else each.unit))
            for board in range(each.waits.bit_length()):
                start = max(start, board_set[board] + isa.scoreboard_delay) if each.waits >> board & 1 else start
            if (timing.is_late or isa.units[previous.unit].is_late) and not {*each.writes}.isdisjoint(previous.reads):
                start = max(start, cycle + 2)
            previous.stall, cycle = start - cycle, start
        for unit in each.writes:
            written[unit] = cycle, timing
            drained = max(drained, cycle + isa.latency(timing, unit, GUARD))
        for slot in (each.write_board, each.read_board):
            if slot is not None:
                board_set[slot] = cycle
        unit_free[each.unit] = cycle + timing.interval
        each.stall = max(timing.stall, drained - cycle if type(each) is JumpOp else 0)
        previous = each
