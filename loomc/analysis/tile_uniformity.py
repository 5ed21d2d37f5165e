"""Uniformity in a kernel with tiles, and the check that a whole workgroup agrees on each of them."""

from __future__ import annotations

from loomc.analysis.aliasing import written_globals
from loomc.analysis.uniformity import UniformityAnalysis
from loomc.dialects import loom, tile
from loomc.ir import Op, Value
from loomc.ir.tiles import Tile
from loomc.support.diagnostics import CompileError, Note


class TileUniformity(UniformityAnalysis):
    """A tile is one value for the whole workgroup. So is what it loads from one place in a buffer that it never
    writes: Python cannot declare a buffer read-only, and the offset of a tile often comes from one.
    """

    def __init__(self, kernel: loom.FuncOp, within_subgroup: bool = False) -> None:
        self._written = written_globals(kernel, kernel.body.walk())
        super().__init__(kernel, within_subgroup)

    def _plain(self, op: Op, split: Op | None) -> None:
        if isinstance(op, tile.TileOp):
            if split:
                self.divergent.setdefault(op, split)
            for block in op.blocks:
                self._block(block, None)
            self._taint(op.outputs, op if isinstance(op, tile.ToInvocationsOp) else None)
        elif isinstance(op, loom.LoadOp) and self._is_constant(op.args[0]):
            self._flows[op.args[0]][op.result] = None
            self._taint(op.outputs, self.varying.get(op.args[0]))
        else:
            super()._plain(op, split)

    def _is_constant(self, pointer: Value) -> bool:
        return loom.space_of(pointer) == "storage" and loom.buffer_of(pointer) not in self._written


def check_tiles(kernel: loom.FuncOp) -> set[Op]:
    """Raise at the first tile that the invocations might not agree on. It needs SSA form and no calls.

    Returns the loads and the reads of elements that give the whole workgroup one value.
    """
    analysis = TileUniformity(kernel)

    def cause(value: Value) -> Note:
        return Note("because this value can differ between invocations", analysis.varying[value].span)

    ops = kernel.body.walk()
    for op in (op for op in ops if isinstance(op, tile.TileOp)):
        if branch := analysis.divergent.get(op):
            problem = "this tile operation is in non-uniform control flow: some invocations may not reach it"
            parting = Note("they can go different ways here", branch.span)
            raise CompileError(problem, op.span, parting, cause(branch.args[0]))
        scalars = [each for each in op.args if not isinstance(each.type, Tile)]
        if isinstance(op, tile.MapOp):
            _check_mapped(op)
            scalars = [*op.blocks[0].terminator.args]
        for value in scalars if not isinstance(op, tile.FromInvocationsOp) else ():
            if value in analysis.varying:
                problem = "this tile operation needs values that are the same in the whole workgroup"
                raise CompileError(problem, op.span, cause(value), "tile(x) makes a tile of every invocation's own x")
    for maker in ops:
        for value in maker.defined_values():
            if isinstance(value.type, Tile) and value in analysis.varying:
                problem = "a tile is chosen in non-uniform control flow: the invocations may not agree on it"
                raise CompileError(problem, maker.span, cause(value))
    return {op for op in ops if isinstance(op, (loom.LoadOp, tile.ExtractOp)) and op.result not in analysis.varying}


def _check_mapped(mapping: tile.MapOp) -> None:
    ops = mapping.nested_ops()
    own = {op.result for op in ops if isinstance(op, loom.VarOp)}
    for op in ops:
        if op.convergent or isinstance(op, tile.ExtractOp):
            problem = "cannot use tiles, barriers or subgroups"
        elif not own.issuperset(map(loom.root_of, op.pointers_written())):
            problem = "can write only to its own variables"
        else:
            continue
        note = Note("it is applied to a tile here", mapping.span)
        raise CompileError(f"a function of a tile's elements {problem}", op.span, note)
