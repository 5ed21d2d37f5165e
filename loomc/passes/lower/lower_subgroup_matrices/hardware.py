"""Subgroup matrices as the fragments of the `matrix` dialect."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import nullcontext

from loomc.dialects import arith, loom, matrix
from loomc.dialects import subgroup_matrix as ops
from loomc.dialects.arith import Add, And, Div, Le, Mul, Rem
from loomc.ir import Scalar, Value, array, pointer, round_up
from loomc.ir.subgroup_matrices import SubgroupMatrix
from loomc.ir.tiles import Fragment, fragment
from loomc.passes.lower.lower_subgroup_matrices.lowering import Lowering
from loomc.passes.support.interface import add_global
from loomc.support.resources import MatrixShape, Resources

#: As for tiles, this suits any device's matrices.
_ALIGNMENT = 32


class Hardware(Lowering):
    def __init__(self, kernel: loom.FuncOp, resources: Resources) -> None:
        super().__init__(kernel, resources)
        #: The products that each type of matrix takes part in.
        self._shapes: dict[SubgroupMatrix, set[MatrixShape]] = {}
        #: An operand's fragment has the order of the first load of its type.
        self._column_major: dict[SubgroupMatrix, bool] = {}
        for op in self.ops:
            if isinstance(op, ops.MultiplyAddOp):
                left, right, total = map(ops.type_of, op.args)
                shape = MatrixShape(str(left.element), str(total.element), (total.rows, total.columns, left.columns))
                for each in left, right, total:
                    self._shapes.setdefault(each, set()).add(shape)
            elif isinstance(op, ops.LoadOp) and ops.type_of(op.result).role != "accumulator":
                self._column_major.setdefault(ops.type_of(op.result), op.column_major)
        self._scratch: dict[Scalar, Value] = {}

    def obstacle(self) -> str | None:
        """Why the kernel cannot use the device's matrices, if it cannot."""
        size = self.resources.subgroup_size
        if lacking := {str(each) for shapes in self._shapes.values() for each in shapes} - {*self.resources.matrices}:
            return f"the device has no product {min(lacking)}"
        if not size or self.kernel.workgroup_size[0] % size:
            return "subgroups do not fill the first dimension of its workgroup"
        for type_ in dict.fromkeys(each.type for each in self.values):
            if not isinstance(type_, SubgroupMatrix):
                return "some stay in an array or a struct"
            if len({each.product for each in self._shapes.get(type_, ())}) != 1:
                return f"{type_} is not multiplied in exactly one shape"
        changed = [
            op.args[3 * isinstance(op, ops.StoreOp)] for op in self.ops if isinstance(op, (ops.StoreOp, ops.MapOp))
        ]
        if any(ops.type_of(each).role != "accumulator" for each in changed):
            return "an operand is stored or combined with a scalar"
        needed = sum(loom.pointee_of(each).size for each in loom.globals_used(self.kernel, "workgroup"))
        needed += sum(self._subgroups * self._room(x) * x.size for x in {each.element for each in self._shapes})
        return "there is no workgroup memory for copies of them" if needed > self.resources.workgroup_bytes else None

    def held(self, own: SubgroupMatrix) -> Fragment:
        return fragment(own.element, own.role, min(self._shapes[own]).product, self._column_major.get(own, False))

    def lower(self, op: ops.SubgroupMatrixOp, matrices: list[SubgroupMatrix]) -> Value | None:
        b, held = self.b, self.held(matrices[-1])
        if isinstance(op, ops.MultiplyAddOp):
            return b.add(matrix.MultiplyAddOp, op.args, (held,)).result
        if isinstance(op, ops.TransferOp):
            return self._transfer(op, held)
        number = self.operand(op.args[-1], held.element)
        if isinstance(op, ops.MapOp):
            kind = ops.OPERATIONS[op.operation]
            self._unload(op.args[0], held)
            return self._loaded(held, lambda place, *_: b.op(kind, self.widened(b.load(place)), number))
        if held.role == "accumulator":
            return b.add(matrix.SplatOp, (b.convert(number, held.element),), (held,)).result
        return self._loaded(held, lambda *_: number)

    def _transfer(self, op: ops.TransferOp, held: Fragment) -> Value | None:
        b, element, (whole, start, stride, *stored) = self.b, held.element, op.args

        def copied() -> list[Value]:
            if not stored:
                return [self._loaded(held, lambda _, *at: self.read(op, element, *at))]
            self._unload(stored[0], held)
            self._each(held, lambda place, row, column: self.write(op, element, row, column, b.load(place)))
            return []

        if not (fits := self._in_place(op, held)):
            return next(iter(copied()), None)
        loom.global_of(whole).align = _ALIGNMENT
        branch = b.branch(fits, [] if stored else [held])
        with b.inside(branch.blocks[0]):
            kind = matrix.StoreOp if stored else matrix.LoadOp
            direct = b.add(
                kind, (whole, start, *stored), [each.type for each in branch.outputs], stride=stride.constant
            )
            b.add(loom.YieldOp, direct.outputs)
        with b.inside(branch.blocks[1]):
            b.add(loom.YieldOp, copied())
        return next(iter(branch.outputs), None)

    def _in_place(self, op: ops.TransferOp, held: Fragment) -> Value | None:
        """Whether the device can take the matrix where it is, unless it never can."""
        b, (whole, start, stride), step = self.b, op.args[:3], self.resources.row_alignment // held.element.size
        lines, length = _lines(held)
        is_plain = isinstance(whole.op, loom.GlobalOp) and loom.space_of(whole) == "workgroup"
        if not is_plain or loom.pointee_of(whole).part(0) is not held.element or op.column_major != held.column_major:
            return None
        if stride.constant is None or stride.constant < length or stride.constant % step:
            return None
        if (last := loom.pointee_of(whole).count - (lines - 1) * stride.constant - length) < 0:
            return None
        return b.op(And, b.op(Le, start, last), b.op(arith.Eq, b.op(Rem, start, step), 0))

    # Each subgroup has room for one matrix of each scalar in workgroup memory.

    @property
    def _subgroups(self) -> int:
        return math.prod(self.kernel.workgroup_size) // self.resources.subgroup_size

    def _pitch(self, held: Fragment) -> int:
        return round_up(_lines(held)[1], self.resources.row_alignment // held.element.size)

    def _room(self, element: Scalar) -> int:
        own = [self.held(each) for each in self._shapes if each.element is element]
        return max(_lines(each)[0] * self._pitch(each) for each in own)

    def _copy(self, held: Fragment) -> tuple[Value, Value]:
        """The array that has this subgroup's room, and where that starts."""
        element, room = held.element, self._room(held.element)
        if element not in self._scratch:
            type_, name = pointer("workgroup", array(element, self._subgroups * room)), f"matrices_{element}"
            self._scratch[element] = add_global(self.kernel, type_, symbol=name, uninitialized=True, align=_ALIGNMENT)
        return self._scratch[element], self.b.op(Mul, self.b.builtin("subgroup_id"), room)

    def _each(self, held: Fragment, visit: Callable[[Value, Value, Value], None]) -> None:
        """Let one invocation visit each component of the copy, with a pointer to it, its row and its column."""
        b, (scratch, start), (lines, length) = self.b, self._copy(held), _lines(held)
        lane, size = b.builtin("subgroup_invocation_id"), self.resources.subgroup_size
        for first in range(0, lines * length, size):
            index = b.op(Add, lane, first)
            line, along = b.op(Div, index, length), b.op(Rem, index, length)
            with b.only_if(b.op(arith.Lt, index, lines * length)) if first + size > lines * length else nullcontext():
                place = b.access(scratch, b.op(Add, start, b.op(Add, b.op(Mul, line, self._pitch(held)), along)), True)
                visit(place, *((along, line) if held.column_major else (line, along)))
        b.barrier(scope="subgroup")

    def _loaded(self, held: Fragment, component: Callable[[Value, Value, Value], Value]) -> Value:
        b = self.b
        self._each(held, lambda place, *at: b.store(place, b.convert(component(place, *at), held.element)))
        made = b.add(matrix.LoadOp, self._copy(held), (held,), stride=self._pitch(held)).result
        b.barrier(scope="subgroup")
        return made

    def _unload(self, value: Value, held: Fragment) -> None:
        self.b.add(matrix.StoreOp, (*self._copy(held), value), stride=self._pitch(held))
        self.b.barrier(scope="subgroup")


def _lines(held: Fragment) -> tuple[int, int]:
    """How many rows or columns it has in memory, and how long they are."""
    rows, columns = held.shape
    return (columns, rows) if held.column_major else (rows, columns)
