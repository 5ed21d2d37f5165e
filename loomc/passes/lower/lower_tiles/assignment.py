"""Chooses a layout for every tile of a kernel, so that few have to move between invocations."""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Iterator

from loomc.dialects import loom, tile
from loomc.dialects.tile import type_of
from loomc.ir import Op, Value
from loomc.ir.tiles import Tile, fragment
from loomc.passes.lower.lower_tiles import layouts
from loomc.passes.lower.lower_tiles.layouts import Layout
from loomc.support import limits
from loomc.support.diagnostics import CompileError
from loomc.support.resources import MatrixShape, Resources


class Assignment:
    """Products choose first, and then the largest tiles. Each choice spreads to the tiles that it suits."""

    def __init__(self, kernel: loom.FuncOp, resources: Resources) -> None:
        self._kernel, self._resources = kernel, resources
        self._invocations = math.prod(kernel.workgroup_size)
        #: Where each tile is when it is in invocations' own registers.
        self.registers: dict[Value, Layout] = {}
        #: The products that subgroups make, and the values that carry those round loops and out of branches.
        self.fragments: dict[Value, Layout] = {}
        self._followers: defaultdict[Value, list[Value]] = defaultdict(list)
        self._carriers: defaultdict[Value, list[Value]] = defaultdict(list)
        ops = kernel.body.walk()
        for op in ops:
            self._link(op)
        for op in kernel.body.find(tile.MatmulOp):
            if found := self._in_fragments(op):
                self._carry(op.result, found)
            else:
                self._spread(op.result, layouts.blocked(type_of(op.result), self._invocations), op)
        tiles = [(each, op) for op in ops for each in op.defined_values() if isinstance(each.type, Tile)]
        for value, op in sorted(tiles, key=lambda each: -type_of(each[0]).elements):
            self._spread(value, layouts.coalesced(type_of(value), self._invocations), op)

    def of(self, value: Value) -> Layout:
        return self.fragments.get(value) or self.registers[value]

    def _link(self, op: Op) -> None:
        for source, target in _suited(op):
            self._followers[source].append(target)
            # A layout says nothing of the axes that a broadcast adds, or that a reduction has taken.
            if layouts.differ_in_units(type_of(source).shape, type_of(target).shape):
                self._followers[target].append(source)
            if isinstance(op, loom.JumpOp):
                self._carriers[source].append(target)

    def _spread(self, seed: Value, layout: Layout, maker: Op) -> None:
        if seed in self.registers:
            return
        if (count := math.prod(len(layout.offsets(at)) for at in range(len(layout.axes)))) > limits.TILE_SLOTS:
            problem = f"each invocation would hold {count:,} elements of this {seed.type}"
            advice = "use smaller tiles in a loop, or a larger workgroup"
            raise CompileError(f"{problem}, and the limit is {limits.TILE_SLOTS}", maker.span, advice)
        pending = deque([(seed, layout)])
        while pending:
            value, layout = pending.popleft()
            if value not in self.registers:
                shape = type_of(value).shape
                is_same = layouts.differ_in_units(shape, layout.shape)
                layout = self.registers[value] = layout.reshaped(shape) if is_same else layout.collapsed(shape)
                # The tile of zeros that a variable starts as is shared, and ties nothing together.
                pending += [(each, layout) for each in self._followers[value] if value.constant is None]

    def _carry(self, product: Value, layout: Layout) -> None:
        pending = [product]
        while pending:
            if (value := pending.pop()) not in self.fragments:
                self.fragments[value] = layout
                pending += self._carriers[value]

    def _in_fragments(self, op: tile.MatmulOp) -> Layout | None:
        """With the largest of the device's matrices that fills the product, if subgroups fill the workgroup's rows."""
        left, made, size = type_of(op.args[0]), type_of(op.result), self._resources.subgroup_size
        if op.exact or not size or self._kernel.workgroup_size[0] % size:
            return None
        fitting = [
            product
            for operand, accumulator, product in map(MatrixShape.parse, self._resources.matrices)
            if (operand, accumulator) == (str(left.element), str(made.element))
            and not any(whole % part for whole, part in zip((*made.shape, left.shape[1]), product, strict=True))
        ]
        if not fitting:
            return None
        held = fragment(made.element, "accumulator", max(fitting, key=math.prod))
        return layouts.fragmented(made, held, self._invocations // size)


def _suited(op: Op) -> Iterator[tuple[Value, Value]]:
    """The pairs of tiles between which an op moves nothing, if the second's layout follows from the first's."""
    if isinstance(op, loom.JumpOp):
        yield from (pair for pair in zip(op.args, op.targets(), strict=True) if isinstance(pair[0].type, Tile))
    elif isinstance(op, (tile.MapOp, tile.BroadcastOp)):
        yield from ((op.result, each) for each in op.args)
    elif isinstance(op, tile.MatmulOp):
        yield op.result, op.args[2]
    elif isinstance(op, (tile.ReduceOp, tile.ScanOp)) or is_view(op):
        yield op.args[0], op.result


def is_view(op: Op | None) -> bool:
    """Whether it is a reshape that only adds or drops axes of extent 1."""
    return isinstance(op, tile.ReshapeOp) and layouts.differ_in_units(
        *(type_of(x).shape for x in (*op.args, op.result))
    )
