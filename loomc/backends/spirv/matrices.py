"""The `matrix` dialect as SPV_KHR_cooperative_matrix."""

from __future__ import annotations

from loomc.backends.spirv import numbers
from loomc.backends.spirv.instructions import InstructionWriter
from loomc.backends.spirv.module import put
from loomc.dialects import matrix
from loomc.ir import Op
from loomc.ir.tiles import Fragment

MATRIX_OPS = matrix.TransferOp, matrix.SplatOp, matrix.MultiplyAddOp, matrix.PackOp, matrix.UnpackOp
#: The bits that say that the left operand, the right one, the addend and the result are signed.
_SIGNED = (0x1, 0x2, 0x4, 0x8)
#: Where a matrix has each number of `pack`. NVIDIA's driver puts an invocation's two rows one after the other.
_INDICES = (0, 1, 4, 5, 2, 3, 6, 7)


class MatrixWriter(InstructionWriter):
    def instruction(self, op: Op) -> None:
        if not isinstance(op, matrix.MatrixOp):
            super().instruction(op)
        elif isinstance(op, matrix.StoreOp):
            start, *how = self._place(op, column_major=False)
            put(self.words, "OpCooperativeMatrixStoreKHR", start, self.id(op.args[2]), *how)
        elif isinstance(op, matrix.UnpackOp):
            for at, each in zip(_INDICES, op.outputs, strict=True):
                self.define(each, self.compute("OpCompositeExtract", each.type, self.id(op.args[0]), at))
        else:
            self.define(op.result, self._value(op))

    def _value(self, op: Op) -> int:
        made = matrix.type_of(op.result)
        if isinstance(op, matrix.LoadOp):
            return self.compute("OpCooperativeMatrixLoadKHR", made, *self._place(op, made.column_major))
        if isinstance(op, matrix.SplatOp):
            return self.compute("OpCompositeConstruct", made, self.id(op.args[0]))
        if isinstance(op, matrix.PackOp):
            whole, parts = self.compute("OpUndef", made), self.ids_of(op.args)
            for at, each in zip(_INDICES, self._halves(parts, made) if made.element.size == 2 else parts, strict=True):
                whole = self.compute("OpCompositeInsert", made, each, whole, at)
            return whole
        kinds = [matrix.type_of(each).element.kind for each in (*op.args, op.result)]
        signed = sum(bit for bit, kind in zip(_SIGNED, kinds, strict=True) if kind == "i")
        return self.compute("OpCooperativeMatrixMulAddKHR", made, *self.ids_of(op.args), *[signed] * bool(signed))

    def _halves(self, words: list[int], held: Fragment) -> list[int]:
        module, element, found = self.module, self.module.component(held), []
        for word in words:
            put(self.words, "OpBitcast", module.unique("OpTypeVector", element, 2), pair := module.fresh(), word)
            for at in range(2):
                found.append(module.fresh())
                put(self.words, "OpCompositeExtract", element, found[-1], pair, at)
        return found

    def _place(self, op: matrix.TransferOp, column_major: bool) -> tuple[int, ...]:
        """A pointer to the first element, the order, the stride and the memory operands."""
        start, typed = self.module.fresh(), self.module.pointer("workgroup", op.unit)
        put(self.words, "OpAccessChain", typed, start, *self.ids_of(op.args[:2]))
        return start, self.number(int(column_major)), self.number(op.stride), numbers.NON_PRIVATE_POINTER
