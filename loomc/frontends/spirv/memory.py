"""Pointers, and loads and stores through them.

A buffer is *flat* if the IR has no type for it, because of its strides or because several variables share its binding.
The IR then sees an array of cells, and each scalar's place among them is computed from the decorations.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from loomc.dialects import arith, loom
from loomc.dialects.arith import Add, And, Bitcast, Mul, Select, Shl
from loomc.frontends.spirv.binary import Marks, expect
from loomc.frontends.spirv.body import MOST_UNROLLED, SpirvBody
from loomc.frontends.spirv.types import SpirvType
from loomc.ir import BOOL, F16, U32, Value, scalar_of, vector

_HALVES = vector(F16, 2)
#: No buffer has this many cells of two bytes or more.
_BEYOND = 1 << 31


class Variable(NamedTuple):
    root: Value
    held: SpirvType
    writable: bool = True
    is_flat: bool = False
    #: The root points to the one member of the block that `held` is.
    is_unwrapped: bool = False
    #: Every store to it gives the constant that it starts as.
    is_table: bool = False


class Pointer(NamedTuple):
    """It becomes ops where it is used, since the IR's pointers cannot leave their region."""

    variable: Variable
    held: SpirvType
    #: The u32 indices that lead there.
    path: tuple[Value, ...] = ()

    def to(self, index: Value) -> Pointer:
        assert self.held.kind != "struct" or index.constant is not None
        return Pointer(self.variable, self.held.part(index.constant), (*self.path, index))


def address(b: SpirvBody, pointer: Pointer) -> Value:
    """The IR's pointer. In a flat buffer it is to a cell or a word, which has the start of the scalar."""
    variable = pointer.variable
    if variable.is_flat:
        return _Location(b, pointer).cell()[0]
    place = variable.root
    for index in pointer.path[variable.is_unwrapped :]:
        place = b.ir.access(place, index)
    return place


def _is_whole(pointer: Pointer) -> bool:
    return not pointer.variable.is_flat and bool(pointer.path or not pointer.variable.is_unwrapped)


def _is_long(pointer: Pointer) -> bool:
    return pointer.held.kind == "array" and pointer.held.ir.leaves > MOST_UNROLLED


def load(b: SpirvBody, pointer: Pointer) -> Value:
    ir, type_ = b.ir, pointer.held.value_type(b.span)
    if _is_whole(pointer):
        return ir.load(address(b, pointer))
    if _is_long(pointer):
        copy = ir.var(ir.zero(type_))
        ir.count(ir.zero(U32), type_.count, 1, lambda at: ir.store(ir.access(copy, at), load(b, pointer.to(at))))
        return ir.load(copy)
    if type_.count:
        return ir.construct(type_, [load(b, pointer.to(ir.constant(U32, at))) for at in range(type_.count)])
    location = _Location(b, pointer)
    place, rest = location.cell()
    bits = ir.load(place)
    if type_.size < bits.type.size:
        return ir.pick(ir.op(Bitcast, bits, to=_HALVES), ir.op(arith.Div, rest, 2))
    if type_.size > bits.type.size:
        bits = ir.construct(vector(U32, 2), [bits, ir.load(location.cell(4)[0])])
    return ir.op(Bitcast, bits, to=type_)


def store(b: SpirvBody, pointer: Pointer, value: Value) -> None:
    ir, type_ = b.ir, pointer.held.value_type(b.span)
    if pointer.variable.is_table:
        expect(not pointer.path)
        return
    expect(pointer.variable.writable and value.type is type_)
    if _is_whole(pointer):
        ir.store(address(b, pointer), value)
    elif _is_long(pointer):
        copy = ir.var(value)
        ir.count(ir.zero(U32), type_.count, 1, lambda at: store(b, pointer.to(at), ir.load(ir.access(copy, at))))
    elif type_.count:
        for at, part in enumerate(ir.parts(value)):
            store(b, pointer.to(ir.constant(U32, at)), part)
    else:
        _store_scalar(b, _Location(b, pointer), value)


def _store_scalar(b: SpirvBody, location: _Location, value: Value) -> None:
    ir, (place, rest) = b.ir, location.cell()
    cell = loom.pointee_of(place)
    if value.type.size == cell.size:
        ir.store(place, ir.op(Bitcast, value, to=cell))
    elif value.type.size > cell.size:
        low, high = ir.parts(ir.op(Bitcast, value, to=vector(U32, 2)))
        ir.store(place, low)
        ir.store(location.cell(4)[0], high)
    else:
        # Another invocation may be storing the word's other half.
        shift, bits = ir.op(Mul, rest, 8), ir.op(Bitcast, ir.construct(_HALVES, [value, ir.zero(F16)]), to=U32)
        ir.atomic("and", place, ir.op(arith.Shr, 0xFFFF0000, shift))
        ir.atomic("or", place, ir.op(Shl, bits, shift))


def length(b: SpirvBody, array: Pointer) -> Value:
    ir, root = b.ir, array.variable.root
    expect(array.held.kind == "array" and not array.held.count)
    if not array.variable.is_flat:
        return ir.pure(loom.LengthOp, (address(b, array),), U32)
    start, stride = _Location(b, array).fixed, array.held.marks["ArrayStride"]
    cell = loom.pointee_of(root).part(0).size
    unit = math.gcd(cell, start, stride)
    units = ir.op(Mul, ir.pure(loom.LengthOp, (root,), U32), cell // unit)
    rest = ir.op(arith.Sub, ir.op(arith.Max, units, start // unit), start // unit) if start else units
    return ir.op(arith.Div, rest, stride // unit)


class _Location:
    """A place in a flat buffer, as a sum of bytes."""

    def __init__(self, b: SpirvBody, pointer: Pointer) -> None:
        self._b, self._root, self._held = b, pointer.variable.root, pointer.held
        self.fixed = 0
        #: Each index that is not a constant, with its stride and with the length that bounds it, or 0.
        self._terms: list[tuple[Value, int, int]] = []
        held, lane_stride = pointer.variable.held, 0
        marks: Marks = {}
        for index in pointer.path:
            if held.kind == "struct":
                marks = held.member_marks[index.constant]
                self.fixed += marks["Offset"]
            else:
                if held.kind == "array":
                    stride = held.marks["ArrayStride"]
                elif held.kind == "vector":
                    stride = lane_stride or scalar_of(held.ir).size
                elif "RowMajor" in marks:
                    stride, lane_stride = scalar_of(held.ir).size, marks["MatrixStride"]
                else:
                    stride = marks["MatrixStride"]
                if index.constant is not None and index.constant < (held.count or _BEYOND // stride):
                    self.fixed += index.constant * stride
                else:
                    self._terms.append((index, stride, held.count))
            held = held.part(index.constant)

    def cell(self, further: int = 0) -> tuple[Value, Value]:
        """A pointer to the cell that holds a byte, or in a row to that word, and the byte's offset from there.

        The pointer is out of bounds if any index is.
        """
        ir, fixed, cell = self._b.ir, self.fixed + further, loom.pointee_of(self._root).part(0)
        unit = math.gcd(cell.size, *(stride for _, stride, _ in self._terms))
        expect(not math.gcd(unit, fixed) % min(self._held.ir.size, scalar_of(cell).size) and fixed // unit <= _BEYOND)
        total, inbounds = ir.constant(U32, fixed // unit), ir.constant(BOOL, True)
        for index, stride, count in self._terms:
            if count:
                inbounds = ir.op(And, inbounds, ir.op(arith.Lt, index, count))
            elif stride > unit or fixed:
                index = ir.op(arith.Min, index, -(-_BEYOND * unit // stride))
            total = ir.op(Add, ir.op(Mul, index, stride // unit), total)
        position = ir.op(Select, inbounds, ir.op(arith.Div, total, cell.size // unit), _BEYOND)
        rest = ir.op(Add, ir.op(Mul, ir.op(arith.Rem, total, cell.size // unit), unit), fixed % unit)
        place = ir.access(self._root, position)
        if cell.count:
            return ir.access(place, ir.op(arith.Div, rest, 4)), ir.op(arith.Rem, rest, 4)
        return place, rest
