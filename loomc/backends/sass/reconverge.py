"""Lowers scopes to the barriers at which a warp converges."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from loomc.backends.machine.flow import label_positions
from loomc.backends.machine.isa import MachinePass
from loomc.backends.sass.architectures import ARCHITECTURES
from loomc.backends.sass.instructions import INSTEAD
from loomc.dialects import sass
from loomc.dialects.machine import ExitOp, FuncOp, Instruction, JumpOp, Label, LabelOp, Reg, ScopeOp
from loomc.support.diagnostics import UnsuitedError

_BARRIERS = 16


@dataclass(eq=False)
class _Scope:
    start: int
    end: int
    parent: _Scope | None
    #: Each jump to a label of its own, with the inner scopes that the jump leaves.
    jumps: list[tuple[Instruction, list[_Scope]]] = field(default_factory=list)
    #: Whether its lanes may part, and whether two paths meet at a label of its own, which need not be its end.
    is_split: bool = False
    is_joined: bool = False
    has_collective: bool = False
    #: How many barriers are in use within it, its own included.
    depth: int = 0
    barrier: Reg | None = None


class ReconvergePass(MachinePass):
    """A scope whose lanes may part, and then must meet again, starts with `bssy` and ends with `bsync`. A jump out of
    it gets a `break`, so that the others do not wait for its lanes. Lanes that exit leave every barrier.

    No lane ever yields to another, so a warp is always as converged as the source's control flow allows. Scopes that
    are nested too deeply for the 16 barriers go without, unless they hold a collective instruction.
    """

    name = "sass-reconverge"

    def run(self, function: FuncOp) -> None:
        code = function.code
        scopes = _scopes(code)
        # An inner scope comes after the outer ones.
        for scope in reversed(scopes):
            for jump, left in scope.jumps:
                scope.is_split |= bool(jump.guard and not jump.modifiers) or any(each.is_split for each in left)
            if scope.parent:
                scope.parent.has_collective |= scope.has_collective
        for scope in scopes:
            scope.depth = scope.parent.depth if scope.parent else 0
            # Lanes that went on alone could catch up with those of an earlier iteration, at a barrier in here.
            is_needed = scope.is_split and (scope.is_joined or scope.has_collective)
            if is_needed and scope.depth < _BARRIERS:
                scope.barrier, scope.depth = Reg("B", scope.depth), scope.depth + 1
            elif is_needed:
                _check_unneeded(function, scope)
        before: dict[Instruction, list[Instruction]] = {}
        after: dict[Instruction, list[Instruction]] = {}
        spare = max((each.number for each in label_positions(code)), default=0) + 1
        for scope in scopes:
            for jump, left in scope.jumps:
                before[jump] = [sass.Break.of((), [each.barrier], (), jump.guard) for each in left if each.barrier]
            if barrier := scope.barrier:
                joined = Label(spare + scope.start)
                clear = [sass.Bclear.of((), [barrier])] * (ARCHITECTURES[function.isa].number < 80)
                before[code[scope.start]] = [*clear, sass.Bssy.of((), [barrier, joined])]
                after[code[scope.end]] = [sass.Bsync.of((), [barrier]), LabelOp.of((), [joined])]
        code = [new for each in code for new in (*before.get(each, ()), each, *after.get(each, ()))]
        named = {each.label for each in code if type(each) in (JumpOp, sass.Bssy)}
        function.code = [
            each for each in code if type(each) is not ScopeOp and (type(each) is not LabelOp or each.label in named)
        ]


def _scopes(code: list[Instruction]) -> list[_Scope]:
    positions, found = label_positions(code), list[_Scope]()
    jumps = Counter(each.label for each in code if type(each) is JumpOp)
    current: _Scope | None = None
    for at, each in enumerate(code):
        if type(each) is ScopeOp:
            found.append(current := _Scope(at, positions[each.label], current))
        elif type(each) is JumpOp:
            owner, left = current, []
            while owner and not owner.start < positions[each.label] <= owner.end:
                left.append(owner)
                owner = owner.parent
            if owner:
                owner.jumps.append((each, left))
        elif current and each.is_collective:
            current.has_collective = True
        elif current and type(each) is LabelOp:
            falls_in = type(code[at - 1]) not in (JumpOp, ExitOp) or code[at - 1].guard is not None
            current.is_joined |= falls_in + jumps[each.label] > 1
            current = current.parent if at == current.end else current
    return found


def _check_unneeded(function: FuncOp, scope: _Scope) -> None:
    """Its lanes stay apart until the nearest barrier around it."""
    outer = scope
    while outer.parent and not outer.barrier:
        outer = outer.parent
    if outer.has_collective:
        problem = f"kernel '{function.symbol}' has subgroup operations or barriers, and the sass back end cannot keep"
        problem += f" a subgroup together through its more than {_BARRIERS} nested branches and loops"
        raise UnsuitedError(problem, function.span, INSTEAD)
