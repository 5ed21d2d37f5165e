"""Lowers matrix products. The operands pass through workgroup memory, and the result stays in registers."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from loomc.dialects import arith, loom, matrix, tile
from loomc.dialects.tile import type_of
from loomc.ir import U32, Op, Parameter, Value, types_of
from loomc.ir.tiles import fragment
from loomc.passes.lower.lower_tiles import layouts, methods, words
from loomc.passes.lower.lower_tiles.layouts import Axis, Layout, Slot
from loomc.passes.lower.lower_tiles.methods import Method
from loomc.passes.lower.lower_tiles.scratch import READ
from loomc.passes.lower.lower_tiles.staging import Staged
from loomc.passes.lower.lower_tiles.values import Tiles
from loomc.passes.lower.lower_tiles.workgroup import Coordinate, Held
from loomc.passes.support.folding import number_of
from loomc.support.resources import Resources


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
            stays = is_carried or methods.choose(product, kernel, resources).kind in (methods.MMA, methods.WGMMA)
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


def _by_fragments(t: Tiles, op: tile.MatmulOp, totals: Held, staged: Sequence[Staged]) -> Held:
    b, given, method = t.b, type_of(op.args[0]), t.methods[op]
    layout, result = method.layout, method.layout.fragment
    assert result is not None

    def load(side: int, offset: int, k: int) -> Value:
        at = [t.coordinate(layout, side, offset), Coordinate((), k)][:: 1 if _depth_axis(method, side) else -1]
        held = fragment(given.element, ("left", "right")[side], result.product, method.operands[side].transposed)
        operands = staged[side].variable, t.locate(staged[side], at)[0]
        return b.add(matrix.LoadOp, operands, (held,), stride=staged[side].strides[0]).result

    for k in range(0, given.shape[1], result.product[2]):
        rows, columns = ({at: load(side, at, k) for at in layout.offsets(side)} for side in range(2))
        totals = {
            (i, j): b.add(matrix.MultiplyAddOp, (rows[i], columns[j], total), (result,)).result
            for (i, j), total in totals.items()
        }
    return totals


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
    """The left operand, if it lies as `wgmma` can take it, as what is made from another product's result does."""
    value = op.args[0]
    if method.kind != methods.WGMMA or method.operands[0].source in t.operands:
        return {}
    layout = Layout((method.layout.axes[0], layouts.spread(type_of(value).shape[1], layouts.MMA_COLUMNS)))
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
