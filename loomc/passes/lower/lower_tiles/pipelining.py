"""Software pipelining: a loop readies the operands of later iterations' products while it multiplies.

Each such operand gets a *ring* of stages in workgroup memory, and iteration `i` reads stage `i % stages`.

    loop:                            fill the first stages
        a = tile.load(k)             loop:
        total = a @ b + total   ->       wait for this iteration's copies; barrier
                                         start the loads of a later iteration
                                         total = stage @ b + total
                                         finish computing that iteration's operand, and write it to its stage

An asynchronous copy runs several iterations ahead. Anything else passes through registers, and runs one ahead.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, cast

from loomc.dialects import arith, chunk, loom, tile
from loomc.dialects.tile import type_of
from loomc.ir import BOOL, U32, Op, Scalar, Value
from loomc.ir.tiles import Tile
from loomc.passes.lower.lower_tiles import methods, transfers
from loomc.passes.lower.lower_tiles.scratch import READ, WRITE
from loomc.passes.lower.lower_tiles.staging import Form, Staged
from loomc.passes.lower.lower_tiles.values import Tiles, home_of, is_lazy
from loomc.passes.support.folding import FoldingCloner
from loomc.support import limits
from loomc.support.resources import REGISTER_FILE

MOST_STAGES = 4
#: The registers that an invocation may fill with what it has loaded ahead, and those that it needs beside its sums.
_FETCHED_WORDS, _WORKING_WORDS = 64, 64
#: What a second stage may bring a kernel to on a device that is not known.
_PORTABLE_BYTES = 16 << 10
#: What CUDA keeps for itself of each workgroup's memory.
_RESERVED_BYTES = 1 << 10

#: The values of a loop's counters in some iteration.
_State = dict[Value, Value]


class FillOp(tile.TileOp):
    """Writes its operand to a stage."""

    name = "tile.fill"
    target: Staged


class _Ring(NamedTuple):
    value: Value
    form: Form
    products: list[Op]
    #: The loop's ops that the operand is made by, in order.
    ops: list[Op]


class Pipelines:
    """Pipelines the loops of a kernel, and keeps what the lowering of its other ops must know of that."""

    def __init__(self, t: Tiles, noalias: bool, most: int) -> None:
        #: The ops that only their copies in other iterations stand for now.
        self.replaced: set[Op] = set()
        #: For a product, the op that ends the work which it overlaps.
        self.overlaps: dict[Op, Op] = {}
        #: The parameters that a `wgmma` may still be adding to as an iteration starts.
        self.in_flight: set[Value] = set()
        #: The most stages that any loop has.
        self.stages = 0
        loops = dict.fromkeys(op.block.parent_op() for op in t.methods) if most else {}
        for loop in [_Loop(t, each, noalias) for each in loops if isinstance(each, loom.LoopOp)]:
            if loop.rings and (stages := min(most, loop.affordable())):
                self.stages = max(self.stages, stages)
                _Builder(self, loop, stages).build()
        t.b.made.clear()


class _Loop:
    """Finds the operands that depend on nothing but a loop's counters, and memory that it leaves alone."""

    def __init__(self, t: Tiles, op: loom.LoopOp, noalias: bool) -> None:
        self.t, self.op, self.rings, self._noalias = t, op, list[_Ring](), noalias
        self._effects = [each for each in op.nested_ops() if each.has_side_effects]
        self.products = [each for each in op.body.contents() if each in t.methods]
        self.guard, self.counters, self.counting = op.body.terminator, list[Value](), list[Op]()
        exits, ops = loom.loop_exits(op.body), op.body.contents()
        if len(op.blocks) > 1 or len(exits) != 2 or op.body.find(loom.ReturnOp) or exits[1] is not self.guard:
            return
        self.guard, self.leaves_if = exits[0].block.parent_op(), exits[0].block.parent_op().blocks[0] is exits[0].block
        is_plain = isinstance(self.guard, loom.IfOp) and isinstance(exits[0], loom.BreakOp)
        if not is_plain or self.guard not in ops[: ops.index(self.products[0])] or not self._slice(self.guard.args):
            return
        fetched = 0
        for source, _, form in (each for product in self.products for each in t.methods[product].operands):
            users = methods.products_of(source, t.methods)
            is_new = source.op in ops and all(ring.value is not source for ring in self.rings)
            if is_new and form.chunked and users and {*users} <= {*self.products} and (found := self._slice([source])):
                loads = [type_of(each.result) for each in found if isinstance(each, tile.LoadOp)]
                if not (t.resources.copies and transfers.can_copy(t, source, form)):
                    fetched += sum(each.elements * each.element.size for each in loads) // 4
                if fetched <= _FETCHED_WORDS * t.size:
                    self.rings.append(_Ring(source, form, users, found))
        nexts = [op.body.terminator.args[each.index] for each in self.counters]
        self.counting = self._slice([*self.guard.args, *nexts]) or []

    def _slice(self, values: Iterable[Value]) -> list[Op] | None:
        """The ops of the body that values are made by, if those can run early. It notes the counters that they need."""
        body, pending, seen = self.op.body, [(each, True) for each in values], set[tuple[Value, bool]]()
        found, counters = set[Op](), list[Value]()
        while pending:
            value, is_now = item = pending.pop()
            if item in seen:
                continue
            seen.add(item)
            if value in body.params:
                if not isinstance(value.type, Scalar):
                    return None
                counters.append(value)
                pending.append((body.terminator.args[value.index], False))
            elif value.op and value.op.block is body:
                ops = [value.op, *value.op.nested_ops()]
                if not self._can_run_early(value.op) or not all(map(self._is_constant, _pointers(ops))):
                    return None
                found.update([value.op] * is_now)
                pending += [(each, is_now) for op in ops for each in op.args]
        self.counters += [each for each in dict.fromkeys(counters) if each not in self.counters]
        return [op for op in body.contents() if op in found]

    def _can_run_early(self, op: Op) -> bool:
        if isinstance(op, loom.IfOp):
            inner = (each for block in op.blocks for each in block.contents() if not isinstance(each, loom.YieldOp))
            return not any(isinstance(each.type, Tile) for each in op.outputs) and all(map(self._can_run_early, inner))
        if isinstance(op, tile.MapOp):
            return not op.blocks[0].find(loom.ReportOp)
        return is_lazy(op) or isinstance(op, (tile.LoadOp, loom.LoadOp)) or (op.pure and type(op) is not tile.ExtractOp)

    def _is_constant(self, pointer: Value) -> bool:
        """Whether the loop leaves alone what it points to."""
        space, root = loom.space_of(pointer), loom.buffer_of(pointer)
        written = {loom.buffer_of(each) for op in self._effects for each in op.pointers_written()}
        if space == "storage" and not self._noalias:
            is_ordered = any(space in op.ordered_spaces() for op in self._effects)
            return not is_ordered and space not in map(loom.space_of, written)
        is_shared = space == "storage" and any(space in op.ordered_spaces() for op in self._effects)
        return (
            space != "workgroup" and not is_shared and root not in written and not any(x.opaque for x in self._effects)
        )

    def affordable(self) -> int:
        """The stages that fit in memory, without keeping workgroups from a multiprocessor that has their registers."""
        t, room = self.t, self.t.resources.workgroup_bytes
        operands = {source: form for op in self.products for source, _, form in t.methods[op].operands}
        sizes = {each: t.footprint(type_of(each).element, type_of(each).shape, form) for each, form in operands.items()}
        stage = sum(sizes.pop(ring.value) for ring in self.rings)
        # What a product is made from in the loop stays in registers, or else is small.
        others = sum(size for each, size in sizes.items() if not each.op or each.op.block is not self.op.body)
        others += sum(loom.pointee_of(each).size for each in t.scratch.declared)
        if not t.resources.copies:
            return 2 if 2 * stage + others <= (_PORTABLE_BYTES if room == limits.VARIABLE_BYTES else room) else 1
        sums = sum(type_of(op.result).elements * type_of(op.result).element.size for op in self.products) // 4
        resident = max(1, REGISTER_FILE // t.size >> (sums // t.size + _WORKING_WORDS - 1).bit_length())
        share = (room + _RESERVED_BYTES) // resident - _RESERVED_BYTES
        return max(1, min(max(2, (share - others) // stage), (room - others) // stage))


def _pointers(ops: Sequence[Op]) -> list[Value]:
    """Those that ops read through, but for their own variables."""
    return [each for op in ops for each in op.pointers_read() if loom.root_of(each).op not in ops]


class _Builder:
    def __init__(self, pipelines: Pipelines, loop: _Loop, stages: int) -> None:
        self.pipelines, self.loop, self.t, self.b = pipelines, loop, loop.t, loop.t.b
        t, order = loop.t, loop.products.index
        self.first, self.last = (each([op for x in loop.rings for op in x.products], key=order) for each in (min, max))
        is_async = t.resources.copies and stages > 1
        self.copied = [each for each in loop.rings if is_async and transfers.can_copy(t, each.value, each.form)]
        self.fetched = [each for each in loop.rings if each not in self.copied]
        # One more stage is then being read.
        in_flight = int(stages >= _FLIGHT and self._can_stay_in_flight())
        pipelines.in_flight.update([self.first.args[2]] * in_flight)
        self.distance = stages - 1 - in_flight
        self.stages = {each.value: stages if each in self.copied else min(stages, 2 + in_flight) for each in loop.rings}
        self.memory = {
            value: t.reserve(type_of(value).element, type_of(value).shape, form, self.stages[value])
            for value, form, *_ in loop.rings
        }

    def _can_stay_in_flight(self) -> bool:
        """Whether the loop's one product is a `wgmma` from rings, whose sums nothing else looks at until it ends."""
        op, body, method = self.first, self.loop.op.body, self.t.methods[self.first]
        total, rings = op.args[2], {each.value for each in self.loop.rings}
        if method.kind != methods.WGMMA or len(self.loop.products) > 1 or total not in body.params:
            return False
        is_carried = op.result.users() == [body.terminator] and body.terminator.args[total.index] is op.result
        is_private = all(each is op or isinstance(each, loom.BreakOp) for each in total.users())
        return is_carried and is_private and rings.issuperset(each.source for each in method.operands)

    def build(self) -> None:
        b, t, loop, op = self.b, self.t, self.loop, self.loop.op
        after_first, after_last = cast(Op, self.first.following), cast(Op, self.last.following)
        self._hoist()
        self._at(op, self.first)
        self._mark(WRITE)
        self._prologue({each: op.args[each.index] for each in loop.counters})

        trip, end = op.body.add_param(U32), op.body.terminator
        self._at(self.first, self.first)
        states, goes_on = [{each: each for each in loop.counters}], [b.constant(BOOL, True)]
        for _ in range(self.distance if self.copied else 1):
            states.append(self._step(states[-1])[1])
            goes_on.append(b.op(arith.And, goes_on[-1], self._step(states[-1])[0]))
        t.operands |= {each.value: self._stage(each, trip) for each in loop.rings}
        if self.copied:
            b.add(chunk.WaitOp, pending=self.distance - 1)
        b.barrier()
        # The last iteration fetches its own operands again, which costs less than a branch.
        following = {each: b.op(arith.Select, goes_on[1], states[1][each], each) for each in loop.counters}
        finish = self._fetch(following, b.op(arith.Add, trip, 1))
        is_overlapped = t.methods[self.first].kind == methods.WGMMA
        self._at(after_first if is_overlapped else self.first, self.first)
        self._copy(states[-1], goes_on[-1], b.op(arith.Add, trip, self.distance))
        self._at(after_last, self.last)
        if 1 in self.stages.values():
            b.barrier()
        else:
            self.pipelines.overlaps |= {self.first: after_first, self.last: after_last}
        finish()
        self._at(end, end)
        op.set_args([*op.args, b.zero(U32)])
        end.set_args([*end.args, b.op(arith.Add, trip, 1)])
        self._at(cast(Op, op.following), self.last)
        self._mark(READ)
        self._retire()

    def _hoist(self) -> None:
        """Take the invariant numbers out of the slices, since later passes leave them in the branches made here."""
        loop, moved = self.loop, set[Op]()
        sliced = {*loop.counting, *(op for ring in loop.rings for op in ring.ops)}
        for op in filter(sliced.__contains__, loop.op.body.contents()):
            is_safe = op.pure or (isinstance(op, loom.LoadOp) and loom.space_of(op.args[0]) == "immediate")
            if is_safe and all(home_of(each) is not loop.op.body for each in op.args):
                loop.op.block.take([op], loop.op)
                moved.add(op)
        for ops in loop.counting, *(ring.ops for ring in loop.rings):
            ops[:] = [op for op in ops if op not in moved]

    def _at(self, anchor: Op, source: Op) -> None:
        self.b.before(anchor)
        self.b.span = source.span
        self.b.made.clear()

    def _mark(self, access: str) -> None:
        """The rings' own barriers order what is between these markers."""
        read = (each for ring in self.loop.rings for op in ring.ops for each in _pointers([op, *op.nested_ops()]))
        if buffers := [each for each in read if loom.space_of(each) == "storage"]:
            self.t.scratch.mark(READ, *buffers)
        self.t.scratch.mark(access, *(each.variable for each in self.memory.values()))

    def _stage(self, ring: _Ring, trip: Value) -> Staged:
        first, count = self.memory[ring.value], self.stages[ring.value]
        size = self.t.footprint(first.element, type_of(ring.value).shape, ring.form) // chunk.CHUNK.size
        return self.t.moved(first, self.b.op(arith.Mul, self.b.op(arith.Rem, trip, count), size))

    def _cloned(self, ops: Iterable[Op], state: _State) -> FoldingCloner:
        cloner, span = FoldingCloner(self.b), self.b.span
        cloner.values |= state
        cloner.run(ops)
        self.b.span = span
        return cloner

    def _step(self, state: _State) -> tuple[Value, _State]:
        """Whether the loop makes an iteration that it has come to, and the state after that."""
        loop, cloner = self.loop, self._cloned(self.loop.counting, state)
        (test,), nexts = cloner.copies(loop.guard.args), cloner.copies(loop.op.body.terminator.args)
        return self.b.op(arith.Not, test) if loop.leaves_if else test, {each: nexts[each.index] for each in state}

    def _prologue(self, state: _State) -> None:
        b = self.b
        if self.copied:
            starts = b.loop([b.zero(U32), b.constant(BOOL, True), *state.values()])
            starts.keep_rolled()
            trip, so_far, *values = starts.body.params
            with b.inside(starts.body):
                b.exit_if(b.op(arith.Le, self.distance, trip), loom.BreakOp)
                own = dict(zip(state, values, strict=True))
                happens, following = self._step(own)
                so_far = b.op(arith.And, so_far, happens)
                # Each iteration has a group of copies, even if it is empty, since waiting counts them.
                b.add(chunk.WaitOp, pending=self.distance)
                self._copy(own, so_far, trip)
                b.add(loom.ContinueOp, [b.op(arith.Add, trip, 1), so_far, *following.values()])
        if self.fetched:
            with self.t.only_if(self._step(state)[0]):
                self._fetch(state, b.zero(U32))()

    def _start(self, ring: _Ring, state: _State, trip: Value) -> transfers.Copy:
        args = tuple(self._cloned(ring.ops[:-1], state).copies(ring.ops[-1].args))
        return transfers.Copy(self.t, args, type_of(ring.value), self._stage(ring, trip), ring in self.copied)

    def _copy(self, state: _State, happens: Value, trip: Value) -> None:
        if self.copied:
            with self.t.only_if(happens):
                for ring in self.copied:
                    self._start(ring, state, trip)

    def _fetch(self, state: _State, trip: Value) -> Callable[[], None]:
        """Start the loads into registers. What this returns does the rest."""
        plain = [each for each in self.fetched if transfers.can_copy(self.t, each.value, each.form)]
        copies, others = [self._start(x, state, trip) for x in plain], [x for x in self.fetched if x not in plain]
        needed = {op for ring in others for op in ring.ops}
        ops = [op for op in self.loop.op.body.contents() if op in needed]
        late = [op for op in ops if isinstance(op, tile.TileOp) and not isinstance(op, tile.LoadOp)]
        cloner = self._cloned([op for op in ops if op not in late], state)

        def finish() -> None:
            for each in copies:
                each.finish()
            values = self._cloned(late, cloner.values).values
            for ring in others:
                target = self._stage(ring, trip)
                self.b.add(FillOp, [values[ring.value]]).target = target

        return finish

    def _retire(self) -> None:
        """Note the ops that made the operands, unless something else needs them too."""
        replaced = {cast(Op, ring.value.op) for ring in self.loop.rings}
        sliced = {op for ring in self.loop.rings for op in ring.ops if isinstance(op, tile.TileOp)}
        for op in reversed(self.loop.op.body.contents()):
            if op in sliced and replaced.issuperset(op.result.users()):
                replaced.add(op)
        self.pipelines.replaced |= replaced


_FLIGHT = 4
