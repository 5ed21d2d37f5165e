"""Chooses a layout for every tile of a kernel, so that few have to move between invocations."""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from functools import partial

from loomc.dialects import loom, tile
from loomc.dialects.chunk import CHUNK
from loomc.dialects.tile import type_of
from loomc.ir import Op, Value
from loomc.ir.tiles import Tile
from loomc.passes.lower.lower_tiles import layouts
from loomc.passes.lower.lower_tiles.layouts import Layout
from loomc.passes.lower.lower_tiles.methods import Method
from loomc.support import limits
from loomc.support.diagnostics import CompileError

#: Gives a tile's layout from that of another, if it can.
_Rule = Callable[[Layout], Layout | None]


class Assignment:
    """Products choose first, then their operands, and then the largest tiles. Each choice spreads where it suits."""

    def __init__(
        self, kernel: loom.FuncOp, methods: Mapping[Op, Method], chunked: Mapping[Value, Op], runs: bool
    ) -> None:
        """`chunked` has the tiles that are to be written to workgroup memory in chunks, each with a user."""
        invocations = math.prod(kernel.workgroup_size)
        #: Where each tile is when it is in invocations' own registers.
        self.registers: dict[Value, Layout] = {}
        #: The products that subgroups make, and the values that carry those round loops and out of branches.
        self.fragments: dict[Value, Layout] = {}
        self._followers: defaultdict[Value, list[tuple[Value, _Rule]]] = defaultdict(list)
        self._carriers: defaultdict[Value, list[Value]] = defaultdict(list)
        ops = kernel.body.walk()
        for op in ops:
            self._link(op)
        for op, method in methods.items():
            if method.layout.fragment:
                self._carry(op.result, method.layout)
            else:
                self._spread(op.result, method.layout, op)
        for op, method in methods.items():
            if method.keeps_left:
                self._spread(op.args[0], method.left_layout(type_of(op.args[0]).shape[1]), op)
        for value, op in chunked.items():
            if (layout := layouts.coalesced(type_of(value), invocations, CHUNK.size)) and _fits(layout):
                self._spread(value, layout, op)
        tiles = [(each, op) for op in ops for each in op.defined_values() if isinstance(each.type, Tile)]
        for value, op in sorted(tiles, key=lambda each: -type_of(each[0]).elements):
            self._spread(value, layouts.coalesced(type_of(value), invocations, runs=runs), op)

    def of(self, value: Value) -> Layout:
        return self.fragments.get(value) or self.registers[value]

    def _link(self, op: Op) -> None:
        for source, target in _suited(op):
            given, wanted = type_of(source), type_of(target)
            # A layout says nothing of the axes that a broadcast adds, or that a reduction has taken.
            if given.elements == wanted.elements:
                self._followers[source].append((target, partial(Layout.reshaped, shape=wanted.shape)))
                self._followers[target].append((source, partial(Layout.reshaped, shape=given.shape)))
            else:
                self._followers[source].append((target, partial(Layout.collapsed, shape=wanted.shape)))
            if isinstance(op, loom.JumpOp):
                self._carriers[source].append(target)
        if isinstance(op, tile.TransposeOp) and op.axes[-1] == len(op.axes) - 1:
            # The rows stay whole, so a load that follows this is still coalesced.
            order = [op.axes.index(axis) for axis in range(len(op.axes))]
            self._followers[op.result].append((op.args[0], partial(Layout.permuted, order=order)))

    def _spread(self, seed: Value, layout: Layout, maker: Op) -> None:
        if seed in self.registers:
            return
        if not _fits(layout):
            problem = f"each invocation would hold {_slots(layout):,} elements of this {seed.type}"
            advice = "use smaller tiles in a loop, or a larger workgroup"
            raise CompileError(f"{problem}, and the limit is {limits.TILE_SLOTS}", maker.span, advice)
        pending = deque[tuple[Value, Layout | None]]([(seed, layout)])
        while pending:
            value, found = pending.popleft()
            if found and value not in self.registers:
                self.registers[value] = found
                # The tile of zeros that a variable starts as is shared, and ties nothing together.
                pending += [(each, rule(found)) for each, rule in self._followers[value] if value.constant is None]

    def _carry(self, product: Value, layout: Layout) -> None:
        pending = [product]
        while pending:
            if (value := pending.pop()) not in self.fragments:
                self.fragments[value] = layout
                pending += self._carriers[value]


def _slots(layout: Layout) -> int:
    return math.prod(len(layout.offsets(at)) for at in range(len(layout.axes)))


def _fits(layout: Layout) -> bool:
    return _slots(layout) <= limits.TILE_SLOTS


def _suited(op: Op) -> Iterator[tuple[Value, Value]]:
    """The pairs of tiles between which an op moves nothing, if the second's layout follows from the first's."""
    if isinstance(op, loom.JumpOp):
        yield from (pair for pair in zip(op.args, op.targets(), strict=True) if isinstance(pair[0].type, Tile))
    elif isinstance(op, (tile.MapOp, tile.BroadcastOp)):
        yield from ((op.result, each) for each in op.args)
    elif isinstance(op, tile.MatmulOp):
        yield op.result, op.args[2]
    elif isinstance(op, (tile.ReduceOp, tile.ScanOp, tile.ReshapeOp)):
        yield op.args[0], op.result
