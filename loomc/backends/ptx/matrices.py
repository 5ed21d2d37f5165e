"""The `matrix` dialect's fragments as `wmma`, whose registers only it can make sense of, and its `mma`."""

from __future__ import annotations

from collections.abc import Sequence

from loomc.backends.ptx.code import braced
from loomc.backends.ptx.memory import Place
from loomc.backends.ptx.warpgroups import WarpgroupWriter
from loomc.dialects import chunk, loom, matrix
from loomc.ir import F16, F64, U32, Op, Value
from loomc.ir.tiles import Fragment
from loomc.support import resources
from loomc.support.diagnostics import CompileError

_TYPES = {"i8": "s8", "i32": "s32", "u32": "s32"}
_LETTERS = {"left": "a", "right": "b", "accumulator": "c"}
_BASELINE, _AMPERE, _HOPPER = ("6.4", "70"), ("7.0", "80"), ("8.0", "90a")
#: The first version of PTX, and the first architecture, that have each type of fragment and each op.
_NEEDS: dict[object, tuple[str, str]] = {"i8": ("6.4", "72"), "bf16": _AMPERE, "f64": _AMPERE}
_NEEDS |= {chunk.CopyOp: _AMPERE, chunk.WaitOp: _AMPERE, matrix.MmaOp: ("7.8", "90")}
_NEEDS |= {matrix.GroupMultiplyOp: _HOPPER, matrix.WaitOp: _HOPPER}


def version_for(kernels: Sequence[loom.FuncOp]) -> tuple[str, str]:
    """The version of PTX and the architecture that some kernels need."""
    ops = [op for kernel in kernels for op in kernel.body.find(matrix.MatrixOp, chunk.ChunkOp)]
    held = {each.type.element for op in ops for each in op.outputs if isinstance(each.type, Fragment)}
    # An accumulator of integers is no older than its operands.
    names = {"i8" if each.kind in "iu" else str(each) for each in held}
    return max([_BASELINE, *(_NEEDS.get(each, _BASELINE) for each in (*names, *map(type, ops)))])


def _type(held: Fragment) -> str:
    return _TYPES.get(str(held.element), str(held.element))


def _order(held: Fragment) -> str:
    return "col" if held.column_major else "row"


def _shape(held: Fragment) -> str:
    return "m{}n{}k{}".format(*held.product)


class MatrixWriter(WarpgroupWriter):
    def instruction(self, op: Op, mask: str) -> None:
        if isinstance(op, matrix.MmaOp):
            return self._mma(op)
        if not isinstance(op, (matrix.TransferOp, matrix.SplatOp, matrix.MultiplyAddOp)):
            return super().instruction(op, mask)
        if isinstance(op, matrix.StoreOp):
            held = matrix.type_of(op.args[2])
            name = f"wmma.store.d.sync.aligned.row.{_shape(held)}.shared.{_type(held)}"
            return self.c.put(name, self._start(op), self._fragment(op.args[2]), self._stride(op, held))
        held = matrix.type_of(op.result)
        self.values[op.result] = self.memory.fresh(held)
        if isinstance(op, matrix.LoadOp):
            name = f"wmma.load.{_LETTERS[held.role]}.sync.aligned.{_order(held)}.{_shape(held)}.shared.{_type(held)}"
            self.c.put(name, self._fragment(op.result), self._start(op), self._stride(op, held))
        elif isinstance(op, matrix.SplatOp):
            number = self.scalar(op.args[0])
            for register in self.lanes(op.result):
                source = f"{{{number}, {number}}}" if held.element is F16 else number
                self.c.put(f"mov.b{max(32, held.element.bits)}", register, source)
        else:
            self._multiply(op, held)

    def _mma(self, op: matrix.MmaOp) -> None:
        given, made = [*map(self.scalar, op.args)], [self.c.register(F64) for _ in op.outputs]
        operands = made, given[:4], given[4:6], given[6:]
        self.c.put("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64", *map(braced, operands))
        self.values |= {value: [register] for value, register in zip(op.outputs, made, strict=True)}

    def _multiply(self, op: Op, total: Fragment) -> None:
        left, right = map(matrix.type_of, op.args[:2])
        shape = resources.MatrixShape(str(left.element), str(total.element), total.product)
        if str(shape) not in resources.for_backend("ptx", "hopper").matrices:
            raise CompileError(f"PTX has no matrix product {shape}", op.span)
        # With operands of f16, only the accumulators' types are named.
        types = [total, total] if left.element is F16 else [total, left, right, total]
        name = f"wmma.mma.sync.aligned.{_order(left)}.{_order(right)}.{_shape(total)}.{'.'.join(map(_type, types))}"
        self.c.put(name, *map(self._fragment, (op.result, *op.args)))

    def _fragment(self, value: Value) -> str:
        return f"{{{', '.join(self.lanes(value))}}}"

    def _start(self, op: matrix.TransferOp) -> str:
        array = self.place(op.args[0])
        base = self.c.do("mad.lo", U32, self.scalar(op.args[1]), op.unit.size, self.memory.address(array))
        return str(Place(array.space, base, array.offset))

    def _stride(self, op: matrix.TransferOp, held: Fragment) -> int:
        """In the matrix's own elements."""
        return op.stride * op.unit.size // held.element.size
