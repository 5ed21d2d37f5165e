"""Turns tiles into the code of one invocation."""

from __future__ import annotations

from dataclasses import dataclass

from loomc.analysis.tile_uniformity import check_tiles
from loomc.dialects import loom, tile
from loomc.passes.canonical.dce import DcePass
from loomc.passes.support.base import FunctionPass
from loomc.support import limits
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
    multiply-adds on a block of its result in each invocation.

    It needs SSA form and no calls. It is an error if the invocations may disagree on a tile, or if the kernel needs
    more than `workgroup_bytes`. The order of a float sum depends on the options and on the workgroup's size.
    """

    name = "lower-tiles"
    workgroup_bytes: int = limits.VARIABLE_BYTES
    subgroup_size: int = 0
    shuffles: bool = False
    matrices: tuple[str, ...] = ()
    row_alignment: int = 16
    noalias: bool = False

    def __post_init__(self) -> None:
        uses_subgroups = [*map(MatrixShape.parse, self.matrices)] or self.shuffles
        if uses_subgroups and (self.subgroup_size.bit_count() != 1 or self.row_alignment not in (16, 32)):
            raise ValueError("subgroup_size must be a power of two, and row_alignment 16 or 32")

    def run(self, function: loom.FuncOp) -> None:
        if not function.is_kernel or not tile.used_in(function):
            return
        # Most kernels have no tiles, and need not wait for these to load.
        from loomc.passes.lower.lower_tiles import products, rewrite

        rewrite.unpack_tuples(function)
        uniform = check_tiles(function)
        products.fuse_sums(function)
        DcePass().run(function)
        rewrite.refuse_containers(function)
        own = Resources(self.workgroup_bytes, self.subgroup_size, self.shuffles, self.matrices, self.row_alignment)
        rewrite.Rewriter(function, own, self.noalias).run(uniform)
        DcePass().run(function)
