"""Lets the products of a kernel be differentiated as products, and everything else as the code of one invocation.

Tiles are lowered twice. The first time, a product becomes one op on the invocations' slots, and `differentiate` makes
more such ops of it. The second time, those become the products of tiles again, and are lowered as any others are.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import islice
from typing import NamedTuple

from loomc.dialects import loom, tile
from loomc.dialects.builder import Builder
from loomc.dialects.tile import type_of
from loomc.ir import Op, Property, Value, scalar_of, types_of
from loomc.ir.tiles import tile as tile_type
from loomc.passes.lower.lower_tiles.layouts import Layout
from loomc.passes.lower.lower_tiles.rewrite import Rewriter
from loomc.passes.lower.lower_tiles.values import home_of
from loomc.passes.lower.lower_tiles.workgroup import Held


class Slots(NamedTuple):
    """A matrix of which each element is in exactly one slot of one invocation."""

    layout: Layout
    values: tuple[Value, ...]
    #: Whether a product takes its transpose.
    transposed: bool = False


class ProductOp(tile.TileOp):
    """A `tile.matmul` that takes the slots of its three operands, and gives those of its result."""

    name = "tile.deferred_product"
    #: The layout of each, and whether it is transposed.
    forms: Property[tuple[tuple[Layout, bool], ...]] = Property(tuple)
    exact: Property[bool] = Property(bool, False)

    def matrices(self) -> list[Slots]:
        args = iter(self.args)
        return [Slots(layout, tuple(islice(args, len(layout.slots()))), flag) for layout, flag in self.forms]


class _FromSlotsOp(tile.TileOp):
    name = "tile.from_slots"
    layout: Property[Layout] = Property(tuple)


class _ToSlotsOp(tile.TileOp):
    name = "tile.to_slots"
    layout: Property[Layout] = Property(tuple)


def multiply(b: Builder, matrices: Sequence[Slots], exact: bool = False) -> Sequence[Value]:
    args, forms = [x for each in matrices for x in each.values], tuple([(x.layout, x.transposed) for x in matrices])
    return b.add(ProductOp, args, types_of(matrices[2].values), forms=forms, exact=exact).outputs


class Deferring(Rewriter):
    """For the first time. Neighbouring invocations get neighbouring elements, since no atomic is wider than one."""

    #: The gradient of an element that several lanes read is added atomically by each, and they take turns.
    radix = 2
    runs = False

    def _make(self, op: Op, layout: Layout) -> tuple[Layout, Held | Callable[[], Held]]:
        if isinstance(op, tile.MatmulOp) and type_of(op.result).element.kind == "f":
            layouts = *map(self.natural, op.args[:2]), layout
            # Each copy of an element would have a share of its gradient.
            if all(len(each.slots()) * self.size == math.prod(each.shape) for each in layouts):
                helds = [(own, self.get(each, own)) for each, own in zip(op.args, layouts, strict=True)]
                matrices = [Slots(own, tuple([held[slot] for slot in own.slots()])) for own, held in helds]
                return layout, dict(zip(layout.slots(), multiply(self.b, matrices, op.exact), strict=True))
        return super()._make(op, layout)


class Resuming(Rewriter):
    """For the second time, after `resume`."""

    def _lower(self, op: Op) -> None:
        if isinstance(op, _FromSlotsOp):
            self.made[op.result] = op.layout, dict(zip(op.layout.slots(), op.args, strict=True))
        elif isinstance(op, _ToSlotsOp):
            held = self.get(op.args[0], op.layout)
            for result, slot in zip(op.outputs, op.layout.slots(), strict=True):
                result.replace_with(held[slot])
        else:
            super()._lower(op)


def resume(kernel: loom.FuncOp) -> bool:
    """Make tiles of the operands of any deferred products, outside the loops that do not change them."""
    b, known, products = Builder(kernel), dict[object, Value](), kernel.body.find(ProductOp)

    def as_tile(matrix: Slots, user: Op) -> Value:
        (layout, values, transposed), anchor = matrix, user
        held, homes = tile_type(scalar_of(values[0].type), layout.shape), {*map(home_of, values)}
        if transposed:
            source, turned = as_tile(Slots(layout, values), user), tile_type(held.element, held.shape[::-1])
            return b.add(tile.TransposeOp, (source,), (turned,), axes=(1, 0)).result
        if len({*values}) == 1 and values[0].constant is not None:
            return b.add(tile.SplatOp, values[:1], (held,)).result
        while user.block not in homes:
            user = user.block.parent_op()
            anchor = user if isinstance(user, loom.LoopOp) else anchor
        if (key := (matrix, anchor.block)) not in known:
            with b.inside(anchor.block, anchor):
                known[key] = b.add(_FromSlotsOp, values, (held,), layout=layout).result
        return known[key]

    for op in products:
        b.before(op)
        operands = [as_tile(each, op) for each in op.matrices()]
        product = b.add(tile.MatmulOp, operands, (operands[2].type,), exact=op.exact)
        op.replace_with(*b.add(_ToSlotsOp, product.outputs, types_of(op.outputs), layout=op.forms[2][0]).outputs)
    return bool(products)
