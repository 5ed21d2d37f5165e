"""The workgroup memory that tiles pass through, and the barriers that it needs.

Each use starts as a variable of its own, and a marker stands before each group of accesses. Once the kernel is lowered,
variables that are never live together get the same place in a pool, and a marker becomes a barrier only if an access
that conflicts with it may have been made since the last one.
"""

from __future__ import annotations

from typing import NamedTuple

from loomc.dialects import arith, loom
from loomc.dialects.builder import Builder
from loomc.dialects.chunk import CHUNK
from loomc.ir import SHARED_SPACES, Block, Op, Property, Type, Value, array, pointer, round_up
from loomc.passes.support.folding import FoldingBuilder
from loomc.passes.support.interface import add_global
from loomc.support.diagnostics import UnsuitedError
from loomc.support.stack import recursive

READ, WRITE, UPDATE = "read", "write", "update"
#: Every variable starts at a multiple of this many bytes, which suits any wide access and any subgroup's matrix.
_ALIGNMENT = 32


class _Marker(Op):
    """What follows accesses the variables that are its operands, which are all in one address space."""

    name = "tile.marker"
    access: Property[str] = Property((READ, WRITE, UPDATE))


class _Place(NamedTuple):
    """The pool of a type, or a variable of the kernel's own, and a range of its elements."""

    memory: object
    start: int = 0
    end: int = 1

    def overlaps(self, other: _Place) -> bool:
        return self.memory == other.memory and self.start < other.end and other.start < self.end


#: The markers that may have been passed since the last barrier.
_Pending = frozenset[_Marker]


class Scratch:
    def __init__(self, b: Builder, noalias: bool) -> None:
        self._b, self._kernel, self._noalias = b, b.function, noalias
        self._variables: dict[Value, list[_Marker]] = {}
        self._places: dict[Value, _Place] = {}
        #: The kernel's own workgroup variables.
        self.declared = loom.globals_used(self._kernel, "workgroup")

    def allocate(self, unit: Type, count: int, align: int = 0) -> Value:
        """An array of scalars or chunks. An op that takes it must take an index into it next."""
        held = array(unit, round_up(count, _ALIGNMENT // unit.size))
        made = add_global(self._kernel, pointer("workgroup", held), symbol="tile", align=max(align, _ALIGNMENT))
        self._variables[made] = []
        return made

    def mark(self, access: str, *addresses: Value) -> None:
        """Say that the whole workgroup is about to access some memory. A variable's first access must be a write.

        The accesses must come before the next marker, since a barrier there is taken to order them.
        """
        marker = self._b.add(_Marker, [*map(loom.buffer_of, addresses)], access=access)
        for root in marker.args:
            self._variables.get(root, []).append(marker)

    def finish(self, room: int) -> None:
        ends = self._place()
        self._block(self._kernel.body, frozenset(), {})
        markers = self._kernel.body.find(_Marker)
        largest = max(self._variables, key=lambda each: loom.pointee_of(each).size, default=None)
        span = self._variables[largest][0].span if largest else None
        for marker in markers:
            marker.remove()
        self._pool(ends)
        used = loom.globals_used(self._kernel, "workgroup")
        needed = sum(loom.pointee_of(each).size for each in used)
        if (align := max((loom.global_of(each).align for each in used), default=0)) > _ALIGNMENT and len(used) > 1:
            needed += align
        if largest and needed > room:
            problem = f"with its tiles, kernel '{self._kernel.symbol}' needs {needed:,} bytes of workgroup memory"
            advice = "this operation needs the most: use smaller tiles"
            raise UnsuitedError(f"{problem}, and the device has {room:,}", span, advice)

    def _place(self) -> dict[Type, int]:
        """Give each variable the first place that is free while it lives. Returns the length of each pool."""
        order = {op: at for at, op in enumerate(self._kernel.body.walk())}
        lives: dict[Value, range] = {}
        for variable, (first, *others) in self._variables.items():
            # What is written before a loop and read in it must last to the end of that loop.
            loops = {loop for each in others for loop in loom.loops_around(each)} - {*loom.loops_around(first)}
            last = max(order[each] for each in (first, *others, *(loop.blocks[-1].terminator for loop in loops)))
            lives[variable] = range(order[first], last + 1)
        ends: dict[Type, int] = {}
        for variable in sorted(lives, key=lambda each: -loom.pointee_of(each).size):
            held, life = loom.pointee_of(variable), lives[variable]
            others_live = (x for x in self._places if lives[x].start < life.stop and life.start < lives[x].stop)
            place = _Place(held.part(0), 0, held.count)
            for taken in sorted((self._places[each] for each in others_live), key=lambda each: each.start):
                if place.overlaps(taken):
                    start = round_up(taken.end, loom.global_of(variable).align // held.part(0).size)
                    place = _Place(place.memory, start, start + held.count)
            self._places[variable] = place
            ends[held.part(0)] = max(ends.get(held.part(0), 0), place.end)
        return ends

    def _pool(self, ends: dict[Type, int]) -> None:
        """SPIR-V cannot view workgroup memory as another type, so each scalar has a pool, and so do chunks."""
        b, pools = FoldingBuilder(self._kernel), dict[object, Value]()
        for unit, end in ends.items():
            held, name = pointer("workgroup", array(unit, end)), f"tiles_{'chunks' if unit is CHUNK else unit}"
            align = max(loom.global_of(each).align for each, place in self._places.items() if place.memory is unit)
            pools[unit] = add_global(self._kernel, held, symbol=name, uninitialized=True, align=align)
        for variable, place in self._places.items():
            for user in variable.users():
                b.before(user)
                at, args = user.args.index(variable), [*user.args]
                args[at : at + 2] = pools[place.memory], b.op(arith.Add, args[at + 1], place.start)
                user.set_args(args)
            loom.global_of(variable).remove()

    def _conflict(self, earlier: _Marker, later: _Marker) -> bool:
        def place(root: Value) -> _Place:
            may_alias = loom.space_of(root) == "storage" and not self._noalias
            return self._places.get(root) or _Place("storage" if may_alias else root)

        overlaps = (place(one).overlaps(place(other)) for one in earlier.args for other in later.args)
        return (earlier.access != later.access or later.access == WRITE) and any(overlaps)

    @recursive
    def _block(self, block: Block, pending: _Pending, exits: dict[type[Op], _Pending]) -> None:
        """Put barriers in a block. What is pending at its end is added to `exits`, by the kind of terminator."""
        for op in block.contents():
            if isinstance(op, _Marker):
                if any(self._conflict(each, op) for each in pending):
                    spaces = SHARED_SPACES if loom.space_of(op.args[0]) == "storage" else ("workgroup",)
                    self._b.before(op)
                    self._b.barrier(spaces)
                    pending = _beyond(pending, spaces)
                pending |= {op}
            elif isinstance(op, loom.BarrierOp) and op.scope == "workgroup":
                pending = _beyond(pending, op.spaces)
            elif isinstance(op, loom.BranchOp):
                outer = exits.pop(loom.YieldOp, frozenset())
                for each in op.blocks:
                    self._block(each, pending, exits)
                pending, exits[loom.YieldOp] = exits.get(loom.YieldOp, frozenset()), outer
            elif isinstance(op, loom.LoopOp) and any(each.find(_Marker) for each in op.blocks):
                pending = self._loop(op, pending)
        kind = type(block.terminator)
        exits[kind] = exits.get(kind, frozenset()) | pending

    def _loop(self, loop: loom.LoopOp, pending: _Pending) -> _Pending:
        while True:
            exits: dict[type[Op], _Pending] = {}
            self._block(loop.body, pending, exits)
            again = exits.get(loom.ContinueOp, frozenset())
            for second in loop.blocks[1:]:
                self._block(second, again, exits)
                again = exits.get(loom.NextOp, frozenset())
            if again <= pending:
                return exits.get(loom.BreakOp, frozenset())
            pending |= again


def _beyond(pending: _Pending, spaces: tuple[str, ...]) -> _Pending:
    """Those that a barrier for some address spaces does not order."""
    return frozenset(each for each in pending if loom.space_of(each.args[0]) not in spaces)
