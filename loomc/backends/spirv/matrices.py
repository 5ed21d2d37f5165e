"""The `matrix` dialect as SPV_KHR_cooperative_matrix."""

from __future__ import annotations

from loomc.backends.spirv import numbers
from loomc.backends.spirv.instructions import InstructionWriter
from loomc.backends.spirv.module import put
from loomc.dialects import matrix
from loomc.ir import Op

#: The bits that say that the left operand, the right one, the addend and the result are signed.
_SIGNED = (0x1, 0x2, 0x4, 0x8)


class MatrixWriter(InstructionWriter):
    def instruction(self, op: Op) -> None:
        if not isinstance(op, matrix.MatrixOp):
            super().instruction(op)
        elif isinstance(op, matrix.StoreOp):
            start, *how = self._place(op, column_major=False)
            put(self.words, "OpCooperativeMatrixStoreKHR", start, self.id(op.args[2]), *how)
        else:
            self.define(op.result, self._value(op))

    def _value(self, op: Op) -> int:
        made = matrix.type_of(op.result)
        if isinstance(op, matrix.LoadOp):
            return self.compute("OpCooperativeMatrixLoadKHR", made, *self._place(op, made.column_major))
        if isinstance(op, matrix.SplatOp):
            return self.compute("OpCompositeConstruct", made, self.id(op.args[0]))
        kinds = [matrix.type_of(each).element.kind for each in (*op.args, op.result)]
        signed = sum(bit for bit, kind in zip(_SIGNED, kinds, strict=True) if kind == "i")
        return self.compute("OpCooperativeMatrixMulAddKHR", made, *self.ids_of(op.args), *[signed] * bool(signed))

    def _place(self, op: matrix.TransferOp, column_major: bool) -> tuple[int, ...]:
        """A pointer to the first element, the order, the stride and the memory operands."""
        start, typed = self.module.fresh(), self.module.pointer("workgroup", op.unit)
        put(self.words, "OpAccessChain", typed, start, *self.ids_of(op.args[:2]))
        return start, self.number(int(column_major)), self.number(op.stride), numbers.NON_PRIVATE_POINTER
