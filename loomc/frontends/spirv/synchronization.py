"""Atomics, control barriers and memory barriers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice

from loomc.backends.spirv import numbers
from loomc.dialects import arith, loom
from loomc.frontends.spirv import memory
from loomc.frontends.spirv.binary import expect, unsupported
from loomc.frontends.spirv.body import SpirvBody
from loomc.ir import F32, SHARED_SPACES, Op, Value
from loomc.support.reachability import reachable

_WORKGROUP, _SUBGROUP, _INVOCATION = 2, 3, 4
#: Acquire, Release, AcquireRelease and SequentiallyConsistent.
_ORDERS = 0x1E
#: How many ops may lie between a memory barrier and a control barrier that stands in for it.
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


def _atomic(b: SpirvBody, name: str, pointer: memory.Pointer, operands: Sequence[Value]) -> Value | None:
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
        #: Each with the scope that its source gives.
        self._fences: dict[loom.MemoryBarrierOp, int] = {}

    def barrier(self, b: SpirvBody, execution: int, scope: int, semantics: int) -> None:
        expect(execution in (_WORKGROUP, _SUBGROUP))
        # The IR's barrier orders memory only for the invocations that it waits for.
        with self._fenced(b, scope, 0 if scope in (execution, _SUBGROUP) else semantics):
            b.ir.barrier(
                _spaces(semantics | numbers.MEMORY["workgroup"]), "subgroup" if execution == _SUBGROUP else "workgroup"
            )

    def atomic(self, b: SpirvBody, name: str, pointer: memory.Pointer, operands: Sequence[Value]) -> Value | None:
        """`name` is what follows OpAtomic, and the operands start with the scope."""
        # The IR's atomic orders only the memory that it works on.
        own = numbers.MEMORY[loom.space_of(pointer.variable.root)]
        with self._fenced(b, operands[0].constant, operands[1].constant & ~own):
            return _atomic(b, name, pointer, operands)

    def fence(self, b: SpirvBody, scope: int, semantics: int) -> None:
        if (spaces := _spaces(semantics)) and scope != _INVOCATION:
            is_wide = "storage" in spaces and scope not in (_WORKGROUP, _SUBGROUP)
            made = b.ir.add(loom.MemoryBarrierOp, spaces=spaces, scope="device" if is_wide else "workgroup")
            self._fences[made] = scope

    @contextmanager
    def _fenced(self, b: SpirvBody, scope: int, semantics: int) -> Iterator[None]:
        """Makes what is built meanwhile release and acquire the memory that `semantics` names, as far as they ask."""
        self.fence(b, scope, semantics if semantics & _ORDERS & ~numbers.ACQUIRE else 0)
        yield
        self.fence(b, scope, semantics if semantics & _ORDERS & ~numbers.RELEASE else 0)

    def settle(self, functions: Sequence[loom.FuncOp]) -> None:
        """Makes control barriers order buffers too, and then removes the memory barriers that they stand in for."""
        for op in _after_first_access(functions):
            if isinstance(op, loom.BarrierOp):
                op.spaces = SHARED_SPACES
        covered = [fence for fence in self._fences if self._is_covered(fence)]
        # Only through an atomic or a lone memory barrier can another workgroup tell the order of accesses.
        is_seen = any(fence.scope == "device" for fence in self._fences.keys() - set(covered)) or any(
            loom.space_of(op.args[0]) == "storage" for each in functions for op in each.body.find(loom.AtomicOp)
        )
        for fence in covered:
            if fence.scope != "device" or not is_seen:
                fence.remove()

    def _is_covered(self, fence: loom.MemoryBarrierOp) -> bool:
        """Whether it is next to a control barrier that does all that it does within a workgroup."""
        for forward in (True, False):
            op = next((each for each in islice(_beside(fence, forward), _FARTHEST) if _matters(each, fence)), None)
            if isinstance(op, loom.BarrierOp) and (op.scope == "workgroup" or self._fences[fence] == _SUBGROUP):
                return True
        return False


def _beside(op: object, forward: bool) -> Iterator[Op]:
    while isinstance(op, Op) and isinstance(op := op.next_op if forward else op.prev_op, Op):
        yield op


def _matters(op: Op, fence: loom.MemoryBarrierOp) -> bool:
    if isinstance(op, (loom.LoadOp, loom.StoreOp)):
        return loom.space_of(op.args[0]) in fence.spaces
    return not (op.pure or isinstance(op, loom.MemoryBarrierOp))


def _after_first_access(functions: Sequence[loom.FuncOp]) -> list[Op]:
    """The ops that may run after an access to a buffer that can change.

    GLSL's `barrier()` names only workgroup memory, but shaders rely on drivers to order buffers there too. That slows
    some GPUs, so a barrier is spared it if there can be nothing to order yet.
    """
    bodies = {each.symbol: each.body.walk() for each in functions}
    callees = {name: [op.callee for op in ops if isinstance(op, loom.CallOp)] for name, ops in bodies.items()}
    direct = {name for name, ops in bodies.items() if any(map(_shares_buffer, ops))}
    callers = {name: [each for each in bodies if name in callees[each]] for name in bodies}
    sharing, found = set(reachable(direct, callers.__getitem__)), list[Op]()
    for ops in bodies.values():
        for op in ops:
            if op.callee in sharing if isinstance(op, loom.CallOp) else _shares_buffer(op):
                found += ops[ops.index([op, *loom.loops_around(op)][-1]) + 1 :]
                break
    called = reachable([op.callee for op in found if isinstance(op, loom.CallOp)], callees.__getitem__)
    return found + [op for name in called for op in bodies[name]]


def _shares_buffer(op: Op) -> bool:
    if not isinstance(op, (loom.LoadOp, loom.StoreOp, loom.AtomicOp)) or loom.space_of(op.args[0]) != "storage":
        return False
    return isinstance(op, loom.AtomicOp) or loom.pointer_type(op.args[0]).writable


def _spaces(semantics: int) -> tuple[str, ...]:
    """Images are left out, since no kernel that loomc reads has any."""
    return tuple([space for space in SHARED_SPACES if semantics & numbers.MEMORY[space]])
