"""Turns short branches into guarded instructions."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from loomc.backends.machine.flow import Liveness
from loomc.backends.machine.isa import MachinePass, isa_of
from loomc.dialects.machine import ExitOp, FuncOp, Instruction, JumpOp, Label, LabelOp, Reg, ScopeOp


@dataclass(frozen=True)
class PredicatePass(MachinePass):
    """Removes a guarded jump over at most `longest` straight instructions, and gives those the opposite guard:

        @!p0 jump $1                     r2 = add r1, 4
        r2 = add r1, 4           to      @p0? r3 = load r2
        r3 = load r2
        $1:

    One that cannot fault needs no guard if its results are dead at the label, and one that has a guard gets the
    conjunction of the two. The last one may be a jump itself, so the same rule then takes the other arm of an `if`.
    It also removes unreachable code, and needless labels and scopes.
    """

    name = "machine-predicate"
    longest: int = 14

    def run(self, function: FuncOp) -> None:
        code = function.code
        liveness = Liveness(code)
        live = {block.start: found for block, found in zip(liveness.blocks, liveness.live_in, strict=True)}
        jumps = Counter(each.label for each in code if type(each) is JumpOp)
        done: list[Instruction] = []
        scopes: dict[Label, Instruction] = {}
        for at, each in enumerate(code):
            if type(each) is LabelOp:
                while jumps[each.label] and self._remove_jump(function, done, each.label, live[at]):
                    jumps[each.label] -= 1
                scope = scopes.get(each.label)
                if jumps[each.label] or (scope and _holds_label(done, scope)):
                    done.append(each)
                elif scope:
                    del done[_position(done, scope)]
            elif done and type(done[-1]) in (JumpOp, ExitOp) and not done[-1].guard:
                jumps.subtract([each.label] if type(each) is JumpOp else [])
            else:
                scopes.update({each.label: each} if type(each) is ScopeOp else {})
                done.append(each)
        function.code = done

    def _remove_jump(self, function: FuncOp, done: list[Instruction], label: Label, live: set[int]) -> bool:
        """`label` comes just after `done`, and the registers in `live` are live there."""
        at = len(done) - 1
        while at >= 0 and type(done[at]) is LabelOp:
            at -= 1
        if at >= 0 and type(done[at]) is JumpOp and done[at].label == label:
            del done[at]
            return True
        for at in range(len(done) - 1, max(len(done) - 2 - self.longest, -1), -1):
            each = done[at]
            if type(each) is JumpOp and each.guard and each.label == label:
                break
            is_early_exit = type(each) in (JumpOp, ExitOp) and at < len(done) - 1
            if each.is_collective or is_early_exit or type(each) in (LabelOp, ScopeOp):
                return False
        else:
            return False
        jump, *skipped = done[at:]
        assert jump.guard
        # To overwrite what the other arm loads, even under a false guard, it would have to wait for that.
        other_arm = (each for each in done[max(at - self.longest, 0) : at] if each.loads and each.guard == jump.guard)
        kept = {jump.guard.unit, *(unit for each in other_arm for unit in each.writes)}
        if not all(kept.isdisjoint(each.writes) for each in skipped):
            return False
        done[at:] = _guarded(function, skipped, jump, live)
        return True


def _guarded(function: FuncOp, skipped: list[Instruction], jump: Instruction, live: set[int]) -> Iterator[Instruction]:
    assert jump.guard
    outer, both = jump.guard.inverted(), dict[Reg, Reg]()
    for each in skipped:
        each.merges |= not live.isdisjoint(each.writes)
        if type(each) is JumpOp and (not each.guard or not jump.modifiers):
            each.modifiers = jump.modifiers
        if each.guard:
            if each.guard not in both:
                both[each.guard] = function.fresh(outer.file)
                yield isa_of(function).conjunction(both[each.guard], outer, each.guard)
            each.set_operands(each.defs, each.sources, both[each.guard])
        elif each.merges or not each.is_speculatable:
            each.set_operands(each.defs, each.sources, outer)
        both = {inner: joined for inner, joined in both.items() if inner.unit not in each.writes}
        yield each


def _position(done: list[Instruction], wanted: Instruction) -> int:
    return next(at for at in reversed(range(len(done))) if done[at] is wanted)


def _holds_label(done: list[Instruction], scope: Instruction) -> bool:
    return next(each for each in reversed(done) if each is scope or type(each) is LabelOp) is not scope
