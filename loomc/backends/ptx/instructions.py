"""The PTX for each op that is not control flow."""

from __future__ import annotations

import math
from typing import Any

from loomc.backends.ptx import arithmetic
from loomc.backends.ptx.code import BITS, SUFFIX, Code
from loomc.backends.ptx.memory import WIDEST, Held, Memory, Place, Tables, is_large
from loomc.backends.ptx.subgroups import WARP, Warp
from loomc.backends.reflection import buffers_of, workgroup_layout
from loomc.dialects import arith, loom
from loomc.ir import I32, U32, U64, Op, Sequential, Value, constants, round_up, scalar_of

#: A kernel with more workgroup memory than this must have its launch provide it.
_STATIC_BYTES = 48 << 10
#: A constant this small in an index goes into the address, where it costs nothing.
_MOST_FOLDED = 1 << 20
_SPECIAL = {"local_invocation_id": "%tid", "workgroup_id": "%ctaid", "num_workgroups": "%nctaid"}
_ORDERS = {"load": "acquire", "store": "release"}
_ATOMICS = {"exchange": "exch", "compare_exchange": "cas"}


class InstructionWriter:
    def __init__(self, kernel: loom.FuncOp, tables: Tables, fast: bool, aligned: bool) -> None:
        self.kernel, self._fast = kernel, fast
        self.c = Code()
        self.memory = Memory(self.c, tables, aligned)
        self.values: dict[Value, Held] = {}
        self.parameters: list[str] = []
        #: The shared memory that a launch must provide.
        self.dynamic_bytes = 0
        self._places: dict[Value, Place] = {}
        self._sizes: dict[Value, str] = {}
        self._declare_parameters()
        self._declare_variables()

    def _declare_parameters(self) -> None:
        read_only = self.kernel.read_only or ()
        for index, buffer in enumerate(buffers_of(self.kernel)):
            address, self._sizes[buffer] = f"$buffer{index}", f"$bytes{index}"
            self.parameters += [f".param .u64 {address}", f".param .u64 {self._sizes[buffer]}"]
            constant = loom.space_of(buffer) == "uniform" or loom.global_of(buffer).slot in read_only
            base = self.c.make("cvta.to.global.u64", U64, self.c.once("ld.param.u64", U64, f"[{address}]"))
            self._places[buffer] = Place("global.nc" if constant else "global", base)
        for each in self.kernel.args:
            if (held := loom.pointer_type(each)).space == "immediate":
                self.parameters.append(f".param .align {WIDEST} .b8 $scalars[{round_up(held.pointee.size, 4)}]")
                self._places[each] = Place("param", "$scalars")

    def _declare_variables(self) -> None:
        offsets, nbytes = workgroup_layout(self.kernel)
        value_types = {each: loom.pointee_of(each) for each in offsets}
        aligns = {each: loom.global_of(each).align for each in offsets}
        # ptxas knows that separate variables never alias.
        if sum(round_up(type_.size, WIDEST) + aligns[each] for each, type_ in value_types.items()) <= _STATIC_BYTES:
            self._places |= {each: self.memory.variable("shared", value_types[each], aligns[each]) for each in offsets}
        else:
            self.dynamic_bytes, align = nbytes, max(aligns.values())
            name = f"$workgroup{align or ''}"
            self.memory.tables.declare(f".extern .shared .align {max(WIDEST, align)} .b8 {name}[];\n")
            self._places |= {each: Place("shared", name, offset) for each, offset in offsets.items()}
        for each in loom.globals_used(self.kernel, "private"):
            self._start_as(each, loom.global_of(each).initial_value)

    def _start_as(self, variable: Value, constant: Any) -> None:
        type_ = loom.pointee_of(variable)
        if _is_written(variable):
            self._places[variable] = self.memory.variable("local", type_)
            self.memory.initialize(type_, self._places[variable], constant)
        else:
            self._places[variable] = self.memory.tables.place(type_, constant)

    def held(self, value: Value) -> Held:
        if value not in self.values:
            self.values[value] = self.memory.constant(value.type, value.constant)
        return self.values[value]

    def lanes(self, value: Value) -> list[str]:
        found = self.held(value)
        assert not isinstance(found, Place)
        return found

    def scalar(self, value: Value) -> str:
        return self.lanes(value)[0]

    def instruction(self, op: Op, mask: str) -> None:
        """`mask` has the invocations of the warp that run it, if it needs to know."""
        memory = self.memory
        made: Held | None = None
        if isinstance(op, arith.ArithOp):
            made = arithmetic.compute(self.c, op, [self.lanes(each) for each in op.args], self._fast)
        elif isinstance(op, loom.ExtractOp):
            made = memory.part(op.args[0].type, self.held(op.args[0]), op.index)
        elif isinstance(op, loom.ConstructOp):
            made = memory.join(op.result.type, [self.held(each) for each in op.args])
        elif isinstance(op, loom.LoadOp):
            made = memory.load(op.result.type, self.place(op.args[0]))
        elif isinstance(op, loom.StoreOp):
            self._store(self.place(op.args[0]), op.args[1])
        elif isinstance(op, loom.VarOp):
            self._variable(op)
        elif isinstance(op, loom.AtomicOp):
            made = self._atomic(op)
        elif isinstance(op, loom.BuiltinOp):
            made = self.builtin(op.builtin)
        elif isinstance(op, loom.LengthOp):
            made = self._length(op.args[0])
        elif isinstance(op, loom.UniformOp):
            made = self.held(op.args[0])
        elif isinstance(op, loom.SubgroupOp):
            made = Warp(self.c, mask).compute(op, [self.lanes(each) for each in op.args])
        elif isinstance(op, loom.BarrierOp):
            # Each also orders its invocations' accesses to every kind of memory.
            self.c.put(*(("bar.warp.sync", mask) if op.scope == "subgroup" else ("bar.sync", "0")))
        elif isinstance(op, loom.MemoryBarrierOp):
            self.c.put("membar.gl" if op.scope == "device" else "membar.cta")
        else:
            assert isinstance(op, (loom.ConstantOp, loom.AccessOp)), f"{op.name} was not lowered"
        if made is not None:
            self.values[op.result] = made

    def _store(self, place: Place, value: Value) -> None:
        if value.constant is None:
            self.memory.store(value.type, place, self.held(value))
        else:
            self.memory.initialize(value.type, place, value.constant)

    def _variable(self, op: Op) -> None:
        initial = op.args[0]
        if initial.constant is not None:
            self._start_as(op.result, initial.constant)
        elif is_large(initial.type) and not _is_written(op.result) and isinstance(held := self.held(initial), Place):
            self._places[op.result] = held
        else:
            self._places[op.result] = self.memory.variable("local", initial.type)
            self._store(self._places[op.result], initial)

    def place(self, pointer: Value) -> Place:
        """Its address, which is worked out where it is used."""
        c, place = self.c, self._places[loom.buffer_of(pointer)]
        for step in loom.path_of(pointer):
            whole, index = loom.pointee_of(step.args[0]), step.args[1]
            if index.constant is not None and (whole.count or whole.offset(index.constant) < _MOST_FOLDED):
                place = place.after(whole.offset(index.constant))
                continue
            assert isinstance(whole, Sequential)
            # An index in bounds is under 2^31 by a margin, so it is the sum of its terms as signed numbers.
            signed = 4 <= whole.stride < 1 << 31
            if signed and isinstance(index.op, arith.Add) and (term := index.op.args[1].constant) is not None:
                term = constants.fit(I32, term)
                if abs(term * whole.stride) < _MOST_FOLDED:
                    place, index = place.after(term * whole.stride), index.op.args[0]
            multiply = "mad.lo.u32" if place.width is U32 else f"mad.wide.{'s' if signed else 'u'}32"
            base = c.make(multiply, place.width, self.scalar(index), whole.stride, self.memory.address(place))
            place = place._replace(base=base)
        if place.offset >= 1 << 31:
            place = Place(place.space, c.do("add", place.width, self.memory.address(place), place.offset))
        return place

    def _length(self, pointer: Value) -> Held:
        c, array = self.c, loom.pointee_of(pointer)
        assert isinstance(array, Sequential)
        size = c.once("ld.param.u64", U64, f"[{self._sizes[loom.buffer_of(pointer)]}]")
        for step in loom.path_of(pointer):
            start = loom.pointee_of(step.args[0]).offset(step.args[1].constant)
            size = c.do("sub", U64, c.do("max", U64, size, start), start)
        # The count fits 32 bits before the rest of the division, unless 4 GiB have an odd stride.
        twos = (array.stride & -array.stride).bit_length() - 1
        count = c.make("cvt.u32.u64", U32, c.do("shr", U64, size, twos))
        return [arithmetic.divide(c, U32, count, array.stride >> twos)]

    def _atomic(self, op: loom.AtomicOp) -> Held | None:
        operation, ordering, c, place = op.operation, op.ordering, self.c, self.place(op.args[0])
        t, operands = scalar_of(loom.atomic_type(op.args[0])), [self.scalar(each) for each in op.args[1:]]
        order = _ORDERS.get(operation, "acq_rel") if ordering == "ordered" else "relaxed"
        where = f"{order}.{'cta.shared' if place.space == 'shared' else 'gpu.global'}"
        if operation == "store":
            c.put(f"st.{where}.{BITS[t]}", str(place), *operands)
            return None
        if operation == "load":
            return [c.make(f"ld.{where}.{BITS[t]}", t, str(place))]
        if operation == "sub":
            operation, operands = "add", [c.do("neg", t, *operands) if t.kind == "f" else c.do("sub", t, 0, *operands)]
        # There is no signed 64-bit addition.
        suffix = {"add": SUFFIX[t].replace("s", "u"), "min": SUFFIX[t], "max": SUFFIX[t]}.get(operation, BITS[t])
        if operation in _ATOMICS or ordering == "ordered" or op.result.first_use is not None:
            return [c.make(f"atom.{where}.{_ATOMICS.get(operation, operation)}.{suffix}", t, str(place), *operands)]
        c.put(f"red.{where}.{operation}.{suffix}", str(place), *operands)
        return [c.register(t)]

    def builtin(self, name: str) -> list[str]:
        c, size = self.c, self.kernel.workgroup_size
        if name in _SPECIAL:
            lanes = [c.once("mov.u32", U32, f"{_SPECIAL[name]}.{axis}") for axis in "xyz"]
            return ["0" if count == 1 and "local" in name else lane for lane, count in zip(lanes, size, strict=True)]
        if name == "global_invocation_id":
            rows = zip(self.builtin("workgroup_id"), size, self.builtin("local_invocation_id"), strict=True)
            return [c.do("mad.lo", U32, *row) for row in rows]
        if name == "local_invocation_index":
            x, y, z = self.builtin("local_invocation_id")
            return [x if y == z == "0" else c.do("mad.lo", U32, c.do("mad.lo", U32, z, size[1], y), size[0], x)]
        if name == "subgroup_id":
            return [c.do("shr", U32, *self.builtin("local_invocation_index"), WARP.bit_length() - 1)]
        if name == "subgroup_invocation_id":
            return [c.once("mov.u32", U32, "%laneid")]
        return [str({"subgroup_size": WARP, "num_subgroups": -(-math.prod(size) // WARP)}[name])]


def _is_written(pointer: Value) -> bool:
    return any(
        _is_written(user.result) if isinstance(user, loom.AccessOp) else pointer in user.pointers_written()
        for user in pointer.users()
    )
