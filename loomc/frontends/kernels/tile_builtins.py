"""The builtins of tiles, under the names and with the parameters that kernels see.

A parameter's name says how its argument is read: `array` is a place, `dtype` is a type, and `tile`, `a`, `b` and
`accumulator` are tiles. An argument that is left out is None.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol, cast

from loomc.dialects import arith, loom
from loomc.dialects import tile as ops
from loomc.frontends.kernels.inference import Inferring
from loomc.frontends.typed import tiles
from loomc.frontends.typed.terms import ABSTRACT_FLOAT, Const, Ref, Term
from loomc.ir import BOOL, I32, SHARED_SPACES, U32, Scalar, Value, scalar_of

Option = Term | None
Builtin = Callable[..., Term | None]
TILE_PARAMETERS = ("tile", "a", "b", "accumulator")


class Caller(Protocol):
    """The lowering of the function that a call is in."""

    @property
    def b(self) -> Inferring: ...
    def array_extents(self, array: Ref) -> Sequence[Term]: ...
    def whole_array(self, array: Term | Ref) -> tuple[Term | Ref, list[Term]]: ...
    def tile_index(self, index: Term, extent: int) -> Term: ...
    def as_stored(self, term: Term, element: Ref) -> Value: ...


def _integers(b: Inferring, given: Term, what: str) -> list[Term]:
    """One integer, or those of a tuple, a list or a vector."""
    found = b.parts(given) or [given]
    for at, each in enumerate(found):
        if isinstance(each, Const) and each.type is ABSTRACT_FLOAT and each.value.is_integer():
            found[at] = b.cast(each, I32)
        elif each.type.kind not in "iu" or each.type.count:
            raise b.error(f"{what} must be made of integers, not {each.type}")
    return found


def _constants(b: Inferring, given: Term, what: str) -> tuple[int, ...]:
    found = _integers(b, given, what)
    if not all(isinstance(each, Const) for each in found):
        raise b.error(f"{what} must be known at compile time")
    return tuple([int(cast(Const, each).value) for each in found])


def _constant(b: Inferring, given: Term, what: str) -> int:
    if given.type.count:
        raise b.error(f"{what} must be one integer")
    return _constants(b, given, what)[0]


def _shape(b: Inferring, given: Term) -> tuple[int, ...]:
    return _constants(b, given, "a tile's shape")


def word(b: Inferring, integer: Term) -> Value:
    """A u32 that wraps if the integer is negative. One of more than 32 bits is first cut to where it is outside."""
    scalar = scalar_of(integer.type)
    if isinstance(integer, Const):
        return b.ir.number(U32, min(max(integer.value, I32.lowest), U32.highest >> (integer.value > U32.highest)))
    if scalar.bits == 64:
        integer = b.op(arith.Min, b.settle(integer), I32.highest)
        integer = b.op(arith.Max, integer, I32.lowest) if scalar.kind == "i" else integer
    return b.value(b.cast(integer, U32))


# Making tiles


def tile_full(c: Caller, shape: Term, value: Term, dtype: Scalar | None = None) -> Term:
    return tiles.full(c.b, _shape(c.b, shape), c.b.construct(dtype, [value]) if dtype else value)


def tile_zeros(c: Caller, shape: Term, dtype: Scalar | None = None) -> Term:
    return tiles.full(c.b, _shape(c.b, shape), c.b.construct(dtype or c.b.program.real, []))


def tile_arange(c: Caller, start: Term, stop: Option = None, step: Option = None) -> Term:
    b = c.b
    bounds = [_constant(b, each, "a bound of tile_arange") for each in (start, stop, step) if each]
    if bounds[2:] == [0] or not all(I32.lowest <= each <= I32.highest for each in bounds) or (step and not stop):
        raise b.error("tile_arange needs a stop, bounds that fit in i32, and a step that is not 0")
    numbers = range(*bounds)
    counted = tiles.make(b, ops.IotaOp, (), I32, (len(numbers),))
    if (numbers.start, numbers.step) == (0, 1):
        return counted
    return tiles.elementwise(b, [counted], lambda n: b.op(arith.Add, b.op(arith.Mul, n, numbers.step), numbers.start))


def from_invocations(c: Caller, value: Term) -> Term:
    b, own = c.b, c.b.value(value)
    if not b.ir.function.is_kernel:
        raise b.error("only a kernel knows its workgroup's size", "make the tile there, and pass it as an argument")
    if not tiles.is_scalar(own.type):
        raise b.error(f"a tile holds numbers or bools, not {own.type}")
    return tiles.make(b, ops.FromInvocationsOp, (own,), own.type, (math.prod(b.ir.function.workgroup_size),))


def untile(c: Caller, tile: Value) -> Term:
    flat = tiles.reshape(c.b, tile, (ops.type_of(tile).elements,))
    return c.b.ir.add(ops.ToInvocationsOp, (flat,), (ops.type_of(tile).element,)).result


def tile_extract(c: Caller, tile: Value, index: Term) -> Term:
    b, held = c.b, ops.type_of(tile)
    indices = _integers(b, index, "an index")
    if len(indices) != held.rank:
        raise b.error(f"an element of {held} needs an index for each axis", "to add an axis, use tile_expand_dims")
    positions = [c.tile_index(*pair) for pair in zip(indices, held.shape, strict=True)]
    for position, extent in zip(positions, held.shape, strict=True):
        if isinstance(position, Const) and not 0 <= position.value < extent and not b.unevaluated:
            raise b.error(f"this index is out of bounds for {held}")
    return tiles.extract(b, tile, [word(b, each) for each in positions])


# Arrays


def _window(c: Caller, array: Term | Ref, rank: int, offset: Option, extents: Option) -> tuple[list[Value], Ref]:
    """The operands that say where a tile lies, and a place with the type of the array's elements."""
    array, row = c.whole_array(array)
    b, (depth, element) = c.b, ops.levels_of(array.type)
    if not isinstance(array, Ref) or not depth or loom.space_of(array.pointer) not in SHARED_SPACES:
        raise b.error("a tile's array must be a parameter of the kernel, or be shared")
    if not tiles.is_scalar(element):
        raise b.error(f"a tile holds numbers or bools, not {element}")
    if extents and (row or depth > 1):
        raise b.error(f"{'a row' if row else 'an array of arrays'} has extents of its own")
    sizes = [word(b, each) for each in (_integers(b, extents, "the extents") if extents else c.array_extents(array))]
    if extents:
        holds = ops.holds_extents(b.ir, array.pointer, tuple(sizes))
        b.require(holds, IndexError, "these extents describe more elements than the array has")
    if rank > (axes := len(sizes) - len(row)):
        raise b.error(f"this tile has {rank} axes, and its array has {axes}", "a flat array needs its extents")
    starts = [word(b, each) for each in _integers(b, offset, "an offset")] if offset else [b.ir.zero(U32)] * axes
    if len(starts) != axes:
        raise b.error(f"the offset needs a number for each of the array's axes: {axes}, not {len(starts)}")
    first = array.pointer
    for _ in range(depth):
        first = b.ir.access(first, 0)
    return [array.pointer, *map(b.value, row), *starts, *sizes], Ref(first)


def tile_load(
    c: Caller, array: Term | Ref, shape: Term, offset: Option = None, extents: Option = None, fill: Option = None
) -> Term:
    b, sizes = c.b, _shape(c.b, shape)
    operands, element = _window(c, array, len(sizes), offset, extents)
    stored = scalar_of(loom.pointee_of(element.pointer))
    filler = c.as_stored(fill, element) if fill else b.ir.zero(stored)
    return tiles.convert(b, tiles.make(b, ops.LoadOp, (*operands, filler), stored, sizes), scalar_of(element.type))


def _zero_outside(b: Inferring, tile: Value, window: Sequence[Value]) -> Value:
    """`window` has the offsets, and then the extents."""
    shape, count = ops.type_of(tile).shape, len(window) // 2
    counters = [
        tiles.reshape(b, tiles.make(b, ops.IotaOp, (), I32, (extent,)), (extent, *[1] * (len(shape) - 1 - axis)))
        for axis, extent in enumerate(shape)
    ]

    def element(x: Value, *coordinates: Value) -> Value:
        steps = [*[b.ir.zero(U32)] * (count - len(shape)), *(b.ir.convert(each, U32) for each in coordinates)]
        axes = zip(window[:count], steps, window[count:], strict=True)
        inside = [b.ir.op(arith.Lt, b.ir.op(arith.Add, start, step), extent) for start, step, extent in axes]
        return b.ir.op(arith.Select, b.ir.reduce(arith.And, inside), x, 0)

    return tiles.elementwise(b, [tile, *counters], element)


def _store(
    adds: bool, c: Caller, array: Term | Ref, tile: Value, offset: Option = None, extents: Option = None
) -> None:
    b, held = c.b, ops.type_of(tile)
    operands, element = _window(c, array, held.rank, offset, extents)
    stored = scalar_of(loom.pointee_of(element.pointer))
    if not loom.pointer_type(element.pointer).writable:
        raise b.error("cannot store to an array that is read-only", "put mut before the kernel's parameter")
    if adds and not ops.has_atomic_add(stored):
        raise b.error(f"an atomic addition needs an f32, or an integer of 32 or 64 bits, not {element.type}")
    if held.element.kind in "iu" and stored.kind in "iu" and not ops.accumulates(held.element, stored):
        # That conversion is checked, and must not fail for an element that is left out.
        tile = _zero_outside(b, tile, operands[1:])
    if held.element is not stored:
        tile = tiles.elementwise(b, [tile], lambda x: c.as_stored(x, element))
    b.ir.add(ops.StoreOp, (*operands, tile), adds=adds)


# Shapes and types


def tile_astype(c: Caller, tile: Value, dtype: Scalar) -> Term:
    return tiles.convert(c.b, tile, dtype)


def tile_transpose(c: Caller, tile: Value, axes: Option = None) -> Term:
    return tiles.transpose(c.b, tile, _constants(c.b, axes, "the axes") if axes else None)


def tile_broadcast(c: Caller, tile: Value, shape: Term) -> Term:
    return tiles.broadcast(c.b, tile, _shape(c.b, shape))


def tile_reshape(c: Caller, tile: Value, shape: Term) -> Term:
    given, elements = _shape(c.b, shape), ops.type_of(tile).elements
    if given.count(-1) == 1 and (rest := -math.prod(given)) > 0 and elements % rest == 0:
        given = tuple([elements // rest if each == -1 else each for each in given])
    return tiles.reshape(c.b, tile, given)


def tile_expand_dims(c: Caller, tile: Value, axis: Term) -> Term:
    shape = ops.type_of(tile).shape
    at = tiles.axis_of(c.b, _constant(c.b, axis, "an axis"), len(shape) + 1)
    return tiles.reshape(c.b, tile, (*shape[:at], 1, *shape[at:]))


# Combining elements


def reduce(operation: str, c: Caller, tile: Value, axis: Option = None, keepdims: Option = None) -> Term:
    b = c.b
    if keepdims and not (isinstance(keepdims, Const) and keepdims.type is BOOL):
        raise b.error("keepdims must be a bool that is known at compile time")
    along = _constant(b, axis, "an axis") if axis else None
    return tiles.reduce(b, operation, tile, along, isinstance(keepdims, Const) and keepdims.value)


def _quantify(operation: str, c: Caller, tile: Value, axis: Option = None, keepdims: Option = None) -> Term:
    return reduce(operation, c, tiles.convert(c.b, tile, BOOL), axis, keepdims)


def _scan(operation: str, c: Caller, tile: Value, axis: Option = None) -> Term:
    if axis is None and ops.type_of(tile).rank > 1:
        raise c.b.error("a scan of a tile with several axes needs to be told which")
    return tiles.scan(c.b, operation, tile, _constant(c.b, axis, "an axis") if axis else 0)


def tile_matmul(c: Caller, a: Value, b: Value, accumulator: Value | None = None) -> Term:
    return tiles.matmul(c.b, a, b, accumulator)


_PLAIN: tuple[Callable[..., Term], ...] = (
    *(tile_full, tile_zeros, tile_arange, untile, tile_extract, tile_load, tile_astype, tile_transpose),
    *(tile_broadcast, tile_reshape, tile_expand_dims, tile_matmul),
)
BUILTINS: dict[str, Builtin] = {
    **{each.__name__: each for each in _PLAIN},
    "tile": from_invocations,
    "tile_store": partial(_store, False),
    "tile_atomic_add": partial(_store, True),
    "tile_sum": partial(reduce, "add"),
    "tile_prod": partial(reduce, "mul"),
    "tile_min": partial(reduce, "min"),
    "tile_max": partial(reduce, "max"),
    "tile_all": partial(_quantify, "min"),
    "tile_any": partial(_quantify, "max"),
    "tile_cumsum": partial(_scan, "add"),
    "tile_cumprod": partial(_scan, "mul"),
}
#: It takes a function, and so is syntax.
MAP = "tile_map"
NAMES = frozenset([*BUILTINS, MAP])
