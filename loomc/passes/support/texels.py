"""The bounds check of an access to a texture."""

from __future__ import annotations

from loomc.dialects import arith, loom
from loomc.dialects.builder import Builder
from loomc.ir import U32, Type, Value


def guard_texel(b: Builder, op: loom.TexelOp, checks_layer: bool = True) -> None:
    """Put a load or a store under a test that its texel exists."""

    def query(what: str, type_: Type = U32) -> Value:
        return b.pure(loom.TextureQueryOp, op.args[:1], type_, (what,))

    b.before(op)
    coords, size = op.args[1], query("size", op.args[1].type)
    extents = b.parts(size) or [size]
    indices = {"layers": op.layer if checks_layer else None, "levels": op.level, "samples": op.sample}
    # Every texture has a first layer, level and sample.
    tests = [b.op(arith.Lt, index, query(what)) for what, index in indices.items() if index and index.constant != 0]
    if op.level and op.level.constant != 0:
        extents = [b.op(arith.Max, b.op(arith.Shr, each, op.level), 1) for each in extents]
    tests += [b.op(arith.Lt, *pair) for pair in zip(b.parts(coords) or [coords], extents, strict=True)]
    b.guard(b.reduce(arith.And, tests), op)
