"""Selects the instructions for each op that is not control flow."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from loomc.analysis.uniformity import UniformityAnalysis
from loomc.backends.reflection import buffers_of, workgroup_layout
from loomc.backends.sass import subgroups
from loomc.backends.sass.addresses import address_of
from loomc.backends.sass.architectures import GRID, WARP, ZERO, Architecture
from loomc.backends.sass.arithmetic import COMPARISONS, Unsupported, literal
from loomc.backends.sass.memory import Memory, Place, Tables, literals, scalars
from loomc.dialects import arith, loom, sass
from loomc.dialects.machine import Const, Imm, Source
from loomc.ir import BOOL, F16, F32, U32, U64, Op, Sequential, Struct, Value, round_up, scalar_of, vector
from loomc.support.diagnostics import UnsuitedError

#: A buffer's parameters are its address and its size.
_BINDING = (8, 8)
_CHEAP = {arith.Add, arith.Sub, arith.Mul, arith.Shl, arith.Shr, arith.And}
_TESTS = {arith.OPS[name] for name in COMPARISONS}
_CONNECTIVES = (arith.And, arith.Or)
#: How many ops in a row may wait for their first use, in a number and in a condition.
_LONGEST_DELAY, _LONGEST_CONDITION = 3, 8
INSTEAD = "use --emit ptx, or the cuda device's usual assembler"


def refusal(op: Op, detail: str = "") -> UnsuitedError:
    subject = detail or ", ".join(str(each.type) for each in op.args[:1] or op.outputs)
    problem = f"the sass back end has no instructions for {op.name}{f' on {subject}' * bool(subject)}"
    return UnsuitedError(problem, op.span, INSTEAD)


class InstructionSelector:
    """A value is a list of operands, one for each of its scalars.

    An op that is cheap, or that may become part of its user's instruction, is *delayed*: it is selected where it is
    first needed, and again in another branch that needs it.
    """

    def __init__(self, kernel: loom.FuncOp, architecture: Architecture, tables: Tables, aligned: bool) -> None:
        self.kernel, self.b = kernel, Memory(architecture, tables, aligned)
        self.values: dict[Value, Sequence[Source]] = {}
        self.parameters: list[int] = []
        self._places: dict[Value, Place] = {}
        #: Each delayed value, with the length of the chain of those that it ends.
        self._delayed: dict[Value, int] = {}
        offsets, self.workgroup_bytes = workgroup_layout(kernel)
        self.starts = {each: architecture.shared_start + offset for each, offset in offsets.items()}
        self._places |= {each: Place("shared", ZERO, start) for each, start in self.starts.items()}
        self._declare_parameters(architecture.parameters)
        for each in loom.globals_used(kernel, "private"):
            self._start_as(each, loom.global_of(each).initial_value)

    @cached_property
    def uniformity(self) -> UniformityAnalysis:
        return UniformityAnalysis(self.kernel, within_subgroup=True)

    def _declare_parameters(self, start: int) -> None:
        for buffer in buffers_of(self.kernel):
            is_constant = loom.space_of(buffer) == "uniform" or loom.global_of(buffer).slot in (
                self.kernel.read_only or ()
            )
            self._places[buffer] = Place(
                "constant" if is_constant else "global", Const(0, start + sum(self.parameters), 2)
            )
            self.parameters += _BINDING
        for each in self.kernel.args:
            if loom.space_of(each) == "immediate":
                self._places[each] = Place("parameter", ZERO, start + sum(self.parameters))
                self.parameters.append(round_up(loom.pointee_of(each).size, 4))

    def _start_as(self, variable: Value, constant: Any) -> None:
        type_ = loom.pointee_of(variable)
        if _is_written(variable):
            self._places[variable] = self.b.variable(type_)
            self.b.initialize(type_, self._places[variable], constant)
        else:
            self._places[variable] = self.b.table(type_, constant)

    def lanes(self, value: Value) -> Sequence[Source]:
        if value in self._delayed:
            if value not in self.b.known:
                assert value.op
                self.b.remember(value, self._results(value.op))
            found: Sequence[Source] = self.b.known[value]
            return found
        if value not in self.values:
            self.values[value] = literals(value.type, value.constant)
        return self.values[value]

    def scalar(self, value: Value) -> Source:
        return self.lanes(value)[0]

    def instruction(self, op: Op) -> None:
        kind = type(op)
        if kind is loom.ConstantOp or kind is loom.AccessOp:
            return
        if delay := self._delay(op):
            self._delayed[op.result] = delay
        elif (made := self._results(op)) and op.outputs:
            self.values[op.result] = made

    def _delay(self, op: Op) -> int:
        kind = type(op)
        if kind is loom.LengthOp or kind is loom.BuiltinOp:
            return 1
        if kind in _CONNECTIVES and op.result.type is BOOL:
            # There are few predicates, so a condition is best put together just before it is needed.
            is_local = all(each.block is op.block for each in op.result.users())
            length = 1 + max(self._delayed.get(each, 0) for each in op.args)
            return length if is_local and 1 < length <= _LONGEST_CONDITION else 0
        if kind in _CHEAP and op.result.type.kind in "iu" and op.result.type.size == 4:
            users = op.result.users()
            is_term = kind in (arith.Add, arith.Mul) and len(users) == 1 and type(users[0]) is arith.Add
            if op.args[1].constant is None and not (is_term and users[0].block is op.block):
                return 0
        elif kind not in _TESTS or op.args[0].type.kind not in "iu":
            return 0
        length = 1 + max(self._delayed.get(each, 0) for each in op.args)
        return length if length <= _LONGEST_DELAY or kind in _TESTS else 0

    def _pending(self, value: Value, *kinds: type[Op]) -> Op | None:
        """The op of a delayed value that is not yet computed, if it is of some kinds."""
        return value.op if value in self._delayed and value not in self.b.known and type(value.op) in kinds else None

    def _results(self, op: Op) -> Sequence[Source]:
        try:
            return self._arithmetic(op) if isinstance(op, arith.ArithOp) else self._other(op)
        except Unsupported as reason:
            raise refusal(op, str(reason)) from None

    def _arithmetic(self, op: arith.ArithOp) -> Sequence[Source]:
        b, given, wanted = self.b, scalar_of(op.args[0].type), scalar_of(op.result.type)
        if not op.result.type.count and (fused := self._fused(op)):
            return [fused]
        args = [self.lanes(each) for each in op.args]
        if isinstance(op, arith.Bitcast):
            return b.regroup(given, wanted, args[0])
        if isinstance(op, arith.PackHalves):
            return b.regroup(F16, U32, [b.convert(F32, F16, lane) for lane in args[0]])
        if isinstance(op, arith.UnpackHalves):
            return [b.convert(F16, F32, lane) for lane in b.regroup(U32, F16, args[0])]
        if isinstance(op, arith.Convert):
            return [b.convert(given, wanted, lane) for lane in args[0]]
        if isinstance(op, arith.Select):
            return [b.select(wanted, *lanes) for lanes in zip(*args, strict=True)]
        if given.has_narrow:
            raise Unsupported
        return [b.compute(op.short, given, *lanes, mode=op.fp_mode) for lanes in zip(*args, strict=True)]

    def _fused(self, op: arith.ArithOp) -> Source | None:
        """One instruction for a scalar op and a delayed operand, if there is one."""
        b, t = self.b, op.result.type
        for one, other in (op.args, op.args[::-1]) if len(op.args) == 2 else ():
            if type(op) is arith.Add and (inner := self._pending(one, arith.Add, arith.Mul, arith.Shl)):
                x, y = map(self.scalar, inner.args)
                if type(inner) is arith.Add:
                    return b.add(x, y, self.scalar(other))
                factor = literal(U32, 1 << inner.args[1].constant) if type(inner) is arith.Shl else y
                return b.multiply_add(x, factor, self.scalar(other))
            if t is BOOL and type(op) in _CONNECTIVES and (inner := self._pending(one, *_TESTS)):
                assert isinstance(inner, arith.ArithOp)
                x, y = map(self.scalar, inner.args)
                return b.test(
                    inner.short.upper(), scalar_of(inner.args[0].type), x, y, op.short.upper(), self.scalar(other)
                )
        return None

    def _other(self, op: Op) -> Sequence[Source]:
        b = self.b
        if isinstance(op, loom.ExtractOp):
            whole, count = op.args[0].type, len(scalars(op.result.type))
            earlier = (
                sum(len(scalars(whole.part(k))) for k in range(op.index))
                if isinstance(whole, Struct)
                else op.index * count
            )
            return self.lanes(op.args[0])[earlier : earlier + count]
        if isinstance(op, (loom.ConstructOp, loom.UniformOp)):
            return [lane for each in op.args for lane in self.lanes(each)]
        if isinstance(op, loom.LoadOp):
            return b.load(op.result.type, self.place(op.args[0]))
        if isinstance(op, loom.AtomicOp):
            return self._atomic(op)
        if isinstance(op, loom.BuiltinOp):
            return self._builtin(op.builtin)
        if isinstance(op, loom.LengthOp):
            return [self._length(op.args[0])]
        if isinstance(op, loom.SubgroupOp):
            is_whole = math.prod(self.kernel.workgroup_size) % WARP == 0 and op not in self.uniformity.divergent
            return subgroups.compute(b, op, [self.lanes(each) for each in op.args], is_whole)
        if isinstance(op, loom.StoreOp):
            self._store(self.place(op.args[0]), op.args[1])
        elif isinstance(op, loom.VarOp):
            self._variable(op)
        elif isinstance(op, loom.BarrierOp):
            # A warp has converged already, and its accesses are in order.
            b.emit(sass.Nop if op.scope == "subgroup" else sass.Bar, [])
        elif isinstance(op, loom.MemoryBarrierOp):
            b.fence(op.scope)
        else:
            raise Unsupported
        return []

    def load_together(self, loads: Sequence[Op]) -> None:
        """Scalars that lie side by side."""
        lanes = self.b.load(vector(scalar_of(loads[0].result.type), len(loads)), self.place(loads[0].args[0]))
        self.values |= {each.result: [lane] for each, lane in zip(loads, lanes, strict=True)}

    def _store(self, place: Place, value: Value) -> None:
        if value.constant is None:
            self.b.store(value.type, place, self.lanes(value))
        else:
            self.b.initialize(value.type, place, value.constant)

    def _variable(self, op: loom.VarOp) -> None:
        initial = op.args[0]
        if initial.constant is not None and not op.uninitialized:
            self._start_as(op.result, initial.constant)
            return
        self._places[op.result] = self.b.variable(initial.type)
        if not op.uninitialized:
            self._store(self._places[op.result], initial)

    def place(self, pointer: Value) -> Place:
        """Its address, which is worked out where it is used."""
        root, terms, offset = address_of(pointer)
        place = self._places[root].after(offset)
        for index, stride, is_signed in terms:
            place = self.b.indexed(place, self.scalar(index), stride, is_signed)
        return place

    def _length(self, pointer: Value) -> Source:
        b, array, (root, _, start) = self.b, loom.pointee_of(pointer), address_of(pointer)
        address = self._places[root].base
        assert isinstance(array, Sequential) and isinstance(address, Const)
        # The count fits 32 bits before the rest of the division, unless 4 GiB have an odd stride.
        parameter, twos = address._replace(offset=address.offset + 8), (array.stride & -array.stride).bit_length() - 1
        count: Source | None = None if start else b.shifted_constant(parameter, twos)
        if count is None:
            size, before = b.constant(parameter), literal(U64, start)
            size = b.compute("sub", U64, b.compute("max", U64, size, before), before) if start else size
            count = b.words(b.compute("shr", U64, size, Imm(twos)))[0]
        return b.compute("div", U32, count, Imm(array.stride >> twos))

    def _atomic(self, op: loom.AtomicOp) -> Sequence[Source]:
        b, place, is_ordered = self.b, self.place(op.args[0]), op.ordering == "ordered"
        scope, t = "workgroup" if place.space == "shared" else "device", scalar_of(loom.atomic_type(op.args[0]))
        if is_ordered and op.operation != "load":
            b.fence(scope)
        is_used = is_ordered or any(each.first_use for each in op.outputs)
        found = b.atomic(op.operation, t, place, [self.scalar(each) for each in op.args[1:]], is_used)
        if is_ordered and op.operation != "store":
            b.fence(scope)
        return found

    def _builtin(self, name: str) -> Sequence[Source]:
        b, size = self.b, self.kernel.workgroup_size
        if name == "local_invocation_id":
            return [b.special(f"TID_{axis}") if count > 1 else ZERO for axis, count in zip("XYZ", size, strict=True)]
        if name == "workgroup_id":
            return [b.special(f"CTAID_{axis}") for axis in "XYZ"]
        if name == "num_workgroups":
            return [b.constant(Const(0, GRID + 4 * axis)) for axis in range(3)]
        if name == "global_invocation_id":
            rows = zip(self._builtin("workgroup_id"), map(Imm, size), self._builtin("local_invocation_id"), strict=True)
            return [b.multiply_add(*row) for row in rows]
        if name == "local_invocation_index":
            x, y, z = self._builtin("local_invocation_id")
            return [b.multiply_add(b.multiply_add(z, Imm(size[1]), y), Imm(size[0]), x)]
        if name == "subgroup_id":
            return [b.compute("div", U32, *self._builtin("local_invocation_index"), Imm(WARP))]
        if name == "subgroup_invocation_id":
            return [b.special("LANEID")]
        return [Imm({"subgroup_size": WARP, "num_subgroups": -(-math.prod(size) // WARP)}[name])]


def _is_written(pointer: Value) -> bool:
    return any(
        _is_written(user.result) if isinstance(user, loom.AccessOp) else pointer in user.pointers_written()
        for user in pointer.users()
    )
