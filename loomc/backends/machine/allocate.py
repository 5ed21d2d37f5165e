"""Gives each virtual register a physical one."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from loomc.backends.machine.flow import Liveness, loop_depths, tuple_widths
from loomc.backends.machine.isa import BudgetedPass, Isa, isa_of
from loomc.dialects.machine import CopyOp, FuncOp, Instruction, Reg, reg_of
from loomc.support.diagnostics import CompileError

#: For how many instructions a source of a slow one is best left alone, so that nothing waits for it to be read.
_GRACE = 12


class AllocatePass(BudgetedPass):
    """A live range is a set of instructions, with holes, and each tuple takes the first aligned registers that are
    free for all of it. Predicates go first, since they spill to data registers.

    It tries the scheduler's occupancy goal, and then each larger budget. Within one it first tries to avoid bank
    conflicts, and then only to fit. If nothing fits the last budget, the tuples that are used most for their length
    choose first. Those left over are spilled, with a reload before each use, and it starts again. At the end, the
    registers that cost no occupancy go to the sources of slow instructions, so that nothing waits to overwrite those.
    """

    name = "machine-allocate"

    def run(self, function: FuncOp) -> None:
        isa, budgets = isa_of(function), self.budgets(function)
        goals = [each for each in budgets if each >= function.registers] or budgets[-1:]
        temporaries: set[int] = set()
        names: dict[int, int] = {}
        ranges = _Ranges(isa, function.code)
        for file, counts in (isa.predicates, [isa.predicate_count]), (isa.data, goals):
            while True:
                reserved = isa.reserved(function) if file == isa.data else ()
                if (found := ranges.fit(file, counts, reserved)) is not None:
                    break
                found, left = ranges.by_weight(file, counts[-1], reserved, temporaries)
                if not left:
                    break
                if not temporaries.isdisjoint(left):
                    problem = f"kernel '{function.symbol}' cannot run in {counts[-1]} registers"
                    raise CompileError(problem, function.span)
                temporaries |= _spill(function, isa, [reg_of(unit, ranges.widths.get(unit, 1)) for unit in left])
                ranges, counts = _Ranges(isa, function.code), counts[-1:]
            if file == isa.data and found:
                ranges.spread(found, min(isa.headroom(function, max(found.values()) + 1), budgets[-1]), reserved)
            names |= {unit: Reg(file.upper(), number).unit for unit, number in found.items()}
            function.registers = max([*found.values(), *reserved], default=0) + 1
        for each in ranges.code:
            each.rename(names)
        function.code = [each for each in ranges.code if type(each) is not CopyOp or each.defs != each.sources]


class _Ranges:
    """A tuple goes by the unit of its first register."""

    def __init__(self, isa: Isa, code: Sequence[Instruction]) -> None:
        self.isa, self.code = isa, code
        self.ranges, self.widths = Liveness(code).ranges(), tuple_widths(code)
        self.whole: dict[int, int] = {}
        for unit, bits in self.ranges.items():
            first = self._tuple_of(unit)
            # A register that stands alone shares its range, which is as long as the code.
            self.whole[first] = self.whole[first] | bits if first in self.whole else bits

    def _tuple_of(self, unit: int) -> int:
        return unit - unit % self.widths.get(unit, 1)

    def fit(self, file: str, counts: Iterable[int], reserved: Sequence[int]) -> dict[int, int] | None:
        """The number of each register, within the first of `counts` that is enough."""
        tuples = [unit for unit in self.whole if unit >> 24 == ord(file)]
        width, whole = self.widths.get, self.whole
        by_start = sorted(tuples, key=lambda unit: (-width(unit, 1), (whole[unit] & -whole[unit]).bit_length(), unit))
        by_length = sorted(tuples, key=lambda unit: (-width(unit, 1), -whole[unit].bit_count(), unit))
        tries: list[tuple[list[int], dict[int, list[int]]]] = [(by_start, {}), (by_length, {})]
        if file == self.isa.data:
            tries.insert(0, (by_start, self._rivals()))
        for count in counts:
            for order, rivals in tries:
                found: dict[int, int] = {}
                if next(self._assign(found, order, rivals, count, reserved), None) is None:
                    return found
        return None

    def by_weight(
        self, file: str, count: int, reserved: Sequence[int], temporaries: set[int]
    ) -> tuple[dict[int, int], list[int]]:
        """The numbers of the registers that fit, and the tuples that do not."""
        weights: Counter[int] = Counter()
        for each, depth in zip(self.code, loop_depths(self.code), strict=False):
            for unit in {*map(self._tuple_of, (*each.reads, *each.writes))}:
                weights[unit] += 8 ** min(depth, 6)

        def priority(unit: int) -> tuple[bool, float, int]:
            if unit in temporaries:
                return False, -self.widths.get(unit, 1), unit
            return True, self.whole[unit].bit_count() / weights[unit], unit

        found: dict[int, int] = {}
        order = sorted((unit for unit in self.whole if unit >> 24 == ord(file)), key=priority)
        return found, list(self._assign(found, order, {}, count, reserved))

    def _assign(
        self,
        found: dict[int, int],
        order: Iterable[int],
        rivals: dict[int, list[int]],
        count: int,
        reserved: Sequence[int],
    ) -> Iterator[int]:
        """Fills in `found`, and yields each tuple that finds no room."""
        busy, banks = [-(number in reserved) for number in range(count)], self.isa.banks
        for unit in order:
            width = self.widths.get(unit, 1)
            places: Iterable[int] = range(0, count - width + 1, width)
            if width == 1 and (taken := [found[each] % banks for each in rivals.get(unit, ()) if each in found]):
                places = (*range(min(range(banks), key=taken.count), count, banks), *places)
            if not _take(found, busy, unit, [self.ranges[unit + k] for k in range(width)], places):
                yield unit

    def spread(self, found: dict[int, int], count: int, reserved: Sequence[int]) -> None:
        """Moves the sources of slow instructions, where there is room, to registers that are not written soon after."""
        graces: defaultdict[int, int] = defaultdict(int)
        for at, op in enumerate(self.code):
            if self.isa.units[op.unit].estimate and not self.isa.units[op.unit].results:
                for unit in op.reads:
                    graces[unit] |= (1 << _GRACE) - 1 << at
        busy = [-(number in reserved) for number in range(count)]
        for unit, number in found.items():
            busy[number] |= self.ranges[unit]
        for unit in [each for each in found if each in self.whole]:
            width, old = self.widths.get(unit, 1), found[unit]
            units = range(unit, unit + width)
            if graces.keys().isdisjoint(units):
                continue
            for each in units:
                busy[found[each]] &= ~self.ranges[each]
            # It stays in its bank.
            step = math.lcm(width, self.isa.banks)
            places = old, *range(old % step, count - width + 1, step)
            if not _take(found, busy, unit, [self.ranges[each] | graces[each] for each in units], places):
                _take(found, busy, unit, [self.ranges[each] for each in units], [old])

    def _rivals(self) -> dict[int, list[int]]:
        """The registers that each is read in the same cycle as, by a unit that has no cycle to spare."""
        found: defaultdict[int, list[int]] = defaultdict(list)
        for before, each in pairwise(self.code):
            timing = self.isa.units[each.unit]
            if timing.interval == 1 and timing.results:
                # What the instruction before has in the same place comes from the operand cache.
                pairs = zip(each.sources, (*before.sources, None, None, None), strict=False)
                fetched = [
                    new.unit for new, old in pairs if type(new) is Reg and new.file == self.isa.data and new != old
                ]
                if len(fetched) > 1:
                    found[fetched[-1]].append(fetched[-2])
                    found[fetched[-2]].append(fetched[-1])
        return found


def _take(found: dict[int, int], busy: list[int], unit: int, ranges: Sequence[int], places: Iterable[int]) -> bool:
    """Gives a tuple the first place whose registers are free for its ranges, if there is one."""
    first = ranges[0]
    for number in places:
        if not busy[number] & first and not any(busy[number + k] & bits for k, bits in enumerate(ranges)):
            for k, bits in enumerate(ranges):
                busy[number + k] |= bits
                found[unit + k] = number + k
            return True
    return False


def _spill(function: FuncOp, isa: Isa, tuples: Iterable[Reg]) -> set[int]:
    """Keeps some tuples in slots. Returns the registers that now carry them to and from each instruction."""
    slots: dict[int, int] = {}
    for each in tuples:
        first = isa.new_slot(function, each)
        slots |= {each.unit + k: first + k for k in range(each.width)}
    code: list[Instruction] = []
    temporaries: set[int] = set()
    for op in function.code:
        if slots.keys().isdisjoint(op.reads) and slots.keys().isdisjoint(op.writes):
            code.append(op)
            continue
        given = (*op.sources, op.guard, *(op.defs if op.merges else ()))
        read, written = (
            dict.fromkeys(each.part(0, each.width) for each in operands if type(each) is Reg and each.unit in slots)
            for operands in (given, op.defs)
        )
        names: dict[int, int] = {}
        for each in sorted((*read, *written), key=lambda each: -each.width):
            if each.unit not in names:
                new = function.fresh(each.file, each.width).unit
                names |= {each.unit + k: new + k for k in range(each.width)}
        temporaries.update(names.values())
        op.rename(names)
        code += [isa.reload(reg_of(names[each.unit], each.width), slots[each.unit]) for each in read]
        code += [op, *(isa.spill(reg_of(names[each.unit], each.width), slots[each.unit]) for each in written)]
    function.code = code
    return temporaries
