"""Instruction selection: a legalised kernel becomes a loop that claims an invocation and runs it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from loomc.backends.fabric.arithmetic import compute, missing_unit
from loomc.backends.fabric.code import Code, Label, Operand, Register
from loomc.backends.fabric.contexts import CONTEXTS, SCRATCH_WORDS
from loomc.backends.fabric.contexts import Operation as Do
from loomc.backends.reflection import buffers_of
from loomc.dialects import arith, loom
from loomc.ir import BOOL, F32, I32, U32, Atomic, Block, Op, Sequential, Type, Value, constants, scalar_of
from loomc.support import cosim_ports
from loomc.support.diagnostics import CompileError
from loomc.support.stack import recursive

_ATOMICS = {each.short: each for each in (arith.Add, arith.Sub, arith.Min, arith.Max, arith.And, arith.Or, arith.Xor)}


class _Place(NamedTuple):
    """The word `base + offset`, of scratch memory or else of the payload."""

    is_scratch: bool
    base: Operand
    offset: int


def select(kernel: loom.FuncOp) -> Code:
    return _Selector(kernel).run()


class _Selector:
    def __init__(self, kernel: loom.FuncOp) -> None:
        self._kernel, self._c = kernel, Code(kernel.span)
        #: The operands that hold each value's scalars, in order.
        self._values: dict[Value, Sequence[Operand]] = {}
        self._labels: dict[Op | Block, Label] = {}
        self._bindings = {buffer: index for index, buffer in enumerate(buffers_of(kernel))}
        self._scratch: dict[Value, int] = {}
        self._scratch_words = 0

    def run(self) -> Code:
        c, kernel, done = self._c, self._kernel, Label()
        for variable in loom.globals_used(kernel, "workgroup"):
            raise CompileError("the fabric has no workgroup memory", loom.global_of(variable).span or kernel.span)
        x, y, z = self._groups()
        count = c.do(Do.MUL, c.do(Do.MUL, c.do(Do.MUL, x, y), z), math.prod(kernel.workgroup_size))
        self._claim = c.mark(Label())
        self._number = c.do(Do.CLAIM)
        c.put(Do.JUMP_UNLESS, c.do(Do.LT_U, self._number, count), done)
        for variable in loom.globals_used(kernel, "private"):
            self._allocate(variable)
            type_, initial = loom.pointee_of(variable), loom.global_of(variable).initial_value
            self._store(variable, list(_words(type_, initial)))
        self._block(kernel.body)
        c.mark(done)
        c.put(Do.HALT)
        return c

    @recursive
    def _block(self, block: Block) -> None:
        c = self._c
        for op in block.contents():
            c.span = op.span or c.span
            if isinstance(op, loom.LoopOp):
                self._receive(op, *op.blocks)
                self._jump(op)
                for each in op.blocks:
                    c.mark(self._labels[each])
                    self._block(each)
                c.mark(self._labels[op])
            elif isinstance(op, loom.BranchOp):
                self._branch(op)
            elif isinstance(op, loom.JumpOp):
                self._jump(op)
            elif isinstance(op, (loom.ReturnOp, loom.UnreachableOp)):
                c.jump(self._claim)
            elif (made := self._instruction(op)) is not None:
                self._values[op.result] = made

    def _receive(self, *places: Op | Block) -> None:
        """Give a label to each place that jumps go to, and registers to the values that they bring."""
        for place in places:
            self._labels[place] = Label()
            for value in place.outputs if isinstance(place, Op) else place.params:
                self._values[value] = [Register() for _ in self._offsets(value.type)]

    def _jump(self, op: loom.JumpOp) -> None:
        """A loop's parameters may be among the sources of their own next values, so those are copied first."""
        c = self._c
        targets = [each for value in op.targets() for each in self._values[value]]
        sources = [each for value in op.args for each in self._lanes(value)]
        moves = [(target, source) for target, source in zip(targets, sources, strict=True) if target is not source]
        changed = {target for target, _ in moves}
        for target, source in [(to, c.do(Do.MOVE, x) if x in changed else x) for to, x in moves]:
            assert isinstance(target, Register)
            c.move(target, source)
        c.jump(self._labels[op.goes_to()])

    def _branch(self, op: loom.BranchOp) -> None:
        c, (selector,) = self._c, self._lanes(op.args[0])
        self._receive(op)
        starts = [Label() for _ in op.blocks]
        if isinstance(op, loom.SwitchOp):
            for values, start in zip(op.cases, starts, strict=False):
                for value in values:
                    c.put(Do.JUMP_UNLESS, c.do(Do.NE, selector, constants.fit(U32, value)), start)
            c.jump(starts[-1])
        else:
            c.put(Do.JUMP_UNLESS, selector, starts[1])
        for block, start in zip(op.blocks, starts, strict=True):
            c.mark(start)
            self._block(block)
        c.mark(self._labels[op])

    def _instruction(self, op: Op) -> Sequence[Operand] | None:
        if isinstance(op, arith.ArithOp):
            if len(self._offsets(op.result.type)) != len(self._lanes(op.args[0])):
                raise missing_unit(op.name, self._c.span)
            rows = zip(*map(self._lanes, op.args), strict=True)
            return [compute(self._c, type(op), scalar_of(op.args[0].type), *row) for row in rows]
        if isinstance(op, loom.ExtractOp):
            whole = op.args[0].type
            start = sum(len(self._offsets(whole.part(index))) for index in range(op.index))
            return self._lanes(op.args[0])[start : start + len(self._offsets(op.result.type))]
        if isinstance(op, (loom.ConstructOp, loom.UniformOp)):
            return [each for value in op.args for each in self._lanes(value)]
        if isinstance(op, loom.BuiltinOp):
            return self._builtin(op.builtin)
        if isinstance(op, loom.LengthOp):
            return [self._length(op.args[0])]
        if isinstance(op, loom.LoadOp):
            return self._load(op.args[0])
        if isinstance(op, loom.AtomicOp):
            return self._atomic(op)
        if isinstance(op, loom.StoreOp):
            self._store(op.args[0], self._lanes(op.args[1]))
        elif isinstance(op, loom.VarOp):
            self._allocate(op.result)
            if not op.uninitialized:
                self._store(op.result, self._lanes(op.args[0]))
        elif not isinstance(op, (loom.ConstantOp, loom.AccessOp)):
            raise missing_unit(op.name, self._c.span)
        return None

    def _lanes(self, value: Value) -> Sequence[Operand]:
        if value not in self._values:
            self._offsets(value.type)
            self._values[value] = list(_words(value.type, value.constant))
        return self._values[value]

    def _offsets(self, type_: Type) -> list[int]:
        """The word of each of a type's scalars in memory. A type that the fabric cannot hold is refused."""
        if type_.size > 4 * CONTEXTS:
            problem = f"the fabric has run out of registers: {type_} is too large to be a value"
            raise CompileError(problem, self._c.span, "take the elements that you need one at a time")
        if not type_.count:
            if (type_.element if isinstance(type_, Atomic) else type_) not in (BOOL, I32, U32, F32):
                raise CompileError(f"the fabric has only 32-bit numbers, and this needs {type_}", self._c.span)
            return [0]
        parts = range(type_.count)
        return [type_.offset(index) // 4 + each for index in parts for each in self._offsets(type_.part(index))]

    def _groups(self) -> list[Operand]:
        return [self._c.do(Do.LOAD, 0, cosim_ports.GROUPS + axis) for axis in range(3)]

    def _builtin(self, name: str) -> Sequence[Operand]:
        """Invocations are numbered by workgroup and then within it, each with x changing fastest."""
        c, size = self._c, self._kernel.workgroup_size
        if name == "num_workgroups":
            return self._groups()
        if name == "local_invocation_index":
            return [c.do(Do.REM_U, self._number, math.prod(size))]
        if name == "local_invocation_id":
            return self._unravel(self._builtin("local_invocation_index")[0], size)
        if name == "workgroup_id":
            return self._unravel(c.do(Do.DIV_U, self._number, math.prod(size)), self._groups())
        if name == "global_invocation_id":
            rows = zip(self._builtin("workgroup_id"), size, self._builtin("local_invocation_id"), strict=True)
            return [c.do(Do.ADD, c.do(Do.MUL, group, count), local) for group, count, local in rows]
        raise missing_unit(name, c.span)

    def _unravel(self, index: Operand, extents: Sequence[Operand]) -> list[Operand]:
        c, (width, height, _) = self._c, extents
        row = c.do(Do.DIV_U, index, width)
        return [c.do(Do.REM_U, index, width), c.do(Do.REM_U, row, height), c.do(Do.DIV_U, row, height)]

    def _allocate(self, variable: Value) -> None:
        self._scratch[variable] = self._scratch_words
        self._scratch_words += -(-loom.pointee_of(variable).size // 4)
        if self._scratch_words > SCRATCH_WORDS:
            problem = f"the variables need {self._scratch_words:,} words so far, and a core has {SCRATCH_WORDS:,}"
            span = (variable.op and variable.op.span) or self._c.span
            raise CompileError(f"the fabric has run out of scratch memory: {problem}", span)

    def _place(self, pointer: Value) -> _Place:
        """Its address, which is worked out at each use, so that it holds no register in between."""
        c, root = self._c, loom.buffer_of(pointer)
        base: Operand = 0
        offset = self._scratch.get(root, 0)
        if root in self._bindings:
            base = c.do(Do.LOAD, 0, cosim_ports.descriptor(self._bindings[root]))
        elif root not in self._scratch:
            offset = cosim_ports.descriptor(len(self._bindings))
        for step in loom.path_of(pointer):
            whole, index = loom.pointee_of(step.args[0]), step.args[1]
            if index.constant is not None:
                offset += whole.offset(index.constant) // 4
            else:
                assert isinstance(whole, Sequential)
                (distance,), words = self._lanes(index), whole.stride // 4
                distance = distance if words == 1 else c.do(Do.MUL, distance, words)
                base = distance if base == 0 else c.do(Do.ADD, base, distance)
        return _Place(root in self._scratch, base, constants.fit(U32, offset))

    def _load(self, pointer: Value) -> list[Operand]:
        offsets, (is_scratch, base, start) = self._offsets(loom.pointee_of(pointer)), self._place(pointer)
        operation = Do.LOAD_SCRATCH if is_scratch else Do.LOAD
        return [self._c.do(operation, base, start + each) for each in offsets]

    def _store(self, pointer: Value, words: Sequence[Operand]) -> None:
        offsets, (is_scratch, base, start) = self._offsets(loom.pointee_of(pointer)), self._place(pointer)
        for each, word in zip(offsets, words, strict=True):
            self._c.put(Do.STORE_SCRATCH if is_scratch else Do.STORE, base, start + each, word)

    def _length(self, pointer: Value) -> Operand:
        c, array = self._c, loom.pointee_of(pointer)
        assert isinstance(array, Sequential)
        start = sum(loom.pointee_of(step.args[0]).offset(step.args[1].constant) for step in loom.path_of(pointer))
        nbytes = c.do(Do.LOAD, 0, cosim_ports.descriptor(self._bindings[loom.buffer_of(pointer)]) + 1)
        return c.do(Do.DIV_U, c.do(Do.SUB, nbytes, start) if start else nbytes, array.stride)

    def _atomic(self, op: loom.AtomicOp) -> Sequence[Operand] | None:
        """Every access is atomic and ordered, and an update is a loop around a compare-exchange."""
        c, pointer, given = self._c, op.args[0], [self._lanes(each)[0] for each in op.args[1:]]
        if op.operation == "load":
            return self._load(pointer)
        if op.operation == "store":
            self._store(pointer, given)
            return None
        address, type_ = c.do(Do.ADD, *self._place(pointer)[1:]), scalar_of(op.result.type)
        if op.operation == "compare_exchange":
            return [c.do(Do.COMPARE_EXCHANGE, address, *given)]
        again = c.mark(Label())
        old = c.do(Do.LOAD, address, 0)
        new = given[0] if op.operation == "exchange" else compute(c, _ATOMICS[op.operation], type_, old, *given)
        c.put(Do.JUMP_UNLESS, c.do(Do.EQ, c.do(Do.COMPARE_EXCHANGE, address, old, new), old), again)
        return [old]


def _words(type_: Type, constant: Any) -> Iterator[int]:
    if type_.count:
        for index in range(type_.count):
            yield from _words(type_.part(index), constants.part(type_, constant, index))
    else:
        yield int.from_bytes(constants.to_bytes(U32 if type_ is BOOL else type_, constant), "little")
