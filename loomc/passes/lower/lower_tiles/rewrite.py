"""Replaces the tile ops of one kernel, and the tiles that its loops and branches carry."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import cast

from loomc.analysis.uniformity import UniformityAnalysis
from loomc.dialects import arith, loom, tile
from loomc.dialects.tile import type_of
from loomc.ir import SHARED_SPACES, U32, Op, Pointer, Type, Value, component_types
from loomc.ir.tiles import Tile
from loomc.passes.lower.lower_tiles import layouts, methods, products, reductions, transfers, words
from loomc.passes.lower.lower_tiles.assignment import Assignment
from loomc.passes.lower.lower_tiles.layouts import Layout
from loomc.passes.lower.lower_tiles.pipelining import FillOp, Pipelines
from loomc.passes.lower.lower_tiles.scratch import READ
from loomc.passes.lower.lower_tiles.staging import Form, Staged
from loomc.passes.lower.lower_tiles.values import Tiles, home_of, is_lazy
from loomc.passes.lower.lower_tiles.workgroup import Coordinate, Held
from loomc.support.diagnostics import CompileError
from loomc.support.resources import Resources


def unpack_tuples(kernel: loom.FuncOp) -> None:
    """Take tiles out of the tuples that inlined functions have returned them in."""
    for op in kernel.body.find(loom.ExtractOp):
        if isinstance(whole := op.args[0].op, loom.ConstructOp):
            op.replace_with(whole.args[op.index])


def refuse_containers(kernel: loom.FuncOp) -> None:
    for op in kernel.body.walk():
        for value in op.defined_values() if op.span else ():
            held = value.type.pointee if isinstance(value.type, Pointer) else value.type
            if not _is_tile(value) and any(isinstance(each, Tile) for each in component_types(held)):
                problem = "a tile cannot be in a list or a tuple that is indexed or chosen at run time"
                raise CompileError(problem, op.span, "give each tile a variable of its own")


def _is_tile(value: Value) -> bool:
    return isinstance(value.type, Tile)


class Rewriter(Tiles):
    def __init__(self, kernel: loom.FuncOp, resources: Resources, noalias: bool, stages: int) -> None:
        """With no `stages`, an operand stays in registers until its product, which takes the least memory."""
        super().__init__(kernel, resources, noalias)
        self.pipelines, self._copies = Pipelines(self, noalias, stages), stages > 0
        chunked: dict[Value, Op] = {op.args[0]: op for op in kernel.body.find(FillOp) if op.target.per > 1}
        for op, method in self.methods.items():
            chunked |= {source: op for source, _, form in method.operands if form.chunked}
        self.layouts = Assignment(kernel, self.methods, chunked, self.runs)

    def run(self, uniform: set[Op]) -> None:
        """`uniform` has the reads that give the whole workgroup one value."""
        kernel = self.b.function
        mapped = {op for each in kernel.body.find(tile.MapOp) for op in each.nested_ops()}
        ops = [op for op in kernel.body.walk() if op not in mapped]
        carriers: list[Op] = [op for op in ops if isinstance(op, (loom.LoopOp, loom.BranchOp))]
        jumps = {op: op.targets() for op in ops if isinstance(op, loom.JumpOp)}
        for op in carriers:
            self._receive(op.outputs, op.add_result)
            for block in op.blocks:
                self._receive(block.params, block.add_param)
        # Only some invocations may reach the read of an element, so whatever needs them all is done earlier.
        reads: defaultdict[Op, list[tile.ExtractOp]] = defaultdict(list)
        for read in kernel.body.find(tile.ExtractOp):
            reads[_last_together(read)].append(read)
        exposed: dict[Op, Value | Staged] = {}
        for op in ops:
            for read in reads.get(op, ()):
                self.b.before(op)
                self.b.span = read.span
                exposed[read] = self._expose(read)
            self.b.before(op)
            if isinstance(op, loom.JumpOp):
                self._pass(op, jumps[op])
            elif isinstance(op, tile.ExtractOp):
                op.replace_with(self._extract(op, exposed[op], uniform))
            elif isinstance(op, tile.TileOp) and op not in self.pipelines.replaced:
                self._lower(op)
        for op in carriers:
            op.keep_results([not _is_tile(each) for each in op.outputs])
            for block in op.blocks:
                block.keep_params([not _is_tile(each) for each in block.params])
        for op in ops:
            if isinstance(op, tile.TileOp) or (isinstance(op, loom.ConstantOp) and _is_tile(op.result)):
                op.remove()
        self.scratch.finish(self.resources.workgroup_bytes)
        self._declare_uniform(uniform)
        kernel.resident = self.pipelines.resident

    def _declare_uniform(self, loads: set[Op]) -> None:
        """Of those that decide who reaches a barrier, since WGSL takes no load from writable memory to be uniform."""
        while loads:
            analysis = UniformityAnalysis(self.b.function)
            causes = [analysis.varying[branch.args[0]] for op, branch in analysis.divergent.items() if op.convergent]
            if not (load := next((each for each in causes if each in loads), None)):
                return
            loads.remove(load)
            users = load.result.users()
            self.b.after(load)
            declared = self.b.add(loom.UniformOp, load.outputs, (load.result.type,)).result
            for user in users:
                user.replace_arg(load.result, declared)

    def _receive(self, values: Sequence[Value], add: Callable[[Type], Value]) -> None:
        for value in filter(_is_tile, values):
            layout, element = self.layouts.of(value), type_of(value).element
            if self._is_in_words(value):
                found = [add(U32) for _ in range(words.count_of(layout, element))]
                self.made[value] = layout, partial(words.unpack_slots, self.b, found, layout, element)
            else:
                self.made[value] = layout, {slot: add(layout.fragment or element) for slot in layout.slots()}

    def _is_in_words(self, param: Value) -> bool:
        return param in self.pipelines.loaded and str(type_of(param).element) in self.resources.chunks

    def _pass(self, jump: loom.JumpOp, targets: Sequence[Value]) -> None:
        args = [each for each in jump.args if not _is_tile(each)]
        for value, target in zip(jump.args, targets, strict=True):
            if _is_tile(value):
                layout = self.made[target][0]
                held = self.get(value, layout)
                if self._is_in_words(target):
                    args += words.pack_slots(self.b, held, layout, type_of(value).element)
                    continue
                held = products.completed(self, held) if value in self.pipelines.in_flight else held
                args += map(held.__getitem__, layout.slots())
        jump.set_args(args)

    def _lower(self, op: Op) -> None:
        if isinstance(op, tile.StoreOp):
            transfers.store(self, op)
        elif isinstance(op, FillOp):
            layout = self.writable(op.args[0], op.target.per > 1)
            self.scatter(op.target, layout, self.get(op.args[0], layout))
        elif isinstance(op, tile.LoadOp) and (form := self._copied_form(op.result)):
            self.operands[op.result] = transfers.copy_now(self, op, form)
        elif isinstance(op, tile.ToInvocationsOp):
            op.result.replace_with(self.get(op.args[0], self._by_index(op, op.args[0]))[0,])
        elif not is_lazy(op):
            self.made[op.result] = self._make(op, self.layouts.of(op.result))
        if is_lazy(op) or (isinstance(op, tile.MapOp) and not any(x.accesses_memory for x in op.nested_ops())):
            is_computed = all(each in self.computed for each in op.args if _is_tile(each))
            self.computed.update(op.outputs * is_computed)

    def _copied_form(self, value: Value) -> Form | None:
        """That in which a load goes straight to workgroup memory, if it does."""
        users = methods.products_of(value, self.methods) if self._copies else []
        form = methods.form_of(value, self.methods[users[0]]) if users else None
        return form if form and transfers.can_copy(self, value, form) else None

    def _make(self, op: Op, layout: Layout) -> tuple[Layout, Held | Callable[[], Held]]:
        if isinstance(op, tile.LoadOp):
            return layout, transfers.load(self, op, layout)
        if isinstance(op, tile.MatmulOp):
            until, is_carried = self.pipelines.overlaps.get(op), op.args[2] in self.pipelines.in_flight
            return self.methods[op].layout, products.multiply(self, op, until, is_carried)
        if isinstance(op, tile.ReduceOp):
            return reductions.reduce(self, op)
        if isinstance(op, tile.ScanOp):
            return reductions.scan(self, op)
        if isinstance(op, tile.FromInvocationsOp):
            return self._by_index(op, op.result), {(0,): op.args[0]}
        assert isinstance(op, tile.MapOp)
        for pointer in (each for inner in op.nested_ops() for each in inner.pointers_read()):
            if loom.space_of(pointer) in SHARED_SPACES:
                self.scratch.mark(READ, pointer)
        return layout, self.mapped(op, layout)

    def _by_index(self, op: Op, value: Value) -> Layout:
        if type_of(value).shape != (self.size,):
            problem = f"this needs a tile with one element for each of {self.size} invocations, not {value.type}"
            raise CompileError(problem, op.span)
        return Layout((layouts.spread(self.size, layouts.Digit(self.size, 1, 1)),))

    def _expose(self, read: tile.ExtractOp) -> Value | Staged:
        """The element itself if every invocation has it, or else the whole tile in workgroup memory."""
        value, *indices = read.args
        layout, slot = self.natural(value), tuple([each.constant for each in indices])
        if layout.lanes == 1 and not layout.fragment and slot in layout.slots():
            return self.get(value, layout)[slot]
        staged = self.staged(value, Form())
        self.scratch.mark(READ, staged.variable)
        return staged

    def _extract(self, read: tile.ExtractOp, found: Value | Staged, uniform: set[Op]) -> Value:
        b, held, indices = self.b, type_of(read.args[0]), read.args[1:]
        if isinstance(found, Staged):
            # This one keeps the memory alive, and never needs a barrier after the first.
            self.scratch.mark(READ, found.variable)
            within = b.reduce(arith.And, [b.op(arith.Lt, *pair) for pair in zip(indices, held.shape, strict=True)])
            guard = b.when(within, [b.zero(held.element)])
            with b.inside(guard.blocks[0]):
                (element,) = self.load(found, [Coordinate(((each, 1),)) for each in indices])
                b.add(loom.YieldOp, [element])
            uniform.update([cast(Op, element.op)] * (read in uniform))
            found = guard.result
        is_uniform = all(each.constant is not None for each in indices)
        return b.pure(loom.UniformOp, (found,), found.type) if is_uniform else found


def _last_together(read: tile.ExtractOp) -> Op:
    """The last op on the way from a tile's definition to a read of an element that the whole workgroup must reach."""
    value, op = read.args[0], cast(Op, read)
    while op.block is not home_of(value):
        op = op.block.parent_op()
    ops = op.block.contents()
    between = ops[ops.index(value.op) + 1 if value.op else 0 : ops.index(op)]
    return next(filter(_may_leave, between), op)


def _may_leave(op: Op) -> bool:
    exits = () if isinstance(op, loom.LoopOp) else (loom.BreakOp, loom.ContinueOp)
    return any(block.find(loom.ReturnOp, *exits) for block in op.blocks)
