"""Runs many invocations in step. A mask says which of them the current block is running for."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from loomc.analysis.aliasing import written_globals
from loomc.backends.reference import chunks, matrices, values
from loomc.backends.reference.arithmetic import compute
from loomc.backends.reference.memory import Memory, OutOfBounds, Pointer, Subscript
from loomc.backends.reference.progress import FIRST_LOOK, EndlessLoop, Trace, may_wait
from loomc.backends.reference.races import Order, Race, Shadow
from loomc.backends.reference.subgroups import SUBGROUP_SIZE, subgroup
from loomc.backends.reference.values import Array
from loomc.dialects import arith, chunk, loom, matrix
from loomc.ir import Block, Op, Sequential, Terminator, Type, Value, round_up
from loomc.support.diagnostics import Note, Report, Span
from loomc.support.stack import recursive

#: Workgroups run in batches that take about this much memory, and at most this many invocations.
_BATCH_BYTES = 128 << 20
_BATCH_INVOCATIONS = 1 << 15


#: Takes a `report` that some invocations have reached, with a column for each: its global id, and then its words.
Listener = Callable[[loom.ReportOp, Array], None]


class Failure(NamedTuple):
    op: loom.RequireOp | loom.ReportOp
    #: For a `require`, which invocation failed it, and with what indices.
    detail: str


def execute(
    kernel: loom.FuncOp,
    buffers: Mapping[Value, Array],
    groups: Sequence[int],
    report: Report,
    leftovers: int = 0,
    listener: Listener | None = None,
    watches_buffers: bool = False,
) -> Failure | None:
    """Run a grid, and give the first check that failed. `buffers` has the bytes of each global that the host binds.

    Out-of-bounds accesses, divergent barriers and races in workgroup memory become warnings, and with
    `watches_buffers`, races in buffers do too. Workgroup memory starts filled with the byte `leftovers`, which
    legalised IR must not let show. A loop that is seen to repeat itself raises `EndlessLoop`.
    """
    functions = {op.symbol: op for op in kernel.block.contents() if isinstance(op, loom.FuncOp)}
    lanes = round_up(math.prod(kernel.workgroup_size), SUBGROUP_SIZE)
    each_lane = 8
    for op in kernel.block.walk():
        each_lane += sum(value.type.size or 8 for value in op.outputs)
        if isinstance(op, (loom.VarOp, loom.GlobalOp)) and loom.buffer_of(op.result) not in buffers:
            held = loom.pointer_type(op.result)
            each_lane += held.pointee.size * 13 // lanes if held.space == "workgroup" else held.pointee.size
    batch = max(1, min(_BATCH_INVOCATIONS, _BATCH_BYTES // each_lane) // lanes)
    total = math.prod(groups)
    can_race = total * math.prod(kernel.workgroup_size) > 1

    def run(batch: int, listener: Listener | None) -> Failure | None:
        failure, order, reported = None, Order(total, lanes), set[tuple[Op, str]]()
        shadows = _shadows(kernel, buffers, order) if watches_buffers and can_race else {}
        for first in range(0, total, batch):
            grid = _Grid(kernel.workgroup_size, groups, range(first, min(first + batch, total)))
            machine = _Machine(functions, buffers, grid, report, reported, leftovers, listener, order, shadows)
            try:
                with np.errstate(all="ignore"):
                    machine.call(kernel, [], grid.real)
            except EndlessLoop:
                # It may be waiting for an invocation that has failed.
                if not (failure or machine.failure):
                    raise
            failure = failure or machine.failure
        return failure

    if min(batch, total) == 1 or not may_wait(kernel):
        return run(batch, listener)
    before = {each: buffers[each].copy() for each in written_globals(kernel, kernel.body.walk()) & buffers.keys()}
    heard: list[tuple[loom.ReportOp, Array]] = []
    try:
        failure = run(batch, lambda op, columns: heard.append((op, columns)))
    except EndlessLoop:
        # In step, a workgroup that has taken a lock waits for those that spin on it. One at a time, it does not.
        for each, raw in before.items():
            buffers[each][:] = raw
        return run(1, listener)
    if listener:
        for op, columns in heard:
            listener(op, columns)
    return failure


def _shadows(kernel: loom.FuncOp, buffers: Mapping[Value, Array], order: Order) -> dict[Value, Shadow]:
    """One for each buffer that the kernel writes, which all the bindings of that buffer share."""
    found: dict[Value, Shadow] = {}
    for written in written_globals(kernel, kernel.body.walk()) & buffers.keys():
        if written not in found:
            aliases = [each for each, raw in buffers.items() if raw is buffers[written]]
            found |= dict.fromkeys(aliases, Shadow(order, "storage", buffers[written], map(loom.pointee_of, aliases)))
    return found


class _Grid:
    """A batch of workgroups, each padded to whole subgroups."""

    def __init__(self, size: Sequence[int], groups: Sequence[int], batch: range) -> None:
        self.groups, self.lanes = len(batch), round_up(math.prod(size), SUBGROUP_SIZE)
        self.group, local = np.divmod(np.arange(self.groups * self.lanes), self.lanes)
        self._size, self._counts = size, groups
        #: The number of its first invocation among those of the whole grid.
        self.first = batch.start * self.lanes
        self.real = local < math.prod(size)
        group_id = np.stack(np.unravel_index(self.group + batch.start, groups[::-1])[::-1])
        local_id = np.stack(np.unravel_index(local * self.real, size[::-1])[::-1])
        builtins = {
            "global_invocation_id": group_id * np.array(size)[:, None] + local_id,
            "local_invocation_id": local_id,
            "local_invocation_index": local,
            "workgroup_id": group_id,
            "num_workgroups": [[each] for each in groups],
            "subgroup_invocation_id": local % SUBGROUP_SIZE,
            "subgroup_size": [SUBGROUP_SIZE],
            "subgroup_id": local // SUBGROUP_SIZE,
            "num_subgroups": [self.lanes // SUBGROUP_SIZE],
        }
        self.builtins = {name: np.asarray(value).astype(np.uint32) for name, value in builtins.items()}

    def name(self, lane: int) -> str:
        """A negative lane is in an earlier batch."""
        group, local = divmod(self.first + lane, self.lanes)
        axes = np.unravel_index(group, self._counts, "F"), self._size, np.unravel_index(local, self._size, "F")
        return f"invocation {tuple([int(at * size + offset) for at, size, offset in zip(*axes, strict=True)])}"


class _Join:
    """The invocations that have arrived somewhere, and the values that they brought."""

    def __init__(self) -> None:
        self.mask: Array | None = None
        self.values: list[Array] = []

    def add(self, mask: Array, brought: list[Array]) -> None:
        if self.mask is None:
            self.mask, self.values = mask, brought
        else:
            self.mask = self.mask | mask
            self.values = [np.where(mask, new, old) for new, old in zip(brought, self.values, strict=True)]


_Exits = Mapping[type[Op], _Join]


@dataclass
class _Machine:
    functions: Mapping[str, loom.FuncOp]
    buffers: Mapping[Value, Array]
    grid: _Grid
    report: Report
    reported: set[tuple[Op, str]]
    leftovers: int
    listener: Listener | None
    order: Order
    shadows: Mapping[Value, Shadow]
    known: dict[Value, Any] = field(default_factory=dict)
    #: The latest at each place in the source.
    subscripts: dict[Span | None, Subscript] = field(default_factory=dict)
    failure: Failure | None = None
    copies_under_way: chunks.Queue = field(default_factory=chunks.Queue)
    products_under_way: chunks.Queue = field(default_factory=chunks.Queue)
    #: Those of the iterations under way that are being compared.
    traces: list[Trace] = field(default_factory=list)

    def warn(self, op: Op, kind: str, detail: str, *notes: Note | str | None) -> None:
        if (op, kind) not in self.reported and not self.failure:
            self.reported.add((op, kind))
            self.report.warn(f"{kind}: {detail}", op.span, *notes)

    def get(self, value: Value) -> Any:
        if value not in self.known:
            assert isinstance(value.op, loom.GlobalOp)
            self.known[value] = self.get(*value.op.args) if value.op.args else self.variable(value.op)
        return self.known[value]

    def variable(self, op: loom.GlobalOp) -> Pointer:
        value, held, grid, name = op.result, loom.pointer_type(op.result), self.grid, op.symbol
        if value in self.buffers:
            return Pointer(Memory(name, self.buffers[value], self.shadows.get(value)), np.zeros(1, np.int64))
        if held.space == "workgroup":
            stride = round_up(held.pointee.size, 8)
            raw = np.full(grid.groups * stride, self.leftovers, np.uint8)
            return Pointer(Memory(name, raw, Shadow(self.order, "workgroup", raw, [held.pointee])), grid.group * stride)
        initial = values.constant(held.pointee, op.initial_value)
        return self.copies(name, values.to_bytes(held.pointee, initial), grid.real.size if held.writable else 1)

    def copies(self, name: str, raw: Array, count: int) -> Pointer:
        rows = np.zeros((count, round_up(len(raw), 8)), np.uint8)
        rows[:, : len(raw)] = raw.T
        return Pointer(Memory(name, rows.reshape(-1)), np.arange(count) * rows.shape[1])

    def bind(self, names: Sequence[Value], given: Sequence[Any]) -> None:
        self.known.update(zip(names, given, strict=False))

    def call(self, function: loom.FuncOp, args: list[Any], mask: Array) -> _Join:
        returned = _Join()
        self.bind(function.body.params, args)
        self.block(function.body, mask, {loom.ReturnOp: returned})
        return returned

    @recursive
    def block(self, block: Block, mask: Array, exits: _Exits) -> None:
        for op in block.contents():
            args = [self.get(arg) for arg in op.args]
            if isinstance(op, Terminator):
                assert type(op) in exits, "control reached loom.unreachable"
                exits[type(op)].add(mask, args)
            elif op.blocks or isinstance(op, loom.CallOp):
                join = self.structure(op, args, mask, exits)
                if join.mask is None:
                    return
                mask = join.mask
                self.bind(op.outputs, join.values)
            elif isinstance(op, loom.RequireOp):
                if (mask & ~args[0]).any():
                    # An invocation ends where it fails.
                    self.failure, mask = self.failure or self.failed(op, mask & ~args[0]), mask & args[0]
                    if not mask.any():
                        return
            elif isinstance(op, loom.ReportOp):
                self.record(op, args, mask)
                if op.fails:
                    self.failure = self.failure or Failure(op, "")
                    return
            elif self.failure and op.convergent:
                # So do the others, where they might wait for it.
                return
            else:
                result = self.pure(op, args) if op.pure else self.effect(op, args, mask)
                self.bind(op.outputs, result if isinstance(result, list) else (result,))
                if self.traces and not op.pure:
                    self.trace(op, mask)

    def trace(self, op: Op, mask: Array) -> None:
        for value in (self.known[each] for each in op.outputs if each.first_use):
            for trace in self.traces:
                trace.add(value, mask)

    def failed(self, op: loom.RequireOp, mask: Array) -> Failure:
        lane, written = int(mask.argmax()), self.subscripts.get(op.span) if op.error == "IndexError" else None
        who = self.grid.name(lane)
        return Failure(op, f"{who} asks for {written.shown(lane)}" if written else f"it fails in {who}")

    def record(self, op: loom.ReportOp, args: list[Array], mask: Array) -> None:
        if self.listener:
            self.listener(op, np.stack([np.broadcast_to(each, mask.shape)[mask] for each in (*args[0], *args[1:])]))

    def structure(self, op: Op, args: list[Any], mask: Array, exits: _Exits) -> _Join:
        after = _Join()
        if isinstance(op, loom.CallOp):
            return self.call(self.functions[op.callee], args, mask)
        if isinstance(op, loom.BranchOp):
            tests = [args[0]]
            if isinstance(op, loom.SwitchOp):
                tests = [np.isin(args[0], np.array(case, args[0].dtype)) for case in op.cases]
            for block, test in zip(op.blocks, [*tests, True], strict=True):
                taking = mask & test
                if taking.any():
                    self.block(block, taking, {**exits, loom.YieldOp: after})
                    mask = mask ^ taking
            return after
        going, count, look, digests = _Join(), 0, FIRST_LOOK, list[bytes]()
        going.add(mask, args)
        while going.mask is not None:
            if (count := count + 1) > look:
                self.traces.append(Trace(op, going.mask, going.values))
            for block in op.blocks:
                if going.mask is not None:
                    self.bind(block.params, going.values)
                    mask, going = going.mask, _Join()
                    self.block(block, mask, {**exits, loom.BreakOp: after, loom.ContinueOp: going, loom.NextOp: going})
            if count > look:
                digests.append(self.traces.pop().digest())
            if len(digests) == 2:
                if digests[0] == digests[1] and going.mask is not None:
                    who = self.grid.name(int(going.mask.argmax()))
                    raise EndlessLoop(f"{op.span or 'a loop'}: {who} never leaves this loop")
                look, digests = 2 * look, []
        return after

    def pure(self, op: Op, args: list[Any]) -> Any:
        if isinstance(op, arith.ArithOp):
            return compute(op, args)
        if isinstance(op, loom.ConstantOp):
            return self.known[op.result] if op.result in self.known else values.constant(op.result.type, op.value)
        if isinstance(op, loom.BuiltinOp):
            return self.grid.builtins[op.builtin]
        if isinstance(op, loom.ConstructOp):
            return values.construct(op.result.type, args)
        if isinstance(op, loom.ExtractOp):
            return values.extract(op.args[0].type, args[0], op.index)
        if isinstance(op, (loom.UniformOp, loom.FenceOp)):
            return args[0]
        if isinstance(op, loom.WrapIndexOp):
            return args[0].astype(np.uint32) + args[1] * (args[0] < 0)
        base, whole = args[0], loom.pointee_of(op.args[0])
        if not isinstance(whole, Sequential):
            return base._replace(offsets=base.offsets + whole.offset(op.args[1].constant))
        length = whole.count or max(0, base.memory.raw.size - int(base.offsets[0])) // whole.stride
        if isinstance(op, loom.LengthOp):
            return np.array([length], np.uint32)
        beyond = args[1] >= length
        faults = base.out_of_bounds
        if beyond.any():
            faults += (OutOfBounds(beyond, args[1], length, self.subscripts.get(op.span)),)
        return Pointer(base.memory, base.offsets + args[1].astype(np.int64) * whole.stride, faults)

    def effect(self, op: Op, args: list[Any], mask: Array) -> Any:
        if isinstance(op, loom.VarOp):
            return self.copies(op.result.label or "a local array", values.to_bytes(op.args[0].type, args[0]), mask.size)
        if isinstance(op, loom.SubgroupOp):
            return subgroup(op.operation, args, mask)
        if isinstance(op, loom.BarrierOp):
            return self.barrier(op, mask)
        if isinstance(op, loom.SubscriptOp):
            self.subscripts[op.span] = Subscript(op.array, args[: op.indices], args[op.indices :])
        if isinstance(op, (loom.ScheduleMarkerOp, loom.MemoryBarrierOp, loom.SubscriptOp)):
            return None
        if isinstance(op, chunk.ChunkOp):
            return chunks.execute(op, args, mask, self.access, self.copies_under_way)
        if isinstance(op, (matrix.UnpackOp, matrix.MmaOp, matrix.GroupMultiplyOp, matrix.WaitOp)):
            return matrices.execute_exposed(op, args, mask, self.access, self.products_under_way)
        if isinstance(op, matrix.MatrixOp):
            return matrices.execute(op, args, mask.size, partial(self.access, op, mask))
        return self.access(op, mask, args[0], args[1:], loom.pointee_of(op.args[0]))

    def barrier(self, op: loom.BarrierOp, mask: Array) -> None:
        grid = self.grid
        width = SUBGROUP_SIZE if op.scope == "subgroup" else grid.lanes
        absent = (grid.real & ~mask).reshape(-1, width) & mask.reshape(-1, width).any(1, keepdims=True)
        if absent.any():
            self.warn(op, "divergent barrier", f"{grid.name(int(absent.argmax()))} does not reach it with the others")
        self.order.barrier(op, grid.first + width * np.flatnonzero(mask.reshape(-1, width).any(1)))

    def access(self, op: Op, mask: Array, pointer: Pointer, operands: list[Array], type_: Type) -> Array | None:
        memory, writes = pointer.memory, bool(op.pointers_written())
        for where, index, length, written in pointer.out_of_bounds:
            if (mask & where).any():
                lane = int((mask & where).argmax())
                chosen = np.broadcast_to(index, mask.shape)[lane].astype(np.int32)
                what = (
                    written.shown(lane)
                    if written
                    else f"index {chosen} of '{memory.name}', which has {length} elements"
                )
                self.warn(op, f"out-of-bounds {'write' if writes else 'read'}", f"{what}, in {self.grid.name(lane)}")
                mask = mask & ~where
        lanes = np.flatnonzero(mask)

        def of_lanes(value: Array) -> Array:
            return np.broadcast_to(value, (*value.shape[:-1], mask.size))[..., lanes]

        offsets, operands = of_lanes(pointer.offsets), [of_lanes(each) for each in operands]
        if memory.shadow and lanes.size:
            stored = values.to_bytes(type_, operands[0]) if writes and not isinstance(op, loom.AtomicOp) else None
            if race := memory.shadow.touch(op, type_, offsets, self.grid.first + lanes, stored):
                self.warn_of(race, op, memory.name, memory.shadow.space)
        if isinstance(op, loom.AtomicOp):
            self.order.atomic(op, self.grid.first + lanes)
        if not writes or not lanes.size:
            found = memory.read(type_, offsets)
        elif isinstance(op, loom.AtomicOp):
            found = memory.update(op.operation, type_, offsets, operands)
        else:
            memory.write(type_, offsets, operands[0])
        if not op.outputs:
            return None
        result = np.zeros((*found.shape[:-1], mask.size), found.dtype)
        result[..., lanes] = found
        return result

    def warn_of(self, race: Race, op: Op, name: str, space: str) -> None:
        one, other = (self.grid.name(each - self.grid.first) for each in (race.later, race.earlier))
        note = Note(f"the other's {race.kind} is here", race.op.span)
        if space == "workgroup":
            detail = f"{one} and another use one element of '{name}' between barriers"
            return self.warn(op, "race in workgroup memory", detail, note)
        held = loom.pointee_of(loom.root_of(op.args[0]))
        place = f"element {race.offset // held.stride}" if isinstance(held, Sequential) else f"byte {race.offset}"
        if race.later // self.grid.lanes == race.earlier // self.grid.lanes:
            advice = "within a workgroup, a storage barrier orders the accesses to a buffer"
        else:
            advice = "no barrier orders two workgroups: use an atomic, another buffer or another launch"
        self.warn(op, "race in a buffer", f"{one} and another, {other}, use {place} of '{name}'", note, advice)
