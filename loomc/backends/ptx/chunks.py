"""The `chunk` dialect, as predicated loads and stores, and `cp.async`."""

from __future__ import annotations

from loomc.backends.ptx.code import braced
from loomc.backends.ptx.instructions import InstructionWriter
from loomc.backends.ptx.memory import Place
from loomc.dialects import arith, chunk, loom
from loomc.ir import U32, Op, Value

#: A constant under this goes from an index into the address, which neighbouring accesses then share.
_MOST_FOLDED = 1 << 16


class ChunkWriter(InstructionWriter):
    def instruction(self, op: Op, mask: str) -> None:
        if isinstance(op, (chunk.LoadOp, chunk.StoreOp)):
            self._transfer(op)
        elif isinstance(op, chunk.CopyOp):
            self._start_copy(op)
        elif isinstance(op, chunk.WaitOp):
            self.c.put("cp.async.commit_group")
            self.c.put("cp.async.wait_group", op.pending)
        else:
            super().instruction(op, mask)

    def _indexed(self, array: Value, index: Value, size: int) -> Place:
        """An index of words is under 2^31 by a margin, and one of halves under 2^32, so its terms barely wrap."""
        c, place, term = self.c, self.place(array), 0
        if size > 1 and isinstance(op := index.op, arith.Add) and 0 < (op.args[1].constant or 0) < _MOST_FOLDED:
            index, term = op.args[0], op.args[1].constant
        position = self.scalar(index)
        if size == 2:
            position, term = c.do("add", U32, position, _MOST_FOLDED), term - _MOST_FOLDED
        multiply = "mad.lo.u32" if place.width is U32 else f"mad.wide.{'s' if size > 2 else 'u'}32"
        base = c.make(multiply, place.width, position, size, self.memory.address(place))
        return place._replace(base=base).after(term * size)

    def _transfer(self, op: chunk.LoadOp | chunk.StoreOp) -> None:
        c, place, guard = self.c, self._indexed(op.args[0], op.args[1], op.size), self.scalar(op.args[2])
        suffix = f"{place.space}{f'.v{op.size // 4}' * (op.size > 4)}.u{8 * min(op.size, 4)}"
        if isinstance(op, chunk.StoreOp):
            c.put(f"st.{suffix}", str(place), braced(self.lanes(op.args[3])), guard=guard)
        else:
            words = self.values[op.result] = [c.logic("mov", U32, 0) for _ in range(-(-op.size // 4))]
            c.put(f"ld.{suffix}", braced(words), str(place), guard=guard)

    def _start_copy(self, op: chunk.CopyOp) -> None:
        c, (array, index, byte, buffer, position, mask) = self.c, op.args
        target = self._indexed(array, index, loom.pointee_of(array).part(0).size)
        source = self._indexed(buffer, position, op.size)
        if byte.constant != 0:
            target = target._replace(base=c.do("add", U32, target.base, self.scalar(byte)))
        # Only whole chunks can bypass the first cache.
        cache, length = "cg" if op.size == chunk.CHUNK.size else "ca", c.select(U32, self.scalar(mask), op.size, 0)
        c.put(f"cp.async.{cache}.shared.global", str(target), str(source), op.size, length)
