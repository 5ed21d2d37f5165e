"""Tests at run time whether the rows that a loop reads are aligned."""

from __future__ import annotations

from loomc.analysis.affine import AffineAnalysis, offset_by
from loomc.analysis.aliasing import AliasAnalysis, reads_buffer
from loomc.analysis.uniformity import UniformityAnalysis
from loomc.dialects import arith, loom
from loomc.ir import U32, Array, Op, Scalar, Value, types_of
from loomc.passes.support.base import FunctionPass, remark
from loomc.passes.support.folding import FoldingBuilder
from loomc.passes.support.regions import backward_slice, can_nest

_VECTOR_BYTES = 16


class VersionAlignmentPass(FunctionPass):
    """Where an unrolled loop reads along rows whose pitch is known only at run time, puts those loads under a test that
    the rows start at a multiple of 16 bytes. `vectorize` can then join them on that side.

        j = i * pitch + k                 if j % 4 == 0: x[j & ~3]; x[(j & ~3) + 1]; ...
        x[j]; x[j + 1]; ...        ->     else: x[j]; x[j + 1]; ...

    It needs calls inlined and bounds checked. Results do not change.
    """

    name = "version-alignment"

    def run(self, function: loom.FuncOp) -> None:
        loops = [loop for loop in function.body.find(loom.LoopOp) if loop.nounroll and can_nest(loop, 1)]
        varying = None
        for loop in loops:
            aliases = AliasAnalysis(function, loop.body.walk())
            if rows := _unaligned_rows(loop, aliases):
                varying = UniformityAnalysis(function).varying if varying is None else varying
                if rows := [row for row in rows if _is_row(_step_of(row[0]).args[1], aliases.affine, varying)]:
                    _version(FoldingBuilder(function), rows, aliases)


def _unaligned_rows(loop: loom.LoopOp, aliases: AliasAnalysis) -> list[list[Op]]:
    """The runs of loads, in the order of their addresses, that would be whole vectors if they were aligned."""
    ops = loop.body.contents()
    guards = [at for at, op in enumerate(ops) if op.blocks and any(map(loom.loop_exits, op.blocks))]
    changed = {aliases.alias_class(x) for op in loop.body.walk() for x in op.pointers_written()}
    if any(op.ordered_spaces() for op in loop.body.walk()):
        return []
    late = {value for op in ops if not op.pure for value in op.outputs}
    families: dict[object, list[Op]] = {}
    for op in ops[max(guards, default=0) :]:
        if op.pure and not late.isdisjoint(op.args):
            late.add(op.result)
        elif reads_buffer(op) and op.args[0] not in late and aliases.alias_class(op.args[0]) not in changed:
            root, _, terms, _ = aliases.address(op.args[0])
            if isinstance(op.result.type, Scalar) and loom.pointee_of(root) is op.result.type.derive(Array, 0):
                families.setdefault((root, terms), []).append(op)
    return [row for loads in families.values() for row in _runs(loads, aliases)]


def _runs(loads: list[Op], aliases: AliasAnalysis) -> list[list[Op]]:
    at = {aliases.address(op.args[0]).offset.constant: op for op in loads}
    first, size = aliases.address(loads[0].args[0]), loads[0].result.type.size
    is_whole = (
        sorted(at) == list(range(min(at), min(at) + size * len(at), size)) and size * len(at) % _VECTOR_BYTES == 0
    )
    is_known = 1 << aliases.affine.zeros(first.offset._replace(constant=0)) >= _VECTOR_BYTES
    return [[at[offset] for offset in sorted(at)]] if is_whole and size >= 4 and not is_known else []


def _step_of(load: Op) -> Op:
    return loom.path_of(load.args[0])[0]


def _is_row(index: Value, affine: AffineAnalysis, varying: dict[Value, Op]) -> bool:
    """Whether invocations start at indices that differ only by products, and so are likely to be aligned alike."""
    for term in filter(varying.__contains__, affine.of(index).factors):
        loop = term.owner.parent_op() if term.op is None else None
        if isinstance(loop, loom.LoopOp) and term.owner is loop.body:
            if not _is_row(loop.args[term.index], affine, varying):
                return False
        elif not isinstance(term.op, arith.Mul):
            return False
    return True


def _version(b: FoldingBuilder, rows: list[list[Op]], aliases: AliasAnalysis) -> None:
    loads, ops = [op for row in rows for op in row], rows[0][0].block.contents()
    first = min(loads, key=ops.index)
    remark(first, f"{len(loads)} loads are joined if their rows turn out to be aligned")
    first.block.take(backward_slice([op.args[0] for op in loads], ops[ops.index(first) :]), first)
    b.before(first)
    starts = [(_step_of(row[0]), _VECTOR_BYTES // row[0].result.type.size - 1) for row in rows]
    remainders = [b.op(arith.And, step.args[1], mask) for step, mask in starts]
    results = [op.result for op in loads]
    branch = b.branch(b.op(arith.Eq, b.reduce(arith.Or, remainders), 0), types_of(results))
    for old, new in zip(results, branch.outputs, strict=True):
        old.replace_with(new)
    with b.inside(branch.blocks[0]):
        values = []
        for row, (step, mask) in zip(rows, starts, strict=True):
            start = b.op(arith.And, step.args[1], U32.highest - mask)
            values += [b.load(b.access(step.args[0], offset_by(b, start, at), True)) for at in range(len(row))]
        b.add(loom.YieldOp, values)
    branch.blocks[1].take(loads)
    branch.blocks[1].insert(loom.YieldOp(results, span=branch.span))
