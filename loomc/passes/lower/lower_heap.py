"""Gives each object of the `heap` dialect a place among the kernel's variables."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from loomc.analysis.points_to import PointsTo, of_type
from loomc.dialects import arith, heap, loom
from loomc.dialects.builder import Builder
from loomc.ir import BOOL, U32, Array, Op, Pointer, Reference, Struct, Type, Value, types, types_of
from loomc.passes.canonical.build_ssa import TO_REGISTERS
from loomc.passes.support import regions
from loomc.passes.support.base import FunctionPass
from loomc.passes.support.interface import add_global
from loomc.support import limits
from loomc.support.diagnostics import CompileError, Note

#: Up to this many slots are a variable each, and so can stay in registers. More are one array.
_MOST_SEPARATE = 4
_MOST_COPIED = 64


class LowerHeapPass(FunctionPass):
    """Replaces objects by variables, and references by numbers. It needs SSA form and no calls. Results do not change.

    An object whose reference does not escape becomes a plain variable. The others share pools of slots, one pool for
    the objects that a reference may point to. An allocation takes the first slot that no live reference has. That is a
    constant where it can be, and is otherwise found at run time. No object holds more references than its type shows,
    so a pool never runs out.

        %new = heap.alloc(%value)      %new = the first of 1 and 2 that is not %old
                                       if %new == 1: store(%slot1, %value) else: store(%slot2, %value)
        load(heap.deref(%old))         if %old == 1: load(%slot1) else: load(%slot2)
    """

    name = "lower-heap"

    def run(self, function: loom.FuncOp) -> None:
        if not function.is_kernel or not function.body.find(*_MAKERS):
            return
        # A list in registers lets the rows that it held be seen not to escape either.
        while _promote(function):
            _to_registers(function)
        for _ in range(_Pools(function).lower()):
            _to_registers(function)


_MAKERS = (heap.AllocOp, heap.ReferOp)


def _to_registers(function: loom.FuncOp) -> None:
    for each in TO_REGISTERS:
        each.run(function)


def _promote(function: loom.FuncOp) -> bool:
    """Replace each reference that is only ever dereferenced by a pointer, and say whether there was one."""
    regions.remove_unused(function.body)
    b, found = Builder(function), False
    for op in function.body.walk():
        if isinstance(op, _MAKERS) and not op.props and all(isinstance(u, heap.DerefOp) for u in op.result.users()):
            b.before(op)
            pointer = b.var(op.args[0], op.result.label) if isinstance(op, heap.AllocOp) else op.args[0]
            for user in op.result.users():
                user.replace_with(pointer)
            op.remove()
            found = True
    return found


class _Slots(NamedTuple):
    """The references from `first` on, and where their objects are. Several are the elements of an array."""

    first: int
    length: int
    pointer: Value


class _Pools:
    def __init__(self, function: loom.FuncOp) -> None:
        self.function, self.b, self.analysis = function, Builder(function), PointsTo(function)
        ops = function.body.walk()
        self.order = {value: at for at, value in enumerate(each for op in ops for each in op.defined_values())}
        self.makers = [op for op in ops if isinstance(op, _MAKERS)]
        #: The objects of each pool, under each of them.
        self.pools: dict[Value, frozenset[Value]] = {}
        for value, targets in self.analysis.targets.items():
            if isinstance(value.type, Reference):
                pool = frozenset(targets).union(*(self.pools.get(each, ()) for each in targets))
                self.pools |= dict.fromkeys(pool, pool)
        #: The reference of each object for which that is a constant.
        self.numbers: dict[Value, int] = {}
        #: For each other allocation, the reference that it finds at run time, and the most that this can be.
        self.searches: dict[Op, tuple[Value, int]] = {}

    def lower(self) -> int:
        """Returns how deeply the references were nested."""
        for op in self.function.body.walk():
            for pointer in op.pointers_written():
                self._check_write(op, pointer)
        live = self.analysis.live_at_allocations()
        for op in self.makers:
            if isinstance(op, heap.AllocOp) and not all(map(_is_table, self.pools[op.result])):
                self._allocate(op, sorted(live[op], key=self.order.__getitem__))
        ops = self.function.body.walk()
        depth = max((op.result.type.depth for op in self.makers), default=0)
        accesses = {(op, each): self.analysis.objects(each) for op in ops for each in _indirect_pointers(op)}
        for value in [each for op in ops for each in op.defined_values()]:
            value.retype(_lowered(value.type))
        slots: dict[frozenset[Value], list[_Slots]] = {}
        for pool in [self.pools[_object(op)] for op in self.makers]:
            slots[pool] = slots.get(pool) or self._lay_out(pool)
        for (op, pointer), objects in accesses.items():
            self._dispatch(op, pointer, objects, slots[self.pools[next(iter(objects))]] if objects else [])
        for op in self.makers:
            number = self.numbers.get(_object(op))
            op.replace_with(self.b.constant(U32, number) if number else self.searches[op][0])
        regions.remove_unused(self.function.body)
        return depth

    def _check_write(self, op: Op, pointer: Value) -> None:
        for each in sorted(self.analysis.objects(pointer), key=lambda each: self.order.get(each, 0)):
            if isinstance(each.op, heap.AllocOp) and each.op.constant:
                note = Note("it may be this one, of which loomc.clone makes a copy that can change", each.op.span)
                raise CompileError("this may change a constant array", op.span, note)

    def _allocate(self, op: Op, live: Sequence[Value]) -> None:
        """Choose how the allocation finds its slot, and store the object's first value there."""
        b, analysis, pool = self.b, self.analysis, self.pools[op.result]
        roots = [(each, analysis.targets.get(each) or analysis.contents[each]) for each in live]
        alive = analysis.reachable(set().union(*(objects for _, objects in roots))) & pool
        b.before(op)
        if alive <= self.numbers.keys():
            taken = {self.numbers[each] for each in alive}
            self.numbers[op.result] = min(set(range(1, len(taken) + 2)) - taken)
        else:
            rivals = [each for root, objects in roots for each in self._references(root, objects, pool)]
            self.searches[op] = self._search(rivals), len(rivals) + 1
        b.after(op)
        b.store(b.pure(heap.DerefOp, (op.result,), heap.target_of(op.result)), op.args[0])

    def _references(self, value: Value, objects: set[Value], pool: frozenset[Value]) -> Iterator[Value]:
        """Build each reference into a pool that a value or a variable leads to, given the objects that it holds."""
        b, held = self.b, value.type.pointee if isinstance(value.type, Pointer) else value.type
        objects = of_type(held, objects)
        if not held.has_reference or pool.isdisjoint(self.analysis.reachable(objects)):
            return
        if not isinstance(held, Reference):
            for index in range(held.count):
                part = b.access(value, index) if isinstance(value.type, Pointer) else b.extract(value, index)
                yield from self._references(part, objects, pool)
            return
        value = b.load(value) if isinstance(value.type, Pointer) else value
        self.analysis.targets[value] |= objects
        if objects <= pool:
            yield value
        else:
            inner = self.analysis.held_by(objects)
            yield from self._references(b.pure(heap.DerefOp, (value,), held.target), inner, pool)

    def _lay_out(self, pool: frozenset[Value]) -> list[_Slots]:
        b, makers = self.b, [op for op in self.makers if _object(op) in pool]
        if isinstance(makers[0], heap.ReferOp) or all(map(_is_table, pool)):
            numbers = {each: at for at, each in enumerate(dict.fromkeys(map(_object, makers)), 1)}
            self.numbers |= numbers
            return [_Slots(number, 1, self._global(each)) for each, number in numbers.items()]
        count = max(self.numbers.get(op.result) or self.searches[op][1] for op in makers)
        held, label = makers[0].args[0].type, makers[0].result.label
        if held.size * count > limits.VARIABLE_BYTES:
            problem = f"{count:,} of these may be alive at once, and the limit is {limits.VARIABLE_BYTES:,} bytes"
            raise CompileError(problem, makers[-1].span)
        b.span = makers[0].span
        with b.at_top():
            if count > _MOST_SEPARATE:
                return [_Slots(1, count, b.var(b.zero(types.array(held, count)), label))]
            return [_Slots(number + 1, 1, b.var(b.zero(held), label)) for number in range(count)]

    def _global(self, each: Value) -> Value:
        """A global itself, or a new one for a table, which then needs no copy in each invocation."""
        if not isinstance(each.op, heap.AllocOp):
            return each
        held = types.pointer("private", each.op.args[0].type, writable=False)
        return add_global(self.function, held, symbol="table", initial=each.op.args[0].constant)

    def _search(self, rivals: Sequence[Value]) -> Value:
        """Build the first reference that is none of some others."""
        b = self.b
        loop = b.loop([b.constant(U32, 1)], [U32])
        slot = loop.body.params[0]
        with b.inside(loop.body):
            # The rivals become u32s with every other reference.
            differences = [b.pure(arith.Ne, (slot, each), BOOL) for each in rivals]
            b.exit_if(b.reduce(arith.And, [b.constant(BOOL, True), *differences]), loom.BreakOp, [slot])
            b.add(loom.ContinueOp, (b.op(arith.Add, slot, 1),))
        return loop.result

    def _dispatch(self, op: Op, indirect: Value, objects: set[Value], slots: Sequence[_Slots]) -> None:
        """Replace an op on a dereferenced pointer by a copy of it for each place that the object may be in."""
        b, steps, root = self.b, loom.path_of(indirect), loom.root_of(indirect)
        assert root.op is not None
        handle = root.op.args[0]
        if objects <= self.numbers.keys():
            wanted = {self.numbers[each] for each in objects}
            slots = [each for each in slots if each.length > 1 or each.first in wanted]

        def copy(place: _Slots, index: Value) -> Sequence[Value]:
            pointer = place.pointer
            if place.length > 1:
                pointer = b.access(pointer, index, inbounds=True)
            for step in steps:
                pointer = b.access(pointer, step.args[1], step.inbounds)
            args = [pointer if each is indirect else each for each in op.args]
            return b.add(type(op), args, types_of(op.outputs), op.props).outputs

        def choose(places: Sequence[_Slots]) -> Sequence[Value]:
            if not places:
                return [b.zero(each.type) for each in op.outputs]
            index = b.op(arith.Sub, handle, places[0].first)
            found = b.op(arith.Lt, index, places[0].length)
            branch = b.branch(found, types_of(op.outputs))
            with b.inside(branch.blocks[0]):
                b.add(loom.YieldOp, copy(places[0], index))
            with b.inside(branch.blocks[1]):
                b.add(loom.YieldOp, choose(places[1:]))
            return branch.outputs

        b.before(op)
        op.replace_with(*(copy(slots[0], handle) if [each.length for each in slots] == [1] else choose(slots)))


def _object(maker: Op) -> Value:
    return maker.result if isinstance(maker, heap.AllocOp) else maker.args[0]


def _is_table(each: Value) -> bool:
    """Whether an object is a constant that is too long for registers."""
    if not isinstance(op := each.op, heap.AllocOp) or not op.constant:
        return False
    return op.args[0].constant is not None and op.args[0].type.leaves > _MOST_COPIED


def _indirect_pointers(op: Op) -> list[Value]:
    """The operands by which it uses memory through a reference."""
    args = () if isinstance(op, loom.AccessOp) else op.args
    found = [each for each in args if isinstance(loom.root_of(each).op, heap.DerefOp)]
    if len(found) > 1:
        raise CompileError(f"{op.name} can take only one pointer into a list", op.span)
    return found


def _lowered(held: Type) -> Type:
    if isinstance(held, Pointer):
        return held.to(_lowered(held.pointee))
    if not held.has_reference:
        return held
    if isinstance(held, Struct):
        members = tuple([each._replace(type=_lowered(each.type)) for each in held.members])
        return types.placed_struct(held.title, members, held.size, held.align)
    return types.array(_lowered(held.element), held.count) if isinstance(held, Array) else U32
