"""Builds the ops of the `tile` dialect, with NumPy's rules for shapes and axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any, TypeGuard

from loomc.dialects import tile
from loomc.dialects.tile import type_of
from loomc.frontends.typed.body import Body
from loomc.frontends.typed.terms import Ref, Term
from loomc.ir import BOOL, I32, U32, Block, Op, Scalar, Type, Value, promoted, scalar_of, tiles
from loomc.ir.tiles import Tile
from loomc.support import limits

Shape = tuple[int, ...]


def is_tile(found: Term | Ref) -> bool:
    return isinstance(found.type, Tile)


def is_scalar(type_: Type) -> TypeGuard[Scalar]:
    return isinstance(type_, Scalar) and not type_.has_reference


def make(b: Body, kind: type[Op], args: Sequence[Value], element: Scalar, shape: Shape, **props: Any) -> Value:
    if not 1 <= len(shape) <= limits.TILE_AXES or min(shape) < 1:
        raise b.error(f"a tile needs 1 to {limits.TILE_AXES} axes, each with a positive extent, not the shape {shape}")
    if math.prod(shape) > limits.TILE_ELEMENTS:
        raise b.error(f"a tile can have at most {limits.TILE_ELEMENTS:,} elements, not {math.prod(shape):,}")
    return b.ir.add(kind, args, (tiles.tile(element, shape),), **props).result


def full(b: Body, shape: Shape, number: Term) -> Value:
    value = b.value(number)
    if not is_scalar(value.type):
        raise b.error(f"a tile holds numbers or bools, not {value.type}")
    return make(b, tile.SplatOp, (value,), value.type, shape)


def reshape(b: Body, value: Value, shape: Shape) -> Value:
    given = type_of(value)
    if math.prod(shape) != given.elements:
        raise b.error(f"cannot reshape {given} to {shape}, which has another number of elements")
    return value if shape == given.shape else make(b, tile.ReshapeOp, (value,), given.element, shape)


def broadcast(b: Body, value: Value, shape: Shape) -> Value:
    given = type_of(value)
    padded = (1,) * (len(shape) - given.rank) + given.shape
    if len(padded) > len(shape) or any(own not in (1, wanted) for own, wanted in zip(padded, shape, strict=True)):
        raise b.error(f"cannot broadcast {given} to the shape {shape}")
    value = reshape(b, value, padded)
    return value if padded == shape else make(b, tile.BroadcastOp, (value,), given.element, shape)


def axis_of(b: Body, axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise b.error(f"there is no axis {axis} among {rank}")
    return axis % rank


def transpose(b: Body, value: Value, axes: Sequence[int] | None = None) -> Value:
    given = type_of(value)
    order = tuple([axis_of(b, each, given.rank) for each in axes or range(given.rank)[::-1]])
    if sorted(order) != [*range(given.rank)]:
        raise b.error(f"a transposition of {given} needs each of its axes once")
    return make(b, tile.TransposeOp, (value,), given.element, tuple([given.shape[at] for at in order]), axes=order)


def elementwise(b: Body, operands: Sequence[Value], build: Callable[..., Term | None]) -> Value:
    """Broadcast tiles to one shape, and `build` what becomes of their elements, with the code for plain numbers."""
    shapes, span = [type_of(each).shape for each in operands], b.span
    columns = [{*extents} - {1} for extents in zip_longest(*(each[::-1] for each in shapes), fillvalue=1)]
    if any(len(each) > 1 for each in columns):
        listed = " and ".join(dict.fromkeys(map(str, shapes)))
        raise b.error(f"tiles of the shapes {listed} cannot be broadcast together")
    shape = tuple([max(each, default=1) for each in reversed(columns)])
    args, block = [broadcast(b, each, shape) for each in operands], Block(type_of(each).element for each in operands)
    op = b.ir.add(tile.MapOp, args, blocks=[block])
    with b.ir.inside(block):
        result = build(*block.params)
        b.span = span
        value = b.value(result) if result else None
        if value is None or not is_scalar(value.type):
            raise b.error(
                f"this must give a number or a bool for each element, not {result.type if result else 'nothing'}"
            )
        b.ir.add(tile.YieldOp, (value,))
    return op.add_result(tiles.tile(value.type, shape))


def convert(b: Body, value: Value, scalar: Scalar) -> Value:
    return value if type_of(value).element is scalar else elementwise(b, [value], lambda x: b.cast(x, scalar))


def summed_in(scalar: Scalar) -> Scalar:
    """The type for sums of a scalar, which has at least 32 bits."""
    return I32 if scalar is BOOL else scalar_of(promoted(scalar))


def reduce(b: Body, operation: str, value: Value, axis: int | None, keepdims: bool) -> Value:
    """Along one axis, or all. If none is left, the result is a number, which every invocation has."""
    given = type_of(value)
    axes = range(given.rank) if axis is None else [axis_of(b, axis, given.rank)]
    value = convert(b, value, scalar := summed_in(given.element))
    for each in axes:
        shape = tile.reduced(type_of(value).shape, each)
        value = make(b, tile.ReduceOp, (value,), scalar, shape, operation=operation, axis=each)
    value = convert(b, value, given.element) if operation in ("min", "max") else value
    kept = tuple([extent for at, extent in enumerate(given.shape) if at not in axes])
    if keepdims or kept:
        return value if keepdims else reshape(b, value, kept)
    return extract(b, value, [b.ir.zero(U32)] * given.rank)


def scan(b: Body, operation: str, value: Value, axis: int) -> Value:
    given = type_of(value)
    value, axis = convert(b, value, scalar := summed_in(given.element)), axis_of(b, axis, given.rank)
    return make(b, tile.ScanOp, (value,), scalar, given.shape, operation=operation, axis=axis)


def extract(b: Body, value: Value, indices: Sequence[Value]) -> Value:
    return b.ir.pure(tile.ExtractOp, (value, *indices), type_of(value).element)


def matmul(b: Body, left: Value, right: Value, total: Value | None = None) -> Value:
    x, y = type_of(left), type_of(right)
    if (x.rank, y.rank) != (2, 2) or x.shape[1] != y.shape[0]:
        raise b.error(f"cannot multiply {x} by {y}", "a matrix product needs the shapes (m, k) and (k, n)")
    if x.element is not y.element or x.element is BOOL:
        raise b.error(
            f"a matrix product needs numbers of one type, not {x.element} and {y.element}", "convert one side"
        )
    shape = x.shape[0], y.shape[1]
    total = total or full(b, shape, b.construct(summed_in(x.element), []))
    held = type_of(total)
    if held.shape != shape:
        raise b.error(f"this product has the shape {shape}, so it cannot be added to {held}")
    if not tile.accumulates(x.element, held.element):
        raise b.error(f"products of {x.element} cannot be summed in {held.element}", "that must hold every such number")
    return make(b, tile.MatmulOp, (left, right, total), held.element, shape)
