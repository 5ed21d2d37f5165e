"""Turns the loads and stores of the `chunk` dialect into plain ones."""

from __future__ import annotations

from loomc.dialects import chunk, loom
from loomc.dialects.builder import Builder
from loomc.ir import U8, U16, Type
from loomc.passes.support.base import FunctionPass
from loomc.passes.support.views import Views

_NARROW: dict[int, Type] = {1: U8, 2: U16}


class ExpandChunksPass(FunctionPass):
    """Makes each `chunk.load` and `chunk.store` an access under its mask, through a view of its buffer.

        v = chunk.load<size = 16>(x, i, mask)      ->      v = view_as_vec4(x)[i] if mask else 0

    Until here each is one op, which keeps the code of a tile small. Results do not change.
    """

    name = "expand-chunks"

    def run(self, function: loom.FuncOp) -> None:
        ops: list[chunk.LoadOp | chunk.StoreOp] = function.body.find(chunk.LoadOp, chunk.StoreOp)
        if not ops:
            return
        b, views = Builder(function), Views(function)
        for op in ops:
            (buffer, index, mask, *stored), unit = op.args, _NARROW.get(op.size, chunk.words_of(op.size))
            b.before(op)
            pointer = b.access(views.of(buffer, unit), index, inbounds=True)
            if stored:
                value = b.convert(stored[0], unit)
                with b.only_if(mask):
                    b.store(pointer, value)
                op.remove()
                continue
            guard = b.when(mask, [b.zero(op.result.type)])
            with b.inside(guard.blocks[0]):
                b.add(loom.YieldOp, [b.convert(b.load(pointer), op.result.type)])
            op.replace_with(guard.result)
