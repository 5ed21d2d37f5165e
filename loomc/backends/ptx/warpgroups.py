"""Hopper's `wgmma`, by which four warps multiply matrices while they go on with other work."""

from __future__ import annotations

from functools import cached_property

from loomc.backends.ptx.chunks import ChunkWriter
from loomc.backends.ptx.code import braced
from loomc.dialects import loom, matrix
from loomc.ir import BOOL, F32, U32, U64, Op, Value

#: The number that a matrix descriptor has for the swizzle of each width of panel.
_SWIZZLES = {8: 1, 4: 2, 2: 3}


class WarpgroupWriter(ChunkWriter):
    @cached_property
    def _products(self) -> list[matrix.GroupMultiplyOp]:
        return self.kernel.body.find(matrix.GroupMultiplyOp)

    @cached_property
    def tied(self) -> dict[Value, Value]:
        """The results of `wgmma` that go round a loop unfinished, each with the parameter whose register it has."""
        pairs = ([*zip(op.outputs, op.sums, strict=True)] for op in self._products)
        return dict(pair for own in pairs if all(_goes_round(*each) for each in own) for pair in own)

    def instruction(self, op: Op, mask: str) -> None:
        c = self.c
        if isinstance(op, matrix.GroupMultiplyOp):
            self._group_multiply(op)
        elif isinstance(op, matrix.WaitOp):
            c.put("wgmma.wait_group.sync.aligned", op.pending)
            self.values |= {new: self.held(old) for new, old in zip(op.outputs, op.args, strict=True)}
        else:
            if isinstance(op, loom.BarrierOp) and self._products:
                # `wgmma` reads through another proxy than the one that has written its operands.
                c.put("fence.proxy.async.shared::cta")
            super().instruction(op, mask)

    def _descriptors(self, op: Op, at: int, panels: matrix.Panels, depth: int) -> list[str]:
        """One for each 16 of the depth, for the array and the index among an op's operands.

        Its addresses and distances count chunks.
        """
        c, place, (width, distance, depth_axis) = self.c, self.place(op.args[at]), panels
        base = c.logic("and", U32, c.do("add", U32, self.memory.address(place), place.offset), 0x3FFFF)
        start = c.do("add", U32, c.do("shr", U32, base, 4), self.scalar(op.args[at + 1]))
        steps = [k // width * distance + k % width if depth_axis else 8 * k * width for k in range(0, depth // 8, 2)]
        high = c.logic("mov", U32, 8 * width | _SWIZZLES[width] << 30)
        lows = [c.do("add", U32, start, step + ((1 if depth_axis else distance) << 16)) for step in steps]
        return [c.logic("mov", U64, braced([low, high])) for low in lows]

    def _group_multiply(self, op: matrix.GroupMultiplyOp) -> None:
        c, is_tied, sums = self.c, op.result in self.tied, [*map(self.scalar, op.sums)]
        starts_empty = all(each.constant == 0 for each in op.sums)
        if not is_tied:
            sums = [c.register(F32) if starts_empty else c.logic("mov", F32, each) for each in sums]
        right = matrix.Panels(*op.right)
        rights, transposed = self._descriptors(op, 0, right, op.depth), [1 - right.depth_axis]
        if op.left:
            left = matrix.Panels(*op.left)
            lefts, transposed = self._descriptors(op, 2, left, op.depth), [1 - left.depth_axis, *transposed]
        else:
            words = [c.logic("mov", U32, self.scalar(each)) for each in op.args[2 : -len(sums)]]
            lefts = [braced(words[at : at + 4]) for at in range(0, len(words), 4)]
        name = f"wgmma.mma_async.sync.aligned.m64n{2 * len(sums)}k16.f32.{op.element}.{op.element}"
        c.put("wgmma.fence.sync.aligned")
        for step, operands in enumerate(zip(lefts, rights, strict=True)):
            c.put(name, braced(sums), *operands, c.constant(BOOL, bool(step or not starts_empty)), 1, 1, *transposed)
        c.put("wgmma.commit_group.sync.aligned")
        if not is_tied and not all(isinstance(user, matrix.WaitOp) for each in op.outputs for user in each.users()):
            # A pass has reshaped the loop, and now something moves the results before their `wait`.
            c.put("wgmma.wait_group.sync.aligned", 0)
        self.values |= {value: [register] for value, register in zip(op.outputs, sums, strict=True)}


def _goes_round(result: Value, param: Value) -> bool:
    """Whether a result only becomes the parameter that it adds to, which is otherwise only waited for at an exit."""
    assert result.op is not None
    body = result.op.block
    loop = body.parent_op()
    if not isinstance(loop, loom.LoopOp) or loop.blocks[1:] or param not in body.params:
        return False
    others = [each for each in param.users() if each is not result.op]
    leaves = all(isinstance(x, matrix.WaitOp) and isinstance(x.block.terminator, loom.BreakOp) for x in others)
    end = body.terminator
    return leaves and loom.back_edges(loop) == result.users() == [end] and end.args[param.index] is result
