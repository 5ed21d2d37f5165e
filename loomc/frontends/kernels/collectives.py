"""Reductions and scans over a workgroup.

The invocations' numbers go in rows of workgroup memory. One invocation runs along each row, and then all run down the
rows' totals. That takes two barriers and no subgroup operations, so every device adds in the same order.
"""

from __future__ import annotations

from functools import partial

from loomc.dialects import arith, loom
from loomc.dialects.arith import Add, Lt
from loomc.dialects.builder import Builder
from loomc.frontends.kernels.inference import Inferring
from loomc.frontends.typed.complexes import is_complex
from loomc.frontends.typed.terms import Term
from loomc.ir import I32, Matrix, Value, array, promoted, scalar_of


def collective(kind: type[arith.ArithOp], scan: str | None, b: Inferring, x: Term) -> Term:
    """`scan` is "inclusive", "exclusive", or None for a reduction."""
    x = b.concretize(x)
    if kind is Add and (is_complex(x.type) or isinstance(x.type, Matrix)):
        return b.compose(x.type, [collective(kind, scan, b, each) for each in b.parts(x)])
    if x.type.kind not in ("iufb" if kind is Add else "iuf"):
        raise b.error(f"this workgroup operation takes numbers or vectors, not {x.type}")
    scalar = I32 if x.type.kind == "b" else scalar_of(x.type)
    wide = b.value(b.cast(x, scalar_of(promoted(scalar))))
    ir, invocations = b.ir, b.program.invocations
    width = 1 << ((invocations - 1).bit_length() + 1) // 2
    count = -(-invocations // width)
    # The spare element of a row holds its total, and keeps the rows in different banks.
    rows = b.program.scratch(array(array(wide.type, width + 1), count), b.span)
    lane = ir.builtin("local_invocation_index")
    own_row = ir.op(arith.Div, lane, width)
    own = ir.access(ir.access(rows, own_row), ir.op(arith.Rem, lane, width))
    ir.store(own, wide)
    ir.add(loom.BarrierOp, spaces=("workgroup",), collective=True)
    with ir.only_if(ir.op(Lt, lane, count)):
        _run_along(ir, kind, scan, ir.access(rows, lane), lane, invocations)
    ir.barrier()
    totals = [ir.load(ir.access(ir.access(rows, row), width)) for row in range(count - bool(scan))]
    if scan:
        earlier = [ir.select(ir.op(Lt, row, own_row), each, ir.zero(wide.type)) for row, each in enumerate(totals)]
        result = ir.reduce(Add, [*earlier, ir.load(own)])
    else:
        result = ir.pure(loom.UniformOp, (ir.reduce(kind, totals),), wide.type)
    # A sum of narrow integers would hardly ever fit their type.
    return result if kind is Add and scalar.kind != "f" else b.cast(result, scalar)


def _run_along(ir: Builder, kind: type[arith.ArithOp], scan: str | None, row: Value, at: Value, count: int) -> None:
    """Leave a row's total in its last element, and for a scan the running totals in the others."""
    width = loom.pointee_of(row).count - 1
    total = ir.load(ir.access(row, 0))
    if scan == "exclusive":
        ir.store(ir.access(row, 0), ir.zero(total.type))
    for column in range(1, min(width, count)):
        before, total = total, ir.op(kind, total, ir.load(ir.access(row, column)))
        if column >= count % width > 0:
            total = ir.select(ir.op(Lt, at, count // width), total, before)
        if scan:
            ir.store(ir.access(row, column), total if scan == "inclusive" else before)
    ir.store(ir.access(row, width), total)


COLLECTIVES = {
    **{f"workgroup_{kind.short}": partial(collective, kind, None) for kind in (Add, arith.Min, arith.Max)},
    **{f"workgroup_{scan}_add": partial(collective, Add, scan) for scan in ("inclusive", "exclusive")},
}
