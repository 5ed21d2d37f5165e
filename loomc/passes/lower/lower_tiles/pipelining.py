"""Software pipelining: a loop readies the operands of later iterations' products while it multiplies.

Each such operand gets a *ring* of stages in workgroup memory, and iteration `i` reads stage `i % stages`. An
asynchronous copy fills a stage several iterations ahead. Any other operand is computed from loads that the iteration
before has started, and whose registers go round the loop.

    loop:                                loop:
        a = decode(tile.load(i))             barrier
        total = a @ b + total       ->       stage(i + 1) = decode(loaded)
                                             loaded = tile.load(i + 2)
                                             total = stage(i) @ b + total
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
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
        #: The parameters that carry what has been loaded ahead, which stays in words.
        self.loaded: set[Value] = set()
        #: The most stages that any loop has, and the fewest workgroups that one expects on a multiprocessor.
        self.stages = self.resident = 0
        loops = dict.fromkeys(op.block.parent_op() for op in t.methods) if most else {}
        # Later ones first, so that the work which a product overlaps ends before the prologue of a loop after it.
        for loop in [_Loop(t, each, noalias) for each in reversed(loops) if isinstance(each, loom.LoopOp)]:
            if loop.rings:
                stages, resident = loop.affordable(most)
                self.stages, self.resident = max(self.stages, stages), min(self.resident or resident, resident)
                _Builder(self, loop, stages).build()
        t.b.made.clear()


class _Loop:
    """Finds the operands that depend on nothing but a loop's counters, and memory that it leaves alone."""

    def __init__(self, t: Tiles, op: loom.LoopOp, noalias: bool) -> None:
        self.t, self.op, self.rings, self._noalias = t, op, list[_Ring](), noalias
        self._effects = [each for each in op.nested_ops() if each.has_side_effects]
        #: The words that the workgroup loads ahead into registers.
        self._fetched = 0
        self.products = [each for each in op.body.contents() if each in t.methods]
        self.guard, self.counters, self.counting = op.body.terminator, list[Value](), list[Op]()
        exits, ops = loom.loop_exits(op.body), op.body.contents()
        if len(op.blocks) > 1 or len(exits) != 2 or op.body.find(loom.ReturnOp) or exits[1] is not self.guard:
            return
        self.guard, self.leaves_if = exits[0].block.parent_op(), exits[0].block.parent_op().blocks[0] is exits[0].block
        is_plain = isinstance(self.guard, loom.IfOp) and isinstance(exits[0], loom.BreakOp)
        if not is_plain or self.guard not in ops[: ops.index(self.products[0])] or not self._slice(self.guard.args):
            return
        for source, _, form in (each for product in self.products for each in t.methods[product].operands):
            users = methods.products_of(source, t.methods)
            is_new = source.op in ops and all(ring.value is not source for ring in self.rings)
            is_wide = str(type_of(source).element) in t.resources.chunks
            if is_new and is_wide and users and {*users} <= {*self.products} and (found := self._slice([source])):
                loads = [each.result for each in found if isinstance(each, tile.LoadOp)]
                fetched = 0 if transfers.can_copy(t, source, form) else sum(map(_words, loads))
                if self._fetched + fetched <= _FETCHED_WORDS * t.size:
                    self._fetched += fetched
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
        if isinstance(op, loom.LoadOp):
            return loom.space_of(op.args[0]) == "immediate"
        return is_lazy(op) or isinstance(op, tile.LoadOp) or (op.pure and type(op) is not tile.ExtractOp)

    def _is_constant(self, pointer: Value) -> bool:
        """Whether the loop leaves alone what it points to."""
        space, root = loom.space_of(pointer), loom.buffer_of(pointer)
        written = {loom.buffer_of(each) for op in self._effects for each in op.pointers_written()}
        if space == "workgroup" or any(op.opaque or space in op.ordered_spaces() for op in self._effects):
            return False
        may_alias = space == "storage" and not self._noalias
        return space not in map(loom.space_of, written) if may_alias else root not in written

    def affordable(self, most: int) -> tuple[int, int]:
        """The stages that leave memory for as many workgroups as have registers, and how many that is, if known."""
        t, room = self.t, self.t.resources.workgroup_bytes
        operands = {source: form for op in self.products for source, _, form in t.methods[op].operands}
        sizes = {each: t.footprint(type_of(each).element, type_of(each).shape, form) for each, form in operands.items()}
        stage = sum(sizes.pop(ring.value) for ring in self.rings)
        # What a product is made from in the loop stays in registers, or else is small.
        others = sum(size for each, size in sizes.items() if not each.op or each.op.block is not self.op.body)
        others += sum(loom.pointee_of(each).size for each in t.scratch.declared)
        if not t.resources.copies:
            is_roomy = 2 * stage + others <= (_PORTABLE_BYTES if room == limits.VARIABLE_BYTES else room)
            # With fragments, a second stage costs more in resident workgroups than it gains.
            has_fragments = t.methods[self.products[-1]].kind in (methods.FRAGMENTS, methods.EXPOSED)
            return min(most, 1 + (is_roomy and not has_fragments)), 0
        held = sum(_words(op.result) for op in self.products) + self._fetched
        words = max(held, *(_words(op.result) for op in t.methods)) // t.size + _WORKING_WORDS
        resident, room = max(1, REGISTER_FILE // t.size >> (words - 1).bit_length()), room + _RESERVED_BYTES
        others += _RESERVED_BYTES
        stages = max(1, min(most, max(2, (room // resident - others) // stage), (room - others) // stage))
        return stages, min(resident, room // (stages * stage + others))


def _words(value: Value) -> int:
    return type_of(value).elements * type_of(value).element.size // 4


def _pointers(ops: Sequence[Op]) -> list[Value]:
    """Those that ops read through, but for their own variables."""
    return [each for op in ops for each in op.pointers_read() if loom.root_of(each).op not in ops]


class _Builder:
    def __init__(self, pipelines: Pipelines, loop: _Loop, stages: int) -> None:
        self.pipelines, self.loop, self.t, self.b = pipelines, loop, loop.t, loop.t.b
        t, self.first = loop.t, min((op for each in loop.rings for op in each.products), key=loop.products.index)
        self.copied = [each for each in loop.rings if stages > 1 and transfers.can_copy(t, each.value, each.form)]
        self.fetched = [each for each in loop.rings if each not in self.copied]
        # One more stage is then being read.
        in_flight = int(stages == MOST_STAGES and self._can_stay_in_flight())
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
        after, end, kind = cast(Op, self.first.following), op.body.terminator, t.methods[self.first].kind
        # With one stage, an iteration fills its own, between two barriers.
        ahead = int(1 not in self.stages.values())
        # NVIDIA's Vulkan driver unrolls the loop and moves its loads, which helps multiply-adds and hurts fragments.
        is_pinned = t.resources.copies or kind != methods.SCALAR
        if is_pinned and not op.unroll:
            op.keep_rolled()
        self._hoist()
        self._at(op, self.first)
        self._mark(WRITE)
        firsts = self._prologue({each: op.args[each.index] for each in loop.counters}, ahead)
        trip, loaded = op.body.add_param(U32), {load: op.body.add_param(load.type) for load in firsts}
        self.pipelines.loaded.update(loaded.values())

        self._at(self.first, self.first)
        later = self._later({each: each for each in loop.counters}, max(self.distance * bool(self.copied), ahead + 1))
        t.operands |= {each.value: self._stage(each, trip) for each in loop.rings}
        if self.copied:
            b.add(chunk.WaitOp, pending=self.distance - 1)
        b.barrier()
        if ahead and kind == methods.WGMMA:
            self.pipelines.overlaps[self.first] = after
            self._at(after, self.first)
        self._copy(*later[self.distance * bool(self.copied)], b.op(arith.Add, trip, self.distance))
        self._fill(later[ahead][0], loaded, b.op(arith.Add, trip, ahead))
        if not ahead and is_pinned:
            b.barrier()
        nexts = self._load(later[ahead + 1][0])
        if not ahead and not is_pinned:
            b.barrier()

        self._at(end, end)
        op.set_args([*op.args, b.zero(U32), *firsts.values()])
        end.set_args([*end.args, b.op(arith.Add, trip, 1), *nexts.values()])
        self._at(cast(Op, op.following), self.first)
        self._mark(READ)
        self._retire()

    def _hoist(self) -> None:
        """Take the invariant numbers out of the slices, since later passes leave them in the branches made here."""
        loop, moved = self.loop, set[Op]()
        sliced = {*loop.counting, *(op for ring in loop.rings for op in ring.ops)}
        for op in filter(sliced.__contains__, loop.op.body.contents()):
            if (op.pure or isinstance(op, loom.LoadOp)) and all(home_of(each) is not loop.op.body for each in op.args):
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
        size = self.t.footprint(first.element, type_of(ring.value).shape, ring.form) // (first.per * first.element.size)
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

    def _later(self, state: _State, count: int) -> list[tuple[_State, Value]]:
        """The states of an iteration that is made and of some after it, and whether each of those is.

        One that is not has the state of the last, since doing that one's work again costs less than a branch.
        """
        b, found = self.b, [(state, self.b.constant(BOOL, True))]
        for _ in range(count):
            (shown, happens), state = found[-1], self._step(state)[1]
            happens = b.op(arith.And, happens, self._step(state)[0])
            found.append(({each: b.op(arith.Select, happens, state[each], shown[each]) for each in state}, happens))
        return found

    def _prologue(self, state: _State, ahead: int) -> dict[Value, Value]:
        """Returns what the first iteration finds loaded."""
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
        if self.fetched and ahead:
            with self.t.only_if(self._step(state)[0]):
                self._fill(state, self._load(state), b.zero(U32))
        return self._load(self._later(state, ahead)[-1][0])

    def _copy(self, state: _State, happens: Value, trip: Value) -> None:
        if self.copied:
            with self.t.only_if(happens):
                for ring in self.copied:
                    args = self._cloned(ring.ops[:-1], state).copies(ring.ops[-1].args)
                    transfers.start_copy(self.t, args, type_of(ring.value), self._stage(ring, trip))

    def _computing(self) -> list[Op]:
        needed = {op for ring in self.fetched for op in ring.ops}
        return [op for op in self.loop.op.body.contents() if op in needed]

    def _load(self, state: _State) -> dict[Value, Value]:
        """The copy of each load that the other operands are computed from."""
        ops = [op for op in self._computing() if isinstance(op, tile.LoadOp) or not isinstance(op, tile.TileOp)]
        values = self._cloned(ops, state).values
        return {op.result: values[op.result] for op in ops if isinstance(op, tile.LoadOp)}

    def _fill(self, state: _State, loaded: dict[Value, Value], trip: Value) -> None:
        ops = [op for op in self._computing() if not isinstance(op, tile.LoadOp)]
        values = self._cloned(ops, state | loaded).values
        for ring in self.fetched:
            target = self._stage(ring, trip)
            self.b.add(FillOp, [values[ring.value]]).target = target

    def _retire(self) -> None:
        """Note the ops that made the operands, unless something else needs them too."""
        replaced = {cast(Op, ring.value.op) for ring in self.loop.rings}
        sliced = {op for ring in self.loop.rings for op in ring.ops if isinstance(op, tile.TileOp)}
        for op in reversed(self.loop.op.body.contents()):
            if op in sliced and replaced.issuperset(op.result.users()):
                replaced.add(op)
        self.pipelines.replaced |= replaced
