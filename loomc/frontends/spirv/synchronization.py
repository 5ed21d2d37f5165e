"""Atomics, barriers and fences.

The IR has no fence of its own. One joins the barrier or the atomic beside it, and if it reaches further than that
barrier does, the kernel's atomics acquire and release in its place.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice

from loomc.backends.spirv import numbers
from loomc.dialects import arith, loom
from loomc.frontends.spirv import memory
from loomc.frontends.spirv.binary import expect, unsupported
from loomc.frontends.spirv.body import SpirvBody
from loomc.ir import F32, Op, Value

_WORKGROUP, _SUBGROUP, _INVOCATION = 2, 3, 4
#: Acquire, Release, AcquireRelease and SequentiallyConsistent.
_ORDERS = 0x1E
#: How many ops may lie between a fence and what it joins.
_FARTHEST = 64
#: Each atomic's operation, and the kind that it sees its operands as, if that matters.
_ATOMICS = {
    **{name: (name.lower(), "") for name in ("Load", "Store", "Exchange", "And", "Or", "Xor")},
    **dict.fromkeys(("IAdd", "IIncrement"), ("add", "")),
    **dict.fromkeys(("ISub", "IDecrement"), ("sub", "")),
    **{f"{sign}{name}": (name.lower(), kind) for sign, kind in ("Si", "Uu") for name in ("Min", "Max")},
    **{f"F{name}EXT": (name.lower(), "f") for name in ("Add", "Min", "Max")},
    "CompareExchange": ("compare_exchange", ""),
}


def atomic(b: SpirvBody, name: str, pointer: memory.Pointer, operands: Sequence[Value]) -> Value | None:
    """`name` is what follows OpAtomic, and the operands start with the scope."""
    ir, (operation, kind), held = b.ir, _ATOMICS[name], pointer.held.ir
    expect(pointer.held.kind == "scalar" and (pointer.variable.writable or name == "Load"))
    expect(held.kind != "f" or kind == "f" or name in ("Load", "Store", "Exchange"))
    place, ordering = memory.address(b, pointer), "ordered" if operands[1].constant & _ORDERS else "relaxed"
    cell = loom.pointee_of(place)
    if cell.size != held.size or (cell.kind == "f" and cell is not F32):
        raise unsupported(f"an atomic on {held} in this memory", b.span)
    values = [ir.number(held, 1)] if name.endswith("crement") else operands[2 + (name == "CompareExchange") :][::-1]
    values = [b.seen_as(b.fitted(each, held), kind or held.kind) for each in values]
    if kind and (values[0].type is not cell or (kind == "f" and operation != "add")):
        old = _exchange_loop(b, arith.OPS[operation], place, values[0], ordering)
    else:
        op = ir.atomic(operation, place, *[ir.op(arith.Bitcast, each, to=cell) for each in values], ordering=ordering)
        if not op.outputs:
            return None
        old = op.result
    return ir.op(arith.Bitcast, old, to=held)


def _exchange_loop(b: SpirvBody, combine: type[arith.ArithOp], place: Value, operand: Value, ordering: str) -> Value:
    ir, cell = b.ir, loom.pointee_of(place)
    if cell.kind == "f":
        raise unsupported("an atomic minimum or maximum of floats", b.span)
    loop = ir.loop([ir.atomic("load", place).result], [cell])
    with ir.inside(loop.body):
        seen = loop.body.params[0]
        new = ir.op(arith.Bitcast, ir.op(combine, ir.op(arith.Bitcast, seen, to=operand.type), operand), to=cell)
        old = ir.atomic("compare_exchange", place, seen, new, ordering=ordering).result
        ir.exit_if(ir.op(arith.Eq, old, seen), loom.BreakOp, (old,))
        ir.add(loom.ContinueOp, (old,))
    return loop.result


class Barriers:
    """Those of one kernel."""

    def __init__(self) -> None:
        #: A barrier stands in for each fence until it is settled. Each has its memory scope.
        self._fences: dict[Op, int] = {}
        self._ordered: set[str] = set()

    def barrier(self, b: SpirvBody, execution: int, scope: int, semantics: int) -> None:
        expect(execution in (_WORKGROUP, _SUBGROUP))
        b.ir.barrier(_spaces(semantics), "workgroup" if execution == _WORKGROUP else "subgroup")
        self._reach(_spaces(semantics), scope, execution)

    def fence(self, b: SpirvBody, scope: int, semantics: int) -> None:
        if (spaces := _spaces(semantics)) and scope != _INVOCATION:
            self._fences[b.ir.add(loom.BarrierOp, spaces=spaces)] = scope

    def _reach(self, spaces: Sequence[str], scope: int, execution: int) -> None:
        """Note the spaces in which a scope is wider than the invocations that wait."""
        if scope not in (execution, _SUBGROUP, _INVOCATION):
            self._ordered.update(each for each in spaces if each == "storage" or execution != _WORKGROUP)

    def settle(self, functions: Sequence[loom.FuncOp]) -> None:
        for fence, scope in self._fences.items():
            assert isinstance(fence, loom.BarrierOp)
            beside = [self._neighbour(fence, forward) for forward in (True, False)]
            if barrier := next((each for each in beside if isinstance(each, loom.BarrierOp)), None):
                barrier.spaces = tuple(sorted({*barrier.spaces, *fence.spaces}))
                self._reach(fence.spaces, scope, _WORKGROUP if barrier.scope == "workgroup" else _SUBGROUP)
            elif any(isinstance(each, loom.AtomicOp) for each in beside):
                self._ordered.update(fence.spaces)
            else:
                raise unsupported("a memory barrier that is not next to a control barrier or an atomic", fence.span)
        for fence in self._fences:
            fence.remove()
        for function in functions if self._ordered else ():
            for op in function.body.find(loom.AtomicOp):
                if loom.space_of(op.args[0]) in self._ordered:
                    op.ordering = "ordered"

    def _neighbour(self, fence: loom.BarrierOp, forward: bool) -> Op | None:
        """The nearest op on one side that a fence has a bearing on."""

        def walk(op: object) -> Iterator[Op]:
            while isinstance(op, Op) and isinstance(op := op.next_op if forward else op.prev_op, Op):
                yield op

        for op in islice(walk(fence), _FARTHEST):
            is_apart = isinstance(op, (loom.LoadOp, loom.StoreOp)) and loom.space_of(op.args[0]) not in fence.spaces
            if not (op.pure or is_apart or op in self._fences):
                return op
        return None


def _spaces(semantics: int) -> tuple[str, ...]:
    return tuple([space for space, bit in numbers.MEMORY.items() if semantics & bit])
