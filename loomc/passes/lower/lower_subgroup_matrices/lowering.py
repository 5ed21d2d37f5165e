"""What both lowerings share: giving matrices new types, and reaching their components in an array."""

from __future__ import annotations

from abc import ABC, abstractmethod

from loomc.dialects import arith, loom
from loomc.dialects import subgroup_matrix as ops
from loomc.dialects.arith import Add, Bitcast, Div, Mul, Rem
from loomc.ir import F16, F32, U32, Array, Field, Pointer, Scalar, Struct, Type, Value, scalar_of, types, vector
from loomc.ir.subgroup_matrices import SubgroupMatrix, holds_matrix
from loomc.passes.support.folding import FoldingBuilder
from loomc.support.diagnostics import CompileError
from loomc.support.resources import Resources


class Lowering(ABC):
    """Components are computed in 32 bits, and `narrowed` rounds or wraps them."""

    def __init__(self, kernel: loom.FuncOp, resources: Resources) -> None:
        self.kernel, self.resources, self.b = kernel, resources, FoldingBuilder(kernel)
        self.ops = kernel.body.find(ops.SubgroupMatrixOp)
        #: The values that are matrices, or that hold or point to some.
        self.values = [each for op in kernel.body.walk() for each in op.defined_values() if _reaches_matrix(each.type)]
        if kept := [each for each in loom.globals_used(kernel, "private") if _reaches_matrix(each.type)]:
            problem = "a private variable cannot hold a subgroup matrix beside an op whose effects are not known"
            raise CompileError(problem, loom.global_of(kept[0]).span)

    @abstractmethod
    def held(self, own: SubgroupMatrix) -> Type:
        """An invocation's share."""

    @abstractmethod
    def lower(self, op: ops.SubgroupMatrixOp, matrices: list[SubgroupMatrix]) -> Value | None:
        """`matrices` are the types that its operands and its result had, where those were matrices."""

    def run(self) -> None:
        before = {
            op: [x.type for x in (*op.args, *op.outputs) if isinstance(x.type, SubgroupMatrix)] for op in self.ops
        }
        for value in self.values:
            value.retype(self._retyped(value.type))
        for op, matrices in before.items():
            self.b.before(op)
            made = self.lower(op, matrices)
            op.replace_with(*[made] if made else [])

    def _retyped(self, type_: Type) -> Type:
        if isinstance(type_, Pointer):
            return type_.to(self._retyped(type_.pointee))
        if isinstance(type_, Array):
            return types.array(self._retyped(type_.element), type_.count)
        if isinstance(type_, Struct) and holds_matrix(type_):
            return types.struct(type_.title, [Field(each.name, self._retyped(each.type)) for each in type_.members])
        return self.held(type_) if isinstance(type_, SubgroupMatrix) else type_

    def widened(self, number: Value) -> Value:
        return self.b.convert(number, types.promoted(number.type))

    def narrowed(self, number: Value, element: Scalar) -> Value:
        return self.widened(self.b.convert(number, element))

    def operand(self, number: Value, element: Scalar) -> Value:
        """That of a splat or a map."""
        if element.has_narrow:
            number = self.b.op(arith.Min, self.b.op(arith.Max, number, element.lowest), element.highest)
        return self.widened(number)

    def _index(self, op: ops.TransferOp, row: Value, column: Value) -> Value:
        b, (line, along) = self.b, (column, row) if op.column_major else (row, column)
        return b.op(Add, b.op(Add, op.args[1], b.op(Mul, line, op.args[2])), along)

    def _scalar(self, array: Value, index: Value) -> Value:
        """A pointer to one of the scalars of an array, which may be the lanes of vectors."""
        b, lanes = self.b, loom.pointee_of(array).part(0).count
        if not lanes:
            return b.access(array, index)
        return b.access(b.access(array, b.op(Div, index, lanes)), b.op(Rem, index, lanes), inbounds=True)

    def read(self, op: ops.TransferOp, element: Scalar, row: Value, column: Value) -> Value:
        b, index = self.b, self._index(op, row, column)
        packed = scalar_of(loom.pointee_of(op.args[0]).part(0)).size // element.size
        found = b.load(self._scalar(op.args[0], b.op(Div, index, packed)))
        if packed == 1:
            return self.widened(self._bits(found, element))
        part = b.op(arith.Shr, self._bits(found, U32), b.op(Mul, b.op(Rem, index, packed), element.bits))
        if element is F16:
            return b.extract(b.pure(arith.UnpackHalves, (part,), vector(F32, 2)), 0)
        return self.narrowed(part, element)

    def write(self, op: ops.TransferOp, element: Scalar, row: Value, column: Value, number: Value) -> None:
        place = self._scalar(op.args[0], self._index(op, row, column))
        self.b.store(place, self._bits(self.b.convert(number, element), loom.pointee_of(place)))

    def _bits(self, number: Value, to: Type) -> Value:
        return number if number.type is to else self.b.op(Bitcast, number, to=to)


def _reaches_matrix(type_: Type) -> bool:
    return holds_matrix(type_.pointee if isinstance(type_, Pointer) else type_)
