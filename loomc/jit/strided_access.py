"""Rewrites a Python kernel's IR, as its front end leaves it, so that some array parameters are strided views.

The kernel indexes an array as one run of elements. Each such index becomes `offset + i * stride + ...` in the view's
base, and `len` becomes the view's own. A view of numbers for vectors or matrices is accessed one lane at a time.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from loomc.dialects import arith, loom
from loomc.dialects.builder import Builder
from loomc.frontends.python.indexing import extent_name
from loomc.frontends.request import Request
from loomc.ir import I32, U32, Field, ModuleOp, Op, Struct, Type, Value, top_level, types
from loomc.jit.views import Strided


class CannotStride(Exception):
    """The kernel does more with an array than index it, such as to swap it with another."""


def lower_strided(lower: Callable[[Request], ModuleOp], views: Sequence[Strided], request: Request) -> ModuleOp:
    """Each view adds scalars: its offset, its strides, and its extents unless the kernel has them already."""
    module = lower(request)
    (kernel,) = loom.kernels(module)
    scalars = next((each for each in kernel.args if loom.space_of(each) == "immediate"), None)
    block = scalars and loom.pointee_of(scalars)
    fields = [Field(each.name, each.type) for each in block.members] if isinstance(block, Struct) else []
    for view in views:
        strides = [f"{view.name}.strides[{axis}]" for axis, is_unit in enumerate(view.is_unit) if not is_unit]
        fields += [Field(name, U32) for name in (f"{view.name}.offset", *strides)]
        if all(each.name != extent_name(view.name, 0) for each in fields):
            fields += [Field(extent_name(view.name, axis), I32) for axis in range(view.rank)]
    held = types.pointer("immediate", types.struct("Scalars", fields), False)
    if scalars is None:
        declared = loom.GlobalOp((), (held,), loom.GlobalOp.props_of(symbol="scalars"), (), kernel.span)
        top_level(module).insert(declared, top_level(module).first)
        kernel.set_args([*kernel.args, scalars := declared.result])
    scalars.retype(held)
    buffers = {each.op.symbol: each for each in kernel.args if isinstance(each.op, loom.GlobalOp) and each.op.slot}
    for view in views:
        _Rewriter(view, buffers[view.name], scalars, kernel).run()
    return module


class _Rewriter:
    def __init__(self, view: Strided, buffer: Value, scalars: Value, kernel: loom.FuncOp) -> None:
        self._view, self._buffer, self._scalars, self._kernel = view, buffer, scalars, kernel
        self._b = Builder(kernel)

    def run(self) -> None:
        view, held = self._view, loom.pointer_type(self._buffer)
        number = held.pointee.part(0)
        for _ in range(view.lanes):
            number = number.part(0)
        self._buffer.retype(held.to(types.array(number)))
        for user in self._buffer.users():
            if isinstance(user, loom.LengthOp):
                self._before(user)
                user.replace_with(self._size())
            elif isinstance(user, loom.AccessOp):
                self._before(user)
                self._replace(user, *self._locate(user.args[1]), view.rank)
            elif user is not self._kernel:
                raise CannotStride

    def _before(self, op: Op) -> None:
        self._b = Builder(loom.function_around(op))
        self._b.before(op)

    def _member(self, name: str) -> int:
        block = loom.pointee_of(self._scalars)
        assert isinstance(block, Struct)
        return block.indices[name]

    def _scalar(self, name: str) -> Value:
        return self._b.load(self._b.access(self._scalars, self._member(name)))

    def _extent(self, axis: int) -> Value:
        """The mask tells the optimiser that it fits in an i32."""
        extent = self._scalar(extent_name(self._view.name, axis))
        return self._b.convert(self._b.op(arith.And, extent, I32.highest), U32)

    def _size(self) -> Value:
        return self._b.reduce(arith.Mul, map(self._extent, range(self._view.rank)))

    def _advance(self, position: Value, index: Value, axis: int) -> Value:
        if not self._view.is_unit[axis]:
            index = self._b.op(arith.Mul, index, self._scalar(f"{self._view.name}.strides[{axis}]"))
        return self._b.op(arith.Add, position, index)

    def _locate(self, flat: Value) -> tuple[Value, Value]:
        """The position in the base of the element at a flat index, and whether the view has that element."""
        b, rank = self._b, self._view.rank
        if known := self._as_written(flat):
            inbounds, indices = known
        else:
            inbounds, indices = b.op(arith.Lt, flat, self._size()), [flat]
            for axis in range(rank - 1, 0, -1):
                indices[:1] = [b.op(kind, indices[0], self._extent(axis)) for kind in (arith.Div, arith.Rem)]
        position = self._scalar(f"{self._view.name}.offset")
        for axis, index in enumerate(indices):
            position = self._advance(position, index, axis)
        return position, inbounds

    def _as_written(self, flat: Value) -> tuple[Value, list[Value]] | None:
        """The indices of `a[i, j]`, from `select(inbounds, i * a.shape[1] + j, highest)`, which saves dividing."""
        if self._view.rank == 1 or not isinstance(flat.op, arith.Select) or flat.op.args[2].constant != U32.highest:
            return None
        (inbounds, rest, _), indices = flat.op.args, list[Value]()
        for axis in range(self._view.rank - 1, 0, -1):
            if not isinstance(total := rest.op, arith.Add) or not isinstance(product := total.args[0].op, arith.Mul):
                return None
            if not self._is_extent(product.args[1], axis):
                return None
            rest, indices = product.args[0], [total.args[1], *indices]
        return inbounds, [rest, *indices]

    def _is_extent(self, value: Value, axis: int) -> bool:
        op: Op | None = value.op
        while isinstance(op, arith.Convert) or (isinstance(op, arith.And) and op.args[1].constant == I32.highest):
            op = op.args[0].op
        place = op.args[0].op if isinstance(op, loom.LoadOp) else None
        if not isinstance(place, loom.AccessOp) or place.args[0] is not self._scalars:
            return False
        return bool(place.args[1].constant == self._member(extent_name(self._view.name, axis)))

    def _pointer(self, position: Value, inbounds: Value) -> Value:
        return self._b.access(self._buffer, self._b.op(arith.Select, inbounds, position, U32.highest))

    def _replace(self, access: Op, position: Value, inbounds: Value, axis: int) -> None:
        """Replace a pointer to what starts at a position, and has the view's axes from `axis` on."""
        if axis == len(self._view.is_unit):
            return access.replace_with(self._pointer(position, inbounds))
        held = loom.pointee_of(access.result)
        for user in access.result.users():
            self._before(user)
            b = self._b
            if isinstance(user, loom.AccessOp):
                within = b.op(arith.And, inbounds, b.op(arith.Lt, user.args[1], held.count))
                self._replace(user, self._advance(position, user.args[1], axis), within, axis + 1)
            elif isinstance(user, loom.LoadOp):
                user.replace_with(self._load(held, position, inbounds, axis))
            elif isinstance(user, loom.StoreOp):
                self._store(user.args[1], position, inbounds, axis)
                user.remove()
            else:
                raise CannotStride
        access.remove()

    def _lanes(self, held: Type, position: Value, axis: int) -> list[Value]:
        return [self._advance(position, self._b.constant(U32, lane), axis) for lane in range(held.count)]

    def _load(self, held: Type, position: Value, inbounds: Value, axis: int) -> Value:
        if axis == len(self._view.is_unit):
            return self._b.load(self._pointer(position, inbounds))
        parts = [self._load(held.part(0), each, inbounds, axis + 1) for each in self._lanes(held, position, axis)]
        return self._b.construct(held, parts)

    def _store(self, value: Value, position: Value, inbounds: Value, axis: int) -> None:
        if axis == len(self._view.is_unit):
            return self._b.store(self._pointer(position, inbounds), value)
        for part, each in zip(self._b.parts(value), self._lanes(value.type, position, axis), strict=True):
            self._store(part, each, inbounds, axis + 1)
