"""Lowers matrix products. Both operands go through workgroup memory, and the result stays in registers."""

from __future__ import annotations

from loomc.dialects import arith, loom, matrix, tile
from loomc.dialects.tile import type_of
from loomc.ir import U32, Parameter, Value
from loomc.ir.tiles import Fragment, fragment
from loomc.passes.lower.lower_tiles.layouts import Layout
from loomc.passes.lower.lower_tiles.scratch import READ
from loomc.passes.lower.lower_tiles.values import Tiles
from loomc.passes.lower.lower_tiles.workgroup import Held, Staged
from loomc.passes.support.folding import number_of


def fuse_sums(kernel: loom.FuncOp) -> None:
    """Make `total + a @ b` one product, where the total is carried or is a product itself, and may be in fragments."""
    for op in kernel.body.find(tile.MapOp):
        *work, end = op.blocks[0].contents()
        is_sum = len(work) == 1 and isinstance(work[0], arith.Add) and not work[0].props and end.args == work[0].outputs
        if not is_sum or len(op.args) != 2 or {*work[0].args} != {*op.blocks[0].params}:
            continue
        for total, term in op.args, op.args[::-1]:
            is_carried = isinstance(total, Parameter) or isinstance(
                total.op, (tile.MatmulOp, loom.LoopOp, loom.BranchOp)
            )
            product = term.op
            if is_carried and isinstance(product, tile.MatmulOp) and term.has_one_use() and product.block is op.block:
                start = product.args[2].op
                if not product.exact and isinstance(start, tile.SplatOp) and number_of(start.args[0]) == 0:
                    product.set_args([*product.args[:2], total])
                    op.block.take([product], op)
                    op.replace_with(term)
                    break


def multiply(t: Tiles, op: tile.MatmulOp, layout: Layout) -> Held:
    totals = t.get(op.args[2], layout)
    operands = [_for_matrices(t, each) if layout.fragment else t.staged(each) for each in op.args[:2]]
    t.scratch.mark(READ, *(each.variable for each in operands))
    if layout.fragment:
        return _by_subgroups(t, op, layout, layout.fragment, totals, *operands)
    return _by_invocations(t, op, layout, totals, *operands)


def _for_matrices(t: Tiles, operand: Value) -> Staged:
    """A subgroup can load a matrix by columns, so a transposition costs nothing."""
    if isinstance(operand.op, tile.TransposeOp) and operand.op.axes == (1, 0):
        staged = t.staged(operand.op.args[0], True)
        return staged._replace(strides=staged.strides[::-1])
    return t.staged(operand, True)


def _by_subgroups(
    t: Tiles, op: tile.MatmulOp, layout: Layout, result: Fragment, totals: Held, left: Staged, right: Staged
) -> Held:
    b, given = t.b, type_of(op.args[0])

    def load(staged: Staged, role: str, *at: Value) -> Value:
        held = fragment(given.element, role, result.product, column_major=staged.strides[1] > 1)
        return b.add(
            matrix.LoadOp, (staged.variable, t.address(staged, at)), (held,), stride=max(staged.strides)
        ).result

    for start in range(0, given.shape[1], result.product[2]):
        k = b.constant(U32, start)
        rows = {at: load(left, "left", t.position(layout, 0, at), k) for at in layout.offsets(0)}
        columns = {at: load(right, "right", k, t.position(layout, 1, at)) for at in layout.offsets(1)}
        totals = {
            (i, j): b.add(matrix.MultiplyAddOp, (rows[i], columns[j], total), (result,)).result
            for (i, j), total in totals.items()
        }
    return totals


def _by_invocations(t: Tiles, op: tile.MatmulOp, layout: Layout, totals: Held, left: Staged, right: Staged) -> Held:
    """For each k, an invocation reads a number for each of its rows and columns, and multiplies every pair."""
    b, wide = t.b, type_of(op.result).element
    places = [{at: t.coordinate(layout, axis, at) for at in layout.offsets(axis)} for axis in range(2)]

    def multiply_add(x: Value, y: Value, total: Value) -> Value:
        if wide.kind == "f" and not op.exact:
            return b.op(arith.Fma, x, y, total)
        mode = arith.EXACT if wide.kind == "f" else None
        return b.op(arith.Add, total, b.op(arith.Mul, x, y, fp_mode=mode), fp_mode=mode)

    loop = b.loop([b.zero(U32), *totals.values()], [wide] * len(totals))
    k, *sums = loop.body.params
    with b.inside(loop.body):
        b.exit_if(b.op(arith.Le, type_of(op.args[0]).shape[1], k), loom.BreakOp, sums)
        rows = {at: b.convert(b.load(t.element(left, (i, k))), wide) for at, i in places[0].items()}
        columns = {at: b.convert(b.load(t.element(right, (k, j))), wide) for at, j in places[1].items()}
        sums = [multiply_add(rows[i], columns[j], total) for (i, j), total in zip(totals, sums, strict=True)]
        b.add(loom.ContinueOp, [b.op(arith.Add, k, 1), *sums])
    return dict(zip(totals, loop.outputs, strict=True))
