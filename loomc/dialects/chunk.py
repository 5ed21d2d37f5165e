"""The `chunk` dialect: masked accesses that move up to 16 bytes of a storage buffer at a time, whatever it holds.

A *chunk* is 16 bytes, as a `vec4<u32>`. Each op takes a buffer of scalars, an index in units of its `size`, and a mask.
Where the mask is true, the access must be in bounds. `lower-tiles` makes these ops.
"""

from __future__ import annotations

from loomc.dialects import loom
from loomc.ir import (
    BOOL,
    U32,
    Array,
    Barrier,
    Convergent,
    Op,
    Property,
    Reads,
    Scalar,
    Type,
    Value,
    Writes,
    traits_def,
    vector,
)

CHUNK = vector(U32, 4)
_SIZES = (1, 2, 4, 8, 16)


def words_of(size: int) -> Type:
    """What holds so many bytes. Fewer than four are in the low bits of a word."""
    return vector(U32, size // 4) if size > 4 else U32


def is_chunks(array: Value) -> bool:
    """Whether it points to an array of chunks in workgroup memory."""
    held = loom.pointee_of(array)
    return loom.space_of(array) == "workgroup" and isinstance(held, Array) and held.element is CHUNK


class ChunkOp(Op):
    def expect_buffer(self, buffer: Value, size: int) -> list[Type]:
        """Check a buffer, and give the types of it, the index and the mask."""
        held = loom.pointee_of(buffer)
        is_flat = isinstance(buffer.op, loom.GlobalOp) and isinstance(held, Array) and isinstance(held.element, Scalar)
        self.expect(is_flat and loom.space_of(buffer) == "storage", "needs a storage buffer of scalars")
        self.expect(size in _SIZES and size >= held.part(0).size, "needs whole elements, in 1, 2, 4, 8 or 16 bytes")
        return [buffer.type, U32, BOOL]


class LoadOp(ChunkOp):
    """Some bytes of a buffer as words, or zeros if the mask is false."""

    name = "chunk.load"
    traits = traits_def(Reads(0))
    size: Property[int] = Property(int)

    def check(self) -> None:
        self.expect_types(self.expect_buffer(self.args[0], self.size), [words_of(self.size)])


class StoreOp(ChunkOp):
    """Writes the words that are its last operand, if the mask is true."""

    name = "chunk.store"
    traits = traits_def(Writes(0))
    size: Property[int] = Property(int)

    def check(self) -> None:
        self.expect_types([*self.expect_buffer(self.args[0], self.size), words_of(self.size)], [])


class CopyOp(ChunkOp):
    """Starts to copy at least 4 bytes, or zeros if the mask is false, to workgroup memory.

    Its first operands are an array there, an index into that, and a byte within that element.
    """

    name = "chunk.copy"
    traits = traits_def(Writes(0), Reads(3))
    size: Property[int] = Property(int)

    def check(self) -> None:
        is_array = isinstance(loom.pointee_of(self.args[0]), Array) and loom.space_of(self.args[0]) == "workgroup"
        self.expect(is_array and self.size >= 4, "needs an array in workgroup memory, and whole words")
        self.expect_types([self.args[0].type, U32, U32, *self.expect_buffer(self.args[3], self.size)], [])


class WaitOp(ChunkOp):
    """Makes a group of the copies since the last `wait`, and waits for all groups but the latest `pending`.

    It counts as convergent, since the copies of two invocations cannot be merged without changing those counts.
    """

    name = "chunk.wait"
    traits = traits_def(Barrier(lambda op: ("workgroup",)), Convergent(lambda op: "subgroup"))
    pending: Property[int] = Property(int, 0)

    def check(self) -> None:
        self.expect(self.pending >= 0, "cannot leave a negative number of groups pending")
        self.expect_types([], [])
