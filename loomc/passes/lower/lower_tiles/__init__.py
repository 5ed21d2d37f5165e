"""Turns tiles into the code of one invocation."""

from __future__ import annotations

from dataclasses import dataclass

from loomc.analysis.tile_uniformity import check_tiles
from loomc.dialects import loom, tile
from loomc.ir import Block
from loomc.ir.builder import OpBuilder
from loomc.ir.cloning import Cloner
from loomc.passes.canonical.dce import DcePass
from loomc.passes.support.base import FunctionPass
from loomc.support import limits
from loomc.support.diagnostics import UnsuitedError
from loomc.support.resources import MatrixShape, Resources


@dataclass(frozen=True)
class LowerTilesPass(FunctionPass):
    """Spreads each tile over the registers of a workgroup, in a layout that its users share where they can.

        %x = tile.load(...) : tile<f32, 256>       %x0, %x1 = this invocation's two elements, masked
        %y = tile.map(%x) { exp }             ->   %y0, %y1 = exp(%x0), exp(%x1)
        %s = tile.reduce<add, axis = 0>(%y)        %s = %y0 + %y1, and then the other invocations' sums

    Elements that must change hands go through workgroup memory, which is reused, with a barrier only between accesses
    that conflict. Unless it is `noalias`, any two buffers may be one. With `shuffles`, a reduction stays in registers
    within each subgroup. A product becomes ops of the `matrix` dialect if one of `matrices` fills it, and otherwise
    multiply-adds on a block of its result in each invocation. With `hopper`, it may become `wgmma` or `mma`. If
    fragments are `exposed`, its sums are plain numbers too, which elementwise code and the next product take in place.

    The types in `chunks` move up to 16 bytes at a time, if buffers are `aligned`. A loop loads such operands of its
    products ahead, into as many stages of workgroup memory as fit, and with `copies` it does so asynchronously.

    It needs SSA form and no calls. It is an error if the invocations may disagree on a tile, or if the kernel needs
    more than `workgroup_bytes`. The order of a float sum depends on the options and on the workgroup's size.
    """

    name = "lower-tiles"
    workgroup_bytes: int = limits.VARIABLE_BYTES
    subgroup_size: int = 0
    shuffles: bool = False
    matrices: tuple[str, ...] = ()
    row_alignment: int = 16
    chunks: tuple[str, ...] = ()
    aligned: bool = True
    copies: bool = False
    hopper: bool = False
    exposed: bool = False
    noalias: bool = False
    #: The kernel is to be differentiated, and then to have this pass again. `deferred.py` says why.
    defers: bool = False

    def __post_init__(self) -> None:
        uses_subgroups = [*map(MatrixShape.parse, self.matrices)] or self.shuffles
        if uses_subgroups and (self.subgroup_size.bit_count() != 1 or self.row_alignment not in (16, 32)):
            raise ValueError("subgroup_size must be a power of two, and row_alignment 16 or 32")
        if (self.hopper or self.exposed) and self.subgroup_size != 32:
            raise ValueError("hopper and exposed need a subgroup_size of 32")

    def run(self, function: loom.FuncOp) -> None:
        if not function.is_kernel or not tile.used_in(function):
            return
        # Most kernels have no tiles, and need not wait for these to load.
        from loomc.passes.lower.lower_tiles import deferred, pipelining, products, rewrite

        own = Resources(*[getattr(self, name) for name in Resources._fields])
        if deferred.resume(function):
            deferred.Resuming(function, own, self.noalias, 0).run(set())
            return DcePass().run(function)
        # Chunks are bits, which have no gradient.
        own = own._replace(chunks=()) if self.defers else own
        rewrite.unpack_tuples(function)
        uniform = check_tiles(function)
        products.fuse_sums(function, own)
        DcePass().run(function)
        rewrite.refuse_containers(function)
        stages = pipelining.MOST_STAGES if own.chunks and function.body.find(tile.MatmulOp) else 0
        # The memory that a kernel needs is known only once it is lowered, so one that needs too much starts again.
        while stages:
            original, known = _copied(function.body), {*function.block.contents()}
            rewriter = rewrite.Rewriter(function, own, self.noalias, stages)
            try:
                rewriter.run(uniform)
                for op in original.contents():
                    op.remove()
                break
            except UnsuitedError:
                for op in (*function.body.contents(), *(x for x in function.block.contents() if x not in known)):
                    op.remove()
                function.body.take(original.contents())
                stages, uniform = max(rewriter.pipelines.stages - 1, 0), check_tiles(function)
        else:
            (deferred.Deferring if self.defers else rewrite.Rewriter)(function, own, self.noalias, 0).run(uniform)
        DcePass().run(function)


def _copied(block: Block) -> Block:
    cloner = Cloner(OpBuilder(copy := Block()))
    cloner.finish(cloner.run(block.contents()))
    return copy
