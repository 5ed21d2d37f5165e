"""Lowers matrix products. The operands pass through workgroup memory, and the result stays in registers."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import partial

from loomc.dialects import arith, loom, matrix, tile
from loomc.dialects.tile import type_of
from loomc.ir import F32, U32, Op, Parameter, Value, types_of
from loomc.ir.tiles import Fragment, fragment
from loomc.passes.lower.lower_tiles import layouts, methods, words
from loomc.passes.lower.lower_tiles.layouts import Axis, Layout, Slot
from loomc.passes.lower.lower_tiles.methods import Method
from loomc.passes.lower.lower_tiles.scratch import READ
from loomc.passes.lower.lower_tiles.staging import Staged
from loomc.passes.lower.lower_tiles.values import Tiles
from loomc.passes.lower.lower_tiles.workgroup import Coordinate, Held
from loomc.passes.support.folding import number_of
from loomc.support.resources import Resources

_LIKE_MMA = methods.EXPOSED, methods.MMA, methods.WGMMA


def fuse_sums(kernel: loom.FuncOp, resources: Resources) -> None:
    """Make `total + a @ b` one product, unless the total would then have to move to where the product wants it."""
    for op in kernel.body.find(tile.MapOp):
        *work, end = op.blocks[0].contents()
        is_sum = len(work) == 1 and isinstance(work[0], arith.Add) and not work[0].props and end.args == work[0].outputs
        if not is_sum or len(op.args) != 2 or {*work[0].args} != {*op.blocks[0].params}:
            continue
        for total, term in op.args, op.args[::-1]:
            product = term.op
            if not isinstance(product, tile.MatmulOp) or not term.has_one_use() or product.block is not op.block:
                continue
            carriers = tile.MatmulOp, loom.LoopOp, loom.BranchOp
            is_carried, start = isinstance(total, Parameter) or isinstance(total.op, carriers), product.args[2].op
            stays = is_carried or methods.choose(product, kernel, resources).kind in _LIKE_MMA
            if stays and not product.exact and isinstance(start, tile.SplatOp) and number_of(start.args[0]) == 0:
                product.set_args([*product.args[:2], total])
                op.block.take([product], op)
                op.replace_with(term)
                break


def multiply(t: Tiles, op: tile.MatmulOp, until: Op | None = None, is_carried: bool = False) -> Held:
    """A `wgmma` overlaps what stands between it and `until`. One that `is_carried` lasts an iteration more."""
    method = t.methods[op]
    totals, left = t.get(op.args[2], method.layout), _in_registers(t, op, method)
    staged = [t.staged(source, form) for source, _, form in method.operands[bool(left) :]]
    t.scratch.mark(READ, *(each.variable for each in staged))
    if method.kind == methods.EXPOSED:
        return _by_exposed(t, op, totals, staged, left)
    if method.kind != methods.WGMMA:
        by = {methods.SCALAR: _by_invocations, methods.FRAGMENTS: _by_fragments, methods.MMA: _by_mma}[method.kind]
        return by(t, op, totals, staged)
    totals = _by_wgmma(t, op, totals, staged, left)
    with t.b.inside(op.block, until or op):
        # This keeps the operands' memory from other uses until then.
        t.scratch.mark(READ, *(each.variable for each in staged))
        if is_carried:
            t.b.add(matrix.WaitOp, pending=len(method.layout.offsets(0)) // 2)
        return totals if is_carried else completed(t, totals)


def completed(t: Tiles, totals: Held) -> Held:
    """Wait for a `wgmma`."""
    return dict(zip(totals, t.b.add(matrix.WaitOp, [*totals.values()], types_of(totals.values())).outputs, strict=True))


def _read(t: Tiles, staged: Staged, layout: Layout, depth_axis: int) -> Held:
    """An operand in a layout whose second axis is k."""
    if depth_axis:
        return t.gather(staged, layout, layout.slots())
    layout = layout.permuted((1, 0))
    return {slot[::-1]: each for slot, each in t.gather(staged, layout, layout.slots()).items()}


def _depth_axis(method: Method, side: int) -> int:
    """The axis of an operand, as it lies in memory, that the product sums over."""
    return int(method.operands[side].transposed == bool(side))


def _by_invocations(t: Tiles, op: tile.MatmulOp, totals: Held, staged: Sequence[Staged]) -> Held:
    """For each k, an invocation reads a number for each of its rows and columns, and multiplies every pair."""
    b, method, wide = t.b, t.methods[op], type_of(op.result).element
    axes = [_depth_axis(method, side) for side in range(2)]
    # A step is whole chunks along k, so that the loop only moves where an operand starts.
    step = math.lcm(*(each.per for each, axis in zip(staged, axes, strict=True) if axis))

    def multiply_add(x: Value, y: Value, total: Value) -> Value:
        if wide.kind == "f" and not op.exact:
            return b.op(arith.Fma, x, y, total)
        mode = arith.EXACT if wide.kind == "f" else None
        return b.op(arith.Add, total, b.op(arith.Mul, x, y, fp_mode=mode), fp_mode=mode)

    def read(side: int, trip: Value) -> Held:
        own = staged[side]
        own = t.moved(own, b.op(arith.Mul, trip, step // own.per if axes[side] else step * own.strides[0]))
        found = _read(t, own, Layout((method.layout.axes[side], Axis(step))), axes[side])
        return {slot: b.convert(each, wide) for slot, each in found.items()}

    loop = b.loop([b.zero(U32), *totals.values()], [wide] * len(totals))
    trip, *sums = loop.body.params
    with b.inside(loop.body):
        b.exit_if(b.op(arith.Le, type_of(op.args[0]).shape[1] // step, trip), loom.BreakOp, sums)
        rows, columns = read(0, trip), read(1, trip)
        for k in range(step):
            sums = [multiply_add(rows[i, k], columns[j, k], total) for (i, j), total in zip(totals, sums, strict=True)]
        b.add(loom.ContinueOp, [b.op(arith.Add, trip, 1), *sums])
    return dict(zip(totals, loop.outputs, strict=True))


def _by_fragments(
    t: Tiles, op: tile.MatmulOp, totals: Held, staged: Sequence[Staged], left: Held | None = None
) -> Held:
    """Each slot has a fragment. So do those of the `left` operand, if it is in registers."""
    b, given, method, result = t.b, type_of(op.args[0]), t.methods[op], matrix.type_of(totals[0, 0])
    # The first digit of each axis of an exposed layout lies within a fragment.
    digits = [axis.digits[0 if method.layout.fragment else 1 :] for axis in method.layout.axes]
    starts = [tuple([(t.lane(method.layout, each), each.step) for each in own]) for own in digits]

    def load(side: int, offset: int, k: int) -> Value:
        if left and not side:
            return left[offset, k]
        own, at = staged[-side], [Coordinate(starts[side], offset), Coordinate((), k)]
        held = fragment(given.element, ("left", "right")[side], result.product, method.operands[side].transposed)
        operands = own.variable, t.locate(own, at[:: 1 if _depth_axis(method, side) else -1])[0]
        return b.add(matrix.LoadOp, operands, (held,), stride=own.strides[0]).result

    for k in range(0, given.shape[1], result.product[2]):
        rows, columns = ({at: load(side, at, k) for at in sorted({x[side] for x in totals})} for side in range(2))
        totals = {
            (i, j): b.add(matrix.MultiplyAddOp, (rows[i], columns[j], total), (result,)).result
            for (i, j), total in totals.items()
        }
    return totals


def _by_exposed(t: Tiles, op: tile.MatmulOp, totals: Held, staged: Sequence[Staged], left: Held) -> Held:
    """The same, on fragments that are made of plain numbers and taken apart again."""
    b, given = t.b, type_of(op.args[0])

    def packed(held: Held, made: Fragment) -> Held:
        blocks = {(i, j): [held[x] for x in _block(i, [j, j + 8])] for i, j in held if i % 16 == j % 16 == 0}
        parts = {at: words.pack(b, each) if made.role == "left" else each for at, each in blocks.items()}
        return {at: b.add(matrix.PackOp, each, (made,)).result for at, each in parts.items()}

    operand, sums = fragment(given.element, "left", matrix.EXPOSED), fragment(F32, "accumulator", matrix.EXPOSED)
    rows = t.once(op.args[0], operand, partial(packed, left, operand)) if left else {}
    numbers = Held()
    for (i, j), each in _by_fragments(t, op, packed(totals, sums), staged, rows).items():
        numbers.update(zip(_block(i, [j, j + 8]), b.add(matrix.UnpackOp, [each], [F32] * 8).outputs, strict=True))
    return {slot: numbers[slot] for slot in totals}


def _block(top: int, lefts: Sequence[int]) -> list[Slot]:
    """The slots of 16 rows by 8 columns at a time, in the order of the `matrix` dialect."""
    return [(top + i, left + j) for left in lefts for i in (0, 8) for j in (0, 1)]


def _by_mma(t: Tiles, op: tile.MatmulOp, totals: Held, staged: Sequence[Staged]) -> Held:
    method, totals = t.methods[op], dict(totals)
    down, across = method.layout.axes
    depth = layouts.spread(8, layouts.MMA_COLUMNS._replace(step=1))
    # The right operand's columns go to lanes as the result's rows do.
    axes = down, layouts.spread(across.extent, layouts.MMA_ROWS, *across.digits[1:])

    def read(side: int, k: int) -> Held:
        own, axis = staged[side], _depth_axis(method, side)
        return _read(t, t.moved(own, k * own.strides[axis]), Layout((axes[side], depth)), axis)

    for k in range(0, type_of(op.args[0]).shape[1], 8):
        rows, columns = read(0, k), read(1, k)
        for i, j in itertools.product(method.layout.offsets(0)[::2], method.layout.offsets(1)[::2]):
            left, slots = [rows[row, at] for at in (0, 4) for row in (i, i + 8)], _block(i, [j])
            sums = [totals[each] for each in slots]
            made = t.b.add(matrix.MmaOp, (*left, columns[j, 0], columns[j, 4], *sums), types_of(sums))
            totals.update(zip(slots, made.outputs, strict=True))
    return totals


def _in_registers(t: Tiles, op: tile.MatmulOp, method: Method) -> Held:
    """The left operand, if it lies as the method can take it, as what is made from another product's result does."""
    value = op.args[0]
    if method.kind not in (methods.EXPOSED, methods.WGMMA) or method.operands[0].source in t.operands:
        return {}
    layout = method.left_layout(type_of(value).shape[1])
    return t.get(value, layout) if t.natural(value) == layout else {}


def _by_wgmma(t: Tiles, op: tile.MatmulOp, totals: Held, staged: Sequence[Staged], left: Held) -> Held:
    b, method, given, totals = t.b, t.methods[op], type_of(op.args[0]), dict(totals)
    layout, depth = method.layout, given.shape[1]

    def place(side: int, own: Staged, start: Coordinate) -> tuple[list[Value], tuple[int, ...]]:
        axis = _depth_axis(method, side)
        at = [start, Coordinate()][:: 1 if axis else -1]
        return [own.variable, t.locate(own, at)[0]], tuple(matrix.Panels(own.strides[0], own.panel, axis))

    first = Coordinate(tuple([(t.lane(layout, each), each.step) for each in layout.axes[1].digits[1:]]))
    right, right_panels = place(1, staged[-1], first)
    group = b.op(arith.Div, t.lane(layout, layout.axes[0].digits[1]), 4)
    for top in layout.offsets(0)[::2]:
        if not left:
            operand, panels = place(0, staged[0], Coordinate(((group, 64),), top))
        else:
            operand, panels = words.pack(b, [left[each] for each in _block(top, range(0, depth, 8))]), ()
        slots = _block(top, layout.offsets(1)[::2])
        sums = [totals[each] for each in slots]
        props = matrix.GroupMultiplyOp.props_of(
            element=str(given.element), depth=depth, right=right_panels, left=panels
        )
        made = b.add(matrix.GroupMultiplyOp, (*right, *operand, *sums), types_of(sums), props)
        totals.update(zip(slots, made.outputs, strict=True))
    return totals
